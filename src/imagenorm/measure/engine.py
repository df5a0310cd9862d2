"""The one engine, which accumulates a plan's totals over the batches that the command line, `fit` or Beam give it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from imagenorm.core import layout as layouts
from imagenorm.core.accumulator import Accumulator, Batch
from imagenorm.core.masked import Masked
from imagenorm.core.moments import Array
from imagenorm.core.namespace import NUMPY
from imagenorm.core.statistics import Statistics
from imagenorm.core.structure import Path, name_of
from imagenorm.errors import ImagenormError
from imagenorm.fitting.plan import Measurement


class Engine:
    """An accumulator of several measurements. With `threaded`, it works on spare cores while the caller reads on."""

    def __init__(self, measurements: Iterable[Measurement], *, threaded: bool = True) -> None:
        self._totals = {each: Accumulator(each.name, each.settings, threaded=threaded) for each in measurements}

    def add(self, values: Mapping[Path, Any], *, reused: bool = False, continues: bool = False) -> None:
        """Adds a batch. Each value is an array, a `Masked` one, or a list of either if the images differ in size.

        `reused` says that the caller may overwrite them afterwards, and `continues` that they are a further tile.
        """
        for measurement, total in self._totals.items():
            for part in rectangular(values, measurement.paths):
                total.add(_to_batch(measurement, part)._replace(is_new=not continues), reused=reused)

    def finish(self) -> dict[Measurement, Statistics]:
        """Returns the statistics of each measurement, leaving out those to which nothing was added."""
        totals = {measurement: total.finish() for measurement, total in self._totals.items()}
        return {measurement: total for measurement, total in totals.items() if total is not None}

    def finish_all(self) -> dict[Measurement, Statistics]:
        """Returns the statistics of each measurement, and raises if one saw no image."""
        totals = self.finish()
        for measurement in self._totals:
            if measurement not in totals or not totals[measurement].images:
                raise ImagenormError(f"{measurement.name}: the dataset is empty. Check its source and filters.")
        return totals


def rectangular(values: Mapping[Path, Any], paths: Sequence[Path]) -> Iterator[Mapping[Path, Any]]:
    """Yields a batch whole or, if the first of `paths` holds a list, yields those features image by image."""
    rows = values[paths[0]]
    if not isinstance(rows, list):
        yield values
        return
    for index in range(len(rows)):
        yield from rectangular({path: values[path][index] for path in paths}, paths)


def _to_batch(measurement: Measurement, values: Mapping[Path, Any]) -> Batch:
    """Returns a measurement's pixels along one batch axis, with their combined mask and each image's group."""
    name, layout = measurement.name, measurement.settings.layout
    pixels, attached_mask = Masked.of(values[measurement.source])
    layouts.check_rank(name, pixels.shape, layout)
    if measurement.complex_pairs:
        pixels = layouts.join_pairs(NUMPY, name, pixels, layout)
    named_mask = None if measurement.mask is None else Masked.of(values[measurement.mask]).pixels
    masks = [np.asarray(mask).astype(bool, copy=False) for mask in (attached_mask, named_mask) if mask is not None]
    mask = layouts.counted(name, masks, pixels.shape, layout, complex_pairs=measurement.complex_pairs)

    batch_shape = pixels.shape[: pixels.ndim - len(layout)]
    stacked = (math.prod(batch_shape), *pixels.shape[len(batch_shape) :])
    return Batch(
        pixels.reshape(stacked),
        None if mask is None else np.broadcast_to(mask, pixels.shape).reshape(stacked),
        None if measurement.by is None else _group_of_each(measurement.by, values[measurement.by], batch_shape),
    )


def group_names(path: Path, keys: Any) -> Array:
    """Returns the names of groups, which may be given as bytes or as whole numbers, as an array of text."""
    keys = np.asarray(keys)
    try:
        names = [key.decode() if isinstance(key, bytes) else str(key) for key in keys.flat]
    except UnicodeDecodeError as error:
        raise ImagenormError(f"{name_of(path)}: {error.object!r:.80} is not text. Name groups in UTF-8.") from None
    return np.array(names, str).reshape(keys.shape)


def _group_of_each(path: Path, keys: Any, batch_shape: tuple[int, ...]) -> Array:
    keys = group_names(path, keys)
    count = math.prod(batch_shape)
    if keys.size not in (1, count) and keys.shape != batch_shape[: keys.ndim]:
        raise ImagenormError(
            f"{name_of(path)}: has shape {keys.shape} for a batch of shape {batch_shape}. Give each image one group."
        )
    return np.repeat(keys, count // max(keys.size, 1))
