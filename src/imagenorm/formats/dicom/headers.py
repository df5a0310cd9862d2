"""Reads each frame's position, scaling and padding from a DICOM header."""

import contextlib
import logging
import os
import threading
import warnings
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from imagenorm.formats import limits, problems
from imagenorm.formats.dicom import geometry
from imagenorm.formats.dicom.geometry import Frame
from imagenorm.formats.pixels import Unreadable, blaming_the_file
from imagenorm.pixels.metadata import Scaling

_INTEGERS = [
    "NumberOfFrames", "Rows", "Columns", "SamplesPerPixel", "PlanarConfiguration", "BitsAllocated", "BitsStored",
    "HighBit", "PixelRepresentation",
]  # fmt: skip
_PADDINGS = [f"{kind}PixelPadding{end}" for kind in ("", "Float", "DoubleFloat") for end in ("Value", "RangeLimit")]
# No other element is ever loaded.
_ELEMENTS = [
    *_INTEGERS, *_PADDINGS, "Modality", "SOPClassUID", "SeriesInstanceUID", "ImagePositionPatient",
    "ImageOrientationPatient", "FrameTime", "FrameTimeVector", "PhotometricInterpretation", "RescaleSlope",
    "RescaleIntercept", "ModalityLUTSequence", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence",
    "ImageType", "PixelSpacing", "DoseGridScaling", "GridFrameOffsetVector",
    *(f"{kind}PaletteColorLookupTableDescriptor" for kind in ("Red", "Green", "Blue")),
    *(f"{way}{kind}PaletteColorLookupTableData" for kind in ("Red", "Green", "Blue") for way in ("", "Segmented")),
]  # fmt: skip
_PIXELS = ["PixelData", "FloatPixelData", "DoubleFloatPixelData", "ExtendedOffsetTable", "ExtendedOffsetTableLengths"]
_SILENCING = threading.RLock()


class PluginBug(BaseException):
    """Carries an error of ours through pydicom, which takes any `Exception` in a plugin for a damaged frame."""


@contextlib.contextmanager
def discreetly() -> Iterator[None]:
    """Withholds pydicom's warnings, log and error text, which in a damaged file could quote any of its values."""
    log = logging.getLogger("pydicom")
    with _SILENCING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"pydicom|openjpeg|jpeg_ls|imagenorm\.formats\.dicom")
        level = log.level
        log.setLevel(logging.CRITICAL + 1)
        try:
            with blaming_the_file("pydicom", quote=False):
                yield
        except PluginBug as carrier:
            raise carrier.args[0] from None
        finally:
            log.setLevel(level)


def read_header(stream: IO[bytes], *, with_pixels: bool = False) -> Any:
    import pydicom

    _check_inflated_size(stream)
    stream.seek(0)
    wanted: list[Any] = _ELEMENTS + _PIXELS * with_pixels
    header = pydicom.dcmread(stream, stop_before_pixels=not with_pixels, force=True, specific_tags=wanted)
    for name in _INTEGERS:
        checked(header.get(name), int)
    return header


def _check_inflated_size(stream: Any) -> None:
    """Refuses a deflated file that is too large: pydicom holds it whole, stored and inflated, even for its header."""
    from pydicom import filereader, uid

    stream.seek(0)
    filereader.read_preamble(stream, force=True)
    meta = filereader.read_dataset(
        stream, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag >> 16 != 2
    )
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    inflater, size, most = zlib.decompressobj(-zlib.MAX_WBITS), 0, limits.spare_bytes()
    with contextlib.suppress(zlib.error):  # pydicom will raise the same error later.
        while size <= most and not inflater.eof and (piece := stream.read(1 << 14)):
            size += len(inflater.decompress(piece))
    if max(size, stream.seek(0, os.SEEK_END)) > most:
        raise Unreadable(f"it is deflated and takes over {most:,} bytes; decompress it first, as with gdcmconv --raw")


def checked(value: Any, kind: Any) -> Any:
    """Returns an element's value, or None if it is empty. In a damaged file, pydicom gives values of any type."""
    if value is None or value == "":
        return None
    if not isinstance(value, kind):
        raise Unreadable(problems.BAD_HEADER)
    return value


def _items(holder: Any, name: str) -> Any:
    import pydicom

    return checked(holder.get(name), pydicom.Sequence) or []


