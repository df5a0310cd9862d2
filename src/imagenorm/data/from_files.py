"""The decoder followed by a `Normalizer`, which is the preprocessing that an export serves."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from imagenorm.config import IMAGE
from imagenorm.core.layout import to_pairs
from imagenorm.core.masked import Masked
from imagenorm.core.options import Image
from imagenorm.core.structure import Path
from imagenorm.data.normalizer import Normalizer
from imagenorm.graph import apply
from imagenorm.graph.decode import decode_masked
from imagenorm.pixels.namespace_graph import TENSORFLOW


def normalizing_files(normalizer: Normalizer | None, image: Image) -> tuple[dict[str, tf.TypeSpec], Callable[..., Any]]:
    """Returns a request's tensor specs, and a function from a request to a model's input. None means decode only."""
    if normalizer is None:
        specs = {IMAGE: tf.TensorSpec([None], tf.string)}
        return specs, lambda stored: {IMAGE: _as_floats(Masked.of(decode_masked(stored[IMAGE], image)).pixels)}
    fitted = normalizer.servable(None)
    feature = fitted.feature

    def function(stored: dict[str, Any]) -> dict[str, Any]:
        decoded = decode_masked(stored[IMAGE], image)
        # Serving must do as training did: an image's own statistics leave out its padding only if `fit` saw a mask.
        tensors = {feature.path: decoded if feature.masked else Masked.of(decoded).pixels}
        if feature.masked and not image.has_mask:  # Every pixel of these files counts.
            tensors[feature.path] = Masked(decoded, tf.ones_like(Masked.of(decoded).pixels, tf.bool))
        if feature.by:
            tensors[feature.by] = stored[key_name(feature.by)]
        result, _ = apply.apply_steps(feature, tensors, fitted.constants_of)
        return {IMAGE: to_pairs(TENSORFLOW, result)}

    keys = [IMAGE, key_name(feature.by)] if feature.by else [IMAGE]
    return {key: tf.TensorSpec([None], tf.string) for key in keys}, function


def _as_floats(pixels: tf.Tensor) -> tf.Tensor:
    return pixels if pixels.dtype.is_complex or pixels.dtype == tf.float64 else tf.cast(pixels, tf.float32)


def key_name(by: Path) -> str:
    """Returns the name of the request's input that holds each image's group."""
    return by[-1] if isinstance(by[-1], str) else "group"
