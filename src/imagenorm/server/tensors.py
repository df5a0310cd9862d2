"""Converts a request's values to arrays for a signature, and its outputs to JSON, for every protocol."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orjson
import tensorflow as tf

from imagenorm.core.moments import Array
from imagenorm.errors import ImagenormError
from imagenorm.server.limits import LARGE_VALUES, Limits, too_large
from imagenorm.server.model import Signature

_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Answer(NamedTuple):
    body: bytes
    json_length: int | None = None  # In the v2 protocol, binary data may follow that many bytes of JSON.


class Call(NamedTuple):
    """A parsed request: the signature to call, its inputs, and the function that encodes its outputs."""

    signature: Signature
    inputs: dict[str, Array]
    encode: Callable[[dict[str, Array]], Answer]
    answers_in_json: bool = True


class UnitRange(ImagenormError):
    """The error for fractions from 0 to 1 that were sent where the model takes integer pixels."""

    def __init__(self, message: str, input_name: str) -> None:
        super().__init__(message)
        self.input_name = input_name


def holds_files(name: str) -> bool:
    """Tells whether an input or output is binary, by TensorFlow Serving's naming convention. Other strings are text."""
    return name.endswith(("_bytes", "examples"))


def is_long(text: bytes) -> bool:
    """Tells whether this JSON has so many values that parsing it is slow."""
    return len(text) > 2 * LARGE_VALUES and text.count(b",") + text.count(b"[") > LARGE_VALUES


def parse_json(text: bytes, limits: Limits) -> Any:
    if len(text) > limits.json_lists and text.count(b"[") + text.count(b"{") > limits.json_lists:
        raise too_large(f"The JSON has over {limits.json_lists:,} lists. Send fewer pixels, or send them as files.")
    try:
        return json.loads(text)  # Unlike orjson, it takes NaN and Infinity, as TensorFlow Serving does.
    except (ValueError, RecursionError) as error:
        raise ImagenormError(f"Unrecognized request format: it is not JSON ({error}).") from None


def write_json(document: Any, *, non_finite: bool = False) -> bytes:
    """Writes a document that may hold arrays. Unless `non_finite`, NaN and the infinities become null, as JSON asks."""
    if non_finite:
        return orjson.dumps(document, default=_with_non_finite)
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def _with_non_finite(values: Array) -> orjson.Fragment:
    """Writes numbers as TensorFlow Serving does, with the tokens NaN, Infinity and -Infinity."""
    flat = np.ravel(values)
    tokens = (b"Infinity" if x > 0 else b"-Infinity" if x < 0 else b"NaN" for x in flat[~np.isfinite(flat)])
    return orjson.Fragment(re.sub(b"null", lambda _: next(tokens), write_json(values)))


def from_base64(text: str) -> bytes:
    """Decodes the standard or the URL-safe alphabet, with or without padding and line breaks."""
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:  # The base64 command wraps its lines, and tf.io.encode_base64 is URL-safe and does not pad.
        standard = text.encode().translate(_FROM_URL_SAFE, b" \t\r\n")
        return base64.b64decode(standard + b"=" * (-len(standard) % 4), validate=True)


def check_count(name: str, count: int, limits: Limits, remedy: str = "") -> None:
    if not 0 < count <= limits.instances:
        raise ImagenormError(f"{name}: should be a list of 1 to {limits.instances} instances. {remedy}".strip())


def numbers(name: str, values: Any, dtype: tf.DType) -> Array:
    """Converts an array or nested lists to the signature's dtype. Raises if an integer dtype would change a value."""
    numpy_dtype = np.dtype(dtype.as_numpy_dtype)
    try:
        # Left to choose, NumPy would make every value as wide as the longest string among them.
        wide = object if dtype.is_integer and dtype.size == 8 else np.float64
        array = values if isinstance(values, np.ndarray) else np.array(values, wide)
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array if dtype.is_complex else array.astype(numpy_dtype, copy=False)
    except (ValueError, TypeError, OverflowError):
        array = cast = np.zeros(0)
    if not array.size:
        raise ImagenormError(f"{name}: should be nested lists of numbers, all of one shape.")
    if dtype.is_complex:  # Neither protocol has complex numbers.
        if array.shape[-1] != 2:
            raise ImagenormError(f"{name}: is complex. Send each value as [real, imaginary].")
        return np.ascontiguousarray(array, dtype.real_dtype.as_numpy_dtype).view(numpy_dtype)[..., 0]
    if dtype.is_integer and cast is not array and not np.array_equal(cast, array):
        is_unit = array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1
        message = f"{name}: holds values that are not {dtype.name}. Send stored pixels, not scaled ones."
        raise UnitRange(message, name) if is_unit else ImagenormError(message)
    return cast


def without_complex(array: Array) -> Array:
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def for_json(name: str, array: Array, wrap_base64: Callable[[str], Any] = str) -> Any:
    """Converts an output for `write_json`. Numbers stay in arrays, since lists take several times the memory."""

    def text(value: bytes) -> Any:
        return wrap_base64(base64.b64encode(value).decode()) if holds_files(name) else value.decode(errors="replace")

    if array.dtype == object:
        return np.asarray(np.frompyfunc(text, 1, 1)(array), object).tolist()
    array = without_complex(array)
    # As float64, each value is written with the digits that give back exactly it, in any reader.
    array = np.asarray(array, array.dtype if array.dtype.kind in "biu" else np.float64, order="C")
    return array if array.ndim else array[()]
