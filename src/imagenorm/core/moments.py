"""Mergeable count, mean and variance of the columns of a matrix: exact for integers, stable for floats."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_BLOCK_VALUES = 1 << 16  # As float64, a block stays in the L2 cache.
_STRIP_COLUMNS = 1 << 13  # Per-pixel statistics have too many columns for one block.
_LIMB_BITS = 16
_NARROW = 64  # With fewer columns than this, reductions are faster along contiguous columns.


@dataclasses.dataclass(frozen=True)
class IntegerMoments:
    """Exact sums and sums of squares, in int64 or else Python integers, so any order of merging gives the same bits."""

    count: Array
    total: Array
    squares: Array  # Per column; or, as a matrix, per pair of columns.

    def merge(self, other: "IntegerMoments") -> "IntegerMoments":
        total, squares = _exact_sum(self.total, other.total), _exact_sum(self.squares, other.squares)
        return IntegerMoments(self.count + other.count, total, squares)

    def unbounded(self) -> "IntegerMoments":
        """Returns these moments with the sums as Python integers, which cannot overflow."""
        return IntegerMoments(self.count, self.total.astype(object), self.squares.astype(object))

    @property
    def sum(self) -> Array:
        return self.total.astype(np.float64)

    @property
    def mean(self) -> Array:
        count, total, _ = self._exact_operands()
        return _exact_ratio(total, count)

    @property
    def variance(self) -> Array:
        count, total, squares = self._exact_operands()
        return _exact_ratio(count * squares - _products(total, squares.ndim), count * count)

    def _exact_operands(self) -> list[Array]:
        """Returns the count and the sums, as Python integers unless float64 holds every product of them exactly.

        Staying with int64 is far faster for a million cells.
        """
        count = _largest_magnitude(self.count)
        is_small = self.squares.dtype != object and count * max(count, _largest_magnitude(self.squares)) < 2**52
        return [part if is_small else part.astype(object) for part in (self.count, self.total, self.squares)]


@dataclasses.dataclass(frozen=True)
class FloatMoments:
    """Moments merged by Chan's update. The mean is `pivot + residue`, as one float64 would blur it at large offsets."""

    count: Array
    pivot: Array
    residue: Array
    deviations: Array  # Summed squared distances from the mean; or, as a matrix, their cross products.

    def merge(self, other: "FloatMoments") -> "FloatMoments":
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        # An empty side has no pivot of its own.
        pivot = np.where(self.count > 0, self.pivot, other.pivot)
        gap = (other.pivot - pivot) + (other.residue - self.residue)
        gap = np.where(other.count > 0, gap, 0)
        between = _products(gap * np.sqrt(self.count * share), self.deviations.ndim)
        residue = self.residue + gap * share
        moved = pivot + residue
        return FloatMoments(count, moved, residue - (moved - pivot), self.deviations + other.deviations + between)

    @property
    def sum(self) -> Array:
        return self.pivot * self.count + self.residue * self.count

    @property
    def mean(self) -> Array:
        return np.where(self.count > 0, self.pivot + self.residue, np.nan)

    @property
    def variance(self) -> Array:
        return np.where(self.count > 0, self.deviations / np.maximum(self.count, 1), np.nan)


Moments = IntegerMoments | FloatMoments


def as_float(moments: Moments) -> FloatMoments:
    if isinstance(moments, FloatMoments):
        return moments
    mean, variance = np.nan_to_num(moments.mean), np.nan_to_num(moments.variance)
    return FloatMoments(moments.count, mean, np.zeros_like(mean), variance * moments.count)


def merge(first: Moments, second: Moments) -> Moments:
    if isinstance(first, IntegerMoments) and isinstance(second, IntegerMoments):
        return first.merge(second)
    return as_float(first).merge(as_float(second))


def _products(vector: Array, rank: int) -> Array:
    """Returns each value's squared magnitude or, for rank 2, the products of all pairs of values."""
    if rank == 2:
        return np.outer(vector, vector.conj() if vector.dtype.kind == "c" else vector)
    return vector.real**2 + vector.imag**2 if vector.dtype.kind == "c" else vector * vector


def _largest_magnitude(integers: Array) -> int:
    return int(np.abs(integers).max(initial=0))


def _exact_sum(first: Array, second: Array) -> Array:
    if object in (first.dtype, second.dtype) or _largest_magnitude(first) + _largest_magnitude(second) >= 2**63:
        return first.astype(object) + second.astype(object)
    return first + second


def _exact_ratio(numerator: Array, denominator: Array) -> Array:
    # Python rounds the quotient of two integers correctly, however long they are.
    empty = denominator == 0
    return np.where(empty, np.nan, (numerator / np.where(empty, 1, denominator)).astype(np.float64))


