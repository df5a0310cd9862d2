"""Keeps each span's totals between runs, so that only new spans are read."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from tensorflow_transform.beam.analyzer_cache import DatasetKey

from imagenorm import files
from imagenorm.files import tree
from imagenorm.tfx.components import span_cache

_POINTER = "latest"


def by_key(paths: list[str], code: str) -> dict[DatasetKey, list[str]]:
    """Returns the shards of one artifact's split under each span's cache key, which covers the user's code too.

    tf.Transform's own key covers the graph, but not the Python of a user's analyzers.
    """
    spans: dict[DatasetKey, list[str]] = {}
    for path in paths:
        # Examples from the span cache have new paths and times in each run, so their names say what they hold.
        if named := re.fullmatch(r"(Split-[^/]+/span-\d+-[0-9a-f]{32})-[^/]+", "/".join(path.split("/")[-2:])):
            spans.setdefault(DatasetKey(span_cache.key_of(code, named[1])), []).append(path)
    if paths and sum(map(len, spans.values())) == len(paths):
        return spans
    return {DatasetKey(span_cache.key_of(code, [(path, files.stamp(path)) for path in paths])): paths}


@contextlib.contextmanager
def folder(
    input_dict: Any, output_dict: Any, properties: Any, keys: list[DatasetKey], scratch: str
) -> Iterator[str | None]:
    """Yields the folder of this run's cache, if it has one, with the totals that earlier runs have of these spans."""
    if shared := properties.get(span_cache.PROPERTY):
        shared, cache = os.path.join(shared, "totals"), os.path.join(scratch, "cache")
        for key in keys:
            span_cache.restore(shared, key.key, os.path.join(cache, key.key))
        yield cache
        for key in (key for key in keys if files.is_folder(os.path.join(cache, key.key))):
            span_cache.store(shared, key.key, os.path.join(cache, key.key))
        span_cache.keep_only(shared, [key.key for key in keys])
    elif output_dict.get("updated_analyzer_cache"):
        cache, cache_dir = output_dict["updated_analyzer_cache"][0].uri, properties.get("cache_dir")
        _carry_over(_previous(input_dict, cache_dir), cache, keys)
        yield cache
        if cache_dir:  # Only after success, since a cache's index is written before its entries.
            files.write(os.path.join(cache_dir, _POINTER), cache)
    else:
        yield None


def _previous(input_dict: Any, cache_dir: str | None) -> str | None:
    """Returns the folder of the cache to start from: the input artifact, or the latest one noted in `cache_dir`."""
    if input_dict.get("analyzer_cache"):
        return input_dict["analyzer_cache"][0].uri
    if cache_dir and files.exists(os.path.join(cache_dir, _POINTER)):
        return files.read_text(os.path.join(cache_dir, _POINTER))
    return None


def _carry_over(source: str | None, destination: str, keys: list[DatasetKey]) -> None:
    """Copies the cached totals of the spans in `keys` to a new cache. Spans that have left the window are dropped."""
    for key in keys:
        if source and files.is_folder(os.path.join(source, key.key)):
            tree.copy_folder(os.path.join(source, key.key), os.path.join(destination, key.key))
