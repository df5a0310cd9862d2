"""The file systems behind paths and URIs, by scheme."""

import errno
import functools
import importlib.util
import os
import pkgutil
import re
import stat
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from imagenorm.errors import SECRET_IN_URL, ImagenormError

FILE, FOLDER = "file", "directory"
_URI = re.compile(r"([a-zA-Z][a-zA-Z0-9]+)://")


class Unreachable(ImagenormError):
    """A file cannot be had, for a reason that says nothing about its content, so it is never skipped as damaged."""


class _Disk(LocalFileSystem):
    def info(self, path: Any, **options: Any) -> dict[str, Any]:
        if isinstance(path, os.DirEntry):  # A listing needs no `stat`. A broken link stays a file, to be reported.
            if path.is_symlink() and not os.path.exists(path):
                return {"name": path.path, "type": FILE}
            return {"name": path.path, "type": FILE if path.is_file() else FOLDER if path.is_dir() else "other"}
        status = os.stat(path)
        kind = FILE if stat.S_ISREG(status.st_mode) else FOLDER if stat.S_ISDIR(status.st_mode) else "other"
        # ctime also moves when a tool rewrites a file and restores its mtime.
        times = {"mtime": status.st_mtime_ns, "ctime": status.st_ctime_ns}
        return {"name": path, "type": kind, "size": status.st_size, **times}


class _TensorFlow(fsspec.AbstractFileSystem):
    """A file system for whatever tf.io.gfile reads: ram://, a plugin's scheme, and gs:// without the gcs extra."""

    def __init__(self, **options: Any) -> None:
        import tensorflow as tf

        super().__init__(**options)
        self._gfile: Any = tf.io.gfile
        self._unknown_scheme = tf.errors.UnimplementedError

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        try:
            if not self._gfile.exists(path):
                raise FileNotFoundError(path)
        except self._unknown_scheme:
            needs = "the s3 extra: pip install s3fs" if scheme(path) == "s3" else "a TensorFlow plugin that reads it"
            raise ImagenormError(f"{path}: {scheme(path)}:// needs {needs}.") from None
        status = self._gfile.stat(path)
        kind = FOLDER if self._gfile.isdir(path) else FILE
        return {"name": path, "type": kind, "size": status.length, "mtime": status.mtime_nsec}

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[dict[str, Any]]:
        self.info(path)
        paths = [os.path.join(path, name) for name in self._gfile.listdir(path)]
        if scheme(path) in BUCKETS:  # Buckets mark folders with a slash, which saves a request for each file.
            return [{"name": name, "type": FOLDER if name.endswith("/") else FILE} for name in paths]
        return [self.info(name) for name in paths]

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        self.info(path)
        with self._gfile.GFile(path, "rb") as file:
            file.seek(start or 0)
            return file.read(-1 if end is None else end - (start or 0))

    def pipe_file(self, path: str, value: bytes, **options: Any) -> None:
        with self._gfile.GFile(path, "wb") as file:
            file.write(value)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        self._gfile.makedirs(path)

    def rm_file(self, path: str) -> None:
        self._gfile.remove(path)


_DISK = _Disk()
# Each client retries what fails. gcsfs's default class is experimental, and asks a second service about each bucket.
BUCKETS = {"gs": "gcsfs.core.GCSFileSystem", "s3": "s3fs.S3FileSystem"}


@functools.cache
def _client(scheme: str) -> Any:
    name = BUCKETS.get(scheme)
    return pkgutil.resolve_name(name) if name and importlib.util.find_spec(name.partition(".")[0]) else _TensorFlow


def scheme(path: str | os.PathLike[str]) -> str:
    match = _URI.match(os.fspath(path))
    return match[1] if match else "file"


def call(method: str, path: str | os.PathLike[str], *arguments: Any, **options: Any) -> Any:
    """Calls a method of the file system that holds `path`."""
    path = os.fspath(path)
    if scheme(path) == "file":  # Made absolute, or fsspec would read meaning into a name such as ~a or local:a.
        path = path.removeprefix("file://")
        return getattr(_DISK, method)(path if os.path.isabs(path) else f"{os.getcwd()}/{path}", *arguments, **options)
    if SECRET_IN_URL.search(path):  # It would be stored with the run's results.
        raise ImagenormError(f"{path}: holds a credential. Leave it out, and give it to the store in the environment.")
    try:  # fsspec keeps one client for each process. Others write to a bucket too, so it may keep no listing.
        return getattr(_client(scheme(path))(use_listings_cache=False), method)(path, *arguments, **options)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
    except ImagenormError:
        raise
    except Exception as error:  # The clients' errors have no common base.
        raise Unreachable(
            f"{path}: the store failed or refused ({type(error).__name__}: {str(error)[:200]}). Check the network, "
            "the store's address and your credentials, and run again."
        ) from error


class RemoteFile(AbstractBufferedFile):
    """A seekable file in a remote store, which fetches only the byte ranges that are read."""

    def __init__(self, path: str, size: int) -> None:
        super().__init__(None, path, cache_type="none", size=size)
        self.failure: Unreachable | None = None

    def _fetch_range(self, start: int, end: int) -> bytes:
        try:
            return call("cat_file", self.path, start=start, end=min(end, self.size))
        except Unreachable as failure:
            self.failure = failure
            raise
