"""Finds out which modules and files a user's code loads, through Python's own hooks.

An audit hook sees what Python opens and lists, and an import hook sees where modules are looked for. Libraries such as
h5py and TensorFlow open files in C, unseen by both, so a profile hook takes every text that the user's functions
hold or pass on for a possible path. A text that is taken wrongly can only make a step run again.
"""

import contextlib
import functools
import importlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from inspect import CO_VARARGS, CO_VARKEYWORDS
from pathlib import PurePath
from types import FrameType, ModuleType
from typing import Any

from imagenorm import files
from imagenorm.usercode import ledger, origins

_USER, _IMPORTER, _PYTHON, _LIBRARY = range(4)
# These differ in every process: the kernel's files, byte code, AutoGraph's rewritten functions, and our copies.
_TRANSIENT = re.compile(rf"^/(proc|sys)/|__pycache__|__autograph_generated_file|{origins.COPY_PREFIX}")
_MAX_PATH, _MAX_DEPTH, _FEW_ITEMS = 4096, 3, 64
_MAIN = ("__main__", "__mp_main__")
_STARTED = time.time()

_active: list["Recorder"] = []
_noting = threading.local()
_imported: set[str] = set()  # The modules that the user's code has brought into this process.


class Recorder:
    """A context that adds what the user's code loads within it to the ledger of `revision`.

    The user's code is every module that is not installed, and the package of `module`. `packages` are those that its
    source imports.
    """

    def __init__(self, revision: str, module: str, packages: Sequence[str]) -> None:
        self._revision, self._package, self._packages = revision, module.partition(".")[0], packages
        self._states: dict[tuple[str, str], str] = {}
        self._written: set[PurePath] = set()
        self._saved: list[ledger.PathUse] = []
        self._roles: dict[str | None, int] = {}
        self._searched: dict[int, object] = {}  # Large containers, held so that their ids stay theirs.

    def __enter__(self) -> None:
        _install_hooks()
        self._folder, self._caller, self._profiler = os.getcwd(), sys._getframe(1), sys.getprofile()
        self._modules_before = self._note_modules()
        _active.append(self)
        sys.setprofile(self._profile)

    def __exit__(self, *error: object) -> None:
        sys.setprofile(self._profiler if callable(self._profiler) else None)
        if hasattr(self._profiler, "enable"):  # cProfile's is not a function.
            self._profiler.enable()  # type: ignore[union-attr]
        _active.remove(self)
        _imported.update(self._note_modules() - self._modules_before)
        self.save()

    def save(self) -> None:
        """Adds what was loaded so far to the ledger, so that a kill does not lose it."""
        self._note_modules()
        if (entries := self._entries()) != self._saved:
            ledger.add(self._revision, entries)
            self._saved = entries

    def _entries(self) -> list[ledger.PathUse]:
        """Returns the ledger entries. A file that the code wrote itself, such as a download, gets its final state."""
        written, entries = set(self._written), []
        for (use, path), state in list(self._states.items()):
            place = PurePath(os.path.abspath(path))
            if written and not written.isdisjoint([place, *place.parents]):
                written.add(place)
                state = ledger.state(use, path)
            entries.append(ledger.PathUse(use, path, state))
        return [*(ledger.PathUse(ledger.WRITTEN, str(path), "") for path in written), *entries]

    def on_audit(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        path = arguments[1] if event == "os.rename" else arguments[0]
        if isinstance(path, int) or hasattr(_noting, "path") or self._nearest_role(frame, _IMPORTER) != _USER:
            return
        path = os.fsdecode(path or os.curdir)
        if event in ("os.listdir", "os.scandir"):
            self._note(ledger.LISTED, path)
        elif event == "open" and not arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._note(ledger.READ, path)
        elif not (os.path.isdir(path) or _TRANSIENT.search(path)):  # A folder that is there already is not made.
            self._written.add(PurePath(os.path.abspath(path)))

    def on_import(self, name: str, folders: Iterable[str], frame: FrameType) -> None:
        """Notes each place where the module could be, since one that appears there would be imported instead."""
        if not hasattr(_noting, "path") and self._nearest_role(frame, _LIBRARY) == _USER:
            for folder in folders:
                stem = os.path.join("" if folder == self._folder else folder, name.rpartition(".")[2])
                self._note(ledger.READ, f"{stem}.py")
                self._note(ledger.READ, os.path.join(stem, "__init__.py"))

    def _profile(self, frame: FrameType, event: str, result: Any) -> None:
        """Notes the texts that the user's functions pass on, get back or hold, as Python's profile hook."""
        if event == "call":
            if frame.f_back and self._role(frame.f_back) == _USER:
                # The hooks above see what the standard library does with a folder.
                self._note_texts(ledger.GIVEN if self._role(frame) == _LIBRARY else ledger.NAMED, _arguments(frame))
        elif event == "return":
            if self._role(frame) == _USER:  # The arguments of a call straight into C cannot be seen.
                code, names = frame.f_code, frame.f_globals
                local = [value for name, value in frame.f_locals.items() if not str(name).startswith("__")]
                shared = [names.get(name) for name in ("__file__", *code.co_names) if name != "__doc__"]
                self._note_texts(ledger.NAMED, [result, *code.co_consts, *local, *shared])
            elif frame.f_back and self._role(frame.f_back) == _USER:
                self._note_texts(ledger.NAMED, [result])

    def _role(self, frame: FrameType) -> int:
        # By its globals, since AutoGraph runs a function from another file.
        file = frame.f_globals.get("__file__")
        if (role := self._roles.get(file)) is None:
            role = self._roles[file] = self._role_of_module(str(frame.f_globals.get("__name__")), file)
        return role

    def _role_of_module(self, name: str, file: str | None) -> int:
        package = name.partition(".")[0]
        if file is None:
            return _PYTHON
        if name not in _MAIN and (package == self._package != "imagenorm" or not origins.is_installed(file)):
            return _USER
        if name.startswith("importlib._bootstrap"):
            return _IMPORTER
        return _PYTHON if package in sys.stdlib_module_names else _LIBRARY

    def _nearest_role(self, frame: FrameType | None, other: int) -> int | None:
        """Returns whichever comes first on the way up the stack: the user's code, or code of the role `other`."""
        while frame is not None and frame is not self._caller:
            if (role := self._role(frame)) in (_USER, other):
                return role
            frame = frame.f_back
        return None

    def _note_modules(self) -> set[str]:
        """Notes the modules that are not installed. The code may use one that was imported before it ran."""
        module_files = _module_files()
        local = {name for name, file in module_files.items() if not origins.is_installed(file)}
        for name in local | (module_files.keys() & set(self._packages) - {"imagenorm"}):
            self._note(ledger.READ, module_files[name])
        return local

    def _note_texts(self, use: str, values: Iterable[Any], depth: int = 0, if_exists: bool = False) -> None:
        """Notes each text among the values, also within containers, as a path that the code may use."""
        for value in values:
            kind = type(value)  # `isinstance` would run the code of a proxy.
            if issubclass(kind, str | PurePath):
                with contextlib.suppress(AttributeError):  # A path that is still being constructed.
                    if not if_exists or os.path.exists(value):
                        self._note(use, str(value))
            elif kind in (list, tuple, set, dict) and depth < _MAX_DEPTH and id(value) not in self._searched:
                # A vocabulary is searched once, and its words are not all kept as missing files.
                if is_large := len(value) > _FEW_ITEMS:
                    self._searched[id(value)] = value
                self._note_texts(use, list(value.values() if kind is dict else value), depth + 1, if_exists or is_large)

    def _note(self, use: str, path: str) -> None:
        """Keeps the state in which a path was first met, so that an edit during the step is seen by the next run."""
        if (use, path) in self._states or not 0 < len(path) < _MAX_PATH or _TRANSIENT.search(path):
            return
        _noting.path = path  # Looking at it raises audit events too.
        try:
            path = path if os.getcwd() == self._folder else files.absolute(path)
            self._states.setdefault((use, path), ledger.state(use, path))
        finally:
            del _noting.path


def forget_modules(packages: Iterable[str]) -> None:
    """Makes Python import anew these packages, those that the user's code imported, and any edited since we started."""
    stale = set(packages)
    for name, file in _module_files().items():
        if origins.is_installed(file) or not file.endswith(".py"):
            continue
        if name in _imported or (os.path.exists(file) and os.path.getmtime(file) > _STARTED):
            stale.add(name)
    prefixes = tuple(f"{name}." for name in stale)
    for name in [name for name in list(sys.modules) if f"{name}.".startswith(prefixes)]:
        module, (parent, _, child) = sys.modules.pop(name), name.rpartition(".")
        if getattr(sys.modules.get(parent), "__dict__", {}).get(child, False) is module:
            delattr(sys.modules[parent], child)
    _imported.clear()
    importlib.invalidate_caches()


def _module_files() -> dict[str, str]:
    """Returns the file of each imported module but the main script, without waking a module that loads lazily."""
    modules = {name: module for name, module in sys.modules.copy().items() if issubclass(type(module), ModuleType)}
    specs = {name: object.__getattribute__(module, "__dict__").get("__spec__") for name, module in modules.items()}
    return {
        name: spec.origin for name, spec in specs.items() if getattr(spec, "has_location", False) and name not in _MAIN
    }


def _arguments(frame: FrameType) -> list[Any]:
    code, values = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    return [values.get(name) for name in code.co_varnames[:count]]


class _ImportHook:
    """A finder that only watches, and leaves every module to the others."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        for recorder in list(_active):
            recorder.on_import(name, sys.path if path is None else path, sys._getframe(1))


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    if _active and event in ("open", "os.listdir", "os.scandir", "os.mkdir", "os.rename"):
        for recorder in list(_active):
            recorder.on_audit(event, arguments, sys._getframe(1))


@functools.cache
def _install_hooks() -> None:
    """Installs the hooks for good, since Python cannot remove an audit hook. They idle while no recorder is active."""
    sys.addaudithook(_audit_hook)
    sys.meta_path.insert(0, _ImportHook())
