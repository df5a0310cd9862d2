"""Applies a feature's steps to tensors, which may be ragged or sparse."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from imagenorm.core.masked import Masked
from imagenorm.core.structure import Path
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.fitting import applying
from imagenorm.fitting.applying import GroupTable, Inputs
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.plan import FeaturePlan, StepPlan
from imagenorm.graph import tracing
from imagenorm.graph.columns import as_text, dense, is_among
from imagenorm.pixels.namespace_graph import TENSORFLOW
from imagenorm.steps.protocol import Constants

Tensors = Mapping[Path, Any]  # Each a tensor, a ragged one, or a `Masked` one.


class AppliedCall(NamedTuple):
    """A record of one use of a fitted feature, so that an export can see what a model normalizes itself."""

    fitted: Fitted
    pixels: Any
    inverse: bool


def apply_fitted(fitted: Fitted, tensors: Tensors) -> tuple[Any, dict[str, Constants]]:
    """Checks a feature's units and normalizes it. Also returns the constants that its images or its batch gave."""
    feature, pixels = fitted.feature, Masked.of(tensors[fitted.feature.path]).pixels
    fitted.check_units(pixels.dtype.name)
    tracing.record(AppliedCall(fitted, pixels, inverse=False))
    if feature.by and feature.by in tensors and tf.executing_eagerly():
        keys = tf.reshape(as_text(tensors[feature.by]), [-1])
        if len(unknown := tf.unique(keys[~is_among(fitted.group_names, keys)]).y):
            shown = ", ".join(repr(key.decode(errors="replace")) for key in unknown.numpy()[:5])
            text = f"{feature.name}: {shown} was not fitted, and gets the pooled statistics."
            warnings.warn(text, ImagenormWarning, stacklevel=4)
    return apply_steps(feature, tensors, fitted.constants_of)


def apply_steps(
    feature: FeaturePlan, tensors: Tensors, fitted: Callable[[StepPlan, Inputs], Constants | GroupTable]
) -> tuple[Any, dict[str, Constants]]:
    """Normalizes a feature. `fitted` returns the constants of each step that is fitted over the data set."""
    is_fitted_here = any(step.is_adaptive for step in feature.spec.steps) and feature.source in tensors
    is_fitted_here &= not feature.in_patches  # Patches have a mask for their padding, which whole images lack.
    if is_fitted_here and (Masked.of(tensors[feature.source]).mask is not None) != feature.masked:
        raise ImagenormError(
            f"{feature.name}: was fitted {'with' if feature.masked else 'without'} a mask, and an export will do as it "
            "was fitted. Pass imagenorm.Masked(pixels, mask) both to fit and here, or to neither."
        )
    results, constants_by_step = applying.run(TENSORFLOW, feature.steps, _dense_inputs(feature, tensors), fitted)
    return _restore_form(tensors[feature.path], results[feature.path]), constants_by_step


def invert_fitted(fitted: Fitted, tensors: Tensors, used: Mapping[str, Constants]) -> Any:
    """Undoes a feature's steps. `used` holds the constants that its images or its batch gave."""
    feature, inputs = fitted.feature, _dense_inputs(fitted.feature, tensors)
    tracing.record(AppliedCall(fitted, Masked.of(tensors[feature.path]).pixels, inverse=True))
    feature.check_inverse()
    for step in reversed(feature.steps):
        constants = fitted.constants_of(step)
        if step.spec.is_adaptive and step.name not in used:
            raise ImagenormError(
                f"{step.name}: {step.spec!r} has no fixed statistics to invert with. Get them "
                "from `normalized, used = norm(x, return_statistics=True)` and pass statistics=used."
            )
        if step.spec.is_adaptive:
            constants = applying.with_own(constants, used[step.name])
        inputs[feature.path] = applying.undo(TENSORFLOW, step, inputs, constants)
    return _restore_form(tensors[feature.path], inputs[feature.path])


def _dense_inputs(feature: FeaturePlan, tensors: Tensors) -> dict[Path, Any]:
    """Returns the tensors that a feature needs as dense ones. The padding of a ragged one does not count."""
    inputs = {path: as_text(tensors[path]) for path in feature.columns if path in tensors}
    inputs |= {path: dense(tensors[path]) for path in feature.carried if path in tensors}
    for path in tensors.keys() & {feature.path, feature.source, feature.mask or feature.path}:
        pixels, mask = value = Masked.of(tensors[path])
        if mask is None and isinstance(pixels, tf.RaggedTensor):
            mask = tf.ones_like(pixels, tf.bool)
        if path == feature.path and tf.is_tensor(pixels) and pixels.shape.rank is None:
            sides = [tf.shape(pixels)[axis] for axis in range(-len(feature.layout), 0)]
            pixels = tf.reshape(pixels, [-1, *sides])
        inputs[path] = type(value)(dense(pixels), None if mask is None else dense(mask))
    return inputs


def _restore_form(original: Any, result: tf.Tensor) -> Any:
    """Undoes `_dense_inputs`: makes a result ragged again, or gives it back its batch axes of unknown number."""
    pixels = Masked.of(original).pixels
    if isinstance(pixels, tf.RaggedTensor):
        return pixels.with_flat_values(tf.RaggedTensor.from_tensor(result, pixels.nested_row_lengths()).flat_values)
    if tf.is_tensor(pixels) and pixels.shape.rank is None:
        batch_shape = tf.shape(pixels)[: tf.rank(pixels) + 1 - result.shape.rank]
        return tf.reshape(result, tf.concat([batch_shape, tf.shape(result)[1:]], 0))
    return result
