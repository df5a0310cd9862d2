"""Compiling for Kubeflow, and running what was compiled."""

import contextlib
import ctypes
import http.server
import io
import json
import os
import runpy
import shutil
import struct
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml

from helpers import (
    ROOT,
    assert_describes,
    cli,
    contents,
    newest_model,
    noise,
    put,
    python,
    refusal,
    skip_module_on_arm,
    strict_json,
)

skip_module_on_arm()

import kfp

from imagenorm.config import Config
from imagenorm.resolve import resolve
from imagenorm.tfx.components import inputs, span_cache
from kubeflow_harness import OpenSource, Vertex, execute

PREPROCESSING = """
import imagenorm
from sizes import SIDE

def preprocessing_fn(inputs):
    assert f"{{$}}" == "{" + "$}"
    assert len("$$ $(HOME)") == 10
    pixels = imagenorm.decode(inputs["image"], imagenorm.Image(size=SIDE, channels=3, dtype="uint8"))
    return {"image": imagenorm.transform.normalize(pixels), "label": inputs["label"]}
"""

BLIND = """
import keras
import model

def build_model(input_shape, output_shape):
    blindfold = keras.layers.Rescaling(0.0)
    return keras.Sequential([keras.Input(input_shape), blindfold, model.build_model(input_shape, output_shape)])
"""
SIZED = "data: /elsewhere\nimage: {size: 32}\n"


def statistics_in(folder):
    return strict_json(Path(folder, "statistics.json").read_text())["features"]


def compiled(folder, config):
    """Compiles a config beside the files in `code`, and removes them, since no container has them."""
    done = cli("compile", put(folder / "code" / "a.yaml", config), "--image", "image:1", "--out", folder / "ir.yaml")
    assert done.returncode == 0, done.stderr
    shutil.rmtree(folder / "code")
    return folder / "ir.yaml"


def assert_pushed_as_locally(made, backend, out, run, photos):
    assert statistics_in(out) == statistics_in(run)
    files = tf.constant([path.read_bytes() for path in photos.glob("val/*/*")])
    remote, local = (tf.saved_model.load(newest_model(folder)) for folder in (out, run))
    assert np.array_equal(*(model.signatures["preprocess"](image_bytes=files)["image"] for model in (remote, local)))
    assert len(list(out.glob("serving_model/*"))) == 1
    assert (backend.stored(made["Pusher"]["pushed_model"]["uri"]) / "saved_model.pb").exists()
    metrics = made["Publish"]["metrics"]["metadata"]
    assert (metrics["image_mean_1"], metrics["example_count"]) == (statistics_in(run)["image"]["mean"][1], 24)
    assert "Confusion matrix" in backend.stored(made["Publish"]["report"]["uri"]).read_text()


def test_vertex_pushes_a_model_with_the_local_statistics(installed, warm, photos, run, tmp_path):
    keys = "train: {epochs: 100000, warm_start: true, patience: 1, class_weights: balanced}\ndrift: {}"
    pipeline, backend, out = compiled(tmp_path, SIZED + keys), Vertex(tmp_path), tmp_path / "out"
    # Every step has the same imports, so one from a cold start shows that they work.
    (tmp_path / "day-1").symlink_to(photos)
    given = {"data": f"{tmp_path}/day-{{SPAN}}", "output": str(out), "epochs": 1, "batch_size": 16, "drift_block": True}
    made = execute(pipeline, backend, installed, warm, ["Evaluator"], **given, drift_threshold=9.0)
    assert_pushed_as_locally(made, backend, out, run, photos)
    log = (tmp_path / "Trainer.log").read_text()
    assert all(text in log for text in (f"{out}/serving_model holds no", "class weights: ", "weights of epoch 1"))
    assert {"model.keras", "tensorboard"} < {path.name for path in out.glob("serving_model/1/assets.extra/*")}


def test_open_source_kubeflow_runs_the_users_code_and_pushes_unless_a_better_model_is_out(
    installed, warm, photos, run, tmp_path
):
    for name, source in {"own.py": PREPROCESSING, "sizes.py": "SIDE = 32", "blind.py": BLIND}.items():
        put(tmp_path / "code" / name, source)
    shutil.copy(ROOT / "pipeline" / "model.py", tmp_path / "code")
    keys = "preprocessing_fn: own.py\ntrain: {epochs: 1, model: blind.py}\nevaluate: {max_drop: 0.02}"
    pipeline, backend = compiled(tmp_path, SIZED + keys), OpenSource(tmp_path)

    taken = shutil.copytree(run, tmp_path / "taken", ignore=shutil.ignore_patterns("pipeline", "metadata.sqlite"))
    before = contents(taken)
    made = execute(pipeline, backend, installed, warm, data=str(photos), output=str(taken))
    metrics = made["Publish"]["metrics"]["metadata"]
    assert (metrics["pushed"], metrics["accuracy"]) == (0, 0.5)
    after = contents(taken)
    assert b"To push it anyway" in after.pop(Path("held-back.html")) and after == before

    trained, out = {name: made[name] for name in made.keys() - {"DropCheck", "Pusher", "Publish"}}, tmp_path / "out"
    made = execute(pipeline, backend, installed, warm, done=trained, data=str(photos), output=str(out))
    assert_pushed_as_locally(made, backend, out, run, photos)


