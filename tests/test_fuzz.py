"""Cut and altered files give a result or a clear error, from every parser written here."""

import contextlib
import io

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import imagenorm
from helpers import encode, example, noise, put, write_records
from imagenorm import ImagenormError
from imagenorm.config import Data, load_config
from imagenorm.core.storage import Arrays, StatisticsFile
from imagenorm.formats.pixels import Pixels
from imagenorm.graph.headers import read_headers
from imagenorm.resolve import resolve
from imagenorm.sources import tfrecord
from imagenorm.sources.examples import Example

PIXELS = noise(9, 7, 3)
EXIF = PIL.Image.Exif()
EXIF[0x0112] = 6


@st.composite
def damaged(draw, whole, within=None):
    data = bytearray(whole)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, min(within or len(data), len(data)) - 1))
        data[at : at + draw(st.sampled_from([1, 1, 1, 0, 2]))] = draw(
            st.binary(min_size=1, max_size=1) | st.sampled_from([b"\xff", b"\0", b'"', b"-", b"9", b"\n"])
        )
    return bytes(data[: draw(st.just(len(data)) | st.integers(0, len(data)))])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WEBP", "animated GIF", "animated WEBP"])
@settings(max_examples=150)
@given(data=st.data())
def test_headers_and_exif(kind, data):
    frames = {"save_all": True, "append_images": [PIL.Image.fromarray(~PIXELS)]} if "animated" in kind else {}
    whole = encode(PIXELS, kind.split()[-1], exif=EXIF, **frames)
    stored = data.draw(damaged(whole, 120) | damaged(whole))
    assert 1 <= read_headers(tf.constant([stored])).orientation.numpy().item() <= 8
    with contextlib.suppress(ImagenormError):
        pixels = imagenorm.decode(stored, imagenorm.Image(max_pixels=10_000))
        assert pixels.shape[-1] == 3 and 0 < np.prod(pixels.shape[:2]) <= 10_000


@pytest.mark.parametrize(
    "whole",
    [
        b'Title\npath,label,split\na.png,"x, y",train\nb.png,z,val\n',
        b'{"path": "a.png"}\n{"path": "b.png", "label": 7}\n',
    ],
)
@settings(max_examples=200)
@given(data=st.data())
def test_manifests(whole, folder, data):
    with contextlib.suppress(ImagenormError):
        assert resolve(Data(data=put(folder / "list.csv", data.draw(damaged(whole))))).catalog.listing.expected > 0


@settings(max_examples=300)
@given(damaged(b"data: x\nimage: &i {size: 4x4, nodata: 3}\nnormalize:\n  clip: [1, 99]\ntrain: {model: 'a.py:f'}\n"))
def test_configs(folder, content):
    with contextlib.suppress(ImagenormError):
        assert load_config(put(folder / "config.yaml", content)).data


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@settings(max_examples=200)
@given(data=st.data())
def test_statistics_files_and_normalizers(dtype, folder, data):
    norm = imagenorm.fit(PIXELS[:2, :2].astype(dtype))
    for path in folder.glob("*.json"):  # A damaged file is not known to be ours, so saving would keep it.
        path.unlink()
    StatisticsFile({"image": norm.statistics}).save(folder / "statistics.json")
    norm.save(folder / "normalizer.json")
    for path in (folder / "statistics.json", folder / "normalizer.json"):
        put(path, data.draw(damaged(path.read_bytes().replace(b" ", b"").replace(b"\n", b""))))
    with contextlib.suppress(ImagenormError):
        loaded = StatisticsFile.load(folder / "statistics.json")
        assert loaded.merge(loaded).document(Arrays())["format"] == 1
    with contextlib.suppress(ImagenormError):
        assert imagenorm.load(folder / "normalizer.json")(PIXELS).shape == PIXELS.shape


@pytest.mark.parametrize("compression", ["", "GZIP"])
@given(data=st.data())
def test_tfrecords_never_give_other_bytes(compression, folder, data):
    records = [example(number=index) for index in range(5)]
    path = write_records(folder / "shard", records, compression)
    put(path, data.draw(damaged(path.read_bytes())))
    with contextlib.suppress(ImagenormError):
        assert all(record in (None, records[index]) for index, record in tfrecord.read(tfrecord.Part(str(path))))


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@settings(max_examples=150)
@given(data=st.data())
def test_arrays_give_the_pixels_that_numpy_does_or_are_refused(name, folder, data):
    buffer = io.BytesIO()
    (np.save if name == "a.npy" else np.savez)(buffer, PIXELS)
    whole = buffer.getvalue()
    path = put(folder / name, data.draw(st.just(whole) | damaged(whole, 140) | damaged(whole)))
    items = []
    with contextlib.suppress(ImagenormError):
        chunks = resolve(Data(data=path)).catalog.chunks
        items = [item for chunk in chunks for item in chunk.read({"image": imagenorm.Image()})]
    found = [item.values["image"] for item in items if isinstance(item, Example)]
    arrays = [value.array for value in found if isinstance(value, Pixels)]  # The graph refuses unknown bytes.
    assert arrays or path.read_bytes() != whole
    if arrays:
        with open(path, "rb") as file:
            wanted = np.load(file) if name == "a.npy" else next(iter(np.load(file).values()))
        np.testing.assert_array_equal(np.ravel(arrays), wanted.ravel())
