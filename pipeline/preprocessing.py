"""A `preprocessing_fn` to copy. It works in `ImageTransform` and in the stock Transform."""

from typing import Any

import imagenorm
from imagenorm import Image, Normalize


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
    pixels = imagenorm.decode(inputs["image"], Image(size=(32, 32), channels=3))
    image = imagenorm.transform.normalize(pixels, Normalize(clip=(0.5, 99.5)))
    return {"image": image, "label": inputs["label"]}
