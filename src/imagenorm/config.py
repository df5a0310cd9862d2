"""The pipeline's configuration, and its YAML form (docs/config.md)."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

import pydantic
import yaml
from pydantic import Field, PositiveFloat, PositiveInt

from imagenorm import files
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.spec import Image, Normalize, Spec

IMAGE, TARGET, MASK, LABEL, SOURCE = "image", "target", "mask", "label", "source"
SPAN = "{SPAN}"


def default_target(features: list[str], *, has_labels: bool) -> str:
    """A paired target, the label, or a mask; failing those the image itself, which makes an autoencoder."""
    return TARGET if TARGET in features else LABEL if has_labels else MASK if MASK in features else features[0]


class Feature(Spec):
    """One image of each example."""

    source: str | None = None
    image: Image = Image()
    normalize: Normalize | None = Normalize()

    def stored_as(self) -> Image:
        """The Image, with the layout and nodata value that `normalize` may hold for it."""
        shared = {name: getattr(self.normalize, name, None) for name in ("layout", "nodata")}
        return self.image.replace(
            **{k: v for k, v in shared.items() if v is not None and getattr(self.image, k) is None}
        )

    def normalization(self, image: Image) -> Normalize | None:
        """What to apply to the pixels that `image` decodes."""
        if self.normalize is None:
            return None
        nodata = {} if image.nodata is None else {"nodata": image.nodata}
        return self.normalize.replace(layout=image.pixel_layout, **nodata)


class Train(Spec):
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 0.002
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    model: str | None = None


class Evaluate(Spec):
    min_accuracy: Annotated[float, Field(ge=0, le=1)] = 0.0
    max_error: PositiveFloat | None = None


class Drift(Spec):
    threshold: PositiveFloat = 0.25
    block: bool = False
    reference: str | None = None


class Kubeflow(Spec):
    cpu: PositiveFloat = 2
    memory_gb: PositiveFloat = 8
    pipeline_root: str | None = None
    packages: tuple[str, ...] = ()
    volume: Annotated[str, Field(pattern=r"^[a-z0-9.-]+:/.*$")] | None = None


class Data(Spec):
    """Where examples are, and how to read them."""

    data: str
    image: Image | None = None
    normalize: Normalize | None = None
    features: dict[str, Feature] = Field(default_factory=dict)
    label: str | None = None
    target: str | None = None
    eval_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    spans: PositiveInt = 1
    skip_bad: bool = False
    max_bad_share: Annotated[float, Field(ge=0, le=1)] = 0.5

    @pydantic.field_validator("data", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @pydantic.field_validator("features", mode="before")
    @classmethod
    def _bare_names(cls, value: Any) -> Any:
        return {name: item or {} for name, item in value.items()} if isinstance(value, Mapping) else value

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Data":
        if self.features and {"image", "normalize"} & self.model_fields_set:
            raise ValueError(
                "image and normalize are short for a lone feature. With features, put them under each one."
            )
        for name in self.features:
            if name in (LABEL, SOURCE) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
                raise ValueError(
                    f"features: {name!r} cannot name a feature. "
                    f"Use letters, digits and _, but not {LABEL!r} or {SOURCE!r}."
                )
        for name, feature in self.described().items():
            feature.stored_as()
            for option in ("like", "mask"):
                other = getattr(feature.normalize, option, None)
                if self.features and other is not None and other not in self.features:
                    raise ValueError(
                        f"features: {name}: {option} names no feature: {other!r}. "
                        f"{suggestion(str(other), self.features)}"
                    )
        if self.features and self.target not in (None, LABEL, *self.features):
            raise ValueError(
                f"target names no feature: {self.target!r}. {suggestion(self.target or '', [LABEL, *self.features])}"
            )
        return self

    def described(self) -> dict[str, Feature]:
        return self.features or {IMAGE: self.feature(IMAGE)}

    def feature(self, name: str) -> Feature:
        """A feature's options, with defaults for one that was found in the data."""
        feature = self.features.get(name)
        if feature is None:
            given = {key: getattr(self, key) for key in ("image", "normalize") if key in self.model_fields_set}
            feature = Feature(**{key: value for key, value in given.items() if value is not None or key == "normalize"})
            if name != IMAGE:  # It must stay aligned with the image, but has its own channels and units.
                shared = ("size", "resize", "exif", "max_pixels")
                feature = Feature(image=Image(**{k: v for k, v in feature.image.given().items() if k in shared}))
        if name == MASK or any(getattr(other.normalize, "mask", None) == name for other in self.features.values()):
            image = Image(**{"interpolation": "nearest", **feature.image.given()})
            feature = feature.replace(
                image=image, normalize=feature.normalize if "normalize" in feature.model_fields_set else None
            )
        return feature

    def for_ingestion(self) -> "Data":
        """Without what only later steps read, so that a change of method does not ingest the data again."""
        options = {key: value for key, value in self.given().items() if key in Data.model_fields and key != "normalize"}
        if not self.features:
            return Data(**{**options, "image": self.feature(IMAGE).stored_as()})
        masks = {
            name: Normalize(mask=getattr(feature.normalize, "mask", None)) for name, feature in self.features.items()
        }
        features = {
            name: feature.replace(image=feature.stored_as(), normalize=masks[name])
            for name, feature in self.features.items()
        }
        return Data(**{**options, "features": features})


