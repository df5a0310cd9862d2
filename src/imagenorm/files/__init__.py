"""Inspects, reads and writes one file at a time, at a local path or a URI alike. `tree` handles whole folders."""

import contextlib
import errno
import hashlib
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple

from imagenorm.errors import ImagenormError
from imagenorm.files import stores

PathLike = str | os.PathLike[str]

OUTPUT_MARKER = ".imagenorm"  # In every output folder of a run.
PIPELINE_FOLDER = "pipeline"  # Beside that marker, with the files that the steps hand on.
RESULT_MARKERS = {kind: f".imagenorm-{kind}" for kind in ("predictions", "probes")}  # Such folders hold no data.
PARTIAL_SUFFIX = ".partial"

_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/)|/proc/self/fd/")
_VERSION_KEYS = ("mtime", "ctime", "ETag", "generation")
_REQUEST_BYTES, _SMALL_REQUEST_BYTES, _PARALLEL_REQUESTS = 1 << 20, 64 << 10, 32
_to_be_replaced: dict[Hashable, str] = {}  # Outputs by `identity`. A global, so that reading threads see it too.
_listing_forbidden: list[tuple[Hashable, str]] = []  # The folders of outputs that replace a file we did not write.


class Stamp(NamedTuple):
    size: int
    version: str  # Differs whenever the file may have changed.


def is_local(path: PathLike) -> bool:
    return stores.scheme(path) == "file"


def is_uri(path: PathLike) -> bool:
    return not is_local(path) or os.fspath(path).startswith("file://")


def is_device(path: PathLike) -> bool:
    """Tells whether a path names a stream: a device, a pipe, or an open descriptor whatever it leads to."""
    path = os.path.abspath(os.fspath(path).removeprefix("file://")) if is_local(path) else ""
    return _DESCRIPTOR.match(path) is not None or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    )


def absolute(path: PathLike, base: PathLike = "") -> str:
    joined = os.fspath(path) if is_uri(path) else os.path.join(base, os.path.expanduser(path))
    return os.path.abspath(joined.removeprefix("file://")) if is_local(joined) else joined


def real(path: str) -> str:
    """Returns the path with every symbolic link resolved. A remote URI only loses its trailing slash."""
    return os.path.realpath(path.removeprefix("file://")) if is_local(path) else path.rstrip("/")


def _info(path: PathLike) -> dict[str, Any] | None:
    try:
        return stores.call("info", path) if os.fspath(path) else None
    except ImagenormError:
        raise
    except (OSError, ValueError):  # As os.path.exists.
        return None


def exists(path: PathLike) -> bool:
    return _info(path) is not None


def is_folder(path: PathLike) -> bool:
    return (_info(path) or {}).get("type") == stores.FOLDER


def is_file(path: PathLike) -> bool:
    return (_info(path) or {}).get("type") == stores.FILE


def identity(path: PathLike) -> Hashable:
    """Returns a value that is equal for all the names of one file or folder, links included."""
    resolved = real(os.fspath(path))
    if not (is_local(path) and os.path.exists(resolved)):
        return resolved
    status = os.stat(resolved)
    return status.st_dev, status.st_ino


def is_within(path: str, folder: str) -> bool:
    """Tells whether `path` is `folder` or lies below it, as it is spelled or with its links resolved."""
    wanted = identity(folder)
    for spelling in (absolute(path), real(path)):
        parts = spelling.split("/")
        if any(identity("/".join(parts[:end]) or "/") == wanted for end in range(1, len(parts) + 1)):
            return True
    return False


def list_kinds(path: str) -> list[tuple[str, str]]:
    """Returns a folder's sorted names, each with FILE, FOLDER or "other" (a pipe or device, which hangs a read)."""
    if _listing_forbidden and (output := dict(_listing_forbidden).get(identity(path))):
        raise stores.Unreachable(
            f"{output}: lies among this command's inputs, so it is kept. Choose another name for the output."
        )
    folder_key = path.partition("://")[2].rstrip("/")  # A bucket may list the empty object that marks the folder.
    entries = {(entry["name"].rstrip("/"), entry["type"]) for entry in stores.call("ls", path, detail=True)}
    return sorted((os.path.basename(name), kind) for name, kind in entries if name != folder_key)


def list_folder(path: str) -> list[tuple[str, bool]]:
    """Returns the sorted names of the files and folders in a folder, each with whether it is a folder."""
    return [(name, kind == stores.FOLDER) for name, kind in list_kinds(path) if kind in (stores.FILE, stores.FOLDER)]


def leads_back(folder: str, above: Iterable[str]) -> bool:
    """Tells whether `folder` is, or holds, one of the real paths that a walk has come through."""
    target = os.path.join(real(folder), "")
    return any(os.path.join(passed, "").startswith(target) for passed in above)


def _stamp(info: dict[str, Any]) -> Stamp:
    return Stamp(info["size"], " ".join(str(info[key]) for key in _VERSION_KEYS if key in info))


def stamp(path: str) -> Stamp:
    return _stamp(stores.call("info", path))


def stamps(paths: list[str]) -> list[Stamp | None]:
    """Returns each file's `Stamp`, or None for a missing file."""
    return [_stamp(info) if info else None for info in map_paths(_info, paths)]


def map_paths(request: Callable[[str], Any], paths: list[str]) -> list[Any]:
    """Returns the result of a request for each path. Unless all the paths are local, the requests run in parallel."""
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list((map if all(map(is_local, paths)) else pool.map)(request, paths))


