"""What a model is fed, without running a pipeline."""

import collections
import dataclasses
import gc
import shutil
import tempfile
import tracemalloc
import types

import numpy as np
import pytest
import tensorflow as tf

from helpers import encode, example, newest_model, noise, skip_module_on_arm, write_records

skip_module_on_arm()

from imagenorm import Image, ImagenormError, ImagenormWarning
from imagenorm.config import Train
from imagenorm.export.description import Description
from imagenorm.export.preprocessing import Preprocessing
from imagenorm.tasks.protocol import Target
from imagenorm.train.feeding import Feeder


def task_for(key, encode, image=None, ignore=None):
    """The part of a task that feeding uses."""
    return types.SimpleNamespace(
        target=Target([key], key, image=image), encode=encode, ignore=ignore, target_is_normalized=False
    )


NUMBER = task_for("number", lambda stored, _: stored["number"][:, 0])


def pixels(files, image):
    """Quicker to trace than the real decoder, which the last test runs."""
    if image.shape:
        return tf.reshape(tf.io.decode_raw(files, tf.uint8), [-1, *image.shape])
    decoded = tf.map_fn(tf.io.decode_png, files, fn_output_signature=tf.uint8)
    return tf.ensure_shape(decoded, [None, *(image.size or (None, None)), image.pixel_channels])


class Stored:
    """One shard of numbered examples, and a transform that counts the images that it decodes."""

    def __init__(self, folder, image, /, **features):
        self.folder, self.decoded = folder, 0
        rows = [dict(zip(features, row, strict=True)) for row in zip(*features.values(), strict=True)]
        write_records(folder / "train/0.gz", [example(number=i, **row) for i, row in enumerate(rows)], "GZIP")
        images = {"image": image, "mask": Image(size=image.size, channels=1, interpolation="nearest")}
        images = {name: images[name] for name in features}

        def count(files):
            self.decoded += len(files)
            return files

        def transform(stored):
            stored["image"] = tf.reshape(tf.numpy_function(count, [stored["image"]], tf.string), [-1, 1])
            return {name: tf.cast(pixels(stored[name][:, 0], images[name]), tf.float32) for name in images}

        specs = {name: tf.TensorSpec([None, 1], tf.string) for name in features}
        self.preprocessing = Preprocessing(
            Description(images, {name: [name] for name in images}, ["image"], counts={"train": len(rows)}),
            specs | {"number": tf.TensorSpec([None, 1], tf.int64)},
            transform,
            None,
        )

    def batches(self, targets=NUMBER, **options):
        pattern = str(self.folder / "train/*")
        return Feeder(self.preprocessing, Train(**options), targets, tempfile.mkdtemp(dir=self.folder)).batches(
            [pattern]
        )


def raw(folder, arrays, layout=None):
    image = Image(shape=arrays.shape[1:], layout=layout)
    return Stored(folder, image, image=[array.tobytes() for array in arrays])


def epoch(batches):
    return [np.concatenate(column) for column in zip(*batches.as_numpy_iterator(), strict=True)]


def test_each_image_is_decoded_once_and_fed_in_every_epoch(tmp_path):
    images = noise(50, 4, 5, 3)
    stored = raw(tmp_path, images)
    batches = stored.batches(batch_size=8)
    orders = []
    for _ in range(3):
        inputs, numbers = epoch(batches)
        assert sorted(numbers) == list(range(50))
        assert np.array_equal(inputs, images[numbers])
        orders.append(tuple(numbers))
    assert (stored.decoded, len(set(orders)), len(batches)) == (50, 3, 7)
    assert tuple(epoch(stored.batches(batch_size=8))[1]) == orders[0]
    assert tuple(epoch(stored.batches(batch_size=8, seed=1))[1]) != orders[0]