class Config(Data):
    """Everything that a run needs."""

    out: str | None = None
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")] = "imagenorm"
    preprocessing_fn: str | None = None
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    drift: Drift | None = None
    beam_pipeline_args: tuple[str, ...] = ()
    kubeflow: Kubeflow = Kubeflow()

    @pydantic.field_validator("out", mode="before")
    @classmethod
    def _out_as_text(cls, value: Any) -> Any:
        return cls._path_as_text(value)

    @pydantic.model_validator(mode="after")
    def _check_servable(self) -> "Config":
        for name, feature in self.described().items():
            if feature.normalize is not None:
                feature.normalize.refuse_if_unservable(name)
        return self


def as_config(config: "Config | Mapping[str, Any] | files.PathLike") -> Config:
    if isinstance(config, Config):
        return config
    return Config(**config) if isinstance(config, Mapping) else load_config(config)


def parse_config(text: str, name: files.PathLike, *, data: str | None = None) -> Config:
    try:
        options = _parse_yaml(text)
        if not isinstance(options, dict):
            raise ImagenormError("should hold keys and values, at least `data: FOLDER`.")
        return Config(**(options if data is None else {**options, "data": data}))
    except ImagenormError as error:
        raise ImagenormError(f"{name}: {error}") from None


def load_config(path: files.PathLike, *, data: str | None = None) -> Config:
    """Reads a YAML file. Paths in it are relative to it. `data` replaces its own."""
    text = files.read_text(path, max_bytes=_limit("IMAGENORM_MAX_CONFIG_BYTES", 1 << 20))
    config = parse_config(text, path, data=data)
    folder = os.path.dirname(files.absolute(path))

    def placed(name: str) -> str:
        return files.absolute(name.replace("\\", "/"), folder)

    def placed_code(reference: str) -> str:
        return placed(reference) if re.search(r"\.py(:|$)", reference) else reference

    changes: dict[str, Any] = {"data": data or placed(config.data)}
    if config.out:
        changes["out"] = placed(config.out)
    if config.preprocessing_fn:
        changes["preprocessing_fn"] = placed_code(config.preprocessing_fn)
    if config.train.model:
        changes["train"] = config.train.replace(model=placed_code(config.train.model))
    if config.drift and config.drift.reference:
        changes["drift"] = config.drift.replace(reference=placed(config.drift.reference))
    return config.replace(**changes)


def _limit(variable: str, default: int) -> int:
    value = os.environ.get(variable, str(default))
    if not value.isdigit():
        raise ImagenormError(f"{variable} should be a whole number, but is {value!r}.")
    return int(value)


def _parse_yaml(text: str) -> Any:
    """Every scalar stays text until the schema reads it, so `no` and `007` survive as names."""
    max_depth = _limit("IMAGENORM_MAX_CONFIG_DEPTH", 32)
    budget = 16 * len(text) + 1000  # Aliases can expand a few lines to billions of values.

    def convert(node: yaml.Node, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > max_depth:
            raise ImagenormError("its aliases expand without bound. Write the values out.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.style is None and node.value in ("", "~", "null", "Null", "NULL") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                raise ImagenormError(
                    f"line {key.start_mark.line + 1}: this key is given twice, or is not a word. Keep one."
                )
            item = convert(value, depth + 1)
            if key.value == "<<" and isinstance(item, dict):
                merged |= item
            else:
                mapping[key.value] = item
        return merged | mapping

    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):  # The composer recurses; the parser does not.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > max_depth:
                raise ImagenormError(f"is nested over the limit of {max_depth} levels. Is this the right file?")
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ImagenormError(
            f"{line}is not valid YAML: {error.problem}. Indent with spaces, and quote odd values with '."
        ) from None
    except yaml.YAMLError as error:
        raise ImagenormError(f"is not YAML text: {str(error).splitlines()[0]}.") from None
    return None if root is None else convert(root, 0)
