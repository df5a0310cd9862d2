"""Adds numeric columns, such as a dose, to the `preprocessing_fn` that a config describes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

from imagenorm.errors import ImagenormError, suggestion
from imagenorm.graph.columns import column
from imagenorm.transform.preprocessing import Configured


@dataclasses.dataclass(frozen=True)
class WithColumns:
    """A `preprocessing_fn` that also gives each column's z-score over the training split, of shape [batch, 1]."""

    images: Configured
    columns: tuple[str, ...]

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = self.images(inputs)
        for name in self.columns:
            if name not in inputs or inputs[name].dtype == tf.string:
                raise ImagenormError(
                    f"columns: the examples hold no numbers under {name!r}. {suggestion(name, inputs)} "
                    "ImageExampleGen stores the `columns` that it is given."
                )
            values = tf.cast(column(inputs[name]), tf.float64)[:, None]
            outputs[name] = tf.cast(tft.scale_to_z_score(values), tf.float32)
        return outputs