def frames(header: Any, file: int) -> list[Frame]:
    """Returns each frame's position and scaling. Enhanced files keep them in shared or per-frame functional groups."""
    shared = _items(header, "SharedFunctionalGroupsSequence")
    per_frame = _items(header, "PerFrameFunctionalGroupsSequence")

    def value(number: int, group: str, element: str) -> Any:
        holders = [holder for item in [*per_frame[number : number + 1], *shared] for holder in _items(item, group)[:1]]
        return next((entry for holder in [*holders, header] if (entry := holder.get(element)) not in (None, "")), None)

    def numbers(number: int, group: str, element: str, count: int) -> tuple[float, ...]:
        values = np.ravel(value(number, group, element)).tolist()
        return tuple(map(_number, values)) if len(values) == count else ()

    def frame(number: int) -> Frame:
        slope, intercept = (
            value(number, "PixelValueTransformationSequence", name) for name in ("RescaleSlope", "RescaleIntercept")
        )
        return Frame(
            file,
            number,
            numbers(number, "PlanePositionSequence", "ImagePositionPatient", 3),
            numbers(number, "PlaneOrientationSequence", "ImageOrientationPatient", 6),
            numbers(number, "PixelMeasuresSequence", "PixelSpacing", 2),
            Scaling(_number(header.get("DoseGridScaling") or slope or 1), _number(intercept or 0)),
        )

    if per_frame:
        return [frame(number) for number in range(count(header))]
    first, offsets = frame(0), np.ravel(header.get("GridFrameOffsetVector")).tolist()
    if len(offsets) == count(header) > 1 and first.position and first.cosines:  # The planes of a dose grid.
        steps = np.outer([_number(offset) - _number(offsets[0]) for offset in offsets], geometry.normal(first))
        return [first._replace(number=at, position=tuple(first.position + step)) for at, step in enumerate(steps)]
    return [first._replace(number=number) for number in range(count(header))]


def _number(value: Any) -> float:
    if not isinstance(value, int | float):
        raise Unreadable(problems.BAD_HEADER)
    return float(value)


def count(header: Any) -> int:
    return max(int(header.get("NumberOfFrames") or 1), 1)


def stored_dtype(header: Any) -> np.dtype:
    """Returns the dtype of the stored pixels. Only files of floats lack a PixelRepresentation."""
    kind, bits = {0: "u", 1: "i", None: "f"}.get(header.get("PixelRepresentation")), header.BitsAllocated
    sizes = (32, 64) if kind == "f" else (1, 8, 16, 32, 64)
    if kind is None or bits not in sizes or not 0 <= (header.get("BitsStored") or 0) <= bits:
        raise Unreadable(problems.BAD_HEADER)
    return np.dtype(f"{kind}{max(bits // 8, 1)}")


def low_bit(header: Any) -> int:
    """Returns how many unused bits lie below a sample, in old files whose HighBit is not one less than BitsStored."""
    high, bits = header.get("HighBit") or 0, header.get("BitsStored")
    return high + 1 - bits if bits and bits <= high < header.BitsAllocated and stored_dtype(header).kind != "f" else 0


def table_bits(header: Any) -> int:
    """Returns how many bits the values in the modality's lookup table have."""
    descriptor = np.ravel(_items(header, "ModalityLUTSequence")[0].LUTDescriptor).tolist()
    if len(descriptor) != 3 or descriptor[2] not in range(1, 17):
        raise Unreadable(problems.BAD_HEADER)
    return int(descriptor[2])


def padding(header: Any) -> tuple[float, float] | None:
    """Returns the least and the greatest stored value that marks padding, or None if there is no padding."""
    dtype = stored_dtype(header)
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(dtype.str[1:], "")
    ends = [checked(header.get(f"{prefix}PixelPadding{name}"), int | float | bytes) for name in ("Value", "RangeLimit")]
    if ends[0] is None or header.get("SamplesPerPixel", 1) > 1:
        return None
    # Many a scanner writes -2000 as the unsigned 63536.
    typed = [
        np.array(int.from_bytes(end[:8], "little") if isinstance(end, bytes) else end).astype(dtype).item()
        for end in ends
        if end is not None
    ]
    return min(typed), max(typed)
