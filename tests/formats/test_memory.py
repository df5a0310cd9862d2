"""Memory follows the size of the decoded pixels, not the length or the number of files. Large files are sparse."""

import csv
import io
import os
import struct
import sys
import tarfile
import tracemalloc
import zipfile

import h5py
import numpy as np
import pydicom
import pytest
import tensorflow as tf
import tifffile
from specimens import RGB, STACK, dicom, npy, specimens, tiff, written, zipped

import imagenorm
from helpers import assert_describes, cli, encode, example, image_stats, needs_tfx, noise, put, python, write_records
from imagenorm import Image, files
from imagenorm.graph import eager_decoding
from imagenorm.measure import decoding
from imagenorm.sources import tfrecord
from imagenorm.sources.examples import Example

GIB = 1 << 30
SPARE, LABELS = "IMAGENORM_MAX_SPARE_BYTES", "IMAGENORM_MAX_LABEL_BYTES"


def padded(path, content, size=GIB):
    os.truncate(put(path, content), size)
    return path


def frugal_stats(*arguments):
    """Runs `stats`, which must allocate far less than the large files here would take."""
    tracemalloc.start()
    try:
        done = cli("stats", *arguments)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
    return done


def assert_refused(path, *words):
    done = frugal_stats(path)
    assert done.returncode == 2 and all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize(
    "name", ["rgb.bmp", "rgb.jpg", "rgba.png", "palette.gif", "rgb.webp", "rgba.avif", "rgba.heic", "rgba.jp2"]
)
def test_a_padded_file_of_a_format_that_is_read_whole_is_refused(name, tmp_path):
    assert image_stats(put(tmp_path / name, specimens()[name]))["images"] == 1
    assert_refused(padded(tmp_path / name, specimens()[name]), name, "1,073,741,824 bytes", SPARE)


@pytest.mark.parametrize("name", ["pillow.tif", "stack.npy", "plain.h5", "first.nii", "padding.dcm"])
def test_a_padded_file_of_another_format_is_read(name, tmp_path):
    wanted = cli("stats", put(tmp_path / name, specimens()[name])).stdout
    assert wanted and frugal_stats(padded(tmp_path / name, specimens()[name])).stdout == wanted


@pytest.mark.parametrize("kind", ["BMP", "PNG", "JPEG", "GIF", "WEBP", "AVIF", "JPEG2000"])
def test_the_limit_counts_only_what_the_pixels_do_not_need(kind, tmp_path, monkeypatch):
    monkeypatch.setenv(SPARE, "500")
    stored = encode(noise(90, 70, 3), kind)
    assert len(stored) > 500 and image_stats(put(tmp_path / "a.png", stored))["images"] == 1
    assert_refused(padded(tmp_path / "a.png", stored, 100_000), SPARE)


def test_the_limit_can_be_raised(tmp_path, monkeypatch):
    monkeypatch.setenv(SPARE, "100000")
    assert_describes(image_stats(padded(tmp_path / "a.bmp", encode(RGB, "BMP"), 100_000)), [RGB])


def test_a_header_past_max_pixels_excuses_no_length(tmp_path):
    stored = encode(RGB, "BMP")
    assert_refused(
        padded(tmp_path / "a.bmp", stored[:18] + struct.pack("<II", 60000, 60000) + stored[26:]), "max_pixels"
    )


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_unknown_content_is_not_read(name, tmp_path):
    assert_refused(padded(tmp_path / name, b"no image"), name, "not a JPEG", "convert or remove it")


def test_bare_pixels_and_tensors_are_their_own_size(tmp_path, monkeypatch):
    monkeypatch.setenv(SPARE, "10")
    put(tmp_path / "a.png", RGB.tobytes())
    put(tmp_path / "b.png", tf.io.serialize_tensor(RGB).numpy())
    assert_describes(image_stats(tmp_path, "--shape", "18x20x3"), [RGB, RGB])


