"""Translates the steps in a timm or transformers config into an `Image` and a `Normalize`."""

import logging
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

import pydantic
from pydantic import PositiveFloat, PositiveInt

from imagenorm.core.options import Image
from imagenorm.core.spec import Spec
from imagenorm.errors import ImagenormError
from imagenorm.steps.normalize import Normalize

PILLOW_FILTERS = {"nearest": 0, "bilinear": 2, "bicubic": 3}
_WHITE = 255
_CONVNEXT_STRETCHES_FROM = 384
_log = logging.getLogger("imagenorm")

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_CROPS = {"default_to_square": False, "do_center_crop": True}
_CLIP = _CROPS | {
    "resample": 3,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# Where each processor's defaults differ from `_Processor`'s. Others may take steps that their files do not list.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "Beit": {"resample": 3},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConvNext": {"resample": 3, "default_to_square": False, "size": 384, "crop_pct": 0.875},
    "DeiT": {"resample": 3, "size": 256, "do_center_crop": True},
    "MobileNetV1": _CROPS | {"size": 256},
    "MobileNetV2": _CROPS | {"size": 256},
    "Segformer": _IMAGENET | {"size": 512},
    "Siglip": {"resample": 3, "default_to_square": False, "size": {"height": 224, "width": 224}},
    "ViT": {},
}
# These leave the pixels of the image alone.
_ABOUT_LABELS = ("do_reduce_labels", "do_convert_annotations")


class _Published(Spec):
    model_config = pydantic.ConfigDict(extra="ignore")


class _Timm(_Published):
    input_size: tuple[PositiveInt, PositiveInt, PositiveInt]
    interpolation: str = "bicubic"
    crop_pct: PositiveFloat = 0.875
    crop_mode: str = "center"
    mean: tuple[float, ...] = _IMAGENET["image_mean"]
    std: tuple[float, ...] = _IMAGENET["image_std"]


_Numbers = Annotated[tuple[float, ...], pydantic.BeforeValidator(lambda x: [x] if isinstance(x, int | float) else x)]
_Sides = Annotated[dict[str, PositiveInt], pydantic.BeforeValidator(lambda sides: _drop_nulls(sides))]


class _Processor(_Published):
    do_resize: bool = True
    size: PositiveInt | tuple[PositiveInt, PositiveInt] | _Sides = 224
    default_to_square: bool = True
    resample: int = 2
    crop_pct: PositiveFloat | None = None
    do_center_crop: bool = False
    crop_size: PositiveInt | tuple[PositiveInt, PositiveInt] | _Sides = 224
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / _WHITE
    do_normalize: bool = True
    image_mean: _Numbers = (0.5,)
    image_std: _Numbers = (0.5,)
    do_convert_rgb: bool = True


def is_timm(document: Mapping[str, Any]) -> bool:
    return "pretrained_cfg" in document or {"input_size", "mean"} <= set(document)


def is_processor(document: Mapping[str, Any]) -> bool:
    return bool({"image_processor_type", "feature_extractor_type", "image_mean", "do_resize"} & set(document))


def from_timm(document: Mapping[str, Any]) -> tuple[Image, Normalize]:
    """Returns the `Image` and `Normalize` that do what `timm.data.create_transform` does for evaluation."""
    stated = _drop_nulls(document.get("pretrained_cfg", document))
    if not isinstance(stated, Mapping):
        raise ImagenormError("pretrained_cfg should hold keys and values.")
    recipe = _Timm(**stated)
    channels, *size = recipe.input_size
    if recipe.interpolation not in PILLOW_FILTERS:
        raise _unsupported(f"interpolation={recipe.interpolation!r}")
    if recipe.crop_pct > 1:
        raise _unsupported(f"crop_pct={recipe.crop_pct}, which pads")
    if recipe.crop_mode != "center" and (recipe.crop_mode, recipe.crop_pct) != ("squash", 1):
        raise _unsupported(f"crop_mode={recipe.crop_mode!r} with crop_pct={recipe.crop_pct}")
    options: dict[str, Any] = {"size": size, "channels": channels, "depth": 8, "interpolation": recipe.interpolation}
    options |= {"crop_ratio": recipe.crop_pct} if recipe.crop_mode == "center" else {}
    return Image(**options), _normalize(recipe.mean, recipe.std, _WHITE)


