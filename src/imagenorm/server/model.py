"""Loads one version of an export, and describes its signatures and which of their inputs are images."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow.core.protobuf import saved_model_pb2

from imagenorm import files
from imagenorm.core.moments import Array
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.export import warm_up
from imagenorm.files import tree
from imagenorm.graph import checks
from imagenorm.graph.headers import read_headers
from imagenorm.server import tap
from imagenorm.server.features import ServedImage, feature_of, read_features

DEFAULT_SIGNATURE = "serving_default"
_PREFERRED = (DEFAULT_SIGNATURE, "serve_pixels", "serve_examples")  # Among signatures with the same inputs.


@dataclasses.dataclass(frozen=True)
class Signature:
    name: str
    inputs: dict[str, tf.TensorSpec]
    outputs: dict[str, tf.TensorSpec]
    features: dict[str, ServedImage]  # By input.
    function: tap.Tapped

    def reshape_inputs(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the inputs in the shapes that the signature takes, and raises if they do not fit."""
        if len({len(array) if array.ndim else 0 for array in inputs.values()}) > 1:
            raise ImagenormError(f"The inputs {', '.join(inputs)} differ in length. Give each instance all of them.")
        reshaped = dict(inputs)
        for name, array in inputs.items():
            shape = self.inputs[name].shape
            if array.shape[1:] in ((), (1,)) and array.ndim and shape.rank in (1, 2):  # One value an instance.
                reshaped[name] = array.reshape(-1, *[1] * (shape.rank - 1))
            if not shape.is_compatible_with(reshaped[name].shape):
                raise ImagenormError(f"{name}: has shape {array.shape}, but the model takes {shape}. Reshape it.")
        return reshaped

    def __call__(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, tap.TappedPixels]]:
        try:
            return self.function({name: tf.constant(inputs[name], spec.dtype) for name, spec in self.inputs.items()})
        except checks.FAILURES as error:
            raise ImagenormError(f"An image cannot be used: {checks.reason(error)}.") from None


class Model:
    def __init__(self, folder: str, *, monitored: bool) -> None:
        """Loads the version in `folder`, and warms it up. With `monitored`, signatures also give decoded pixels."""
        self.folder, name = folder, os.path.basename(os.path.normpath(folder))
        self.version = str(int(name)) if name.isascii() and name.isdigit() else "1"
        local = tree.for_tensorflow(folder)
        try:
            self._loaded = tf.saved_model.load(local)  # It owns the variables.
            self.definitions = _signature_defs(local)
            self.features = read_features(local)
            functions = self._loaded.signatures
            names = [name for name in dict.fromkeys([*_PREFERRED, *sorted(functions)]) if name in functions]
            self.signatures = {name: self._describe(name, functions[name], monitored) for name in names}
        except Exception as error:  # TensorFlow's loader raises whatever a damaged file happens to cause.
            cause = str(error).strip().partition("\n")[0]
            raise ImagenormError(f"{folder}: cannot be loaded ({cause:.200}). Export it again.") from None
        finally:
            if local != folder:
                shutil.rmtree(local)
        self._warm_up()

    def _warm_up(self) -> None:
        """Calls each signature on blanks. `Service` never sees these calls, so no metric or statistic counts them."""
        files_spec = tf.TensorSpec([None], tf.string)
        read_headers(tf.constant([b""]))  # The pixel budget runs it on each request.
        examples = warm_up.as_examples({each.key: warm_up.blank(files_spec, each.image) for each in self.features})
        for signature in self.signatures.values():
            images = {name: feature.image for name, feature in signature.features.items()}
            # Even a call that fails, as for want of a column or a target, has optimized the graph.
            with contextlib.suppress(ValueError, tf.errors.OpError):
                blanks = {name: warm_up.blank(spec, images.get(name)) for name, spec in signature.inputs.items()}
                signature({"examples": examples} if list(blanks) == ["examples"] else blanks)

    def _describe(self, name: str, function: Any, monitored: bool) -> Signature:
        inputs = dict(sorted(function.structured_input_signature[1].items()))
        outputs = dict(sorted(function.structured_outputs.items()))
        features = {key: feature for key in inputs if (feature := feature_of(key, self.features))}
        # Scored examples bring a target too, which could be taken for the input.
        tapped = list(features) if monitored and name != "score_examples" else []
        return Signature(name, inputs, outputs, features, tap.add_taps(function, tapped))

    def signature(self, name: str) -> Signature:
        if name not in self.signatures:
            raise ImagenormError(f"There is no signature {name!r:.80}. {suggestion(name[:80], self.signatures)}")
        return self.signatures[name]


def _signature_defs(folder: str) -> dict[str, Any]:
    """Returns each signature's definition, as the JSON of TensorFlow Serving's `/metadata` has it."""
    stored = saved_model_pb2.SavedModel.FromString(files.read_bytes(os.path.join(folder, "saved_model.pb")))
    return {
        name: MessageToDict(definition, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
        for name, definition in stored.meta_graphs[0].signature_def.items()
    }
