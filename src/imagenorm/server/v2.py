"""Implements KServe's v2 (Open Inference) protocol: the tensors that REST and gRPC share, and the REST bodies."""

import functools
import math
import struct
import uuid
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic
import tensorflow as tf

from imagenorm import __version__
from imagenorm.core.moments import Array
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.server import tensors
from imagenorm.server.limits import Limits
from imagenorm.server.model import DEFAULT_SIGNATURE, Model, Signature

JSON_LENGTH = "Inference-Header-Content-Length"
SERVER = {"name": "imagenorm", "version": __version__, "extensions": ["binary_tensor_data"]}
DTYPES = {
    "BYTES": np.dtype(object),
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{bits}": np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
_MAX_RANK = 16
_MAX_DIGITS = 18  # Of a length in a header.
_LENGTH = struct.Struct("<I")  # Before each string in raw data.


class Input(NamedTuple):
    name: str
    datatype: str
    shape: Sequence[int]
    values: Any  # Raw bytes, an array, or JSON's lists.


def match_signature(
    sent: Sequence[Input], signature_name: str | None, wanted: Iterable[str], model: Model, limits: Limits
) -> tuple[Signature, dict[str, Array]]:
    """Returns the signature to call and its input arrays.

    The protocol has no signatures, so the inputs' names choose one, unless the parameter `signature_name` does.
    """
    for item in sent:
        if item.datatype not in DTYPES:
            raise ImagenormError(f"There is no datatype {item.datatype!r:.80}. Choose from: {', '.join(DTYPES)}.")
    choices = [model.signature(signature_name)] if signature_name else list(model.signatures.values())
    names = sorted(item.name for item in sent)
    fitting = [choice for choice in choices if sorted(choice.inputs) == names]
    if not fitting:
        taken = " or ".join(dict.fromkeys(str(sorted(choice.inputs)) for choice in choices))
        raise ImagenormError(f"The model takes the inputs {taken}, but got {names!s:.200}. Name them so.")
    signature = fitting[0]
    for name in wanted:
        if name not in signature.outputs:
            raise ImagenormError(f"There is no output {name!r:.80}. {suggestion(name[:80], signature.outputs)}")
    return signature, {item.name: _array(item, signature.inputs[item.name].dtype, limits) for item in sent}


def _array(item: Input, dtype: tf.DType, limits: Limits) -> Array:
    """Checks one input against its declared shape and datatype, and converts it to the signature's dtype."""
    name, is_text = item.name, dtype == tf.string
    if is_text != (item.datatype == "BYTES"):
        raise ImagenormError(f"{name}: is {item.datatype}, but the model takes {_datatype(dtype)}.")
    tensors.check_count(name, item.shape[0] if item.shape else 0, limits, "The first number of its shape counts them.")
    if min(item.shape) < 1 or len(item.shape) > _MAX_RANK:
        raise ImagenormError(f"{name}: the shape {list(item.shape)!s:.80} is impossible. Give each side's length.")
    values, count = item.values, math.prod(item.shape)
    if is_text:
        strings = _split_strings(name, values, count) if isinstance(values, bytes) else _texts(name, values)
        values = np.array(strings, object)
    elif isinstance(values, bytes):
        if len(values) != count * DTYPES[item.datatype].itemsize:
            raise ImagenormError(f"{name}: {len(values):,} bytes are not {count:,} values of {item.datatype}.")
        values = np.frombuffer(values, DTYPES[item.datatype])
    else:
        values = tensors.numbers(name, values, dtype.real_dtype)
    if values.size != count:
        raise ImagenormError(f"{name}: has {values.size:,} values, but the shape {list(item.shape)} has {count:,}.")
    return values.reshape(item.shape) if is_text else tensors.numbers(name, values.reshape(item.shape), dtype)


def _split_strings(name: str, raw: bytes, count: int) -> list[bytes]:
    strings: list[bytes] = []
    offset = 0
    while offset + _LENGTH.size <= len(raw) and len(strings) < count:
        start = offset + _LENGTH.size
        offset = start + _LENGTH.unpack_from(raw, offset)[0]
        strings.append(raw[start:offset])
    if offset != len(raw):
        raise ImagenormError(f"{name}: raw BYTES should be {count} strings, each after its length in 4 bytes.")
    return strings


def _texts(name: str, values: Any) -> list[bytes]:
    def to_bytes(value: Any) -> bytes:
        if isinstance(value, bytes):
            return value
        return tensors.from_base64(value) if tensors.holds_files(name) else value.encode("utf-8", "replace")

    try:
        return [to_bytes(value) for row in values for value in (row if isinstance(row, list) else [row])]
    except (ValueError, TypeError, AttributeError):
        expected = "a file in base64, unless it is sent as binary data" if tensors.holds_files(name) else "text"
        raise ImagenormError(f"{name}: each value should be {expected}.") from None


def _datatype(dtype: tf.DType) -> str:
    return _DATATYPES.get(np.dtype(dtype.real_dtype.as_numpy_dtype), "FP32")


def describe_output(name: str, array: Array) -> tuple[dict[str, Any], Array]:
    """Returns an output's name, datatype and shape as a dict, and its values as a flat array."""
    array = tensors.without_complex(array)
    array = array if array.dtype in _DATATYPES else array.astype(np.float32)  # bfloat16
    return {"name": name, "datatype": _DATATYPES[array.dtype], "shape": list(array.shape)}, array.ravel()


def to_raw(values: Array) -> bytes:
    return b"".join(_LENGTH.pack(len(text)) + text for text in values) if values.dtype == object else values.tobytes()


def metadata(name: str, model: Model) -> dict[str, Any]:
    def describe_specs(specs: dict[str, tf.TensorSpec]) -> list[dict[str, Any]]:
        return [{"name": key, "datatype": _datatype(spec.dtype), "shape": shape(spec)} for key, spec in specs.items()]

    def shape(spec: tf.TensorSpec) -> list[int]:
        sides = [None] if spec.shape.rank is None else spec.shape.as_list()
        return [-1 if side is None else side for side in sides] + [2] * spec.dtype.is_complex

    signature = model.signature(DEFAULT_SIGNATURE)
    identity = {"name": name, "versions": [model.version], "platform": "tensorflow_savedmodel"}
    return {**identity, "inputs": describe_specs(signature.inputs), "outputs": describe_specs(signature.outputs)}


class _Parameters(pydantic.BaseModel):
    signature_name: str | None = None
    binary_data_size: pydantic.NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


_OptionalParameters = Annotated[_Parameters, pydantic.BeforeValidator(lambda value: value or {})]


class _Output(pydantic.BaseModel):
    name: str
    parameters: _OptionalParameters = _Parameters()


class _Input(_Output):
    datatype: str
    shape: Annotated[list[int], pydantic.Field(max_length=_MAX_RANK)]
    data: Any = None


class _Request(pydantic.BaseModel):
    id: str | None = None
    parameters: _OptionalParameters = _Parameters()
    inputs: Annotated[list[_Input], pydantic.Field(max_length=1024, fail_fast=True)]
    outputs: Annotated[list[_Output], pydantic.Field(max_length=1024, fail_fast=True)] | None = None


def split_body(body: bytes, json_length: str | None) -> tuple[bytes, memoryview]:
    """Splits a request's body into the JSON and the binary data after it."""
    if json_length is None:
        return body, memoryview(b"")
    if not (json_length.isdecimal() and len(json_length) <= _MAX_DIGITS and int(json_length) <= len(body)):
        raise ImagenormError(f"{JSON_LENGTH} should count the bytes of JSON that open the body.")
    return body[: int(json_length)], memoryview(body)[int(json_length) :]


def parse(text: bytes, binary: memoryview, name: str, model: Model, limits: Limits) -> tensors.Call:
    """Parses a REST request, given as its JSON and the binary data after it. `name` is the served model's."""
    try:
        request = _Request.model_validate(tensors.parse_json(text, limits))
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise ImagenormError(
            f"{'.'.join(map(str, first['loc'])) or 'The request'}: {first['msg']}. "
            'Send {"inputs": [{"name": ..., "datatype": ..., "shape": [...], "data": [...]}]}.'
        ) from None
    sizes = [item.parameters.binary_data_size for item in request.inputs]
    if sum(filter(None, sizes)) != len(binary):
        raise ImagenormError(
            f"binary_data_size adds up to {sum(filter(None, sizes)):,}, but {len(binary):,} bytes follow the JSON, "
            f"whose length {JSON_LENGTH} gives."
        )
    sent = []
    for item, size in zip(request.inputs, sizes, strict=True):
        sent.append(Input(item.name, item.datatype, item.shape, item.data if size is None else bytes(binary[:size])))
        binary = binary[size or 0 :]
    asked = {item.name: item.parameters.binary_data for item in request.outputs or ()}
    signature, inputs = match_signature(sent, request.parameters.signature_name, asked, model, limits)
    is_binary = {
        key: request.parameters.binary_data_output if asked.get(key) is None else asked[key]
        for key in asked or signature.outputs
    }
    head = {"model_name": name, "model_version": model.version, "id": request.id or str(uuid.uuid4())}
    encode = functools.partial(_encode, head, is_binary)
    return tensors.Call(signature, inputs, encode, answers_in_json=not all(is_binary.values()))


def _encode(head: dict[str, Any], is_binary: dict[str, Any], outputs: dict[str, Array]) -> tensors.Answer:
    entries, raw = [], []
    for name in is_binary:
        entry, values = describe_output(name, outputs[name])
        if is_binary[name]:
            raw.append(to_raw(values))
            entry["parameters"] = {"binary_data_size": len(raw[-1])}
        else:
            entry["data"] = tensors.for_json(name, values)
        entries.append(entry)
    text = tensors.write_json({**head, "outputs": entries})
    return tensors.Answer(b"".join([text, *raw]), len(text) if raw else None)
