"""Any source from Python."""

import json

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import encode, noise, pillow, put, python, resized
from imagenorm import Image


def test_photographs_as_a_run_sees_them(photos):
    train = imagenorm.dataset(photos, image=Image(size=32))
    wanted = {resized(path, (32, 32)).tobytes(): path.parent.name for path in photos.glob("train/*/*")}
    assert train.element_spec == (tf.TensorSpec([32, 32, 3], tf.uint8), tf.TensorSpec([], tf.int32))
    assert {x.tobytes(): train.class_names[y] for x, y in train.as_numpy_iterator()} == wanted
    assert len(list(imagenorm.dataset(photos, split="eval", image=Image(size=32)))) == 24

    pixels = np.array([np.frombuffer(stored, np.uint8).reshape(-1, 3) for stored in wanted])
    for norm in (imagenorm.fit(photos, image=Image(size=32)), imagenorm.fit(train)):
        np.testing.assert_allclose([norm.offset, norm.scale], [pixels.mean((0, 1)), pixels.std((0, 1))], rtol=1e-7)
        ready, _ = next(iter(train.map(norm).batch(80)))
        np.testing.assert_allclose(np.std(ready, (0, 1, 2), np.float64), 1, atol=1e-6)


def test_statistics_are_of_the_images_at_their_own_sizes(photos):
    pixels = np.concatenate([pillow(path).reshape(-1, 3) for path in photos.glob("*/*/*")])
    np.testing.assert_allclose(imagenorm.statistics(photos, split="all").std, pixels.std(axis=0), rtol=1e-12)


def test_an_argument_wins_over_a_config_also_when_it_is_the_default(tmp_path):
    images = noise(4, 6, 6, 3)
    np.save(tmp_path / "a.npy", images)
    config = put(tmp_path / "c.yaml", "data: a.npy\nnormalize: {per: pixel}")
    np.testing.assert_allclose(imagenorm.statistics(config).mean, images.mean(0))
    np.testing.assert_allclose(imagenorm.statistics(config, per="channel").mean, images.mean((0, 1, 2)))


def test_padding_comes_with_its_mask(tmp_path):
    put(tmp_path / "a.png", np.full((2, 8), 90, np.uint8))
    padded = imagenorm.dataset(tmp_path, split=None, image=Image(size=8, resize="pad"))
    assert imagenorm.statistics(padded).mean == [90]


@pytest.mark.parametrize(
    ("label", "wanted"),
    [
        (lambda i: i * 1.5, lambda i: [i * 1.5]),
        (lambda i: ["x", "yy"][: 1 + i % 2], lambda i: [1, i % 2]),
        (lambda i: ["10", "9"][i % 2], lambda i: 1 - i % 2),
    ],
)
def test_targets_and_columns(tmp_path, label, wanted):
    for i in range(12):
        put(tmp_path / f"{i}.png", np.full((2, 2), i, np.uint8))
    rows = [{"path": f"{i}.png", "label": label(i), "dose": 2 * i, "site": "AB"[i % 2]} for i in range(12)]
    put(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    config = put(tmp_path / "a.yaml", "data: a.jsonl\ncolumns: [dose]\nnormalize: {by: site}")
    found = list(imagenorm.dataset(config, split=None).as_numpy_iterator())
    assert len(found) == 12
    for inputs, target in found:
        i = int(inputs["image"][0, 0, 0])
        assert (inputs["dose"], inputs["site"].decode(), target.tolist()) == (2 * i, "AB"[i % 2], wanted(i))


def test_scenes_come_in_pieces_with_their_masks(tmp_path):
    scene = noise(10, 13)
    put(tmp_path / "data/images/a.png", scene)
    put(tmp_path / "data/masks/a.png", scene // 128)
    pieces = list(imagenorm.dataset(put(tmp_path / "a.yaml", "data: data\npatch: 8"), split=None))
    assert sorted(np.concatenate([image.pixels[image.mask] for image, _ in pieces])) == sorted(scene.flat)
    assert all(np.array_equal(image.pixels // 128, ids.pixels) for image, ids in pieces)


def test_python_exits_while_an_iterator_reads_ahead(tmp_path):
    for index in range(70):
        put(tmp_path / f"{index}.tif", encode(np.full((800, 800), index, np.uint8), "TIFF"))
    code = """if True:
        import faulthandler, sys, threading, time, imagenorm
        from imagenorm.feed.python_reader import PythonReader

        results, is_reading_ahead = PythonReader.results, threading.Event()

        def slow_results(reader, numbers):
            if numbers[0] and not is_reading_ahead.is_set():
                is_reading_ahead.set()
                for _ in range(100):
                    time.sleep(0.01)
                print("read")
            return results(reader, numbers)

        PythonReader.results = slow_results
        iterator = iter(imagenorm.dataset(sys.argv[1], split=None).prefetch(2))
        next(iterator)
        assert is_reading_ahead.wait(60)
        faulthandler.dump_traceback_later(60, exit=True)
    """
    assert python(code, tmp_path).split() == ["read"]


def test_a_bad_file_is_named(tmp_path):
    for index in range(3):
        put(tmp_path / f"{index}.png", noise(4, 4, seed=index))
    put(tmp_path / "bad.png", b"\x89PNG")
    with pytest.raises(tf.errors.OpError, match=r"bad\.png"):
        list(imagenorm.dataset(tmp_path, split=None))
    with pytest.warns(imagenorm.ImagenormWarning, match=r"bad\.png"):
        assert len(list(imagenorm.dataset(tmp_path, split=None, skip_bad=True))) == 3
