"""Tells whose code a file is: ours, an installed package's, or the user's."""

import functools
import hashlib
import os
import sysconfig
from pathlib import Path

import imagenorm
from imagenorm.files import tree

COPY_PREFIX = "imagenorm-code-"  # Of the temporary folders that the user's sources are imported from.
_HOME = os.path.dirname(imagenorm.__file__)
_INSTALL_FOLDERS = [*map(sysconfig.get_path, ("purelib", "platlib", "stdlib")), _HOME]
_INSTALL_PREFIXES = tuple(os.path.join(os.path.realpath(folder), "") for folder in _INSTALL_FOLDERS)


def own_version() -> str:
    """Returns our version for cache keys. It covers our source, which changes under one version in a checkout."""
    return f"{imagenorm.__version__}+{_source_digest()}"


@functools.cache
def _source_digest() -> str:
    names = [name for name in tree.file_names(_HOME) if "__pycache__" not in name]
    digests = [(name, hashlib.sha256(Path(_HOME, name).read_bytes()).hexdigest()) for name in names]
    return hashlib.sha256(ascii(digests).encode()).hexdigest()[:16]


@functools.cache
def is_installed(path: str) -> bool:
    """Tells whether a path belongs to Python, to an installed package or to us. An editable install does not."""
    real = os.path.join(os.path.realpath(path), "")
    # A .pth file may bring in the packages of another environment.
    return real.startswith(_INSTALL_PREFIXES) or not {"site-packages", "dist-packages"}.isdisjoint(real.split(os.sep))
