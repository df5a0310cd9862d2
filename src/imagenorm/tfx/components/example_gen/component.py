"""`ImageExampleGen` writes any source of images as TFX examples."""

import dataclasses
import json
import os
import pickle
from typing import Any

from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import Channel, ComponentSpec, standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from imagenorm import files
from imagenorm.config import Data
from imagenorm.resolve import ResolvedData, TrainingData, resolve
from imagenorm.tfx import internals
from imagenorm.tfx.components.example_gen.executor import IngestExecutor, config_of
from imagenorm.usercode.origins import own_version


class ImageExampleGenSpec(ComponentSpec):
    PARAMETERS = {  # noqa: RUF012
        "input_base": ExecutionParameter(type=str),
        "options": ExecutionParameter(type=str),
        "span": ExecutionParameter(type=int),
        "fingerprint": ExecutionParameter(type=str, optional=True),
        "handover_folder": ExecutionParameter(type=str, optional=True),
    }
    INPUTS: dict[str, Any] = {}  # noqa: RUF012
    OUTPUTS = {  # noqa: RUF012
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "schema": ChannelParameter(type=standard_artifacts.Schema),
    }


class FingerprintDriver(internals.Driver):
    """Resolves the data just before a run, unless it was handed over, so that TFX's cache notices a changed file."""

    def added_properties(self, properties: dict[str, Any]) -> dict[str, str]:
        return {"fingerprint": properties.get("fingerprint") or _cache_key(resolve(config_of(properties)))}


class ImageExampleGen(base_beam_component.BaseBeamComponent):
    """Writes any source as `train` and `eval` splits of tf.Examples. Its outputs are `examples` and `schema`.

    Each example holds its images as stored, its target and its `source`. Every image is decoded once, so that a bad
    one is named here and not in training. Held-out copies of training images are left out, and are listed in the
    `profile.json` of `examples`.

    Args:
        input_base: A folder, a manifest or any other source.
        span: The number of this batch of data, if data arrives in batches.
        **options: The config's keys on data: `image`, `features`, `task`, `splits`, `skip_bad` and so on.

    Raises:
        ImagenormError: If an option is wrong.

    Example:
        >>> examples = ImageExampleGen("photos", eval_share=0.1, skip_bad=True)
    """

    SPEC_CLASS = ImageExampleGenSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(IngestExecutor)
    DRIVER_CLASS = FingerprintDriver

    def __init__(self, input_base: files.PathLike, *, span: int = 0, **options: Any) -> None:
        stored_options = Data(data=files.absolute(input_base), **options).for_ingestion().given()
        super().__init__(
            ImageExampleGenSpec(
                input_base=stored_options.pop("data"),
                options=json.dumps(stored_options, sort_keys=True),
                span=span,
                examples=Channel(type=standard_artifacts.Examples),
                schema=Channel(type=standard_artifacts.Schema),
            )
        )


def hand_over(reader: ImageExampleGen, resolved: TrainingData, folder: str) -> None:
    """Gives a reader its resolved data through a file in `folder`, since TFX passes only text to a step."""
    resolved = dataclasses.replace(resolved, config=config_of(reader.exec_properties))
    reader.exec_properties.update(fingerprint=_cache_key(resolved), handover_folder=folder)
    files.write(os.path.join(folder, _cache_key(resolved)), pickle.dumps(resolved))


def _cache_key(resolved: ResolvedData) -> str:
    return f"{own_version()}-{resolved.fingerprint}"
