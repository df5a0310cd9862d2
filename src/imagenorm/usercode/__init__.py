"""Carries a user's function, with the local modules that it imports, to wherever a step runs.

The source travels inside the pipeline's parameters. That takes it to Beam's workers and Kubeflow's
containers, and makes every cache notice an edit. Whatever else the code loads stays where it is: `recorder` notes it
in a `ledger`, whose revision travels with the source and changes when any of it does.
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
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imagenorm.errors import ImagenormError
from imagenorm.usercode import ledger, origins
from imagenorm.usercode.recorder import Recorder, forget_modules


@dataclasses.dataclass(frozen=True)
class UserCode:
    module: str
    function: str
    sources: dict[str, str]  # By path below the import root; empty for an installed module.
    packages: list[str]  # What the sources import from elsewhere.
    installed_digest: str = ""
    revision: str = ""  # Of the modules and files that the code has loaded.

    @classmethod
    def find(cls, reference: str | Callable[..., Any], default_function: str) -> "UserCode":
        """Finds code given as "file.py", "file.py:function", "package.module.function" or a top-level function."""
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
            path = _find_module_file(module, reference)
            if origins.is_installed(path):
                digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
                return cls(
                    module,
                    function,
                    sources={},
                    packages=[module.split(".")[0]],
                    installed_digest=digest,
                    revision=ledger.revision(path, function),
                )
            root = Path(path).resolve().parents[module.count(".") + path.endswith("__init__.py")]
        else:
            if not os.path.isfile(path):
                raise ImagenormError(f"{path}: there is no such file. Give FILE.py:FUNCTION, relative to the config.")
            root = Path(path).resolve().parent
            while (root / "__init__.py").exists():
                root = root.parent
            module = ".".join(Path(path).resolve().relative_to(root).with_suffix("").parts)
        return cls(module, function, *_gather(root, module), revision=ledger.revision(path, function))

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> "UserCode":
        return cls(**json.loads(text))

    def load(self) -> Callable[..., Any]:
        """Imports the function. What it loads, now and whenever it is called, is recorded."""
        return _load(self.to_json())

    def recording(self) -> Recorder:
        """Returns a context in which the modules and files that this code loads are recorded."""
        return Recorder(self.revision, self.module, self.packages)


@functools.lru_cache(maxsize=1)  # A process has one module of each name, so one version of the code at a time.
def _load(text: str) -> Callable[..., Any]:
    """Imports the function of a `UserCode`, given as JSON, from a temporary copy of any sources that it carries."""
    code = UserCode.from_json(text)
    sys.path[:] = [folder for folder in sys.path if origins.COPY_PREFIX not in str(folder)]
    forget_modules(name.split("/")[0].removesuffix(".py") for name in code.sources)
    if code.sources:
        root = Path(tempfile.mkdtemp(prefix=origins.COPY_PREFIX))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for name, source in code.sources.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(source, encoding="utf-8")
        sys.path.insert(0, str(root))
    try:
        with code.recording():
            module = importlib.import_module(code.module)
    except ImportError as error:
        raise ImagenormError(f"{code.module}: cannot be imported ({error}). Install what it needs.") from None
    function: Any = getattr(module, code.function, None)
    if not callable(function):
        raise ImagenormError(f"{code.module}: has no function {code.function!r}. Name it as FILE.py:FUNCTION.")

    @functools.wraps(function)
    def call_and_record(*arguments: Any, **options: Any) -> Any:
        with code.recording():
            return function(*arguments, **options)

    return call_and_record


def _find_module_file(module: str, reference: str) -> str:
    for root in ["", *sys.path]:
        # Copies that `_load` made are not the user's files.
        file = None if origins.COPY_PREFIX in root or not module else _module_file(Path(root), module)
        if file:
            return str(file)
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not spec.origin:
        raise ImagenormError(
            f"{reference}: no such module can be found. Give FILE.py:FUNCTION or package.module.function."
        )
    return spec.origin


def _module_file(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((file for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if file.is_file()), None)


def _gather(root: Path, entry: str) -> tuple[dict[str, str], list[str]]:
    """Returns the source of a module and of all that it imports below `root`, and the other packages they import."""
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
