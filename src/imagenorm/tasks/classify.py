"""The classification task: one class for each example."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.config import LABEL, Train
from imagenorm.graph.columns import column
from imagenorm.tasks import losses
from imagenorm.tasks.protocol import EvaluatorSpec, Target, Task, Tensors, check_scores

_PICTURED_CLASSES = 100


def class_numbers(names: tf.Tensor, classes: list[str]) -> tf.Tensor:
    """Returns each name's class index, or -1. It uses no lookup table, which each export would have to track."""
    _, numbers = tf.unique(tf.concat([tf.constant(classes, tf.string), names], axis=0))
    return tf.where(numbers < len(classes), numbers, -1)[len(classes) :]


def confusion(actual: tf.Tensor, predicted: tf.Tensor, classes: int) -> dict[str, Any]:
    """Returns the confusion matrix (rows actual, columns predicted), or nothing for too many classes to plot."""
    if classes > _PICTURED_CLASSES:
        return {}
    is_class = (actual >= 0) & (actual < classes)
    return {"confusion": tf.math.confusion_matrix(actual[is_class], predicted[is_class], classes, dtype=tf.int64)}


class Classify(Task):
    evaluator = EvaluatorSpec(
        {"signature_name": "serve_examples", "label_key": LABEL, "prediction_key": LABEL}, {"class_name": "ExactMatch"}
    )
    has_probabilities = True
    takes_class_weights = True

    def true_targets(self, stored: Tensors) -> tf.Tensor:
        return column(stored[LABEL])

    def fit_target(self, batches: Iterable[np.ndarray], options: Train) -> Target:
        counts = collections.Counter(label for batch in batches for label in batch)
        facts = {"commonest": max(sorted(counts), key=counts.__getitem__).decode()}
        by_class = {name: counts[name.encode()] for name in self.target.classes}
        return dataclasses.replace(self.target, facts=facts | losses.class_weights(options.class_weights, by_class))

    def encode(self, stored: Tensors, transformed: Tensors) -> tf.Tensor:
        return class_numbers(self.true_targets(stored), self.target.classes)

    def output_shape(self, encoded: tuple[int, ...]) -> tuple[int, ...]:
        return (len(self.target.classes),)

    def loss(self, name: str | None, activation: str | None) -> Any:
        return losses.for_classes(name, activation, len(self.target.classes), self.target.facts.get("class_weights"))

    def training_metrics(self, scores: int) -> list[Any]:
        return ["accuracy"] if scores > 1 else []

    def head(self, output: Any, activation: str | None) -> dict[str, tf.Tensor]:
        names = self.target.classes
        if not (len(names) == 2 and tf.is_tensor(output) and output.shape[1:] == [1]):
            check_scores(output, len(names), "classes")
        probabilities = losses.class_probabilities(output, activation, len(names))
        best = tf.argmax(output if output.shape[-1] > 1 else probabilities, axis=-1)
        return {LABEL: tf.gather(tf.constant(names), best), "probabilities": probabilities}

    def baseline_prediction(self, actual: tf.Tensor) -> dict[str, tf.Tensor]:
        return {LABEL: tf.fill(tf.shape(actual), self.target.facts["commonest"])}

    def score(self, served: Tensors, actual: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns whether each example is right, over a denominator of 1."""
        is_right = tf.equal(served[LABEL], actual)[:, None]
        return is_right, tf.ones_like(is_right)

    def counts(self, served: Tensors, actual: tf.Tensor) -> dict[str, Any]:
        classes = self.target.classes
        return confusion(class_numbers(actual, classes), class_numbers(served[LABEL], classes), len(classes))

    def summary(self) -> str:
        return f"{len(self.target.classes)} classes"
