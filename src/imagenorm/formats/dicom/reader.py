"""Reads a DICOM file, or the files of a series, as one image.

Each frame may have its own scaling and lookup table, so these are applied here, before the frames are joined.
"""

import contextlib
import hashlib
import io
import itertools
import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from imagenorm import files
from imagenorm.core.masked import Masked, map_layers
from imagenorm.core.options import Image
from imagenorm.formats import arrays, problems, windows
from imagenorm.formats.dicom import decoding, geometry, headers
from imagenorm.formats.dicom.geometry import Frame
from imagenorm.formats.pixels import Unreadable, Window
from imagenorm.formats.protocol import File, StoredArray, StudyRole
from imagenorm.pixels.metadata import Metadata, Scaling
from imagenorm.pixels.samples import limits, scaled

_MOST_FRAMES = 1_000_000


def study_role(file: File) -> StudyRole:
    """Returns whether a file is part of a scan or accompanies one.

    A volume's slices share their folder, series, size and orientation. A radiograph, which has no position, is in no
    series.
    """
    with headers.discreetly():
        header = headers.read_header(file.stream)
        role = _role(header)
        if "Rows" not in header or headers.count(header) > 1 or not header.get("SeriesInstanceUID"):
            return role
        (frame,) = headers.frames(header, 0)
        if not (frame.position and frame.cosines):
            return role
        series = hashlib.sha256(str(header.SeriesInstanceUID).encode()).hexdigest()
        key = os.path.dirname(file.name), series, header.Rows, header.Columns, geometry.orientation(frame), role.rank
        return role._replace(series=key)


def _role(header: Any) -> StudyRole:
    """Returns the rank and kind of an object. An image whose header is cut off counts as part of the scan."""
    name = _class_name(header) or ""
    if not header.get("Rows") and name.endswith("Storage") and "Image" not in name:
        return StudyRole(rank=4, kind=f"a DICOM object without pixels ({name})")
    if "LOCALIZER" in np.ravel(header.get("ImageType")).tolist():
        return StudyRole(rank=3, kind="a DICOM localizer")
    if "Segmentation" in name:
        return StudyRole(rank=2, kind="a DICOM segmentation (SEG)")
    return StudyRole(rank=1, kind="a DICOM dose grid (RTDOSE)") if "RT Dose" in name else StudyRole()


def _class_name(header: Any) -> str | None:
    """Returns the name of a file's SOP class, or None if it has none. Only standard names may be printed."""
    from pydicom import uid

    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if not sop_class:
        return None
    return sop_class.name if isinstance(sop_class, uid.UID) and sop_class.keyword else "of a private kind"


@contextlib.contextmanager
def _open_slice(file: File, index: int) -> Iterator[IO[bytes]]:
    if len(file.series) < 2:
        with headers.discreetly():
            yield file.stream
        return
    path = file.series[index]
    try:
        opened = files.open_binary(path) if file.contents is None else io.BytesIO(file.contents[path])
        with opened as stream, headers.discreetly():
            yield stream
    except (Unreadable, OSError) as problem:
        raise Unreadable(f"its slice {os.path.basename(path)} cannot be used: {problem}") from None


def read(file: File, image: Image) -> StoredArray:
    """Opens a DICOM file, or all the files of a series, as one array whose frames are decoded on demand."""
    file_headers, frames, dtypes, channels_and_fills = [], [], [], set()
    for index in range(len(file.series) or 1):
        with _open_slice(file, index) as stream:
            header = _checked_header(stream, image)
            file_headers.append(header)
            file_frames = headers.frames(header, index)
            frames += file_frames
            # An empty frame shows what the values will be like, and the padding value what it becomes.
            for scaling in {frame.scaling for frame in file_frames}:
                empty = np.zeros((0, 0, 3) if header.SamplesPerPixel == 3 else (0, 0), headers.stored_dtype(header))
                template = _values(empty, header, scaling, image)
                dtypes.append(template.dtype)
                channels_and_fills.add((template.shape[-1], _fill(header, scaling, image)))
    if len({channels for channels, _ in channels_and_fills}) > 1:
        raise Unreadable("its slices mix grey and colour")
    channels, fill = next(iter(channels_and_fills))
    has_mask = len(channels_and_fills) > 1 or fill == "several"
    with headers.discreetly():
        frames, metadata = _order_frames(frames, file_headers[0], image)
        notes = {**metadata.notes, **_value_notes(file_headers[0], frames, has_mask)}
    metadata = metadata._replace(missing=(None if has_mask else fill,), notes=notes)
    is_stack = len(frames) > 1
    plane, dtype = (file_headers[0].Rows, file_headers[0].Columns), np.result_type(*dtypes)

    def read_window(window: Window) -> Masked:
        """Decodes the frames that a window touches, and crops them. Any mask is False on padding."""
        wanted, within = (frames[window[0]], window[1:]) if is_stack else (frames, window)
        array = np.empty((len(wanted), *windows.shape_of(within), channels), dtype)
        mask = np.ones((*array.shape[:-1], 1), bool) if has_mask else None
        rows = itertools.count()
        for index, group in itertools.groupby(wanted, lambda frame: frame.file):
            header, file_frames = file_headers[index], list(group)
            with _open_slice(file, index) as stream:
                decoded = decoding.frames(stream, header, [frame.number for frame in file_frames])
                for frame, stored, row in zip(file_frames, list(decoded), rows, strict=False):
                    values = _values(stored, header, frame.scaling, image)
                    if values.shape != (*plane, channels):
                        raise Unreadable(problems.UNLIKE_HEADER)
                    array[row] = values[within]
                    if mask is not None and (ends := headers.padding(header)):
                        mask[row, ..., 0] = ((stored < ends[0]) | (stored > ends[1]))[within]
        return Masked(array, mask) if is_stack else map_layers(Masked(array, mask), lambda layer: layer[0])

    shape, block = ((len(frames), *plane), (1, *plane)) if is_stack else (plane, plane)
    return StoredArray(
        metadata, shape, dtype, read_window, block=block, samples=channels, sample_axis=len(shape), has_mask=has_mask
    )


