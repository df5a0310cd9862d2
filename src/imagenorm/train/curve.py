"""Keeps the figures of each epoch, and shows them in the log and in TensorBoard."""

import logging
import math
import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from imagenorm.errors import ImagenormError
from imagenorm.targets.scorecard import VALIDATION

_SCALAR = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
_log = logging.getLogger("imagenorm")


class Curve:
    """The learning curve of a training of up to `planned` epochs, whose TensorBoard logs go in `folder`."""

    def __init__(self, planned: int, folder: str) -> None:
        self.epochs: list[dict[str, float]] = []
        self._planned, self._folder = planned, folder
        self._writers: dict[str, Any] = {}

    def log_epoch(self, logs: Mapping[str, Any]) -> None:
        """Adds and logs an epoch's figures, named as Keras names them. Raises if the training loss is not finite."""
        figures = {name: float(value) for name, value in logs.items() if tf.size(value) == 1}
        if not math.isfinite(figures.get("loss", 0)):
            raise ImagenormError(
                "The training loss is not finite. Lower train.learning_rate, or check `fill` and the model."
            )
        self.add(figures)
        text = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        _log.info("  epoch %d of %d: %s", len(self.epochs), self._planned, text)

    def add(self, figures: dict[str, float]) -> None:
        """Adds an epoch's figures, and writes them under the names that Keras's TensorBoard callback uses.

        That callback needs the `tensorboard` package, which TensorFlow does not install.
        """
        self.epochs.append(figures)
        for name, value in figures.items():
            run = "validation" if name.startswith(VALIDATION) else "train"
            if run not in self._writers:
                self._writers[run] = tf.summary.create_file_writer(os.path.join(self._folder, run))
            with self._writers[run].as_default():  # It flushes on leaving.
                tf.summary.write(f"epoch_{name.removeprefix(VALIDATION)}", value, len(self.epochs), _SCALAR)

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def best_epoch(self) -> int:
        """Returns the first epoch with the lowest validation loss, counted from 1."""
        losses = [figures[f"{VALIDATION}loss"] for figures in self.epochs]
        return losses.index(min(losses)) + 1

    def by_name(self) -> dict[str, list[float]]:
        """Returns the values of each figure that is finite in every epoch."""
        names = self.epochs[0] if self.epochs else ()
        series = {name: [figures.get(name, math.nan) for figures in self.epochs] for name in names}
        return {name: values for name, values in series.items() if all(map(math.isfinite, values))}
