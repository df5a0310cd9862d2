"""Declares the parameters of a run when compiling, and puts their values into each step's options when it runs.

TFX's own run-time parameters lose their defaults, and cannot reach into `custom_config` or `eval_config`.
"""

import json
import os
from typing import Any

import tensorflow_model_analysis as tfma
from tfx.utils import proto_utils

from imagenorm.config import SPAN, Config, Drift, Evaluate, Train
from imagenorm.errors import ImagenormError
from imagenorm.targets.table import row_of
from imagenorm.tfx import outputs
from imagenorm.tfx.components import span_cache
from imagenorm.tfx.pipeline import gate

_FIRST = "ImageExampleGen"  # It gets every parameter, so that a wrong value stops a run at its start.
# Each parameter's type, and the later steps that take it.
_PARAMETERS = {
    "data": ("STRING", ["ImageTransform"]),
    "output": ("STRING", ["ImageTransform", "Trainer", "DropCheck", "Publish"]),
    "epochs": ("NUMBER_INTEGER", ["Trainer"]),
    "batch_size": ("NUMBER_INTEGER", ["Trainer", "DropCheck"]),
    "learning_rate": ("NUMBER_DOUBLE", ["Trainer"]),
    "min_accuracy": ("NUMBER_DOUBLE", ["Evaluator"]),
    "max_error": ("NUMBER_DOUBLE", ["Evaluator"]),
    "max_drop": ("STRING", ["DropCheck"]),
    "drift_threshold": ("NUMBER_DOUBLE", ["ImageDriftCheck"]),
    "drift_block": ("BOOLEAN", ["ImageDriftCheck"]),
}


def declare(spec: Any, config: Config, data: str, output: str) -> None:
    """Adds the parameters that apply to this config to a pipeline's spec, with the config's values as defaults."""
    train, evaluate = config.train, config.evaluate
    defaults: dict[str, Any] = {"data": data, "output": output, "epochs": train.epochs, "batch_size": train.batch_size}
    defaults["max_drop"] = "null" if evaluate.max_drop is None else str(evaluate.max_drop)
    if not train.run_fn:
        defaults["learning_rate"] = train.learning_rate
    if row_of(config.task or "").higher_is_better:
        defaults["min_accuracy"] = evaluate.min_accuracy
    else:
        defaults["max_error"] = evaluate.max_error or 0.0
    if config.drift is not None:
        defaults |= {"drift_threshold": config.drift.threshold, "drift_block": config.drift.block}
    declared = spec["root"].setdefault("inputDefinitions", {}).setdefault("parameters", {})
    for name, default in defaults.items():
        kind, takers = _PARAMETERS[name]
        declared[name] = {"parameterType": kind, "defaultValue": default, "isOptional": True}
        for task in (_FIRST, *takers):
            key = "input_base" if (task, name) == (_FIRST, "data") else name
            spec["components"][task]["inputDefinitions"].setdefault("parameters", {})[key] = {"parameterType": kind}
            inputs = spec["root"]["dag"]["tasks"][task]["inputs"]
            inputs.setdefault("parameters", {})[key] = {"componentInputParameter": name}


def apply(values: dict[str, Any], scratch: str) -> None:
    """Moves the run's parameters, among a step's `values`, to where that step reads them. Raises if one is wrong."""
    train, evaluate, drift = _take_options(values)
    data, output = values.pop("data", values.get("input_base", "")), values.get("output")
    if output and SPAN in data:
        values[span_cache.PROPERTY] = os.path.join(output, outputs.SPAN_CACHE)
    if "run_fn" in values:
        custom = json.loads(values["custom_config"])
        compiled = Train(**custom["train"])
        # A learning rate that is set outright is refused for a model which comes compiled, so only changes are set.
        changes = {key: value for key, value in train.given().items() if value != getattr(compiled, key)}
        custom["train"] = compiled.replace(**changes).given()
        custom["pushed"] = os.path.join(output, outputs.SERVING_MODEL) if output else None
        values["custom_config"] = json.dumps(custom)
    elif "eval_config" in values:
        judging = proto_utils.json_to_proto(values["eval_config"], tfma.EvalConfig())
        threshold = gate(evaluate, higher_is_better="min_accuracy" in evaluate.model_fields_set)
        judging.metrics_specs[0].metrics[0].threshold.CopyFrom(threshold)
        values["eval_config"] = proto_utils.proto_to_json(judging)
    elif "last_pushed" in values:
        values["options"] = json.dumps({"batch_size": train.batch_size, "max_drop": evaluate.max_drop})
    elif "reference_stamp" in values:
        values["options"] = json.dumps(json.loads(values["options"]) | drift.given())
    elif "push_destination" in values:
        # The Pusher copies in any order, and not to s3://. It fills its own artifact, and the last step publishes that.
        values["push_destination"] = json.dumps({"filesystem": {"base_directory": scratch}})


def _take_options(values: dict[str, Any]) -> tuple[Train, Evaluate, Drift]:
    """Removes the parameters that are keys of a config from `values`, and checks them as a config's are checked."""

    def take(*names: str) -> dict[str, Any]:
        return {name.removeprefix("drift_"): values.pop(name) for name in names if name in values}

    if values.get("max_error") == 0:  # Kubeflow has no null for a number.
        values["max_error"] = None
    try:
        return (
            Train(**take("epochs", "batch_size", "learning_rate")),
            Evaluate(**take("min_accuracy", "max_error", "max_drop")),
            Drift(**take("drift_threshold", "drift_block")),
        )
    except ImagenormError as error:
        raise ImagenormError(f"the run's parameter {error} Start the run with another value.") from None
