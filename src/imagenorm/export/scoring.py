"""Scores exported models on stored examples, through their serving signature."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm import files
from imagenorm.config.pipeline import AUTO
from imagenorm.errors import ImagenormError
from imagenorm.export import versions
from imagenorm.export.description import EXTRA, Description
from imagenorm.files import tree
from imagenorm.graph import checks
from imagenorm.graph.decode import decode
from imagenorm.sources.examples import TEST, TRAIN
from imagenorm.targets.scorecard import Estimate, Scorecard
from imagenorm.targets.table import row_of
from imagenorm.tasks.protocol import Task, mean_ratio

_SAMPLED_ROWS, _SAMPLED_PICTURES, _PICTURE_SIDE = 500, 4, 64
_SCORED_TRAINING_EXAMPLES = 2000
_JACKKNIFE_GROUPS = 256


class Tally:
    """Sums the scores of examples, in groups, so that the figure's standard error is known by the jackknife."""

    def __init__(self) -> None:
        self.examples = 0
        self._groups = np.zeros((_JACKKNIFE_GROUPS, 0, 2))  # Numerators and denominators, for each part.

    def add(self, task: Task, served: Mapping[str, Any], actual: Any) -> None:
        scores = np.stack([np.asarray(part, np.float64) for part in task.score(served, actual)], axis=-1)
        if not self.examples:
            self._groups = np.zeros((_JACKKNIFE_GROUPS, *scores.shape[1:]))
        np.add.at(self._groups, (self.examples + np.arange(len(scores))) % _JACKKNIFE_GROUPS, scores)
        self.examples += len(scores)

    @property
    def sums(self) -> np.ndarray:
        return self._groups.sum(axis=0)

    def estimate(self) -> Estimate:
        """Returns the metric with its standard error, which comes from leaving out one group at a time."""
        sums, groups = self.sums, self._groups[: self.examples]
        leave_one_out = [figure for group in groups if (figure := _figure(sums - group)) is not None]
        error = math.sqrt((len(leave_one_out) - 1) * np.var(leave_one_out)) if len(leave_one_out) > 1 else None
        return Estimate(_figure(sums), error, self.examples)


def stored_batches(
    folders: list[str], keys: list[str], batch_size: int, *, stride: int = 1
) -> Iterator[tuple[tf.Tensor, dict[str, Any]]]:
    """Yields every `stride`-th record in the folders of a split, in batches, with the features under `keys`."""
    shards = [os.path.join(folder, name) for folder in folders for name, _ in files.list_folder(folder)]
    options, features = tf.data.Options(), None
    options.autotune.enabled = False  # Each pass would end by waiting for the autotuner.
    for records in tf.data.TFRecordDataset(shards, "GZIP").shard(stride, 0).batch(batch_size).with_options(options):
        if features is None:
            first = tf.train.Example.FromString(records[0].numpy()).features.feature
            dtypes = {key: tf.float32 if first[key].HasField("float_list") else tf.string for key in keys}
            features = {key: tf.io.FixedLenFeature([], dtype) for key, dtype in dtypes.items()}
        yield records, tf.io.parse_example(records, features)


def score_new_model(
    serve: Callable[..., Any],
    description: Description,
    folders: list[str],
    batch_size: int,
    curve: dict[str, list[float]],
) -> Scorecard:
    """Scores a new export and returns its `Scorecard`. `serve` is the export's `serve_examples` signature."""
    task, row = description.bound_task(), row_of(description.task or "")
    shown = [key for key in description.served_keys if key in description.images][:1]
    model, baseline = Tally(), Tally()
    counts, sample = dict[str, Any](), dict[str, list[Any]]()
    for records, stored in stored_batches(folders, [*task.target.keys, *shown], batch_size):
        served, actual = serve(records), task.true_targets(stored)
        examples = model.examples  # Before this batch.
        model.add(task, served, actual)
        baseline.add(task, task.baseline_prediction(actual), actual)
        counts = {name: counts.get(name, 0) + np.asarray(x) for name, x in task.counts(served, actual).items()}
        if examples < (_SAMPLED_PICTURES if task.target.image else _SAMPLED_ROWS):
            batch_sample = task.sample(served, actual)
            if batch_sample and task.target.image:
                if shown:
                    batch_sample["image"] = decode(stored[shown[0]], description.images[shown[0]])
                batch_sample = {
                    name: _thumbnails(x[: _SAMPLED_PICTURES - examples]) for name, x in batch_sample.items()
                }
            for name, values in batch_sample.items():
                sample[name] = [*sample.get(name, []), *_round_for_json(values)][:_SAMPLED_ROWS]
    parts = zip(task.parts, model.sums, strict=True) if len(task.parts) > 1 else ()
    estimate, splits = model.estimate(), {}
    for split in filter(description.counts.get, (TRAIN, TEST)):
        siblings = [os.path.join(os.path.dirname(folder), f"Split-{split}") for folder in folders]
        stride = math.ceil(description.counts[split] / _SCORED_TRAINING_EXAMPLES) if split == TRAIN else 1
        splits[split] = _score(serve, task, list(filter(files.exists, siblings)), batch_size, stride=stride)._asdict()
    return Scorecard(
        task=description.task or "",
        summary=task.summary(),
        metric=row.metric,
        higher_is_better=row.higher_is_better,
        examples=estimate.examples,
        model=estimate.figure,
        error=estimate.error,
        splits=splits,
        trivial=_figure(baseline.sums),
        parts={name: _figure(sums[None]) for name, sums in parts if sums[1]},
        classes=description.classes,
        curve=curve,
        counts={name: total.tolist() for name, total in counts.items()},
        sample=sample,
    )


