"""The Keras layer. It is imported together with Keras, so it loads the rest only when it is built."""

import json
from typing import Any

import keras


@keras.saving.register_keras_serializable(package="imagenorm")
class Normalization(keras.layers.Layer):
    """Applies one fitted feature, or with `inverse` undoes it. Get it from `Normalizer.layer`.

    `document` is the JSON of a saved normalizer with that feature, as text or parsed.
    """

    def __init__(self, document: dict[str, Any] | str, inverse: bool = False, **options: Any) -> None:
        from imagenorm.core.storage import Arrays
        from imagenorm.fitting.fitted import Fitted

        # Mixed precision must not round the pixels before the offset is taken off.
        super().__init__(**{**options, "autocast": False})
        self._document = document if isinstance(document, str) else json.dumps(document)
        self._inverse = inverse
        self._fitted = Fitted.decode(json.loads(self._document)["normalizer"][0], Arrays())

    def call(self, inputs: Any) -> Any:
        from imagenorm.graph import apply
        from imagenorm.graph.decode import with_its_mask

        feature = self._fitted.feature
        tensors = {feature.path: with_its_mask(inputs) if feature.masked else inputs}
        if self._inverse:
            return apply.invert_fitted(self._fitted, tensors, used={})
        normalized, _ = apply.apply_fitted(self._fitted, tensors)
        return normalized

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "document": self._document, "inverse": self._inverse}
