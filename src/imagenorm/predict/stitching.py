"""Predicts a scene or a volume from overlapping pieces, and joins the results."""

import itertools
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from imagenorm.formats.pixels import Pixels
from imagenorm.measure.patches import Scene

_OVERLAP = 0.25  # The least, as a share of a side. A model sees too little at the border of a piece.
_BATCH_PIXELS = 1 << 20
_BYTES_IN_MEMORY = 256 << 20


def stitch(
    scene: Scene, sides: Sequence[int], predict: Callable[[list[dict[str, Pixels]]], Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Predicts a scene in pieces. Each pixel is from the piece with the nearest centre, so class ids never blend."""
    shares = [_kept_slices(whole, side) for whole, side in zip(scene.size, sides, strict=True)]
    pieces = scene.pieces([list(share) for share in shares], sides)
    wholes: dict[str, np.ndarray] = {}
    while batch := list(itertools.islice(pieces, max(1, _BATCH_PIXELS // math.prod(sides)))):
        for name, results in predict([values for _, values in batch]).items():
            if results.shape[1 : 1 + len(sides)] != tuple(sides):  # Not per pixel: the same for each piece.
                wholes[name] = results[0]
                continue
            if name not in wholes:
                wholes[name] = _empty((*scene.size, *results.shape[1 + len(sides) :]), results.dtype)
            for (corner, _), result in zip(batch, results, strict=True):
                kept = tuple(share[start] for share, start in zip(shares, corner, strict=True))
                in_piece = (slice(part.start - at, part.stop - at) for part, at in zip(kept, corner, strict=True))
                wholes[name][kept] = result[tuple(in_piece)]
    return wholes


def _kept_slices(whole: int, side: int) -> dict[int, slice]:
    """Maps each piece's start along one axis to the slice of the result that the piece supplies."""
    spare = max(whole - side, 0)
    steps = math.ceil(spare / max(1, int(side * (1 - _OVERLAP))))
    starts = [spare * step // max(steps, 1) for step in range(steps + 1)]
    borders = [0, *((before + side + after) // 2 for before, after in itertools.pairwise(starts)), whole]
    return {start: slice(*part) for start, part in zip(starts, itertools.pairwise(borders), strict=True)}


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if math.prod(shape) * dtype.itemsize <= _BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
