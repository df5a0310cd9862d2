"""`export_model`, and scoring what it wrote."""

import dataclasses
import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import imagenorm
from helpers import encode, example, noise, put, write_records
from imagenorm import Image, ImagenormError, Normalize
from imagenorm.config import Evaluate
from imagenorm.export import scoring
from imagenorm.export.description import Description
from imagenorm.report import results
from imagenorm.targets.scorecard import Estimate, Scorecard

IMAGES = noise(4, 2, 2, 3)
FILES = tf.constant(list(map(encode, IMAGES)))
TINY = Image(size=2)


def exported(model, folder, norm=None, image=TINY, **options):
    return tf.saved_model.load(
        imagenorm.export_model(model, norm or imagenorm.fit(IMAGES), folder, image=image, **options)
    )


def constant(values, activation=None):
    layer = keras.layers.Dense(
        len(values), activation, kernel_initializer="zeros", bias_initializer=keras.initializers.Constant(values)
    )
    return keras.Sequential([keras.Input((2, 2, 3)), keras.layers.Flatten(), layer])


@pytest.mark.parametrize(
    ("values", "activation", "logits", "wanted"),
    [
        (special.logit([0.98, 0.98, 0.02]), "sigmoid", None, [0.98, 0.98, 0.02]),
        ([0.5, 0.3, 0.2], None, None, special.softmax([0.5, 0.3, 0.2])),  # Logits that happen to add up to 1.
        ([0.5, 0.3, 0.2], None, False, [0.5, 0.3, 0.2]),
    ],
)
def test_probabilities_are_the_models_own(values, activation, logits, wanted, tmp_path):
    options = {"classes": np.array(["a", "b", "c"]), "logits": logits, "versioned": False}
    model = exported(constant(values, activation), tmp_path, **options)
    answer = model.signatures["serving_default"](image_bytes=FILES)
    np.testing.assert_allclose(answer["probabilities"], [wanted] * 4, atol=1e-6)
    assert answer["label"].numpy().tolist() == [b"a"] * 4
    assert (tmp_path / "saved_model.pb").exists()
    assert set(model.signatures) == {"serving_default", "serve_pixels", "serve_examples", "preprocess"}


def test_refusals_leave_no_version(tmp_path):
    with pytest.raises(ImagenormError, match=r"shape \(None, 3\) for 2 classes"):
        exported(constant([1, 2, 3]), tmp_path, classes=["a", "b"])
    with pytest.raises(ImagenormError, match="Pass classes"):
        exported(constant([1, 2, 3]), tmp_path, logits=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("dtype", "stand_in"), [("uint16", tf.int32), ("float16", tf.float32)])
def test_pixels_of_a_type_that_rest_lacks(dtype, stand_in, tmp_path):
    pixels = noise(4, 2, 2, 3, dtype=dtype)
    model = exported(tf.function(lambda x: x), tmp_path, imagenorm.fit(pixels), Image(shape=(2, 2, 3), dtype=dtype))
    serve = model.signatures["serve_pixels_rest"]
    wanted = model.signatures["serve_pixels"](image=tf.constant(pixels))["predictions"]
    assert np.array_equal(serve(image=tf.constant(pixels.tolist(), stand_in))["predictions"], wanted)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"do not fit {dtype}"):
        serve(image=tf.cast(tf.fill([1, 2, 2, 3], 70_000), stand_in))


def test_complex_values_go_over_rest_as_pairs(tmp_path):
    pairs = noise(4, 2, 2, 1, 2, dtype="float32")
    scans = pairs.view(np.complex64)[..., 0]
    norm = imagenorm.fit({"image": scans, "target": scans}, {"image": Normalize(), "target": Normalize()})
    image = Image(shape=(2, 2, 1), dtype="complex64")
    model = exported(tf.function(lambda x: x), tmp_path, norm, image, target="target")
    np.testing.assert_allclose(
        model.signatures["serve_pixels_rest"](image=tf.constant(pairs))["target"], pairs, atol=1e-5
    )
    files = tf.constant([scan.tobytes() for scan in scans])
    np.testing.assert_allclose(model.signatures["serving_default_rest"](image_bytes=files)["target"], pairs, atol=1e-5)


@pytest.fixture(scope="module")
def two_models(tmp_path_factory):
    """Of four examples, the pushed one gets three right. The new one has other classes, and gets one."""
    folder = tmp_path_factory.mktemp("models")
    records = [example(image=file, label=label) for file, label in zip(FILES.numpy(), [b"b"] * 3 + [b"c"], strict=True)]
    write_records(folder / "eval" / "0.gz", records, "GZIP")
    exported(constant([0, 1]), folder / "pushed", classes=["a", "b"])
    new = exported(constant([0, 1]), folder / "new", classes=["b", "c"], versioned=False)
    description = dataclasses.replace(Description.load(folder / "new" / "assets.extra"), facts={"commonest": "b"})
    serve = new.signatures["serve_examples"]
    return folder, scoring.score_new_model(serve, description, [str(folder / "eval")], 3, {"loss": [1.0]})


def compared(folder, card, max_drop, pushed="pushed"):
    options = {"max_drop": Evaluate(max_drop=max_drop).max_drop, "batch_size": 3}
    return scoring.with_last_pushed(card, str(folder / "new"), str(folder / pushed), [str(folder / "eval")], **options)


