"""Exports a model behind its transform, as a SavedModel that loads with TensorFlow alone."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from imagenorm import files
from imagenorm.config import IMAGE, LABEL
from imagenorm.core import storage
from imagenorm.core.options import Image
from imagenorm.data.normalizer import Normalizer
from imagenorm.errors import ImagenormError
from imagenorm.export import heads, model_use, rest_types, versions, warm_up
from imagenorm.export.description import EXTRA, FILE_NAME
from imagenorm.export.preprocessing import Preprocessing
from imagenorm.files import tree
from imagenorm.tasks.activation import last_activation

Signatures = dict[str, tuple[Callable[..., dict[str, Any]], list[tf.TensorSpec]]]


def export_model(
    model: Callable[..., Any],
    transform: Any,
    path: files.PathLike,
    *,
    image: Image | None = None,
    classes: Iterable[Any] | None = None,
    target: Any = None,
    logits: bool | None = None,
    versioned: bool = True,
) -> str:
    """Writes a model behind a fitted transform, as a SavedModel that takes image files or pixels.

    Args:
        model: A Keras model or a `tf.function` on normalized images. One with several inputs takes the transform's
            outputs of those names.
        transform: A transform graph's folder, the output folder of a run, or a `Normalizer`. If the model holds that
            normalization, as `Normalizer.layer()`, it is applied once. With None, the model gets the decoded pixels.
        path: A folder of numbered versions, to which the next one is added.
        image: How to decode. Only a transform graph needs none.
        classes: Their names, in the order of the model's scores. The export then serves `label` and `probabilities`.
        target: The feature that the model predicts, to serve in its own units. With neither this nor `classes`, the
            model's output is served as it is.
        logits: Whether the scores for `classes` still need a softmax. By default they do, unless they come from a
            softmax or a sigmoid and the graph shows that they stay within 0 to 1.
        versioned: False writes into `path` itself, as the `run_fn` of a TFX Trainer must.

    Returns:
        The folder of the SavedModel.

    Raises:
        ImagenormError: If the model does not fit `classes`, if the transform was fitted in other units than `image`
            decodes to, or if it cannot be served or inverted.

    Example:
        >>> import tempfile
        >>> import numpy as np
        >>> import imagenorm
        >>> norm = imagenorm.fit(np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3))
        >>> model = tf.function(lambda images: images[:, 0, 0, :2])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     os.path.basename(export_model(model, norm, folder, image=Image(size=2), classes=["cat", "dog"]))
        '1'
    """
    if transform is None or isinstance(transform, Normalizer):
        if image is None:
            raise ImagenormError("Only a graph knows how to decode. Pass image=Image(size=..., channels=...).")
        preprocessing = Preprocessing.from_normalizer(transform, image)
        if target is not None and transform is None:
            raise ImagenormError("target names a feature of the transform, and there is none. Leave it out.")
        target = None if target is None or transform is None else transform.select(target).feature.name
    else:
        preprocessing = Preprocessing.of_graph(os.fspath(getattr(transform, "_transform_output_dir", transform)), image)
    for item in preprocessing.normalizer.fitted if preprocessing.normalizer else ():
        item.check_private()
    use = model_use.analyze_model(model, preprocessing.output_specs(), preprocessing.description.inputs)
    model, preprocessing = use.run, _avoid_normalizing_twice(preprocessing, use, target)
    names = [name.decode() if isinstance(name, bytes) else str(name) for name in _as_list(classes)]
    if logits is not None and not names:
        raise ImagenormError("logits says how to read the scores of classes. Pass classes=[...], or leave it out.")
    description = dataclasses.replace(
        preprocessing.description, classes=names, target=LABEL if names else target, task=None, targets=[], facts={}
    )
    preprocessing = dataclasses.replace(preprocessing, description=description)
    if not versioned:
        _check_replaceable(os.fspath(path))
        write(model, preprocessing, os.fspath(path), logits=logits)
        return os.fspath(path)
    with versions.next_version(os.fspath(path)) as (scratch, final):
        write(model, preprocessing, scratch, logits=logits)
    return final


def _avoid_normalizing_twice(
    preprocessing: Preprocessing, use: model_use.ModelUse, target: str | None
) -> Preprocessing:
    """Returns the preprocessing that gives the model its inputs, without a normalization that the model holds."""
    description, normalizer = dataclasses.replace(preprocessing.description, inputs=use.names), preprocessing.normalizer
    if target and (restored := description.fitted(target, normalizer)) and use.applies(restored, inverse=True):
        raise ImagenormError(f"{target}: the model brings its output back to these units itself. Leave target out.")
    applied = [item for name in use.names if (item := description.fitted(name, normalizer))]
    is_partial = normalizer is not None and bool(normalizer.lacks.steps)
    is_held = any(map(use.applies, normalizer.fitted if normalizer and is_partial else applied))
    images = [description.images[key] for key in description.served_keys if key in description.images]
    fitted_in = [(item.units, image.pixel_dtype) for item in use.unscaled for image in images]
    is_second = applied and any(units and units.suit(dtype) and units.high > 1 for units, dtype in fitted_in)
    if (is_held and (is_partial or len(description.served_keys) > 1)) or (is_second and not is_held):
        raise ImagenormError(
            "The model holds a normalization of raw pixels, and the transform does more or other things to them, so "
            "they would be normalized twice. Take the layer out of the model, or pass transform=None and image=."
        )
    if is_held or preprocessing.resources is None:  # A graph was fitted on what it decodes.
        (image,) = images
        for item in use.unscaled if is_held or not applied else applied:
            item.check_units(image.pixel_dtype)
        if is_held:
            preprocessing = Preprocessing.from_normalizer(normalizer, image, is_applied=False)
            whole = next(filter(None, map(description.wholes.get, description.served_keys)), None)
            wholes = {IMAGE: whole} if whole else {}
            description = dataclasses.replace(preprocessing.description, wholes=wholes, patch=description.patch)
    return dataclasses.replace(preprocessing, description=description)


def _check_replaceable(folder: str) -> None:
    """Raises if the folder holds a model that imagenorm did not export, since an export replaces only an export."""
    is_ours = files.exists(os.path.join(folder, EXTRA, FILE_NAME))
    if not is_ours and any(files.exists(os.path.join(folder, name)) for name in ("saved_model.pb", "variables")):
        raise ImagenormError(f"{folder}: holds a model that imagenorm did not export. Give another folder.")


def _as_list(classes: Any) -> list[Any]:
    return [] if classes is None else list(classes.numpy() if tf.is_tensor(classes) else classes)


def write(
    model: Callable[..., Any], preprocessing: Preprocessing, folder: str, *, logits: bool | None = None
) -> dict[str, Any]:
    """Writes the SavedModel and its extra assets into `folder`, and returns its signatures.

    In a bucket, saved_model.pb is written last, since a server loads any folder that has one.
    """
    if files.is_uri(folder):
        with tempfile.TemporaryDirectory() as local:
            signatures = write(model, preprocessing, local, logits=logits)
            tree.copy_folder(local, folder)
        return signatures
    model_with_head = _model_with_head(model, preprocessing, logits)
    functions = _signatures(_predictor(model_with_head, preprocessing), preprocessing)
    signatures = _trace_signatures(functions)
    signatures |= _trace_signatures(_rest_signatures(functions, signatures["serving_default"].structured_outputs))
    module = tf.Module()
    module.transform = preprocessing.resources
    module.predict_preprocessed = model_with_head  # For other runtimes, which get a preprocessing of their own.
    module.weights = list(signatures["serving_default"].variables)
    tf.saved_model.save(module, folder, signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False))

    extra = os.path.join(folder, EXTRA)
    preprocessing.description.save(extra)
    if preprocessing.normalizer is not None:
        preprocessing.normalizer.save(extra)
    if preprocessing.statistics is not None:
        preprocessing.statistics.save(os.path.join(extra, storage.FILE_NAME))
    _write_warm_up(extra, preprocessing, signatures)
    return signatures


def _trace_signatures(functions: Signatures) -> dict[str, Any]:
    return {
        name: tf.function(function, input_signature=specs, autograph=False).get_concrete_function()
        for name, (function, specs) in functions.items()
    }


def _model_with_head(model: Callable[..., Any], preprocessing: Preprocessing, logits: bool | None) -> Any:
    """Returns the `tf.function` from a model's inputs to its predictions. A predicted image is still normalized."""
    run = (lambda x: model(x, training=False)) if hasattr(model, "trainable_weights") else model
    scores = tf.function(run, autograph=False)

    @tf.function(autograph=False)
    def predict(inputs: Any) -> dict[str, Any]:
        output = scores(inputs)
        if preprocessing.description.task is None:
            return dict(output) if isinstance(output, Mapping) else {"predictions": output}
        activation = None if logits else last_activation(scores.get_concrete_function(inputs))
        task = preprocessing.description.bound_task()
        return heads.answer(task, output, activation or ("softmax" if logits is False else None))

    return predict