def cache_folder(kind: str, identity: bytes) -> str:
    cache = absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return os.path.join(cache, "imagenorm", kind, hashlib.sha256(identity).hexdigest()[:16])


def work_folder(out: str) -> str:
    """Returns the folder for a run's intermediate files and metadata store, which TFX needs to be on a disk."""
    return cache_folder("runs", os.fsencode(real(out))) if stores.scheme(out) in stores.BUCKETS else out


def read_and_written(path: PathLike) -> ImagenormError:
    """Returns the error for an output path that is also an input."""
    return stores.Unreachable(
        f"{path}: is an input of this command, so it is kept. Choose another name for the output."
    )


@contextlib.contextmanager
def forbidding_reads(path: PathLike, *, with_folder: bool) -> Iterator[None]:
    """Makes it an error to read a file that is about to be replaced, or `with_folder` to list its folder."""
    key = identity(path)
    if key in _to_be_replaced:
        raise ImagenormError(f"{path}: is named for two results. Give each a name of its own.")
    _to_be_replaced[key] = os.fspath(path)
    before = list(_listing_forbidden)
    if with_folder:
        _listing_forbidden.append((identity(os.path.dirname(real(os.fspath(path)))), os.fspath(path)))
    try:
        yield
    finally:
        del _to_be_replaced[key]
        _listing_forbidden[:] = before


def is_to_be_replaced(path: PathLike) -> bool:
    return bool(_to_be_replaced) and identity(path) in _to_be_replaced


def _check_not_replaced(path: PathLike) -> None:
    if _to_be_replaced and (output := _to_be_replaced.get(identity(path))):
        raise read_and_written(output)


def open_binary(path: PathLike, *, buffered: bool = True) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Opens a file for reading. `buffered=False` suits a few reads here and there."""
    _check_not_replaced(path)
    return _open(path, buffered=buffered)


def peek(path: PathLike, size: int, *, tail: bool = True) -> bytes:
    """Reads a file's first `size` bytes, and its last with `tail`, to learn what it is rather than to use it."""
    with _open(path, buffered=is_local(path)) as file:
        head = file.read(size)
        if not tail:
            return head
        file.seek(max(len(head), file.seek(0, os.SEEK_END) - size))
        return head + file.read(size)


@contextlib.contextmanager
def _open(path: PathLike, *, buffered: bool) -> Iterator[IO[bytes]]:
    if is_local(path):
        with open(os.fspath(path).removeprefix("file://"), "rb", buffering=-1 if buffered else 0) as file:
            yield file
        return
    remote_file = stores.RemoteFile(os.fspath(path), stamp(os.fspath(path)).size)
    try:
        yield io.BufferedReader(remote_file, _REQUEST_BYTES if buffered else _SMALL_REQUEST_BYTES)
    finally:
        if remote_file.failure:  # A format's library may have swallowed or rewrapped the store's error.
            raise remote_file.failure


def read_bytes(path: PathLike, size: int = -1) -> bytes:
    if size < 0 and not is_local(path):
        _check_not_replaced(path)
        return stores.call("cat_file", path)  # In one request.
    with open_binary(path, buffered=size >= 0 and is_local(path)) as file:
        return file.read(size)


def read_text(path: PathLike, *, max_bytes: int | None = None) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        data = read_bytes(path, -1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise ImagenormError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from None
    if max_bytes is not None and len(data) > max_bytes:
        raise ImagenormError(f"{path}: is over the limit of {max_bytes:,} bytes. Is this the right file?")
    return decode_text(data, path)


def decode_text(data: bytes, path: PathLike) -> str:
    """Decodes a text file's content as `read_text` does. `path` is for the message."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ImagenormError(f"{path}, line {line}: is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None


def make_folder(path: PathLike) -> None:
    if stores.scheme(path) not in stores.BUCKETS:  # Buckets have no folders, and s3fs would create a mistyped bucket.
        stores.call("makedirs", path, exist_ok=True)


def remove(path: str) -> None:
    stores.call("rm_file", path)


def write(path: PathLike, content: str | bytes) -> None:
    """Replaces a file in one step: a reader finds the old content or the new, never a part."""
    make_folder(os.path.dirname(path))
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    if is_local(path):
        with replacing(os.fspath(path).removeprefix("file://")) as file:
            file.write(data)
    else:
        stores.call("pipe_file", path, data)


def partial_path(folder: PathLike) -> str:
    """Returns a hidden, unused path in `folder`, for a file or folder that is still being written."""
    return os.path.join(folder, f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")


@contextlib.contextmanager
def replacing(path: str, *, synced: bool = True) -> Iterator[IO[bytes]]:
    """Opens a local file so that it appears whole or not at all, with the mode that it had.

    A link stays a link to the new content. A device or a pipe is written to as it is. Unless `synced`, a power
    cut may leave the file short.
    """
    if is_device(path):
        with open(path, "ab") as file:
            yield file
        return
    real = os.path.realpath(path)
    is_new, partial = not os.path.exists(real), partial_path(os.path.dirname(real))
    if not (is_new or os.access(real, os.W_OK)):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    try:
        with open(partial, "wb") as file:
            if not is_new:
                shutil.copymode(real, partial)
            yield file
            if synced:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, real)
    except OSError as error:
        error.filename = path if error.filename == partial else error.filename
        raise
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)
