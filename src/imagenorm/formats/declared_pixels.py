"""Brings what a reader gave to the axes and dtype that an `Image` declares, and to bytes that the graph decodes."""

import numpy as np

from imagenorm.core.masked import Masked, both, map_layers
from imagenorm.core.options import Image
from imagenorm.formats import photos, png, problems, stored_arrays
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.pixels import accepted
from imagenorm.pixels.convert_numpy import channels_last, upright


def axes_of(pixels: Pixels, image: Image) -> str:
    """Returns the names of an array's axes: the file's own, unless `image` declares others."""
    file_axes, rank = pixels.layout, len(pixels.shape)
    if file_axes and (image.layout is None or set(file_axes) - {"C"} == set(image.layout) - {"C"}):
        return file_axes
    declared = image.stored_layout
    axes = declared.replace("C", "") if rank < len(declared) else declared if "C" in declared else declared + "C"
    if not len(declared.replace("C", "")) <= rank <= len(axes):
        raise Unreadable(f"its shape {pixels.shape} does not fit the layout {declared}")
    return axes[:rank]


def drops_alpha(pixels: Pixels, channels: int, image: Image) -> bool:
    """Tells whether to drop a bare array's last channel: only an explicit alpha="drop" says that it is alpha."""
    is_asked = image.alpha == "drop" and "alpha" in image.model_fields_set
    return is_asked and channels in (2, 4) and pixels.format in ("NPY", "HDF5")


def conform(pixels: Pixels, image: Image) -> Masked:
    """Returns the array and its own mask, with channels last, in a dtype and channel count that can be converted."""
    axes = axes_of(pixels, image)
    if set(axes) - {"C"} != set(image.pixel_layout) - {"C"}:
        raise Unreadable(f"its axes are {axes}, not {image.pixel_layout}; set layout")
    valid = pixels.mask
    # The user's nodata value replaces the file's own, and NaN never counts anyway.
    if image.nodata is None and pixels.nodata is not None and not np.isnan(pixels.nodata):
        valid = both(pixels.array != pixels.nodata, valid)
    if valid is not None and not image.masked:
        if not valid.all():
            raise Unreadable(stored_arrays.MASK_UNWANTED)
        valid = None
    array, valid = map_layers(Masked(pixels.array, valid), lambda layer: channels_last(layer, axes, image))

    if drops_alpha(pixels, array.shape[-1], image) and image.pixel_channels in (1, 3):
        array, valid = array[..., :-1], None if valid is None else valid[..., : array.shape[-1] - 1]
    if array.dtype.name not in accepted.dtypes(image):
        array = _cast(array if valid is None else np.where(valid, array, 0), np.dtype(image.pixel_dtype))
    if array.shape[-1] not in accepted.channel_counts(image):
        raise Unreadable(problems.wrong_channels(array.shape[-1], image))
    if valid is not None and valid.shape[-1] not in (1, image.pixel_channels):
        valid = np.asarray(valid.all(axis=-1, keepdims=True))
    return Masked(array, valid)


def to_file(value: bytes | Pixels, image: Image, *, self_describing: bool = False) -> bytes:
    """Returns bytes for the graph: a file as it is, or an array and its mask as bare pixels or a serialized tensor.

    A file of a kind that no graph decodes becomes its pixels. With `self_describing`, none are left bare.
    """
    if isinstance(value, bytes):
        header = read_header(value)
        if not photos.is_foreign(header, image) or len(value) == accepted.bare_length(image):
            return value
        array = photos.decoder_for(header, image)(value, header, image)
        array = upright(array, header.orientation if image.exif else 1)
        if array.shape[-1] == 4:  # The graph takes the last channel of a file as opacity, but not of any array.
            return png.encode(array)
        value = Pixels(array, "decoded", layout="HWC")
    if value.nbytes * (2 if value.has_mask else 1) > stored_arrays.MAX_BYTES:
        raise Unreadable(f"its {value.nbytes:,} bytes are more than a record holds; set `patch` to train on pieces")
    array, valid = conform(value, image)
    layout = image.stored_layout
    if "C" not in layout and array.shape[-1] > 1 and not image.is_flat:
        raise Unreadable(f"it has {array.shape[-1]} channels, but the layout {layout} has no C")
    array = array.transpose([image.pixel_layout.index(axis) for axis in (layout if "C" in layout else layout + "C")])
    if "C" not in layout and array.shape[-1] == 1:
        array = array[..., 0]
    is_bare = array.shape == image.shape and array.dtype == image.pixel_dtype and not self_describing
    stored = array.tobytes() if is_bare else stored_arrays.serialize(array)
    return stored if valid is None else stored_arrays.with_mask(stored, valid)


def _cast(array: np.ndarray, wanted: np.dtype) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.real.astype(wanted) if wanted.kind != "c" else array.astype(wanted)
    rounds = np.can_cast(array.dtype, wanted, "same_kind") and wanted.kind in "fc"
    if not (np.array_equal(np.isfinite(cast), np.isfinite(array)) if rounds else np.array_equal(cast, array)):
        raise Unreadable(f"its {array.dtype} values do not fit {wanted}; set dtype to one that holds them")
    return cast
