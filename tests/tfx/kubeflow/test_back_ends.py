"""What one back end cannot do is refused when compiling, or else by the first step."""

import json
import os
import tempfile

import pytest
import yaml

from helpers import cli, put, refusal, skip_module_on_arm

skip_module_on_arm()

from imagenorm import ImagenormError
from imagenorm.tfx.kubeflow import entry

REMOTE = ["--runner=DataflowRunner", "--sdk_container_image=ours:1"]
VERTEX = {"platform": "vertex"}


def compiling(folder, **keys):
    config = put(folder / "a.yaml", yaml.safe_dump({"data": "/data", "target": "label", **keys}))
    return ["compile", config, "--image", "image:1", "--out", folder / "ir.yaml"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kubeflow": {"platform": "vertex", "volume": "a:/data"}}, "Vertex AI mounts no volume"),
        ({"kubeflow": {"platform": "open-source"}, "beam_pipeline_args": REMOTE}, "the pod's own disk"),
        ({"kubeflow": {"volume": "a:/data"}, "beam_pipeline_args": REMOTE}, "the pod's own disk"),
        ({"data": "/data/$(HOME)"}, "would rewrite"),
        *(
            ({"kubeflow": keys}, message)
            for keys, message in [
                ({**VERTEX, "cpu": 97}, "kubeflow.cpu: is 97, and Vertex AI gives a step at most 96"),
                ({**VERTEX, "steps": {"Trainer": {"memory_gb": 625}}}, "kubeflow.steps.Trainer.memory_gb: is 625"),
                ({**VERTEX, "steps": {"Trainer": {"tolerations": [{"key": "a"}]}}}, "Trainer.tolerations: Vertex AI"),
                ({**VERTEX, "node_selector": {"pool": "a"}}, "kubeflow.node_selector: Vertex AI"),
                ({**VERTEX, "accelerator": "nvidia.com/gpu"}, "Write it like NVIDIA_TESLA_T4."),
                ({**VERTEX, "pipeline_root": "s3://bucket"}, "Give a gs:// folder"),
                ({"volume": "a:/data", "accelerator": "NVIDIA_TESLA_T4"}, "Write it like nvidia.com/gpu."),
                ({"accelerator_count": 2}, "no accelerator to count"),
                ({"steps": {"trainer": {}}}, "Did you mean 'Trainer'?"),
                ({"steps": {"Trainer": {"gpus": 1}}}, "unknown key 'gpus'"),
                ({"env": {"DB_PASSWORD": "hunter2"}}, "kubeflow.env.DB_PASSWORD: holds a credential"),
                ({"env": {"A": "{{$}}"}}, "for a placeholder"),
                ({"env": {"A": "b"}, "secrets": {"A": "store/key"}}, "secrets too"),
                ({"node_selector": {"pool": "two words"}}, "node_selector"),
                ({"tolerations": [{"value": "a"}]}, "names no taint"),
                ({"tolerations": [{"operator": "Exists", "value": "a"}]}, "matches any value"),
                ({"tolerations": [{"key": "a", "toleration_seconds": 5}]}, "only to the effect NoExecute"),
            ]
        ),
    ],
)
def test_refused_when_compiling(keys, message, tmp_path):
    assert message in refusal(*compiling(tmp_path, **keys))
    assert not (tmp_path / "ir.yaml").exists()


def test_vertex_gets_one_document_and_a_volume_is_warned_of(tmp_path):
    most = {"cpu": 96, "memory_gb": 624, "accelerator": "NVIDIA_TESLA_T4", "retries": 1, "pipeline_root": "gs://a/b"}
    most["env"] = {"TOKENIZERS_PARALLELISM": 0}
    done = cli(*compiling(tmp_path, kubeflow=VERTEX | most, beam_pipeline_args=REMOTE))
    assert done.returncode == 0 and "warning" not in done.stderr
    first = yaml.safe_load((tmp_path / "ir.yaml").read_text())["root"]["dag"]["tasks"]["ImageExampleGen"]
    assert first["inputs"]["parameters"]["output"] == {"componentInputParameter": "output"}
    assert "Vertex AI refuses" in cli(*compiling(tmp_path, kubeflow={"volume": "a:/data"})).stderr


def call(*, logs=False, **parameters):
    outputs = {name: {"artifacts": [{"uri": f"gs://root/{name}"}]} for name in ["examples", *["executor-logs"] * logs]}
    return {"inputs": {"parameterValues": parameters}, "outputs": {"artifacts": outputs}}


@pytest.mark.parametrize(
    ("logs", "pod_name", "uri"),
    [(False, None, "gs://root/examples"), (True, None, "/gcs/root/examples"), (False, "pod-1", "/gcs/root/examples")],
)
def test_open_source_kubeflow_is_known_by_its_logs_or_its_pods_name(logs, pod_name, uri, monkeypatch):
    monkeypatch.delenv("KFP_POD_NAME", raising=False)
    if pod_name:
        monkeypatch.setenv("KFP_POD_NAME", pod_name)
    given = call(logs=logs)
    entry._use_local_paths(given)
    assert given["outputs"]["artifacts"] == {"examples": {"artifacts": [{"uri": uri}]}}


def test_the_first_step_refuses_a_remote_runner_on_open_source_kubeflow():
    with pytest.raises(ImagenormError, match="the pod's own disk"):
        entry.main(["--json_serialized_invocation_args", json.dumps(call(logs=True)), *REMOTE])


def test_the_first_step_refuses_a_volume_that_it_cannot_write():
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as volume:
        os.chmod(volume, 0o555)
        os.seteuid(user or 1000)  # Root may write anywhere.
        try:
            with pytest.raises(ImagenormError, match=f"user {user or 1000} cannot write here.*chown"):
                entry.main(["--json_serialized_invocation_args", json.dumps(call(logs=True, output=f"{volume}/out"))])
        finally:
            os.seteuid(user)
