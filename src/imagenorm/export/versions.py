"""Finds and adds model versions, which are numbered folders as in TensorFlow Serving."""

import contextlib
import os
from collections.abc import Iterator

from imagenorm import files
from imagenorm.errors import ImagenormError
from imagenorm.files import tree

# What a version that a run pushed holds beside its SavedModel.
KERAS_FILE, LOGS = "assets.extra/model.keras", "assets.extra/tensorboard"


def _numbers(base: str) -> list[int]:
    names = [name for name, is_folder in files.list_folder(base) if is_folder] if files.is_folder(base) else []
    return sorted(int(name) for name in names if name.isascii() and name.isdigit())


def newest_first(base: str) -> Iterator[str]:
    folders = (os.path.join(base, str(number)) for number in reversed(_numbers(base)))
    return (folder for folder in folders if files.exists(os.path.join(folder, "saved_model.pb")))


def newest(base: str) -> str | None:
    return next(newest_first(base), None)


def is_copy(version: str, model: str) -> bool:
    """Tells whether a pushed version is a copy of an export, by the SavedModels' fingerprints."""
    pushed, exported = (os.path.join(folder, "fingerprint.pb") for folder in (version, model))
    return files.exists(pushed) and files.read_bytes(pushed) == files.read_bytes(exported)


def find_models(path: str) -> Iterator[str]:
    """Yields the models in a run's output folder, a folder of versions, or one version, the newest first."""
    if files.exists(os.path.join(path, "saved_model.pb")):
        yield path
    else:
        yield from newest_first(path if newest(path) else os.path.join(path, "serving_model"))


def find_model(path: str) -> str:
    """Returns the first of `find_models`, and raises if there is none."""
    model = next(find_models(path), None)
    if model is None:
        raise ImagenormError(f"{path}: holds no model. Give the output folder of `imagenorm run`, or an export.")
    return model


@contextlib.contextmanager
def next_version(base: str) -> Iterator[tuple[str, str]]:
    """Yields a scratch folder to write in, and the version's folder, where it appears whole when the block ends."""
    files.make_folder(base)
    final = os.path.join(base, str(max(_numbers(base), default=0) + 1))
    with tree.replacing_folder(final, must_be_new=True) as scratch:
        yield scratch, final