def _checked_header(stream: IO[bytes], image: Image) -> Any:
    header = headers.read_header(stream)
    if not header.get("Rows"):
        if (kind := _class_name(header)) is None:
            raise Unreadable("it is not a DICOM image, or its header is cut off")
        raise Unreadable(f"it is a DICOM file without pixels ({kind})")
    arrays.check_size((header.Rows, header.Columns or 0), "HW", image)
    if headers.count(header) > _MOST_FRAMES:
        raise Unreadable(f"the header declares over {_MOST_FRAMES:,} frames")
    if header.get("SamplesPerPixel") not in (1, 3):
        raise Unreadable("its pixels are neither grey nor of three colours")
    decoding.check_can_decode(header)
    return header


def _values(stored: np.ndarray, header: Any, scaling: Scaling, image: Image) -> np.ndarray:
    """Returns one frame in its physical units, with channels last and with higher values brighter."""
    from pydicom import pixels

    stored, photometric = stored.astype(stored.dtype.newbyteorder("="), copy=False), header.PhotometricInterpretation
    if stored.ndim == 3:
        return stored
    if image.indices:
        return stored[..., None]
    if photometric == "PALETTE COLOR":
        return pixels.apply_color_lut(stored, header)
    bits = header.get("BitsStored")
    if header.get("ModalityLUTSequence"):
        stored, scaling = pixels.apply_modality_lut(stored, header), Scaling()
        bits = headers.table_bits(header)
    if photometric == "MONOCHROME1" and stored.dtype.kind in "iu":
        stored = sum(limits(stored.dtype, bits)) - stored
    return scaled(stored, scaling, bits)[..., None]


def _fill(header: Any, scaling: Scaling, image: Image) -> Any:
    """Returns the value that padding has once converted, or "several" if no single value marks padding alone."""
    ends = headers.padding(header)
    if ends is None:
        return None
    if ends[0] != ends[1] or header.get("ModalityLUTSequence") or header.PhotometricInterpretation == "PALETTE COLOR":
        return "several"
    return float(_values(np.full((1, 1), ends[0], headers.stored_dtype(header)), header, scaling, image).item())


def _order_frames(frames: list[Frame], header: Any, image: Image) -> tuple[list[Frame], Metadata]:
    """Returns the frames in order, and their axes, their affine and a note on that order."""
    metadata = Metadata("DICOM", "HWC", physical=True)
    if len(frames) == 1:
        return frames, metadata
    placed = geometry.in_space(frames)
    if placed is None:
        axes = "THWC" if "FrameTime" in header or "FrameTimeVector" in header else "DHWC"
        return frames, metadata._replace(axes=axes, notes={"slices": "in the order in which they are stored"})
    ordered, problem = placed
    if problem and not (image.layout and image.is_flat):
        raise Unreadable(f'its series {problem}, or set layout "HW" to take each slice as an image')
    notes = {"orientation": geometry.orientation(frames[0]), "slices": "ordered by position"}
    return ordered, metadata._replace(axes="DHWC", affine=None if problem else geometry.affine(ordered), notes=notes)


def _value_notes(header: Any, frames: list[Frame], has_mask: bool) -> dict[str, str]:
    """Returns the notes on how the values were converted and masked."""
    notes = {"mask": "the file's padding"} if has_mask else {}
    if header.get("ModalityLUTSequence"):
        notes["values"] = "through the modality's lookup table"
    elif header.get("DoseGridScaling"):
        notes["values"] = "doses, rescaled by DoseGridScaling"
    elif any(frame.scaling != Scaling() for frame in frames) or "RescaleIntercept" in header:
        is_ct = header.get("Modality") == "CT"
        notes["values"] = "Hounsfield units" if is_ct else "rescaled by each file's slope and intercept"
    if header.PhotometricInterpretation == "MONOCHROME1":
        notes["MONOCHROME1"] = "inverted, so that higher is brighter"
    return notes
