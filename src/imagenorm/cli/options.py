"""From a source and flags to a `Config`."""

import argparse
from typing import Any

from imagenorm import files
from imagenorm.config import IMAGE, SPAN, Config, Feature, load_config
from imagenorm.errors import ImagenormError
from imagenorm.spec import Image, Normalize

_NORMALIZE_FLAGS = ("per", "max_accumulator_bytes")


def is_config(source: str) -> bool:
    return source.lower().endswith((".yaml", ".yml"))


def config_for(source: str, options: argparse.Namespace) -> Config:
    """Flags override the config, for every feature."""

    def flags(names: Any) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(options, name, None)) not in (None, False)}

    config = load_config(source) if is_config(source) else Config(data=source)
    image, normalize = flags(Image.model_fields.keys()), flags(_NORMALIZE_FLAGS)

    def overridden(feature: Feature) -> dict[str, Any]:
        changes = {"image": feature.image.replace(**image)} if image else {}
        return changes | ({"normalize": (feature.normalize or Normalize()).replace(**normalize)} if normalize else {})

    changes = flags(["skip_bad", "max_bad_share"])
    key = getattr(options, "key", None)
    if config.features:
        if key:
            raise ImagenormError("--key cannot tell which of the config's features it is for. Set `source` there.")
        changes["features"] = {
            name: feature.replace(**overridden(feature)) for name, feature in config.features.items()
        }
    elif key:
        feature = config.feature(IMAGE).replace(source=key, **overridden(config.feature(IMAGE)))
        kept = {name: value for name, value in config.given().items() if name not in ("image", "normalize")}
        config = Config(**kept, features={IMAGE: feature}) if "features" not in kept else config
    else:
        changes |= overridden(config.feature(IMAGE))
    return config.replace(**changes)


def check_exists(location: str) -> None:
    """The commonest mistake should not wait for TensorFlow to load."""
    is_pattern = SPAN in location or any(sign in location for sign in "*?[")
    if not (files.is_uri(location) or is_pattern or files.exists(location)):
        raise ImagenormError(f"{location}: there is no such file or folder. Check the path.")
