"""Expands the config key `pretrained`: its recipe fills `image` and `normalize`, and explicit keys override it."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from imagenorm.config.recipes.reading import pretrained
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.steps.normalize import Normalize

_CROP = ("crop_ratio", "crop_rounding")
_GEOMETRY = ("size", "resize", *_CROP)


def expand_recipe(options: Mapping[str, Any], main_feature: str) -> dict[str, Any]:
    """Returns the options with the recipe written out in place of its name, so that no later step needs the hub."""
    options = dict(options)
    name = options.pop("pretrained")
    if not isinstance(name, str | os.PathLike):
        raise ImagenormError(f"pretrained should be a name on the hub, a folder or a file, but is {name!r:.80}.")
    if options.get("preprocessing_fn"):
        raise ImagenormError(
            "pretrained fills `image` and `normalize`, which a preprocessing_fn replaces. Drop the key, and call "
            "imagenorm.pretrained in that function."
        )
    if not options.get("features"):
        return _fill_feature(options, *pretrained(name))
    features = {key: _as_dict("features", value) for key, value in _as_dict("features", options["features"]).items()}
    main = next(iter(features)) if len(features) == 1 else main_feature
    if main not in features:
        raise ImagenormError(f"pretrained cannot tell which feature it is for. Call that one {main_feature!r}.")
    features[main] = _fill_feature(features[main], *pretrained(name))
    geometry = {key: value for key, value in features[main]["image"].items() if key in _GEOMETRY}
    for key in features.keys() - {main}:  # A mask must be cropped as its image is.
        features[key]["image"] = _override_image(geometry, _as_dict("image", features[key].get("image")))
    return options | {"features": features}


def _fill_feature(options: dict[str, Any], image: Image, normalize: Normalize) -> dict[str, Any]:
    """Returns one feature's options, with the recipe's `image` and `normalize` filling in what the user left out."""
    user_image, overrides = _as_dict("image", options.get("image")), _as_dict("normalize", options.get("normalize"))
    recipe = {key: value for key, value in image.given().items() if not (key == "depth" and user_image.get("dtype"))}
    options = options | {"image": _override_image(recipe, user_image)}
    if options.get("normalize", True) is None:
        return options
    if {"mean", "std"} <= set(overrides):
        return options | {"normalize": overrides}
    Normalize(**{key: value for key, value in overrides.items() if key not in ("mean", "std")})  # Raises on a typo.
    try:
        Normalize(**normalize.given() | overrides)
    except ImagenormError:
        if {"mean", "std"} & set(overrides):
            raise
        warnings.warn(
            f"pretrained: its mean and std are not used, since `normalize` asks for measured ones ({overrides}).",
            ImagenormWarning,
            stacklevel=2,
        )
        return options
    dtype = Image(**options["image"]).pixel_dtype
    if dtype not in ("uint8", "uint16"):
        raise ImagenormError(
            f"pretrained gives a mean and std for pixels of 0 to 255, and {dtype} pixels could be on any scale. "
            "Give `mean` and `std` under `normalize`, in the pixels' units."
        )
    step = 257 if dtype == "uint16" else 1  # 65,535 / 255
    scaled = {key: [value * step for value in values] for key, values in normalize.given().items()}
    return options | {"normalize": scaled | overrides}


def _override_image(recipe: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    stops_cropping = overrides.get("resize", "crop") != "crop" or not overrides.get("crop_ratio", True)
    return {key: value for key, value in recipe.items() if not (stops_cropping and key in _CROP)} | overrides


def _as_dict(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, Image | Normalize):
        return {key: getattr(value, key) for key in value.model_fields_set}
    if not isinstance(value, Mapping | None):
        raise ImagenormError(f"with pretrained, {name} should hold keys and values, but is {value!r:.80}.")
    return dict(value or {})
