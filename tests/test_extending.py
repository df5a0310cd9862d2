"""A step, a format, a source and a task, each added by one definition and its row, from files to an answer."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, needs_tfx, newest_model, noise, put
from imagenorm import Chain, Normalize
from imagenorm.formats import arrays
from imagenorm.formats import table as formats
from imagenorm.formats.pixels import Pixels
from imagenorm.formats.protocol import Format
from imagenorm.graph.columns import column
from imagenorm.sources import entries
from imagenorm.sources import table as sources
from imagenorm.sources.labels import Labels
from imagenorm.sources.protocol import Listing, Source
from imagenorm.steps.chain import STEPS
from imagenorm.steps.protocol import Step
from imagenorm.targets import table as tasks
from imagenorm.tasks.protocol import Task


class Root(Step):
    def apply(self, xp, values, constants, channel_axis):
        return xp.sqrt(values)

    def inverse(self, xp, values, constants, channel_axis):
        return values * values


def test_a_step_fits_saves_loads_inverts_and_is_served(tmp_path, monkeypatch):
    monkeypatch.setitem(STEPS, "root", Root)
    images = noise(12, 4, 4, 3)
    roots = np.sqrt(images.astype(np.float64))
    expected = (roots - roots.mean((0, 1, 2))) / roots.std((0, 1, 2))

    imagenorm.fit(iter(images), Chain(Root(), Normalize())).save(tmp_path / "norm.json")  # One pass is enough.
    norm = imagenorm.load(tmp_path / "norm.json")
    np.testing.assert_allclose(norm(images), expected, atol=3e-7)
    np.testing.assert_allclose(norm.layer()(images), expected, atol=3e-7)
    np.testing.assert_allclose(norm.inverse(norm(images)), images, atol=1e-4)

    version = imagenorm.export_model(tf.function(lambda x: x), norm, tmp_path / "model", image=imagenorm.Image(size=4))
    served = tf.saved_model.load(version).signatures["serving_default"]
    files = [tf.io.encode_png(image).numpy() for image in images]
    np.testing.assert_allclose(served(image_bytes=files)["predictions"], expected, atol=3e-7)


def read_toy(file, image):
    """TOY!, and then 4×4 grey pixels."""
    pixels = np.frombuffer(file.stream.read()[4:], np.uint8).reshape(4, 4)
    return arrays.stack_of(file.name, Pixels(pixels, "TOY"), image)


def list_playlist(found, location):
    """Each line is LABEL=FILE."""
    listing, listed = Listing(labels=Labels("the playlist")), []
    for line in imagenorm.files.read_text(found[0].path).split():
        label, name = line.split("=")
        listed.append(entries.Entry(name, None, label, {"image": f"{location.root}/{name}"}))
    listing.chunks = entries.chunks(entries.fill(listing, listed))
    return listing


class YesOrNo(Task):
    def true_targets(self, stored):
        return column(stored["label"]) == "yes"

    def fit_target(self, batches, options):
        return dataclasses.replace(self.target, facts={"usual": bool(np.concatenate(list(batches)).mean() > 0.5)})

    def encode(self, stored, transformed):
        return tf.cast(self.true_targets(stored), tf.float32)[:, None]

    def loss(self, name, activation):
        return "mse"

    def head(self, output, activation):
        return {"yes": output[:, 0] > 0.5}

    def baseline_prediction(self, actual):
        return {"yes": tf.fill(tf.shape(actual), self.target.facts["usual"])}

    def score(self, served, actual):
        return tf.cast(served["yes"] == actual, tf.float32)[:, None], tf.ones([tf.size(actual), 1])


@needs_tfx
@pytest.mark.pipeline
def test_all_four_in_one_run(tmp_path, monkeypatch):
    monkeypatch.setitem(STEPS, "root", Root)
    monkeypatch.setitem(
        tasks.TASKS, "yes_or_no", tasks.TaskRow(f"{__name__}:YesOrNo", tasks.TargetKind.LABEL, "agreement", True)
    )
    toy, playlist = (
        Format("TOY", b"TOY!", ("toy",), read_toy),
        Source("playlist", lambda file, _: file.extension == "playlist", list_playlist),
    )
    images = noise(40, 4, 4) // 4 + np.uint8([20, 150] * 20)[:, None, None]
    for index, image in enumerate(images):
        put(tmp_path / f"{index}.toy", b"TOY!" + image.tobytes())
    put(tmp_path / "all.playlist", "\n".join(f"{['no', 'yes'][i % 2]}={i}.toy" for i in range(40)))
    keys = "data: all.playlist\nout: out\ntask: yes_or_no\nnormalize: [root, {method: zscore}]\n"
    keys += "train: {epochs: 30, batch_size: 4}"
    formats.FORMATS.insert(0, toy)
    sources.SOURCES.insert(0, playlist)
    try:
        done = cli("run", put(tmp_path / "a.yaml", keys))
        unnormalized = imagenorm.dataset(tmp_path / "a.yaml").cache()
        assert len(list(unnormalized)) < len(images)
    finally:
        formats.FORMATS.remove(toy)
        sources.SOURCES.remove(playlist)
    assert done.returncode == 0 and "Held-out agreement: 1\n" in done.stdout, done.stdout + done.stderr
    model = tf.saved_model.load(newest_model(tmp_path / "out")).signatures
    assert model["serve_pixels"](image=images)["yes"].numpy().tolist() == [False, True] * 20
    ready = model["preprocess"](image_bytes=[image.tobytes() for image in images])["image"][..., 0]
    training = np.stack([x[..., 0] for x, _ in unnormalized.as_numpy_iterator()]) ** 0.5
    np.testing.assert_allclose(ready, (images**0.5 - training.mean()) / training.std(), atol=1e-6)
    saved = imagenorm.load(tmp_path / "out")
    np.testing.assert_array_equal(saved(images[..., None])[..., 0], ready)
    assert saved.statistics.max == images.max() and "root" in (tmp_path / "out" / "report.html").read_text().lower()
