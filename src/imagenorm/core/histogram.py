"""A mergeable histogram of one channel, from which percentiles are read.

A bin holds the values whose float64 bits agree after the last `shift` are dropped. The shift is the
smallest that leaves at most `MAX_BINS` bins occupied, so it depends on the data but not on their order:
merging is exact and repeatable, which randomized sketches (KLL, t-digest) are not.
"""

import dataclasses

import numpy as np

from imagenorm.core.moments import Array

MAX_BINS = 1 << 15
_MANTISSA_BITS = 52
_FLOAT32_SHIFT = 29  # Bits that float64 has beyond float32's mantissa.
_DENSE_BITS = 22
_BLOCK = 1 << 16


@dataclasses.dataclass(frozen=True)
class Histogram:
    keys: Array  # int64, ascending in the order of the values
    counts: Array  # int64, none zero
    shift: int = 0

    @classmethod
    def from_levels(cls, values: Array, counts: Array, shift: int = 0) -> "Histogram":
        """Builds a histogram from distinct values, in any order, and their counts."""
        keys = _flip_negatives((values.astype(np.float64) + 0.0).view(np.int64)) >> shift  # + 0.0 turns -0.0 to 0.0
        return _pool_bins(keys, counts.astype(np.int64), shift)

    def merge(self, other: "Histogram") -> "Histogram":
        shift = max(self.shift, other.shift)
        keys = np.concatenate([self.keys >> (shift - self.shift), other.keys >> (shift - other.shift)])
        return _pool_bins(keys, np.concatenate([self.counts, other.counts]), shift)

    def bounded(self) -> "Histogram":
        """Returns the finest coarsening of this histogram that has at most `MAX_BINS` bins."""
        if len(self.keys) <= MAX_BINS:
            return self
        # Neighbours share a bin once their highest differing bit is dropped.
        differences = (self.keys[1:] ^ self.keys[:-1]).view(np.uint64)
        extra = int(np.partition(differences, -MAX_BINS)[-MAX_BINS]).bit_length()
        return _pool_bins(self.keys >> extra, self.counts, self.shift + extra)

    @property
    def values(self) -> Array:
        """The midpoint of each bin, which is the exact value while the shift is 0."""
        middle = (self.keys << self.shift) | ((1 << self.shift) >> 1)
        values = _flip_negatives(middle).view(np.float64)
        return np.where(self.keys == 0, 0.0, values) if self.shift else values

    @property
    def relative_error(self) -> float:
        return 2.0 ** (self.shift - _MANTISSA_BITS - 1) if self.shift else 0.0

    def percentile(self, q: Array, low: float, high: float) -> Array:
        """Returns percentiles as `np.percentile` defines them. `low` and `high` are the true minimum and maximum."""
        if not len(self.keys):
            return np.full(q.shape, np.nan)
        ends = np.cumsum(self.counts)
        last = ends[-1] - 1
        values = np.clip(self.values, low, high)

        def at(rank: Array) -> Array:
            at_rank = values[np.searchsorted(ends, np.minimum(rank, last), side="right")]
            return np.where(rank <= 0, low, np.where(rank >= last, high, at_rank))

        position = last * (q / 100)
        rank = np.floor(position).astype(np.int64)
        below, above, fraction = at(rank), at(rank + 1), position - rank
        return np.where(fraction < 0.5, below + (above - below) * fraction, above - (above - below) * (1 - fraction))


def _flip_negatives(bits: Array) -> Array:
    """Makes float bits sort as the floats do. It is its own inverse."""
    return bits ^ ((bits >> 63) & np.int64(0x7FFF_FFFF_FFFF_FFFF))


def _pool_bins(keys: Array, counts: Array, shift: int) -> Histogram:
    """Returns a histogram with the keys sorted, and the counts of equal keys summed."""
    if not len(keys):
        return Histogram(keys, counts, shift)
    order = np.argsort(keys, kind="stable")
    keys, counts = keys[order], counts[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    return Histogram(keys[starts], np.add.reduceat(counts, starts), shift)


def from_column(column: Array, shift: int = 0) -> Histogram:
    """Returns the histogram of finite values. `shift` is the one that the channel's earlier values have needed."""
    if not shift and len(column) > 8 * MAX_BINS:
        shift = from_column(column[: 4 * MAX_BINS]).shift  # A part never needs more than the whole.
    # A float32's exponent is 3 bits shorter, so from this shift on its keys have at most _DENSE_BITS.
    if len(column) >= 4 * MAX_BINS and shift >= 64 - 3 - _DENSE_BITS and column.dtype == np.float32:
        histogram = _count_float32(column, shift)
        if histogram is not None:
            return histogram.bounded()
    return Histogram.from_levels(*np.unique(column, return_counts=True), shift).bounded()


def _count_float32(column: Array, shift: int) -> Histogram | None:
    """Counts the leading bits in a dense table, which is several times faster than sorting."""
    drop = shift - _FLOAT32_SHIFT
    if drop > 23:  # More than float32's mantissa.
        return None
    one = np.int32(1) if len(column) < 2**31 else np.int64(1)  # A smaller table stays in the cache.
    table, bits = np.zeros(1 << (32 - drop), one.dtype), column.view(np.uint32)
    for start in range(0, len(bits), _BLOCK):
        np.add.at(table, np.right_shift(bits[start : start + _BLOCK], drop, dtype=np.intp), one)
    occupied = np.flatnonzero(table != 0)
    edges = (occupied << drop).astype(np.uint32).view(np.float32)
    # Subnormal values lose other bits as float64 than as float32.
    tiny = np.finfo(np.float32).tiny
    if (np.abs(edges) < tiny).any() and ((np.abs(column) < tiny) & (column != 0)).any():
        return None
    return Histogram.from_levels(edges, table[occupied], shift)
