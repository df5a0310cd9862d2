"""Feeds a model the stored examples, as the transform graph gives them.

Each example is decoded once. The result waits on disk, and every epoch reads all of it in a new order.
That also spares each epoch the second or more in which TensorFlow would optimize the decoder anew.
"""

import functools
import logging
import os
import warnings
from collections.abc import Mapping

import tensorflow as tf
from tqdm.auto import tqdm

from imagenorm.config import Train
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.export.description import Description
from imagenorm.export.preprocessing import Preprocessing
from imagenorm.feed import order
from imagenorm.feed.cache import ExampleCache
from imagenorm.feed.order import no_autograph
from imagenorm.files import tree
from imagenorm.graph.augment import Augmentation, Plane
from imagenorm.sources.examples import TRAIN
from imagenorm.tasks.protocol import Task
from imagenorm.threads import map_ahead
from imagenorm.train import stages
from imagenorm.train.stages import TARGETS, Stages

_log = logging.getLogger("imagenorm")


class Feeder:
    """The source of a training's batches. They are read from a cache in `folder`, which must outlast them."""

    def __init__(self, preprocessing: Preprocessing, options: Train, task: Task, folder: str) -> None:
        self._preprocessing, self._options, self._task, self._folder = preprocessing, options, task, folder
        self._graph = stages.whole_graph(preprocessing, task)
        self._stages: Stages | None = None

    def batches(self, patterns: list[str], split: str = TRAIN) -> tf.data.Dataset:
        """Returns batches of (inputs, targets). Those of the training split are shuffled and augmented."""
        description, options = self._preprocessing.description, self._options
        shards = [node.path for pattern in patterns for node in tree.walk(tree.Node(os.path.dirname(pattern)))]
        records = _without_tuning(tf.data.TFRecordDataset(shards, "GZIP").batch(options.batch_size))
        self._stages = self._stages or stages.choose(self._preprocessing, self._task, self._graph, next(iter(records)))
        try:
            batches = self._through_cache(records, self._stages, split)
        except OSError as error:
            warnings.warn(
                f"{self._folder}: cannot hold the decoded examples ({error.strerror}). Each epoch decodes them again, "
                "which is slower. Make room to avoid that.",
                ImagenormWarning,
                stacklevel=2,
            )
            batches = self._through_cache(records, Stages(stages.unchanged, self._graph), split, must_fit=False)
        batches = _augment(batches, description, options, self._task) if split == TRAIN else batches
        pairs = batches.map(no_autograph(lambda batch: (self._preprocessing.model_inputs(batch), batch[TARGETS])))
        return _without_tuning(pairs.prefetch(2))

    def _through_cache(
        self, records: tf.data.Dataset, cut: Stages, split: str, must_fit: bool = True
    ) -> tf.data.Dataset:
        """Fills the cache now, and returns its batches. With `must_fit`, it raises early if the disk lacks room."""
        count, folder = self._preprocessing.description.counts[split], os.path.join(self._folder, split)
        specs = records.map(no_autograph(cut.before)).unbatch().element_spec
        cache = ExampleCache(folder, specs, names := list[str]())
        cache.clear()
        with tqdm(desc="Decoding", total=count, unit=" images", disable=None, leave=False) as bar:
            for batch in map_ahead(functools.partial(stages.run, cut.before), records):
                for values in zip(*batch, strict=True):
                    names.append(str(number := len(names)))
                    cache.write(number, values)
                    if must_fit and not number:
                        cache.check_room(count * cache.size())
                bar.update(len(names) - bar.n)
        _log.info(f"  {len(names):,} examples wait on disk between epochs ({cache.size() / 1e6:,.1f} MB)")
        examples = order.epochs(cache.reader(), len(names), shuffle=split == TRAIN, seed=self._options.seed)
        batches = examples.batch(self._options.batch_size)
        return batches.map(no_autograph(lambda _, held: cut.after(held)), num_parallel_calls=2)


def _augment(batches: tf.data.Dataset, description: Description, options: Train, task: Task) -> tf.data.Dataset:
    augmentation = Augmentation(options.flip, options.crop, options.rotate)
    if not augmentation:
        return batches
    planes = _augmentation_planes(description, batches.element_spec, task)
    if not planes:
        raise ImagenormError(
            "train.flip, train.crop and train.rotate cannot apply, since no input has a height and a width. "
            "Remove them, or name those axes H and W in `layout`."
        )
    move = no_autograph(lambda batch, seed: augmentation(batch, planes, seed))
    return tf.data.Dataset.zip(batches, order.seeds(options.seed)).map(move, num_parallel_calls=2)


def _augmentation_planes(description: Description, specs: Mapping[str, tf.TensorSpec], task: Task) -> dict[str, Plane]:
    """Returns the layout, interpolation and fill with which augmentation moves each tensor that is an image."""
    outputs = {name: name for name in description.inputs} | ({TARGETS: task.target.name} if task.target.image else {})
    planes = {}
    for name, output in outputs.items():
        images = [description.images[key] for key in description.needs[output] if key in description.images]
        layout, axes = images[0].pixel_layout if images else "HWC", specs[name].shape.rank - 1
        if axes != len(layout):  # Class ids may lack their channel axis, and a preprocessing_fn may reshape.
            layout = layout[:-1] if axes == len(layout) - 1 and name == TARGETS else "HWC"
        if axes != len(layout) or not {"H", "W"} <= set(layout):
            continue
        if name == TARGETS and task.ignore is not None:
            planes[name] = Plane(layout, "nearest", task.ignore)
        else:
            is_nearest = any(image.interpolation == "nearest" for image in images)
            planes[name] = Plane(layout, "nearest" if is_nearest else "bilinear")
    return planes


def _without_tuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Turns off tf.data's autotuner, which has nothing to tune and can delay the end of each pass by seconds."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
