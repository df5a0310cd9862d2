"""Learns which of a transform's outputs a model takes, and which normalizations it applies itself."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.errors import ImagenormError, suggestion
from imagenorm.fitting.fitted import Fitted, FittedStep
from imagenorm.graph import tracing
from imagenorm.graph.apply import AppliedCall
from imagenorm.steps.protocol import Constants, Step

_SAME_CONSTANTS = 1e-3  # As a share of the scale. Keras's `adapt` measures in float32.
_PROBE_WHITE, _PROBE_SIDE = 255, 32
_WRONG_INPUT = (TypeError, ValueError, KeyError, AttributeError)


@dataclasses.dataclass(frozen=True)
class ModelUse:
    """A record of how a model is called, and of the normalizations in it that an export must not apply again."""

    names: list[str]  # The transform's outputs that it takes.
    run: Callable[[Any], Any]  # Takes a dict of those, or the only one by itself.
    held: list[AppliedCall]  # Our normalizations within it, with what each got for an input of 0 to 255.
    keras_constants: list[Constants]  # Of each of Keras's own Normalization layers.

    @property
    def unscaled(self) -> list[Fitted]:
        """The normalizations that get the model's input in the units in which it comes."""
        calls = (call for call in self.held if not call.inverse and isinstance(call.pixels, tf.Tensor))
        eager = (call for call in calls if not tf.is_symbolic_tensor(call.pixels))
        return [call.fitted for call in eager if np.abs(call.pixels).max() > _PROBE_WHITE / 4]

    def applies(self, fitted: Fitted, *, inverse: bool = False) -> bool:
        """Tells whether the model itself applies this normalization, or undoes it. Raises if it holds only a part."""
        held = [step for call in self.held if call.inverse == inverse for step in call.fitted.steps]
        keras_constants = [] if inverse else self.keras_constants
        are_held = [
            any(_is_same(step, other) for other in held)
            or any(_are_close(step.constants, constants) for constants in keras_constants)
            for step in fitted.steps
        ]
        if any(are_held) and not all(are_held):
            raise ImagenormError(
                f"{fitted.steps[are_held.index(True)].plan.name}: the model holds this step, but not the whole chain, "
                "so it would run twice. Take it out of the model, or put the normalizer's layer in its place."
            )
        return all(are_held)


def analyze_model(model: Any, outputs: Mapping[str, tf.TypeSpec], usual: list[str]) -> ModelUse:
    """Finds out which of the transform's outputs a model takes, and which normalizations it applies itself.

    A model that does not name its inputs is tried with the `usual` outputs, and then with a dict of them all.
    """
    call = functools.partial(model, training=False) if hasattr(model, "trainable_weights") else model
    structure = _declared_names(model) or _tried_names(call, outputs, usual)
    names = tf.nest.flatten(structure)
    for name in set(names) - set(outputs):
        raise ImagenormError(
            f"The model takes {name!r}, which the transform does not give. {suggestion(name, outputs)}"
        )

    def run(inputs: Any) -> Any:
        by_name = inputs if len(names) > 1 else {names[0]: inputs}
        return call(tf.nest.map_structure(by_name.get, structure))

    # A model may well fail on a made-up image. Its normalization comes early, and tracing it will show a real fault.
    with tracing.recording() as calls, _eager_functions(), contextlib.suppress(*_WRONG_INPUT, tf.errors.OpError):
        call(tf.nest.map_structure(lambda name: _probe(outputs[name]), structure))
    held = [item for item in calls if isinstance(item, AppliedCall)]
    return ModelUse(names, run, held, list(_keras_constants(model)))


def _declared_names(model: Any) -> Any:
    """Returns the dict or list of names that a model declares, or None if it declares no more than one tensor."""
    declared = (getattr(model, "input_signature", None) or [getattr(model, "input", None)])[0]
    if isinstance(declared, Mapping):
        return {name: name for name in declared}
    is_list = isinstance(declared, list | tuple) and len(declared) > 1
    return [tensor.name for tensor in declared] if is_list else None


def _tried_names(call: Any, outputs: Mapping[str, tf.TypeSpec], usual: list[str]) -> Any:
    """Returns the name of the one tensor that a model takes, or a dict of the names that it reads."""
    function = call if hasattr(call, "get_concrete_function") else tf.function(lambda x: call(x), autograph=False)
    with contextlib.suppress(*_WRONG_INPUT):
        if len(usual) == 1 and function.get_concrete_function(outputs[usual[0]]):
            return usual[0]
    for names in (usual, list(outputs)):
        with contextlib.suppress(*_WRONG_INPUT):
            traced = function.get_concrete_function({name: outputs[name] for name in names})
            needed_ops = tracing.ancestors(traced.outputs)
            order = [name for name in sorted(names) for _ in tf.nest.flatten(outputs[name], expand_composites=True)]
            read = [name for name, tensor in zip(order, traced.inputs, strict=False) if tensor.op in needed_ops]
            return {name: name for name in read or names}
    return usual[0] if len(usual) == 1 else {name: name for name in usual}  # The export then raises the model's error.


def _probe(spec: tf.TypeSpec) -> tf.Tensor:
    """Makes up one example: a ramp from black to white for an image, and zeros for anything else."""
    shape = [1, *(side or _PROBE_SIDE for side in spec.shape[1:])]
    if len(shape) < 3 or not spec.dtype.is_floating:
        return tf.zeros(shape, spec.dtype)
    return tf.constant(np.linspace(_PROBE_WHITE, 0, math.prod(shape)).reshape(shape), spec.dtype)


@contextlib.contextmanager
def _eager_functions() -> Iterator[None]:
    """Runs each `tf.function` eagerly, since one that was traced before would skip its Python and record nothing."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def _keras_constants(model: Any) -> Iterator[Constants]:
    # Keras has no public way to reach the layers within a custom layer.
    for layer in model._flatten_layers() if hasattr(model, "_flatten_layers") else ():
        if hasattr(layer, "adapt") and hasattr(layer, "variance") and not layer.invert:
            # Given constants come first: `mean` is a tensor of the graph if the layer was built while tracing.
            is_given = layer.input_mean is not None
            mean, variance = (layer.input_mean, layer.input_variance) if is_given else (layer.mean, layer.variance)
            yield {"offset": np.asarray(mean), "scale": np.sqrt(np.asarray(variance))}


def _is_same(first: FittedStep, second: FittedStep) -> bool:
    if first.constants or second.constants:
        return _are_close(first.constants, second.constants)
    own_options = [step.plan.spec.model_dump(exclude=set(Step.model_fields)) for step in (first, second)]
    return type(first.plan.spec) is type(second.plan.spec) and own_options[0] == own_options[1]


def _are_close(first: Constants, second: Constants) -> bool:
    """Tells whether two steps have nearly equal constants, whatever bounds they clip to."""
    names = first.keys() - {"low", "high"}
    if not names or names != second.keys() - {"low", "high"}:
        return False
    pairs = [(np.ravel(first[name]), np.ravel(second[name]), first.get("scale", first[name])) for name in names]
    return all(
        (a.size == b.size or 1 in (a.size, b.size)) and np.allclose(a, b, 0, _SAME_CONSTANTS * np.abs(scale).max())
        for a, b, scale in pairs
    )