def test_a_padded_member_of_a_tar_is_not_unpacked(tmp_path):
    with open(tmp_path / "a.tar", "wb") as file:
        for name, size in {"a.bmp": 2048, "padded.bmp": GIB, "z.bmp": 2048}.items():
            info = tarfile.TarInfo(name)
            info.size, start = size, file.tell()
            file.write(info.tobuf() + encode(RGB, "BMP"))
            file.seek(start + tarfile.BLOCKSIZE + size)
        file.write(bytes(2 * tarfile.BLOCKSIZE))
    assert_refused(tmp_path / "a.tar", "padded.bmp", SPARE)
    assert_describes(image_stats(tmp_path / "a.tar", "--skip-bad"), [RGB, RGB])


def test_a_zip_that_understates_a_member_is_not_inflated(tmp_path):
    stored = bytearray(zipped({"a.bmp": encode(RGB, "BMP") + bytes(120 << 20)}))
    struct.pack_into("<I", stored, stored.rindex(b"PK\1\2") + 24, 2000)
    assert_refused(put(tmp_path / "a.zip", bytes(stored)), "a.bmp", "damaged")


def test_a_padded_file_in_a_store_is_not_fetched_whole(monkeypatch):
    monkeypatch.setenv(SPARE, str(6 << 20))
    for name, size in {"a": 0, "b": 4 << 20, "c": 5 << 20, "padded": 7 << 20}.items():
        files.write(f"ram://padded/{name}.png", encode(RGB).ljust(size, b"\0"))
    try:
        assert_refused("ram://padded", "padded.png", SPARE)
        assert_describes(image_stats("ram://padded", "--skip-bad"), [RGB] * 3)
    finally:
        tf.io.gfile.rmtree("ram://padded")


def test_parts_that_inflate_past_their_image(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=STACK, maxshape=(None, 6, 8, 3), chunks=(9000, 6, 8, 3), compression="gzip")
    tifffile.imwrite(tmp_path / "a.tif", RGB, tile=(1024, 1024), compression="zlib")
    put(tmp_path / "a.dcm", dicom(np.zeros((999, 999), np.int16), pydicom.uid.DeflatedExplicitVRLittleEndian))
    remedies = {"a.h5": SPARE, "a.tif": SPARE, "a.dcm": "gdcmconv"}
    assert all(image_stats(tmp_path / name)["images"] for name in remedies)
    monkeypatch.setenv(SPARE, "1000000")
    for name, remedy in remedies.items():
        assert_refused(tmp_path / name, name, remedy)


