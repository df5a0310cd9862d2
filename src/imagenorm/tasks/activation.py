"""Tells from a model's graph whether it ends in probabilities or in logits, which sample outputs cannot show.

The graph is followed back from the output, and interval arithmetic bounds each tensor on the way.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

_Interval = tuple[float, float]
_ROUNDING = 1e-3  # The weights of an average may add up to a little over 1, most of all in float16.
_ACTIVATIONS = {"Softmax": "softmax", "Sigmoid": "sigmoid"}
_SQUASH = {"Softmax": (0, 1), "Sigmoid": (0, 1), "Tanh": (-1, 1), "LogSoftmax": (-math.inf, 0)}
_NOT_NEGATIVE = ("Exp", "Relu", "Softplus", "Square", "Abs")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# These move or average the values of their first input.
_MOVE = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "Transpose", "EnsureShape", "StridedSlice", "GatherV2",
         "Mean", "Max", "AvgPool", "ResizeBilinear", "ResizeNearestNeighbor", "StopGradient")  # fmt: skip


def _add(a: _Interval, b: _Interval) -> _Interval:
    return a[0] + b[0], a[1] + b[1]


def _multiply(a: _Interval, b: _Interval) -> _Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]  # Zero times infinity would be NaN.
    return min(corners), max(corners)


_ARITHMETIC: dict[str, Callable[[_Interval, _Interval], _Interval]] = {
    "AddV2": _add,
    "AddN": _add,
    "Sub": lambda a, b: _add(a, (-b[1], -b[0])),
    "Mul": _multiply,
    "RealDiv": lambda a, b: (-math.inf, math.inf) if b[0] <= 0 <= b[1] else _multiply(a, (1 / b[1], 1 / b[0])),
    "Maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "Minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
}


@dataclasses.dataclass(frozen=True)
class Bounds:
    """The bounds of a tensor's values, and the activation that they come from."""

    low: float = -math.inf
    high: float = math.inf
    activation: str | None = None
    is_tight: bool = False  # The values can reach both bounds. Otherwise the bounds may be too wide.
    origins: frozenset[object] = frozenset()  # Tensors that share one vary together, as p and 1 - p do.

    @property
    def are_in_unit_range(self) -> bool:
        return self.low >= -_ROUNDING and self.high <= 1 + _ROUNDING


def last_activation(function: tf.types.experimental.ConcreteFunction) -> str | None:
    """Returns "softmax" or "sigmoid" if the lone output comes from one and stays within 0 to 1; None for logits."""
    bounds = bounds_of(function.outputs[0]) if len(function.outputs) == 1 else Bounds()
    return bounds.activation if bounds.are_in_unit_range else None


def bounds_of(tensor: tf.Tensor) -> Bounds:
    """Bounds the values of a tensor in a graph, whatever the graph's inputs and variables hold."""
    graph = tensor.graph.as_graph_def(add_shapes=True)
    bodies = {body.signature.name: body for body in graph.library.function}
    return _Scope(graph.node, arguments={}, bodies=bodies).follow(tensor.name)


