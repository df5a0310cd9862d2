"""`create_pipeline` turns a config into ExampleGen, ImageTransform, Trainer, Evaluator and Pusher."""

import json
import logging
import os
import warnings
from collections.abc import Mapping
from typing import Any

import tensorflow_model_analysis as tfma
from tfx.components import Pusher, Trainer
from tfx.orchestration import metadata
from tfx.orchestration.pipeline import Pipeline
from tfx.proto import pusher_pb2
from tfx.types import channel

from imagenorm import files
from imagenorm.config import Config, Evaluate, as_config
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.export import versions
from imagenorm.files import tree
from imagenorm.resolve import TrainingData, resolve
from imagenorm.targets.table import row_of
from imagenorm.tasks import losses
from imagenorm.tfx import beam_options, outputs
from imagenorm.tfx.components.drift_check import ImageDriftCheck
from imagenorm.tfx.components.drop_check import DropCheck
from imagenorm.tfx.components.evaluator import Evaluator
from imagenorm.tfx.components.example_gen.component import ImageExampleGen
from imagenorm.tfx.components.transform.component import ImageTransform
from imagenorm.usercode import UserCode
from imagenorm.usercode.origins import own_version

HANDOVER = os.path.join(outputs.PIPELINE, ".resolved")  # Where a run in progress leaves its resolved data.
BACKUP = ("Trainer", "backup")  # Below the pipeline root: the checkpoints of trainings that have not ended.


def create_pipeline(
    config: Config | Mapping[str, Any] | files.PathLike, *, out: files.PathLike | None = None
) -> Pipeline:
    """Builds the whole pipeline, for TFX's `LocalDagRunner`.

    Args:
        config: A `Config`, a dict of its keys, or a YAML file.
        out: Replaces the config's output folder, which holds the artifacts, the metadata store and the pushed model.

    Returns:
        The pipeline.

    Raises:
        ImagenormError: If the config is wrong, the data is not understood, or the folder holds someone else's files.

    Example:
        >>> pipeline = create_pipeline({"data": "photos"}, out="out")
    """
    config = as_config(config)
    resolved = resolve(config.replace(out=out) if out else config).for_training()
    logging.getLogger("imagenorm").info("%s", resolved.objective)
    for text in resolved.catalog.warnings:
        warnings.warn(text, ImagenormWarning, stacklevel=2)
    return local_pipeline(resolved, outputs.SERVING_MODEL)


def local_pipeline(resolved: TrainingData, push_to: str, work: str | None = None, *, force: bool = False) -> Pipeline:
    """Builds the pipeline for this machine. `work` is the local folder for an `out` in a bucket."""
    config, catalog = resolved.config, resolved.catalog
    if not config.out:
        raise ImagenormError("The pipeline needs an output folder. Pass --out, or set `out` in the config.")
    out = outputs.claim(work or config.out, catalog)
    root = os.path.join(out, outputs.PIPELINE)
    # A step for each span lets TFX's cache answer for the old ones.
    readers = [example_gen(config, location, span) for span, (location, _) in catalog.span_listings.items()]
    for reader in readers:  # This is part of the cache key, so it is set whether or not anything is handed over.
        reader.exec_properties["handover_folder"] = os.path.join(out, HANDOVER)
    return Pipeline(
        config.name,
        root,
        components=components(
            config,
            readers,
            os.path.join(out, push_to),
            cache_dir=None if force else os.path.join(root, "analyzer_cache"),
            # A push to a hidden folder is not final, so the caller compares the models, outside TFX's cache.
            out=out if push_to == outputs.SERVING_MODEL else None,
            backup=os.path.join(root, *BACKUP),
        ),
        enable_cache=not force,
        metadata_connection_config=metadata.sqlite_metadata_connection_config(os.path.join(out, outputs.METADATA)),
        beam_pipeline_args=beam_options.with_defaults(config.beam_pipeline_args),
    )


def example_gen(config: Config, location: str, span: int = 0) -> ImageExampleGen:
    """Builds the step that reads the config's data, or the one span of it that lies at `location`."""
    options = {key: value for key, value in config.for_ingestion().given().items() if key != "data"}
    if location != config.data:
        options.pop("spans", None)
    reader = ImageExampleGen(location, span=span, **options)
    return reader if location == config.data else reader.with_id(f"ImageExampleGen-{span}")


