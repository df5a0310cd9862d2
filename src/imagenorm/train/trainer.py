"""The `run_fn` for the stock Trainer. TFX reloads this module, so it defines no classes."""

import contextlib
import dataclasses
import logging
import os
import warnings
from typing import Any

import keras
import tensorflow as tf

from imagenorm import files
from imagenorm.config import Train
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.export import heads, saved_model, scoring, versions
from imagenorm.export.description import Description
from imagenorm.export.preprocessing import Preprocessing
from imagenorm.feed.order import no_autograph
from imagenorm.feed.scratch import scratch_folder
from imagenorm.files import tree
from imagenorm.sources.examples import EVAL, TRAIN
from imagenorm.targets import scorecard
from imagenorm.tasks.activation import last_activation
from imagenorm.tasks.models import Shape, Shapes
from imagenorm.tasks.protocol import Task
from imagenorm.train import devices, keras_file, loop, own_loop
from imagenorm.train.backup import Backup
from imagenorm.train.curve import Curve
from imagenorm.train.feeding import Feeder
from imagenorm.usercode import UserCode

_log = logging.getLogger("imagenorm")


def run_fn(fn_args: Any) -> None:
    """Trains and exports a model, and leaves its scores and its TensorBoard logs in the `model_run` artifact."""
    # Beside the checkpoints, the next training finds and removes what a kill has left of the cache.
    parent = fn_args.custom_config.get("backup") or fn_args.model_run_dir
    with scratch_folder(None if files.is_uri(parent) else parent) as cache_folder:
        _train(fn_args, cache_folder)


def _train(fn_args: Any, cache_folder: str) -> None:
    """Does the work of `run_fn`, and keeps the decoded examples in `cache_folder`."""
    custom, export = fn_args.custom_config, fn_args.serving_model_dir
    options, code = Train(**custom["train"]), custom.get("code")
    keras.utils.set_random_seed(options.seed)
    start = _last_pushed(custom.get("pushed")) if options.warm_start else None
    train_folders, eval_folders = (list(map(os.path.dirname, f)) for f in (fn_args.train_files, fn_args.eval_files))
    preprocessing = _fit_target(Preprocessing.of_graph(fn_args.transform_graph_path), train_folders, options)
    description, task = preprocessing.description, preprocessing.description.bound_task()

    feeder = Feeder(preprocessing, options, task, cache_folder)
    batches = feeder.batches(fn_args.train_files)
    validation = _validation_batches(feeder, fn_args.eval_files, description)
    logs, backup = os.path.join(fn_args.model_run_dir, os.path.basename(versions.LOGS)), None
    # A model's own layers and training step may load files long after it is built.
    recorder = UserCode.from_json(code).recording() if code else None
    if custom.get("backup"):
        inputs = [*train_folders, *eval_folders, fn_args.transform_graph_path, *filter(None, [start])]
        backup = Backup(custom["backup"], inputs, custom, recorder.save if recorder else None)
    with recorder or contextlib.nullcontext(), contextlib.closing(Curve(options.epochs, logs)) as curve:
        if custom.get("is_own_loop"):
            model = _train_in_own_loop(code, description, batches, validation, options, curve)
        else:
            model = _train_with_fit(code, description, batches, validation, options, curve, start=start, backup=backup)

    serve = saved_model.write(model, preprocessing, export)["serve_examples"]
    keras_file.save(model, export)
    if files.exists(logs):
        tree.copy_folder(logs, os.path.join(export, versions.LOGS))
    card = scoring.score_new_model(serve, description, eval_folders, options.batch_size, curve.by_name())
    card = dataclasses.replace(card, kept_epoch=curve.best_epoch() if options.patience else None)
    card.save(os.path.join(fn_args.model_run_dir, scorecard.FILE_NAME))
    if backup:
        backup.remove()


def _train_in_own_loop(
    code: str,
    description: Description,
    batches: tf.data.Dataset,
    validation: tf.data.Dataset | None,
    options: Train,
    curve: Curve,
) -> keras.Model:
    """Returns the model that the user's `train.run_fn` trained, once it is known to suit the task."""
    task = description.bound_task()
    shapes, loss = _shapes(task, batches), task.loss(None, None)
    training = own_loop.Training(
        batches, validation, *shapes, list(description.classes), options.epochs, loss, curve.log_epoch
    )
    model = own_loop.run(UserCode.from_json(code).load(), training, curve)
    _check_output(model, task, batches)
    return model


