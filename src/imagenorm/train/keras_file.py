"""Saves the trained Keras model inside its export, and starts a later training from the weights in that file."""

import collections
import contextlib
import json
import logging
import os
import tempfile
import warnings
import zipfile
from collections.abc import Iterator

import keras

from imagenorm import files
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.export.description import EXTRA, Description
from imagenorm.export.versions import KERAS_FILE

_SHAPES = "weight_shapes.json"  # In the archive. Keras would load some of a deeper model's layers without a word.
_REMEDY = "Run once without train.warm_start."
_log = logging.getLogger("imagenorm")


def save(model: keras.Model, export: str) -> None:
    """Adds the uncompiled model to an export, or warns if Keras cannot save it."""
    with tempfile.TemporaryDirectory() as scratch, _uncompiled(model):
        path = os.path.join(scratch, "model.keras")
        try:
            model.save(path)
        except OSError:
            raise
        except Exception as error:  # A fault in the user's `get_config` must not cost a finished training.
            warnings.warn(
                f"The results hold no model.keras, since Keras cannot save the model ({_first_words(error)}). "
                "Give each of your own layers a `get_config`. The SavedModel is not affected.",
                ImagenormWarning,
                stacklevel=2,
            )
            return
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(_SHAPES, json.dumps(_shapes(model)))
        files.write(os.path.join(export, KERAS_FILE), files.read_bytes(path))


def warm_start(model: keras.Model, description: Description, version: str) -> None:
    """Gives the model the weights of a pushed version, and raises unless they have the same meaning and shapes."""
    source, last = os.path.join(version, KERAS_FILE), Description.load(os.path.join(version, EXTRA))
    for field in ("task", "targets", "inputs", "classes"):
        if (old := getattr(last, field)) != (new := getattr(description, field)):
            if field == "classes" and set(old) != set(new):
                old, new = ([name for name in these if name not in those] for these, those in ((old, new), (new, old)))
                field = "classes that only one of them has"
            raise ImagenormError(
                f"train.warm_start: {version} and this run differ in the {field}: {old!s:.200} there, {new!s:.200} "
                f"here. {_REMEDY}"
            )
    if not files.exists(source):
        raise ImagenormError(f"train.warm_start: {version} holds no {KERAS_FILE}. {_REMEDY}")
    with tempfile.TemporaryDirectory() as scratch, _uncompiled(model):
        path = os.path.join(scratch, "model.keras")
        files.write(path, files.read_bytes(source))  # It may lie in a bucket.
        try:
            with zipfile.ZipFile(path) as archive:
                old, new = map(collections.Counter, (json.loads(archive.read(_SHAPES)), _shapes(model)))
            if old == new:
                model.load_weights(path)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise ImagenormError(
                f"train.warm_start: {source} is damaged, or has other layers ({_first_words(error)}). {_REMEDY}"
            ) from None
    if old != new:
        there, here = (", ".join(shapes) or "none" for shapes in (old - new, new - old))
        raise ImagenormError(
            f"train.warm_start: {version} has weights of other shapes: {there:.200} there, {here:.200} here. "
            f"The model or the size of its input has changed. {_REMEDY}"
        )
    _log.info("  starting from the weights of %s", version)


def _shapes(model: keras.Model) -> list[str]:
    return [str(tuple(weight.shape)) for weight in model.weights]


def _first_words(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


@contextlib.contextmanager
def _uncompiled(model: keras.Model) -> Iterator[None]:
    """Hides the loss, which would not load without imagenorm, and the optimizer, which triples the file's size."""
    before = model.compiled, getattr(model, "optimizer", None)
    model.compiled, model.optimizer = False, None
    try:
        yield
    finally:
        model.compiled, model.optimizer = before
