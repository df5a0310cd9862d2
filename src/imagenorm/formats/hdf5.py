"""Reads HDF5 and netCDF-4 files, each of whose arrays may be a stack of images."""

import math
from typing import Any

import numpy as np

from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.formats import arrays, cf, limits
from imagenorm.formats.pixels import Unreadable, Window, blaming_the_file
from imagenorm.formats.protocol import File, StoredArray

_COMPLEX_FIELDS = [("real", "imag"), ("re", "im")]  # h5py itself makes complex numbers of ("r", "i").


def members(file: File) -> dict[str, tuple[int, ...]]:
    with blaming_the_file("h5py"):
        return {name: array.shape for name, array in _arrays(file).items()}


def read_labels(file: File, name: str) -> np.ndarray:
    """Reads the whole of the file's `member`, unless it is too large for labels."""
    with blaming_the_file("h5py"):
        array = _choose_array(file)
        limits.check_labels(name, array.shape, array.dtype)
        return array[()]


def _arrays(file: File) -> dict[str, Any]:
    """Returns the file's arrays by name, without links to other files, Keras weights and the coordinates of axes."""
    import h5py

    root, datasets = file.closing.enter_context(h5py.File(file.stream, "r")), {}

    def note(name: str | bytes, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and not _is_coordinate(item):
            datasets[_text(name)] = item

    if "keras_version" not in root.attrs and not {"layers", "vars"} <= set(root):
        root.visititems(note)
    return datasets


def _is_coordinate(array: Any) -> bool:
    """Tells whether an array is a dimension scale. h5py's `is_scale` may abort the process on a damaged file."""
    return "DIMENSION_SCALE" in str(array.attrs.get("CLASS"))


def _text(name: str | bytes) -> str:
    """Returns an array's name as text. h5py gives a name that is not UTF-8 as bytes."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _choose_array(file: File) -> Any:
    """Returns the array that `file.member` names, or else the only one with two or more axes longer than 1."""
    datasets = _arrays(file)
    stacks = [name for name, array in datasets.items() if sum(side > 1 for side in array.shape) > 1]
    if file.member is None and not stacks:
        raise Unreadable("it holds no array of two or more axes")
    if file.member is None and len(stacks) > 1:
        raise ImagenormError(
            f"{file.name}: holds the arrays {', '.join(stacks)}. Name the image with --key (in a config, `source`)."
        )
    name = stacks[0] if file.member is None else file.member.lstrip("/")
    if name not in datasets:
        raise ImagenormError(f"{file.name}: has no array {name!r}. {suggestion(name, stacks)}")
    _check_is_here(name, datasets[name])
    array = datasets[name]
    # A chunk is inflated whole, and may be larger than its array.
    limits.check_spare(f"a chunk of {name!r}", math.prod(array.chunks or ()) * array.dtype.itemsize, array.nbytes)
    return array


def _check_is_here(name: str, array: Any) -> None:
    """Refuses an array that is external, unwritten or needs a missing filter. HDF5 silently reads gaps as zeros."""
    import h5py

    if array.is_virtual or array.external:
        raise Unreadable(f"its array {name!r} lies in other files; give those, or copy the array into this one")
    if array.size and not array.id.get_storage_size():
        raise Unreadable(f"its array {name!r} was never written")
    options = array.id.get_create_plist()
    for code, *_ in map(options.get_filter, range(options.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise Unreadable(f"its array {name!r} needs the HDF5 filter {code}; repack it with gzip")


@blaming_the_file("h5py")
def read(file: File, image: Image) -> StoredArray:
    """Opens one array of an HDF5 file. A pair of real and imaginary fields is read as complex numbers."""
    array = _choose_array(file)
    fields = array.dtype.names if array.dtype.names in _COMPLEX_FIELDS else None
    for part in [array.dtype[field] for field in fields] if fields else [array.dtype]:
        arrays.check_dtype(part)
    dtype = np.result_type(array.dtype[0], np.complex64) if fields else cf.sample_dtype(array)
    member, metadata = _text(array.name).lstrip("/"), cf.describe(array)
    metadata = metadata._replace(notes={"array": member, **metadata.notes})

    @blaming_the_file("h5py")
    def read_window(window: Window) -> np.ndarray:
        stored = array[window]
        if not fields:
            return stored.view(dtype)
        values = np.empty(stored.shape, dtype)
        values.real, values.imag = stored[fields[0]], stored[fields[1]]
        return values

    return StoredArray(metadata, array.shape, dtype, read_window, block=array.chunks, member=member)
