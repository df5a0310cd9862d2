"""Writes and recognises the bytes in which an array, and its mask if it has one, reach the graph."""

import math

import numpy as np

# A masked array is this prefix, the length of the pixels in 8 bytes, the pixels and the mask, both serialized tensors.
MASKED = b"\x93MASKED\0"
TENSOR_SIGNS = {0: b"\x08", 2: b"\x12"}  # By offset, the bytes that mark a serialized tensor.
MOST_AXES = 32  # NumPy's limit.
MASK_UNWANTED = "it carries a mask of its own, which would be lost; set masked=True"
MAX_BYTES = 2**31 - 2**20  # What a protocol buffer holds, less room for the rest of a record.

# As in TensorFlow's types.proto.
DTYPE_NUMBERS = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "complex64": 8, "int64": 9,
    "bool": 10, "uint16": 17, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip
_DTYPES = {number: np.dtype(name) for name, number in DTYPE_NUMBERS.items()}


def serialize(array: np.ndarray) -> bytes:
    """Returns the bytes that `tf.io.serialize_tensor` would, without TensorFlow and with only one copy."""
    sides = b"".join(_field(2, b"\x08" + _varint(side)) for side in array.shape)
    head = bytes([0x08, DTYPE_NUMBERS[array.dtype.name]]) + _field(2, sides) + b"\x22" + _varint(array.nbytes)
    return b"".join([head, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data])


def is_serialized(stored: bytes) -> bool:
    """Tells whether bytes begin as a serialized tensor does."""
    return all(stored.startswith(sign, at) for at, sign in TENSOR_SIGNS.items())


def parse(stored: bytes) -> np.ndarray | None:
    """Returns the array in a serialized tensor, or None for any other bytes, which do not cause TensorFlow to load."""
    if not is_serialized(stored):
        return None
    from google.protobuf.message import DecodeError
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    try:
        proto = TensorProto.FromString(stored)
    except DecodeError:
        return None
    shape, dtype, content = [dim.size for dim in proto.tensor_shape.dim], _DTYPES.get(proto.dtype), proto.tensor_content
    if dtype is None or len(shape) > MOST_AXES or min(shape, default=1) < 1:
        return None
    is_whole = len(content) == math.prod(shape) * dtype.itemsize
    return np.frombuffer(content, dtype).reshape(shape) if is_whole else None


def with_mask(stored: bytes, mask: np.ndarray) -> bytes:
    return b"".join([MASKED, len(stored).to_bytes(8, "little"), stored, serialize(mask)])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _varint(value // 128)
