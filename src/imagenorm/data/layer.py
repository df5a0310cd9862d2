"""The Keras layer. It is imported together with Keras, so it loads the rest only when it is built."""

import importlib
import json
from typing import Any

import keras


@keras.saving.register_keras_serializable(package="imagenorm")
class Normalization(keras.layers.Layer):
    """Applies one fitted feature. Get it from `Normalizer.layer`."""

    def __init__(self, document: dict[str, Any] | str, inverse: bool = False, **options: Any) -> None:
        # Mixed precision must not round the pixels before the offset is taken off.
        super().__init__(**{**options, "autocast": False})
        self._document = document if isinstance(document, str) else json.dumps(document)
        self._inverse = inverse
        normalizer = importlib.import_module("imagenorm.data.normalizer")
        self._normalizer = normalizer.Normalizer._parse(json.loads(self._document), normalizer.storage.Arrays())

    def call(self, inputs: Any) -> Any:
        return self._normalizer.inverse(inputs) if self._inverse else self._normalizer(inputs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "document": self._document, "inverse": self._inverse}
