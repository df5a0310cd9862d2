"""Finds how one image is decoded and normalized in a run, an export, a saved normalizer or a published recipe."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import Any

from imagenorm import files
from imagenorm.config import IMAGE
from imagenorm.config.recipes.reading import holds_recipe, names_the_hub, pretrained
from imagenorm.core import conditions, storage
from imagenorm.core.options import Image
from imagenorm.data import fitted_features, normalizer_files
from imagenorm.data.fitted_features import USE_THE_GRAPH, FittedFeatures
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.export import versions
from imagenorm.export.description import FILE_NAME, Description
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.plan import FeaturePlan
from imagenorm.steps.chain import refuse_if_unservable
from imagenorm.steps.normalize import Normalize


class Inexpressible(ImagenormError):
    """The error for preprocessing that is sound, but that cannot be reproduced outside its graph."""


@dataclasses.dataclass(frozen=True)
class Origin:
    """The transform graph or the export that an image's steps were read from, and the image's names in it."""

    folder: str  # The one that holds the description.
    description: Description
    key: str
    output: str


@dataclasses.dataclass(frozen=True)
class ImageSteps:
    """One feature's way from a file to a model's input."""

    fitted: Fitted | None  # None if it is only decoded.
    image: Image | None  # None for a normalizer that was fitted on arrays.
    origin: Origin | None = None

    @classmethod
    def find(cls, path: str, feature: str | None = None) -> "ImageSteps":
        """Reads the steps at a path. `feature` chooses among several images."""
        if not names_the_hub(path):
            path = versions.newest(path) or path
            if folder := _folder_with(FILE_NAME, path):
                return _from_description(folder, feature)
            if _is_result(path):
                return cls.of_normalizer(normalizer_files.read_as(FittedFeatures, path), feature)
            _check_may_be_recipe(path)
        choose_feature({IMAGE: None}, feature)
        return cls.of_recipe(*pretrained(path))

    @classmethod
    def of_normalizer(cls, normalizer: FittedFeatures, feature: str | None) -> "ImageSteps":
        _check_is_whole(normalizer)
        return cls.of_fitted(normalizer.select(feature))

    @classmethod
    def of_fitted(cls, fitted: Fitted) -> "ImageSteps":
        """Takes the decoding from the statistics, which record it if they were measured on files."""
        statistics = fitted.statistics
        if statistics is None or not (options := conditions.to_options(statistics.conditions)):
            return cls(fitted, image=None)
        options |= {"dtype": statistics.dtype, "nodata": fitted.feature.spec.nodata}
        image = Image(**options, channels=statistics.shape[-1] if statistics.shape else None)
        return cls(fitted, image.replace(masked=True) if fitted.feature.masked and not image.has_mask else image)

    @classmethod
    def of_recipe(cls, image: Image, normalize: Normalize) -> "ImageSteps":
        return cls(Fitted.of(FeaturePlan.lone((IMAGE,), normalize, image.pixel_layout), {}), image)

    def served(self) -> Fitted:
        """Returns what the served graph does to the decoded pixels, or raises if that needs another image."""
        if self.fitted is None or (self.origin and self.origin.description.model_normalizes):
            assert self.image is not None
            return self.of_recipe(self.image, Normalize(mean=(0,), std=(1,), fill=math.nan)).served()
        feature = self.fitted.feature
        others = [path[-1] for path in (feature.mask, feature.source) if path and path != feature.path]
        if others and not self.fitted.is_fixed:
            raise Inexpressible(
                f"{feature.name}: each image's statistics need its {others[0]!r} too, and only one image is taken "
                f"here. Use nodata to leave out a background, or {USE_THE_GRAPH}."
            )
        refuse_if_unservable(feature.name, feature.spec)
        return self.fitted


def holds_steps(path: str) -> bool:
    """Tells whether a path is something that `ImageSteps.find` reads, as opposed to a source of images."""
    if names_the_hub(path):
        return True
    if files.is_folder(path):
        return _is_result(versions.newest(path) or path) or holds_recipe(path)
    return path.lower().endswith(".json")


def _is_result(path: str) -> bool:
    """Tells whether a path is a run's output, a transform graph, an export or a saved normalizer."""
    if files.is_folder(path):
        signs = (fitted_features.FILE_NAME, "transform_fn", *filter(None, normalizer_files.FOLDERS))
        return any(files.exists(os.path.join(path, name)) for name in (files.OUTPUT_MARKER, *signs))
    if not files.is_file(path):
        return False
    keys = json_keys(path)
    return not keys or any(kind.key in keys for kind in storage.Document)


def _check_may_be_recipe(path: str) -> None:
    if not files.exists(path) and files.is_folder(path.partition("/")[0] or "/"):  # So it is no name on the hub.
        raise ImagenormError(f"{path}: there is no such file or folder. Check the path.")
    if files.is_folder(path) and not holds_recipe(path):
        raise ImagenormError(
            f"{path}: holds no preprocessing. Give a run's output, an exported model, a saved normalizer, or a "
            "pretrained model's config file."
        )


def json_keys(path: str) -> set[str]:
    """Returns the keys of a JSON object in a file. Loading a file that has none will name its damage."""
    try:
        return set(json.loads(files.read_text(path)))
    except (ImagenormError, json.JSONDecodeError, TypeError, RecursionError):
        return set()


def choose_feature(features: Mapping[str, Any], name: str | None) -> str:
    if name is None and len(features) > 1:
        raise ImagenormError(f"There are several features: {', '.join(features)}. Choose one with --feature.")
    if name is not None and name not in features:
        raise ImagenormError(f"There is no feature {name!r}. {suggestion(name, features)}")
    return name or next(iter(features))


def _folder_with(name: str, path: str) -> str | None:
    folders = (os.path.join(path, folder) for folder in normalizer_files.FOLDERS) if files.is_folder(path) else ()
    return next((folder for folder in folders if files.exists(os.path.join(folder, name))), None)


def _check_is_whole(normalizer: FittedFeatures) -> None:
    for name in normalizer.lacks.steps:
        raise Inexpressible(
            f"{name}: an export cannot express what preprocessing_fn does besides decoding and normalizing once. "
            f"Say it as a chain of steps, or {USE_THE_GRAPH}."
        )


def _from_description(folder: str, feature: str | None) -> ImageSteps:
    description, saved = Description.load(folder), None
    if _folder_with(fitted_features.FILE_NAME, folder):
        _check_is_whole(saved := normalizer_files.read_as(FittedFeatures, folder))
    outputs = {
        name: description.fitted(name, saved)
        for name, keys in description.needs.items()
        if set(keys) & set(description.images) and name in (*description.direct, *description.fitted_as)
    }
    inputs = {name: outputs[name] for name in description.inputs if name in outputs}
    if not inputs or (description.fitted_as and not saved):
        raise Inexpressible(
            f"{os.path.dirname(folder)}: its model's images do not go through imagenorm's `normalize`, so there is no "
            "normalization to export. For the data's own mean and std, give the run's statistics.json."
        )
    if feature is None:
        output = IMAGE if IMAGE in inputs else choose_feature(inputs, None)
    elif saved and feature not in outputs:  # An export's normalizer may have features that it does not serve.
        fitted = saved.select(feature)
        output = next((name for name in outputs if outputs[name] is fitted), "")
        if not output:
            return ImageSteps(fitted, image=None)
    else:
        output = choose_feature(outputs, feature)
    keys = [key for key in description.needs[output] if key in description.images]
    key = output if output in keys else keys[0]
    return ImageSteps(outputs[output], description.with_spacing(key), Origin(folder, description, key, output))
