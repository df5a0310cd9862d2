"""Gets a client's answers: from its Python function, or from the files that a client in any language wrote."""

import concurrent.futures
import contextlib
import functools
import io
import json
import multiprocessing
import os
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from imagenorm import files
from imagenorm.check.diagnosis import Answer
from imagenorm.check.probes import Probe
from imagenorm.errors import ImagenormError
from imagenorm.files import destinations


def write_probes(folder: str, probes: Mapping[str, Probe]) -> dict[str, str]:
    """Writes the probes into a folder of their own, and returns their paths by name."""
    destinations.claim_folder(folder, "probes")
    paths = {name: os.path.join(folder, name + probe.suffix) for name, probe in probes.items()}
    for name, path in paths.items():
        files.write(path, probes[name].file())
    return paths


def check_probes(folder: str, probes: Mapping[str, Probe]) -> None:
    """Raises unless a folder holds the probes of this model."""
    for name, probe in probes.items():
        path = os.path.join(folder, name + probe.suffix)
        if not files.is_file(path) or files.read_bytes(path) != probe.file():
            raise ImagenormError(f"{path}: is missing, or was made for another model. Write the probes again.")


def read_answers(folder: str, probes: Mapping[str, Probe]) -> dict[str, Answer]:
    """Reads NAME.npy or NAME.json for each probe, where NAME is its file's name with or without the extension."""
    answers: dict[str, Answer] = {}
    for name, probe in probes.items():
        paths = [
            os.path.join(folder, stem + kind) for stem in (name, name + probe.suffix) for kind in (".npy", ".json")
        ]
        found = list(filter(files.is_file, paths))
        if len(found) != 1:
            problem = f"holds {'several answers' if found else 'no answer'} to {name}{probe.suffix}"
            raise ImagenormError(f"{folder}: {problem}. Write one, as {name}.npy or {name}.json.")
        try:
            is_json = found[0].endswith(".json")
            stored = (
                json.loads(files.read_text(found[0])) if is_json else np.load(io.BytesIO(files.read_bytes(found[0])))
            )
            answers[name] = np.asarray(stored, np.float64)
        except (ValueError, TypeError, EOFError, RecursionError) as error:
            raise ImagenormError(
                f"{found[0]}: is no array of numbers ({error}). Write it as .npy, or as nested lists in JSON."
            ) from None
    return answers


@contextlib.contextmanager
def running(reference: str) -> Iterator[Callable[[str], Answer]]:
    """Yields the function from a path to the answer of FILE.py[:FUNCTION].

    The client has a process of its own, since its libraries may clash with TensorFlow's, or print.
    """
    path, _, function = reference.rpartition(":") if ".py:" in reference else (reference, "", "preprocess")
    if not (path.endswith(".py") and os.path.isfile(path)):
        raise ImagenormError(f"{path}: there is no such Python file. Give CLIENT.py, or CLIENT.py:FUNCTION.")
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def answer(file: str) -> Answer:
            try:
                return process.submit(_answer, path, function, file).result()
            except concurrent.futures.BrokenExecutor:
                raise ImagenormError(f"{path}: its process died on {file}. Run it on that file to see why.") from None

        yield answer


@functools.cache
def _load(path: str, name: str) -> Any:
    os.dup2(2, 1)  # Standard output is for the verdict.
    sys.argv, sys.path[:0] = [path], [os.path.dirname(os.path.abspath(path))]
    try:
        function = runpy.run_path(path).get(name)
    except (Exception, SystemExit) as error:
        raise ImagenormError(f"{path}: cannot be loaded ({type(error).__name__}: {error}). Mend it.") from None
    if not callable(function):
        raise ImagenormError(f"{path}: has no function {name!r}. Name it as CLIENT.py:FUNCTION.")
    return function


def _answer(path: str, name: str, file: str) -> Answer:
    function = _load(path, name)
    try:
        if (result := function(file)) is None:
            return "it returns None. Return one array of numbers."
        return np.asarray(result.detach().cpu().float() if hasattr(result, "detach") else result, np.float64)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
