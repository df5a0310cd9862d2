"""A fitted transform, from stored examples to a model's inputs. Training and serving both call this."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from imagenorm import files
from imagenorm.config import IMAGE
from imagenorm.core import storage
from imagenorm.core.options import Image
from imagenorm.data import normalizer_files
from imagenorm.data.from_files import normalizing_files
from imagenorm.data.normalizer import Normalizer
from imagenorm.errors import ImagenormError
from imagenorm.export.description import FILE_NAME, Description
from imagenorm.graph import tracing
from imagenorm.graph.decode import to_files


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """A function from stored features to a transform's outputs, with its input specs and its description."""

    description: Description
    specs: dict[str, tf.TypeSpec]
    function: Callable[[dict[str, Any]], dict[str, Any]]
    normalizer: Normalizer | None
    resources: Any = None  # What an export must track.
    statistics: storage.StatisticsFile | None = None  # Of training, where the normalizer holds none.

    @classmethod
    def of_graph(cls, folder: str, image: Image | None = None) -> "Preprocessing":
        """Loads a transform graph. `image` describes the input of a graph that the stock Transform made."""
        if files.is_folder(os.path.join(folder, "transform_graph")):
            folder = os.path.join(folder, "transform_graph")
        if not files.is_folder(os.path.join(folder, "transform_fn")):
            raise ImagenormError(f"{folder}: is not a transform graph. Give the folder that holds transform_fn.")
        loaded = tf.saved_model.load(os.path.join(folder, "transform_fn"))
        graph = loaded.transform_fn
        specs = graph.structured_input_signature[0][0]
        if files.exists(os.path.join(folder, FILE_NAME)):
            description = Description.load(folder)
        else:
            description = _describe_stock_graph(folder, graph, image)
        statistics_path = os.path.join(folder, storage.FILE_NAME)
        return cls(
            description,
            specs,
            lambda stored: graph(*tf.nest.flatten(stored, expand_composites=True)),
            normalizer=normalizer_files.read_if_present(folder),
            resources=loaded,
            statistics=storage.StatisticsFile.load(statistics_path) if files.exists(statistics_path) else None,
        )

    @classmethod
    def from_normalizer(
        cls, normalizer: Normalizer | None, image: Image, *, is_applied: bool = True
    ) -> "Preprocessing":
        """Builds preprocessing that decodes, and also normalizes unless the model does that itself."""
        if image.spacing == "median":
            raise ImagenormError(
                "spacing: there is no data here to take a median of. Give the numbers that fit printed."
            )
        wholes, image = {IMAGE: image} if image.spacing else {}, image.without_spacing()
        specs, function = normalizing_files(normalizer if is_applied else None, image)
        description = Description(
            {IMAGE: image},
            {IMAGE: list(specs)},
            [IMAGE],
            direct=normalizer.names() if normalizer else [IMAGE],
            wholes=wholes,
            fitted_as={IMAGE: normalizer.select(None).feature.name} if normalizer else {},
            model_normalizes=not is_applied,
        )
        return cls(description, specs, function, normalizer)

    def output_specs(self) -> dict[str, tf.TypeSpec]:
        traced = tf.function(self.function, autograph=False).get_concrete_function(self.specs)
        return {name: _spec_of(value) for name, value in traced.structured_outputs.items()}

    def __call__(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Transforms a batch. The graph needs all its inputs, so any left out, such as the label, get blanks."""
        first = next(iter(stored.values()))
        count = first.nrows(tf.int32) if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
        complete = {key: stored[key] if key in stored else self.blank(key, count) for key in self.specs}
        outputs = self.function(complete)
        return {
            name: value for name, value in outputs.items() if set(self.description.needs.get(name, ())) <= set(stored)
        }

    def model_inputs(self, outputs: Mapping[str, Any]) -> Any:
        names = self.description.inputs
        return outputs[names[0]] if len(names) == 1 else {name: outputs[name] for name in names}

    def parse(self, examples: tf.Tensor, keys: list[str]) -> dict[str, Any]:
        def feature(spec: tf.TypeSpec) -> Any:
            if isinstance(spec, tf.TensorSpec):
                return tf.io.FixedLenFeature(spec.shape[1:], spec.dtype)
            return (
                tf.io.VarLenFeature(spec.dtype)
                if isinstance(spec, tf.SparseTensorSpec)
                else tf.io.RaggedFeature(spec.dtype)
            )

        return tf.io.parse_example(examples, {key: feature(self.specs[key]) for key in keys})

    def from_pixels(self, key: str, pixels: tf.Tensor) -> Any:
        return self.as_stored(key, to_files(pixels) if self.specs[key].dtype == tf.string else pixels)

    def as_stored(self, key: str, values: tf.Tensor) -> Any:
        """Converts a value or an array for each example to the dense, ragged or sparse form that the schema gives."""
        spec = self.specs[key]
        values = tf.cast(values, spec.dtype)
        if isinstance(spec, tf.TensorSpec):
            return tf.reshape(values, [-1, *spec.shape[1:]])
        rows = tf.RaggedTensor.from_tensor(tf.reshape(values, [tf.shape(values)[0], -1]))
        return rows.to_sparse() if isinstance(spec, tf.SparseTensorSpec) else rows

    def blank(self, key: str, count: Any) -> Any:
        """Returns `count` zero values or black images for an input, in its stored form."""
        spec = self.specs[key]
        if image := self.description.images.get(key):
            return self.from_pixels(key, tf.zeros([count, *blank_shape(image, 1)], image.pixel_dtype))
        return self.as_stored(key, tf.zeros([count, *(side or 1 for side in spec.shape[1:])], spec.dtype))


def blank_shape(image: Image, open_side: int) -> Sequence[int]:
    """Returns a stored shape that the decoder accepts, with `open_side` for each side that may have any length."""
    sides = {"C": image.pixel_channels, **dict(zip("HW", image.size or (), strict=False))}
    return image.shape or [sides.get(axis, open_side) for axis in image.stored_layout]


def is_model_input(value: Any) -> bool:
    return bool(value.dtype.is_floating and (value.shape.rank or 0) > 2)


def _spec_of(value: Any) -> tf.TypeSpec:
    return tf.TensorSpec(value.shape, value.dtype) if isinstance(value, tf.Tensor) else tf.type_spec_from_value(value)


def _describe_stock_graph(folder: str, graph: Any, image: Image | None) -> Description:
    """Reads off a graph of the stock Transform which inputs each output needs, and which of them are image files."""
    specs = graph.structured_input_signature[0][0]
    order = [key for key in sorted(specs) for _ in tf.nest.flatten(specs[key], expand_composites=True)]
    keys = {tensor.op: key for tensor, key in zip(graph.inputs, order, strict=False)}
    outputs = tf.nest.pack_sequence_as(graph.structured_outputs, graph.outputs, expand_composites=True)
    needs = {name: sorted({keys[op] for op in tracing.ancestors(x) if op in keys}) for name, x in outputs.items()}
    inputs, images = [name for name, value in outputs.items() if is_model_input(value)], dict[str, Image]()
    for name in inputs:
        texts = [key for key in needs[name] if specs[key].dtype == tf.string]
        texts = [key for key in texts if IMAGE in key.lower()] or texts
        shape = outputs[name].shape
        size = tuple(shape[1:3]) if shape[1:3].is_fully_defined() else None
        images |= {texts[0]: image or Image(size=size, channels=shape[-1])} if len(texts) == 1 else {}
    if not images:
        raise ImagenormError(
            f"{folder}: cannot tell the image among the inputs {sorted(specs)} and the outputs {sorted(outputs)}. "
            "Make the graph with ImageTransform, which records it."
        )
    return Description(images, needs, inputs)
