"""Runs an exported model over a source's examples, through the signature that a server would call."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from imagenorm.config import IMAGE, LABEL
from imagenorm.core.options import Image
from imagenorm.data import normalizer_files
from imagenorm.errors import ImagenormError
from imagenorm.export.description import EXTRA, Description
from imagenorm.export.pushed_model import load_saved_model
from imagenorm.formats.declared_pixels import to_file
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.formats.resampled import resample
from imagenorm.graph import checks
from imagenorm.measure import decoding, whole_statistics
from imagenorm.measure.patches import Scene
from imagenorm.predict.source_grid import Placed, SourceGrid
from imagenorm.predict.stitching import stitch
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.entries import in_name_order
from imagenorm.sources.examples import Example, Skipped
from imagenorm.sources.names import find_column
from imagenorm.targets.cells import read_number

_BATCH = 32
_FILES = "_bytes"  # Ends the name of each input that takes images.


class Prediction(NamedTuple):
    source: str
    outputs: dict[str, np.ndarray | Placed]  # Without a batch axis.


class Predictor:
    """An exported model, loaded to predict the examples of a source."""

    def __init__(self, folder: str) -> None:
        """Loads the export in `folder`, and raises unless its default signature takes image files."""
        self.description = Description.load(os.path.join(folder, EXTRA))
        self._model = load_saved_model(folder)
        self._signature = self._model.signatures["serving_default"]
        specs = self._signature.structured_input_signature[1]
        served, names = self.description.served_keys, self.description.input_names(encoded=True)
        keys = [key for key in served if key in self.description.images] or served[:1]
        if set(names.values()) != set(specs) or not all(names[key].endswith(_FILES) for key in keys):
            raise ImagenormError(
                f"{folder}: its inputs, {', '.join(specs)}, are not images that imagenorm.decode reads. "
                "Call the model's serve_examples signature yourself."
            )
        self._inputs = {key: names[key] for key in keys}
        self._carried = {key: names[key] for key in served if key in self.description.whole_statistics}
        self._columns = {key: (names[key], specs[names[key]]) for key in served if key not in (*keys, *self._carried)}
        self._served = {key: self.description.images.get(key, Image()) for key in keys}
        # How to read each image that the model takes.
        self.images = {key: self.description.wholes.get(key, image) for key, image in self._served.items()}
        self._adaptive = whole_statistics.adaptive(normalizer_files.read(folder).fitted) if self._carried else ()
        self.images |= {key: self.description.wholes[key] for key in whole_statistics.needed_images(self._adaptive)}

    @property
    def gives_arrays(self) -> bool:
        return any((spec.shape.rank or 0) > 2 for spec in self._signature.structured_outputs.values())

    def read(self, catalog: Catalog) -> Iterator[Example | Skipped]:
        """Yields the examples with the images and columns that the model takes, under the model's names for them."""
        names = {key: self._source_feature(key, catalog) for key in self.images}
        images = {name: catalog.data.feature(name).stored_as() for name in catalog.features}
        images |= {name: self.images[key] for key, name in names.items()}
        columns = {key: find_column(key, catalog.listing.columns) for key in self._columns}
        for key in [key for key, column in columns.items() if column is None and key != LABEL]:
            raise ImagenormError(
                f"{catalog.data.data}: has no column {key!r}, which the model takes. Give a manifest with that column."
            )
        for item in itertools.chain.from_iterable(chunk.read(images) for chunk in in_name_order(catalog.chunks)):
            if isinstance(item, Example):
                item.values = {key: item.values[name] for key, name in names.items()}
                cells = {key: item.metadata.get(name) if name else item.label for key, name in columns.items()}
                item.metadata = {key: text for key, text in cells.items() if text is not None}
            yield item

    def _source_feature(self, key: str, catalog: Catalog) -> str:
        """Returns the name of the source's feature that supplies the model's image `key`."""
        if key in catalog.features:
            return key
        if len(self.images) == 1 and (IMAGE in catalog.features or len(catalog.features) == 1):
            return IMAGE if IMAGE in catalog.features else catalog.features[0]
        raise ImagenormError(
            f"{catalog.data.data}: holds {', '.join(catalog.features)}, and the model takes {', '.join(self.images)}. "
            "Give a config whose `features` say where each lies."
        )

    def predict(self, items: Iterable[Example | Skipped]) -> Iterator[Prediction | Skipped]:
        """Yields one result for each item, in their order."""

        def size_of(example: Example) -> int:
            return sum(decoding.decoded_bytes(value, self.images[key]) for key, value in example.values.items())

        for group in decoding.groups(items, size_of, decoding.GRAPH_BYTES, 1 if self.description.wholes else _BATCH):
            for is_good, run in itertools.groupby(group, lambda item: isinstance(item, Example)):
                batch: list[Any] = list(run)
                yield from self._predict_or_halve(batch) if is_good else batch

    def _predict_or_halve(self, examples: list[Example]) -> Iterator[Prediction | Skipped]:
        """Predicts a batch. If that fails, it tries each half, down to the single examples that must be skipped."""
        try:
            ready = [dataclasses.replace(one, values=resample(one.values, self.images)) for one in examples]
            outputs = [self._predict_scene(*ready)] if self.description.patch else self._predict_batch(ready)
            results = list(map(self._on_source_grid, examples, outputs))
        except (*checks.FAILURES, Unreadable) as error:
            if len(examples) == 1:
                yield Skipped(examples[0].source, str(error) if isinstance(error, Unreadable) else checks.reason(error))
            else:
                yield from self._predict_or_halve(examples[: len(examples) // 2])
                yield from self._predict_or_halve(examples[len(examples) // 2 :])
            return
        yield from results

    def _on_source_grid(self, example: Example, outputs: dict[str, np.ndarray]) -> Prediction:
        """Returns an example's prediction, with its images and volumes on the grid of the model's first image."""
        if not self.gives_arrays:
            return Prediction(example.source, dict(outputs))
        key = IMAGE if IMAGE in self.images else next(iter(self.images))
        grid, targets = SourceGrid(example.values, key, self.images[key]), self.description.images
        return Prediction(example.source, {name: grid.restore(x, targets.get(name)) for name, x in outputs.items()})

    def _predict_batch(self, examples: list[Example]) -> list[dict[str, np.ndarray]]:
        outputs = self._call([example.values for example in examples], examples)
        return [{name: batch[index, ...] for name, batch in outputs.items()} for index in range(len(examples))]

    def _predict_scene(self, example: Example) -> dict[str, np.ndarray]:
        scene = Scene(example.values, self.images)
        example.carried = whole_statistics.measure(self._adaptive, example.values, self.images)
        return stitch(scene, self.description.patch, lambda pieces: self._call(pieces, [example] * len(pieces)))

    def _call(self, values: Sequence[Mapping[str, bytes | Pixels]], examples: list[Example]) -> dict[str, np.ndarray]:
        inputs = {
            name: tf.constant([to_file(one[key], self._served[key], self_describing=True) for one in values])
            for key, name in self._inputs.items()
        }
        for key, (name, spec) in self._columns.items():
            column = tf.constant([_column_value(example, key, spec.dtype) for example in examples], spec.dtype)
            inputs[name] = tf.reshape(column, [-1] + [1] * (spec.shape.rank - 1))
        inputs |= {
            name: tf.constant([one.carried[key].tolist() for one in examples]) for key, name in self._carried.items()
        }
        return {name: output.numpy() for name, output in self._signature(**inputs).items()}


def _column_value(example: Example, name: str, dtype: tf.DType) -> str | float:
    text = example.metadata.get(name)
    if text is None:
        raise Unreadable(f"it has no {name}")
    try:
        return text if dtype == tf.string else int(text) if dtype.is_integer else read_number(name, text)
    except ValueError:
        raise Unreadable(f"its {name} should be a number, but is {text!r:.40}") from None