def test_the_last_pushed_model_is_scored_on_todays_examples(two_models, tmp_path):
    card = compared(*two_models, "60%")
    assert (card.model, card.trivial, card.last_pushed, card.last_version, card.examples) == (0.25, 0.75, 0.75, "1", 4)
    assert card.counts == {"confusion": [[0, 3], [0, 1]]}
    assert card.max_drop == pytest.approx(0.45) and card.has_dropped
    assert not any(dataclasses.replace(card, max_drop=allowed).has_dropped for allowed in (0.5, None))
    assert not dataclasses.replace(card, higher_is_better=False).has_dropped
    assert not compared(*two_models, 0, "nowhere").has_dropped
    card.save(tmp_path / "scores.json")
    assert Scorecard.load(tmp_path / "scores.json") == card


def test_a_model_that_is_out_already_is_compared_with_the_one_before_it(two_models):
    folder, card = two_models
    shutil.copytree(folder / "new", folder / "again" / "2")
    assert compared(folder, card, 0, "again") == card
    shutil.copytree(folder / "pushed" / "1", folder / "again" / "1")
    found = compared(folder, card, 0, "again")
    assert (found.last_version, found.last_pushed, found.has_dropped) == ("1", 0.75, False)


def test_a_model_of_another_task_or_a_damaged_one_is_named_and_holds_the_new_one_back(two_models):
    folder, card = two_models
    text = (folder / "pushed" / "1" / "assets.extra" / "imagenorm.json").read_text()
    for change, problem in (({"task": "regress"}, "its task is regress"), ({}, "it fails on today's examples")):
        for name in ("saved_model.pb", "fingerprint.pb"):
            put(folder / "other" / "1" / name, "damaged")
        put(folder / "other" / "1" / "assets.extra" / "imagenorm.json", json.dumps(json.loads(text) | change))
        found = compared(folder, card, Evaluate().max_drop, "other")
        assert found.has_dropped and problem in found.comparisons()[-2] and "--max-drop null" in found.comparisons()[-1]
        assert not compared(folder, card, None, "other").has_dropped


def test_by_default_only_a_drop_beyond_sampling_error_holds_a_model_back(two_models, tmp_path):
    folder, card = two_models
    assert not compared(folder, card, Evaluate().max_drop).has_dropped  # One of four against three of four.

    records = [example(image=FILES.numpy()[0], label=label) for label in [b"b"] * 30 + [b"c"] * 10]
    write_records(tmp_path / "eval" / "0.gz", records, "GZIP")
    for name in ("new", "pushed"):
        (tmp_path / name).symlink_to(folder / name)
    error = np.std([1] * 10 + [0] * 30, ddof=1) / 40**0.5
    found = compared(tmp_path, dataclasses.replace(card, error=error), Evaluate().max_drop)
    assert found.has_dropped and found.max_drop == pytest.approx(2 * 2**0.5 * error)
    assert card.error == pytest.approx(np.std([1, 0, 0, 0], ddof=1) / 2)


def test_a_few_wild_predictions_do_not_excuse_a_regressor(two_models):
    old = np.random.default_rng(0).exponential(0.8, 1000)
    estimates = [
        Estimate(x.mean(), x.std(ddof=1) / 1000**0.5, 1000) for x in (np.r_[old[3:], [1e6] * 3], old * 1.05, old)
    ]
    card = dataclasses.replace(two_models[1], higher_is_better=False)
    worse = [card.shortfall(new.figure, old.mean()) > card.noise(new, estimates[-1]) for new in estimates[:2]]
    assert worse == [True, False]


def test_every_labelled_split_is_scored_and_a_failing_test_split_is_a_finding(two_models, tmp_path):
    folder, _ = two_models
    labels = {"train": [b"c"] * 9 + [b"b"], "eval": [b"c"] * 18 + [b"b"] * 2, "test": [b"c"] + [b"b"] * 19}
    for split, names in labels.items():
        records = [example(image=FILES.numpy()[0], label=name) for name in names]
        write_records(tmp_path / f"Split-{split}" / "0.gz", records, "GZIP")
    description = Description.load(folder / "new" / "assets.extra")
    counts = {split: len(names) for split, names in labels.items()}
    description = dataclasses.replace(description, facts={"commonest": "b"}, counts=counts)
    model = tf.saved_model.load(folder / "new")
    card = scoring.score_new_model(model.signatures["serve_examples"], description, [f"{tmp_path}/Split-eval"], 8, {})
    assert {split: found["figure"] for split, found in card.splits.items()} == {"train": 0.9, "test": 0.05}
    assert "On 20 examples of the test split: 0.05" in card.comparisons()
    assert [finding.title for finding in results.findings(card, is_held_back=False)] == [
        "The model does worse on the test split"
    ]
    alike = dataclasses.replace(card, splits={"test": {**card.splits["test"], "figure": 0.8}})
    assert not list(results.findings(alike, is_held_back=False))


@pytest.mark.parametrize("value", ["-1", "much", "nan", "5%%"])
def test_max_drop_is_an_amount_or_a_share(value):
    assert [Evaluate(max_drop=good).max_drop for good in ("0.02", 1e-5, "10 %")] == [0.02, 1e-5, "10%"]
    with pytest.raises(ImagenormError, match="an amount such as"):
        Evaluate(max_drop=value)
