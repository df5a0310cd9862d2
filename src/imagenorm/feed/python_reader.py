"""Reads and decodes examples of any format by their number, in Python, on every core."""

import atexit
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.core.masked import kind_for
from imagenorm.errors import ImagenormError
from imagenorm.feed.cache import example_bytes
from imagenorm.feed.order import no_autograph
from imagenorm.feed.rows import Row
from imagenorm.measure import decoding
from imagenorm.measure.source_pass import Item, SourcePass
from imagenorm.sources.examples import Example, Skipped
from imagenorm.threads import ExitGuard, core_count, map_ahead

_PART_BYTES, _PART_EXAMPLES = 1 << 20, 256  # The most that one thread decodes at a time.
_OPEN_CHUNKS = 4
_EXIT_GUARD = ExitGuard()
Result = tuple[int, Mapping[str, Any] | Skipped]  # A row's number, and its arrays by feature or why it has none.


class PythonReader:
    """A `Reader` of any rows. Where a file holds several, it is quick only in their own order."""

    def __init__(self, rows: Sequence[Row], source_pass: SourcePass, specs: Mapping[str, Any]) -> None:
        self._rows, self._source_pass, self._specs = rows, source_pass, specs
        self._part = int(np.clip(_PART_BYTES // example_bytes(specs), 1, _PART_EXAMPLES))
        self._open: dict[int, Iterator[Item]] = {}  # Chunks that are partly read, by the number of their next row.
        atexit.register(self._open.clear)  # Later, Python could not close them.
        self.reads_any_order = not any(row.position for row in rows)

    def results(self, numbers: Sequence[int]) -> Iterator[Result]:
        """Yields the result of each of these rows, in order."""
        if self.reads_any_order:  # Then the threads also do the reading.
            parts: Any = (self._read(numbers[at : at + self._part]) for at in range(0, len(numbers), self._part))
        else:
            parts = self._groups(self._read(numbers))
        return itertools.chain.from_iterable(map_ahead(self._decode, parts))

    def _groups(self, items: Iterator[tuple[int, Item]]) -> Iterator[list[tuple[int, Item]]]:
        return decoding.groups(items, lambda pair: getattr(pair[1], "size", 0), most_items=self._part)

    def _read(self, numbers: Sequence[int]) -> Iterator[tuple[int, Item]]:
        """Yields each row's number and stored example. A chunk stays open for the row that follows in it."""
        for number in numbers:
            row = self._rows[number]
            items = self._open.pop(number, None)
            passed = self._rows[number - 1].position + 1 if items else 0
            items = items or self._source_pass.read([row.chunk])
            item = next(itertools.islice(items, row.position - passed, None), None)
            if item is None or (isinstance(item, Example) and item.source != row.source):
                raise ImagenormError(f"{row.source}: has changed since the dataset was made. Make it again.")
            if number + 1 < len(self._rows) and self._rows[number + 1].chunk is row.chunk:
                self._open[number + 1] = items
                for abandoned in list(self._open)[:-_OPEN_CHUNKS]:
                    self._open.pop(abandoned, None)
            yield number, item

    def _decode(self, items: Iterator[tuple[int, Item]]) -> list[Result]:
        results: list[Result] = []
        for group in self._groups(items):
            examples = [item for _, item in group if isinstance(item, Example)]
            decoded = (arrays for result in self._source_pass.decode(examples) for arrays in self._unbatched(result))
            results += [(number, item if isinstance(item, Skipped) else next(decoded)) for number, item in group]
        return results

    def _unbatched(self, result: decoding.Decoded | Skipped) -> Iterator[Mapping[str, Any] | Skipped]:
        if isinstance(result, Skipped):
            yield result
            return
        for index, example in enumerate(result.examples):
            arrays: dict[str, Any] = {}
            for name, (pixels, mask) in result.batches.items():
                image, arrays[name] = self._source_pass.images[name], pixels[index]
                if kind := kind_for(image):
                    shape = (*pixels.shape[1:-1], image.mask_channels)
                    arrays[name] = kind(pixels[index], np.broadcast_to(True if mask is None else mask[index], shape))
            shapes = [array.shape for array in tf.nest.flatten(arrays)]
            fits = shapes == [spec.shape for spec in tf.nest.flatten(self._specs)]
            yield arrays if fits else Skipped(example.source, f"it has the shape {shapes[0]}, unlike the others")

    def _batch(self, numbers: np.ndarray) -> list[np.ndarray]:
        with _EXIT_GUARD.working():
            examples = []
            for _, result in self.results(numbers.tolist()):
                if isinstance(result, Skipped):
                    raise ImagenormError(f"{result.source}: {result.reason}. Mend or remove it, or pass skip_bad=True.")
                examples.append(tf.nest.flatten(result))
            return [np.stack(column) for column in zip(*examples, strict=True)]

    def __call__(self, order: tf.Tensor) -> tf.data.Dataset:
        specs = tf.nest.flatten(self._specs)

        @no_autograph
        def read(numbers: tf.Tensor) -> Any:
            columns = tf.numpy_function(self._batch, [numbers], [spec.dtype for spec in specs], stateful=False)
            pairs = zip(tf.nest.flatten(columns), specs, strict=True)
            return numbers, tf.nest.pack_sequence_as(
                self._specs, [tf.ensure_shape(x, [None, *s.shape]) for x, s in pairs]
            )

        batches = tf.data.Dataset.from_tensor_slices(order).batch(self._part * 4 * min(core_count(), 8))
        return batches.map(read).prefetch(1).unbatch()