def test_one_large_file_in_the_order_of_its_classes_is_mixed_from_the_first_batch(tmp_path):
    """Four classes of 6,000: more than any shuffle buffer that is bounded in memory would hold of real images."""
    _, numbers = epoch(raw(tmp_path, np.zeros((24_000, 1, 1, 1), np.uint8)).batches(batch_size=1000))
    for batch in (numbers // 6000).reshape(24, 1000):
        assert np.all(np.abs(np.bincount(batch, minlength=4) - 250) < 70)  # Five standard deviations.


def test_the_examples_wait_on_disk_and_not_in_memory(tmp_path):
    stored = raw(tmp_path, noise(200, 128, 128, 3))
    batches = stored.batches(batch_size=2)  # Traces, and imports what that needs.
    tracemalloc.start()
    try:
        batches = stored.batches(batch_size=2)
        assert sum(len(numbers) for _, numbers in batches) == 200
        gc.collect()
        assert tracemalloc.get_traced_memory()[1] < 200 * 128 * 128 * 3 * 4 / 4
    finally:
        tracemalloc.stop()


def test_without_room_on_disk_each_epoch_decodes_and_feeds_the_same(tmp_path, monkeypatch):
    stored = raw(tmp_path, noise(20, 8, 8, 3))
    wanted = epoch(stored.batches(batch_size=8, flip="both"))
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=20 * 8 * 8 * 3 * 4))
    with pytest.warns(ImagenormWarning, match="Each epoch decodes them again"):
        batches = stored.batches(batch_size=8, flip="both")
    for found, expected in zip(epoch(batches), wanted, strict=True):
        assert np.array_equal(found, expected)
    stored.decoded = 0
    epoch(batches)
    assert stored.decoded == 20


@pytest.mark.parametrize("is_plain", [True, False])
def test_pixels_are_cached_only_if_normalizing_them_gives_the_graphs_bits(tmp_path, is_plain):
    images = noise(6, 4, 5, 3)
    stored = raw(tmp_path, images)
    description = dataclasses.replace(stored.preprocessing.description, direct=["image"])

    def graph(batch):
        return {
            "image": tf.cast(pixels(batch["image"][:, 0], description.images["image"]), tf.float32) + (1 - is_plain)
        }

    stored.preprocessing = dataclasses.replace(stored.preprocessing, description=description, function=graph)
    inputs, numbers = epoch(stored.batches())
    assert np.array_equal(inputs, images[numbers] + float(not is_plain))
    assert {path.stat().st_size for path in tmp_path.glob("*/train/*")} == {8 + 60 * (1 if is_plain else 4)}


def test_images_of_their_own_sizes_are_fed_one_at_a_time(tmp_path):
    images = [noise(4 + index, 6, 3) for index in range(3)]
    for inputs, (number,) in Stored(tmp_path, Image(), image=list(map(encode, images))).batches(batch_size=1):
        assert np.array_equal(inputs[0], images[number])


def test_a_mask_moves_with_its_image_and_its_corners_are_ignored(tmp_path):
    ids = np.kron(np.array([[0, 10], [20, 30]], np.uint8), np.ones((16, 16), np.uint8))
    stored = Stored(tmp_path, Image(size=32, channels=1), image=[encode(ids + 100)] * 16, mask=[encode(ids)] * 16)
    targets = task_for("mask", lambda _, outputs: tf.cast(outputs["mask"][..., 0], tf.int32), Image(), -1)
    batches = stored.batches(targets, flip="both", crop=0.7, rotate=45)
    (inputs, masks), (again, _) = epoch(batches), epoch(batches)
    assert set(np.unique(masks)) == {-1, 0, 10, 20, 30}
    assert np.mean(np.abs(inputs[..., 0] - 100 - masks)[masks >= 0] < 5) > 0.95
    assert np.all(masks[inputs[..., 0] == 0] == -1)
    assert len({image.tobytes() for image in [*inputs, *again]}) == 32


def test_augmentation_without_a_plane_is_named(tmp_path):
    with pytest.raises(ImagenormError, match="no input has a height and a width"):
        raw(tmp_path, noise(4, 9, 2), "TC").batches(flip="horizontal")


@pytest.mark.pipeline
def test_training_is_fed_the_bits_that_are_served(run, photos, tmp_path):
    (shards,) = run.glob("pipeline/ImageExampleGen/examples/*/Split-train")
    labels = task_for("label", lambda stored, _: tf.reshape(stored["label"], [-1]))
    batches = Feeder(Preprocessing.of_graph(str(run)), Train(), labels, str(tmp_path)).batches([f"{shards}/*"])
    pixels_each = batches.element_spec[0].shape[1:].num_elements()
    assert all(0 < path.stat().st_size - pixels_each < 30 for path in tmp_path.glob("train/*"))  # A byte a value.
    paths = sorted(photos.glob("train/*/*"))
    model = tf.saved_model.load(newest_model(run))
    served = model.signatures["preprocess"](tf.constant([path.read_bytes() for path in paths]))["image"].numpy()
    wanted = collections.Counter(
        (x.tobytes(), path.parent.name.encode()) for x, path in zip(served, paths, strict=True)
    )
    for _ in range(2):
        assert collections.Counter((x.tobytes(), label) for x, label in zip(*epoch(batches), strict=True)) == wanted
