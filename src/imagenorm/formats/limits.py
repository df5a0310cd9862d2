"""Keeps the memory that a file takes in proportion to its pixels."""

import math

import numpy as np

from imagenorm.config.loading import limit
from imagenorm.formats.pixels import Unreadable

_SPARE, _LABELS = "IMAGENORM_MAX_SPARE_BYTES", "IMAGENORM_MAX_LABEL_BYTES"
_OBJECT_BYTES = 8  # Each label becomes a Python object, however small its dtype is.


def spare_bytes() -> int:
    """Returns how many bytes may be read beyond what the pixels need: metadata, later frames, padding."""
    return limit(_SPARE, 256 << 20)


def check_spare(what: str, size: int, needed: int) -> None:
    """Refuses to hold `size` bytes in memory for pixels that take at most `needed`."""
    if size > needed + spare_bytes():
        raise Unreadable(
            f"{what} takes {size:,} bytes, far more than its header's pixels need; "
            f"save the image again, or raise the environment variable {_SPARE}"
        )


def check_labels(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuses an array of labels, or a column, that is too large to be read whole."""
    size = math.prod(max(side, 1) for side in shape) * max(dtype.itemsize, _OBJECT_BYTES)
    most = limit(_LABELS, 256 << 20)
    if size > most:
        raise Unreadable(
            f"the array {name} of shape {shape} takes {size:,} bytes, past the limit of {most:,} for labels; "
            f"store one class number for each image, or raise the environment variable {_LABELS}"
        )
