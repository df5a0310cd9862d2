"""Parses and writes the bodies of TensorFlow Serving's REST API: `:predict`, the status and `/metadata`."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.core.moments import Array
from imagenorm.errors import ImagenormError
from imagenorm.server import tensors
from imagenorm.server.limits import Limits
from imagenorm.server.model import DEFAULT_SIGNATURE, Model

_REMEDY = 'Send {"instances": [{"b64": "..."}]}.'


def parse(body: bytes, model: Model, limits: Limits) -> tensors.Call:
    request = tensors.parse_json(body, limits)
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise ImagenormError(f'The request needs either "instances" or "inputs". {_REMEDY}')
    signature = model.signature(str(request.get("signature_name") or DEFAULT_SIGNATURE))
    specs, by_row = signature.inputs, "instances" in request
    columns = _rows_as_columns(request["instances"], specs) if by_row else _by_input_name(request["inputs"], specs)
    for name, column in columns.items():
        tensors.check_count(name, len(column) if isinstance(column, list) else 0, limits, _REMEDY)
    inputs = {name: _array(name, columns[name], spec.dtype) for name, spec in specs.items()}
    return tensors.Call(signature, inputs, functools.partial(_encode, by_row=by_row))


def _by_input_name(value: Any, specs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a value as a dict by input name. A signature's only input may be sent without its name."""
    if len(specs) == 1 and not (isinstance(value, dict) and "b64" not in value):
        return dict.fromkeys(specs, value)
    if not isinstance(value, dict) or set(value) != set(specs):
        received = f"{sorted(value)}" if isinstance(value, dict) else "a bare value"
        raise ImagenormError(f"This signature takes the inputs {sorted(specs)}, but got {received:.200}. Name them so.")
    return value


def _rows_as_columns(rows: Any, specs: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(rows, list):
        raise ImagenormError(f'"instances" should be a list. {_REMEDY}')
    return {name: [_by_input_name(row, specs)[name] for row in rows] for name in specs}


def _array(name: str, column: list[Any], dtype: tf.DType) -> Array:
    """Converts one input's instances to an array of numbers, of text, or of files that came in base64."""
    if dtype != tf.string:
        return tensors.numbers(name, column, dtype)
    takes_files = tensors.holds_files(name)

    def to_bytes(value: Any) -> Any:
        if isinstance(value, str) and not takes_files:
            return value.encode("utf-8", "replace")
        try:
            return tensors.from_base64(value["b64"])
        except (ValueError, TypeError, KeyError, AttributeError):
            expected = '{"b64": FILE_IN_BASE64}. For pixels, add "signature_name": "serve_pixels"'
            raise ImagenormError(
                f"{name}: each instance should be {expected if takes_files else 'text, in quotes'}."
            ) from None

    # A feature that is stored as a list of one may be sent as one.
    is_nested = not takes_files and all(isinstance(value, list) and len(value) == 1 for value in column)
    return np.array([[to_bytes(value[0])] if is_nested else to_bytes(value) for value in column], object)


def _encode(outputs: dict[str, Array], *, by_row: bool) -> tensors.Answer:
    columns = {name: tensors.for_json(name, array, lambda text: {"b64": text}) for name, array in outputs.items()}
    if len(columns) == 1:
        (answer,) = columns.values()
    elif not by_row:
        answer = columns
    elif len({array.shape[:1] for array in outputs.values()}) > 1:
        raise ImagenormError(f'The outputs {sorted(outputs)} differ in length, so have no rows. Send "inputs".')
    else:
        answer = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    non_finite = any(array.dtype.kind in "fc" and not np.isfinite(array).all() for array in outputs.values())
    return tensors.Answer(tensors.write_json({"predictions" if by_row else "outputs": answer}, non_finite=non_finite))


def status(name: str, model: Model) -> dict[str, Any]:
    """Returns the model's status, with both KServe's keys and TensorFlow Serving's."""
    state = {"version": model.version, "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    return {"name": name, "ready": True, "model_version_status": [state]}


def metadata(name: str, model: Model) -> dict[str, Any]:
    return {
        "model_spec": {"name": name, "signature_name": "", "version": model.version},
        "metadata": {"signature_def": {"signature_def": model.definitions}},
    }