@contextlib.contextmanager
def watching_reads(folders):
    """Gives the set of the files in these folders that any process opens, as Linux reports them."""
    libc, opened = ctypes.CDLL(None), set()
    queue = libc.inotify_init1(os.O_NONBLOCK)
    watched = {libc.inotify_add_watch(queue, bytes(folder), 0x20): folder for folder in folders}  # IN_OPEN
    yield opened
    with open(queue, "rb", buffering=0) as file:
        events = io.BytesIO(file.read(1 << 22))
    while header := events.read(16):
        watch, _, _, length = struct.unpack("iIII", header)
        opened.add(watched[watch] / events.read(length).rstrip(b"\0").decode())
    opened -= set(folders)


def test_a_recurring_run_reads_only_the_new_span(installed, warm, tmp_path):
    spans = [noise(count, 32, 32, 3, seed=count) // (day + 1) for day, count in enumerate((50, 60, 70))]
    pipeline, out = compiled(tmp_path, "data: /day-{SPAN}\nspans: 2\nimage: {size: 32}"), tmp_path / "out"

    def write_day(day):
        for index, image in enumerate([*spans[day], *noise(2, 32, 32, 3, seed=day)]):
            split = "train" if index < len(spans[day]) else "val"
            put(tmp_path / f"day-{day}" / split / str(index % 2) / f"{index}.png", image)

    def run(name):
        backend, given = OpenSource(tmp_path / name), {"data": f"{tmp_path}/day-{{SPAN}}", "output": str(out)}
        made = execute(pipeline, backend, installed, warm, until="ImageTransform", **given)
        statistics = made["ImageTransform"]["statistics"]
        examples = backend.stored(made["ImageExampleGen"]["examples"]["uri"])
        return statistics["metadata"]["records_read"], statistics_in(backend.stored(statistics["uri"])), examples

    write_day(0)
    write_day(1)
    count, measured, _ = run("first")
    assert count == 50 + 60
    assert_describes(measured["image"], np.concatenate(spans[:2]))

    write_day(2)
    folders = list(tmp_path.glob("day-*/train/*"))
    with watching_reads(folders) as sampled:  # Listing a folder looks at a few files, to learn its layout.
        resolve(Config(data=f"{tmp_path}/day-{{SPAN}}", spans=2))
    with watching_reads(folders) as opened:
        count, measured, examples = run("second")
    assert count == 70
    assert_describes(measured["image"], np.concatenate(spans[1:]))
    assert opened == sampled | set(tmp_path.glob("day-2/train/*/*")) and len(sampled) < 20
    assert len(list(tf.data.TFRecordDataset(sorted(map(str, examples.glob("Split-train/*"))), "GZIP"))) == 60 + 70
    assert [len(list((out / "span_cache" / kind).iterdir())) for kind in ("examples", "totals")] == [2, 2]
    for_drift = inputs.by_span([types.SimpleNamespace(uri=str(examples))])
    assert [(span.span, inputs.load_profile([span]).used["train"]) for span in for_drift] == [(1, 60), (2, 70)]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")], ids=["removed", "changed"])
@pytest.mark.parametrize("name", ["shards/b", "digests.json"])
def test_a_damaged_entry_of_the_span_cache_counts_as_absent(name, damage, tmp_path):
    source, cache, key = tmp_path / "source", str(tmp_path / "cache"), "0" * 32
    put(source / "a", "first")
    put(source / "shards" / "b", "second")
    span_cache.store(cache, key, str(source))
    assert span_cache.restore(cache, key, str(tmp_path / "whole")) and contents(tmp_path / "whole") == contents(source)
    damage(Path(cache, key, name))
    assert not span_cache.restore(cache, key, str(tmp_path / "damaged")) and not (tmp_path / "damaged").exists()


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_every_config_compiles_and_loads_in_kfp(config, tmp_path):
    done = cli("compile", config, "--image", "image:1", "--out", tmp_path / "ir.yaml")
    assert done.returncode == 0, done.stderr
    loaded = kfp.components.load_component_from_file(str(tmp_path / "ir.yaml"))
    spec = loaded.pipeline_spec
    assert spec.schema_version == "2.1.0"
    assert {"data", "output", "epochs", "batch_size", "max_drop"} < set(loaded.component_spec.inputs)
    assert not any(task.caching_options.enable_cache for task in spec.root.dag.tasks.values())


def test_the_runner_script_sets_resources_and_the_volume(tmp_path, monkeypatch):
    monkeypatch.setattr(
        sys, "argv", ["", str(ROOT / "configs" / "kubeflow.yaml"), "image:1", str(tmp_path / "ir.yaml")]
    )
    runpy.run_path(str(ROOT / "pipeline" / "kubeflow_runner.py"), run_name="__main__")
    spec, platform = yaml.safe_load_all((tmp_path / "ir.yaml").read_text())
    for label, executor in spec["deploymentSpec"]["executors"].items():
        resources = executor["container"]["resources"]
        assert (resources["resourceCpuRequest"], resources["resourceMemoryRequest"]) == ("4", "16G")
        assert ("accelerator" in resources) == (label == "Trainer_executor")
        (mount,) = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"][label]["pvcMount"]
        assert (mount["constant"], mount["mountPath"]) == ("images", "/data")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import hypothesis", "needs 'hypothesis'"),
        ("x = 1", "no function 'build_model'"),
        ("#" * 99_000, "over the 80,000"),
        ("build_model = print\n" + "''\n" * 19_000, "once it is quoted, over the 120,000"),
    ],
    ids=["package", "function", "size", "quoted size"],
)
def test_code_that_cannot_reach_the_containers_is_refused(source, message, tmp_path):
    put(tmp_path / "net.py", source)
    config = put(tmp_path / "a.yaml", "data: /data\ntrain: {model: net.py}")
    assert message in refusal("compile", config, "--image", "image:1", "--out", tmp_path / "ir.yaml")
    assert not (tmp_path / "ir.yaml").exists()


