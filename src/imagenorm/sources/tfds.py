"""Reads the files in which TensorFlow Datasets describes its TFRecords."""

import json
import os
from typing import Any

from imagenorm import files
from imagenorm.errors import ImagenormError
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import grouped, question, some, split_in

_INFO, _FEATURES = "dataset_info.json", "features.json"


def with_splits(found: list[FoundFile], where: str) -> list[FoundFile]:
    """Gives each shard the split that its data set declares. Raises if a folder holds several data sets."""
    folders = grouped(found, lambda file: os.path.dirname(file.path))
    infos = {folder: info for folder in folders if (info := _read(os.path.join(folder, _INFO))).get("splits")}
    if len(infos) > 1 and files.is_folder(where):
        options = [(f"The data set in {folder}", [f"data: {json.dumps(folder)}"]) for folder in infos]
        raise question(where, f"holds several data sets, configs or versions ({some(infos)})", options)
    declared: dict[str, str | None] = {}
    for folder, info in infos.items():
        names = [split.get("name", "") for split in info["splits"] if isinstance(split, dict)]
        unqualified = {split_in(name)[0] for name in names if not split_in(name)[1]}
        for name in names:
            split, qualifier = split_in(name)
            shards = [file.path for file in folders[folder] if f"-{name}.tfrecord" in os.path.basename(file.path)]
            is_extra = qualifier and split in unqualified  # Such as train_extra, where there is also train.
            declared |= dict.fromkeys(shards, None if is_extra else split)
    return [
        file._replace(split=file.split or declared.get(file.path, split_in(os.path.basename(file.source))[0]))
        for file in found
    ]


def class_names(folder: str) -> dict[str, list[str]]:
    """Returns the names of the classes of each `ClassLabel` feature. They are empty where only numbers are known."""
    description = _read(os.path.join(folder, _FEATURES))
    content = description.get("featuresDict") or description.get("content")
    features = content.get("features") if isinstance(content, dict) else None
    names = {}
    for key, feature in features.items() if isinstance(features, dict) else ():
        if isinstance(feature, dict) and "classLabel" in feature:
            path = os.path.join(folder, f"{key.replace('/', '.')}.labels.txt")
            lines = files.read_text(path).split("\n") if files.exists(path) else []
            names[key] = [line.strip() for line in lines if line.strip()]
    return names


def _read(path: str) -> dict[str, Any]:
    try:
        content = json.loads(files.read_text(path)) if files.exists(path) else {}
    except json.JSONDecodeError as error:
        raise ImagenormError(f"{path}: is not JSON ({error}). Download it again, or remove it.") from None
    return content if isinstance(content, dict) else {}
