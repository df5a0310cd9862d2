"""Keeps what a user's code has loaded, and the revision that represents it in the steps' cache keys.

A step learns what it loads only by running, after its cache key is fixed. So the key holds a random revision, and
every step that runs under that revision adds to its ledger. The revision lasts while all the entries hold.
"""

import contextlib
import glob
import hashlib
import json
import logging
import os
import uuid
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from imagenorm import files
from imagenorm.errors import SECRET_IN_URL, ImagenormError, ImagenormWarning
from imagenorm.files import tree
from imagenorm.files.stores import BUCKETS, FILE, scheme

# How the code used a path.
READ = "read"
LISTED = "listed"
NAMED = "named"  # It held the path, and may have tested for it or opened it in C.
GIVEN = "given"  # To a library, which may read any file that the path leads to or matches.
WRITTEN = "written"
ABSENT = "absent"  # The path is a folder, and the state is the hash of a name that was not in it.
_MISSING, _FOLDER = "", "folder"
_log = logging.getLogger("imagenorm")


class PathUse(NamedTuple):
    use: str
    path: str  # A relative path stays relative, since it names another file in a run from another folder.
    state: str


def revision(source: str, function: str) -> str:
    """Returns the revision of a function in the file `source`: a new one if anything that it loaded has changed."""
    import_path = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    pointer = _path(ascii((os.path.realpath(source), function, import_path)))
    with contextlib.suppress(OSError, ValueError, TypeError):  # A lost or damaged ledger vouches for nothing.
        last = files.read_text(pointer)
        changed = _first_change(PathUse(*json.loads(line)) for line in files.read_text(_path(last)).splitlines())
        if changed is None:
            return last
        _log.info("%s has changed since %s used it", changed, os.path.basename(source), extra={"transient": True})
        os.remove(_path(last))
    new = uuid.uuid4().hex
    try:
        files.make_folder(os.path.dirname(pointer))
        os.close(os.open(_path(new), os.O_CREAT | os.O_WRONLY, 0o600))
        files.write(pointer, new)
    except (OSError, ImagenormError) as error:
        warnings.warn(
            f"{source}: its steps run again each time, since the files that it loads cannot be recorded ({error}). "
            "Set XDG_CACHE_HOME to a folder that you can write to.",
            ImagenormWarning,
            stacklevel=2,
        )
    return new


def add(revision: str, entries: Iterable[PathUse]) -> None:
    """Appends to a revision's ledger. A container or a remote worker has none, and then nothing is kept."""
    if os.path.isfile(_path(revision)):
        with open(_path(revision), "ab") as file:
            file.write("".join(f"{json.dumps(kept)}\n" for entry in entries for kept in _redact(entry)).encode())


def _redact(entry: PathUse) -> list[PathUse]:
    """Returns the entries to store. Text that names no file may be a password, so it is kept only as a hash.

    Only the first missing part of the path is hashed.
    """
    is_pattern = entry.use == GIVEN and "*" in entry.path and not SECRET_IN_URL.search(entry.path)
    is_missing = (entry.state == _MISSING and files.is_local(entry.path)) or SECRET_IN_URL.search(entry.path)
    if entry.use == WRITTEN or is_pattern or not is_missing:
        return [entry]
    hidden = []
    for path in (entry.path, f"{entry.path}.index") if entry.use == GIVEN else (entry.path,):
        folder, name = os.path.split(path.rstrip("/"))
        while folder and not os.path.exists(folder):
            folder, name = os.path.split(folder)
        # A path that exists by now was made while the step ran.
        hidden.append(entry if os.path.exists(path) else PathUse(ABSENT, folder, _digest(name)))
    return hidden


def state(use: str, path: str) -> str:
    """Returns a text that changes whenever this use of the path could give another result."""
    try:
        if scheme(path) in BUCKETS:
            return _digest([tree.digest_of_stamps(name) for name in (path, f"{path}.index")])
        return {LISTED: _listed_state, GIVEN: _given_state}.get(use, _file_state)(path)
    except ImagenormError:  # A store that does not answer vouches for nothing.
        return uuid.uuid4().hex
    except (OSError, ValueError):
        return _MISSING


def _path(name: str) -> str:
    return files.cache_folder("user-code", name.encode())


def _first_change(entries: Iterable[PathUse]) -> str | None:
    """Returns a path that is no longer in the state that the entries recorded, or None if they all hold."""
    by_path: dict[str, set[PathUse]] = {}
    absent: dict[str, set[str]] = {}
    written = set()
    for entry in entries:
        path = files.absolute(entry.path)
        if entry.use == ABSENT:
            absent.setdefault(path, set()).add(entry.state)
        elif entry.use == WRITTEN:  # The code's own writing is no change.
            written.add(path)
            by_path.pop(path, None)
        elif entry.use != NAMED or path not in written:
            by_path.setdefault(path, set()).add(entry)
    for path, path_entries in by_path.items():
        if path in written and not os.path.exists(path):  # It was temporary, or the code would make it again.
            continue
        if any(state(entry.use, entry.path) != entry.state for entry in path_entries):
            return path
    for folder, hashes in absent.items():
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            path = os.path.join(folder, name)
            if _digest(name) in hashes and path not in written and not _is_output(path) and os.path.exists(path):
                return path
    return None


def _file_state(path: str) -> str:
    if os.path.isfile(path):
        return ascii(tuple(files.stamp(path)))
    return _FOLDER if os.path.isdir(path) else _MISSING


def _listed_state(path: str) -> str:
    return _digest(sorted(set(os.listdir(path)) - {"__pycache__"}))


def _given_state(path: str) -> str:
    """Returns the state of a file, a folder such as a SavedModel, a TensorFlow checkpoint prefix or a glob pattern."""
    if _is_output(path):  # A layer may well be named "out".
        return _FOLDER
    if os.path.isdir(path) and files.leads_back(path, [os.getcwd()]):  # Such as "." or "/", given as a separator.
        return _listed_state(path)
    paths = [path] if os.path.exists(path) else glob.glob(path)
    if os.path.isfile(f"{path}.index"):
        paths += [f"{path}.index", *glob.glob(f"{glob.escape(path)}.data-*")]
    if os.path.isdir(path) and os.access(path, os.R_OK):
        paths += [node.path for node in tree.walk(tree.Node(path), _may_hold_inputs) if node.kind == FILE]
    return _digest([(name, _file_state(name)) for name in sorted(paths)]) if paths else _MISSING


def _may_hold_inputs(folder: tree.Node) -> bool:
    return folder.names[-1] != "__pycache__" and not _is_output(folder.path) and os.access(folder.path, os.R_OK)


def _is_output(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, files.OUTPUT_MARKER))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
