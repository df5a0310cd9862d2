"""The segmentation task: a class id for each pixel or voxel."""

import collections
import dataclasses
import logging
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from imagenorm.config import Train
from imagenorm.errors import ImagenormError
from imagenorm.fitting.applying import is_valid
from imagenorm.graph.decode import decode
from imagenorm.pixels.namespace_graph import TENSORFLOW
from imagenorm.tasks import losses, models
from imagenorm.tasks.classify import confusion
from imagenorm.tasks.protocol import Target, Task, Tensors

MAX_CLASSES = 1024
_NO_ID = -(2**31)  # In true targets: padding, missing values and the ignored id.
_NOT_WHOLE = _NO_ID + 1
_log = logging.getLogger("imagenorm")


def likely_ignored(ids: list[int]) -> int | None:
    """Returns 255 if it likely marks unlabelled pixels, but None for evenly spread grey levels such as 0, 128, 255."""
    steps = np.diff(ids)
    return 255 if len(ids) > 2 and ids[-1] == 255 and steps.max() - steps.min() > 1 else None


class Segment(Task):
    """Predicts a class for each pixel, scored by intersection over union of all pixels, averaged over the classes."""

    ignore = -1
    takes_class_weights = True

    @property
    def _ids(self) -> tf.Tensor:
        return tf.constant(list(map(int, self.target.classes)), tf.int32)

    def true_targets(self, stored: Tensors) -> tf.Tensor:
        image, name = self.target.image, self.target.name
        if image is None or image.pixel_channels != 1 or image.pixel_dtype.startswith("complex"):
            raise ImagenormError(f"{name}: class ids are one channel of whole numbers. Decode it with `indices: true`.")
        values, mask = decode(stored[self.target.keys[0]], image, return_mask=True)
        valid = is_valid(TENSORFLOW, values, image.nodata)
        ids = tf.cast(values, tf.int32)
        ids = tf.where(tf.cast(ids, values.dtype) == values, ids, _NOT_WHOLE)
        if self.target.facts.get("ignore_index") is not None:
            mask &= ids != self.target.facts["ignore_index"]
        return tf.where(mask if valid is None else mask & valid, ids, _NO_ID)

    def fit_target(self, batches: Iterable[np.ndarray], options: Train) -> Target:
        """Finds the class ids in the training masks, the commonest one, and the id to ignore."""
        counts, name = collections.Counter[int](), self.target.name
        for batch in batches:
            ids, _, occurrences = tf.unique_with_counts(batch.ravel(), tf.int64)
            counts.update(dict(zip(ids.numpy().tolist(), occurrences.numpy().tolist(), strict=True)))
            del counts[_NO_ID]
            if _NOT_WHOLE in counts or len(counts) > MAX_CLASSES:
                raise ImagenormError(
                    f"{name}: holds fractions, or over {MAX_CLASSES:,} different values, so these are no class ids. "
                    "Set `task: image_to_image` to predict the values."
                )
        ignored = options.ignore_index
        if "ignore_index" not in options.model_fields_set and 255 in counts:
            ignored = likely_ignored(sorted(counts))
            verdict = "is a class; `train.ignore_index: 255` leaves it out"
            if ignored is not None:
                verdict = "is ignored, as unlabelled; `train.ignore_index: null` makes it a class"
            _log.info("  %s: 255 %s", name, verdict)
        classes = sorted(set(counts) - {ignored})
        if len(classes) < 2:
            raise ImagenormError(
                f"{name}: the training masks hold the class ids {classes}, and a model needs two. "
                "Check the masks, `nodata` and train.ignore_index."
            )
        facts = {"ignore_index": ignored, "commonest": max(classes, key=counts.__getitem__)}
        weights = losses.class_weights(options.class_weights, {str(number): counts[number] for number in classes})
        return dataclasses.replace(self.target, classes=list(map(str, classes)), facts=facts | weights)

    def _class_indices(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns each id's index among the classes. An id that training never saw gets the index after the last."""
        class_ids, count = self._ids, len(self.target.classes)
        indices = tf.reshape(tf.searchsorted(class_ids, tf.reshape(ids, [-1])), tf.shape(ids))
        indices = tf.where(tf.gather(class_ids, tf.minimum(indices, count - 1)) == ids, indices, count)
        return tf.ensure_shape(tf.where(ids == _NO_ID, self.ignore, indices), ids.shape)

    def encode(self, stored: Tensors, transformed: Tensors) -> tf.Tensor:
        return self._class_indices(self.true_targets(stored))

    def output_shape(self, encoded: tuple[int, ...]) -> tuple[int, ...]:
        return (*encoded[:-1], len(self.target.classes))

    def build_model(self, input_shape: models.Shapes, output_shape: tuple[int, ...]) -> keras.Model:
        return models.u_net(input_shape, output_shape)

    def loss(self, name: str | None, activation: str | None) -> Any:
        return losses.for_classes(name, activation, len(self.target.classes), self.target.facts.get("class_weights"))

    def check(self, model: keras.Model) -> None:
        loss = getattr(model, "loss", None)
        name = loss if isinstance(loss, str) else getattr(loss, "name", getattr(loss, "__name__", ""))
        if name in ("mse", "mae", "mean_squared_error", "mean_absolute_error", "huber", "huber_loss"):
            raise ImagenormError(
                f"train.model is compiled with the loss {name}, but the masks are read as class ids. Leave the model "
                "uncompiled, or set `task: image_to_image` to predict the masks' values."
            )

    def head(self, output: Any, activation: str | None) -> dict[str, tf.Tensor]:
        count = len(self.target.classes)
        if not tf.is_tensor(output) or output.shape.rank < 3 or output.shape[-1] not in (count, 1 if count == 2 else 0):
            raise ImagenormError(
                f"The model gives shape {getattr(output, 'shape', None)} for {count} classes. End it with one score "
                "for each class at each pixel, or set `task: image_to_image` to predict the masks' values."
            )
        scores = output if output.shape[-1] == count else losses.class_probabilities(output, activation, count)
        return {self.target.name: tf.gather(self._ids, tf.argmax(scores, axis=-1))[..., None]}

    def baseline_prediction(self, actual: tf.Tensor) -> dict[str, tf.Tensor]:
        return {self.target.name: tf.fill(tf.shape(actual), self.target.facts["commonest"])}

    def score(self, served: Tensors, actual: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the intersection and the union of each class in each example, in pixels."""
        expected, predicted = (
            tf.reshape(numbers, [tf.shape(actual)[0], -1]) for numbers in self._true_and_predicted(served, actual)
        )

        def count(numbers: tf.Tensor, where: tf.Tensor) -> tf.Tensor:
            # The pixels to leave out go to an extra first column.
            totals = tf.math.bincount(tf.where(where, numbers + 1, 0), minlength=len(self.parts) + 1, axis=-1)
            return tf.reshape(totals[:, 1:], [-1, len(self.parts)])

        intersection = count(expected, expected == predicted)
        return intersection, count(expected, expected >= 0) + count(predicted, expected >= 0) - intersection

    @property
    def parts(self) -> list[str]:
        return [*self.target.classes, "ids that training never saw"]

    def _true_and_predicted(self, served: Tensors, actual: tf.Tensor) -> tuple[Any, Any]:
        return self._class_indices(actual), self._class_indices(served[self.target.name])

    def counts(self, served: Tensors, actual: tf.Tensor) -> dict[str, Any]:
        return confusion(*self._true_and_predicted(served, actual), len(self.target.classes))

    def sample(self, served: Tensors, actual: tf.Tensor) -> dict[str, Any]:
        return dict(zip(("actual", "predicted"), self._true_and_predicted(served, actual), strict=True))

    def summary(self) -> str:
        classes, ignored = self.target.classes, self.target.facts.get("ignore_index")
        shown = ", ".join(classes if len(classes) <= 12 else [*classes[:3], "...", classes[-1]])
        return f"{len(classes)} classes of pixels ({shown})" + ("" if ignored is None else f"; {ignored} is ignored")