def with_last_pushed(
    card: Scorecard, model: str, pushed: str, folders: list[str], *, max_drop: float | str | None, batch_size: int
) -> Scorecard:
    """Scores the newest version under `pushed` on the examples that `model` was scored on."""
    earlier = versions.newest_first(pushed)
    last = next(earlier, None)
    while last and versions.is_copy(last, model):  # A cached run: the model is out, and there is nothing to hold back.
        last, max_drop = next(earlier, None), None
    if last is None:
        return card
    card = dataclasses.replace(card, last_version=os.path.basename(last))
    try:
        estimate = _score_export(last, model, folders, batch_size)
    except (ImagenormError, OSError, tf.errors.OpError) as error:  # Also for a damaged version.
        problem = str(error)
        if not isinstance(error, ImagenormError):
            reason = checks.reason(error) if isinstance(error, tf.errors.OpError) else problem
            problem = f"it fails on today's examples ({reason:.200})"
        return dataclasses.replace(card, last_problem=problem, max_drop=None if max_drop is None else 0)
    if max_drop == AUTO:
        max_drop = card.noise(card.estimate, estimate)
    elif isinstance(max_drop, str):
        max_drop = abs(estimate.figure or 0) * float(max_drop.rstrip("%")) / 100
    return dataclasses.replace(card, last_pushed=estimate.figure, max_drop=max_drop)


def _score_export(last: str, model: str, folders: list[str], batch_size: int) -> Estimate:
    """Scores the earlier export `last`, and raises if its task or targets differ from those of `model`."""
    old, new = (Description.load(os.path.join(folder, EXTRA)) for folder in (last, model))
    if (old.task, sorted(old.targets)) != (new.task, sorted(new.targets)):
        raise ImagenormError(f"its task is {old.task or 'not recorded'}, for {', '.join(old.targets) or 'no target'}")
    # The old model keeps its classes and size, but the new one's facts, such as the ignored id, decide what counts.
    task = dataclasses.replace(old, facts=old.facts | new.facts).bound_task()
    loaded = tf.saved_model.load(tree.for_tensorflow(last))
    return _score(loaded.signatures["serve_examples"], task, folders, batch_size)


def _score(serve: Callable[..., Any], task: Task, folders: list[str], batch_size: int, stride: int = 1) -> Estimate:
    tally = Tally()
    for records, stored in stored_batches(folders, task.target.keys, batch_size, stride=stride):
        tally.add(task, serve(records), task.true_targets(stored))
    return tally.estimate()


def _figure(sums: Any) -> float | None:
    figure = mean_ratio(sums)
    return figure if math.isfinite(figure) else None


def _thumbnails(batch: Any) -> np.ndarray:
    """Returns thumbnails of shape [examples, height, width, 1 or 3]: subsampled, and of a volume the middle slice."""
    pixels = np.asarray(batch)
    while pixels.ndim > 4:
        pixels = pixels[:, pixels.shape[1] // 2]
    pixels = pixels if pixels.ndim == 4 else pixels[:, None]
    step = math.ceil(max(pixels.shape[1:3]) / _PICTURE_SIDE)
    pixels = pixels[:, ::step, ::step, : 3 if pixels.shape[-1] >= 3 else 1]
    return np.abs(pixels) if pixels.dtype.kind == "c" else pixels


def _round_for_json(values: Any) -> list[Any]:
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return values.tolist()
    return np.frompyfunc(lambda value: float(f"{value:.6g}") if math.isfinite(value) else None, 1, 1)(values).tolist()
