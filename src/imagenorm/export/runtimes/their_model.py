"""Puts the preprocessing in front of an ONNX model from any framework."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import tensorflow as tf
from google.protobuf.message import DecodeError
from onnx import compose, version_converter

from imagenorm.config import IMAGE
from imagenorm.errors import ImagenormError
from imagenorm.export.exported_normalization import MODEL_NAME, Exported

_log = logging.getLogger("imagenorm")


class TheirModel:
    """A user's model, which takes one batch of normalized images."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self.model = onnx.load(path, format="protobuf")
            if self.model.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF:
                raise self.error("is over 2 GB, which one ONNX file cannot hold.")
            onnx.checker.check_model(self.model)
        except (DecodeError, onnx.checker.ValidationError) as error:
            reason = str(error).partition("\n")[0]
            raise ImagenormError(f"{path}: is not a valid ONNX model ({reason}). Export it again.") from None
        if self.model.producer_name == MODEL_NAME:
            raise ImagenormError(f"{path}: has imagenorm's preprocessing in front already. Give the model without it.")
        weights = {tensor.name for tensor in self.model.graph.initializer}
        inputs = [value for value in self.model.graph.input if value.name not in weights]
        if len(inputs) != 1:
            raise self.error(f"takes {', '.join(value.name for value in inputs)}, and not one image.")
        self._name, kind = inputs[0].name, inputs[0].type.tensor_type
        self._sides = [side.dim_value if side.dim_value > 0 else None for side in kind.shape.dim]
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type or onnx.TensorProto.STRING)
        if self._dtype.kind != "f":
            raise self.error(f"takes {self._dtype}, and not normalized floats, so it may normalize for itself.")
        self.batch = next(iter(self._sides), None)

    def error(self, problem: str) -> ImagenormError:
        return ImagenormError(f"{self._path}: {problem} Leave it out, and run the two models one after the other.")

    def adapter(self, source: Exported, shape: Sequence[int]) -> Callable[[Any], tf.Tensor]:
        """Returns the function that gives preprocessed images, each of this shape, the model's layout and type."""
        layout = source.fitted.feature.layout
        is_open = dict(zip(layout, (side is None for side in source.shape()), strict=True))
        sides = {
            axis: None if is_open[axis] and axis != "C" else side for axis, side in zip(layout, shape, strict=True)
        }
        spatial = layout.replace("C", "")
        candidates = [f"C{spatial}", f"{spatial}C"] if "C" in layout else [layout]
        fitting = [
            axes
            for axes in candidates
            if len(self._sides) == 1 + len(axes)
            and all(
                None in pair or pair[0] == pair[1] for pair in zip(map(sides.get, axes), self._sides[1:], strict=True)
            )
        ]
        # A length that is stated and equal says more than one that may be anything.
        fitting = [axes for axes in fitting if "C" in axes and self._sides[1 + axes.index("C")]] or fitting
        if len(fitting) != 1:
            given = " or ".join(str([None, *map(sides.get, axes)]) for axes in candidates)
            remedy = (
                "Export it with a fixed number of channels" if fitting else "Make the two agree in size and channels"
            )
            raise ImagenormError(
                f"{self._path}: takes shape {self._sides}, and the preprocessing gives {given}. {remedy}."
            )
        _log.info("%s takes N%s, in %s.", self._path, fitting[0], self._dtype)
        order = [0, *(1 + layout.index(axis) for axis in fitting[0])]
        return lambda normalized: tf.cast(tf.transpose(normalized, order), self._dtype)

    def behind(self, ours: onnx.ModelProto) -> onnx.ModelProto:
        """Returns one model that runs `ours` and then this one, whose outputs and metadata it keeps."""
        version = max(_opset(ours), _opset(self.model))
        try:
            ours, theirs = (
                model if _opset(model) == version else version_converter.convert_version(model, version)
                for model in (ours, self.model)
            )
        except (RuntimeError, version_converter.ConvertError) as error:
            raise self.error(f"cannot be brought to one opset with the preprocessing ({error}).") from None
        if IMAGE in (output.name for output in theirs.graph.output):
            raise self.error(f"has an output named {IMAGE!r}, which is the name of the joined model's input.")
        ours = compose.add_prefix(ours, "imagenorm/", rename_inputs=False)
        theirs = compose.add_prefix(theirs, "model/", rename_outputs=False, rename_functions=False)
        ours.ir_version = theirs.ir_version = max(ours.ir_version, theirs.ir_version)
        if self.batch:
            ours.graph.input[0].type.tensor_type.shape.dim[0].dim_value = self.batch
        return compose.merge_models(ours, theirs, [(ours.graph.output[0].name, f"model/{self._name}")])


def _opset(model: onnx.ModelProto) -> int:
    return next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
