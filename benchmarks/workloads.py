"""The benchmarks' data. It is written once and kept."""

import dataclasses
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import PIL.Image
import tensorflow as tf
from sklearn.datasets import load_sample_images

_PER_SHARD = 1000


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, int, int]
    dtype: str

    @property
    def is_jpeg(self) -> bool:
        return self.name == "jpeg"

    def images(self, count: int) -> Iterator[np.ndarray]:
        """Pieces of real photographs, or noise as from a sensor."""
        random, photographs = np.random.default_rng(0), load_sample_images().images
        for index in range(count):
            if self.dtype == "uint8":
                photograph = photographs[index % 2]
                top, left = random.integers(np.subtract(photograph.shape[:2], self.shape[:2]))
                yield photograph[top : top + self.shape[0], left : left + self.shape[1]]
            else:
                noise = random.standard_normal(self.shape, np.float32)
                yield (9000 + 40 * noise if self.dtype == "uint16" else 1e-4 * (1 + noise)).astype(self.dtype)

    def write(self, root: Path, count: int) -> tuple[Path, np.ndarray]:
        """Returns the folder of a TFX Examples artifact, and each channel's true variance."""
        folder = root / f"{self.name}-{count}"
        if not (folder / "variance.json").exists():
            (folder / "Split-train").mkdir(parents=True, exist_ok=True)
            means, variances, images = [], [], self.images(count)
            for shard in range(-(-count // _PER_SHARD)):
                with tf.io.TFRecordWriter(str(folder / "Split-train" / f"{shard:05}.tfrecord")) as writer:
                    for _, pixels in zip(range(_PER_SHARD), images, strict=False):
                        stored = encode(pixels, "JPEG") if self.is_jpeg else pixels.tobytes()
                        pixels = np.asarray(PIL.Image.open(io.BytesIO(stored))) if self.is_jpeg else pixels
                        channels = np.ascontiguousarray(pixels.reshape(-1, self.shape[-1]).T, np.float64)
                        means.append(channels.mean(axis=1))
                        variances.append(channels.var(axis=1))
                        record = tf.train.Example()
                        record.features.feature["image"].bytes_list.value.append(stored)
                        writer.write(record.SerializeToString())
            (folder / "variance.json").write_text(json.dumps((np.mean(variances, 0) + np.var(means, 0)).tolist()))
        return folder, np.array(json.loads((folder / "variance.json").read_text()))

    def decode(self, stored: tf.Tensor) -> tf.Tensor:
        """With stock ops, as the peers do. A batch in, a batch out."""
        if not self.is_jpeg:
            return tf.reshape(tf.io.decode_raw(stored, self.dtype), [-1, *self.shape])

        def one(file: tf.Tensor) -> tf.Tensor:
            return tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")

        return tf.map_fn(one, stored, fn_output_signature=tf.TensorSpec(self.shape, tf.uint8), parallel_iterations=8)

    def dataset(self, folder: Path) -> tf.data.Dataset:
        def parse(records: tf.Tensor) -> tf.Tensor:
            return self.decode(tf.io.parse_example(records, {"image": tf.io.FixedLenFeature([], tf.string)})["image"])

        records = tf.data.TFRecordDataset(shards(folder))
        # With the autotuner, passes often ended at 5, 10, 20 or 41 seconds, whatever their work.
        options = tf.data.Options()
        options.autotune.enabled = False
        return records.batch(64).map(parse, num_parallel_calls=os.cpu_count()).prefetch(2).with_options(options)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("jpeg", (224, 224, 3), "uint8"),
        Workload("uint8", (224, 224, 3), "uint8"),
        Workload("uint16", (128, 128, 4), "uint16"),
        Workload("float32", (128, 128, 2), "float32"),
    )
}


def shards(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("Split-train/*")))


def encode(pixels: np.ndarray, kind: str) -> bytes:
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, kind, quality=90)
    return buffer.getvalue()


def write_files(folder: Path, count: int, side: int, kind: str, *, grey: bool = False) -> Path:
    """Pieces of photographs in two class folders."""
    if not (folder / ".done").exists():
        for index, pixels in enumerate(Workload("files", (side, side, 3), "uint8").images(count)):
            path = folder / str(index % 2) / f"{index}.{kind.lower()}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode(pixels[..., 1] if grey else pixels, kind))
        (folder / ".done").touch()
    return folder
