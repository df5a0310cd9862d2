"""Per-example reductions, shaped to broadcast."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from imagenorm.errors import ImagenormError, suggestion
from imagenorm.pixels.namespace_graph import TENSORFLOW

_REDUCTIONS = {
    "sum": tf.reduce_sum,
    "mean": tf.reduce_mean,
    "variance": tf.math.reduce_variance,
    "std": tf.math.reduce_std,
    "min": tf.reduce_min,
    "max": tf.reduce_max,
}


def per_example(x: Any, reduction: str, *, axis: int | Sequence[int] | None = None, onto: Any = None) -> tf.Tensor:
    """Reduces each example of a batch, and shapes the result to broadcast.

    Args:
        x: A batch.
        reduction: "sum", "mean", "variance", "std", "min" or "max".
        axis: The axes to reduce; by default, all but the first.
        onto: A tensor to broadcast onto instead of `x`, such as a label.

    Returns:
        The result, with the reduced axes at length 1. `min` and `max` keep the dtype. The others are worked out in
        float64, and give float32 for integers.

    Raises:
        ImagenormError: If the reduction is unknown, or the result cannot broadcast onto `onto`.

    Example:
        >>> per_example([[1, 5], [7, 2]], "max").numpy().tolist()
        [[5], [7]]
    """
    if reduction not in _REDUCTIONS:
        raise ImagenormError(f"unknown reduction {reduction!r}. {suggestion(reduction, _REDUCTIONS)}")
    x = tf.convert_to_tensor(x)
    axis = list(range(1, x.shape.rank)) if axis is None else axis
    if reduction in ("min", "max"):
        result = _REDUCTIONS[reduction](x, axis, keepdims=True)
    else:
        result = _REDUCTIONS[reduction](TENSORFLOW.widen(x), axis, keepdims=True)
        dtype = x.dtype if x.dtype.is_floating or x.dtype.is_complex else tf.float32
        result = tf.cast(result, dtype if result.dtype.is_complex else dtype.real_dtype)
    if onto is None:
        return result
    rank = len(onto.shape)
    if any(side != 1 for side in result.shape[rank:]):
        raise ImagenormError(
            f"a result of shape {result.shape} cannot broadcast onto shape {onto.shape}. "
            "Reduce over more axes, or pick one step first, as in x[:, 0]."
        )
    return result[(..., *[0] * (x.shape.rank - rank), *[None] * (rank - x.shape.rank))]