def _predictor(model_with_head: Callable[..., Any], preprocessing: Preprocessing) -> Callable[..., Any]:
    """Returns the `tf.function` that turns the stored features of a request into its predictions."""

    @tf.function(autograph=False)
    def predict(stored: dict[str, Any]) -> dict[str, Any]:
        answer = model_with_head(preprocessing.model_inputs(preprocessing(stored)))
        if target := preprocessing.description.normalized_target:
            answer |= heads.denormalizing_head(preprocessing, target)(answer[target], stored)
        return answer | heads.known_groups(preprocessing, stored)

    return predict


def _signatures(predict: Callable[..., Any], preprocessing: Preprocessing) -> Signatures:
    """Returns the function and the input specs of each signature: for files, pixels or examples, and for scoring."""
    description = preprocessing.description
    keys, task = description.served_keys, description.bound_task() if description.task else None

    def from_files(*batches: tf.Tensor) -> dict[str, Any]:
        return {key: _stored_file(preprocessing, key, batch) for key, batch in zip(keys, batches, strict=True)}

    def from_pixels(*batches: tf.Tensor) -> dict[str, Any]:
        convert = {
            key: preprocessing.from_pixels if key in description.images else preprocessing.as_stored for key in keys
        }
        return {key: convert[key](key, batch) for key, batch in zip(keys, batches, strict=True)}

    def preprocess(*batches: tf.Tensor) -> dict[str, Any]:
        inputs = preprocessing.model_inputs(preprocessing(from_files(*batches)))
        return inputs if isinstance(inputs, dict) else {IMAGE: inputs}

    def score(examples: tf.Tensor) -> dict[str, Any]:
        assert task is not None
        stored = preprocessing.parse(examples, sorted({*keys, *task.target.keys}))
        return task.score_outputs(predict({key: stored[key] for key in keys}), task.true_targets(stored))

    file_specs = [_input_spec(preprocessing, key, encoded=True) for key in keys]
    pixel_specs = [_input_spec(preprocessing, key, encoded=False) for key in keys]
    example_specs = [tf.TensorSpec([None], tf.string, "examples")]
    functions: Signatures = {
        "serving_default": (lambda *batches: predict(from_files(*batches)), file_specs),
        "serve_pixels": (lambda *batches: predict(from_pixels(*batches)), pixel_specs),
        "serve_examples": (lambda examples: predict(preprocessing.parse(examples, keys)), example_specs),
        "preprocess": (preprocess, file_specs),
    }
    if task and task.target.keys and task.evaluator.model["signature_name"] == "score_examples":
        functions["score_examples"] = (score, example_specs)
    return functions


