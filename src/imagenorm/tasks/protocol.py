"""The interface that every task implements. A new task is a subclass of `Task`, and a row in `table.TASKS`."""

import abc
import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from imagenorm.config import Train
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.tasks import models

Tensors = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Target:
    """The facts known about a task's target, which are stored with the model."""

    keys: list[str]  # Where it lies in a stored example.
    name: str  # What it is served as.
    classes: list[str] = dataclasses.field(default_factory=list)
    image: Image | None = None  # How to decode it, if it is an image.
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # What `Task.fit_target` learnt, as JSON values.


class EvaluatorSpec(NamedTuple):
    """The settings with which the Evaluator computes a task's metric. The default takes it from `Task.score`."""

    model: Mapping[str, str] = {"signature_name": "score_examples"}  # Fields of a tfma.ModelSpec.
    metric: Mapping[str, str] = {"class_name": "MeanRatio", "module": "imagenorm.tfx.mean_ratio"}  # A MetricConfig's.
    options: Mapping[str, Any] = {}


class Task(abc.ABC):
    """A kind of target. In its methods, `actual` is a batch's `true_targets`, and `served` is the result of `head`.

    `activation` is the model's final one, "softmax" or "sigmoid". None means that the model gives logits.
    """

    evaluator: ClassVar[EvaluatorSpec] = EvaluatorSpec()
    target_is_normalized: ClassVar[bool] = False  # If so, the export undoes that for predictions.
    has_probabilities: ClassVar[bool] = False  # Whether `head` serves "probabilities", one for each class.
    takes_class_weights: ClassVar[bool] = False  # Whether `fit_target` and `loss` apply `train.class_weights`.
    ignore: ClassVar[int | None] = None  # The value in `encode`'s result that the loss leaves out.

    def __init__(self, target: Target) -> None:
        self.target = target

    @abc.abstractmethod
    def true_targets(self, stored: Tensors) -> Any:
        """Returns the targets of a batch of stored features, in the form that is served."""

    @abc.abstractmethod
    def fit_target(self, batches: Iterable[Any], options: Train) -> Target:
        """Returns the target with what the training split shows of it. `batches` are true targets, in NumPy."""

    @abc.abstractmethod
    def encode(self, stored: Tensors, transformed: Tensors) -> tf.Tensor:
        """Returns a batch's targets in the form that the loss compares with the model's output."""

    def output_shape(self, encoded: tuple[int, ...]) -> tuple[int, ...]:
        """Returns the shape of the model's output for one example, given the shape that `encode` gives its target."""
        return encoded

    def build_model(self, input_shape: models.Shapes, output_shape: tuple[int, ...]) -> keras.Model:
        """Builds the small default model."""
        return models.vector_model(input_shape, output_shape[0])

    @abc.abstractmethod
    def loss(self, name: str | None, activation: str | None) -> Any:
        """Returns the Keras loss for `train.loss`. With None for `name`, it is the task's default."""

    def training_metrics(self, scores: int) -> list[Any]:
        """Returns the Keras metrics to show after each epoch, for a model that gives `scores` scores."""
        return []

    def check(self, model: keras.Model) -> None:  # noqa: B027
        """Refuses, before training, a model that was made for another task."""

    @abc.abstractmethod
    def head(self, output: Any, activation: str | None) -> dict[str, tf.Tensor]:
        """Converts the model's output to the predictions that are served."""

    @abc.abstractmethod
    def baseline_prediction(self, actual: Any) -> dict[str, tf.Tensor]:
        """Returns the baseline predictions for this batch: those of a model that never looks at the image."""

    @abc.abstractmethod
    def score(self, served: Tensors, actual: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the metric's numerators and denominators, as two [examples, parts] tensors.

        A part's figure is the ratio of their sums, and the task's figure is the mean over the parts.
        """

    def score_outputs(self, served: Tensors, actual: Any) -> dict[str, tf.Tensor]:
        """Returns the outputs that the export's `score_examples` signature gives to the Evaluator."""
        return {"ratios": tf.stack([tf.cast(part, tf.float64) for part in self.score(served, actual)], axis=-1)}

    @property
    def parts(self) -> list[str]:
        """The names of `score`'s parts, where there are several."""
        return []

    def counts(self, served: Tensors, actual: Any) -> dict[str, Any]:
        """Returns arrays to sum over all batches for the report, such as a confusion matrix."""
        return {}

    def sample(self, served: Tensors, actual: Any) -> dict[str, Any]:
        """Returns arrays with a row for each example, of which the report shows the first few."""
        return {}

    def summary(self) -> str:
        """Returns a few words on the target, for the terminal."""
        return f"the model predicts {self.target.name!r}"

    def rows(self, served: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        """Splits served outputs into a dict for each example: Python values, and arrays where an output has axes."""
        columns = {name: [_as_python(value) for value in values] for name, values in served.items()}
        if self.has_probabilities:
            classes = self.target.classes
            columns["probabilities"] = [dict(zip(classes, x, strict=True)) for x in served["probabilities"].tolist()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def mean_ratio(sums: Any) -> float:
    """Returns the mean ratio of [parts, 2] sums of numerators and denominators, without parts that never occur."""
    numerators, denominators = np.reshape(sums, (-1, 2)).T
    occurs = denominators != 0
    return float(np.mean(numerators[occurs] / denominators[occurs])) if occurs.any() else math.nan


def _as_python(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value if np.ndim(value) else value.item()


def check_scores(output: Any, count: int, of_what: str) -> None:
    """Raises unless the model's output is one tensor with `count` scores for each example."""
    if not tf.is_tensor(output) or output.shape.rank != 2 or output.shape[-1] != count:
        received = f"shape {output.shape}" if tf.is_tensor(output) else "several outputs"
        raise ImagenormError(f"The model gives {received} for {count} {of_what}. End it with one score for each.")
