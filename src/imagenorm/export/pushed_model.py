"""Loads an exported model to run it on inputs that were preprocessed elsewhere."""

import os
from typing import Any

import tensorflow as tf

from imagenorm.errors import ImagenormError
from imagenorm.export.description import EXTRA, Description
from imagenorm.files import tree


def load_saved_model(folder: str) -> Any:
    try:
        return tf.saved_model.load(tree.for_tensorflow(folder))
    except (OSError, ValueError, tf.errors.OpError) as error:
        raise ImagenormError(f"{folder}: the model cannot be loaded ({error}). Run or export again.") from error


class PushedModel:
    """The model and the head of an export, without its preprocessing."""

    def __init__(self, folder: str) -> None:
        self.extra = os.path.join(folder, EXTRA)
        self.description = Description.load(self.extra)
        if len(inputs := self.description.inputs) > 1:
            raise ImagenormError(
                f"{folder}: its model takes {', '.join(inputs)}, and only one image can be given to it here. "
                "Use its own signatures."
            )
        self.module = load_saved_model(folder)
        if not hasattr(self.module, "predict_preprocessed"):
            raise ImagenormError(
                f"{folder}: was exported by an earlier release, whose model cannot be run apart from its "
                "preprocessing. Run or export again."
            )

    def predict(self, normalized: Any) -> dict[str, Any]:
        """Returns the predictions for a batch of the model's inputs. A predicted image is still normalized."""
        return dict(self.module.predict_preprocessed(normalized))
