"""Carries a user's function, with the local modules that it imports, to wherever a step runs.

The source travels inside the pipeline's parameters. That takes it to Beam's workers and Kubeflow's
containers, and makes every cache notice an edit.
"""

import ast
import atexit
import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import json
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imagenorm.errors import ImagenormError


@dataclasses.dataclass(frozen=True)
class UserCode:
    module: str
    function: str
    sources: dict[str, str]  # By path below the import root; empty for an installed module.
    packages: list[str]  # What the sources import from elsewhere.
    installed_digest: str = ""

    @classmethod
    def find(cls, reference: str | Callable[..., Any], default_function: str) -> "UserCode":
        """From "file.py", "file.py:function", "package.module.function", or a top-level function."""
        if callable(reference):
            file = getattr(sys.modules.get(reference.__module__), "__file__", None)
            if file is None or not reference.__qualname__.isidentifier():
                raise ImagenormError(
                    f"{reference!r} cannot travel to the pipeline's steps. Define it at the top level of a .py file."
                )
            reference = f"{file}:{reference.__name__}"
        path, _, function = reference.rpartition(":") if ".py:" in reference else (reference, "", default_function)
        if not path.endswith(".py"):
            module, _, function = reference.replace(":", ".").rpartition(".")
            path = _origin(module, reference)
            if _is_installed(path):
                return cls(
                    module, function, {}, [module.split(".")[0]], hashlib.sha256(Path(path).read_bytes()).hexdigest()
                )
            root = Path(path).resolve().parents[module.count(".") + path.endswith("__init__.py")]
        else:
            if not os.path.isfile(path):
                raise ImagenormError(f"{path}: there is no such file. Give FILE.py:FUNCTION, relative to the config.")
            root = Path(path).resolve().parent
            while (root / "__init__.py").exists():
                root = root.parent
            module = ".".join(Path(path).resolve().relative_to(root).with_suffix("").parts)
        return cls(module, function, *_gather(root, module))

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> "UserCode":
        return cls(**json.loads(text))

    def load(self) -> Callable[..., Any]:
        return _load(self.to_json())


@functools.cache
def _load(text: str) -> Callable[..., Any]:
    code = UserCode.from_json(text)
    if code.sources:
        root = Path(tempfile.mkdtemp(prefix="imagenorm-code-"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for name, source in code.sources.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(source, encoding="utf-8")
            # An earlier run in this process may have imported an earlier version.
            parts = name.removesuffix(".py").split("/")
            for length in range(1, len(parts) + 1):
                sys.modules.pop(".".join(parts[:length]), None)
        sys.path.insert(0, str(root))
    try:
        module = importlib.import_module(code.module)
    except ImportError as error:
        raise ImagenormError(f"{code.module}: cannot be imported ({error}). Install what it needs.") from None
    if not callable(getattr(module, code.function, None)):
        raise ImagenormError(f"{code.module}: has no function {code.function!r}. Name it as FILE.py:FUNCTION.")
    return getattr(module, code.function)


def _origin(module: str, reference: str) -> str:
    for root in ["", *sys.path]:
        # Copies that `_load` made are not the user's files.
        found = None if "imagenorm-code-" in root or not module else _module_file(Path(root), module)
        if found:
            return str(found)
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not spec.origin:
        raise ImagenormError(
            f"{reference}: no such module can be found. Give FILE.py:FUNCTION or package.module.function."
        )
    return spec.origin


def _is_installed(path: str) -> bool:
    homes = [*(sysconfig.get_path(kind) for kind in ("purelib", "platlib", "stdlib")), os.path.dirname(__file__)]
    return any(Path(path).resolve().is_relative_to(Path(home).resolve()) for home in homes)


def _module_file(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((file for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if file.is_file()), None)


def _gather(root: Path, entry: str) -> tuple[dict[str, str], list[str]]:
    sources: dict[str, str] = {}
    imported, local, waiting = set(), set(), [entry]
    while waiting:
        module = waiting.pop()
        top = module.split(".")[0]
        imported.add(top)
        if "." in module:
            waiting.append(module.rpartition(".")[0])
        file = _module_file(root, module) if top and top != "imagenorm" else None
        if file is None or file.relative_to(root).as_posix() in sources:
            continue
        local.add(top)
        try:
            source = importlib.util.decode_source(file.read_bytes())
            tree = ast.parse(source)
        except (SyntaxError, ValueError) as error:
            raise ImagenormError(f"{file}: is not valid Python: {error}.") from None
        sources[file.relative_to(root).as_posix()] = source
        package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else []
                base += [node.module] if node.module else []
                waiting += [".".join([*base, alias.name]) for alias in node.names]
    return sources, sorted(imported - local - set(sys.stdlib_module_names) - {""})
