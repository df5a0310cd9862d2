"""Gives each step its resources and Kubernetes settings, in the fields that kfp's own compiler writes for them."""

import copy
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from google.protobuf import json_format
from kfp import dsl, kubernetes

from imagenorm.config.kubeflow import Kubeflow, Pod

_BACKOFF = "30s"  # kfp's default retries at once, before a passing fault can clear.


@dsl.container_component
def _step():  # type: ignore[no-untyped-def]
    return dsl.ContainerSpec(image="unused")


def add_settings(spec: Any, options: Kubeflow) -> list[Any]:
    """Adds the settings to a pipeline's spec, and returns the further YAML document that Kubernetes needs, if any.

    TFX's compiler has no place for most of them. So kfp compiles a task with each step's settings, which are copied.
    """
    tasks, names = spec["root"]["dag"]["tasks"], dict[str, str]()

    def with_settings():  # type: ignore[no-untyped-def]
        pods = {step: options.pod_of(step) for step in tasks}
        for step, pod in pods.items():  # Steps with equal settings share a task, since kfp is slow to make one.
            twin = next((other for other in names if pods[other] == pod), None)
            names[step] = names[twin] if twin else _task(pod, options.volume).name

    with ThreadPoolExecutor(1) as thread:  # kfp inspects the whole stack for each setting, and a new one is short.
        pipeline = thread.submit(dsl.pipeline, with_settings).result()
    compiled = json_format.MessageToDict(pipeline.pipeline_spec)
    platforms = json_format.MessageToDict(pipeline.platform_spec).get("platforms")
    on_kubernetes = platforms["kubernetes"]["deploymentSpec"]["executors"] if platforms else {}
    executors = {}
    for step, name in names.items():
        ours, theirs = _executor_label(spec, step), _executor_label(compiled, name)
        container = compiled["deploymentSpec"]["executors"][theirs]["container"]
        spec["deploymentSpec"]["executors"][ours]["container"] |= _pick(container, "resources", "env")
        tasks[step] |= _pick(compiled["root"]["dag"]["tasks"][name], "retryPolicy")
        if theirs in on_kubernetes:
            executors[ours] = copy.deepcopy(on_kubernetes[theirs])
    return [{"platforms": {"kubernetes": {"deploymentSpec": {"executors": executors}}}}] if executors else []


def _task(pod: Pod, volume: str | None) -> dsl.PipelineTask:
    """Adds a task with these settings to the pipeline that kfp is building."""
    cpu = f"{pod.cpu:g}"
    memory = f"{pod.memory_gb:.0f}G" if pod.memory_gb % 1 == 0 else f"{pod.memory_gb * 1000:.0f}M"  # Whole numbers.
    task = _step().set_cpu_request(cpu).set_cpu_limit(cpu).set_memory_request(memory).set_memory_limit(memory)
    if pod.accelerator:
        task.set_accelerator_type(pod.accelerator).set_accelerator_limit(pod.accelerator_count)
    if pod.retries:
        task.set_retry(pod.retries, backoff_duration=_BACKOFF)
    for name, value in pod.env.items():
        task.set_env_variable(name, value)
    for variable, place in pod.secrets.items():
        secret, key = place.split("/")
        kubernetes.use_secret_as_env(task, secret, {key: variable})
    for label, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in pod.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    if volume:
        kubernetes.mount_pvc(task, *volume.split(":", 1))
    return task


def _executor_label(spec: Any, task: str) -> str:
    return spec["components"][spec["root"]["dag"]["tasks"][task]["componentRef"]["name"]]["executorLabel"]


def _pick(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: copy.deepcopy(fields[key]) for key in keys if key in fields}  # YAML would alias a shared value.
