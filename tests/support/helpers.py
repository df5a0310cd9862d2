"""Inputs and references for the tests. Only `cli` and `command` touch the product."""

import contextlib
import functools
import io
import json
import platform
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest

ROOT = Path(__file__).parents[2]
IS_LINUX_ARM = sys.platform == "linux" and platform.machine() == "aarch64"
needs_tfx = pytest.mark.skipif(IS_LINUX_ARM, reason="TFX has no wheels for Linux on Arm")


def skip_module_on_arm():
    if IS_LINUX_ARM:
        pytest.skip("TFX has no wheels for Linux on Arm", allow_module_level=True)


def cli(*arguments):
    """The command line, in this process."""
    from imagenorm.cli.main import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return SimpleNamespace(returncode=code, stdout=out.getvalue(), stderr=err.getvalue())


def command(*arguments, **options):
    """The command line, in a process of its own."""
    line = [sys.executable, "-m", "imagenorm", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)


def python(code, *arguments, **options):
    line = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def stats(*arguments):
    done = cli("stats", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def image_stats(*arguments):
    return stats(*arguments)["features"]["image"]


def refusal(*arguments):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    return done.stderr


def assert_describes(found, images):
    """`found` is an entry of statistics.json; `images` have channels last."""
    pixels = np.concatenate([np.atleast_3d(image).reshape(-1, np.atleast_3d(image).shape[-1]) for image in images])
    assert found["images"] == len(images)
    assert found["count"] == [len(pixels)] * pixels.shape[1]
    np.testing.assert_allclose(found["mean"], pixels.mean(axis=0, dtype=np.float64), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(found["std"], pixels.std(axis=0, dtype=np.float64), rtol=1e-10)
    assert (found["min"], found["max"]) == (pixels.min(axis=0).tolist(), pixels.max(axis=0).tolist())


def noise(*shape, dtype=np.uint8, seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.normal(3, 2, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def encode(pixels, kind="PNG", **options):
    image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(np.asarray(pixels))
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def pillow(stored, mode="RGB"):
    return np.asarray(PIL.Image.open(io.BytesIO(stored) if isinstance(stored, bytes) else stored).convert(mode))


def put(path, content):
    """Writes text, bytes, or pixels as PNG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(content if isinstance(content, bytes) else encode(content))
    return path


def png_declaring(height, width):
    """A tiny, well-formed start of a huge RGB image."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1000))) + chunk(b"IEND", b"")


@functools.cache
def _photographs():
    from sklearn.datasets import load_sample_images

    return dict(zip(("temple", "flower"), load_sample_images().images, strict=True))


def crops(name, count, *, seed=0, size=None):
    """Pieces of one of scikit-learn's two photographs."""
    photograph, random = _photographs()[name], np.random.default_rng(seed)
    for _ in range(count):
        height, width = size or random.integers(40, 90, 2)
        top, left = random.integers(photograph.shape[0] - height), random.integers(photograph.shape[1] - width)
        yield np.ascontiguousarray(photograph[top : top + height, left : left + width])


def write_photos(folder):
    for seed, (split, count) in enumerate((("train", 40), ("val", 12))):
        for name in ("temple", "flower"):
            for index, pixels in enumerate(crops(name, count, seed=seed)):
                kind = "PNG" if index % 4 == 0 else "JPEG"
                put(folder / split / name / f"{index:02}.{kind.lower()}", encode(pixels, kind))


def resized(path, size):
    """Pillow's pixels through TensorFlow's stock antialiased resize, rounded as the manual says."""
    import tensorflow as tf

    return np.round(tf.image.resize(pillow(path), size, antialias=True).numpy()).astype(np.uint8)


@contextlib.contextmanager
def unoptimized_graphs():
    """Skips TensorFlow's graph optimizer, which takes half a second at the first call of each graph that decodes.

    Users run with it, so this is only for tests whose subject is not the arithmetic of a graph.
    """
    import tensorflow as tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def example(**values):
    import tensorflow as tf

    record = tf.train.Example()
    for key, value in values.items():
        items = value if isinstance(value, list) else [value]
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(items[0])]
        getattr(record.features.feature[key], kind).value.extend(items)
    return record.SerializeToString()


def write_records(path, records, compression=""):
    import tensorflow as tf

    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


class FailsOnce:
    """Pixels whose first reading fails, in whichever process."""

    def __init__(self, images, marker):
        self.images, self.marker = images, marker

    def __array__(self, *_, **__):
        if not self.marker.exists():
            self.marker.touch()
            raise OSError("the worker lost its disk")
        return self.images


def newest_model(out):
    return max((out / "serving_model").glob("[0-9]*"), key=lambda version: int(version.name))


def replay_warm_up(export):
    """Replays an export's warm-up file, parsed by TensorFlow Serving's own classes. Returns each signature's answer."""
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    model, answers = tf.saved_model.load(export), {}
    for record in tf.data.TFRecordDataset(f"{export}/assets.extra/tf_serving_warmup_requests"):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {key: tf.io.parse_tensor(x.SerializeToString(), x.dtype) for key, x in request.inputs.items()}
        answers[request.model_spec.signature_name] = model.signatures[request.model_spec.signature_name](**inputs)
    return answers


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_nifti(path, stored, slope=1, intercept=0, affine=None):
    import nibabel

    path.parent.mkdir(parents=True, exist_ok=True)
    volume = nibabel.Nifti1Image(stored, np.eye(4) if affine is None else affine)
    volume.header.set_slope_inter(slope, intercept)
    nibabel.save(volume, path)
    return path


def write_dicom_series(folder, slices, **elements):
    """The files' names are not in the order of their positions. Returns the series' identifier."""
    import pydicom

    folder.mkdir(parents=True, exist_ok=True)
    series = pydicom.uid.generate_uid()
    for pixels, depth, name in zip(slices, range(len(slices)), np.random.default_rng(0).permutation(99), strict=False):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SeriesInstanceUID, file.Modality = pydicom.uid.CTImageStorage, series, "CT"
        file.set_pixel_data(pixels, "MONOCHROME2", 16)
        file.ImagePositionPatient, file.ImageOrientationPatient = [0, 0, 2.5 * depth - 4], [1, 0, 0, 0, 1, 0]
        file.update({"RescaleSlope": 2, "RescaleIntercept": -1024, **elements})
        file.save_as(folder / f"{name}.dcm", enforce_file_format=True)
    return series
