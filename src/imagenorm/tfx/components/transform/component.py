"""The `ImageTransform` component, which takes the place of the stock Transform in a pipeline."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.orchestration.data_types import RuntimeParameter
from tfx.proto import transform_pb2
from tfx.types import BaseChannel, Channel, ComponentSpec, standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.types.standard_component_specs import TransformSpec
from tfx.utils import json_utils

from imagenorm import files
from imagenorm.config import Config, Feature
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.steps.chain import Chain
from imagenorm.steps.normalize import Normalize
from imagenorm.tfx import internals
from imagenorm.tfx.components.artifacts import ImageStatistics
from imagenorm.tfx.components.transform import feature_statistics, user_functions
from imagenorm.tfx.components.transform.executor import TransformExecutor
from imagenorm.usercode.origins import own_version

_DEFAULT: Any = object()
_TEXTS = (*user_functions.REFERENCES, *user_functions.FOUND, "custom_config", "cache_dir")


class ImageTransformSpec(ComponentSpec):
    PARAMETERS = {  # noqa: RUF012
        "options": ExecutionParameter(type=str),
        "version": ExecutionParameter(type=str),
        "splits_config": ExecutionParameter(type=transform_pb2.SplitsConfig, optional=True),
        **{name: ExecutionParameter(type=str, optional=True) for name in _TEXTS},
    }
    INPUTS = TransformSpec.INPUTS | {"schema": ChannelParameter(type=standard_artifacts.Schema, optional=True)}
    OUTPUTS = TransformSpec.OUTPUTS | {"statistics": ChannelParameter(type=ImageStatistics)}
    TYPE_ANNOTATION = TransformSpec.TYPE_ANNOTATION


class CodeDriver(internals.Driver):
    """Reads the code that a run-time parameter names just before a run, so that TFX's cache notices an edit."""

    def added_properties(self, properties: dict[str, Any]) -> dict[str, str]:
        return user_functions.find(properties)


class ImageTransform(base_beam_component.BaseBeamComponent):
    """Takes the place of the stock Transform, with its arguments and outputs, and adds the output `statistics`.

    Args:
        examples: From `ImageExampleGen` or a stock ExampleGen.
        schema: Without one, it is read off the first records.
        module_file: A file with your own `preprocessing_fn`, and perhaps a `stats_options_updater_fn`.
        preprocessing_fn: Or that function itself, "file.py:function" or a dotted path.
        splits_config: By default, `train` is analysed and every split is transformed.
        analyzer_cache: An earlier run's `updated_analyzer_cache`.
        materialize: Whether to write `transformed_examples`.
        disable_analyzer_cache: Whether to leave out `updated_analyzer_cache`.
        force_tf_compat_v1: Must be False.
        custom_config: Passed to your functions, if they take it.
        disable_statistics: Whether to leave out TFDV's five outputs. Images are measured in any case.
        stats_options_updater_fn: Changes TFDV's options. It is given like `preprocessing_fn`.
        image: How to decode, without a function of your own. What it leaves out is read off the data.
        normalize: How to normalize; None for not at all.
        features: Instead of those two, for several images in an example.
        target: What a model will predict, as in a config.
        task: As in a config.
        columns: Numeric features to normalize and give to the model.
        cache_dir: Keeps the totals of earlier spans between runs, without a Resolver.

    Raises:
        ImagenormError: If options are wrong or at odds.

    Example:
        >>> transform = ImageTransform(ImageExampleGen("photos").outputs["examples"], image=Image(size=224))
    """

    SPEC_CLASS = ImageTransformSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(TransformExecutor)
    DRIVER_CLASS = CodeDriver

    def __init__(
        self,
        examples: BaseChannel,
        schema: BaseChannel | None = None,
        module_file: files.PathLike | RuntimeParameter | None = None,
        preprocessing_fn: str | Callable[..., Any] | RuntimeParameter | None = None,
        splits_config: transform_pb2.SplitsConfig | None = None,
        analyzer_cache: BaseChannel | None = None,
        materialize: bool = True,
        disable_analyzer_cache: bool = False,
        force_tf_compat_v1: bool = False,
        custom_config: Mapping[str, Any] | None = None,
        disable_statistics: bool = False,
        stats_options_updater_fn: str | Callable[..., Any] | None = None,
        *,
        image: Image | None = None,
        normalize: Normalize | Chain | None = _DEFAULT,
        features: Mapping[str, Feature] | None = None,
        target: str | Sequence[str] | None = None,
        task: str | None = None,
        columns: Sequence[str] = (),
        cache_dir: files.PathLike | None = None,
    ) -> None:
        """Checks the options, and stores them as text, which is all that TFX passes to an executor."""
        if force_tf_compat_v1:
            raise ImagenormError(
                "ImageTransform cannot honour force_tf_compat_v1=True, since it traces your function with "
                "TensorFlow 2. Leave it out, or keep the stock Transform for a function that needs TensorFlow 1."
            )
        if disable_analyzer_cache and (analyzer_cache or cache_dir):
            raise ImagenormError("ImageTransform got a cache and disable_analyzer_cache. Give one.")
        if splits_config is not None and not splits_config.analyze:
            raise ImagenormError("splits_config: names no split to analyze. Add one, as in analyze=['train'].")
        arguments = {"image": image, "features": features, "target": target, "task": task, "columns": columns}
        options: dict[str, Any] = {key: value for key, value in arguments.items() if value}
        if normalize is not _DEFAULT:
            options["normalize"] = normalize
        left_out = [
            *(() if materialize else ["transformed_examples"]),
            *(["updated_analyzer_cache"] if disable_analyzer_cache else ()),
            *(feature_statistics.OUTPUTS if disable_statistics else ()),
        ]
        outputs = {key: Channel(kind.type) for key, kind in ImageTransformSpec.OUTPUTS.items() if key not in left_out}
        if materialize:
            outputs["transformed_examples"].matching_channel_name = "examples"
        super().__init__(
            ImageTransformSpec(
                examples=examples,
                schema=schema,
                analyzer_cache=analyzer_cache,
                options=json.dumps(Config(data="", **options).given(), sort_keys=True),
                version=own_version(),
                **user_functions.as_properties(
                    module_file=module_file,
                    preprocessing_fn=preprocessing_fn,
                    stats_options_updater_fn=stats_options_updater_fn,
                ),
                custom_config=None if custom_config is None else json_utils.dumps(custom_config),
                splits_config=splits_config,
                cache_dir=cache_dir and files.absolute(cache_dir),
                **outputs,
            )
        )
