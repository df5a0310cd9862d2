"""Compiles a config to Kubeflow's pipeline IR, version 2.1."""

import json
import logging
import os
import re
from collections.abc import Mapping
from typing import Any

import yaml
from tfx.orchestration.kubeflow.v2 import kubeflow_v2_dag_runner as runners
from tfx.orchestration.pipeline import Pipeline

from imagenorm import files
from imagenorm.config import Config, as_config
from imagenorm.config.kubeflow import PIPELINE_KIND
from imagenorm.errors import SECRET_IN_URL, ImagenormError
from imagenorm.files import destinations
from imagenorm.resolve import resolve
from imagenorm.targets.inference import without_data
from imagenorm.tfx import beam_options
from imagenorm.tfx.kubeflow import limits, parameters, secrets, shipping
from imagenorm.tfx.pipeline import components, example_gen

_COMMAND = ["python", "-m", "imagenorm.tfx.kubeflow.entry"]
_PUBLISH = "Publish"
_PUBLISHED = {
    "statistics": "ImageTransform",
    "transform_graph": "ImageTransform",
    "evaluation": "Evaluator",
    "pushed_model": "Pusher",
    "blessing": "DropCheck",
}
_JSON_PARAMETERS = ("code", "custom_config", "options")


def compile_pipeline(
    config: Config | Mapping[str, Any] | files.PathLike,
    image: str,
    out: files.PathLike,
    *,
    data: str | None = None,
    output: str | None = None,
) -> None:
    """Compiles the pipeline for Kubeflow Pipelines v2.

    Args:
        config: A `Config`, a dict of its keys, or a YAML file.
        image: The container image that the steps run in.
        out: The YAML file to write. It never replaces the config.
        data: Replaces the config's as the default of that parameter.
        output: Replaces the config's `out` as the default of that parameter.

    Raises:
        ImagenormError: If the config asks for what the cluster cannot run.

    Example:
        >>> compile_pipeline("config.yaml", "registry.example/imagenorm:0.3.0", "pipeline.yaml")
    """
    if not (os.fspath(out).endswith(PIPELINE_KIND.suffixes) or files.is_device(out)):
        raise ImagenormError(f"{out}: Kubeflow takes a pipeline as YAML. End the name in .yaml.")
    with destinations.reserved(out, PIPELINE_KIND):
        files.write(out, _compile_to_yaml(as_config(config), image, data, output))


def _compile_to_yaml(config: Config, image: str, data: str | None, output: str | None) -> str:
    """Compiles the pipeline with TFX, adapts it to open-source Kubeflow too, and returns its YAML."""
    from imagenorm.tfx.kubeflow import pods  # It needs kfp's compiler, which kfp hides from a running component.

    secrets.refuse({**config.given(), "--image": image, "--data": data, "--output": output})
    shipping.check_user_code(config)
    data, output = data or config.data, output or config.out or ""
    for path in (data, output):
        if re.search(r"\$[$(]|\{\{", path):
            raise ImagenormError(f"{path}: the cluster would rewrite $$, $( or {{{{ in this path. Rename it.")
    config = _add_likely_task(config)
    # The cache lies in the run's `output`, so the steps learn of it only when they run.
    steps = components(config, [example_gen(config, config.data)], "unused", cache_dir=None)
    limits.check(config, [*(step.id for step in steps), _PUBLISH])
    pipeline = Pipeline(
        config.name,
        config.kubeflow.pipeline_root or "unused",
        components=steps,
        beam_pipeline_args=beam_options.with_defaults(config.beam_pipeline_args, ship=False),
    )
    options = runners.KubeflowV2DagRunnerConfig(
        default_image=image, default_commands=_COMMAND, use_pipeline_spec_2_1=True
    )
    spec = runners.KubeflowV2DagRunner(options).run(pipeline, write_out=False)["pipelineSpec"]

    _add_publish(spec, image)
    parameters.declare(spec, config, data, output)
    for name, task in spec["root"]["dag"]["tasks"].items():
        # Kubeflow's cache knows the data only by its location.
        task["cachingOptions"] = {"enableCache": False}
        _escape_placeholders(task["inputs"].get("parameters", {}))
        shipping.check_size(name, task["inputs"].get("parameters", {}))
    platform = pods.add_settings(spec, config.kubeflow)
    spec.pop("defaultPipelineRoot", None)
    if config.kubeflow.pipeline_root:
        spec["defaultPipelineRoot"] = config.kubeflow.pipeline_root
    documents = json.dumps([spec, *platform])
    return yaml.safe_dump_all(json.loads(documents))  # Through JSON, or YAML would write a shared node as an alias.


