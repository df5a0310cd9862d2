"""The image-to-image task: an image for each example, which is a paired target or the input itself."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from imagenorm.config import Train
from imagenorm.fitting.applying import is_valid
from imagenorm.graph.decode import decode
from imagenorm.pixels.namespace_graph import TENSORFLOW
from imagenorm.tasks import losses, models
from imagenorm.tasks.protocol import EvaluatorSpec, Target, Task, Tensors

_SAMPLED_EXAMPLES = 256  # For the baseline prediction. All of them would be one more decoding of each image.

MaskedTarget = tuple[Any, Any]  # The pixels, and which of them count.


class ImageToImage(Task):
    """Predicts an image, scored by each example's mean squared error over valid target pixels, in their own units."""

    evaluator = EvaluatorSpec(metric={"class_name": "Mean"}, options={"feature_key_path": ["predictions"]})
    target_is_normalized = True

    def true_targets(self, stored: Tensors) -> MaskedTarget:
        image = self.target.image
        assert image is not None
        pixels, mask = decode(stored[self.target.keys[0]], image, return_mask=True)
        valid = is_valid(TENSORFLOW, pixels, image.nodata)
        return TENSORFLOW.widen(pixels), tf.broadcast_to(mask, tf.shape(pixels)) if valid is None else mask & valid

    def fit_target(self, batches: Iterable[MaskedTarget], options: Train) -> Target:
        total: Any = 0
        count, examples = 0, 0
        for pixels, mask in batches:
            axes = tuple(range(pixels.ndim - 1))
            total, count = total + pixels.sum(axes, where=mask), count + mask.sum(axes)
            examples += len(pixels)
            if examples >= _SAMPLED_EXAMPLES:
                break
        mean = total / np.maximum(count, 1)
        return dataclasses.replace(self.target, facts={"mean": [mean.real.tolist(), mean.imag.tolist()]})

    def encode(self, stored: Tensors, transformed: Tensors) -> tf.Tensor:
        return transformed[self.target.name]

    def build_model(self, input_shape: models.Shapes, output_shape: tuple[int, ...]) -> keras.Model:
        return models.image_model(input_shape, output_shape)

    def loss(self, name: str | None, activation: str | None) -> Any:
        return losses.named(name or "mean_squared_error")

    def head(self, output: Any, activation: str | None) -> dict[str, tf.Tensor]:
        return {self.target.name: output}

    def baseline_prediction(self, actual: MaskedTarget) -> dict[str, tf.Tensor]:
        real, imaginary = np.array(self.target.facts["mean"])
        mean = real + 1j * imaginary if actual[0].dtype.is_complex else real
        return {self.target.name: tf.zeros_like(actual[0]) + mean}

    def score(self, served: Tensors, actual: MaskedTarget) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each example's mean squared error, over a denominator of 1."""
        pixels, mask = actual
        errors = tf.where(mask, tf.abs(TENSORFLOW.widen(served[self.target.name]) - pixels) ** 2, 0)
        axes = list(range(1, pixels.shape.rank))
        means = tf.math.divide_no_nan(tf.reduce_sum(errors, axes), tf.reduce_sum(tf.cast(mask, tf.float64), axes))
        return means[:, None], tf.ones_like(means[:, None])

    def score_outputs(self, served: Tensors, actual: MaskedTarget) -> dict[str, tf.Tensor]:
        return {"squared_error": self.score(served, actual)[0]}

    def sample(self, served: Tensors, actual: MaskedTarget) -> dict[str, Any]:
        expected, predicted = (tf.abs(x) if x.dtype.is_complex else x for x in (actual[0], served[self.target.name]))
        return {"actual": tf.where(actual[1], expected, np.nan), "predicted": predicted}
