"""Blank requests that warm a model up, since a signature's first call optimizes its graph."""

import importlib.util
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.core.options import Image
from imagenorm.export.preprocessing import blank_shape

FILE_NAME = "tf_serving_warmup_requests"
_SIDE = 32  # Of an image that may have any size.


def blank(spec: tf.TensorSpec, image: Image | None) -> np.ndarray:
    """Returns a batch of one for an input: a black image, as a file or as pixels, or else zeros or empty text."""
    shape = [side or 1 for side in spec.shape.as_list()]
    if image is None:
        return np.full(shape, b"" if spec.dtype == tf.string else 0, spec.dtype.as_numpy_dtype)
    stored = blank_shape(image, _SIDE)
    if spec.dtype != tf.string:  # Complex values have one more axis in a signature for REST.
        return np.zeros([1, *stored, *shape[1 + len(stored) :]], spec.dtype.as_numpy_dtype)
    pixels = np.zeros(stored, image.pixel_dtype)
    if image.shape:
        return np.array([pixels.tobytes()], object)
    is_png = image.pixel_dtype in ("uint8", "uint16") and image.stored_layout == "HWC" and image.pixel_channels <= 4
    return np.array([(tf.io.encode_png if is_png else tf.io.serialize_tensor)(pixels).numpy()], object)


def as_examples(features: Mapping[str, np.ndarray]) -> np.ndarray:
    """Returns a batch of one serialized `tf.train.Example` that holds these arrays."""
    example = tf.train.Example()
    for key, values in features.items():
        kind = {"O": "bytes_list", "f": "float_list"}.get(values.dtype.kind, "int64_list")
        getattr(example.features.feature[key], kind).value.extend(values.ravel().tolist())
    return np.array([example.SerializeToString()], object)


def succeeds(signature: Any, inputs: Mapping[str, np.ndarray]) -> bool:
    """Tells whether a signature answers a request. A user's model or `preprocessing_fn` may refuse blanks."""
    try:
        signature(**{name: tf.constant(values) for name, values in inputs.items()})
    except tf.errors.OpError:
        return False
    return True


def write(path: str, requests: Iterable[tuple[str, Mapping[str, np.ndarray]]]) -> None:
    """Writes each signature's blank request as a `PredictionLog`, which TensorFlow Serving replays as it loads."""
    if importlib.util.find_spec("tensorflow_serving") is None:  # It comes with tf.Transform, which Linux on Arm lacks.
        return
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    with tf.io.TFRecordWriter(path) as writer:
        for signature, inputs in requests:
            log = PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            for name, values in inputs.items():
                # A TensorProto repeats its last value, so zeros take no room.
                tensor = tf.make_tensor_proto(values.flat[:1], tf.as_dtype(values.dtype), values.shape)
                log.predict_log.request.inputs[name].CopyFrom(tensor)
            writer.write(log.SerializeToString())