def _add_likely_task(config: Config) -> Config:
    """Returns the config with its task, guessed if the data is out of reach. The first step reports a wrong guess."""
    try:
        resolved = None if files.is_uri(config.data) else resolve(config)
    except ImagenormError:
        resolved = None
    objective = without_data(config) if resolved is None else resolved.for_training().objective
    logging.getLogger("imagenorm").info("%s", objective)
    return config.replace(**objective.keys())


def _add_publish(spec: Any, image: str) -> None:
    """Adds the last task, which is no TFX component: it copies the results to `output` and shows the report."""

    def kind(title: str) -> Any:
        return {"artifactType": {"schemaTitle": title, "schemaVersion": "0.0.1"}}

    made = {name: part["outputDefinitions"]["artifacts"] for name, part in spec["components"].items()}
    spec["components"][_PUBLISH] = {
        "executorLabel": f"{_PUBLISH}_executor",
        "inputDefinitions": {"artifacts": {key: made[task][key] for key, task in _PUBLISHED.items()}},
        "outputDefinitions": {"artifacts": {"metrics": kind("system.Metrics"), "report": kind("system.HTML")}},
    }
    links = {
        key: {"taskOutputArtifact": {"producerTask": task, "outputArtifactKey": key}}
        for key, task in _PUBLISHED.items()
    }
    spec["root"]["dag"]["tasks"][_PUBLISH] = {
        "taskInfo": {"name": _PUBLISH},
        "componentRef": {"name": _PUBLISH},
        "dependentTasks": sorted(set(_PUBLISHED.values())),
        "inputs": {"artifacts": links},
    }
    container = {"image": image, "command": _COMMAND, "args": ["--json_serialized_invocation_args", "{{$}}"]}
    spec["deploymentSpec"]["executors"][f"{_PUBLISH}_executor"] = {"container": container}


def _escape_placeholders(inputs: Any) -> None:
    """Escapes {{, which Kubeflow and Argo rewrite, and $$ and $(NAME), which Kubernetes does, also in a user's code.

    In JSON these signs are always within a string, where they have another spelling.
    """
    for name in set(_JSON_PARAMETERS) & set(inputs):
        value = inputs[name]["runtimeValue"]
        value["constant"] = value["constant"].replace("{{", r"\u007b\u007b").replace("$", r"\u0024")


def submit(
    path: files.PathLike,
    url: str,
    *,
    namespace: str | None = None,
    token: str | None = None,
    service_account: str | None = None,
) -> str:
    """Starts a run of a compiled pipeline.

    Args:
        path: What `compile_pipeline` wrote.
        url: Of the Kubeflow Pipelines server.
        namespace: Where to run it.
        token: A bearer token.
        service_account: The Kubernetes service account that the steps run as.

    Returns:
        The run's id.

    Raises:
        ImagenormError: If the server cannot be reached, or refuses.

    Example:
        >>> run_id = submit("pipeline.yaml", "https://kubeflow.example/pipeline")  # doctest: +SKIP
    """
    if SECRET_IN_URL.search(url):
        raise ImagenormError(f"{url}: holds a credential. Leave it out, and set IMAGENORM_KFP_TOKEN, or pass token=.")
    import kfp
    import kfp_server_api
    import urllib3

    try:
        client = kfp.Client(host=url, namespace=namespace or "kubeflow", existing_token=token)
        run = client.create_run_from_pipeline_package(
            os.fspath(path), enable_caching=False, namespace=namespace, service_account=service_account
        )
    except (kfp_server_api.ApiException, urllib3.exceptions.HTTPError, TimeoutError) as error:
        cause = (
            f"{error.status} {error.body or error.reason}" if isinstance(error, kfp_server_api.ApiException) else error
        )
        raise ImagenormError(
            f"{url}: did not start the run ({str(cause)[:300]}). Check the address, --namespace, "
            f"--service-account and IMAGENORM_KFP_TOKEN; {path} can also be uploaded by hand."
        ) from None
    return str(run.run_id)
