"""Reads NIfTI-1 and NIfTI-2 volumes, uncompressed or gzipped."""

import gzip
import math
from typing import IO, Any, cast

import numpy as np

from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.formats import arrays, windows
from imagenorm.formats.nifti_placement import NiftiPlacement
from imagenorm.formats.pixels import Unreadable, Window, blaming_the_file
from imagenorm.formats.protocol import File, StoredArray
from imagenorm.pixels.metadata import Metadata, Scaling
from imagenorm.pixels.samples import scaled

_CIFTI = range(3000, 3100)  # The intent codes that mark a CIFTI file.


@blaming_the_file("nibabel")
def read(file: File, image: Image) -> StoredArray:
    """Opens a NIfTI file, gzipped or not, with its scaling and affine, and with its axes in reverse order."""
    is_gzip = file.stream.read(2) == b"\x1f\x8b"
    file.stream.seek(0)
    stream = cast(IO[bytes], gzip.GzipFile(fileobj=file.stream, mode="rb")) if is_gzip else file.stream
    header = _header(stream)
    # The file's first axis runs fastest. Reversed, the axes are slices, rows and columns, as ITK gives them.
    shape, dtype = tuple(map(int, header.get_data_shape()))[::-1], header.get_data_dtype()
    axes = _axes(file.name, shape, image)
    kept = [index for index, axis in enumerate(axes) if axis != "-"]
    sides, axes = tuple(shape[index] for index in kept), axes.replace("-", "")
    if dtype.names:  # RGB or RGBA.
        sides, axes, dtype = (*sides, len(dtype.names)), axes + "C", np.dtype(np.uint8)
    arrays.check_dtype(dtype)
    slope, intercept = header.get_slope_inter()
    scaling = Scaling(slope or 1, intercept or 0) if not header.get_data_dtype().names else Scaling()
    affine, orientation = _placement(header)
    notes = {"orientation": orientation}
    if scaling != Scaling():
        notes["values"] = "rescaled by each file's slope and intercept"
    metadata = Metadata("NIfTI", axes, scaling, physical=True, affine=affine, notes=notes)
    begin = max(int(header.get_data_offset()), header.single_vox_offset)

    def read_window(window: Window) -> np.ndarray:
        stored = windows.read_contiguous(stream, begin, sides, dtype, window)
        if all(part.stop == side for part, side in zip(window, sides, strict=True)):
            stream.read(1 << 16)  # gzip compares its checksum at the end.
        return stored

    block = [1] * len(sides)
    if is_gzip and axes[0] in "CT" and "D" in axes:  # Each slab inflates the file again, so they had best be few.
        size = math.prod(sides) * scaled(np.empty(0, dtype), scaling).itemsize
        block[1] = max(4 * windows.LARGE_BYTES * sides[1] // size, 1)
    return StoredArray(metadata, sides, dtype, read_window, block=tuple(block), placement=NiftiPlacement(header))


def _header(stream: IO[bytes]) -> Any:
    import nibabel

    head = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    header_class = nibabel.Nifti2Header if head[4:7] == b"n+2" else nibabel.Nifti1Header
    header = header_class(head[: header_class.sizeof_hdr], check=False)
    if int(header["intent_code"]) in _CIFTI:
        raise Unreadable("it is a CIFTI file, which holds a matrix over a surface and no image")
    if len(header.get_data_shape()) < 2:
        raise Unreadable(f"an array of shape {header.get_data_shape()} is not an image")
    return header


def _axes(name: str, shape: tuple[int, ...], image: Image) -> str:
    """Returns a letter for each axis, or "-" for an axis of length 1 beyond the three spatial ones."""
    extra = [side for side in shape[:-3] if side > 1]
    if len(extra) > 1:
        raise Unreadable(f"it has the shape {shape[::-1]}, with two axes beyond space; save one of them as files")
    if extra and image.layout is None:
        raise ImagenormError(
            f"{name}: has the shape {shape[::-1]}. Pass --layout DHWC if the last axis holds channels (such as MRI "
            "sequences), TDHW if it is time, or DHW to take each volume as an image."
        )
    layout = image.layout or ""
    fourth = "C" if "C" in layout and "T" not in layout else "T"
    return "".join(fourth if side > 1 else "-" for side in shape[:-3]) + "DHW"[-len(shape) :]


def _placement(header: Any) -> tuple[np.ndarray | None, str]:
    """Returns the affine, and where the three axes point, such as "RAS" for right, anterior and superior."""
    import nibabel

    if not (header["sform_code"] or header["qform_code"]):
        return None, "not stated"
    try:
        with blaming_the_file("nibabel"):
            affine = header.get_best_affine()
            return affine, "".join(code or "?" for code in nibabel.aff2axcodes(affine))
    except Unreadable:  # A bad affine does not affect the voxels.
        return None, "not valid"