class StandIn(http.server.BaseHTTPRequestHandler):
    """As much of Kubeflow's REST API as starting a run needs."""

    def answer(self, document, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def do_GET(self):
        self.answer({"multi_user": False} if "healthz" in self.path else {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posted[self.path] = body
        if self.headers["Authorization"] != "Bearer secret":
            return self.answer({"error": "who are you?"}, 401)
        self.answer({"experiment_id": "e-1", "run_id": "r-1"})


def test_submit_starts_a_run(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.posted = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        line = ["compile", ROOT / "configs" / "kubeflow.yaml", "--image", "image:1", "--out", tmp_path / "ir.yaml"]
        line += ["--service-account", "trainer"]
        assert "Add --submit" in refusal(*line)
        line += ["--submit", f"http://127.0.0.1:{server.server_port}"]
        monkeypatch.setenv("IMAGENORM_KFP_TOKEN", "wrong")
        refused = cli(*line)
        monkeypatch.setenv("IMAGENORM_KFP_TOKEN", "secret")
        done = cli(*line)
        server.shutdown()
    assert (refused.returncode, "401" in refused.stderr) == (2, True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Started run r-1")
    assert server.posted["/apis/v2beta1/runs"]["service_account"] == "trainer"
    sent = server.posted["/apis/v2beta1/runs"]["pipeline_spec"]
    assert (
        "Trainer" in sent["pipeline_spec"]["root"]["dag"]["tasks"]
        and "kubernetes" in sent["platform_spec"]["platforms"]
    )


def test_the_committed_components_are_what_the_code_generates(tmp_path):
    from imagenorm.tfx.kubeflow import standalone

    def described(path):
        """Without the launch script, which each version of kfp words its own way."""
        spec = yaml.safe_load(path.read_text())
        (executor,) = spec["deploymentSpec"]["executors"].values()
        container = executor["container"]
        return spec["components"], container["image"], container["args"], container["command"][-1].partition("def ")[2]

    standalone.write(str(tmp_path), "imagenorm:0.3.0")
    for name in ("image_statistics.yaml", "image_transform.yaml"):
        assert described(ROOT / "components" / name) == described(tmp_path / name), "run `make components`"


PLAIN = """
import json, sys, kfp, kfp.local
folder, data, root = sys.argv[1:]
kfp.local.init(kfp.local.SubprocessRunner(use_venv=False), pipeline_root=root)
tasks = [
    kfp.components.load_component_from_file(f"{folder}/image_{name}.yaml")(data=source, config="image: {size: 32}")
    for name, source in (("statistics", data + "/train"), ("transform", data))
]
print(json.dumps([{key: [item.path, item.metadata] for key, item in task.outputs.items()} for task in tasks]))
"""


def test_the_plain_components_run_under_kfp_local(photos, run, tmp_path):
    measured, fitted = json.loads(python(PLAIN, ROOT / "components", photos, tmp_path, cwd=tmp_path).splitlines()[-1])
    for outputs in (measured, fitted):
        assert statistics_in(outputs["statistics"][0]) == statistics_in(run)
        assert outputs["metrics"][1]["image_std_0"] == pytest.approx(statistics_in(run)["image"]["std"][0], rel=1e-15)
        assert "Image statistics" in Path(outputs["report"][0]).read_text()
    assert Path(fitted["transform_graph"][0], "transform_fn", "saved_model.pb").exists()
