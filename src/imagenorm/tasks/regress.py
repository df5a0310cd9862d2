"""The regression task: numbers for each example. The model learns their z-scores; the export serves their units."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.config import Train
from imagenorm.core import kernel
from imagenorm.core.statistics import Statistics
from imagenorm.graph.columns import column
from imagenorm.tasks import losses
from imagenorm.tasks.protocol import Target, Task, Tensors, check_scores


class Regress(Task):
    def true_targets(self, stored: Tensors) -> tf.Tensor:
        return tf.stack([tf.cast(column(stored[key]), tf.float64) for key in self.target.keys], axis=1)

    def fit_target(self, batches: Iterable[np.ndarray], options: Train) -> Target:
        settings = kernel.MeasureSettings("C", percentiles=False)
        statistics = functools.reduce(Statistics.merge, (kernel.measure(batch, settings) for batch in batches))
        scale = np.where(statistics.constant, 1.0, statistics.std)
        return dataclasses.replace(self.target, facts={"mean": statistics.mean.tolist(), "std": scale.tolist()})

    def _fact(self, name: str) -> tf.Tensor:
        return tf.constant(self.target.facts[name], tf.float64)

    def encode(self, stored: Tensors, transformed: Tensors) -> tf.Tensor:
        return tf.cast((self.true_targets(stored) - self._fact("mean")) / self._fact("std"), tf.float32)

    def loss(self, name: str | None, activation: str | None) -> Any:
        return losses.named(name or "huber")

    def head(self, output: Any, activation: str | None) -> dict[str, tf.Tensor]:
        check_scores(output, len(self.target.keys), "numbers")
        values = tf.cast(output, tf.float32) * self.target.facts["std"] + self.target.facts["mean"]
        return dict(zip(self.target.keys, tf.unstack(values, axis=1), strict=True))

    def baseline_prediction(self, actual: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.head(tf.zeros_like(actual), activation=None)  # A z-score of 0 is the mean.

    def score(self, served: Tensors, actual: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the absolute error of each number, over a denominator of 1."""
        return tf.abs(self.true_targets(served) - actual), tf.ones_like(actual)

    @property
    def parts(self) -> list[str]:
        return self.target.keys

    def sample(self, served: Tensors, actual: tf.Tensor) -> dict[str, Any]:
        return {"actual": actual, "predicted": self.true_targets(served)}

    def summary(self) -> str:
        return f"the model predicts {', '.join(map(repr, self.target.keys))}"
