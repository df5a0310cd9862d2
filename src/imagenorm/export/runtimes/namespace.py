"""The array namespace whose operations convert to other runtimes, and mean the same there."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from imagenorm.pixels.namespace_graph import GraphNamespace

_LACKING = {"linalg": "an eigendecomposition of each image", "arctan2": "an angle for each pixel"}


class PortableNamespace(GraphNamespace):
    """It raises NotImplementedError, with a phrase, for what the runtimes lack. `bits` is their widest number."""

    def __init__(self, bits: int) -> None:
        self._widest = {"float64": f"float{bits}", "int64": f"int{bits}"}

    def __getattr__(self, name: str) -> Any:
        if name in _LACKING:
            raise NotImplementedError(_LACKING[name])
        return super().__getattr__(name)

    def complex(self, real: Any, imaginary: Any) -> tf.Tensor:
        raise NotImplementedError("complex values")

    def cast(self, values: Any, dtype: str) -> tf.Tensor:
        return super().cast(values, self._widest.get(dtype, dtype))

    def cond(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> tf.Tensor:
        return tf.where(condition, if_true(), if_false())

    def where(self, condition: Any, if_true: Any, if_false: Any) -> tf.Tensor:
        dtype = next((part.dtype.name for part in (if_true, if_false) if tf.is_tensor(part)), "float64")
        return tf.where(condition, self.cast(if_true, dtype), self.cast(if_false, dtype))

    # The runtimes' own maximum and minimum may drop a NaN, which marks a missing pixel.
    def maximum(self, values: tf.Tensor, low: Any) -> tf.Tensor:
        return self.where(values < low, low, values)

    def minimum(self, values: tf.Tensor, high: Any) -> tf.Tensor:
        return self.where(values > high, high, values)

    def clip(self, values: tf.Tensor, low: Any, high: Any) -> tf.Tensor:
        return self.minimum(self.maximum(values, low), high)

    def isfinite(self, values: tf.Tensor) -> tf.Tensor:
        return tf.abs(values) < math.inf  # `<=` is converted to `not >`, which holds for NaN.

    def divide_or_zero(self, values: tf.Tensor, divisors: tf.Tensor) -> tf.Tensor:
        return self.where(divisors != 0, values / divisors, 0)

    def take_along_axis(self, values: tf.Tensor, indices: tf.Tensor, axis: int) -> tf.Tensor:
        assert axis == -1
        *leading, length = self.sides(values)
        starts = tf.reshape(tf.range(0, tf.size(values), length), [*leading, 1])
        return tf.gather(tf.reshape(values, [-1]), starts + tf.cast(indices, tf.int32))