def _rest_signatures(functions: Signatures, answer: Mapping[str, Any]) -> Signatures:
    """Returns a `_rest` twin of each serving signature with a dtype that TensorFlow Serving's REST API cannot carry."""

    def twin(function: Callable[..., Any], specs: list[tf.TensorSpec]) -> Any:
        def serve(*batches: tf.Tensor) -> dict[str, Any]:
            cast = (rest_types.from_request(batch, spec.dtype) for batch, spec in zip(batches, specs, strict=True))
            return tf.nest.map_structure(rest_types.to_answer, function(*cast))

        return serve, list(map(rest_types.spec_for, specs))

    return {
        f"{name}_rest": twin(*functions[name])
        for name in ("serving_default", "serve_pixels", "serve_examples")
        if not all(rest_types.is_carried(x.dtype) for x in [*functions[name][1], *tf.nest.flatten(answer)])
    }


def _input_spec(preprocessing: Preprocessing, key: str, *, encoded: bool) -> tf.TensorSpec:
    """Returns a signature's input for a stored feature. With `encoded` an image comes as a file, else as pixels."""
    image, stored = preprocessing.description.images.get(key), preprocessing.specs[key]
    takes_bytes = encoded and (image is not None or stored.dtype == tf.string)
    name = preprocessing.description.input_names(encoded=takes_bytes)[key]
    if takes_bytes and (image is not None or name == f"{IMAGE}_bytes"):
        return tf.TensorSpec([None], tf.string, name)
    if image is None:
        return tf.TensorSpec(stored.shape, stored.dtype, name)
    if image.shape and (image.size is None or stored.dtype != tf.string):
        return tf.TensorSpec([None, *image.shape], image.pixel_dtype, name)
    return tf.TensorSpec([None] * (1 + len(image.stored_layout)), image.pixel_dtype, name)


