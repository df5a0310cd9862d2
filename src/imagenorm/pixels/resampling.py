"""Interpolates arrays along their axes, and brings volumes to one spacing and orientation and back."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from imagenorm.core.masked import Masked, both, map_layers
from imagenorm.pixels.grids import VOXEL_AXES, Grid
from imagenorm.pixels.samples import rounded

_DEGREES = {"nearest": 0, "bilinear": 1, "bicubic": 3}
_SAME_SPACING = 1e-5  # As a ratio. Headers round a spacing to single precision, or to a few digits.
_TIE = 1e-4  # In voxels. The same rounding must not decide between two neighbours that are equally near.
_BLOCK_VALUES = 1 << 20  # How many values SciPy holds in double precision at a time.
_FAR = 1e6  # The distance between channels or times, so that a gap is filled from its own.

Positions = Mapping[int, np.ndarray]  # For some axes, the fractional index at which each new sample lies.


def interpolate(stored: Masked, positions: Positions, interpolation: str, nodata: float | None = None) -> Masked:
    """Samples an array at new positions, in its own dtype. Beyond the outermost samples, their values continue.

    A new sample is missing (masked, `nodata` or not finite) if the nearest old one is. Missing samples have no
    part in the others.
    """
    pixels, degree = stored.pixels, _DEGREES[interpolation]
    positions = {axis: np.clip(places, 0, pixels.shape[axis] - 1) for axis, places in positions.items()}
    nearest = map_layers(stored, lambda layer: _take_nearest(layer, positions))
    between = {axis: places for axis, places in positions.items() if (places % 1).any()}
    if not degree or not between:
        return nearest
    on_samples = {axis: places for axis, places in positions.items() if axis not in between}
    pixels, mask = map_layers(stored, lambda layer: _take_nearest(layer, on_samples))
    valid = both(np.isfinite(pixels) if nodata is None else np.isfinite(pixels) & (pixels != nodata), mask)
    if not valid.any():
        return nearest
    values = _splines(pixels, between, degree) if valid.all() else _around_gaps(pixels, valid, between, degree)
    values, is_kept = rounded(values, pixels.dtype), _take_nearest(valid, between)
    if nodata is not None:  # A blend of valid values must not turn into a gap.
        is_kept &= values != nodata
    return Masked(np.where(is_kept, values, nearest.pixels), nearest.mask)


def _take_nearest(layer: np.ndarray, positions: Positions) -> np.ndarray:
    for axis, places in positions.items():
        layer = layer.take(np.floor(places + 0.5 + _TIE).astype(np.intp), axis)
    return layer


def _splines(values: np.ndarray, positions: Positions, degree: int) -> np.ndarray:
    """Interpolates with a spline along one axis after another, beginning with the one that shrinks most."""
    from scipy.interpolate import make_interp_spline

    dtype = np.result_type(values.dtype, np.float32)
    for axis in sorted(positions, key=lambda axis: len(positions[axis]) / values.shape[axis]):
        lines, places = np.moveaxis(values, axis, 0), positions[axis]
        result = np.empty((len(places), *lines.shape[1:]), dtype)
        step = max(_BLOCK_VALUES // (max(len(lines), len(places)) * math.prod(lines.shape[2:])), 1)
        for start in range(0, lines.shape[1], step):
            block = lines[:, start : start + step]
            spline = make_interp_spline(np.arange(len(lines)), block, min(degree, len(lines) - 1))
            result[:, start : start + step] = spline(places)
        values = np.moveaxis(result, 0, axis)
    return values


def _around_gaps(pixels: np.ndarray, valid: np.ndarray, positions: Positions, degree: int) -> np.ndarray:
    """Interpolates the valid samples alone."""
    from scipy import ndimage

    pixels = np.where(valid, pixels, 0)
    if degree == 1:
        values, weights = _splines(pixels, positions, degree), _splines(valid, positions, degree)
        return np.divide(values, weights, out=values, where=weights > 0)
    # A cubic spline has negative weights, whose sum may vanish, so each gap takes its nearest valid value instead.
    distances = [1 if axis in positions else _FAR for axis in range(pixels.ndim)]
    sources = ndimage.distance_transform_edt(~valid, distances, return_distances=False, return_indices=True)
    return _splines(pixels[tuple(sources)], positions, degree)


class _Axis(NamedTuple):
    """One axis of a volume in RAS, and the stored axis that it comes from."""

    stored: str
    is_mirrored: bool
    length: int
    spacing: float


def _in_ras(grid: Grid) -> dict[str, _Axis]:
    """Returns the slices, rows and columns that a volume has once its axes are swapped and mirrored closest to RAS."""
    spacing = np.linalg.norm(grid.affine[:3, :3], axis=0)
    cosines = grid.affine[:3, :3] / spacing
    order = max(itertools.permutations(range(3)), key=lambda order: np.square(cosines[range(3), order]).sum())
    axes = {
        VOXEL_AXES[world]: _Axis(VOXEL_AXES[at], bool(cosines[world, at] < 0), grid.size[at], float(spacing[at]))
        for world, at in enumerate(order)
    }
    return dict(reversed(axes.items()))


def spacing_of(grid: Grid) -> tuple[float, ...]:
    """Returns the distances between a volume's slices, rows and columns in RAS."""
    return tuple(axis.spacing for axis in _in_ras(grid).values())


class Resampling:
    """The way from a volume's own grid to one of the same centre, in RAS and of a given spacing, and the way back.

    Axes are only swapped, mirrored and scaled, so an oblique volume keeps its tilt. `sides` has the new lengths.
    """

    def __init__(self, grid: Grid, spacing: Sequence[float]) -> None:
        self._axes = _in_ras(grid)
        ratios = {name: wanted / axis.spacing for (name, axis), wanted in zip(self._axes.items(), spacing, strict=True)}
        self._steps = {name: 1 if abs(ratio - 1) < _SAME_SPACING else ratio for name, ratio in ratios.items()}
        self.sides = {name: int(axis.length / self._steps[name] + 0.5 + _TIE) for name, axis in self._axes.items()}

    def apply(self, volume: Masked, layout: str, interpolation: str, nodata: float | None) -> Masked:
        """Resamples a volume whose axes are named by `layout`."""
        turned = map_layers(volume, lambda layer: np.flip(layer.transpose(self._order(layout)), self._flips(layout)))
        positions = {
            layout.index(name): _about_centre(axis.length, self.sides[name], self._steps[name])
            for name, axis in self._axes.items()
        }
        return map_layers(interpolate(turned, positions, interpolation, nodata), np.ascontiguousarray)

    def undo(self, volume: np.ndarray, layout: str, interpolation: str) -> np.ndarray:
        """Brings an array on the new grid back to the volume's own."""
        positions = {
            layout.index(name): _about_centre(self.sides[name], axis.length, 1 / self._steps[name])
            for name, axis in self._axes.items()
        }
        turned = interpolate(Masked(volume), positions, interpolation).pixels
        return np.flip(turned, self._flips(layout)).transpose(np.argsort(self._order(layout)))

    def _order(self, layout: str) -> list[int]:
        return [layout.index(self._axes[name].stored if name in self._axes else name) for name in layout]

    def _flips(self, layout: str) -> tuple[int, ...]:
        return tuple(layout.index(name) for name, axis in self._axes.items() if axis.is_mirrored)


def _about_centre(old: int, new: int, step: float) -> np.ndarray:
    """Returns `new` positions that lie `step` apart, and have the same centre as `old` samples."""
    return (old - 1) / 2 + (np.arange(new) - (new - 1) / 2) * step
