"""Regroups images into batches that suit the kernel, and measures them on spare cores while the caller reads on."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from imagenorm.core import kernel
from imagenorm.core import layout as layouts
from imagenorm.core.kernel import MeasureSettings
from imagenorm.core.moments import Array
from imagenorm.core.statistics import Statistics, pool_groups
from imagenorm.errors import ImagenormError
from imagenorm.threads import core_count

_BATCH_BYTES = 16 << 20
_COUNTED_BYTES = 128 << 10  # Smaller batches are joined first.
_MAX_PIECES = 4096


@contextlib.contextmanager
def named(feature: str) -> Iterator[None]:
    """Puts the feature's name before the message of an error."""
    try:
        yield
    except ImagenormError as error:
        raise ImagenormError(f"{feature}: {str(error).removeprefix(': ')}") from None


class Batch(NamedTuple):
    """A batch of images along the first axis, with their mask and group names."""

    pixels: Array
    mask: Array | None = None  # Has the shape of the pixels.
    groups: Array | None = None  # The name of each image's group.
    is_new: bool = True  # False for the later tiles of an image, so that the image is counted once.

    def select(self, which: Any) -> "Batch":
        pixels, mask, groups = (None if part is None else part[which] for part in self[:3])
        return self._replace(pixels=pixels, mask=mask, groups=groups)  # type: ignore[arg-type]


class Accumulator:
    """The running statistics of one feature. The same batches in the same order give the same bits."""

    def __init__(self, name: str, settings: MeasureSettings, *, threaded: bool = True) -> None:
        self._name, self._settings = name, settings
        self._total: Statistics | None = None
        self._pieces: list[Batch] = []
        self._bytes = self._counted_images = 0
        self._counter: kernel.Counter | None = None
        self._workers = min(core_count(), 4)
        self._pool = ThreadPoolExecutor(self._workers) if threaded else None
        self._running: collections.deque[Future[Statistics]] = collections.deque()

    def add(self, batch: Batch, *, reused: bool = False) -> None:
        """Adds a batch to the statistics. `reused` says that the caller may overwrite its arrays afterwards."""
        is_direct = batch.mask is None and batch.groups is None and batch.pixels.nbytes >= _COUNTED_BYTES
        if self._pool is None and is_direct and kernel.Counter.suits(batch.pixels, self._settings):
            return self._count(batch)
        count = len(batch.pixels)
        step = max(_BATCH_BYTES * count // max(batch.pixels.nbytes, 1), 1)
        for start in range(0, max(count, 1), step):
            piece = batch if step >= count else batch.select(slice(start, start + step))
            self._add_piece(copy.deepcopy(piece) if reused else piece)

    def _count(self, batch: Batch) -> None:
        """Counts the levels of a batch at once, while its pixels are still in the processor's cache."""
        if self._counter is None or not self._counter.takes(batch.pixels):
            self._flush_counter()
            self._counter = kernel.Counter(batch.pixels, self._settings)
        self._counter.add(batch.pixels)
        self._counted_images += len(batch.pixels) * batch.is_new

    def _flush_counter(self) -> None:
        counter, images = self._counter, self._counted_images
        self._counter, self._counted_images = None, 0
        if counter is not None:
            self._collect(lambda: counter.result(images))

    def _add_piece(self, piece: Batch) -> None:
        if self._pieces and not self._fits_waiting_pieces(piece):
            self._flush()
        self._pieces.append(piece)
        self._bytes += piece.pixels.nbytes
        # Counting levels costs little for each batch, so joining large ones would be a needless copy.
        is_cheap = piece.pixels.dtype.kind == "u" and piece.pixels.dtype.itemsize <= 2 and self._settings.per != "pixel"
        if self._bytes >= _BATCH_BYTES // (8 if is_cheap else 2) or len(self._pieces) >= _MAX_PIECES:
            self._flush()

    def _fits_waiting_pieces(self, piece: Batch) -> bool:
        """Tells whether a piece can be measured together with the pieces that are waiting."""

        def kind(batch: Batch) -> Any:
            cells = layouts.cell_shape(batch.pixels.shape, self._settings.layout, self._settings.per)
            return cells, batch.pixels.dtype, batch.mask is None

        return kind(self._pieces[-1]) == kind(piece)

    def _flush(self) -> None:
        pieces, self._pieces, self._bytes = self._pieces, [], 0
        if self._pool is None:
            return self._collect(lambda: self._measure(pieces, self._total))
        self._running.append(self._pool.submit(self._measure, pieces, self._total))
        if len(self._running) > self._workers:
            self._collect(self._running.popleft().result)

    def _measure(self, pieces: list[Batch], earlier: Statistics | None) -> Statistics:
        groups = collections.defaultdict(list)
        for piece in pieces:
            for name in () if piece.groups is None else np.unique(piece.groups).tolist():
                groups[name].append(piece.select(piece.groups == name))
        if not groups:
            return self._measure_together(pieces, earlier)
        earlier_groups = earlier.groups if earlier else {}
        return pool_groups(
            {name: self._measure_together(parts, earlier_groups.get(name)) for name, parts in groups.items()}
        )

    def _measure_together(self, pieces: list[Batch], earlier: Statistics | None) -> Statistics:
        """Measures pieces in one call of the kernel. `earlier` only supplies the histograms' bin widths."""
        settings, axis = self._settings, layouts.channel_axis(self._settings.layout)
        arrays = [[piece.pixels for piece in pieces], [piece.mask for piece in pieces if piece.mask is not None]]
        if len({pixels.shape[1:] for pixels in arrays[0]}) > 1:  # Sizes vary: pool them as rows of channels.
            settings = dataclasses.replace(settings, layout="C")
            arrays = [[_as_rows(array, axis, settings.per) for array in group] for group in arrays]
        pixels, mask = (np.concatenate(group) if len(group) > 1 else next(iter(group), None) for group in arrays)
        assert pixels is not None
        part = kernel.measure(pixels, settings, mask, earlier=earlier)
        images = sum(len(piece.pixels) for piece in pieces if piece.is_new)
        return dataclasses.replace(part, layout=self._settings.layout, images=images)

    def _collect(self, part: Callable[[], Statistics]) -> None:
        with named(self._name):
            self._total = kernel.accumulate(self._total, part(), self._settings)

    def finish(self) -> Statistics | None:
        """Returns the statistics of everything that was added, or None if nothing was."""
        self._flush_counter()
        if self._pieces:
            self._flush()
        with self._pool or contextlib.nullcontext():
            while self._running:
                self._collect(self._running.popleft().result)
        return self._total


def _as_rows(array: Array, channel_axis: int | None, per: str) -> Array:
    if channel_axis is None or per == "global":
        return array.reshape(-1, 1)
    return np.moveaxis(array, channel_axis, -1).reshape(-1, array.shape[channel_axis])
