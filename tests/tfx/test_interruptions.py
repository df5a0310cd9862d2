"""Kills, a full disk and a second run leave earlier results whole."""

import os
import re
import shutil
import sqlite3
import time

import pytest

from helpers import assert_describes, cli, contents, pillow, put, resized, skip_module_on_arm, strict_json
from warm import Process

skip_module_on_arm()
RUNNING = 2  # ML Metadata's state of an execution.
CONFIG = "data: data\nout: out\nimage: {size: 32}\ntrain: {epochs: 4, model: mortal.py}\nevaluate: {max_drop: null}"
MORTAL_MODEL = """
import logging, os, keras, tensorflow as tf

def step(number):
    logging.getLogger("imagenorm").info("step %d", number)  # The command hides what is printed.
    if number == 7 and "MORTAL" in os.environ:  # An epoch has three steps.
        os.kill(os.getpid(), 9)

class Mortal(keras.Sequential):
    def train_step(self, data):
        tf.numpy_function(step, [self.optimizer.iterations.value], [])
        return super().train_step(data)

def build_model(input_shape, output_shape):
    return Mortal([keras.Input(input_shape), keras.layers.Flatten(), keras.layers.Dense(output_shape[0])])
"""


@pytest.fixture
def project(photos, run, tmp_path):
    """An earlier run's results, and data that has changed since."""
    shutil.copytree(run, tmp_path / "out", ignore=shutil.ignore_patterns("pipeline", "metadata.sqlite"))
    shutil.copytree(photos, tmp_path / "data")
    put(tmp_path / "data" / "train" / "flower" / "new.png", pillow(photos / "val" / "flower" / "00.png"))
    put(tmp_path / "mortal.py", MORTAL_MODEL)
    put(tmp_path / "config.yaml", CONFIG)
    return tmp_path


def arguments(project):
    return ["run", project / "config.yaml"]


def results(out):
    return {
        path: data
        for path, data in contents(out).items()
        if not path.parts[0].startswith(("pipeline", "metadata", "."))
    }


def running_steps(out):
    query = f"select Type.name from Execution join Type on Type.id = type_id where last_known_state = {RUNNING}"
    try:
        with sqlite3.connect(f"file:{out / 'metadata.sqlite'}?mode=ro", uri=True, timeout=0) as store:
            return {name.rpartition(".")[2] for (name,) in store.execute(query)}
    except sqlite3.OperationalError:
        return set()


def assert_finished(project, versions):
    found = strict_json((project / "out" / "statistics.json").read_text())["features"]["image"]
    assert_describes(found, [resized(path, (32, 32)) for path in project.glob("data/train/*/*")])
    assert sorted(path.name for path in (project / "out" / "serving_model").iterdir()) == versions


def assert_resumed_in_the_third_epoch(project):
    killed, resumed = ((project / f"{step}.log").read_text() for step in ("Trainer", "Evaluator"))
    steps = [list(map(int, re.findall(r"^step (\d+)", log, re.MULTILINE))) for log in (killed, resumed)]
    assert steps == [list(range(8)), list(range(6, 12))] and "resuming after epoch 2" in resumed
    logged = re.findall(r"epoch \d of 4: .*val_loss (\S+)", killed + resumed)
    curve = strict_json((project / "out" / "scores.json").read_text())["curve"]
    assert len(logged) == 4 and [f"{loss:.4g}" for loss in curve["val_loss"]] == logged
    assert not list(project.glob("out/pipeline/Trainer/backup/*"))


def has_begun(step, earlier):
    """Whether it has written part of its output. The Evaluator writes only as it ends."""
    try:
        new = set((step / ".system" / "pushed" if step.name == "Pusher" else step).rglob("*")) - earlier
        return bool(new) if step.name == "Evaluator" else any(path.is_file() for path in new)
    except FileNotFoundError:
        return True


def run_without_room(project):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        return cli(*arguments(project))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_then_a_kill_during_each_step_and_then_two_runs_at_once(project, warm):
    before, root = results(project / "out"), project / "out" / "pipeline"
    failed = run_without_room(project)
    assert (failed.returncode, "the disk is full" in failed.stderr) == (2, True), failed.stderr
    assert results(project / "out") == before

    os.utime(project / "data" / "train" / "flower" / "new.png")  # The failed run may have got through a step.
    line = ["-m", "imagenorm", *arguments(project)]
    for step in ("ImageExampleGen", "ImageTransform", "Trainer", "Evaluator", "Pusher"):
        if step == "Pusher":  # It is too quick to catch, unless it hangs on a pipe halfway through its copy.
            (model,) = root.glob("Trainer/model/*/Format-Serving/variables")
            os.mkfifo(model / "pipe")
        environment = {**os.environ, "MORTAL": "1"} if step == "Trainer" else os.environ  # It kills itself.
        earlier, process = set(root.rglob("*")), Process(warm, line, log=project / f"{step}.log", env=environment)
        while process.poll() is None and (step == "Trainer" or not has_begun(root / step, earlier)):
            time.sleep(0.01)
        process.kill()
        assert step in running_steps(project / "out")
        assert results(project / "out") == before
    (model / "pipe").unlink()

    both = [Process(warm, line) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert_finished(project, ["1", "2"])
    assert_resumed_in_the_third_epoch(project)