def test_lengths_in_a_header_claim_no_memory(tmp_path):
    assert_refused(padded(tmp_path / "a.npy", b"\x93NUMPY\2\0" + struct.pack("<I", GIB // 2)), "a.npy", "damaged")
    path = padded(tmp_path / "a.tif", tiff(RGB, compression="zlib"))
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["StripByteCounts"].overwrite(GIB // 2, dtype="I")
    assert_refused(path, "a.tif", SPARE)
    padded(put(tmp_path / "b.tif", tiff(RGB)).with_suffix(".tif.aux.xml"), b"<PAMDataset/>")
    assert_refused(tmp_path / "b.tif", ".aux.xml", SPARE)


def arrays_with(folder, kind, name, shape, dtype):
    """Three images beside an array of zeros that takes little room on disk. Returns the source."""
    folder.mkdir()
    header = written(
        lambda file: np.lib.format.write_array_header_1_0(
            file, {"descr": dtype, "fortran_order": False, "shape": shape}
        )
    )
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if kind == "npy":
        np.save(folder / "x_train.npy", STACK)
        padded(folder / f"{name}_train.npy", header, len(header) + size)
    elif kind == "npz":
        with zipfile.ZipFile(folder / "a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("x.npy", npy(STACK))
            archive.writestr(f"{name}.npy", header + bytes(size))
    else:
        with h5py.File(folder / "a.h5", "w") as file:
            file["x"] = STACK
            chunks = (1, *(min(side, 99) for side in shape[1:]))
            array = file.create_dataset(name, shape, dtype, chunks=chunks, compression="gzip")
            array[(0,) * len(shape)] = np.zeros((), dtype)
    return folder


@pytest.mark.parametrize("kind", ["npy", "npz", "h5"])
def test_labels_that_inflate_are_refused_from_their_header(kind, tmp_path):
    assert_describes(
        image_stats(arrays_with(tmp_path / "good", kind, "y", (3,), "|u1"), "--by", "label")["groups"]["0"], STACK
    )
    assert_refused(arrays_with(tmp_path / "long", kind, "y", (3_000_000,), "|u1"), "3,000,000 labels", "for each image")
    assert_refused(
        arrays_with(tmp_path / "wide", kind, "y", (3, 12_000_000), "|u1"), "array y", "(3, 12000000)", LABELS
    )


@pytest.mark.parametrize("kind", ["npy", "npz", "h5"])
def test_a_column_that_inflates_is_left_unread(kind, tmp_path, monkeypatch):
    source = arrays_with(tmp_path / "data", kind, "site", (3,), "|S1000")
    assert cli("stats", source, "--by", "site").returncode == 0
    monkeypatch.setenv(LABELS, "2999")
    assert cli("stats", source, "--by", "site").returncode == 2
    assert_describes(image_stats(source), STACK)


LARGE = encode(np.zeros((5000, 5000), np.uint8))  # 25 kB, and 75 MB once decoded to RGB.


def test_predict_gives_the_model_fewer_images_at_once_if_they_are_large(tmp_path):
    @tf.function
    def batch_size(images):
        return tf.cast(tf.shape(images)[0], tf.float32) + 0 * images[:, 0, 0, :1]

    imagenorm.export_model(batch_size, imagenorm.fit(STACK), tmp_path / "model", image=Image(size=6))
    for index in range(6):
        put(tmp_path / "data" / f"{index}.png", LARGE if index < 3 else RGB)
    done = cli("predict", tmp_path / "model", tmp_path / "data")
    assert [float(row[-1]) for row in list(csv.reader(io.StringIO(done.stdout)))[1:]] == [1, 1, 1, 3, 3, 3]


def test_measuring_gives_the_graph_fewer_images_at_once_if_they_are_large(monkeypatch):
    stored, counts, read = encode(np.zeros((5000, 5000), np.uint8), "GIF"), [], eager_decoding.read
    monkeypatch.setattr(eager_decoding, "read", lambda values, image: counts.append(len(values)) or read(values, image))
    examples = [Example("", None, None, {"image": value}) for value in [stored] * 2 + [encode(RGB, "GIF")] * 3]
    areas = np.array([25e6] * 2 + [360] * 3)
    found = decoding.decode(examples, {"image": areas}, {"image": Image(size=4, interpolation="nearest")})
    assert sum(len(batch.examples) for batch in found) == 5 and counts == [1, 1, 3]


GRAPH_PEAKS = """
import sys
import tensorflow as tf
import imagenorm

tf.config.threading.set_inter_op_parallelism_threads(8)
small, large = (open(path, "rb").read() for path in sys.argv[1:])
for batch in ([small], [large], [large, small, large, large, small, large]):
    pixels = imagenorm.decode(batch, imagenorm.Image(size=4, channels=1)).numpy()
    assert pixels.max(axis=(1, 2, 3)).tolist() == [7 if file is small else 0 for file in batch]
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak of memory from /proc")
def test_the_graph_decodes_large_images_in_turn(tmp_path):
    small = put(tmp_path / "small.png", np.full((5, 5), 7, np.uint8))
    large = put(tmp_path / "large.png", np.zeros((8192, 8192), np.uint8))
    base, one, four = map(int, python(GRAPH_PEAKS, small, large).split())
    assert four - base < 1.5 * (one - base)


@needs_tfx
def test_the_transform_cuts_batches_of_images_that_keep_their_size(tmp_path):
    from tensorflow_metadata.proto.v0 import schema_pb2
    from tfx_bsl.public import tfxio

    from imagenorm.tfx.components.transform.batches import ReadBatches, adapter_config

    stored = [LARGE, LARGE, encode(RGB), encode(RGB[1:])]
    part = tfrecord.Part(str(write_records(tmp_path / "a", [example(image=file) for file in stored])))
    schema = schema_pb2.Schema(feature=[schema_pb2.Feature(name="image", type=schema_pb2.BYTES)])
    batches = ReadBatches(schema, {"image": Image()}, 1000).process(part)
    tensors = map(tfxio.TensorAdapter(adapter_config(schema)).ToBatchTensors, batches)
    assert [batch["image"].values.numpy().tolist() for batch in tensors] == [stored[:1], stored[1:2], stored[2:]]
