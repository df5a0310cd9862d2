"""The config keys that say where examples are, how to read them, and how to divide them into splits."""

import itertools
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Field, PositiveInt

from imagenorm import files
from imagenorm.config.templates import CHANNEL, SPLIT, SPLIT_NAMES, Template, is_template
from imagenorm.core.options import Image, Patch, Spacing
from imagenorm.core.spec import Spec
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.steps.chain import Chain, Normalization
from imagenorm.steps.normalize import Normalize

IMAGE, TARGET, MASK, LABEL, SOURCE = "image", "target", "mask", "label", "source"
SPAN = "{SPAN}"
PathText = Annotated[str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)]


def default_target(features: list[str], *, has_labels: bool) -> str:
    """Returns the first of a paired target, the label and a mask that exists; or else the image, for an autoencoder."""
    return TARGET if TARGET in features else LABEL if has_labels else MASK if MASK in features else features[0]


class Feature(Spec):
    """One image of each example, where there are several.

    Args:
        source: The template of its files' paths, such as "images/{split}/{id}.png", or a list of which the first that
            matches counts. Or the folder, column, array or key that holds it.
        channels: With a file for each channel, the values of `{channel}` or a manifest's columns, in order.
        image: How to decode it.
        normalize: How to normalize it; None for not at all.

    Raises:
        ImagenormError: If an option is unknown or out of range.

    Example:
        >>> target = Feature(source="clean", normalize=Normalize(like="image"))
    """

    source: str | tuple[str, ...] | None = None
    channels: tuple[str, ...] = ()
    image: Image = Image()
    normalize: Normalization | None = Normalize()

    @pydantic.field_validator("source", "channels", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            raise ValueError('YAML takes a leading brace for a set of keys. Put the template in quotes: "{id}.png".')
        return [str(item) if isinstance(item, int) else item for item in value] if isinstance(value, list) else value

    @pydantic.model_validator(mode="after")
    def _check_templates(self) -> "Feature":
        if len(set(self.channels)) < len(self.channels) or "" in self.channels:
            raise ValueError(f"channels names each channel once, but is {list(self.channels)}.")
        for template in self.templates:
            if not template.excludes and (CHANNEL in template.names) != bool(self.channels):
                raise ValueError(
                    f"{{channel}} in a template and `channels` go together, but {template.text!r} has only one of "
                    'them. Write both, as in `source: "{id}_{channel}.tif"` and `channels: [w1, w2]`.'
                )
        return self

    @property
    def source_name(self) -> str | None:
        """The folder, column, array or key that `source` names, if it is no template."""
        return self.source if isinstance(self.source, str) and not is_template(self.source) else None

    @property
    def templates(self) -> list[Template]:
        texts = (
            ()
            if self.source_name or not self.source
            else [self.source]
            if isinstance(self.source, str)
            else self.source
        )
        return [Template(text.replace("\\", "/"), self.channels) for text in texts]

    @property
    def columns(self) -> list[str]:
        """The columns that the normalization's `by` and `where` name."""
        keys = (self.normalize.by, *(self.normalize.where or ())) if self.normalize else ()
        return [str(key) for key in keys if key is not None]

    def stored_as(self) -> Image:
        """Returns the feature's `Image`, with any layout or nodata value that it lacks taken from `normalize`."""
        shared = {name: getattr(self.normalize, name, None) for name in ("layout", "nodata")}
        return self.image.replace(
            **{k: v for k, v in shared.items() if v is not None and getattr(self.image, k) is None}
        )

    def normalization(self, image: Image) -> Normalize | Chain | None:
        """Returns the normalization to apply to the pixels that `image` decodes, or None if they are not normalized."""
        if self.normalize is None:
            return None
        nodata = {} if image.nodata is None else {"nodata": image.nodata}
        return self.normalize.replace(layout=image.pixel_layout, **nodata)


class Data(Spec):
    """The part of a config that says where examples are, and how to read them."""

    eval_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    splits: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    split_by: Annotated[str, Field(min_length=1)] | None = None
    data: PathText
    image: Image | None = None
    normalize: Normalization | None = None
    features: dict[str, Feature] = Field(default_factory=dict)
    label: str | None = None
    target: str | tuple[str, ...] | None = None
    task: str | None = None
    columns: tuple[str, ...] = ()
    patch: Patch | None = None
    spans: PositiveInt = 1
    skip_bad: bool = False
    max_bad_share: Annotated[float, Field(ge=0, le=1)] = 0.5

    @pydantic.model_validator(mode="before")
    @classmethod
    def _split_template_from_data(cls, options: Any) -> Any:
        """Reads `data: photos/{label}/{id}.png` as the folder photos, and the template of its one feature."""
        path = options.get("data") if isinstance(options, Mapping) else None
        path = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        start = re.search(r"(?<![^/])[^/]*\{(?!SPAN\})[^/]*", path)
        if (
            start is None or files.exists(path) or files.exists(path[: start.end()])
        ):  # A folder may have braces in its name.
            return options
        if options.get("features"):
            raise ValueError("data holds a template, which is for a lone image. With features, give each a `source`.")
        feature = {"image": options.get("image") or {}} | {key: options[key] for key in options.keys() & {"normalize"}}
        others = {key: value for key, value in options.items() if key not in ("image", "normalize")}
        return others | {
            "data": path[: start.start()] or ".",
            "features": {IMAGE: {"source": path[start.start() :], **feature}},
        }

    @pydantic.field_validator("splits", mode="before")
    @classmethod
    def _places_by_split(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return {} if value is None else value
        by_split: dict[str, list[Any]] = {}
        for name, places in value.items():
            if str(name).lower() not in SPLIT_NAMES:
                raise ValueError(f"unknown split {name!r}. {suggestion(str(name), ['train', 'eval', 'test'])}")
            for place in places if isinstance(places, list | tuple) else [places]:
                place = os.fspath(place).replace("\\", "/") if isinstance(place, str | os.PathLike) else place
                by_split.setdefault(SPLIT_NAMES[str(name).lower()], []).append(place)
        return by_split

    @pydantic.field_validator("features", mode="before")
    @classmethod
    def _allow_bare_names(cls, value: Any) -> Any:
        return {name: item or {} for name, item in value.items()} if isinstance(value, Mapping) else value

    @pydantic.model_validator(mode="after")
    def _check_features(self) -> "Data":
        """Refuses features with a bad name, a missing template, or options that clash with other keys."""
        if self.features and {"image", "normalize"} & self.model_fields_set:
            raise ValueError(
                "image and normalize are short for a lone feature. With features, put them under each one."
            )
        if self.has_templates and (bare := [name for name, feature in self.features.items() if not feature.templates]):
            raise ValueError(f"features: {bare[0]} has no template, as the others do. Give it one as its `source`.")
        for name in self.features:
            if name in (LABEL, SOURCE) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
                raise ValueError(
                    f"features: {name!r} cannot name a feature. "
                    f"Use letters, digits and _, but not {LABEL!r} or {SOURCE!r}."
                )
        if len({feature.image.spacing for feature in self.features.values()} - {None}) > 1:
            raise ValueError("features: all lie on one grid, but they differ in `spacing`. Give it for one of them.")
        for name, feature in self.described().items():
            if feature.stored_as().size and self.patch:
                raise ValueError(f"patch cuts images at their own size, and size would resize {name}. Keep one.")
            if self.patch and feature.normalize:
                _check_for_patches(name, feature.normalize, self.has_adaptive_steps)
            for option in ("like", "mask"):
                other = getattr(feature.normalize, option, None)
                if self.features and other is not None and other not in self.features:
                    raise ValueError(
                        f"features: {name}: {option} names no feature: {other!r}. "
                        f"{suggestion(str(other), self.features)}"
                    )
        return self

    @pydantic.field_validator("columns", mode="before")
    @classmethod
    def _one_as_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or ()

    @property
    def has_templates(self) -> bool:
        return any(feature.templates for feature in self.features.values())

    @property
    def has_split_in_templates(self) -> bool:
        return any(SPLIT in template.names for feature in self.features.values() for template in feature.templates)

    @property
    def spacing(self) -> Spacing | None:
        """The spacing that any feature gives, which holds for all."""
        images = [self.image or Image(), *(feature.image for feature in self.features.values())]
        return next((image.spacing for image in images if image.spacing), None)

    @property
    def targets(self) -> tuple[str, ...]:
        """The names in `target` as a tuple, since it may name several columns."""
        return (self.target,) if isinstance(self.target, str) else self.target or ()

    @property
    def groups(self) -> list[str]:
        """The columns that put images into groups, for `by` and `where`. Examples carry them beside their label."""
        return sorted({key for feature in self.described().values() for key in feature.columns} - {LABEL})

    @property
    def has_adaptive_steps(self) -> bool:
        """Whether a step takes constants from each image, which for patches must be those of the whole image."""
        specs = (feature.normalize for feature in self.described().values() if feature.normalize)
        return any(step.is_adaptive for spec in specs for step in spec.steps)

    def described(self) -> dict[str, Feature]:
        """Returns the features that the config lists, or else the lone image feature."""
        return self.features or {IMAGE: self.feature(IMAGE)}

    def feature(self, name: str) -> Feature:
        """Returns a feature's options, with defaults for one that was found in the data."""
        feature = self.features.get(name)
        if feature is None:
            given = {key: getattr(self, key) for key in ("image", "normalize") if key in self.model_fields_set}
            feature = Feature(**{key: value for key, value in given.items() if value is not None or key == "normalize"})
            if name != IMAGE:  # It must stay aligned with the image, but has its own channels and units.
                shared = ("size", "resize", "antialias", "crop_ratio", "crop_rounding", "exif", "max_pixels")
                feature = Feature(image=Image(**{k: v for k, v in feature.image.given().items() if k in shared}))
        if self.spacing:
            feature = feature.replace(image=feature.image.replace(spacing=self.spacing))
        if self.task == "segment" and name in (self.targets or (MASK,)):
            if feature.normalize is not None and feature.normalize.given():
                raise ImagenormError(f"features: {name}: class ids are never normalized. Drop its `normalize`.")
            return feature.replace(image=Image(**{**feature.image.given(), "indices": True}), normalize=None)
        if name == MASK or any(getattr(other.normalize, "mask", None) == name for other in self.features.values()):
            image = Image(**{"interpolation": "nearest", **feature.image.given()})
            feature = feature.replace(
                image=image, normalize=feature.normalize if "normalize" in feature.model_fields_set else None
            )
        return feature

    def overridden(self, image: Mapping[str, Any], normalize: Mapping[str, Any] | list[Any]) -> Any:
        """Returns a copy with the options that flags or arguments give, applied to every described feature.

        A list of steps takes the place of a feature's normalization.
        """
        options = normalize if isinstance(normalize, Mapping) else {}

        def changes(name: str, feature: Feature) -> dict[str, Any]:
            is_left_alone = feature.normalize is None or name == MASK or name == options.get("mask")
            spec = None if is_left_alone and self.features else feature.normalize or Normalize()
            return ({"image": feature.image.replace(**image)} if image else {}) | (
                {"normalize": spec.replace(**options) if options else normalize} if spec and normalize else {}
            )

        if not self.features:
            return self.replace(**changes(IMAGE, self.feature(IMAGE)))
        return self.replace(features={name: f.replace(**changes(name, f)) for name, f in self.features.items()})

    def for_ingestion(self) -> "Data":
        """Returns a copy without the options of later steps, so that a change of method does not repeat ingestion."""
        options = {key: value for key, value in self.given().items() if key in Data.model_fields}
        if self.patch and self.has_adaptive_steps:  # Ingestion then runs them on the whole images.
            return Data(**options)
        options.pop("normalize", None)
        masks = {
            name: Normalize(
                **{key: value for key in ("mask", "by", "where") if (value := getattr(feature.normalize, key, None))}
            )
            for name, feature in self.described().items()
        }
        if not self.features:
            kept = {"normalize": masks[IMAGE]} if masks[IMAGE].given() else {}
            return Data(**{**options, "image": self.feature(IMAGE).stored_as(), **kept})
        features = {
            name: feature.replace(image=feature.stored_as(), normalize=masks[name])
            for name, feature in self.features.items()
        }
        return Data(**{**options, "features": features})


def _check_for_patches(name: str, spec: Normalize | Chain, is_any_adaptive: bool) -> None:
    """Raises if patches cannot be normalized as their whole images would be."""
    if any(step.per == "pixel" for step in spec.steps):
        raise ValueError('with patch, per="pixel" would take each piece for an image. Drop one of them.')
    if is_any_adaptive and spec.like is not None and spec.model_fields_set != {"like"}:
        raise ValueError(f"with patch, {name} borrows the statistics of each image as they are. Give `like` alone.")
    for first, later in itertools.combinations(spec.steps, 2):
        if first.over == "dataset" and first.needs and later.is_adaptive:
            raise ValueError(
                f"with patch, {later!r} measures each image before it is cut, and {first!r} is not fitted until "
                "afterwards. Change their order, or give that step its values or its reference."
            )
