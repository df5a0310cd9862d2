"""Decodes examples with the graph itself, and finds the ones that it refuses."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from imagenorm.core.masked import Masked
from imagenorm.core.options import Image
from imagenorm.formats.declared_pixels import to_file
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.gpu import on_cpu
from imagenorm.graph import checks
from imagenorm.graph.batches import FlatImages, flat_decoder


def read(values: list[bytes | Pixels], image: Image) -> Iterator[Masked | Unreadable]:
    """Yields, for each value, its pixels with channels last, or an `Unreadable` that says why it has none."""
    try:
        with on_cpu():
            stored = tf.constant([to_file(value, image) for value in values], tf.string)
            flat = FlatImages(*map(np.asarray, flat_decoder(image)(stored)))
    except (*checks.FAILURES, Unreadable) as error:
        if len(values) == 1:
            yield Unreadable(str(error) if isinstance(error, Unreadable) else checks.reason(error))
        else:
            yield from read(values[: len(values) // 2], image)
            yield from read(values[len(values) // 2 :], image)
        return
    areas = flat.sizes.prod(axis=1, dtype=np.int64)
    for size, area, end in zip(flat.sizes.tolist(), areas.tolist(), areas.cumsum().tolist(), strict=True):
        rows = slice(end - area, end)
        mask = flat.mask[rows].reshape(*size, -1) if image.has_mask else None
        yield Masked(flat.pixels[rows].reshape(*size, -1), mask)
