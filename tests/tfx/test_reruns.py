"""One project over time. Its runs are made once, each going on from the one before; the tests read their traces."""

import contextlib
import os
import pickle
import shutil
from unittest import mock

import h5py
import numpy as np
import pytest

from helpers import (
    ROOT,
    cli,
    contents,
    encode,
    noise,
    pillow,
    put,
    python,
    resized,
    skip_module_on_arm,
    strict_json,
    unoptimized_graphs,
)

skip_module_on_arm()

from tfx import v1 as tfx

from imagenorm.tfx import create_pipeline
from tfx_runs import measured, newest_artifacts, run_until_training

pytestmark = pytest.mark.pipeline
STEPS = ["ImageExampleGen", "ImageTransform", "Trainer", "Evaluator", "Pusher"]
CONFIG = "data: data\nout: out\nimage: {size: 32}\ntrain: {epochs: 1, batch_size: 8, model: spy.py}\n"
SPYING_MODEL = """
import uuid, h5py, keras, numpy, tensorflow as tf

class Spy(keras.Sequential):
    def train_step(self, data):
        tf.numpy_function(lambda x: numpy.save({folder!r} + "/" + uuid.uuid4().hex, x), [data[0]], [])
        return super().train_step(data)

def build_model(input_shape, output_shape):
    with h5py.File({weights!r}) as file:
        gain = keras.layers.Rescaling(float(file["gain"][()]))
    # From zero and on mean colours, one epoch learns the classes in any order of the examples.
    scores = keras.layers.Dense(output_shape[0], kernel_initializer="zeros")
    return Spy([keras.Input(input_shape), gain, keras.layers.GlobalAveragePooling2D(), scores])
"""
BLIND_MODEL = """
import keras

def build_model(input_shape, output_shape):
    blind = [keras.layers.Rescaling(0), keras.layers.Flatten(), keras.layers.Dense(output_shape[0])]
    return keras.Sequential([keras.Input(input_shape), *blind])
"""
SERVE_ALONE = """
import sys
sys.modules.update(dict.fromkeys(["imagenorm", "tensorflow_transform", "tfx"]))  # Importing them now fails.
import tensorflow as tf
model, out, *paths = sys.argv[1:]
result = tf.saved_model.load(model).signatures["preprocess"](image_bytes=tf.stack(list(map(tf.io.read_file, paths))))
tf.io.write_file(out, result["image"].numpy().tobytes())
"""


def write_gain(project, gain):
    with h5py.File(project / "gain.h5", "w") as file:
        file["gain"] = gain


