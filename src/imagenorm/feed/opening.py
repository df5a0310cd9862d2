"""Lists the examples that a dataset gives, and chooses how their pixels are read."""

import collections
import logging
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tqdm.auto import tqdm

from imagenorm import files
from imagenorm.config import Data
from imagenorm.core.masked import kind_for
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.feed import photo_reader, pixel_cache
from imagenorm.feed.cache import ExampleCache, example_bytes
from imagenorm.feed.order import Reader
from imagenorm.feed.python_reader import PythonReader
from imagenorm.feed.rows import Row, list_rows
from imagenorm.measure.profile import NAMED_FILES, Profile
from imagenorm.measure.source_pass import SourcePass
from imagenorm.resolve import TrainingData
from imagenorm.sources.examples import ALL, Skipped
from imagenorm.sources.splits import Selection

_log = logging.getLogger("imagenorm")


class Feed(NamedTuple):
    rows: list[Row]
    read: Reader  # Gives the number of a row, and its images by feature.
    source_pass: SourcePass
    skipped: list[Skipped]


def open_feed(
    data: TrainingData, selection: Selection, *, shard: tuple[int, int], cache: bool | files.PathLike, any_order: bool
) -> Feed:
    """Returns the usable examples of one shard of a selection, and their reader. Raises if too many are unusable."""
    config, source_pass = data.config, SourcePass(data.features, for_pipeline=True)
    if config.patch:
        source_pass = source_pass.in_pieces(config.patch, data.catalog.chunks)
    listed = list_rows(selection, data.catalog, source_pass)
    items = list(map(data.cell_reader.check, listed.items))
    rows = [item for item in items if isinstance(item, Row)]
    skipped = [item for item in items if isinstance(item, Skipped)]
    _check(config, skipped, len(rows))
    rows = _shard_of(rows, *shard)
    source_pass, photos = photo_reader.read_headers(listed, rows)
    for name, image in source_pass.images.items():
        _log.info("%s: %s", name, image.summary)

    specs = _specs(source_pass)
    reader = PythonReader(rows, source_pass, specs)
    needs_cache = any_order and not reader.reads_any_order
    store, bad = None, None
    if cache or needs_cache:
        try:
            store = pixel_cache.open_cache(cache or pixel_cache.temporary_folder(), rows, source_pass, specs)
            bad = _fill(store, reader, example_bytes(specs), config)
        except OSError as error:
            store = None
            _report_no_cache(error, needs_cache)
    if bad is None:
        bad = _decode_all(reader, range(len(rows)), config, None) if config.skip_bad else {}
    _check(config, list(bad.values()), len(rows) - len(bad))
    usable = [number for number in range(len(rows)) if number not in bad]
    rows = [rows[number] for number in usable]
    read = store.reader(usable) if store else photo_reader.reader(rows, photos, source_pass.images)
    return Feed(rows, read or PythonReader(rows, source_pass, specs), source_pass, [*skipped, *bad.values()])


def _check(data: Data, skipped: list[Skipped], usable: int) -> None:
    profile = Profile(skipped=skipped, used=collections.Counter({ALL: usable}))
    profile.check(data.data, skip_bad=data.skip_bad, max_bad_share=data.max_bad_share)


def _shard_of(rows: list[Row], index: int, count: int) -> list[Row]:
    """Returns one of `count` runs of rows. Neighbours stay together, since they may lie in one file."""
    if count > len(rows):
        raise ImagenormError(f"shard: {len(rows):,} examples cannot fill {count:,} shards. Use fewer shards.")
    return rows[len(rows) * index // count : len(rows) * (index + 1) // count]


def _specs(source_pass: SourcePass) -> dict[str, Any]:
    """Returns the spec of each feature of one example."""
    specs = {}
    for name, image in source_pass.images.items():
        stored = dict(zip(image.stored_layout, image.shape or (), strict=False))
        sides = image.size or [stored.get(axis) for axis in image.pixel_layout[:-1]]
        if None in sides:  # All images have one size, or there would be none to infer.
            sizes = source_pass.traits[name].sizes if name in source_pass.traits else ()
            sides = [int(side) for side in next(iter(sizes), "x".join("1" * len(sides))).split("x")]
        pixels, kind = tf.TensorSpec([*sides, image.pixel_channels], image.pixel_dtype), kind_for(image)
        specs[name] = kind(pixels, tf.TensorSpec([*sides, image.mask_channels], tf.bool)) if kind else pixels
    return specs


def _fill(store: ExampleCache, reader: PythonReader, size: int, data: Data) -> dict[int, Skipped]:
    """Adds to the cache what it lacks, and returns the rows that cannot be decoded, by number."""
    missing = store.missing()
    store.check_room(len(missing) * size)
    _log.info(f"cache: {len(missing):,} examples to decode ({len(missing) * size / 1e6:,.1f} MB) into {store.folder}")
    return _decode_all(reader, missing, data, store)


def _decode_all(
    reader: PythonReader, numbers: Sequence[int], data: Data, store: ExampleCache | None
) -> dict[int, Skipped]:
    """Decodes these rows, into the cache if there is one, and returns those that fail, by number."""
    bad = {}
    for number, result in tqdm(reader.results(numbers), "Decoding", len(numbers), False, unit=" images", disable=None):
        if isinstance(result, Skipped):
            bad[number] = result
            if len(bad) >= NAMED_FILES and not data.skip_bad:
                break
        elif store:
            store.write(number, result)
    return bad


def _report_no_cache(error: OSError, is_needed: bool) -> None:
    problem = f"cache: cannot be written ({error.strerror}{f': {error.filename}' if error.filename else ''})."
    if is_needed:
        raise ImagenormError(
            f"{problem} Examples that share a file can be shuffled only from a cache. Give `cache` a folder with room."
        ) from None
    warnings.warn(f"{problem} Each epoch decodes the files again, which is slower.", ImagenormWarning, stacklevel=5)