class _Scope:
    """The nodes of a graph or of a function's body, and what the function's arguments are in its caller."""

    def __init__(
        self, nodes: Sequence[Any], arguments: Mapping[str, tuple[str, "_Scope"]], bodies: Mapping[str, Any]
    ) -> None:
        self._nodes, self._arguments, self._bodies = {node.name: node for node in nodes}, arguments, bodies
        # Many paths may lead to one tensor.
        self.follow, self.is_same = functools.cache(self._follow), functools.cache(self._is_same)

    def _find(self, tensor: str) -> tuple["_Scope", Any, int, list[str]]:
        """Returns the scope and the node that compute a tensor, which output it is, and the node's inputs."""
        if tensor in self._arguments:
            argument, caller = self._arguments[tensor]
            return caller._find(argument)
        name, *place = tensor.split(":")
        node = self._nodes[name]
        return self, node, int(place[-1]) if place else 0, [name for name in node.input if not name.startswith("^")]

    def _follow(self, tensor: str) -> Bounds:
        """Bounds a tensor from the operation that computes it. An unknown operation leaves it unbounded."""
        scope, node, index, inputs = self._find(tensor)
        if node.op in _CALLS:
            body = self._bodies[node.attr["f"].func.name]
            arguments = {arg.name: (name, scope) for arg, name in zip(body.signature.input_arg, inputs, strict=True)}
            inner = _Scope(body.node_def, arguments, self._bodies)
            return inner.follow(body.ret[body.signature.output_arg[index].name])
        if node.op in _MOVE or node.op == "IdentityN":
            return scope.follow(inputs[index])
        if node.op == "Const":
            values = tf.make_ndarray(node.attr["value"].tensor).astype(float)
            return _constant(values.min(initial=math.inf), values.max(initial=-math.inf))
        if node.op in _SQUASH:
            low, high = _SQUASH[node.op]
            return Bounds(low, high, _ACTIVATIONS.get(node.op), is_tight=True, origins=frozenset([(scope, node.name)]))
        if node.op in _NOT_NEGATIVE:
            return Bounds(low=0)
        if node.op == "RealDiv" and scope._is_share(*inputs):  # A softmax, written out.
            return Bounds(0, 1, "softmax", is_tight=True, origins=frozenset([(scope, node.name)]))
        if node.op == "Neg":
            return _arithmetic_bounds("Mul", scope.follow(inputs[0]), _constant(-1, -1))
        if node.op == "Sum" and (count := scope._terms(tensor, inputs[0])):
            total = _arithmetic_bounds("Mul", scope.follow(inputs[0]), _constant(count, count))
            return dataclasses.replace(total, is_tight=False)  # The terms may be those of one softmax.
        if node.op in ("Pack", "ConcatV2"):
            return _union_bounds([scope.follow(name) for name in inputs[: node.attr["N"].i]])
        if node.op in _ARITHMETIC:
            last = scope.follow(inputs[-1])
            if last == Bounds() and node.op not in ("Maximum", "Minimum"):
                return last  # A residual network would lead back through all its layers.
            return functools.reduce(
                functools.partial(_arithmetic_bounds, node.op), [*map(scope.follow, inputs[:-1]), last]
            )
        return Bounds()

    def _terms(self, total: str, summed: str) -> int | None:
        """Counts the values that each element of a sum adds up, or gives None if the shapes leave that open."""
        shapes = []
        for _, node, index, _ in map(self._find, (summed, total)):
            outputs = node.attr["_output_shapes"].list.shape
            if index >= len(outputs) or outputs[index].unknown_rank:
                return None
            shapes.append([side.size for side in outputs[index].dim])
        before, after = (abs(math.prod(shape)) for shape in shapes)
        return before // after if after and shapes[0].count(-1) == shapes[1].count(-1) else None

    def _is_share(self, part: str, whole: str) -> bool:
        """Tells whether `whole` is a sum of the values of `part`, none of which is negative."""
        scope, node, _, inputs = self._find(whole)
        return node.op == "Sum" and self.is_same(part, scope, inputs[0]) and self.follow(part).low >= 0

    def _is_same(self, tensor: str, other_scope: "_Scope", other_tensor: str) -> bool:
        """Tells whether two tensors are computed alike from the same inputs."""
        scope, node, index, inputs = self._find(tensor)
        other_scope, other, other_index, other_inputs = other_scope._find(other_tensor)
        if node is other or node.op == "Placeholder":
            return node is other and index == other_index
        return (node.op, node.attr, index) == (other.op, other.attr, other_index) and all(
            scope.is_same(ours, other_scope, theirs) for ours, theirs in zip(inputs, other_inputs, strict=True)
        )


def _constant(low: float, high: float) -> Bounds:
    return Bounds(low, high, is_tight=low == high)


def _arithmetic_bounds(operation: str, a: Bounds, b: Bounds) -> Bounds:
    low, high = _ARITHMETIC[operation]((a.low, a.high), (b.low, b.high))
    is_tight = a.is_tight and b.is_tight and not a.origins & b.origins
    return dataclasses.replace(_union_bounds([a, b]), low=low, high=high, is_tight=is_tight)


def _union_bounds(parts: list[Bounds]) -> Bounds:
    """Bounds tensors that are laid side by side. If their bounds differ, a later slice may leave the widest out."""
    return Bounds(
        min(part.low for part in parts),
        max(part.high for part in parts),
        min((part.activation for part in parts if part.activation), default=None),
        is_tight=all(part.is_tight and (part.low, part.high) == (parts[0].low, parts[0].high) for part in parts),
        origins=frozenset().union(*(part.origins for part in parts)),
    )
