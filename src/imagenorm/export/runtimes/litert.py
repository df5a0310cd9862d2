"""Writes a LiteRT (TensorFlow Lite) model that needs only built-in operators."""

import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from imagenorm.config import IMAGE
from imagenorm.errors import ImagenormError
from imagenorm.export.exported_normalization import MODEL_NAME, Exported
from imagenorm.export.pushed_model import PushedModel
from imagenorm.export.runtimes import graph, self_check
from imagenorm.export.runtimes.namespace import PortableNamespace

_DTYPES = ("uint8", "int8", "uint16", "int16", "int32", "float32")


def make(source: Exported) -> bytes:
    """Returns the model's bytes, after trying it against the graph."""
    if source.their_model:
        raise ImagenormError(
            f"{source.their_model}: only an ONNX model can be joined to the preprocessing. Use --to onnx, or leave "
            "the file out and run the two LiteRT models one after the other."
        )
    xp = PortableNamespace(bits=32)
    preprocess = graph.preprocessing(xp, source)
    if source.dtype not in _DTYPES:
        raise source.refusal(f"{source.dtype} pixels")
    model = PushedModel(source.pushed_model) if source.pushed_model else None
    content = _convert(source, lambda pixels: {IMAGE: preprocess(pixels)}, tf.Module())
    self_check.check_preprocessing(source, prepare := _runner(content))
    if model:
        predict = graph.model_with_head(xp, source, model)
        content = _convert(source, lambda pixels: predict(preprocess(pixels)), model.module)
        self_check.check_model(source, _runner(content), lambda pixels: predict(prepare(pixels)[IMAGE]))
    return content


def _convert(source: Exported, function: Callable[[tf.Tensor], dict[str, Any]], resources: Any) -> bytes:
    def scoped(image: tf.Tensor) -> dict[str, Any]:
        with tf.name_scope(MODEL_NAME):
            return function(image)

    module = tf.Module()
    module.weights = getattr(resources, "weights", [])
    module.run = tf.function(scoped, input_signature=[graph.input_spec(source)], autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([module.run.get_concrete_function()], module)
    try:
        return converter.convert()
    except Exception as error:  # The converter's own class of errors is private.
        if operators := sorted(set(re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", str(error)))):
            raise source.refusal(f"the operators {', '.join(operators)}, which are not built in") from None
        raise


def _runner(content: bytes) -> self_check.Run:
    run = tf.lite.Interpreter(model_content=content).get_signature_runner()
    return lambda pixels: run(image=pixels)
