"""Resizes pixels as `resize_graph` does, without TensorFlow.

Every step is in float32, and in the order of the graph's op, so that each rounding falls the same way.
"""

import functools
import platform
from typing import Any, NamedTuple

import numpy as np

from imagenorm.core.masked import Masked, map_layers
from imagenorm.core.namespace import NUMPY
from imagenorm.core.options import Image
from imagenorm.pixels.blending import blend
from imagenorm.pixels.framing import cubic, frame
from imagenorm.pixels.samples import rounded

# On other processors TensorFlow is compiled with fused multiply-add, which rounds differently.
_ROUNDS_AS_NUMPY = platform.machine() in ("x86_64", "AMD64")
_RADII = {"bilinear": 1, "bicubic": 2}
_BLOCK_VALUES = 1 << 20  # How many values are converted to float at a time.


class _Span(NamedTuple):
    """A range along one axis: `size` pixels from `start`, out of the `whole` length to which the axis is resized."""

    whole: int
    start: int
    size: int


def can_resize(image: Image) -> bool:
    """Tells whether `resize` gives the graph's very bits. Otherwise, a last rounding may fall the other way."""
    has_twin = _is_plain(image) and (image.antialias or not image.crop_ratio)
    return image.interpolation == "nearest" or (has_twin and _ROUNDS_AS_NUMPY)


def _is_plain(image: Image) -> bool:
    dtype = np.dtype(image.pixel_dtype)
    return dtype.kind in "iu" and dtype.itemsize <= 2 and image.nodata is None


