"""The multilabel task: any number of labels for each example. They are stored as one text, a label to a line."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from imagenorm.config import LABEL, Train
from imagenorm.errors import ImagenormError
from imagenorm.graph.columns import column
from imagenorm.tasks import losses, models
from imagenorm.tasks.classify import class_numbers
from imagenorm.tasks.protocol import Target, Task, Tensors, check_scores

LABELS = "labels"
_THRESHOLD = 0.5


class Multilabel(Task):
    """Predicts a set of labels, scored by micro-averaged F1: over all labels of all examples together."""

    has_probabilities = True

    def true_targets(self, stored: Tensors) -> tf.Tensor:
        return tf.strings.split(column(stored[LABEL]), "\n").to_tensor("")

    def fit_target(self, batches: Iterable[np.ndarray], options: Train) -> Target:
        counts, examples = collections.Counter[bytes](), 0
        for batch in batches:
            counts.update(filter(None, batch.ravel()))
            examples += len(batch)
        if not counts:
            raise ImagenormError("No training example has a label. Check the label's column.")
        # The best constant answer is some number of the commonest labels.
        names, occurrences = zip(*sorted(counts.items(), key=lambda item: (-item[1], item[0])), strict=True)
        half_f1_scores = np.cumsum(occurrences) / (counts.total() + examples * np.arange(1, len(occurrences) + 1))
        commonest = [name.decode() for name in names[: half_f1_scores.argmax() + 1]]
        return dataclasses.replace(self.target, facts={"commonest": commonest})

    def _multi_hot(self, names: tf.Tensor) -> tf.Tensor:
        """Converts each example's label names to a 0 or 1 for each class. Unknown names are dropped."""
        classes = self.target.classes
        numbers = tf.reshape(class_numbers(tf.reshape(names, [-1]), classes), tf.shape(names))
        # bincount takes no -1, so unknown names go to an extra first column.
        counts = tf.math.bincount(numbers + 1, minlength=len(classes) + 1, axis=-1, binary_output=True)
        return tf.reshape(counts[:, 1:], [-1, len(classes)])

    def encode(self, stored: Tensors, transformed: Tensors) -> tf.Tensor:
        return tf.cast(self._multi_hot(self.true_targets(stored)), tf.float32)

    def build_model(self, input_shape: models.Shapes, output_shape: tuple[int, ...]) -> keras.Model:
        return models.vector_model(input_shape, output_shape[0], anywhere=True)

    def loss(self, name: str | None, activation: str | None) -> Any:
        self._refuse_softmax(activation)
        if name in (None, "binary_crossentropy"):
            return keras.losses.BinaryCrossentropy(from_logits=not activation)
        chosen = losses.named(name or "")
        return lambda wanted, scores: chosen(wanted, scores if activation else tf.sigmoid(scores))

    @staticmethod
    def _refuse_softmax(activation: str | None) -> None:
        if activation == "softmax":
            raise ImagenormError(
                "The model ends in a softmax, which lets one label win. For several, end it in a sigmoid or in nothing."
            )

    def head(self, output: Any, activation: str | None) -> dict[str, tf.Tensor]:
        check_scores(output, len(self.target.classes), "labels")
        self._refuse_softmax(activation)
        probabilities = output if activation else tf.sigmoid(output)
        ranked, order = tf.math.top_k(probabilities, len(self.target.classes))
        names = tf.constant(["", *self.target.classes])  # LiteRT can gather text, but not select it.
        return {LABELS: tf.gather(names, tf.where(ranked > _THRESHOLD, order + 1, 0)), "probabilities": probabilities}

    def baseline_prediction(self, actual: tf.Tensor) -> dict[str, tf.Tensor]:
        return {LABELS: tf.tile([self.target.facts["commonest"]], [tf.shape(actual)[0], 1])}

    def score(self, served: Tensors, actual: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns F1's numerator and denominator: twice the right labels, and the true plus the predicted."""

        def count(values: tf.Tensor) -> tf.Tensor:
            return tf.math.count_nonzero(values, axis=1, keepdims=True)

        true_positives = self._multi_hot(actual) * self._multi_hot(served[LABELS])
        return 2 * count(true_positives), count(actual) + count(served[LABELS])

    def counts(self, served: Tensors, actual: tf.Tensor) -> dict[str, Any]:
        expected, predicted = self._multi_hot(actual), self._multi_hot(served[LABELS])
        multi_hot = {"actual": expected, "predicted": predicted, "both": expected * predicted}
        return {name: tf.math.count_nonzero(labels, axis=0) for name, labels in multi_hot.items()}

    def summary(self) -> str:
        return f"{len(self.target.classes)} labels"

    def rows(self, served: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        rows = super().rows(served)
        for row in rows:
            row[LABELS] = [name.decode() for name in row[LABELS] if name]
        return rows
