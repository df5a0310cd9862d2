"""File access for local paths and bucket URIs alike."""

import codecs
import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from imagenorm.errors import ImagenormError

PathLike = str | os.PathLike[str]

OUTPUT_MARKER = ".imagenorm"  # In every output folder of a run.


_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9]+://")


class Stamp(NamedTuple):
    size: int
    modified_ns: int


def is_uri(path: PathLike) -> bool:
    return _URI.match(os.fspath(path)) is not None


def absolute(path: PathLike, base: PathLike = "") -> str:
    if is_uri(path):
        return os.fspath(path)
    joined = os.path.join(base, os.path.expanduser(path))
    return joined if is_uri(joined) else os.path.abspath(joined)


@contextlib.contextmanager
def _gfile() -> Iterator[Any]:
    # Local paths avoid gfile: it is slower, takes seconds to import and rejects names that are not UTF-8.
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def exists(path: PathLike) -> bool:
    if not is_uri(path):
        return os.path.exists(path)
    with _gfile() as gfile:
        return bool(gfile.exists(path))


def is_folder(path: PathLike) -> bool:
    if not is_uri(path):
        return os.path.isdir(path)
    with _gfile() as gfile:
        return bool(gfile.isdir(path))


def list_folder(path: str) -> list[tuple[str, bool]]:
    """The sorted names in a folder, each with whether it is a folder."""
    if not is_uri(path):
        with os.scandir(path) as entries:
            # Reading a pipe or a device would hang. A broken link stays, to be reported.
            ordinary = (e for e in entries if e.is_symlink() or e.is_file() or e.is_dir())
            return sorted((e.name, os.path.isdir(e) if e.is_symlink() else e.is_dir()) for e in ordinary)
    with _gfile() as gfile:
        names = gfile.listdir(path)
        # Object stores mark folders with a slash, which saves a request for each file.
        marked = path.startswith(("gs://", "s3://"))
        return sorted(
            (name.rstrip("/"), name.endswith("/") if marked else gfile.isdir(os.path.join(path, name)))
            for name in names
        )


def glob(pattern: str) -> list[str]:
    if not is_uri(pattern):
        import glob as local

        return sorted(local.glob(pattern, recursive=True))
    with _gfile() as gfile:
        return sorted(gfile.glob(pattern))


def stamp(path: str) -> Stamp:
    if not is_uri(path):
        status = os.stat(path)
        # ctime also moves when a tool rewrites a file and restores its mtime.
        return Stamp(status.st_size, max(status.st_mtime_ns, status.st_ctime_ns))
    with _gfile() as gfile:
        status = gfile.stat(path)
        return Stamp(status.length, status.mtime_nsec)  # type: ignore[attr-defined]


@contextlib.contextmanager
def open_binary(path: PathLike, *, buffered: bool = True) -> Iterator[IO[bytes]]:
    if not is_uri(path):
        with open(path, "rb", buffering=-1 if buffered else 0) as file:
            yield file
    else:
        with _gfile() as gfile, gfile.GFile(path, "rb") as file:
            yield file


def read_bytes(path: PathLike, size: int = -1) -> bytes:
    if size < 0 and not is_uri(path):
        with open(path, "rb", buffering=0) as local:
            return local.read()
    with open_binary(path) as file:
        return file.read(size)


def read_text(path: PathLike, *, max_bytes: int | None = None) -> str:
    """Reads UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        data = read_bytes(path, -1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise ImagenormError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from None
    if max_bytes is not None and len(data) > max_bytes:
        raise ImagenormError(f"{path}: is over the limit of {max_bytes:,} bytes. Is this the right file?")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ImagenormError(f"{path}, line {line}: is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None


def make_folder(path: PathLike) -> None:
    if not is_uri(path):
        os.makedirs(path or ".", exist_ok=True)
    else:
        with _gfile() as gfile:
            gfile.makedirs(path)


def partial_path(folder: PathLike) -> str:
    """A hidden, unused name in `folder`, for what is still being written."""
    return os.path.join(folder, f".{uuid.uuid4().hex}.partial")


def remove_partial(folder: str) -> None:
    """What a killed run left."""
    for entry in list(os.scandir(folder)) if os.path.isdir(folder) else ():
        if re.fullmatch(r"\.(.*\.)?[0-9a-f]{32}\.partial", entry.name):
            (shutil.rmtree if entry.is_dir() else os.remove)(entry.path)


def write(path: PathLike, content: str | bytes) -> None:
    """Replaces a file in one step: a reader finds the old content or the new, never a part."""
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    folder = os.path.dirname(os.fspath(path))
    make_folder(folder)
    if is_uri(path):  # An object appears when its upload is complete.
        with _gfile() as gfile, gfile.GFile(path, "wb") as file:
            file.write(data)
        return
    partial = partial_path(folder)
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def copy_folder(source: str, destination: str) -> None:
    make_folder(destination)
    for name, is_subfolder in list_folder(source):
        old, new = os.path.join(source, name), os.path.join(destination, name)
        if is_subfolder:
            copy_folder(old, new)
        else:
            write(new, read_bytes(old))
