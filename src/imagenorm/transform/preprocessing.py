"""The `preprocessing_fn` that a config describes, and the user's own. Both pickle for Beam's workers."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from imagenorm.config import SOURCE, Feature
from imagenorm.core.layout import to_pairs
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.graph.columns import column
from imagenorm.graph.decode import decode
from imagenorm.pixels.namespace_graph import TENSORFLOW
from imagenorm.steps.chain import Chain
from imagenorm.steps.normalize import Normalize
from imagenorm.transform.mapper import normalize_all
from imagenorm.usercode import UserCode


@dataclasses.dataclass(frozen=True)
class Configured:
    """The `preprocessing_fn` that decodes and normalizes each feature as a config describes."""

    keys: dict[str, str]  # Where each feature is stored.
    images: dict[str, Image]
    specs: dict[str, Normalize | Chain | None]
    carried: tuple[str, ...] = ()  # With `patch`, the keys of the statistics of whole images.

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        pixels = {name: decode(inputs[key], self.images[name]) for name, key in self.keys.items()}
        if any(self.specs.values()):
            keys = {key for spec in self.specs.values() for key in Feature(normalize=spec).columns}
            groups = {key: _groups(inputs, key) for key in sorted(keys)}
            carried = {key: inputs[key] for key in self.carried}
            normalized = normalize_all(pixels | groups | carried, self.specs, in_patches=bool(carried))
            pixels = {name: normalized[name] for name in pixels}
        # tf.Transform's outputs are float32, int64 or text.
        outputs = {name: tf.cast(to_pairs(TENSORFLOW, x), tf.float32) for name, x in pixels.items()}
        others = {key: value for key, value in inputs.items() if key not in (SOURCE, *self.keys.values())}
        return others | outputs


def _groups(inputs: Mapping[str, Any], key: str) -> tf.Tensor:
    if key not in inputs:
        raise ImagenormError(
            f"the examples hold no {key!r} to group by. {suggestion(key, inputs)} ImageExampleGen stores it if it "
            "is given the same `normalize`."
        )
    return column(inputs[key])


@dataclasses.dataclass(frozen=True)
class Custom:
    """The user's own `preprocessing_fn`, with its outputs cast to types that tf.Transform stores."""

    code: UserCode
    custom_config: Any = None

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        function = self.code.load()
        takes_config = "custom_config" in inspect.signature(function).parameters
        outputs = function(inputs, custom_config=self.custom_config) if takes_config else function(inputs)
        return {name: _storable(value) for name, value in outputs.items()} if isinstance(outputs, dict) else outputs


def _storable(value: Any) -> Any:
    """Casts a tensor to a type that tf.Transform stores. Pixels of up to 16 bits become floats, as a config's do."""
    if not tf.is_tensor(value) or value.dtype in (tf.float32, tf.int64, tf.string):
        return value
    if value.dtype.is_complex:
        return tf.cast(to_pairs(TENSORFLOW, value), tf.float32)
    is_pixels = (value.shape.rank or 0) > 2 and value.dtype.size <= 2
    return tf.cast(value, tf.float32 if value.dtype.is_floating or is_pixels else tf.int64)