def _stored_file(preprocessing: Preprocessing, key: str, batch: tf.Tensor) -> Any:
    image = preprocessing.description.images.get(key)
    if image is not None and preprocessing.specs[key].dtype != tf.string:  # Raw bytes for a list of numbers.
        batch = tf.ensure_shape(
            tf.io.decode_raw(batch, image.pixel_dtype), [None, tf.TensorShape(image.shape).num_elements()]
        )
    return preprocessing.as_stored(key, batch)


def _write_warm_up(folder: str, preprocessing: Preprocessing, signatures: Mapping[str, Any]) -> None:
    """Writes a blank request for each signature that needs no target, which TensorFlow Serving replays as it loads."""
    description = preprocessing.description
    images = {key: description.images.get(key) for key in description.served_keys}
    by_name = {
        name: images[key] for encoded in (True, False) for key, name in description.input_names(encoded=encoded).items()
    }
    stored = {}
    for key, image in images.items():
        spec = preprocessing.specs[key]
        stored[key] = warm_up.blank(tf.TensorSpec(spec.shape, spec.dtype), image)

    def request(name: str) -> dict[str, Any]:
        if name.startswith("serve_examples"):
            return {"examples": warm_up.as_examples(stored)}
        specs = tf.nest.flatten(signatures[name].structured_input_signature)
        return {spec.name: warm_up.blank(spec, by_name.get(spec.name)) for spec in specs}

    requests = {name: request(name) for name in signatures if name != "score_examples"}
    # Serving does not load a model whose warm-up fails. A trial is slow, so it is only made in doubt.
    is_guess = not all(image and (image.size or image.shape) for image in images.values())
    if preprocessing.resources is not None and not description.direct:  # Its own decoder may take no pixels.
        requests = {name: inputs for name, inputs in requests.items() if warm_up.succeeds(signatures[name], inputs)}
    elif is_guess and not warm_up.succeeds(signatures["serving_default"], requests["serving_default"]):
        requests = {}
    warm_up.write(os.path.join(folder, warm_up.FILE_NAME), requests.items())
