"""Each step's settings lie where kfp's own compiler puts them, and a run's parameters act as the config's keys do."""

import json

import pytest
import yaml

from helpers import skip_module_on_arm

skip_module_on_arm()

import kfp
from kfp import dsl, kubernetes

from imagenorm import ImagenormError
from imagenorm.tfx.kubeflow import compile_pipeline, parameters

SETTINGS = """
platform: open-source
cpu: 0.5
memory_gb: 1.5
retries: 2
volume: images:/data
env: {OMP_NUM_THREADS: 4, VERBOSE: true}
secrets: {S3_KEY: store/key}
tolerations: [{key: spot, value: "yes", effect: NoExecute, toleration_seconds: 60}]
steps:
  Trainer:
    cpu: 8
    memory_gb: 32
    accelerator: nvidia.com/gpu
    accelerator_count: 2
    retries: 0
    env: {OMP_NUM_THREADS: 8}
    secrets: {HUB: hub/read}
    node_selector: {example.com/pool: gpu}
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
"""


@dsl.container_component
def trainer():
    return dsl.ContainerSpec(image="image:1")


@dsl.container_component
def other():
    return dsl.ContainerSpec(image="image:1")


@dsl.pipeline
def by_hand():
    small = other().set_cpu_request("0.5").set_cpu_limit("0.5").set_memory_request("1500M").set_memory_limit("1500M")
    small.set_retry(2, "30s").set_env_variable("OMP_NUM_THREADS", "4")
    kubernetes.add_toleration(small, "spot", "Equal", "yes", "NoExecute", 60)
    large = trainer().set_cpu_request("8").set_cpu_limit("8").set_memory_request("32G").set_memory_limit("32G")
    large.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(2).set_env_variable("OMP_NUM_THREADS", "8")
    for task in (small, large):
        task.set_env_variable("VERBOSE", "true")
        kubernetes.mount_pvc(task, "images", "/data")
        kubernetes.use_secret_as_env(task, "store", {"key": "S3_KEY"})
    kubernetes.use_secret_as_env(large, "hub", {"read": "HUB"})
    kubernetes.add_node_selector(large, "example.com/pool", "gpu")
    kubernetes.add_toleration(large, "nvidia.com/gpu", "Exists")


def settings_by_task(path):
    spec, platform = yaml.safe_load_all(path.read_text())
    settings = {}
    for name, task in spec["root"]["dag"]["tasks"].items():
        label = spec["components"][task["componentRef"]["name"]]["executorLabel"]
        container = spec["deploymentSpec"]["executors"][label]["container"]
        on_kubernetes = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"][label]
        settings[name] = container["resources"], container["env"], task.get("retryPolicy"), on_kubernetes
    return settings


def test_each_setting_is_where_kfp_puts_it(tmp_path):
    ours, theirs = tmp_path / "ours.yaml", tmp_path / "theirs.yaml"
    compile_pipeline({"data": "/data", "kubeflow": yaml.safe_load(SETTINGS)}, "image:1", ours)
    kfp.compiler.Compiler().compile(by_hand, str(theirs))
    expected = settings_by_task(theirs)
    others = ["ImageExampleGen", "ImageTransform", "Evaluator", "DropCheck", "Pusher", "Publish"]
    assert settings_by_task(ours) == {"Trainer": expected["trainer"], **dict.fromkeys(others, expected["other"])}
    loaded = kfp.components.load_component_from_file(str(ours))
    assert len(loaded.platform_spec.platforms["kubernetes"].deployment_spec.executors) == 7


def values_by_task(folder, keys, **given):
    """What a back end hands each task, in a run with these parameters."""
    compile_pipeline({"data": "/data", **keys}, "image:1", folder / "ir.yaml")
    root = yaml.load((folder / "ir.yaml").read_text(), yaml.CSafeLoader)["root"]
    run = {name: item["defaultValue"] for name, item in root["inputDefinitions"]["parameters"].items()}
    assert given.keys() <= run.keys()
    return {
        name: {
            key: item["runtimeValue"]["constant"]
            if "runtimeValue" in item
            else (run | given)[item["componentInputParameter"]]
            for key, item in task["inputs"].get("parameters", {}).items()
        }
        for name, task in root["dag"]["tasks"].items()
    }


REGRESS = {"task": "regress", "target": "age"}
OPTIONS = {"Trainer": "custom_config", "Evaluator": "eval_config", "DropCheck": "options", "ImageDriftCheck": "options"}


@pytest.mark.parametrize(
    ("keys", "given", "same_as"),
    [
        (
            {"drift": {}},
            {"epochs": 3.0, "batch_size": 4.0, "learning_rate": 0.1, "min_accuracy": 0.9, "max_drop": "5%"}
            | {"drift_threshold": 0.5, "drift_block": True},
            {
                "train": {"epochs": 3, "batch_size": 4, "learning_rate": 0.1},
                "evaluate": {"min_accuracy": 0.9, "max_drop": "5%"},
                "drift": {"threshold": 0.5, "block": True},
            },
        ),
        (REGRESS, {"max_error": 2.0, "max_drop": "null"}, {"evaluate": {"max_error": 2, "max_drop": None}}),
        (REGRESS | {"evaluate": {"max_error": 2}}, {"max_error": 0.0}, {"evaluate": {}}),
    ],
    ids=["classify", "regress", "no bound"],
)
def test_a_parameter_acts_as_its_key_does(keys, given, same_as, tmp_path):
    run, compiled = values_by_task(tmp_path, keys, **given), values_by_task(tmp_path, keys | same_as)
    for task in run.keys() & OPTIONS:
        parameters.apply(run[task], "unused")
        assert json.loads(run[task][OPTIONS[task]]) == json.loads(compiled[task][OPTIONS[task]]), task


@pytest.mark.parametrize("given", [{"batch_size": 0}, {"min_accuracy": 90.0}, {"max_drop": "a lot"}], ids="".join)
def test_a_wrong_parameter_stops_the_first_step(given, tmp_path):
    with pytest.raises(ImagenormError, match=f"the run's parameter {''.join(given)}"):
        parameters.apply(values_by_task(tmp_path, {}, **given)["ImageExampleGen"], "unused")
