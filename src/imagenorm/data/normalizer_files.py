"""Finds and reads saved normalizers, and migrates those that earlier releases wrote."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from imagenorm import files
from imagenorm.core import storage
from imagenorm.core.options import Image
from imagenorm.core.structure import name_of
from imagenorm.data.fitted_features import FILE_NAME, USE_THE_GRAPH, FittedFeatures, Omissions
from imagenorm.errors import ImagenormError

if TYPE_CHECKING:
    from imagenorm.data.normalizer import Normalizer

_Saved = TypeVar("_Saved", bound=FittedFeatures)
FOLDERS = ("", "transform_graph", "assets.extra")  # Where FILE_NAME is in a graph, a run and an export.
DESCRIPTION_FILE = "imagenorm.json"  # In the same folder as FILE_NAME.


def load(path: files.PathLike) -> "Normalizer":
    """Reads a normalizer.

    Args:
        path: What `Normalizer.save` wrote, or a run's output folder, a transform graph or an exported model.

    Returns:
        The `Normalizer`.

    Raises:
        ImagenormError: If there is none at that path, if it is damaged or of a later format, or if a
            `preprocessing_fn` does more to the images than decode and normalize them.

    Example:
        >>> imagenorm.fit(images).save("normalizer.json")
        >>> norm = imagenorm.load("normalizer.json")
    """
    saved = read(path)
    if saved.lacks.steps:
        raise ImagenormError(
            f"{path}: its preprocessing_fn does more to {saved.lacks.steps[0]!r} than decode it and normalize it once, "
            f"and a Normalizer would leave the rest out. Instead, {USE_THE_GRAPH}."
        )
    return saved


def read(path: files.PathLike) -> "Normalizer":
    """Reads a normalizer as `load` does, but also one that is only part of its transform graph."""
    from imagenorm.data.normalizer import Normalizer

    return read_as(Normalizer, path)


def read_as(kind: type[_Saved], path: files.PathLike) -> _Saved:
    """Reads a saved normalizer into an instance of `kind`."""
    if files.is_folder(path):
        candidates = [os.path.join(path, folder, FILE_NAME) for folder in FOLDERS]
        existing = [place for place in candidates if files.exists(place)]
        if not existing:
            raise ImagenormError(
                f"{path}: holds no {FILE_NAME}. Give a saved normalizer, or the output folder of a run."
            )
        path = existing[0]
    normalizer = storage.read_document(path, storage.Document.NORMALIZER, kind.parse)
    description_path = os.path.join(os.path.dirname(path), DESCRIPTION_FILE)
    if os.path.basename(path) == FILE_NAME and files.exists(description_path) and not any(normalizer.lacks):
        migrate = functools.partial(_migrate_from_description, normalizer)
        return storage.read_document(description_path, storage.Document.DESCRIPTION, migrate)
    return normalizer


def read_if_present(folder: str) -> "Normalizer | None":
    """Reads the normalizer that lies directly in a folder, if there is one."""
    return read(folder) if files.exists(os.path.join(folder, FILE_NAME)) else None


def _migrate_from_description(saved: _Saved, description: Mapping[str, Any], _: Any) -> _Saved:
    """Adds what releases up to 0.2.0 recorded only in a graph's description: its masks, and what it does besides."""
    if "fitted_as" in description:
        return saved
    masked = {key for key, image in description["images"].items() if Image(**image).has_mask}
    fitted = [
        dataclasses.replace(item, feature=dataclasses.replace(item.feature, masked=True))
        if masked & set(description["needs"].get(name_of(item.feature.source), ()))
        else item
        for item in saved.fitted
    ]
    return saved.with_features(fitted, _lacks_in_format_1(saved.names(), description))


def _lacks_in_format_1(fitted: list[str], description: Mapping[str, Any]) -> Omissions:
    direct, inputs, needs = description.get("direct", ()), description["inputs"], description["needs"]
    if len(inputs) == 1 and set(fitted) == set(direct):
        return Omissions()
    changed = [name for name in inputs if name not in direct]
    images = [name for name in changed if not description["images"] or set(needs[name]) & set(description["images"])]
    chained = [name for name in fitted if name not in direct and len(fitted) > 1]
    return Omissions((*images, *chained), tuple(name for name in changed if name not in images))
