"""The `run_fn` for the stock Trainer. TFX reloads this module, so it defines no classes."""

import logging
import math
import os
from typing import Any

import keras
import tensorflow as tf

from imagenorm import files
from imagenorm.config import LABEL, Train
from imagenorm.errors import ImagenormError
from imagenorm.graph.rotate import random_rotate
from imagenorm.serving import export, heads
from imagenorm.serving.preprocessing import Preprocessing
from imagenorm.sources import tfrecord
from imagenorm.sources.examples import TRAIN
from imagenorm.tfx import models
from imagenorm.usercode import UserCode

_SHUFFLE_BYTES = 32 << 20
_log = logging.getLogger("imagenorm")


def run_fn(fn_args: Any) -> None:
    options = Train(**fn_args.custom_config["train"])
    keras.utils.set_random_seed(options.seed)
    preprocessing = Preprocessing.of_graph(fn_args.transform_graph_path)
    description = preprocessing.description
    if not description.inputs:
        raise ImagenormError(f"preprocessing_fn returns no image for the model, only {', '.join(description.needs)}.")
    if description.target != LABEL:
        heads.inverse(preprocessing, description.target or "")  # Refuses now what could not be exported.

    batches = training_batches(fn_args.train_files, preprocessing, options)
    inputs, targets = batches.element_spec
    input_shape = tf.nest.map_structure(lambda spec: tuple(spec.shape[1:]), inputs)
    output_shape = (len(description.classes),) if description.target == LABEL else tuple(targets.shape[1:])
    code = fn_args.custom_config.get("code")
    model = (UserCode.from_json(code).load() if code else models.build_model)(input_shape, output_shape)
    if not isinstance(model, keras.Model):
        raise ImagenormError(f"train.model returned {model!r:.80}. Return a Keras 3 model (`import keras`).")
    if not model.compiled:
        _compile(model, inputs, description.target == LABEL, options, steps=options.epochs * int(batches.cardinality()))

    def report(epoch: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            raise ImagenormError(
                "The training loss is not finite. Lower train.learning_rate, or check `fill` and the model."
            )
        _log.info("  epoch %d of %d: %s", epoch + 1, options.epochs, ", ".join(f"{k} {v:.4g}" for k, v in logs.items()))

    model.fit(
        batches,
        epochs=options.epochs,
        verbose=0,
        shuffle=False,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=report)],
    )
    export.write(model, preprocessing, fn_args.serving_model_dir)


def _compile(model: keras.Model, inputs: Any, classifies: bool, options: Train, *, steps: int) -> None:
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(options.learning_rate, steps))
    if not classifies:
        model.compile(optimizer, "mean_squared_error")
        return
    blank = tf.nest.map_structure(
        lambda spec: tf.zeros([2, *(side or 32 for side in spec.shape[1:])], spec.dtype), inputs
    )
    from_logits = not heads.gives_probabilities(model, blank)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits), metrics=["accuracy"])


def training_batches(patterns: list[str], preprocessing: Preprocessing, options: Train) -> tf.data.Dataset:
    """Stored examples through the transform graph, as (inputs, targets)."""
    description = preprocessing.description
    target, count = description.target or "", description.counts[TRAIN]
    paths = [
        os.path.join(os.path.dirname(p), name) for p in patterns for name, _ in files.list_folder(os.path.dirname(p))
    ]
    record_bytes = len(next(tfrecord.read(tfrecord.Part(paths[0])))[1] or b"?")
    keys = sorted({*description.served_keys, *([LABEL] if target == LABEL else description.needs[target])})
    classes: Any = description.classes and tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(description.classes, tf.range(len(description.classes))), -1
    )

    def interpolation(name: str) -> str:
        images = [description.images[key] for key in description.needs[name] if key in description.images]
        return "nearest" if any(image.interpolation == "nearest" for image in images) else "bilinear"

    def prepare(records: tf.Tensor, seed: tf.Tensor) -> tuple[Any, Any]:
        stored = preprocessing.parse(records, keys)
        outputs = preprocessing(stored)
        if options.rotate:
            flat = {
                name: outputs[name] for name in {*description.inputs, target} - {LABEL} if outputs[name].shape.rank == 4
            }
            outputs |= random_rotate(
                flat, options.rotate, seed=(options.seed, seed), interpolation={n: interpolation(n) for n in flat}
            )
        targets = classes.lookup(tf.reshape(stored[LABEL], [-1])) if target == LABEL else outputs[target]
        return preprocessing.model_inputs(outputs), targets

    records = (
        tf.data.Dataset.from_tensor_slices(paths)
        .shuffle(len(paths), options.seed)
        .interleave(lambda path: tf.data.TFRecordDataset(path, "GZIP"), cycle_length=4)
        .shuffle(max(64, min(count, _SHUFFLE_BYTES // record_bytes, 10_000)), options.seed)
        .batch(options.batch_size)
    )
    seeds = tf.data.Dataset.random(options.seed, rerandomize_each_iteration=True)
    batches = tf.data.Dataset.zip(records, seeds).map(
        tf.autograph.experimental.do_not_convert(prepare), num_parallel_calls=2
    )
    return batches.apply(tf.data.experimental.assert_cardinality(math.ceil(count / options.batch_size))).prefetch(2)
