"""Assembles a TIFF's pages, tags, mask and axes into one stored array."""

import numpy as np

from imagenorm import files
from imagenorm.core.masked import Masked
from imagenorm.core.options import Image
from imagenorm.formats import problems
from imagenorm.formats.photo_structure import ORIENTATION_TAG
from imagenorm.formats.pixels import Unreadable, Window, blaming_the_file
from imagenorm.formats.protocol import File, StoredArray
from imagenorm.formats.tiff import gdal, pages, tags
from imagenorm.formats.tiff.georeference import Georeference
from imagenorm.formats.windows import EXAMPLES
from imagenorm.pixels.metadata import Metadata, Scaling, exif_orientation

_MOST_BANDS = 16  # The longest unnamed axis that is taken to hold bands.
_AXES = {"T": "T", "Z": "D", "Y": "H", "X": "W", "C": "C", "S": "C"}  # By tifffile's letter.


@blaming_the_file("tifffile")
def read(file: File, image: Image) -> StoredArray:
    """Opens a TIFF's image with its axes, palette and nodata values, and its internal mask or .msk file."""
    raster, mask = pages.find(file.stream)
    notes = {"mask": "the file's own"} if mask else {}
    if mask is None and file.path is not None and files.exists(file.path + ".msk"):
        mask, notes = _read_msk_file(file), {"mask": "the .msk beside the file"}
    if mask and (mask.sides != raster.sides[-len(mask.sides) :] or mask.samples not in (1, raster.samples)):
        raise Unreadable(f"its mask has the shape {mask.sides}, but its pixels have {raster.sides}")
    bands = gdal.read_bands(raster.page, file.path)
    metadata = _describe(raster, bands, image)
    if not mask:  # As in GDAL, a mask overrides a nodata colour, which overrides each band's nodata.
        fills = bands.nodata_colour or bands.nodata
        missing = tuple(None if fill is None or np.isnan(fill) else fill for fill in fills)  # NaN never counts.
        metadata = metadata._replace(missing=missing, missing_is_colour=bool(bands.nodata_colour))
    notes |= metadata.notes
    palette = tags.palette(raster.page, raster.dtype) if metadata.colours == "palette" and not image.indices else None
    metadata = metadata._replace(missing_is_rounded=True, palette=palette, notes=notes)

    sample_axis = len(raster.sides) if raster.sample_axis is None and palette is not None else raster.sample_axis
    letters, shape = raster.axes, raster.sides
    if sample_axis is not None:
        letters = f"{letters[:sample_axis]}S{letters[sample_axis:]}"
        shape = (*shape[:sample_axis], raster.samples, *shape[sample_axis:])
    axes = _named_axes(letters, shape, image, notes)
    if axes is not None:
        metadata = metadata._replace(axes=axes, orientation=exif_orientation(raster.page.tags.valueof(ORIENTATION_TAG)))
    elif image.layout is None:
        raise Unreadable(
            f'it has pages: shape {shape}, axes {letters}; set layout to "CHW" if they are bands, '
            '"HW" or "HWC" if they are images, or "DHW" for a volume'
        )

    @blaming_the_file("tifffile")
    def read_window(window: Window) -> Masked:
        stored, valid = raster.read(window, bands.nodata), None
        if palette is not None and int(stored[..., 0].max(initial=0)) >= len(palette):
            raise Unreadable(problems.SHORT_PALETTE)
        if mask:
            valid = np.broadcast_to(mask.read(window[-len(mask.sides) :]) != 0, (*stored.shape[:-1], mask.samples))
        return Masked(stored, valid)

    return StoredArray(
        metadata,
        raster.sides,
        raster.dtype,
        read_window,
        block=raster.block,
        samples=raster.samples,
        sample_axis=sample_axis,
        has_mask=bool(mask),
        placement=Georeference.of(raster.page, file.path, metadata.orientation if image.exif else 1),
    )


def _describe(raster: pages.Pages, bands: gdal.Bands, image: Image) -> Metadata:
    """Returns the colour space and the scaling of a raster's samples. Class ids are never scaled."""
    metadata = tags.describe(raster.page, raster.dtype)
    if image.indices:
        return metadata
    is_scaled_by_gdal = bands.scaling != Scaling()
    scaling = bands.scaling if is_scaled_by_gdal else tags.calibration(raster.page, raster.dtype)
    if scaling != Scaling():
        origin = "GDAL's scale and offset" if is_scaled_by_gdal else "ImageJ's calibration"
        metadata = metadata._replace(scaling=scaling, physical=True, notes={"values": f"rescaled by {origin}"})
    is_measurement = metadata.physical or "C" in raster.axes  # Its colour table only says how to display it.
    return metadata._replace(colours=None) if is_measurement else metadata


def _read_msk_file(file: File) -> pages.Pages:
    try:
        with blaming_the_file("tifffile"):
            mask, _ = pages.find(file.closing.enter_context(files.open_binary(f"{file.path}.msk")))
            return mask
    except Unreadable as problem:
        raise Unreadable(f"the .msk beside it cannot be used: {problem}") from None


def _named_axes(letters: str, shape: tuple[int, ...], image: Image, notes: dict[str, str]) -> str | None:
    """Returns the image's axes for tifffile's letters, or None for pages whose meaning only the user knows."""
    if letters in ("QYX", "YXQ") and image.layout is None and min(shape[0], shape[-1]) <= _MOST_BANDS:
        letters = "YXS" if shape[-1] <= _MOST_BANDS else "SYX"
        notes["bands"] = f"taken to be the {'last' if letters == 'YXS' else 'first'} axis; --layout says otherwise"
    axes, layout = "".join(_AXES.get(letter, EXAMPLES) for letter in letters), image.layout or ""
    if len(set(axes)) < len(axes) or not {"H", "W"} <= set(axes):
        return None
    if EXAMPLES in axes:  # Such as the positions in an OME-TIFF. Its channels stay channels in any layout.
        return axes if layout and "C" in letters else None
    if set(axes) <= set("HWC"):
        return axes if image.is_flat else None
    # ImageJ calls any stack's pages slices, so a layout with channels first may say that they are bands.
    return None if "C" not in axes and layout.startswith("C") and len(layout) <= len(axes) else axes
