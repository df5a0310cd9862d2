"""Runs `model.fit`, with the callbacks that show progress, stop early and keep a checkpoint."""

import logging
import math
from typing import Any

import keras
import tensorflow as tf
from tqdm.auto import tqdm

from imagenorm.config import Train
from imagenorm.errors import ImagenormError
from imagenorm.train.backup import Backup
from imagenorm.train.curve import Curve

_NO_VALIDATION_LOSS = (
    "train.patience cannot be applied, since there is no finite validation loss. Check the validation set and the "
    "model's `test_step`, or remove the key."
)
_log = logging.getLogger("imagenorm")


def fit(
    model: keras.Model,
    batches: tf.data.Dataset,
    validation: tf.data.Dataset | None,
    options: Train,
    curve: Curve,
    backup: Backup | None = None,
) -> None:
    """Trains the model and fills `curve`. It goes on from the last epoch in `backup`, if that holds any."""
    if options.patience and validation is None:
        raise ImagenormError(_NO_VALIDATION_LOSS)
    if backup:
        for figures in backup.epochs():
            curve.add(figures)
    done = len(curve.epochs)
    callbacks = _early_stopping(model, options.patience, curve, backup) if options.patience else []
    if backup and done:
        _log.info("  resuming after epoch %d, from %s", done, backup.folder)
        backup.load(model, done)
    has_stopped = options.patience and done and done - curve.best_epoch() >= options.patience

    with tqdm(total=len(batches), unit=" steps", disable=None, leave=False) as bar:

        def begin(epoch: int, logs: Any) -> None:
            bar.set_description(f"  epoch {epoch + 1} of {options.epochs}", refresh=False)
            bar.reset()

        def step(batch: int, logs: dict[str, Any]) -> None:
            bar.set_postfix_str(f"loss {float(logs['loss']):.4g}", refresh=False)
            bar.update()

        def end(epoch: int, logs: dict[str, Any]) -> None:
            bar.clear()
            curve.log_epoch(logs)
            if options.patience and not math.isfinite(logs.get("val_loss", math.nan)):
                raise ImagenormError(_NO_VALIDATION_LOSS)
            if backup:
                backup.save(model, curve.epochs, curve.best_epoch() if options.patience else None)

        progress = {} if bar.disable else {"on_epoch_begin": begin, "on_train_batch_end": step}
        model.fit(
            batches,
            validation_data=validation,
            initial_epoch=done,
            epochs=done if has_stopped else options.epochs,
            verbose=0,
            shuffle=False,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=end, **progress), *callbacks],
        )
    if options.patience:
        _log.info("  keeping the weights of epoch %d, which has the lowest val_loss", curve.best_epoch())


def _early_stopping(model: keras.Model, patience: int, curve: Curve, backup: Backup | None) -> list[Any]:
    """Returns the callbacks that stop early, also counting the epochs that `curve` already holds."""
    stopping = keras.callbacks.EarlyStopping(patience=patience, mode="min", restore_best_weights=True)
    if not (backup and curve.epochs):
        return [stopping]
    best = curve.best_epoch()
    backup.load(model, best)
    weights = model.get_weights()

    def recall(logs: Any) -> None:  # EarlyStopping resets itself as training begins.
        stopping.best, stopping.best_weights = curve.epochs[best - 1]["val_loss"], weights
        stopping.wait = len(curve.epochs) - best

    return [stopping, keras.callbacks.LambdaCallback(on_train_begin=recall)]
