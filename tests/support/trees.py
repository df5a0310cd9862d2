"""Trees of small files, and what the product makes of them."""

import collections
import functools
import io
import re
import zlib

import numpy as np

from helpers import encode, put
from imagenorm.config import Config
from imagenorm.resolve import resolve


def expand(pattern):
    """As a shell expands braces."""
    braces = re.search(r"\{([^{}]*)\}", pattern)
    if not braces:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [name for choice in braces[1].split(",") for name in expand(before + choice + after)]


@functools.cache
def _content(name):
    pixels = np.frombuffer(zlib.crc32(name.encode()).to_bytes(4, "big"), np.uint8).reshape(2, 2)
    if name.endswith(".npy"):
        np.save(buffer := io.BytesIO(), {"masks": pixels} if name.endswith("_seg.npy") else pixels)  # Cellpose pickles.
        return buffer.getvalue()
    return b"text" if name.endswith((".txt", ".xml", ".json", ".yaml", ".md")) else encode(pixels)


def build(root, *patterns):
    """Every image differs from the others, and is a PNG whatever its name."""
    for name in (name for pattern in patterns for name in expand(pattern)):
        put(root / name, _content(name))
    return root


def understood(source, **keys):
    return resolve(Config(data=source, **keys)).catalog


def counts(catalog):
    """The number of examples of each of the source's own splits, and of each label."""
    return collections.Counter((example.split, example.label) for example in catalog.outline())


def as_used(source, **keys):
    """The number of examples of each split and label in a run."""
    catalog, splitter = resolve(Config(data=source, **keys)).for_training().division
    return collections.Counter((example.split, example.label) for example in map(splitter.assign, catalog.outline()))
