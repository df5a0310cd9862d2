"""The entry point that every container of a compiled pipeline runs.

TFX's entry point assumes Vertex AI. This one brings what open-source Kubeflow hands a step to that form.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
from typing import Any

from imagenorm import files
from imagenorm.errors import ImagenormError, find_input_error
from imagenorm.tfx import internals, outputs
from imagenorm.tfx.kubeflow import parameters, shipping, steps

_LOGS = "executor-logs"
_MOUNTS = {"minio": "minio", "s3": "s3", "gs": "gcs"}


def main(arguments: list[str]) -> None:
    """Runs one step: a TFX executor or, where none is named, the final step that publishes the results."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("executor_class_path", "json_serialized_invocation_args", "json_serialized_inputs_spec_args"):
        parser.add_argument(f"--{flag}")
    options, beam_arguments = parser.parse_known_args(arguments)
    call = json.loads(options.json_serialized_invocation_args)
    mapped = _use_local_paths(call)
    if mapped:
        shipping.check_runner_is_in_pod(beam_arguments)
    if output := call["inputs"].get("parameterValues", {}).get("output"):
        _claim_output(output)
    with tempfile.TemporaryDirectory() as scratch:
        if options.executor_class_path is None:
            _publish(call)
        else:
            _fill_types(call, json.loads(options.json_serialized_inputs_spec_args))
            parameters.apply(call["inputs"].get("parameterValues", {}), scratch)
            options.json_serialized_invocation_args = json.dumps(call)
            internals.run_kubeflow_step(options, beam_arguments)
    _remove_local_uris(call["outputs"]["outputFile"], mapped)


def _claim_output(output: str) -> None:
    """Claims the output folder and tests writing to it, so that a run fails at its first step and not at its end."""
    probe = files.partial_path(output)
    try:
        outputs.claim_location(output)
        files.write(probe, "")
        files.remove(probe)
    except OSError as error:
        raise ImagenormError(
            f"{output}: user {os.geteuid()} cannot write here ({error.strerror}). Kubeflow does not change a "
            "volume's owner: give that user the folder with chown, or choose a bucket."
        ) from None


def _artifacts(call: Any, side: str) -> list[tuple[str, Any]]:
    return [(key, item) for key, group in call[side].get("artifacts", {}).items() for item in group["artifacts"]]


def _use_local_paths(call: Any) -> set[str]:
    """Rewrites artifact URIs to the local paths that Kubeflow's launcher copies to and from, and returns the paths."""
    has_logs = call["outputs"].get("artifacts", {}).pop(_LOGS, None) is not None  # From 2.5, if it publishes logs.
    is_open_source = has_logs or "KFP_POD_NAME" in os.environ
    root, mapped = os.environ.get("IMAGENORM_MOUNT_ROOT", "/"), set()
    for _, artifact in [*_artifacts(call, "inputs"), *_artifacts(call, "outputs")]:
        scheme, _, location = artifact["uri"].partition("://")
        if scheme in _MOUNTS and (is_open_source or scheme != "gs"):
            artifact["uri"] = os.path.join(root, _MOUNTS[scheme], location.partition("?")[0])
            mapped.add(artifact["uri"])
    return mapped


def _fill_types(call: Any, inputs_spec: Any) -> None:
    for key, artifact in _artifacts(call, "inputs"):
        artifact["type"] = inputs_spec["artifacts"][key]["artifactType"]
    for _, artifact in _artifacts(call, "outputs"):
        files.make_folder(artifact["uri"])


def _publish(call: Any) -> None:
    input_uris = {key: artifact["uri"] for key, artifact in _artifacts(call, "inputs")}
    produced = dict(_artifacts(call, "outputs"))
    output = call["inputs"].get("parameterValues", {}).get("output")
    produced["metrics"]["metadata"] = steps.publish(**input_uris, report=produced["report"]["uri"], output=output)
    result = {
        key: {"artifacts": [{k: item[k] for k in ("name", "uri", "metadata") if k in item}]}
        for key, item in produced.items()
    }
    files.write(call["outputs"]["outputFile"], json.dumps({"artifacts": result}))


def _remove_local_uris(path: str, mapped: set[str]) -> None:
    """Removes local paths from a step's output, or the launcher would take them for new URIs and skip the upload."""
    result = json.loads(files.read_text(path))
    for group in result.get("artifacts", {}).values():
        for artifact in group["artifacts"]:
            if artifact.get("uri") in mapped:
                del artifact["uri"]
    files.write(path, json.dumps(result))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    logging.getLogger("imagenorm").setLevel(logging.INFO)  # `basicConfig` does nothing once an import has logged.
    try:
        main(sys.argv[1:])
    except Exception as error:
        if find_input_error(error) is None:
            raise
        print(f"imagenorm: {find_input_error(error)}", file=sys.stderr)
        sys.exit(2)
