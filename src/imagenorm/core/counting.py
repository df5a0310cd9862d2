"""Counts how often each level of 8- or 16-bit integers occurs, with the fastest library at hand."""

from collections.abc import Callable, Iterator

import numpy as np
import PIL.Image

from imagenorm.core.moments import Array
from imagenorm.extras import IS_LINUX_ARM

_PILLOW_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # No "LA": its histogram differs between versions of Pillow.


def is_countable(dtype: np.dtype) -> bool:
    """Tells whether a histogram can keep every level of this dtype."""
    return dtype.kind in "iub" and dtype.itemsize <= 2


class LevelCounts:
    """A running count of how often each level occurs in each column."""

    def __init__(self, dtype: np.dtype, columns: int) -> None:
        self.dtype, self.rows = dtype, 0
        self._tables = np.zeros((columns, 1 << 8 * dtype.itemsize), np.int64)

    def add(self, values: Array) -> None:
        unsigned = values.view(f"u{values.dtype.itemsize}")
        self.rows += len(values)
        if values.size:
            _fastest_counter(unsigned)(unsigned, self._tables)

    def levels(self) -> list[tuple[Array, Array]]:
        """Returns each column's distinct values and their counts."""
        occupied = [np.flatnonzero(table != 0) for table in self._tables]
        return [
            (levels.astype(f"u{self.dtype.itemsize}").view(self.dtype), table[levels])
            for levels, table in zip(occupied, self._tables, strict=True)
        ]


def count_levels(values: Array) -> list[tuple[Array, Array]]:
    counts = LevelCounts(values.dtype, values.shape[1])
    counts.add(values)
    return counts.levels()


def _fastest_counter(values: Array) -> Callable[[Array, Array], None]:
    """Returns the fastest function that can count these values on this platform.

    ihist is about twice as fast as the others, except on RGBA bytes. It has no wheels for Linux on Arm.
    """
    suits_pillow = values.dtype.itemsize == 1 and values.shape[1] in _PILLOW_MODES
    if suits_pillow and (IS_LINUX_ARM or values.shape[1] == 4):
        return add_with_pillow
    return add_with_numpy if IS_LINUX_ARM else add_with_ihist


def _blocks(values: Array, rows: int) -> Iterator[Array]:
    for start in range(0, len(values), rows):
        yield np.require(values[start : start + rows], requirements=["C_CONTIGUOUS", "ALIGNED"])


def add_with_ihist(values: Array, tables: Array) -> None:
    import ihist

    for block in _blocks(values, 1 << 24):  # ihist's counts have only 32 bits.
        tables += ihist.histogram(block[None], parallel=False)  # The accumulator already runs threads.


def add_with_pillow(values: Array, tables: Array) -> None:
    mode = _PILLOW_MODES[values.shape[1]]
    for block in _blocks(values, 1 << 18):
        image = PIL.Image.frombuffer(mode, (len(block), 1), block, "raw", mode, 0, 1)  # type: ignore[arg-type]
        tables += np.reshape(image.histogram(), tables.shape)


def add_with_numpy(values: Array, tables: Array) -> None:
    for block in _blocks(values, 1 << 16):
        for table, column in zip(tables, block.T, strict=True):
            counts = np.bincount(column)
            table[: len(counts)] += counts
