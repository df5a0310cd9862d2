"""Keeps a checkpoint after each epoch, from which a killed training resumes.

Keras's `BackupAndRestore` overwrites its files in place, and keeps neither the curve nor the best weights.
"""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from imagenorm import files
from imagenorm.errors import ImagenormError
from imagenorm.files import tree

_CURVE = "curve.json"


class Backup:
    """The checkpoints of one training, in a folder below `root` that is named after all that the training depends on.

    Those are the files at or below `inputs`, and the JSON value `settings`. `before_saving` is called for each epoch.
    """

    def __init__(
        self, root: str, inputs: Iterable[str], settings: Any, before_saving: Callable[[], None] | None = None
    ) -> None:
        identity = json.dumps([list(map(tree.digest_of_stamps, inputs)), settings, keras.__version__], sort_keys=True)
        self.folder = os.path.join(root, hashlib.sha256(identity.encode()).hexdigest()[:32])
        self._before_saving = before_saving

    def epochs(self) -> list[dict[str, float]]:
        """Returns the figures of the epochs that are done."""
        path = os.path.join(self.folder, _CURVE)
        with self._removing_if_damaged():
            return json.loads(files.read_bytes(path)) if os.path.exists(path) else []

    def load(self, model: keras.Model, epoch: int) -> None:
        """Gives the model and its optimizer the state that they had after an epoch."""
        if model.optimizer is not None and not model.optimizer.built:
            with model.distribute_strategy.scope():
                model.optimizer.build(model.trainable_variables)
        with self._removing_if_damaged():
            model.load_weights(self._weights(epoch))

    def save(self, model: keras.Model, epochs: list[dict[str, float]], best_epoch: int | None) -> None:
        """Keeps the last and the best epoch. The curve is replaced atomically, and only then does an epoch count."""
        if self._before_saving:
            self._before_saving()
        files.make_folder(self.folder)
        model.save_weights(self._weights(len(epochs)))
        files.write(os.path.join(self.folder, _CURVE), json.dumps(epochs))
        needed = {self._weights(epoch) for epoch in (len(epochs), best_epoch) if epoch}
        for name in set(os.listdir(self.folder)) - {_CURVE, *map(os.path.basename, needed)}:
            os.remove(os.path.join(self.folder, name))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _weights(self, epoch: int) -> str:
        return os.path.join(self.folder, f"{epoch}.weights.h5")

    @contextlib.contextmanager
    def _removing_if_damaged(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self.remove()
            raise ImagenormError(
                f"{self.folder}: this checkpoint of an interrupted training could not be read ({error!s:.200}), and "
                "is now removed. Run again, to train from the first epoch."
            ) from None
