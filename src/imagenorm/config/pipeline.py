"""The config keys of a whole pipeline run."""

import math
import re
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from imagenorm.config.data import IMAGE, Data, PathText
from imagenorm.config.kubeflow import Kubeflow
from imagenorm.config.recipes.filling import expand_recipe
from imagenorm.core.spec import Spec
from imagenorm.steps.chain import refuse_if_unservable

AUTO, BALANCED = "auto", "balanced"


def _flip_by_truth(value: Any) -> Any:
    return {"true": "horizontal", "false": None}.get(str(value).lower(), value)


def _amount_or_share(value: Any) -> float | str | None:
    if value is None or str(value).lower() == "null":  # On the command line it is text.
        return None
    if value == AUTO:
        return AUTO
    number = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) ?(%?)", str(value))
    if number is None:
        raise ValueError(f"should be auto, null, an amount such as 0.02 or a share such as 10%, but is {value!r}.")
    return f"{number[1]}%" if number[2] else float(number[1])


def _class_weights(value: Any) -> dict[str, float] | str | None:
    if value is None or value == BALANCED:
        return value
    try:
        weights = {str(name): float(weight) for name, weight in value.items()}
    except (AttributeError, TypeError, ValueError):
        weights = {}
    if not weights or not all(0 < weight < math.inf for weight in weights.values()):
        raise ValueError(f"should be balanced, or weights above 0 by class, as in {{cat: 5}}, but is {value!r:.80}.")
    return weights


class Train(Spec):
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 0.002
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    flip: Annotated[Literal["horizontal", "vertical", "both"] | None, BeforeValidator(_flip_by_truth)] = None
    crop: Annotated[float, Field(gt=0, le=1)] = 1.0  # The least share of each side that a random crop keeps.
    model: str | None = None
    loss: str | None = None
    ignore_index: int | None = None  # Read off the masks, unless it is given.
    patience: PositiveInt | None = None
    class_weights: Annotated[dict[str, float] | str | None, BeforeValidator(_class_weights)] = None
    warm_start: bool = False
    run_fn: str | None = None

    @pydantic.model_validator(mode="after")
    def _check_own_loop(self) -> "Train":
        keys = ("model", "loss", "learning_rate", "patience", "class_weights", "warm_start")
        unused = [f"train.{key}" for key in keys if key in self.model_fields_set and getattr(self, key)]
        if self.run_fn and unused:
            raise ValueError(
                f"{' and '.join(unused)} cannot be applied, since train.run_fn builds and trains the model itself. "
                "Do that in your function, and leave it out of the config."
            )
        return self

    @property
    def code(self) -> tuple[str | None, str]:
        """The reference to the user's training code, if there is any, and the default name of its function."""
        return (self.run_fn, "run_fn") if self.run_fn else (self.model, "build_model")


class Evaluate(Spec):
    min_accuracy: Annotated[float, Field(ge=0, le=1)] = 0.0
    max_error: PositiveFloat | None = None
    max_drop: Annotated[float | str | None, BeforeValidator(_amount_or_share)] = AUTO


class Drift(Spec):
    threshold: PositiveFloat = 0.25
    block: bool = False
    reference: str | None = None


class Config(Data):
    """Everything that a run needs.

    Args:
        **options: The keys of a config file, which the manual lists. Only `data` is required.

    Raises:
        ImagenormError: If a key is unknown, out of range, or at odds with another.

    Example:
        >>> Config(data="photos", train={"epochs": 3}).train.epochs
        3
    """

    out: PathText | None = None
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")] = "imagenorm"
    pretrained: str | None = None  # Never set: its recipe is written out in its place.
    preprocessing_fn: str | None = None
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    drift: Drift | None = None
    beam_pipeline_args: tuple[str, ...] = ()
    kubeflow: Kubeflow = Kubeflow()

    def __init__(self, **options: Any) -> None:
        super().__init__(**(options if options.get("pretrained") is None else expand_recipe(options, IMAGE)))

    @pydantic.model_validator(mode="after")
    def _check_servable(self) -> "Config":
        if self.patch and self.preprocessing_fn:
            raise ValueError("patch decides how pieces are decoded, which a preprocessing_fn would do. Keep one.")
        for name, feature in self.described().items():
            if feature.normalize is not None:
                refuse_if_unservable(name, feature.normalize)
        return self
