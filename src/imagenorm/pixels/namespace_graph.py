"""The array namespace for tensors."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from imagenorm.core.namespace import Namespace

# TensorFlow's NumPy API traces to many operations for each call, so the usual calls go to the stock operations.
_STOCK_OPERATIONS = {
    "abs": tf.abs,
    "all": tf.reduce_all,
    "arctan2": tf.atan2,
    "argmax": tf.argmax,
    "broadcast_to": tf.broadcast_to,
    "concatenate": tf.concat,
    "conj": tf.math.conj,
    "cos": tf.cos,
    "exp": tf.exp,
    "floor": tf.floor,
    "imag": tf.math.imag,
    "linalg": tf.linalg,
    "log": tf.math.log,
    "matmul": tf.matmul,
    "max": tf.reduce_max,
    "maximum": tf.maximum,
    "min": tf.reduce_min,
    "minimum": tf.minimum,
    "ones_like": tf.ones_like,
    "real": tf.math.real,
    "repeat": tf.repeat,
    "reshape": tf.reshape,
    "sin": tf.sin,
    "sort": tf.sort,
    "sqrt": tf.sqrt,
    "stack": tf.stack,
    "sum": tf.reduce_sum,
    "take": tf.gather,
    "transpose": tf.transpose,
}


class GraphNamespace(Namespace):
    """NumPy's functions as TensorFlow's stock operations."""

    def __getattr__(self, name: str) -> Any:
        return _STOCK_OPERATIONS.get(name) or getattr(tf.experimental.numpy, name)

    def cast(self, values: Any, dtype: str) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(values, dtype_hint=dtype), dtype)

    def sides(self, values: Any) -> list[Any]:
        return [tf.shape(values)[axis] if side is None else side for axis, side in enumerate(values.shape)]

    def ensure_shape(self, values: Any, shape: list[int | None]) -> tf.Tensor:
        return tf.ensure_shape(values, shape)

    def cond(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> tf.Tensor:
        return tf.cond(condition, if_true, if_false)

    def clip(self, values: tf.Tensor, low: Any, high: Any) -> tf.Tensor:
        return tf.minimum(tf.maximum(values, low), high)

    def complex(self, real: Any, imaginary: Any) -> tf.Tensor:
        return tf.complex(real, imaginary)

    def divide_or_zero(self, values: tf.Tensor, divisors: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(values, divisors)

    def isfinite(self, values: tf.Tensor) -> tf.Tensor:
        if values.dtype.is_complex:
            return tf.math.is_finite(tf.math.real(values)) & tf.math.is_finite(tf.math.imag(values))
        return tf.math.is_finite(values)

    def where(self, condition: Any, if_true: Any, if_false: Any) -> tf.Tensor:
        dtype = next((part.dtype for part in (if_true, if_false) if hasattr(part, "dtype")), tf.float64)
        return tf.where(condition, tf.convert_to_tensor(if_true, dtype), tf.convert_to_tensor(if_false, dtype))

    def moveaxis(self, values: Any, source: int, destination: int) -> Any:
        order = list(range(rank := len(values.shape)))
        order.insert(destination % rank, order.pop(source))
        return values if order == sorted(order) else tf.transpose(values, order)

    def swapaxes(self, values: Any, first: int, second: int) -> tf.Tensor:
        order = list(range(len(values.shape)))
        order[first], order[second] = order[second], order[first]
        return tf.transpose(values, order)

    def unstack(self, values: tf.Tensor, axis: int) -> list[tf.Tensor]:
        return tf.unstack(values, axis=axis)

    def take_along_axis(self, values: tf.Tensor, indices: tf.Tensor, axis: int) -> tf.Tensor:
        if axis == -1:
            return tf.gather(values, indices, batch_dims=len(values.shape) - 1)
        return tf.experimental.numpy.take_along_axis(values, indices, axis)


TENSORFLOW = GraphNamespace()
