"""Writes an ONNX model of standard operators."""

import json
from collections.abc import Callable
from typing import Any

import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from imagenorm import __version__
from imagenorm.config import IMAGE
from imagenorm.export.exported_normalization import MODEL_NAME, Exported
from imagenorm.export.pushed_model import PushedModel
from imagenorm.export.runtimes import graph, self_check
from imagenorm.export.runtimes.namespace import PortableNamespace
from imagenorm.export.runtimes.their_model import TheirModel

_OPSET = 18
_OUTPUT = "normalized"
_AXES = {"D": "depth", "H": "height", "W": "width", "C": "channels", "T": "time"}


def make(source: Exported) -> bytes:
    """Returns the model's bytes, after trying it against the graph."""
    xp = PortableNamespace(bits=64)
    preprocess = graph.preprocessing(xp, source)
    model = PushedModel(source.pushed_model) if source.pushed_model else None
    theirs = TheirModel(source.their_model) if source.their_model else None
    converted = _convert(source, lambda pixels: {_OUTPUT: preprocess(pixels)})
    self_check.check_preprocessing(source, prepare := _runner(converted))
    if theirs:
        shape = prepare(next(self_check.probes(source)))[_OUTPUT].shape[1:]
        adapt = theirs.adapter(source, shape)
        try:
            run_theirs = _runner(theirs.model)
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise theirs.error(f"does not load in ONNX Runtime, so the result cannot be tried ({error}).") from None
        converted = theirs.behind(_convert(source, lambda pixels: {_OUTPUT: adapt(preprocess(pixels))}))
        self_check.check_model(
            source, _runner(converted), lambda x: run_theirs(adapt(prepare(x)[_OUTPUT]).numpy()), theirs.batch or 1
        )
    elif model:
        with_head = graph.model_with_head(xp, source, model)

        def predict(normalized: Any) -> dict[str, Any]:  # An output cannot have the input's name.
            return {f"predicted_{name}" if name == IMAGE else name: x for name, x in with_head(normalized).items()}

        converted = _convert(source, lambda pixels: predict(preprocess(pixels)))
        if classes := model.description.classes:
            onnx.helper.set_model_props(converted, {"classes": json.dumps(classes)})
        self_check.check_model(source, _runner(converted), lambda pixels: predict(prepare(pixels)[_OUTPUT]))
    converted.producer_name, converted.producer_version = MODEL_NAME, __version__
    return converted.SerializeToString()


def _convert(source: Exported, function: Callable[[tf.Tensor], dict[str, Any]]) -> onnx.ModelProto:
    spec = graph.input_spec(source)
    traced = tf.function(lambda image: function(image), input_signature=[spec], autograph=False)
    traced.get_concrete_function()  # So that a refusal comes from here, and not from within the converter.
    # Left to itself, tf2onnx selects by multiplying with 0, which keeps a NaN, and takes logarithms in float32.
    handlers = {"SelectV2": (_convert_to, ["Where"]), "Log": (_convert_to, ["Log"])}
    converted, _ = tf2onnx.convert.from_function(traced, [spec], opset=_OPSET, custom_op_handlers=handlers)
    if unknown := sorted(
        {node.op_type for node in converted.graph.node if node.domain or not onnx.defs.has(node.op_type)}
    ):
        raise source.refusal(f"the operators {', '.join(unknown)}, which are not standard")
    del converted.opset_import[:]
    converted.opset_import.append(onnx.helper.make_opsetid("", _OPSET))
    sides = converted.graph.input[0].type.tensor_type.shape.dim
    for side, axis in zip(sides, ("batch", *source.fitted.feature.layout), strict=True):
        if not side.dim_value:
            side.dim_param = _AXES.get(axis, axis)
    for output in converted.graph.output:
        for side in output.type.tensor_type.shape.dim[:1]:
            side.dim_param = side.dim_param and "batch"
    return converted


def _convert_to(context: Any, node: Any, name: str, arguments: list[str]) -> None:
    (node.type,) = arguments


def _runner(model: onnx.ModelProto) -> self_check.Run:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Errors alone.
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(None, {session.get_inputs()[0].name: batch}), strict=True))
