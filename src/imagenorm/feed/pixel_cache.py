"""Chooses the folder and the names under which a source's decoded examples are cached."""

import atexit
import contextlib
import functools
import hashlib
import os
from collections.abc import Sequence
from typing import Any

from imagenorm import files
from imagenorm.errors import ImagenormError
from imagenorm.feed.cache import ExampleCache
from imagenorm.feed.rows import Row
from imagenorm.feed.scratch import scratch_folder
from imagenorm.measure.source_pass import SourcePass
from imagenorm.usercode.origins import own_version


def open_cache(place: bool | files.PathLike, rows: Sequence[Row], source_pass: SourcePass, specs: Any) -> ExampleCache:
    """Returns the cache in a folder, or with True in the user's own. Other options get another subfolder."""
    settings = ascii([own_version(), source_pass.images, source_pass.patch, source_pass.wholes, specs])
    if isinstance(place, bool):
        folder = files.cache_folder("pixels", settings.encode())
    elif files.is_local(place):  # The subfolder is hidden, so that it never counts as data.
        folder = os.path.join(files.absolute(place), f".imagenorm-pixels-{_digest([settings, os.getuid()])}")
    else:
        raise ImagenormError(f"cache: {place} is not on a disk. Give a local folder, or True.")
    chunks = {id(row.chunk): row.chunk for row in rows}
    digests = {key: (_digest(chunk), _digest(chunk.identity())) for key, chunk in chunks.items()}
    names = [f"{digests[id(row.chunk)][0]}.{row.position}-{digests[id(row.chunk)][1]}" for row in rows]
    return ExampleCache(folder, specs, names)


@functools.cache
def temporary_folder() -> str:
    """Returns a folder that is deleted when Python exits, and no sooner, since an iterator may outlive its dataset."""
    until_exit = contextlib.ExitStack()
    atexit.register(until_exit.close)
    return until_exit.enter_context(scratch_folder())


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
