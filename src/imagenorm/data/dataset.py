"""`dataset` turns any source into a `tf.data.Dataset`."""

import numbers
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from imagenorm import files
from imagenorm.config import IMAGE, LABEL, MASK, Config
from imagenorm.core.options import Image
from imagenorm.data.from_source import inferences_shown, log, open_source, warn_of_skipped
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.feed import columns, order
from imagenorm.feed.opening import open_feed
from imagenorm.measure import whole_statistics
from imagenorm.measure.source_pass import SourcePass
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import TRAIN, Example
from imagenorm.sources.labels import in_class_order
from imagenorm.targets.cell_reader import CellReader
from imagenorm.targets.table import TargetKind

Tensors = Mapping[str, Any]


@inferences_shown()
def dataset(
    source: files.PathLike,
    *,
    split: str | None = TRAIN,
    image: Image | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    shard: tuple[int, int] | None = None,
    cache: bool | files.PathLike = False,
    skip_bad: bool = False,
) -> tf.data.Dataset:
    """Gives the examples that a run would train on, decoded and resized but not yet normalized.

    Each element is one example, as `(image, target)`. The target is a class's number, a row of 0 and 1 for several
    labels, a row of numbers, or an image; without one, the element is the image alone. Where the model takes more
    than one image, or columns, the first item is a dict of them. An image with padding or missing pixels comes as a
    `Masked`. The dataset has a length, and its iterators can be saved in a checkpoint.

    Args:
        source: What the command line takes: a folder, a pattern, a manifest, arrays, an archive or a config.
        split: "train", "eval" or "test", as a run divides the data; or None for everything. A held-out split comes
            without its copies of training images.
        image: How to decode. What it leaves out is read off the data.
        shuffle: Whether each epoch has a new random order of all the examples. Otherwise the order is fixed.
        seed: Makes the orders repeatable.
        shard: `(index, count)` keeps one of `count` equal parts, and reads only that part's files.
        cache: True, or a folder, to decode each file once, now, and keep its pixels on disk, also for later runs.
        skip_bad: Leaves unreadable files out, with a warning that names them. To find them, all are decoded now.

    Returns:
        The dataset. Its attribute `class_names` lists the classes in the order of their numbers, and `file_paths`
        each example's file, in the fixed order. For an example in an archive or among records, that is its name.

    Raises:
        ImagenormError: If the source cannot be understood, or an option is wrong. A file that cannot be read ends
            the iteration with an error that names it.

    Example:
        >>> train = imagenorm.dataset("photos", image=imagenorm.Image(size=32), shuffle=True)
        >>> train.class_names
        ['flower', 'temple']
        >>> batches = train.map(imagenorm.fit(train)).batch(32)
    """
    _check_options(shuffle, seed, shard, cache)
    resolved = open_source(source, image, skip_bad).for_training()
    config, catalog, cells = resolved.config, resolved.catalog, resolved.cell_reader
    log.info("%s", resolved.objective)
    classes = _classes(cells, catalog if split is None else resolved.division[0]) if cells.has_classes else []
    selection = resolved.select(split)
    for text in dict.fromkeys(catalog.warnings + selection.warnings):
        warnings.warn(text, ImagenormWarning, stacklevel=3)

    feed = open_feed(resolved, selection, shard=shard or (0, 1), cache=cache, any_order=shuffle)
    warn_of_skipped(feed.skipped, stacklevel=4)
    cells_of, arrange = columns.lookup(feed.rows, cells, classes), _arranger(config, feed.source_pass, cells)
    examples = order.epochs(feed.read, len(feed.rows), shuffle=shuffle, seed=seed)
    examples = examples.map(order.no_autograph(lambda number, images: arrange(cells_of(number) | images)))
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if shard else policies.DATA
    examples = examples.with_options(options)
    examples.class_names = classes
    examples.file_paths = [row.file_path for row in feed.rows]
    return examples


def _check_options(shuffle: Any, seed: Any, shard: Any, cache: Any) -> None:
    """Raises for the first of these options of `dataset` that is wrong."""
    if shuffle not in (True, False):
        raise ImagenormError(f"shuffle is True or False, but is {shuffle!r}. It mixes all examples, with no buffer.")
    if seed is not None and not (shuffle and isinstance(seed, numbers.Integral)):
        raise ImagenormError(f"seed is a whole number and goes with shuffle=True, but is {seed!r}, with {shuffle=}.")
    is_pair = isinstance(shard, tuple | list) and [isinstance(part, numbers.Integral) for part in shard] == [True] * 2
    if shard is not None and not (is_pair and 0 <= shard[0] < shard[1]):
        raise ImagenormError(f"shard is (index, count), from (0, 4) to (3, 4) for four parts, but is {shard!r}.")
    if cache is not None and not isinstance(cache, bool | str | os.PathLike):
        raise ImagenormError(f"cache is True, False or a folder, but is {cache!r}.")


def _classes(cells: CellReader, catalog: Catalog) -> list[str]:
    examples = (item for item in map(cells.check, catalog.outline()) if isinstance(item, Example))
    return in_class_order(cells.count_labels(examples))


def _arranger(config: Config, source_pass: SourcePass, cells: CellReader) -> Callable[[Tensors], Any]:
    """Returns the function that turns an example's values into the `(inputs, target)` that Keras takes."""
    targets = [LABEL] if cells.has_classes else list(config.targets)
    mask_names = {feature.normalize.mask for feature in source_pass.features.values() if feature.normalize}
    masks = [name for name in source_pass.images if name in mask_names]
    images = [name for name in source_pass.images if name not in (*targets, *masks, MASK)]
    if not images:  # An autoencoder.
        images, targets = targets, []
    inputs = [*images, *masks, *config.columns, *config.groups]
    inputs += whole_statistics.describe(source_pass.adaptive, source_pass.wholes)

    def arrange(row: Tensors) -> Any:
        model_inputs = row[IMAGE] if inputs == [IMAGE] else {name: row[name] for name in inputs}
        if cells.kind == TargetKind.NUMBERS:
            return model_inputs, tf.stack([row[name] for name in targets])
        return (model_inputs, row[targets[0]]) if targets else model_inputs

    return arrange
