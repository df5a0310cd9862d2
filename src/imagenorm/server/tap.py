"""Makes a signature also return the pixels that it decodes, so that watching them needs no second decoding.

An export calls `decode_images` (graph/decode.py) some functions deep. Each function on the way there is copied with
two more outputs. The SavedModel itself is left alone, so this works for every export, however old.
"""

import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from imagenorm.core.moments import Array

_DECODER = "__inference_decode_images_"
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# Blanks that replace a missing target take only their count from the request.
_READS_NO_VALUE = ("Shape", "ShapeN", "Size", "ZerosLike")


class TappedPixels(NamedTuple):
    values: Array
    mask: Array | None


Tapped = Callable[[Mapping[str, Any]], tuple[dict[str, Array], dict[str, TappedPixels]]]


def add_taps(signature: Any, inputs: list[str]) -> Tapped:
    """Wraps a signature in a function that returns its outputs, and the pixels of those `inputs` that it decodes."""
    specs = signature.structured_input_signature[1]
    order, names = sorted(specs), sorted(signature.structured_outputs)  # As TensorFlow flattens them.
    library = {body.signature.name: body for body in signature.graph.as_graph_def().library.function}
    copies = tf.compat.v1.GraphDef()
    sources = [{name} for name in order] + [set()] * len(signature.captured_inputs)
    top, tapped_names = _add_pixel_outputs(signature.function_def, sources, set(inputs), library, copies.library)
    if not tapped_names:
        return lambda request: ({name: value.numpy() for name, value in signature(**request).items()}, {})
    tf.graph_util.import_graph_def(copies)  # Outside a graph, this registers the functions.

    @tf.function(input_signature=[specs[name] for name in order], autograph=False)
    def call(*arguments: tf.Tensor) -> Any:
        return tf.raw_ops.StatefulPartitionedCall(
            args=[*arguments, *signature.captured_inputs],
            Tout=[output.type for output in top.signature.output_arg],
            f=tf.compat.v1.NameAttrList(name=top.signature.name),
        )

    concrete = call.get_concrete_function()

    def run(request: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, TappedPixels]]:
        results = [result.numpy() for result in concrete(*(request[name] for name in order))]
        pairs = zip(tapped_names, results[len(names) :: 2], results[len(names) + 1 :: 2], strict=True)
        pixels = {
            name: TappedPixels(values, mask if mask.ndim == values.ndim else None) for name, values, mask in pairs
        }
        return dict(zip(names, results, strict=False)), pixels

    return run


def _add_pixel_outputs(
    function: Any, sources: list[set[str]], wanted: set[str], library: Mapping[str, Any], copies: Any
) -> tuple[Any, list[str]]:
    """Returns a copy of `function` that also outputs pixels and masks, and the names of the inputs they come from.

    `sources` holds the request's inputs that each argument is made from. Each tapped input is removed from `wanted`.
    """
    copy, tapped_names = type(function)(), []
    copy.CopyFrom(function)
    nodes = {node.name: node for node in copy.node_def}
    arguments = dict(zip((argument.name for argument in copy.signature.input_arg), sources, strict=True))

    def made_from(tensor: str) -> set[str]:
        seen, waiting = set(), [tensor]
        while waiting:
            name = waiting.pop().partition(":")[0]
            if name not in seen and name in nodes and nodes[name].op not in _READS_NO_VALUE:
                waiting += nodes[name].input
            seen.add(name)
        return set().union(*(arguments[name] for name in seen & arguments.keys()))

    for node in (node for node in copy.node_def if node.op in _CALLS and wanted):
        callee, types = library[node.attr["f"].func.name], node.attr["Tout"].list.type
        origins = [made_from(tensor) for tensor in node.input if not tensor.startswith("^")]
        if callee.signature.name.startswith(_DECODER):
            start, names = 0, list(origins[0] & wanted) if len(origins[0]) == 1 else []
            wanted.difference_update(names)
        else:
            start, (callee, names) = len(types), _add_pixel_outputs(callee, origins, wanted, library, copies)
            if names:
                node.attr["f"].func.name = callee.signature.name
                types.extend(output.type for output in callee.signature.output_arg[start:])
                node.attr.pop("_output_shapes", None)
        for index in range(start, start + 2 * len(names)):
            output = copy.signature.output_arg.add(name=f"tapped_{len(copy.ret)}", type=types[index])
            copy.ret[output.name] = f"{node.name}:output:{index}"
        tapped_names += names
    if tapped_names:
        copy.signature.name = f"tapped_{uuid.uuid4().hex}"
        copies.function.append(copy)
    return copy, tapped_names