def live(project, photos, later_runs):
    shutil.copytree(photos, project / "data")
    for path in project.glob("data/*/flower/*"):  # Blue flowers are learnt in one epoch.
        put(path, encode(pillow(path) * np.uint8([0, 1, 0]) + np.uint8([0, 0, 255]), path.suffix[1:].upper()))
    stripes = np.zeros((128, 128, 3), np.uint8)
    stripes[:, ::4] = 255
    put(project / "data/train/temple/stripes.png", stripes)
    put(project / "data/train/flower/cut.jpg", encode(noise(40, 40, 3), "JPEG")[:900])
    put(project / "data/val/temple/also-a-flower.png", pillow(project / "data/val/flower/00.png"))  # Never perfect.
    (project / "fed").mkdir()
    put(project / "spy.py", SPYING_MODEL.format(folder=str(project / "fed"), weights=str(project / "gain.h5")))
    write_gain(project, 1)
    out, seen = project / "out", {}

    def note(name, done):
        lines = [line for line in done.stderr.splitlines() if line.startswith("[")]
        done.fresh = [line.split()[1].rstrip(":") for line in lines if not line.endswith("cached")]
        everything = {path.as_posix(): data for path, data in contents(out).items()}
        done.results = {n: data for n, data in everything.items() if not n.startswith(("pipeline", "metadata", "."))}
        done.models = contents(out / "serving_model")
        done.statistics = strict_json(done.results["statistics.json"])
        done.copies = len(list(out.glob("pipeline/ImageExampleGen/examples/*")))
        seen[name] = done

    def config(more, skip_bad=True):
        return put(project / "config.yaml", f"{CONFIG}skip_bad: {skip_bad}\n{more}")

    def run(name, more="", skip_bad=True):
        note(name, cli("run", config(more, skip_bad)))

    def measure(name, more, *flags):
        note(name, run_until_training(config(more), *flags))
        seen[name].measured = measured(newest_artifacts(out))

    listed = []
    with mock.patch("os.scandir", lambda path=".", scan=os.scandir: listed.append(path) or scan(path)):
        run("first")
    seen["listings"] = listed.count(str(project / "data" / "train" / "flower"))
    seen["fed"] = np.concatenate([np.load(path) for path in (project / "fed").iterdir()])
    later_runs.enter_context(unoptimized_graphs())
    run("identical")
    (out / "report.html").unlink()
    run("report lost")
    put(project / "blind.py", BLIND_MODEL)
    worse = CONFIG.replace("spy.py", "blind.py") + "skip_bad: true"
    note("worse", cli("run", put(project / "worse.yaml", worse)))
    tfx.orchestration.LocalDagRunner().run(create_pipeline(project / "worse.yaml"))
    seen["models after create_pipeline"] = contents(out / "serving_model")
    run("bad image", skip_bad=False)
    run("poor", "evaluate: {min_accuracy: 1}")
    note("anyway", cli("run", project / "worse.yaml", "--max-drop", "null"))
    measure("option", "normalize: {method: minmax}")

    for path in project.glob("data/val/*/*"):
        put(path, pillow(path) // 4)
    source, own = (ROOT / "pipeline" / "preprocessing.py").read_text(), "preprocessing_fn: own.py\n"
    put(project / "own.py", source)
    measure("other evaluation images", own)
    put(project / "own.py", source.replace("(32, 32)", "(16, 16)"))
    run("edited code", own)
    run("drift", own + "drift: {block: true}")
    run("back", own)
    note("clean", cli("clean", out))
    run("after clean", own)
    run("drift after clean", own + "drift: {block: true}")
    min(out.glob("serving_model/3/variables/*")).unlink()
    run("weights lost", own)
    write_gain(project, 2)
    run("edited weights", own)
    measure("forced", own, "--force")
    (project / "seen").write_bytes(pickle.dumps(seen))


@pytest.fixture(scope="module")
def project(made_once, photos):
    def make(folder):
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(folder / "cache")), contextlib.ExitStack() as later_runs:
            live(folder, photos, later_runs)

    return made_once("reruns", make)


@pytest.fixture(scope="module")
def seen(project):
    return pickle.loads((project / "seen").read_bytes())


def outcome(done):
    return done.returncode, done.fresh


def test_serving_sees_the_bits_that_training_saw(project, seen, tmp_path):
    assert outcome(seen["first"]) == (0, STEPS)
    paths = sorted(path for path in project.glob("data/train/*/*") if path.name != "cut.jpg")
    python(SERVE_ALONE, project / "out" / "serving_model" / "1", tmp_path / "served", *paths)
    served = np.fromfile(tmp_path / "served", np.float32).reshape(-1, 32, 32, 3)
    assert sorted(image.tobytes() for image in seen["fed"]) == sorted(image.tobytes() for image in served)
    pixels = np.array([resized(path, (32, 32)) for path in paths], np.float64)
    assert (pixels[-1, :, 1:-1] == 64).all()  # The stripes, antialiased.
    np.testing.assert_allclose(served, (pixels - pixels.mean((0, 1, 2))) / pixels.std((0, 1, 2)), rtol=0, atol=2e-6)


def test_a_run_lists_its_data_once(seen):
    assert seen["listings"] == 1


def test_a_skipped_image_is_listed_and_stays_out_of_training(seen):
    assert [item["source"] for item in seen["first"].statistics["skipped"]] == ["train/flower/cut.jpg"]
    assert len(seen["fed"]) == 81