def resize(pixels: np.ndarray, mask: np.ndarray | None, image: Image) -> Masked:
    """Resizes [height, width, channels] pixels and their mask, which has one channel or all and is true if valid."""
    assert image.size is not None
    if pixels.shape[:2] == image.size == image.size_before_crop:
        return Masked(pixels, mask)
    window = frame(NUMPY, np.array(pixels.shape[:2]), image)
    kept = tuple(map(slice, window.first, window.first + window.kept))
    spans = [_Span(*map(int, parts)) for parts in zip(window.whole, window.start, window.inner, strict=True)]
    pixels, mask = _sample(pixels[kept], None if mask is None else mask[kept], spans, image)
    if image.resize != "pad":
        return Masked(pixels, mask)
    margins = [*((spare // 2, spare - spare // 2) for spare in image.size - window.inner), (0, 0)]
    mask = np.ones((*window.inner, 1), bool) if mask is None else mask
    return Masked(np.pad(pixels, margins), np.pad(mask, margins))


class Footprint(NamedTuple):
    """Along one axis, the part of an image from `begin` to `end`, and the pixels that it becomes in resizing."""

    begin: float
    end: float
    resized: slice


def footprints(sides: tuple[int, int], image: Image) -> list[Footprint]:
    """Returns where resizing takes the rows and the columns of an image of this height and width."""
    first, kept, whole, start, inner = frame(NUMPY, np.array(sides), image)
    before = (image.size - inner) // 2
    begins, ends = first + start * kept / whole, first + (start + inner) * kept / whole
    return list(map(Footprint, begins, ends, map(slice, before, before + inner)))


def _sample(pixels: np.ndarray, mask: np.ndarray | None, spans: list[_Span], image: Image) -> Masked:
    """Resamples an image and its mask onto the `spans` of rows and columns, giving missing pixels no weight."""
    if image.interpolation == "nearest":
        rows, columns = (
            (2 * (np.arange(span.size) + span.start) + 1) * side // (2 * span.whole)
            for span, side in zip(spans, pixels.shape, strict=False)
        )
        return map_layers(Masked(pixels, mask), lambda layer: layer[rows].take(columns, axis=1))
    axes = list(zip(pixels.shape, spans, strict=False))

    def smooth(values: np.ndarray) -> np.ndarray:
        """Resamples both axes and returns [width, channels, height], so that both passes run along memory."""
        if not image.antialias and image.interpolation == "bilinear":
            return _between_neighbours(values, spans).transpose(1, 2, 0)
        down, across = (_taps(*axis, image.interpolation) if image.antialias else _four_taps(*axis) for axis in axes)
        shorter = _weigh(values, down)
        return _weigh(np.ascontiguousarray(shorter.reshape(len(shorter), -1).T).reshape(*shorter.shape[1:], -1), across)

    if not _is_plain(image):
        with np.errstate(all="ignore"):
            return blend(
                NUMPY,
                Masked(pixels, np.ones((*pixels.shape[:2], 1), bool) if mask is None and image.has_mask else mask),
                lambda values: smooth(values).transpose(2, 0, 1),
                lambda values, dtype: values >= 0.5 if dtype.kind == "b" else rounded(values, dtype),
                image,
            )
    result = smooth(pixels if mask is None else pixels * mask)
    if image.has_mask:  # The weights need not sum to exactly 1, so this counts even where no pixel is missing.
        counts = np.ones((*pixels.shape[:2], 1), bool) if mask is None else mask
        weight = smooth(counts) if image.antialias else 1 - smooth(~counts)
        result = np.divide(result, weight, out=np.zeros_like(result), where=weight != 0)
        mask = (weight >= 0.5).transpose(2, 0, 1)
    limits = np.iinfo(pixels.dtype)
    integers = np.clip(np.rint(result, out=result), limits.min, limits.max, out=result).astype(pixels.dtype)
    return Masked(np.ascontiguousarray(integers.transpose(2, 0, 1)), mask)


def _weigh(values: np.ndarray, weights: Any) -> np.ndarray:
    """Resamples the first axis: each new row is a weighted sum of a few rows, which a sparse product adds in order."""
    rows = values.reshape(len(values), -1)
    if rows.dtype == np.float32 or rows.size <= _BLOCK_VALUES:
        return (weights @ rows.astype(np.float32, copy=False)).reshape(-1, *values.shape[1:])
    step = max(1, _BLOCK_VALUES // len(rows))
    strips = [weights @ rows[:, first : first + step].astype(np.float32) for first in range(0, rows.shape[1], step)]
    return np.hstack(strips).reshape(-1, *values.shape[1:])


def _positions(side: int, span: _Span) -> tuple[np.ndarray, np.ndarray]:
    """Returns the stored pixel before each resized pixel's centre, and how far beyond it that centre lies."""
    places = np.arange(span.start, span.start + span.size, dtype=np.float32)
    centres = (places + 0.5) * (np.float32(side) / np.float32(span.whole)) - 0.5
    return np.floor(centres).astype(np.intp), centres - np.floor(centres)


def _between_neighbours(values: np.ndarray, spans: list[_Span]) -> np.ndarray:
    """Resamples as the op ResizeBilinear does: along the two nearest rows, and then between them."""
    (rows, down), (columns, across) = map(_positions, values.shape, spans)

    def along(row: np.ndarray) -> np.ndarray:
        left, right = (row.take(columns + step, axis=1, mode="clip").astype(np.float32) for step in (0, 1))
        return left + (right - left) * across[:, None]

    top, bottom = (along(values.take(rows + step, axis=0, mode="clip")) for step in (0, 1))
    return top + (bottom - top) * down[:, None, None]


@functools.lru_cache(maxsize=512)
def _four_taps(side: int, span: _Span) -> Any:
    """Returns the weights of the op ResizeBicubic along one axis, which looks them up in steps of 1/1024."""
    before, beyond = _positions(side, span)
    steps = np.arange(-1, 3)[:, None]
    x = np.abs(np.rint(beyond * 1024) / 1024 - steps)
    places = before + steps
    return _as_matrix(cubic(NUMPY, x).astype(np.float32), places, (places >= 0) & (places < side), side)


@functools.lru_cache(maxsize=512)
def _taps(side: int, span: _Span, interpolation: str) -> Any:
    """Returns the weight of each stored pixel in each resized pixel along one axis, as a sparse matrix."""
    step = 1 / (np.float32(span.whole) / np.float32(side))
    widening = max(step, np.float32(1))
    reach = _RADII[interpolation] * widening
    centres = (np.arange(span.size, dtype=np.float32) + 0.5) * step + step * np.float32(span.start)
    first = np.clip(np.ceil(centres - reach - 0.5), 0, side - 1).astype(np.intp)
    last = np.clip(np.floor(centres + reach - 0.5), 0, side - 1).astype(np.intp)
    places = first + np.arange((last - first).max() + 1)[:, None]
    x = np.abs((places.astype(np.float32) + 0.5 - centres) * (1 / widening))
    return _as_matrix(
        np.maximum(1 - x, 0) if interpolation == "bilinear" else cubic(NUMPY, x), places, places <= last, side
    )


def _as_matrix(weights: np.ndarray, places: np.ndarray, in_reach: np.ndarray, side: int) -> Any:
    """Turns [taps, resized pixels] weights into a sparse matrix in which those that are in reach sum to 1."""
    import scipy.sparse

    weights *= in_reach
    weights *= 1 / np.cumsum(weights, axis=0)[-1]
    starts = np.concatenate([[0], np.cumsum(in_reach.sum(axis=0))])
    return scipy.sparse.csr_array((weights.T[in_reach.T], places.T[in_reach.T], starts), (weights.shape[1], side))
