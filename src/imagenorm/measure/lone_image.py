"""Reads a file that holds one image, as a source would, with no options given."""

import itertools

import numpy as np

from imagenorm import files
from imagenorm.config import IMAGE
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.formats.pixels import Unreadable
from imagenorm.measure.decoding import read_one
from imagenorm.measure.inferred_options import read_traits
from imagenorm.sources.entries import Entry, read_entry
from imagenorm.sources.examples import Skipped


def read_lone_image(path: str) -> np.ndarray:
    """Returns a file's pixels in their stored type, with channels last. Missing ones are NaN."""
    if not files.is_file(path):
        raise ImagenormError(f"{path}: there is no such file. Check the path; in a config it is relative to that file.")
    item, *others = itertools.islice(read_entry(Entry(path, None, None, {IMAGE: path}), {IMAGE: Image()}), 2)
    try:
        if isinstance(item, Skipped) or others:
            raise Unreadable(item.reason if isinstance(item, Skipped) else "it holds several images")
        traits, _ = read_traits([path], [item.values[IMAGE]], Image())
        image = traits.conclude(path, Image(), one_size=False)
        pixels, mask = read_one(item.values[IMAGE], image)
    except Unreadable as problem:
        raise ImagenormError(f"{path}: {problem}. Give a file with one image.") from None
    valid = (True if mask is None else mask) & (pixels != image.nodata)
    return np.ascontiguousarray(pixels if valid.all() else np.where(valid, pixels, np.nan))