def components(
    config: Config,
    readers: list[ImageExampleGen],
    push_to: str,
    *,
    cache_dir: str | None,
    out: str | None = "",
    backup: str | None = None,
) -> list[Any]:
    """Builds every step. `DropCheck` looks for the last pushed model in `out`, and with None is left out.

    The Trainer keeps a checkpoint of each epoch in the local folder `backup`, if there is one.
    """
    _check_keys(config)
    channels = [reader.outputs["examples"] for reader in readers]
    examples = channel.union(channels) if len(channels) > 1 else channels[0]

    transform = ImageTransform(
        examples,
        **{key: getattr(config, key) for key in ("image", "normalize", "features") if key in config.model_fields_set},
        target=config.target,
        task=config.task,
        columns=config.columns,
        preprocessing_fn=config.preprocessing_fn,
        cache_dir=cache_dir,
        disable_analyzer_cache=cache_dir is None,
        materialize=False,
        disable_statistics=True,
    )
    code, function = config.train.code
    # Only the folder is in the cache key. With its newest version there, each push would cause another training.
    pushed = os.path.join(files.absolute(config.out), outputs.SERVING_MODEL) if config.out else None
    trainer = Trainer(
        run_fn="imagenorm.train.trainer.run_fn",
        examples=examples,
        transform_graph=transform.outputs["transform_graph"],
        custom_config={
            "train": config.train.replace(model=None, run_fn=None).given(),
            "code": UserCode.find(code, function).to_json() if code else None,
            "is_own_loop": bool(config.train.run_fn),
            "pushed": pushed if config.train.warm_start else None,
            "backup": backup,
            "version": own_version(),
        },
    )
    evaluator = Evaluator(examples=examples, model=trainer.outputs["model"], eval_config=_eval_config(config))
    checks = [evaluator]
    if config.drift is not None:
        checks.append(ImageDriftCheck(examples, evaluator.outputs["blessing"], **config.drift.given()))
    if out is not None:
        last_pushed = versions.newest(os.path.join(out, outputs.SERVING_MODEL)) if out else None
        drop_check = DropCheck(
            examples=examples,
            model=trainer.outputs["model"],
            model_run=trainer.outputs["model_run"],
            model_blessing=checks[-1].outputs["blessing"],
            output=out,
            options=json.dumps({"batch_size": config.train.batch_size, "max_drop": config.evaluate.max_drop}),
            last_pushed=tree.digest_of_stamps(last_pushed) if last_pushed else "none",
        )
        checks.append(drop_check)
    pusher = Pusher(
        model=trainer.outputs["model"],
        model_blessing=checks[-1].outputs["blessing"],
        push_destination=pusher_pb2.PushDestination(filesystem={"base_directory": push_to}),
    )
    return [*readers, transform, trainer, *checks, pusher]


def _check_keys(config: Config) -> None:
    """Refuses the keys that cannot apply to the task, before any step runs."""
    row = row_of(config.task or "")
    if config.train.loss:
        losses.named(config.train.loss)
    unused = {
        "evaluate.max_error": row.higher_is_better and config.evaluate.max_error,
        "evaluate.min_accuracy": not row.higher_is_better and config.evaluate.min_accuracy,
        "train.ignore_index": row.load().ignore is None and config.train.ignore_index is not None,
        "train.class_weights": not row.load().takes_class_weights and config.train.class_weights,
    }
    for key in filter(unused.get, unused):
        raise ImagenormError(
            f"{key} cannot apply to the task {config.task}, whose figure is {row.metric.replace('_', ' ')}. Remove it."
        )


def gate(options: Evaluate, *, higher_is_better: bool) -> tfma.MetricThreshold:
    """Returns the threshold that the Evaluator holds a model's figure to."""
    bound = {"upper_bound": {"value": options.max_error or 1e300}}
    if higher_is_better:
        bound = {"lower_bound": {"value": options.min_accuracy - 1e-12}}  # So that an equal score passes.
    return tfma.MetricThreshold(value_threshold=tfma.GenericValueThreshold(**bound))


def _eval_config(config: Config) -> tfma.EvalConfig:
    row = row_of(config.task or "")
    spec, threshold = row.load().evaluator, gate(config.evaluate, higher_is_better=row.higher_is_better)
    model = tfma.ModelSpec(**spec.model, model_type="tf_generic")
    metrics = [
        tfma.MetricConfig(**spec.metric, config=json.dumps({"name": row.metric, **spec.options}), threshold=threshold),
        tfma.MetricConfig(class_name="ExampleCount"),
    ]
    return tfma.EvalConfig(
        model_specs=[model], metrics_specs=[tfma.MetricsSpec(metrics=metrics)], slicing_specs=[tfma.SlicingSpec()]
    )


def read_metrics(evaluation: str) -> dict[str, float]:
    (overall,) = tfma.load_metrics(evaluation)
    return {item.key.name: item.value.double_value.value for item in overall.metric_keys_and_values}
