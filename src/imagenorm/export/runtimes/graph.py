"""Builds the functions that are converted: the preprocessing, and the pushed model with its head."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from imagenorm.config import IMAGE
from imagenorm.core.masked import Masked
from imagenorm.core.namespace import EXACT_IN_FLOAT32, Namespace
from imagenorm.data import normalizer_files
from imagenorm.export.exported_normalization import Exported
from imagenorm.export.pushed_model import PushedModel
from imagenorm.export.runtimes.resize import resize
from imagenorm.fitting import applying
from imagenorm.fitting.fitted import Fitted


def input_spec(source: Exported) -> tf.TensorSpec:
    """Returns the export's input: stored pixels, of any height and width if it resizes them."""
    shape = source.shape()
    return tf.TensorSpec([None, *([None, None, shape[-1]] if source.resizes else shape)], source.dtype, IMAGE)


def preprocessing(xp: Namespace, source: Exported) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns the function from stored pixels to a model's input. It raises for a step that cannot be expressed."""
    fitted, image = source.fitted, source.image
    feature = fitted.feature
    if feature.by is not None or (fitted.statistics and fitted.statistics.groups):
        raise source.refusal(f"by={feature.spec.by!r}, which needs statistics for each group")
    if feature.in_patches:
        raise source.refusal("statistics of the whole image that a patch is cut from")
    if source.dtype.startswith("complex"):
        raise source.refusal("complex values")
    fitted.check_units(source.dtype)
    # The runtimes have few operations for narrow types. Plain bytes need only a cast.
    is_plain = source.dtype == "uint8" and feature.spec.nodata is None
    is_plain &= image is None or (image.nodata is None and image.resize != "pad")
    is_narrow = source.dtype in EXACT_IN_FLOAT32 and not is_plain

    def function(pixels: tf.Tensor) -> tf.Tensor:
        mask = None
        if image and source.resizes:
            is_whole = is_narrow and pixels.dtype.is_integer
            pixels, mask = resize(xp, tf.cast(pixels, tf.int32) if is_whole else pixels, image)
        pixels = tf.cast(pixels, tf.float32) if is_narrow else pixels
        inputs: applying.Inputs = {feature.path: Masked(pixels, mask if feature.masked else None)}
        for step in feature.steps:
            try:
                inputs, _ = applying.run(xp, [step], inputs, fitted.constants_of)
            except NotImplementedError as lacking:
                raise source.refusal(f"{lacking}, as in {step.spec!r}") from None
        return inputs[feature.path]

    return function


def model_with_head(xp: Namespace, source: Exported, model: PushedModel) -> Callable[[tf.Tensor], dict[str, Any]]:
    """Returns the function from a model's input to its predictions, in the target's own units."""
    description = model.description
    target = description.normalized_target
    fitted = target and description.fitted(target, normalizer_files.read_if_present(model.extra))
    if fitted and (not fitted.is_fixed or fitted.feature.by):
        raise source.refusal(f"that {target!r} is restored with the statistics of each image or group")
    images = [description.images[key] for key in description.needs.get(target or "", ()) if key in description.images]
    dtypes = [image.pixel_dtype for image in images] + (
        [fitted.statistics.dtype] if fitted and fitted.statistics else []
    )
    if any(dtype.startswith("complex") for dtype in dtypes):
        raise source.refusal(f"the complex values of {target!r}")

    def function(normalized: tf.Tensor) -> dict[str, Any]:
        answer = model.predict(normalized)
        if target and fitted:
            try:
                answer[target] = _undo(xp, fitted, answer[target])
            except NotImplementedError as lacking:
                raise source.refusal(f"{lacking}, in restoring {target!r}") from None
        return answer

    return function


def _undo(xp: Namespace, fitted: Fitted, values: tf.Tensor) -> tf.Tensor:
    for step in reversed(fitted.feature.steps):
        values = applying.undo(xp, step, {fitted.feature.path: values}, fitted.constants_of(step))
    return values
