"""Gives the volumes of one example the spacing and the orientation that their `Image` asks for."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from imagenorm.config import IMAGE
from imagenorm.core.masked import Masked
from imagenorm.core.options import Image, spacing_text
from imagenorm.formats import arrays, windows
from imagenorm.formats.pixels import LargePixels, Pixels, Unreadable
from imagenorm.pixels.grids import VOXEL_AXES, Grid
from imagenorm.pixels.resampling import Resampling, spacing_of

NO_SPACING = (
    "it is no volume that states its spacing and orientation; save it as NIfTI with a qform or an sform, or as a "
    "DICOM series with PixelSpacing, or else drop `spacing`"
)


def grid_of(values: Mapping[str, bytes | Pixels]) -> Grid | None:
    """Returns the grid of an example's image, or else of its first feature, if that is a volume and states one."""
    value = values.get(IMAGE, next(iter(values.values())))
    return value.grid if isinstance(value, Pixels) and set(VOXEL_AXES) <= set(value.sides) else None


def resample(values: Mapping[str, bytes | Pixels], images: Mapping[str, Image]) -> dict[str, bytes | Pixels]:
    """Returns the values on one new grid, if their images have a spacing. Voxels are computed when first used."""
    spacing = next((images[name].spacing for name in values if images[name].spacing), None)
    if spacing is None:
        return dict(values)
    assert not isinstance(spacing, str), "`resolve` settles a median."
    grid = grid_of(values)
    if grid is None:
        raise Unreadable(NO_SPACING)
    resampling = Resampling(grid, spacing)
    if not all(resampling.sides.values()):
        raise Unreadable(
            f"its spacing is {spacing_text(spacing_of(grid))}, so at {spacing_text(spacing)} it would be less than "
            "one voxel thick; check the units of both"
        )
    resampled: dict[str, bytes | Pixels] = {}
    for name, value in values.items():
        if not isinstance(value, Pixels) or tuple(map(value.sides.get, VOXEL_AXES)) != grid.size:
            raise Unreadable(f"spacing resamples all features alike, but {name} is no volume of {grid}; resample it")
        resampled[name] = _on_demand(value, images[name], resampling)
    return resampled


def _on_demand(value: Pixels, image: Image, resampling: Resampling) -> LargePixels:
    """Returns a resampled volume whose shape is known at once, so that a pass over headers interpolates nothing."""
    sides, layout = value.sides | resampling.sides, value.layout or ""
    shape = tuple(sides.values())
    arrays.check_size(shape, layout, image)
    mask = np.empty(0, bool) if value.has_mask else None
    template = Pixels(np.empty(0, value.dtype), value.format, value.nodata, mask, layout, value.notes, value.physical)

    @functools.cache
    def whole() -> Pixels:
        with value.windows() as read:
            stored = read(value.window({}))
        nodata = value.nodata if image.nodata is None else image.nodata
        array, mask = resampling.apply(Masked(stored.array, stored.mask), layout, image.interpolation, nodata)
        return template.replace(array=array, mask=mask)

    slices = max(windows.TILE_BYTES * sides["D"] // (math.prod(shape) * value.dtype.itemsize), 1)
    return LargePixels(template, shape, tuple((sides | {"D": slices}).values()), lambda: whole().windows())
