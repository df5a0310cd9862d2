"""Opens a file of any format as a stack of images."""

import contextlib
import functools
import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np

from imagenorm import extras, files
from imagenorm.core.options import Image
from imagenorm.formats import arrays, hdf5, limits, npy, problems, recognition, stored_arrays, windows
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.photo_structure import Encoding
from imagenorm.formats.pixels import Pixels, Unreadable, blaming_the_file
from imagenorm.formats.protocol import File, Format, Header, Stack, StudyRole
from imagenorm.pixels import accepted
from imagenorm.pixels.grids import Grid

_ZIP = b"PK"
_LONG_HEAD_BYTES = 16 << 20  # Metadata may come before the size.


def label_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def only(pixels: Pixels, image: Image) -> Pixels:
    """Returns the one image in an array from a record, and raises Unreadable if there is not exactly one."""
    return _single(arrays.stack_of("a record", pixels, image))


def only_image(stored: bytes, image: Image) -> bytes | Pixels:
    """Returns the one image in a file from a record or a cell, and raises Unreadable if there is not exactly one."""
    with open_stream("a record", io.BytesIO(stored), image) as stack:
        return _single(stack)


def _single(stack: Stack) -> Any:
    if stack.length != 1:
        raise Unreadable(f"it holds {stack.length} images, not one")
    return next(stack.items(0, 1))


@contextlib.contextmanager
def open_stack(
    path: str,
    member: str | None,
    image: Image,
    series: Sequence[str] = (),
    *,
    contents: Mapping[str, bytes] | None = None,
    reference: Grid | None = None,
) -> Iterator[Stack]:
    """Yields the stack of images in a file, in one of its `members`, or in the `series` of files that it is part of.

    `contents` holds the files of an archive by path. A scan is turned to lie on the `reference` grid.
    """
    with contextlib.ExitStack() as closing:
        if contents is None:
            file = File(path, closing.enter_context(files.open_binary(path, buffered=False)), closing, path)
        else:
            file = File(path, io.BytesIO(contents[path]), closing, contents=contents)
        yield _read(file._replace(member=member, series=series, reference=reference), image)


@contextlib.contextmanager
def open_stream(name: str, stream: IO[bytes], image: Image, member: str | None = None) -> Iterator[Stack]:
    """Yields the stack of images in a seekable stream, such as a file inside a record."""
    with contextlib.ExitStack() as closing:
        yield _read(File(name, stream, closing, member=member), image)


def members(path: str) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each array in an .npz file, or in a file whose format has `members`."""
    with files.open_binary(path) as stream, contextlib.ExitStack() as closing:
        file = File(path, stream, closing, path)
        file_format = _format(file, _head(stream))
        if file_format is not None and file_format.members is not None:
            return file_format.members(file)
        with blaming_the_file(), zipfile.ZipFile(stream) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            return {name.removesuffix(".npy"): npy.read_npy_header(archive.open(name))[0] for name in names}


def read_labels(path: str, member: str | None) -> np.ndarray:
    """Reads a whole array of labels, or a column: an .npy file, or a member of an .npz or an HDF5 file."""
    with files.open_binary(path) as stream, contextlib.ExitStack() as closing:
        file, name = File(path, stream, closing, path, member), member or os.path.basename(path)
        if member is None:
            return npy.read_labels(file, name)
        return (
            npy.read_labels(_open_npz_member(file), name)
            if _head(stream).startswith(_ZIP)
            else hdf5.read_labels(file, name)
        )


def check_length(size: int, read_start: Callable[[int], bytes], image: Image) -> None:
    """Refuses a file of `size` bytes that would be read whole, if its header accounts for far less than that."""
    if size <= limits.spare_bytes() or size == accepted.bare_length(image):
        return
    head = read_start(_LONG_HEAD_BYTES)
    file_format = recognition.by_content(head)
    if file_format is None:
        if read_header(head).format not in (Encoding.ARRAY, Encoding.MASKED) or size > stored_arrays.MAX_BYTES:
            raise Unreadable(f"{problems.unknown_format(image)}; convert or remove it")
    elif file_format.declared_shape is not None:
        height, width, samples = file_format.declared_shape(head)
        if height * width > image.max_pixels:
            raise Unreadable(problems.too_large(f"{height} x {width}", image))
        limits.check_spare("the file", size, height * width * samples * 2)


def study_roles(
    paths: Iterable[str], open_file: Callable[[str], contextlib.AbstractContextManager[IO[bytes]]] = files.open_binary
) -> dict[str, StudyRole]:
    """Returns the role of each file whose format may spread an image over files, as DICOM does."""
    roles = {}
    for path in paths:
        # A file that cannot be read stands alone, and is reported when its pixels are wanted.
        with contextlib.suppress(Unreadable), blaming_the_file(), contextlib.ExitStack() as closing:
            file = File(path, closing.enter_context(open_file(path)), closing)
            file_format = _format(file, _head(file.stream))
            if file_format is not None and file_format.study_role is not None:
                roles[path] = StudyRole()  # It stays so if the header is damaged.
                roles[path] = file_format.study_role(file)
    return roles


def _head(stream: IO[bytes], size: int = recognition.HEAD_BYTES) -> bytes:
    stream.seek(0)
    head = stream.read(size)
    stream.seek(0)
    return head


def _format(file: File, head: bytes) -> Format | None:
    file_format = recognition.by_content(head)
    if file_format is None and (named := recognition.by_name(file.name)) is not None and named.magic is None:
        file_format = named
    if file_format is not None and file_format.read is None:
        raise Unreadable(f"its format is {file_format.name}, which is not read; convert it to PNG, TIFF, NIfTI or .npy")
    if file_format is not None and file_format.extra is not None:
        extras.require(file_format.extra, f"Reading {file_format.name} files")
    return file_format


def _read(file: File, image: Image) -> Stack:
    head = _head(file.stream)
    if file.member is not None and head.startswith(_ZIP):
        return npy.read(_open_npz_member(file), image)
    file_format = _format(file, head)
    check_length(file.stream.seek(0, os.SEEK_END), functools.partial(_head, file.stream), image)
    file.stream.seek(0)
    if file_format is None or file_format.read is None:
        # The graph reads bare pixels and serialized tensors, and reports any other content as unreadable.
        return Stack.of(file.stream.read(), _no_header)
    with blaming_the_file():
        stored = file_format.read(file, image)
        return stored if isinstance(stored, Stack) else windows.stack(stored, file, image, file_format.read)


@blaming_the_file()
def _open_npz_member(file: File) -> File:
    archive = file.closing.enter_context(zipfile.ZipFile(file.stream))
    inner = file.closing.enter_context(archive.open(f"{file.member}.npy"))
    return File(f"{file.name}:{file.member}", inner, file.closing)


def _no_header() -> Header:
    raise Unreadable("it is not an image of a known format")
