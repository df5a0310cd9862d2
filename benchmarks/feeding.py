"""Times one way to feed or to serve photographs at 224×224, within its process and after the imports."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import PIL.Image
import PIL.ImageOps
import tensorflow as tf

import imagenorm

SIZE, BATCH, REQUESTS = (224, 224), 32, 500
IMAGE = imagenorm.Image(size=SIZE)
NORMALIZER = imagenorm.fit(np.random.default_rng(0).integers(256, size=(8, *SIZE, 3), dtype=np.uint8))
Work = Callable[[], Any]


def _decode(content: tf.Tensor) -> tf.Tensor:
    pixels = tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")
    return tf.cast(tf.round(tf.image.resize(pixels, SIZE, antialias=True)), tf.uint8)


def _standardize(pixels: tf.Tensor) -> tf.Tensor:
    return (tf.cast(pixels, tf.float32) - np.float32(NORMALIZER.offset)) / np.float32(NORMALIZER.scale)


def _epoch(batches: tf.data.Dataset) -> int:
    options = tf.data.Options()
    options.autotune.enabled = False  # It rounds short passes up to 5, 10 or 20 seconds.
    return sum(1 for _ in batches.prefetch(2).with_options(options))


def _ours(folder: Path, **options: Any) -> tf.data.Dataset:
    examples = imagenorm.dataset(folder, split=None, image=IMAGE, shuffle=True, **options)
    return examples.batch(BATCH).map(NORMALIZER, tf.data.AUTOTUNE)


def first_epoch(folder: Path) -> Work:
    """Includes listing the folder and building the dataset."""
    return lambda: _epoch(_ours(folder))


def by_hand(folder: Path) -> Work:
    def work() -> int:
        paths = sorted(folder.glob("*/*"))
        rows = tf.data.Dataset.from_tensor_slices(([str(p) for p in paths], [int(p.parent.name == "b") for p in paths]))
        images = rows.shuffle(len(paths)).map(lambda path, y: (_decode(tf.io.read_file(path)), y), tf.data.AUTOTUNE)
        return _epoch(images.batch(BATCH).map(lambda x, y: (_standardize(x), y), tf.data.AUTOTUNE))

    return work


def cached_epoch(folder: Path) -> Work:
    batches = _ours(folder, cache=tempfile.mkdtemp())
    _epoch(batches)
    return lambda: _epoch(batches)


def keras_epoch(folder: Path) -> Work:
    batches = keras.utils.image_dataset_from_directory(folder, image_size=SIZE, batch_size=BATCH)
    batches = batches.map(lambda x, y: (_standardize(x), y), tf.data.AUTOTUNE)
    _epoch(batches)
    return lambda: _epoch(batches)


def _requests(folder: Path, export: str) -> Work:
    """Sends photographs one at a time, after checking that they come out as from stock operations."""
    preprocess = tf.saved_model.load(export).signatures["preprocess"]
    requests = [tf.constant([path.read_bytes()]) for path in sorted(folder.glob("*/*"))[:REQUESTS]]
    answer = preprocess(image_bytes=requests[0])["image"]
    np.testing.assert_allclose(answer[0], _standardize(_decode(requests[0][0])), atol=1e-6)
    return lambda: sum(len(preprocess(image_bytes=request)) for request in requests)


def served(folder: Path) -> Work:
    model = tf.function(lambda images: images[:, 0, 0])
    return _requests(folder, imagenorm.export_model(model, NORMALIZER, tempfile.mkdtemp(), image=IMAGE))


def plain_graph(folder: Path) -> Work:
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def preprocess(image_bytes: tf.Tensor) -> Any:
        pixels = tf.map_fn(_decode, image_bytes, fn_output_signature=tf.TensorSpec([*SIZE, 3], tf.uint8))
        return {"image": _standardize(pixels)}

    tf.saved_model.save(tf.Module(), export := tempfile.mkdtemp(), {"preprocess": preprocess})
    return _requests(folder, export)


def in_numpy(folder: Path) -> Work:
    prepare = imagenorm.preprocessor(NORMALIZER, image=IMAGE)
    return lambda: sum(prepare(path).size for path in folder.glob("*/*"))


def with_pillow(folder: Path) -> Work:
    mean, std = np.float32(NORMALIZER.offset), np.float32(NORMALIZER.scale)

    def prepare(path: Path) -> np.ndarray:
        picture = PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB")
        return (np.asarray(picture.resize(SIZE, PIL.Image.Resampling.BILINEAR), np.float32) - mean) / std

    return lambda: sum(prepare(path).size for path in folder.glob("*/*"))


def main(contender: str, photos: str, result: str) -> None:
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        work = globals()[contender](Path(photos))
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
    Path(result).write_text(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
