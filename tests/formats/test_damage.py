"""A damaged file is refused and never crashes; a bug of ours crashes and is never blamed on a file."""

import contextlib
import linecache
import random
import sys

import h5py
import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
from specimens import RGB, STACK, damaged, read, specimens, with_odd_tag

import imagenorm
from helpers import assert_describes, cli, encode, example, image_stats, put, refusal, stats, write_records
from imagenorm import ImagenormError
from imagenorm.config import Data
from imagenorm.formats import windows
from imagenorm.measure.decoding import Decoded
from imagenorm.resolve import resolve

NAMES = list(specimens())
READERS = ("imagenorm.formats", "imagenorm.pixels", "imagenorm.sources")


@pytest.mark.parametrize("name", NAMES)
def test_no_damage_crashes(name, tmp_path, monkeypatch):
    whole, seeded = specimens()[name], random.Random(0)
    assert {type(result) for result in read(put(tmp_path / name, whole))} == {Decoded}
    for trial in range(60):
        monkeypatch.setattr(windows, "LARGE_BYTES", 16 if trial % 3 == 0 else 1 << 20)  # Also by tiles.
        with contextlib.suppress(ImagenormError):
            assert read(put(tmp_path / name, damaged(whole, seeded)))


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith(".dcm") or specimens()[name][:3] == b"II*"])
@pytest.mark.filterwarnings("ignore")
def test_no_tag_of_another_type_or_length_crashes(name, tmp_path):
    seeded = random.Random(0)
    for _ in range(60):
        path = put(tmp_path / name, with_odd_tag(specimens()[name], seeded))
        with contextlib.suppress(ImagenormError):
            assert read(path)


@pytest.mark.parametrize("name", ["x", "y", "site"])
@pytest.mark.parametrize("dtype", ["U2", "M8[s]", "V4", [("a", "U1")], [("re", "f4"), ("im", "S1")], "3u1"], ids=str)
def test_no_dtype_crashes(name, dtype, tmp_path):
    for shape in [(), (3,), (3, 2), (3, 6, 8, 3)]:
        odd = np.frombuffer(b"\0\0\0\0\0\0\0\x80" * 999, dtype, int(np.prod(shape)))
        np.savez(tmp_path / "a.npz", **{"x": STACK, name: odd.reshape(shape + odd.shape[1:])})
        assert cli("stats", tmp_path / "a.npz").returncode in (0, 2)
        with h5py.File(tmp_path / "a.h5", "w") as file, contextlib.suppress(TypeError):  # HDF5 lacks some dtypes.
            file["images" if name == "x" else "x"] = STACK[:, 0, 0, 0] if name == "x" else STACK
            file.create_dataset(name, shape, dtype)[...] = np.zeros(shape, dtype)
        assert cli("stats", tmp_path / "a.h5").returncode in (0, 2)


def test_a_damaged_aux_xml_is_named(tmp_path):
    put(tmp_path / "a.tif", encode(RGB, "TIFF"))
    put(tmp_path / "a.tif.aux.xml", '<?xml version="1.0" encoding="UTF-8"?><PAMDataset/>')
    assert_describes(image_stats(tmp_path), [RGB])
    put(tmp_path / "a.tif.aux.xml", '<?xml version="1.0" encoding="FTF-8"?><PAMDataset/>')
    assert "the .aux.xml beside it" in refusal("stats", tmp_path)


class Bug(TypeError, ValueError, IndexError):
    """It has each of the types that mistakes most often have."""


@contextlib.contextmanager
def tracing(fail_at=None):
    """Collects the lines of the readers that run, and raises `Bug` at the first run of the line `fail_at`."""
    lines = {}

    def on_line(frame, event, _):
        if event == "line" and linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip() != "try:":
            lines[frame.f_code, frame.f_lineno] = None
            if (frame.f_code, frame.f_lineno) == fail_at:
                raise Bug
        return on_line

    def on_call(frame, *_):
        is_reader = frame.f_globals.get("__name__", "").startswith(READERS)
        return on_line if is_reader else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield lines
    finally:
        sys.settrace(before)


@pytest.mark.parametrize(
    "name",
    [
        "rgb.jpg", "rgba.png", "palette.bmp", "rgba.avif", "rgba.heic", "rgba.jp2", "masked.tif", "stack.npy",
        "deflated.npz", "chunks.h5", "first.nii.gz", "lossless.dcm", "deflated.zip", "hub.parquet",
    ],
)  # fmt: skip
def test_a_bug_in_any_function_of_a_reader_propagates(name, tmp_path):
    path = put(tmp_path / name, specimens()[name])
    read(path)  # Fills the caches.
    with tracing() as lines:
        read(path)
    first_lines = dict(reversed(lines))
    assert len(first_lines) > 20
    hidden = []
    for code, line in first_lines.items():
        with contextlib.suppress(Bug), tracing((code, line)) as reached:
            with contextlib.suppress(ImagenormError):
                read(path)
            hidden += [f"{code.co_filename}:{line}"] if (code, line) in reached else []
    assert not hidden


def test_a_bug_is_a_crash_even_with_skip_bad(tmp_path, monkeypatch):
    put(tmp_path / "a.tif", encode(RGB, "TIFF"))
    put(tmp_path / "cut.tif", encode(RGB, "TIFF")[:40])
    for name in "bcd":
        put(tmp_path / f"{name}.png", RGB)
    assert [item["source"] for item in stats(tmp_path, "--skip-bad")["skipped"]] == ["cut.tif"]
    monkeypatch.setattr(windows, "interpret", lambda *_: np.moveaxis(RGB, "one", 0))  # NumPy is no decoder.
    done = cli("stats", tmp_path, "--skip-bad")
    assert done.returncode == 3 and "TypeError" in done.stderr and "damaged" not in done.stderr
    with pytest.raises(TypeError):
        imagenorm.statistics(tmp_path, skip_bad=True)


@pytest.mark.parametrize("store", [encode, lambda pixels: tf.io.serialize_tensor(pixels).numpy(), np.ndarray.tobytes])
def test_no_damage_inside_a_record_crashes(store, tmp_path):
    whole, seeded = example(image=store(RGB[:2, :3]), height=2, width=3, depth=3, label=1), random.Random(0)
    negative = example(image=store(RGB[:2, :3]), height=-2, width=-3, depth=3, label=1)
    records = [whole] * 16 + [negative] + [damaged(whole, seeded) for _ in range(500)]
    path = write_records(tmp_path / "a.tfrecord", records)
    items = list(resolve(Data(data=path)).catalog.chunks[0].read({"image": imagenorm.Image()}))
    assert len(items) == len(records)


@pytest.mark.parametrize("kept", [20, 60, -1])
def test_a_cut_bmp(kept, tmp_path):
    picture = PIL.Image.fromarray(RGB).quantize(16)
    assert_describes(image_stats(put(tmp_path / "a.bmp", encode(picture, "BMP"))), [picture.convert("RGB")])
    assert "cut off" in refusal("stats", put(tmp_path / "a.bmp", encode(picture, "BMP")[:kept]))
