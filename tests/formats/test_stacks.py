"""TIFF files, NumPy stacks and TFRecords."""

import pickle

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
import tifffile

from helpers import assert_describes, encode, example, image_stats, noise, pillow, put, refusal, stats, write_records
from imagenorm.formats import windows
from imagenorm.sources import tfrecord

IMAGES = noise(5, 6, 8, 3)
BANDS = noise(6, 8, 5, dtype=np.uint16)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw"},
        {"compression": "zlib", "predictor": True},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"tile": (16, 16)},
    ],
    ids=str,
)
@pytest.mark.parametrize("planar", [False, True])
def test_tiff_bands_arrive_whole(planar, options, tmp_path):
    stored = np.moveaxis(BANDS, -1, 0) if planar else BANDS
    planes = "separate" if planar else "contig"
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=planes, **options)
    assert_describes(image_stats(tmp_path), [BANDS])


def test_a_geotiffs_nodata_tag(tmp_path):
    heights = noise(6, 8, dtype=np.float32)
    heights[0] = -3.4028235e38
    tifffile.imwrite(tmp_path / "a.tif", heights, extratags=[(42113, "s", 0, "-3.4028234663852886e+38")])
    found = image_stats(tmp_path)
    assert (found["excluded"], found["mean"]) == ([8], [pytest.approx(heights[1:].mean(dtype=np.float64), rel=1e-14)])


@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_pillows_tiff_beside_a_png(mode, tmp_path):
    stored = encode(PIL.Image.fromarray(IMAGES[0]).convert(mode), "TIFF")
    put(tmp_path / "a.tif", stored)
    put(tmp_path / "b.png", IMAGES[1])
    assert_describes(image_stats(tmp_path), [pillow(stored), IMAGES[1]])


def test_tiffs_that_would_be_misread(tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", noise(20, 30, 30), metadata=None)
    assert "set layout" in refusal("stats", tmp_path / "pages.tif")
    assert "cut off" in refusal("stats", put(tmp_path / "cut.tif", encode(IMAGES[0], "TIFF")[:-30]))


@pytest.mark.parametrize("order", "CF")
def test_npy_stacks(order, tmp_path):
    np.save(tmp_path / "last.npy", np.array(IMAGES, order=order))
    np.save(tmp_path / "first.npy", np.array(np.moveaxis(IMAGES, -1, 1), order=order))
    assert_describes(image_stats(tmp_path / "last.npy"), IMAGES)
    assert_describes(image_stats(tmp_path / "first.npy", "--layout", "CHW"), IMAGES)


def test_an_npz_with_splits_and_labels(tmp_path):
    grey = noise(7, 20, 20)
    np.savez_compressed(tmp_path / "a.npz", x_train=grey[:5], y_train=np.arange(5), x_test=grey[5:], y_test=[0, 1])
    np.savez(tmp_path / "unlabelled.npz", x=grey)
    assert 'layout="CHW"' in refusal("stats", tmp_path / "unlabelled.npz")
    assert_describes(image_stats(tmp_path / "a.npz", "--split", "train"), grey[:5])  # Five labels: five images.
    assert_describes(image_stats(tmp_path / "a.npz", "--layout", "HW", "--split", "train"), grey[:5])


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_nothing_is_unpickled_and_a_cut_stack_is_no_shorter_one(tmp_path):
    np.save(tmp_path / "objects.npy", np.full((2, 2), Trap(tmp_path / "sprung"), object))
    assert "pickled" in refusal("stats", tmp_path / "objects.npy")
    refusal("stats", put(tmp_path / "pickle.npy", pickle.dumps(Trap(tmp_path / "sprung"))))
    assert not (tmp_path / "sprung").exists()
    np.save(tmp_path / "cut.npy", IMAGES)
    assert "cut.npy[4]: the file is cut off" in refusal(
        "stats", put(tmp_path / "cut.npy", (tmp_path / "cut.npy").read_bytes()[:-9])
    )


RECORDS = {
    "encoded": (encode, ()),
    "raw": (np.ndarray.tobytes, ("--shape", "6x8x3", "--dtype", "uint8")),
    "tensor": (lambda image: tf.io.serialize_tensor(image).numpy(), ()),
    "integers": (lambda image: image.ravel().tolist(), ("--shape", "6x8x3")),
    "floats": (lambda image: image.ravel().astype(float).tolist(), ("--shape", "6x8x3")),
}


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("kind", RECORDS)
def test_tfrecords(kind, compression, tmp_path):
    store, flags = RECORDS[kind]
    records = [example(picture=store(image), label=1, name=b"x", box=[0.0, 1.0]) for image in IMAGES]
    write_records(tmp_path / "shard-0", records, compression)
    assert_describes(image_stats(tmp_path, *flags), IMAGES)


def test_two_candidates_ask_for_the_key(tmp_path):
    write_records(tmp_path / "a.tfrecord", [example(left=encode(IMAGES[0]), right=encode(IMAGES[1]))])
    assert "left, right" in refusal("stats", tmp_path)
    assert_describes(image_stats(tmp_path, "--key", "right"), IMAGES[1:2])


def test_a_record_without_the_image_is_named(tmp_path):
    write_records(
        tmp_path / "a.tfrecord", [example(image=encode(IMAGES[0])), example(label=1), example(image=encode(IMAGES[1]))]
    )
    assert "a.tfrecord, record 1: it lacks the feature 'image'" in refusal("stats", tmp_path)
    assert_describes(image_stats(tmp_path, "--skip-bad"), IMAGES[:2])


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("lost", [1, 4, 9, 300, 700])
def test_a_cut_tfrecord_is_never_taken_for_a_shorter_one(lost, compression, tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [example(image=encode(image)) for image in IMAGES], compression)
    assert "cut off" in refusal("stats", put(path, path.read_bytes()[:-lost]))


def test_a_flipped_bit_costs_one_record(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [example(image=encode(image)) for image in IMAGES])
    data = bytearray(path.read_bytes())
    data[-20] ^= 1
    found = stats(put(path, bytes(data)), "--skip-bad")
    assert found["skipped"] == [{"source": "a.tfrecord, record 4", "reason": "its checksum is wrong"}]
    assert_describes(found["features"]["image"], IMAGES[:4])


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_one_large_file_is_read_in_parts_that_hold_each_record_once(compression, tmp_path):
    records = [noise(100, seed=seed).tobytes() for seed in range(300)]
    parts = tfrecord.split(str(write_records(tmp_path / "a", records, compression)), workers=4, part_bytes=5000)
    found = [list(tfrecord.read(part)) for part in parts]
    assert len(parts) >= 4 and all(found)
    assert sorted(item for part in found for item in part) == list(enumerate(records))


def test_a_large_stack_in_fortran_order_is_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "LARGE_BYTES", 4000)
    monkeypatch.setattr(windows, "TILE_BYTES", 1000)
    images = noise(90, 6, 8, 3)
    np.save(tmp_path / "a.npy", np.asfortranarray(images))
    assert_describes(image_stats(tmp_path / "a.npy"), images)
