"""Stand-in dtypes for uint16, float16 and complex values, which TensorFlow Serving's REST API cannot carry."""

import tensorflow as tf

from imagenorm.graph import checks

_STAND_INS = {
    tf.uint16: tf.int32,
    tf.float16: tf.float32,
    tf.bfloat16: tf.float32,
    tf.complex64: tf.float32,
    tf.complex128: tf.float64,
}


def is_carried(dtype: tf.DType) -> bool:
    return dtype not in _STAND_INS


def spec_for(spec: tf.TensorSpec) -> tf.TensorSpec:
    """Returns the spec with its stand-in dtype. A complex value becomes [real, imaginary], on one more axis."""
    shape = [*spec.shape, 2] if spec.dtype.is_complex else spec.shape
    return tf.TensorSpec(shape, _STAND_INS.get(spec.dtype, spec.dtype), spec.name)


def from_request(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if is_carried(dtype):
        return values
    if dtype.is_complex:
        return tf.complex(values[..., 0], values[..., 1])
    cast = tf.cast(values, dtype)
    back = tf.cast(cast, values.dtype)
    is_lost = back != values if dtype.is_integer else tf.math.is_inf(back) & tf.math.is_finite(values)
    problem = {f"its values do not fit {dtype.name}": tf.reduce_any(is_lost, list(range(1, values.shape.rank)))}
    with tf.control_dependencies([checks.refuse(problem)]):
        return tf.identity(cast)


def to_answer(values: tf.Tensor) -> tf.Tensor:
    if values.dtype.is_complex:
        return tf.stack([tf.math.real(values), tf.math.imag(values)], axis=-1)
    return values if is_carried(values.dtype) else tf.cast(values, _STAND_INS[values.dtype])