def from_processor(document: Mapping[str, Any]) -> tuple[Image, Normalize]:
    """Returns the `Image` and `Normalize` that do what a transformers image processor does."""
    stated = _drop_nulls(document)
    for key, value in stated.items():
        if key.startswith("do_") and value and key not in (*_Processor.model_fields, *_ABOUT_LABELS):
            raise _unsupported(key)
    kind = _kind(stated)
    recipe = _Processor(**{**_PROCESSORS.get(kind, {}), **stated})
    geometry = _geometry(recipe, kind)
    if kind not in _PROCESSORS:
        raise _unsupported(f"the {kind} image processor, whose steps its file need not list")
    mean, std = (recipe.image_mean, recipe.image_std) if recipe.do_normalize else ((0.0,), (1.0,))
    normalize = _normalize(mean, std, 1 / recipe.rescale_factor if recipe.do_rescale else 1)
    return Image(channels=3 if recipe.do_convert_rgb else len(mean), depth=8, **geometry), normalize


def _kind(stated: Mapping[str, Any]) -> str:
    """Returns the image processor's family, such as "ViT", which is inferred if the recipe names none."""
    name = stated.get("image_processor_type") or stated.get("feature_extractor_type")
    if name:
        return re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(name))
    if stated.get("do_center_crop") and not isinstance(stated.get("size"), Mapping):
        raise ImagenormError(
            "size could be the shorter side or both sides, and no image_processor_type tells which. Add that key."
        )
    kind = "ConvNext" if "crop_pct" in stated else "ViT"
    _log.info("The recipe names no image processor, so what it leaves out is taken from %s's.", kind)
    return kind


def _geometry(recipe: _Processor, kind: str) -> dict[str, Any]:
    """Returns the `Image` options that resize and crop as the processor does, or raises if none can."""
    crop = _size("crop_size", recipe.crop_size) if recipe.do_center_crop else None
    if not recipe.do_resize:
        if crop:
            raise _unsupported("do_center_crop without do_resize")
        return {}
    size = _size("size", recipe.size, square=recipe.default_to_square)
    filters = {number: name for name, number in PILLOW_FILTERS.items()}
    if recipe.resample not in filters:
        raise _unsupported(f"resample={recipe.resample}")
    if kind == "ConvNext" and isinstance(size, int) and recipe.crop_pct and not crop:
        crop = (size, size)
        size = crop if size >= _CONVNEXT_STRETCHES_FROM else int(size / recipe.crop_pct)
    geometry = {"size": crop or size, "interpolation": filters[recipe.resample]}
    if isinstance(size, tuple):
        if crop not in (None, size):
            raise _unsupported(f"do_center_crop to {crop} after a stretch to {size}")
        return geometry
    if not isinstance(crop, tuple):
        raise _unsupported("shortest_edge without do_center_crop, which gives images of many sizes")
    if crop[0] != crop[1] or crop[0] > size:
        raise _unsupported(f"do_center_crop to {crop} after resizing the shorter side to {size}")
    ratio = crop[0] / size
    # `size_before_crop` divides by the ratio and rounds down, which must give `size` again.
    ratio = ratio if math.floor(crop[0] / ratio) == size else math.nextafter(ratio, 0)
    return geometry | {"crop_ratio": ratio, "crop_rounding": "down"}


def _size(key: str, size: int | tuple[int, int] | dict[str, int], *, square: bool = True) -> int | tuple[int, int]:
    """Returns a processor's size as a height and a width, or as the shorter side alone."""
    if not isinstance(size, dict):
        return (size, size) if square and isinstance(size, int) else size
    if set(size) == {"height", "width"}:
        return size["height"], size["width"]
    if set(size) != {"shortest_edge"}:
        raise _unsupported(f"a {key} of {' and '.join(size)}")
    return size["shortest_edge"]


def _normalize(mean: tuple[float, ...], std: tuple[float, ...], white: float) -> Normalize:
    """Returns a `Normalize` with the published mean and std, scaled from 0 to 1 into the pixels' own units."""
    return Normalize(mean=tuple(round(x * white, 10) for x in mean), std=tuple(round(x * white, 10) for x in std))


def _drop_nulls(options: Any) -> Any:
    """Returns the options without their nulls, since a null means the default."""
    return {key: x for key, x in options.items() if x is not None} if isinstance(options, Mapping) else options


def _unsupported(step: str) -> ImagenormError:
    return ImagenormError(
        f"the recipe has a step that cannot be expressed: {step}. Write the nearest `image` and `normalize` yourself, "
        "or a preprocessing_fn."
    )