def test_an_identical_run_says_the_same_without_tfx(seen):
    first, again = seen["first"], seen["identical"]
    assert (outcome(again), again.stdout, again.results) == ((0, []), first.stdout, first.results)
    assert "Loading TFX" not in again.stderr and "skipped train/flower/cut.jpg" in again.stderr
    assert set(seen["report lost"].stderr.splitlines()) - set(again.stderr.splitlines()) == {"Loading TFX"}


def test_a_lost_output_comes_back_from_the_cache(seen):
    assert (outcome(seen["report lost"]), seen["report lost"].models) == ((0, []), seen["first"].models)
    assert "report.html" in seen["report lost"].results and seen["report lost"].stdout == seen["first"].stdout
    assert outcome(seen["weights lost"]) == (0, []) and "serving_model/4\n" in seen["weights lost"].stdout


def test_a_bad_image_stops_the_run_and_earlier_outputs_stay(seen):
    done = seen["bad image"]
    assert (done.returncode, done.stdout, done.results) == (2, "", seen["worse"].results)
    assert "train/flower/cut.jpg: it is cut off" in done.stderr


def test_a_model_below_the_bar_is_held_back(seen):
    assert (outcome(seen["poor"]), seen["poor"].models) == ((1, STEPS[3:]), seen["first"].models)


def test_a_changed_option_measures_again_and_force_reads_again_too(seen):
    assert (seen["option"].fresh, seen["forced"].fresh) == (["ImageTransform"], STEPS[:2])


def test_changed_evaluation_images_are_noticed_and_never_move_the_statistics(seen):
    done = seen["other evaluation images"]
    assert done.fresh == STEPS[:2]
    assert done.measured == seen["first"].statistics["features"]["image"]


def test_an_edited_preprocessing_fn_runs_again(seen):
    assert outcome(seen["edited code"]) == (0, STEPS[1:])
    assert seen["other evaluation images"].measured["count"] == [81 * 32 * 32] * 3
    assert seen["edited code"].statistics["features"]["image"]["count"] == [81 * 16 * 16] * 3


def test_an_edited_file_that_the_model_opens_trains_again(seen):
    done = seen["edited weights"]
    assert outcome(done) == (0, STEPS[2:]) and "serving_model/5\n" in done.stdout
    assert "gain.h5 has changed since spy.py used it" in done.stderr


def test_a_clearly_worse_model_is_held_back_by_default_and_both_figures_are_shown(seen):
    first, worse = seen["first"], seen["worse"]
    earlier = first.stdout.partition("Held-out accuracy: ")[2].split()[0]
    assert worse.returncode == 1 and f"(version 1), on the same data: {earlier}\n" in worse.stdout
    assert first.models == worse.models == seen["models after create_pipeline"]
    assert b"worse than the one that was last pushed" in worse.results["held-back.html"]


def test_a_worse_model_can_be_pushed_anyway(seen):
    assert "To push it anyway, pass --max-drop null" in seen["worse"].stdout
    assert seen["anyway"].returncode == 0 and "serving_model/2\n" in seen["anyway"].stdout


def test_drift_can_hold_back_the_push(seen):
    done = seen["drift"]
    assert (outcome(done), done.models) == ((1, ["ImageDriftCheck", "Pusher"]), seen["edited code"].models)
    assert b"differs from training data" in done.results["held-back.html"]


def test_clean_frees_old_copies_and_keeps_the_results(seen):
    before, done = seen["back"], seen["clean"]
    assert (done.returncode, done.results) == (0, before.results)
    assert (before.copies > 1, done.copies) == (True, 1)
    assert float(done.stdout.split()[1]) > 0.1


def test_after_clean_the_newest_run_is_cached_and_an_older_one_runs_again(seen):
    assert (outcome(seen["after clean"]), seen["after clean"].models) == ((0, []), seen["back"].models)
    assert outcome(seen["drift after clean"]) == (1, ["ImageDriftCheck", "Pusher"])
