"""Cuts the transform into the stages before and after the cache, so that the cache holds as few bytes as it can."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from imagenorm.core.layout import to_pairs
from imagenorm.core.masked import Masked
from imagenorm.errors import ImagenormError
from imagenorm.export.preprocessing import Preprocessing
from imagenorm.gpu import on_cpu
from imagenorm.graph import apply, checks
from imagenorm.graph.decode import decode_masked
from imagenorm.pixels.namespace_graph import TENSORFLOW
from imagenorm.tasks.protocol import Task

TARGETS = "/targets"  # Beside the names of the model's inputs.


class Stages(NamedTuple):
    """Two functions on batches. In turn, they make records into a dict of the model's inputs and its `TARGETS`."""

    before: Callable[[tf.Tensor], Any]
    after: Callable[[Any], dict[str, Any]]


def unchanged(batch: Any) -> Any:
    return batch


def run(stage: Callable[[tf.Tensor], Any], records: tf.Tensor) -> list[np.ndarray]:
    """Returns the arrays that a stage makes of records. It runs on the CPU, as it would in tf.data."""
    with on_cpu():
        return [tensor.numpy() for tensor in tf.nest.flatten(stage(records))]


def whole_graph(preprocessing: Preprocessing, task: Task) -> Callable[[tf.Tensor], dict[str, Any]]:
    """Returns the function that takes records through the transform graph."""

    def transform(records: tf.Tensor) -> dict[str, Any]:
        stored = _parse(records, preprocessing, task)
        outputs = preprocessing(stored)
        inputs = {name: outputs[name] for name in preprocessing.description.inputs}
        return inputs | {TARGETS: task.encode(stored, outputs)}

    return _on_records(transform)


def choose(preprocessing: Preprocessing, task: Task, graph: Callable[..., Any], sample: tf.Tensor) -> Stages:
    """Returns stages that cache pixels as they are decoded or, unless those give the graph's bits, its outputs."""
    try:
        if stages := _around_pixels(preprocessing, task):
            ours = run(lambda records: stages.after(stages.before(records)), sample)
            pairs = zip(ours, run(graph, sample), strict=True)
            if all(np.array_equal(x, y, equal_nan=x.dtype.kind == "f") for x, y in pairs):
                return stages
    except (ImagenormError, *checks.FAILURES):  # A preprocessing_fn may do anything to a file before it decodes it.
        pass
    return Stages(graph, unchanged)


def _around_pixels(preprocessing: Preprocessing, task: Task) -> Stages | None:
    """Returns stages that decode and normalize, or None unless each output is just that, of one stored image."""
    description = preprocessing.description
    names = [*description.inputs, *([task.target.name] if task.target_is_normalized else [])]
    if not all(name in description.direct and len(description.needs[name]) == 1 for name in names):
        return None
    fitted = (description.fitted(name, preprocessing.normalizer) for name in names)
    if any(item and item.feature.masked and not item.is_fixed for item in fitted):
        return None  # A preprocessing_fn may use another mask than the decoder's, which one batch need not show.

    def normalize(name: str, decoded: Any) -> tf.Tensor:
        result, item = Masked.of(decoded).pixels, description.fitted(name, preprocessing.normalizer)
        if item:
            tensors = {item.feature.path: decoded if item.feature.masked else result}
            result, _ = apply.apply_steps(item.feature, tensors, item.constants_of)
        return tf.cast(to_pairs(TENSORFLOW, result), tf.float32)

    def decode(records: tf.Tensor) -> dict[str, Any]:
        stored = _parse(records, preprocessing, task)
        keys = {name: description.needs[name][0] for name in names}
        decoded = {name: decode_masked(stored[key], description.images[key]) for name, key in keys.items()}
        targets = task.encode(stored, {name: normalize(name, decoded[name]) for name in names})
        return {name: decoded[name] for name in description.inputs} | {TARGETS: targets}

    return Stages(
        _on_records(decode), lambda held: held | {name: normalize(name, held[name]) for name in description.inputs}
    )


def _parse(records: tf.Tensor, preprocessing: Preprocessing, task: Task) -> dict[str, Any]:
    return preprocessing.parse(records, sorted({*preprocessing.description.served_keys, *task.target.keys}))


def _on_records(function: Callable[[tf.Tensor], Any]) -> Callable[[tf.Tensor], Any]:
    return tf.function(function, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