def _train_with_fit(
    code: str | None,
    description: Description,
    batches: tf.data.Dataset,
    validation: tf.data.Dataset | None,
    options: Train,
    curve: Curve,
    *,
    start: str | None,
    backup: Backup | None,
) -> keras.Model:
    """Builds the user's model or the default one, and trains it from new weights or from the pushed version `start`."""
    strategy = devices.strategy_for(options.batch_size, description.counts)
    if strategy.num_replicas_in_sync > 1:  # A short batch may leave a GPU nothing, and its batch norm NaN.
        batches = batches.take(description.counts[TRAIN] // options.batch_size)
    with strategy.scope():
        model = _compiled_model(description.bound_task(), batches, options, code)
    if start:
        keras_file.warm_start(model, description, start)
    if code and validation is not None and not _can_evaluate(model, validation):
        validation = None
    loop.fit(model, batches, validation, options, curve, backup)
    return model


def _last_pushed(folder: str | None) -> str | None:
    """Returns the version that a warm start begins from, or None before the first push."""
    if not folder:
        raise ImagenormError(
            "train.warm_start begins from the last model in the run's `output`, which is empty. Set that parameter."
        )
    version = versions.newest(folder)
    if version is None:
        _log.info("  train.warm_start: %s holds no model yet, so training starts from new weights", folder)
    return version


def _fit_target(preprocessing: Preprocessing, folders: list[str], options: Train) -> Preprocessing:
    """Adds what the task learns from the training targets to `preprocessing`. Raises now if an export would fail."""
    description = preprocessing.description
    if not description.inputs:
        raise ImagenormError(f"preprocessing_fn returns no image for the model, only {', '.join(description.needs)}.")
    task = description.bound_task()
    if task.target_is_normalized or task.target.image or task.target.name not in preprocessing.specs:
        heads.denormalizing_head(preprocessing, task.target.name)  # Only for its checks.
    batches = scoring.stored_batches(folders, task.target.keys, options.batch_size if task.target.image else 128)
    target = task.fit_target(
        (tf.nest.map_structure(lambda x: x.numpy(), task.true_targets(x)) for _, x in batches), options
    )
    description = dataclasses.replace(description, classes=target.classes, facts=target.facts)
    return dataclasses.replace(preprocessing, description=description)


def _validation_batches(feeder: Feeder, patterns: list[str], description: Description) -> tf.data.Dataset | None:
    """Returns the batches of the validation set, or None if it is empty."""
    if not description.counts.get(EVAL):
        return None
    batches, task = feeder.batches(patterns, EVAL), description.bound_task()
    if task.ignore is None:
        return batches
    # The model has no score for a class id that only the validation masks hold.
    known = len(task.target.classes)
    return batches.map(no_autograph(lambda inputs, ids: (inputs, tf.where(ids < known, ids, task.ignore))))


def _can_evaluate(model: keras.Model, validation: tf.data.Dataset) -> bool:
    """Tells whether Keras can evaluate the user's model. It cannot if the loss lies in `train_step` alone."""
    try:
        model.evaluate(validation, verbose=0)
    except (ValueError, TypeError, NotImplementedError, tf.errors.InvalidArgumentError) as error:
        warnings.warn(
            f"train.model: the epochs get no validation figures, since `evaluate` fails ({str(error).strip():.200}). "
            "Give the model a `test_step`, or a loss that takes the validation targets.",
            ImagenormWarning,
            stacklevel=2,
        )
        return False
    return True


def _shapes(task: Task, batches: tf.data.Dataset) -> tuple[Shapes, Shape]:
    """Returns the shapes of the model's input and output, for one example."""
    inputs, targets = tf.nest.map_structure(lambda spec: spec.shape[1:], batches.element_spec)
    return tf.nest.map_structure(tuple, inputs), task.output_shape(tuple(targets))


def _check_output(model: keras.Model, task: Task, batches: tf.data.Dataset) -> tuple[str | None, int]:
    """Raises unless the model suits the task. Returns its last activation, and the length of its output's last axis."""
    task.check(model)
    traced = tf.function(lambda x: model(x, training=False)).get_concrete_function(batches.element_spec[0])
    activation = last_activation(traced)
    output = tf.nest.map_structure(tf.type_spec_from_value, traced.structured_outputs)
    tf.function(lambda x: task.head(x, activation), autograph=False).get_concrete_function(output)  # It may raise.
    return activation, tf.nest.flatten(output)[0].shape[-1]


def _compiled_model(task: Task, batches: tf.data.Dataset, options: Train, code: str | None) -> keras.Model:
    """Builds the user's model or the default one, checks it against the task, and compiles it if need be."""
    build = UserCode.from_json(code).load() if code else task.build_model
    model = build(*_shapes(task, batches))
    if not isinstance(model, keras.Model):
        raise ImagenormError(f"train.model returned {model!r:.80}. Return a Keras 3 model (`import keras`).")
    activation, scores = _check_output(model, task, batches)
    if not model.compiled:
        schedule = keras.optimizers.schedules.CosineDecay(options.learning_rate, options.epochs * len(batches))
        loss = devices.averaged(task.loss(options.loss, activation))
        model.compile(keras.optimizers.Adam(schedule), loss, metrics=task.training_metrics(scores))
    elif unused := [f"train.{key}" for key in ("loss", "learning_rate", "class_weights") if options.given().get(key)]:
        raise ImagenormError(
            f"{' and '.join(unused)} cannot be applied, since train.model returns a model that is already compiled. "
            f"Return it uncompiled, or leave {'them' if unused[1:] else 'the key'} out of the config."
        )
    return model
