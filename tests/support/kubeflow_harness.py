"""Executes compiled IR without a cluster: each step's own command, as a process, called as a back end calls it."""

import graphlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import yaml

from warm import Process


class Vertex:
    """Steps read and write their artifacts in place."""

    environment = ()

    def __init__(self, folder):
        self.folder = folder

    def uri(self, task, key):
        return str(self.folder / "bucket" / task / key)

    def stored(self, uri):
        return Path(uri)

    def prepare(self, task, call, pod):
        call["outputs"]["outputFile"] = self.uri(task, "executor_output.json")

    def collect(self, artifacts, pod):
        pass


class OpenSource(Vertex):
    """A launcher copies artifacts between an object store and the pod's own disk."""

    environment = (("KFP_POD_NAME", "pod-1"),)

    def uri(self, task, key):
        return f"minio://mlpipeline/v2/artifacts/{task}/{key}"

    def stored(self, uri):
        return self.folder / "store" / uri.removeprefix("minio://")

    def prepare(self, task, call, pod):
        for group in call["inputs"]["artifacts"].values():
            (artifact,) = group["artifacts"]
            artifact["type"] = {"instanceSchema": ""} if "instanceSchema" in artifact["type"] else artifact["type"]
            _copy(self.stored(artifact["uri"]), pod / artifact["uri"].replace("://", "/"))
        logs = {"type": {"schemaTitle": "system.Artifact"}, "uri": self.uri(task, "executor-logs")}
        call["outputs"]["artifacts"]["executor-logs"] = {"artifacts": [logs]}
        call["outputs"]["outputFile"] = str(pod / "tmp" / "kfp_outputs" / "output_metadata.json")

    def collect(self, artifacts, pod):
        for artifact in artifacts:
            assert artifact["uri"].startswith("minio://"), "the launcher would skip this upload"
            _copy(pod / artifact["uri"].replace("://", "/"), self.stored(artifact["uri"]))


def _copy(source, destination):
    """Object stores hold files, and no empty folders."""
    for path in [source] if source.is_file() else filter(Path.is_file, source.rglob("*")):
        target = destination / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)


def _expanded(argument, environment):
    """What Kubernetes makes of a container's argument."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: environment.get(found[1], found[0]) if found[1] else "$", argument)


def execute(path, backend, bin_folder, warm, cold=(), done=(), until=None, **given):
    """Returns each task's output artifacts.

    The tasks in `cold` import everything themselves; see warm.py. Those in `done` keep the artifacts that it gives.
    The run ends after the task `until`.
    """
    spec = next(yaml.safe_load_all(path.read_text()))
    declared, tasks = spec["root"]["inputDefinitions"]["parameters"], spec["root"]["dag"]["tasks"]
    values = {name: parameter["defaultValue"] for name, parameter in declared.items()} | given
    assert given.keys() <= declared.keys(), "the back end would refuse this parameter"
    made = dict(done)
    for name in graphlib.TopologicalSorter(
        {n: task.get("dependentTasks", ()) for n, task in tasks.items()}
    ).static_order():
        if name in made:
            continue
        component = spec["components"][tasks[name]["componentRef"]["name"]]
        made[name] = {
            key: {"name": f"artifacts/{name}-{key}", "type": output["artifactType"], "uri": backend.uri(name, key)}
            for key, output in component["outputDefinitions"]["artifacts"].items()
        }
        call = json.loads(json.dumps(_call(tasks[name], component, values, made, made[name])))
        pod = backend.folder / "pod"
        pod.mkdir(parents=True)
        backend.prepare(name, call, pod)
        container = spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        line = [json.dumps(call) if part == "{{$}}" else part for part in container["command"] + container["args"]]
        environment = {
            "PATH": str(bin_folder),
            "HOME": str(pod),
            "NO_GCE_CHECK": "true",
            "IMAGENORM_MOUNT_ROOT": str(pod),
            **dict(backend.environment),
        }
        environment |= {key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"}
        line, log = [_expanded(part, environment) for part in line], backend.folder / f"{name}.log"
        assert max(len(part.encode()) for part in line) < 131_072, "Linux would refuse this argument"
        if name in cold:
            with log.open("w") as file:
                code = subprocess.call(line, cwd=pod, env=environment, stdout=file, stderr=file, timeout=600)
        else:
            assert line[0] == "python"
            code = Process(warm, line[1:], cwd=pod, env=environment, log=log).wait()
        assert code == 0, f"{name}: {log.read_text()[-4000:]}"
        for key, group in json.loads(Path(call["outputs"]["outputFile"]).read_text())["artifacts"].items():
            made[name][key] |= group["artifacts"][0]
        backend.collect(made[name].values(), pod)
        shutil.rmtree(pod)
        if name == until:
            break
    return made


def _call(task, component, values, made, outputs):
    parameters, artifacts = {}, {}
    for key, source in task["inputs"].get("parameters", {}).items():
        assert key in component["inputDefinitions"]["parameters"]
        is_constant = "runtimeValue" in source
        parameters[key] = (
            source["runtimeValue"]["constant"] if is_constant else values[source["componentInputParameter"]]
        )
        assert "{{" not in str(parameters[key]), "the back end would take this for a placeholder"
    for key, source in task["inputs"].get("artifacts", {}).items():
        link = source["taskOutputArtifact"]
        artifacts[key] = {"artifacts": [made[link["producerTask"]][link["outputArtifactKey"]]]}
    return {
        "inputs": {"parameterValues": parameters, "artifacts": artifacts},
        "outputs": {"artifacts": {key: {"artifacts": [artifact]} for key, artifact in outputs.items()}},
    }
