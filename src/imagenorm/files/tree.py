"""Walks, matches, copies and replaces whole folders, at local paths and URIs alike."""

import atexit
import contextlib
import dataclasses
import fnmatch
import functools
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator

from imagenorm import files
from imagenorm.files.stores import BUCKETS, FILE, FOLDER, scheme

LOOP = "loop"  # The kind of a link that leads back up.


@dataclasses.dataclass
class Node:
    """A file or a folder that a walk has reached. A folder is listed once, on first use."""

    path: str
    kind: str = FOLDER
    names: tuple[str, ...] = ()  # Those that lead to it from where the walk began.
    parents: tuple["Node", ...] = ()  # The outermost comes first.

    @functools.cached_property
    def entries(self) -> dict[str, str]:
        return dict(files.list_kinds(self.path or "."))

    @functools.cached_property
    def real_path(self) -> str:
        return files.real(self.path)

    def child(self, name: str, kind: str, *, follow_loop: bool = False) -> "Node":
        path, parents = os.path.join(self.path, name), (*self.parents, self)
        is_loop = kind == FOLDER and not follow_loop and files.leads_back(path, (p.real_path for p in parents))
        return Node(path, LOOP if is_loop else kind, (*self.names, name), parents)


def walk(folder: Node, enters: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Yields all that is below a folder, sorted and depth first. It follows links, but not in circles."""
    for name, kind in folder.entries.items():
        node = folder.child(name, kind)
        yield node
        if node.kind == FOLDER and enters(node):
            yield from walk(node, enters)


def file_names(folder: str) -> list[str]:
    """Returns the relative path of each file below a folder."""
    return ["/".join(node.names) for node in walk(Node(folder)) if node.kind == FILE]


def glob(pattern: str) -> list[Node]:
    """Expands a shell pattern, with ** for any depth. Unlike fsspec it follows links; unlike Python, not in circles."""
    wildcard = re.search(r"[*?[]", pattern)
    root = pattern[: pattern.rfind("/", 0, wildcard.start() if wildcard else None) + 1]
    nodes = [Node(root)] if files.is_folder(root or ".") else []
    for part in filter(None, pattern[len(root) :].split("/")):
        nodes = [match for node in nodes if node.kind == FOLDER for match in _matches(node, part)]
    by_path = {node.path: node for node in nodes if node.path and (node.kind == FOLDER or not pattern.endswith("/"))}
    return [by_path[path] for path in sorted(by_path)]


def _matches(folder: Node, part: str) -> list[Node]:
    """Returns what one part of a pattern matches in a folder."""

    def is_match(node: Node) -> bool:
        name = node.names[-1]
        is_shown = part.startswith(".") or not name.startswith(".")
        return node.kind in (FILE, FOLDER) and (name == part or (is_shown and fnmatch.fnmatchcase(name, part)))

    if part == "**":
        return [folder, *filter(is_match, walk(folder, is_match))]
    entries = {part: FOLDER} if part in (".", "..") else folder.entries
    return list(filter(is_match, (folder.child(name, entries[name], follow_loop=name == part) for name in entries)))


def digest_of_stamps(path: str) -> str:
    """Returns a hash that changes when a file at or below `path` is added, changed or removed."""
    paths = [os.path.join(path, name) for name in file_names(path)] if files.is_folder(path) else [path]
    return hashlib.sha256(ascii((paths, files.stamps(paths))).encode()).hexdigest()


def copy_folder(source: str, destination: str) -> None:
    """Copies a folder. saved_model.pb goes last, since a reader takes it for the sign that a model is complete."""
    files.make_folder(destination)
    for node in sorted(walk(Node(source)), key=lambda node: node.names[-1] == "saved_model.pb"):
        if node.kind == FOLDER:
            files.make_folder(os.path.join(destination, *node.names))
        elif node.kind == FILE:
            files.write(os.path.join(destination, *node.names), files.read_bytes(node.path))


def for_tensorflow(folder: str) -> str:
    """Returns a folder that TensorFlow can load. One in a bucket is copied to a temporary one that lasts until exit."""
    if scheme(folder) not in BUCKETS:
        return folder
    copy = tempfile.mkdtemp(prefix="imagenorm-")
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    copy_folder(folder, copy)
    return copy


@contextlib.contextmanager
def replacing_folder(path: str, *, must_be_new: bool = False) -> Iterator[str]:
    """Yields a folder to fill, which takes the place of `path` when the block ends without an error.

    An object store cannot rename, so there the files are written in place.
    """
    if files.is_uri(path):
        yield path
        return
    new, old = files.partial_path(os.path.dirname(path)), files.partial_path(os.path.dirname(path))
    try:
        yield new
        if os.path.lexists(path) and not must_be_new:
            os.rename(path, old)
        os.rename(new, path)
    finally:
        for folder in (new, old):
            shutil.rmtree(folder, ignore_errors=True)


def remove_partial(folder: str) -> None:
    """Removes the partial files and folders that a killed run left in a folder."""
    for entry in list(os.scandir(folder)) if os.path.isdir(folder) else ():
        if re.fullmatch(r"\.(.*\.)?[0-9a-f]{32}\.partial", entry.name):
            (shutil.rmtree if entry.is_dir() else os.remove)(entry.path)
