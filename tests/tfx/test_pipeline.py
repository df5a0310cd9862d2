"""The main job: a folder of photographs to a served model."""

import numpy as np
import tensorflow as tf

import imagenorm
from helpers import (
    assert_describes,
    cli,
    contents,
    encode,
    example,
    newest_model,
    noise,
    pillow,
    put,
    refusal,
    replay_warm_up,
    resized,
    skip_module_on_arm,
    strict_json,
)  # fmt: skip

skip_module_on_arm()
SIZE = (32, 32)
STEPS = ["ImageExampleGen", "ImageTransform", "Trainer", "Evaluator", "Pusher"]


def statistics_of(out):
    return strict_json((out / "statistics.json").read_text())["features"]["image"]


def test_statistics_are_those_of_the_training_split(run, photos):
    assert_describes(statistics_of(run), [resized(path, SIZE) for path in photos.glob("train/*/*")])


def test_the_output_is_a_line_a_step_and_a_summary(run, photos):
    lines = (run.parent / "stderr").read_text().splitlines()
    assert [line.split()[1].rstrip(":") for line in lines if line.startswith("[")] == STEPS
    understood = cli("inspect", photos).stdout.splitlines()
    assert lines[: len(understood) + 1] == [*understood, "Loading TFX"]
    others = ("[", "  epoch ", "  80 examples wait on disk", "  24 examples wait on disk", "104 found, 104 used")
    assert all(line.startswith(others) for line in lines[len(understood) + 1 :]), lines
    summary = (run.parent / "stdout").read_text()
    assert all(
        str(run / name) in summary for name in ("statistics.json", "transform_graph", "serving_model/1", "report.html")
    )


def test_the_signatures_agree_and_the_accuracy_is_the_models_own(run, photos):
    paths = sorted(photos.glob("val/*/*"))
    model = tf.saved_model.load(newest_model(run)).signatures
    from_files = model["serving_default"](image_bytes=tf.constant([path.read_bytes() for path in paths]))
    accuracy = np.mean(
        [path.parent.name.encode() == label for path, label in zip(paths, from_files["label"].numpy(), strict=True)]
    )
    assert accuracy > 0.8
    assert f"Held-out accuracy: {accuracy:.4g}\n" in (run.parent / "stdout").read_text()
    from_examples = model["serve_examples"](examples=tf.constant([example(image=path.read_bytes()) for path in paths]))
    assert np.array_equal(from_examples["probabilities"], from_files["probabilities"])


def test_a_noisy_jpeg_as_bytes_and_as_pillows_pixels(run):
    stored, model = encode(noise(50, 70, 3), "JPEG"), tf.saved_model.load(newest_model(run)).signatures
    from_pixels = model["serve_pixels"](image=tf.constant(pillow(stored)[None]))
    assert np.array_equal(
        from_pixels["probabilities"], model["serving_default"](image_bytes=tf.constant([stored]))["probabilities"]
    )


def test_the_transform_graph_is_standard_and_a_normalizer_loads_from_the_run(run, photos):
    import tensorflow_transform as tft

    path = photos / "val" / "flower" / "01.jpeg"
    graph = tft.TFTransformOutput(str(run / "transform_graph"))
    inputs = tf.io.parse_example([example(image=path.read_bytes(), label=b"x", source=b"x")], graph.raw_feature_spec())
    assert np.array_equal(
        graph.transform_features_layer()(inputs)["image"][0], imagenorm.load(run)(resized(path, SIZE))
    )


def test_the_export_warms_up(run, unoptimized):
    answers = replay_warm_up(newest_model(run))
    assert set(answers) == {"serving_default", "serve_pixels", "serve_examples", "preprocess"}
    assert answers["serving_default"]["label"].shape == answers["serve_examples"]["label"].shape == [1]


def test_a_folder_with_someone_elses_files_is_left_alone(photos, tmp_path):
    put(tmp_path / "serving_model" / "mine.txt", "mine")
    assert "no run wrote" in refusal("run", photos, "--out", tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine"]