def _blocks(values: Array, valid: Array | None) -> Any:
    """Yields cache-sized blocks of rows, each with its part of `valid` and the faster memory order."""
    rows = max(_BLOCK_VALUES // max(values.shape[1], 1), 16)
    order = "F" if values.shape[1] < _NARROW else "C"
    for start in range(0, max(len(values), 1), rows):
        part = slice(start, start + rows)
        yield values[part], None if valid is None else valid[part], order


def _counts(values: Array, valid: Array | None) -> Array:
    if valid is None:
        return np.full(values.shape[1], len(values), np.int64)
    return np.count_nonzero(valid, axis=0).astype(np.int64)


def from_integers(values: Array, valid: Array | None, *, cross: bool = False) -> IntegerMoments:
    """Returns each column's exact moments, from 16-bit limbs whose products int64 can sum over 2**31 rows."""
    limb_count = max(values.dtype.itemsize * 8 // _LIMB_BITS, 1)
    pairs = list(itertools.product(range(limb_count), repeat=2))
    columns = values.shape[1]
    totals = np.zeros((limb_count, columns), np.int64)
    squares = np.zeros((len(pairs), columns, columns) if cross else (len(pairs), columns), np.int64)
    for block, keep, order in _blocks(values, valid):
        block = block if keep is None else np.where(keep, block, 0)
        parts = [block] if limb_count == 1 else [block >> (_LIMB_BITS * i) for i in range(limb_count)]
        # The top limb keeps the sign. Within a block, float64 holds the sums exactly, and is faster.
        limbs = [limb.astype(np.float64, order=order) for limb in [*(p & 0xFFFF for p in parts[:-1]), parts[-1]]]
        totals += np.array([limb.sum(axis=0) for limb in limbs]).astype(np.int64)
        for index, (i, j) in enumerate(pairs):
            product = limbs[i].T @ limbs[j] if cross else np.einsum("nc,nc->c", limbs[i], limbs[j])
            squares[index] += product.astype(np.int64)
    return IntegerMoments(
        _counts(values, valid),
        _join_limbs(totals, list(range(limb_count))),
        _join_limbs(squares, [i + j for i, j in pairs]),
    )


def _join_limbs(sums: Array, positions: list[int]) -> Array:
    if len(positions) == 1:
        return sums[0]
    shifted = (part.astype(object) << (_LIMB_BITS * at) for part, at in zip(sums, positions, strict=True))
    return functools.reduce(np.add, shifted)


def from_floats(values: Array, valid: Array | None, *, cross: bool = False) -> FloatMoments:
    """Returns each column's moments, computed in float64 on one cache-sized block at a time."""
    if valid is None and not cross and values.dtype.kind == "f" and len(values) >= _BLOCK_VALUES:
        pivot, residue, deviations = np.transpose([_measure_long_column(column) for column in values.T])
        return FloatMoments(_counts(values, valid=None), pivot, residue, deviations)
    wide = np.complex128 if values.dtype.kind == "c" else np.float64
    parts = (
        _measure_block(block.astype(wide, order=order), keep, cross) for block, keep, order in _blocks(values, valid)
    )
    return functools.reduce(FloatMoments.merge, parts)


def _measure_long_column(column: Array) -> tuple[float, float, float]:
    """Returns a column's pivot, residue and summed squared deviations, in one pass.

    The pivot is the mean of every 64th value. That is within 8 stds of the true mean, and costs 6 bits at most.
    """
    pivot, total, squares = column[::64].mean(dtype=np.float64), 0.0, 0.0
    buffer = np.empty(_BLOCK_VALUES)
    # Dot products of short rows, for which BLAS starts no threads of its own.
    rows, ones = buffer.reshape(-1, 1, 4096), np.ones((4096, 1))
    for start in range(0, len(column), _BLOCK_VALUES):
        block = column[start : start + _BLOCK_VALUES]
        buffer[: len(block)], buffer[len(block) :] = block, pivot
        buffer -= pivot
        total += (rows @ ones).sum()
        squares += (rows @ rows.swapaxes(1, 2)).sum()
    return pivot, total / len(column), max(squares - total * total / len(column), 0.0)


def _measure_block(block: Array, valid: Array | None, cross: bool) -> FloatMoments:
    count = _counts(block, valid)
    divisor = np.maximum(count, 1)
    if valid is not None:
        block[~valid] = 0
    pivot = block.sum(axis=0) / divisor
    block -= pivot
    if valid is not None:
        block[~valid] = 0
    residue = block.sum(axis=0) / divisor
    conjugate = block.conj() if block.dtype.kind == "c" else block
    deviations = block.T @ conjugate if cross else np.einsum("nc,nc->c", block, conjugate).real
    deviations = deviations - _products(residue, deviations.ndim) * count
    return FloatMoments(count, pivot, residue, deviations if cross else np.maximum(deviations, 0))


def from_values(values: Array, valid: Array | None, *, cross: bool = False) -> Moments:
    """Returns each column's moments over the `valid` values. With `cross`, they cover each pair of columns."""
    measure = from_integers if values.dtype.kind in "iu" else from_floats
    if cross or values.shape[1] <= _STRIP_COLUMNS:
        return measure(values, valid, cross=cross)
    strips = (np.s_[:, start : start + _STRIP_COLUMNS] for start in range(0, values.shape[1], _STRIP_COLUMNS))
    parts = [measure(values[strip], None if valid is None else valid[strip]) for strip in strips]
    return type(parts[0])(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def from_counted_integers(columns: list[tuple[Array, Array]]) -> IntegerMoments:
    """Returns each column's exact moments, from its distinct 16-bit values and how often they occur."""

    # Counts are split too, so that no sum of products passes 2**63.
    def weighted_sum(weights: Array, counts: Array) -> int:
        return sum(int(weights @ ((counts >> shift) & 0x3FFF)) << shift for shift in range(0, 63, 14))

    levels = [(values.astype(np.int64), counts) for values, counts in columns]
    return IntegerMoments(
        np.array([counts.sum() for _, counts in levels], np.int64),
        np.array([weighted_sum(values, counts) for values, counts in levels], object),
        np.array([weighted_sum(values * values, counts) for values, counts in levels], object),
    )
