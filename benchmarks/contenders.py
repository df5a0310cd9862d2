"""What is timed. Each function does its imports and set-up, and returns the work, which gives the variances."""

import contextlib
import io
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import PIL.Image
import tensorflow as tf
from workloads import Workload, shards

import imagenorm

Work = Callable[[], Any]
BEAM = ["--runner=FnApiRunner", "--sdk_container_image=unused"]
FEATURES = {"image": tf.io.FixedLenFeature([], tf.string)}


def _drain(dataset: tf.data.Dataset) -> Work:
    return lambda: dataset.reduce(0, lambda count, _: count + 1) and None


def floor(workload: Workload, folder: Path) -> Work:
    return _drain(workload.dataset(folder))


def statistics(workload: Workload, folder: Path) -> Work:
    measure = imagenorm.statistics
    return lambda: measure(workload.dataset(folder), progress=False).variance


def keras_adapt(workload: Workload, folder: Path) -> Work:
    def work() -> Any:
        layer = keras.layers.Normalization()
        layer.adapt(workload.dataset(folder))
        return np.ravel(layer.variance)

    return work


def dataset_reduce(workload: Workload, folder: Path) -> Work:
    def add(totals: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
        x = tf.cast(batch, tf.float64)
        count = tf.cast(tf.size(x) // x.shape[-1], tf.float64) * tf.ones(x.shape[-1], tf.float64)
        return totals + tf.stack([count, tf.reduce_sum(x, (0, 1, 2)), tf.reduce_sum(x * x, (0, 1, 2))])

    def work() -> Any:
        count, total, squares = workload.dataset(folder).reduce(np.zeros((3, workload.shape[-1])), add).numpy()
        return squares / count - (total / count) ** 2

    return work


def torch_loader(workload: Workload, folder: Path) -> Work:
    import torch

    # PyTorch does not read TFRecords, so it starts with the stored bytes in memory.
    records = tf.data.TFRecordDataset(shards(folder)).as_numpy_iterator()
    stored = [tf.train.Example.FromString(record).features.feature["image"].bytes_list.value[0] for record in records]

    class Images(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(stored)

        def __getitem__(self, index: int) -> Any:
            if workload.is_jpeg:
                pixels = np.asarray(PIL.Image.open(io.BytesIO(stored[index])))
            else:
                pixels = np.frombuffer(stored[index], workload.dtype).reshape(workload.shape)
            return torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))

    def work() -> Any:
        total = squares = torch.zeros(workload.shape[-1], dtype=torch.float64)
        for batch in torch.utils.data.DataLoader(
            Images(), batch_size=64, num_workers=2, multiprocessing_context="fork"
        ):
            total, squares = total + batch.sum((0, 2, 3)), squares + batch.square().sum((0, 2, 3))
        count = len(stored) * workload.shape[0] * workload.shape[1]
        return (squares / count - (total / count) ** 2).numpy()

    return work


def apply_ours(workload: Workload, folder: Path) -> Work:
    batch = workload.dataset(folder).take(1).cache()
    return _drain(batch.repeat(100).map(imagenorm.fit(batch), num_parallel_calls=os.cpu_count()))


def apply_keras(workload: Workload, folder: Path) -> Work:
    batch, layer = workload.dataset(folder).take(1).cache(), keras.layers.Normalization()
    layer.adapt(batch)
    return _drain(batch.repeat(100).map(layer, num_parallel_calls=os.cpu_count()))


def _stock_preprocessing(workload: Workload) -> Callable[[Any], Any]:
    import tensorflow_transform as tft

    def preprocessing_fn(inputs: Any) -> Any:
        # It has no channel axis, so pixels become the instances.
        pixels = tf.reshape(tf.cast(workload.decode(inputs["image"]), tf.float32), [-1, workload.shape[-1]])
        return {"image": tf.reshape(tft.scale_to_z_score(pixels, elementwise=True), [-1, *workload.shape])}

    return preprocessing_fn


def _variance_in_graph(workload: Workload, folder: Path, graph: str) -> Any:
    """The slope from stored to normalized values is 1 / std."""
    import tensorflow_transform as tft

    inputs = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(shards(folder)).batch(2))), FEATURES)
    after = tft.TFTransformOutput(graph).transform_features_layer()(inputs)["image"].numpy()
    return workload.decode(inputs["image"]).numpy().var((0, 1, 2), np.float64) / after.var((0, 1, 2), np.float64)


def stock_tft(workload: Workload, folder: Path) -> Work:
    import apache_beam as beam
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam
    from tfx_bsl.public import tfxio

    def work() -> Any:
        graph = tempfile.mkdtemp()
        source = tfxio.TFExampleRecord(shards(folder), schema=tft.DatasetMetadata.from_feature_spec(FEATURES).schema)
        with beam.Pipeline(argv=BEAM) as pipeline, tft_beam.Context(tempfile.mkdtemp()):
            data = pipeline | source.BeamSource(batch_size=64), source.TensorAdapterConfig()
            _ = data | tft_beam.AnalyzeDataset(_stock_preprocessing(workload)) | tft_beam.WriteTransformFn(graph)
        return lambda: _variance_in_graph(workload, folder, graph)

    return work


def _execute(make: Callable[..., Any], folder: Path, **properties: Any) -> Callable[[], dict[str, Any]]:
    """A component's executor alone, without the orchestrator."""
    import tensorflow_transform as tft
    from tfx.types import Channel, standard_artifacts

    def artifact(kind: Any, uri: Any) -> list[Any]:
        made = kind()
        made.uri = str(uri)
        return [made]

    inputs = {"examples": artifact(standard_artifacts.Examples, folder)}
    inputs["examples"][0].split_names = '["train"]'
    inputs["schema"] = artifact(standard_artifacts.Schema, tempfile.mkdtemp())
    Path(inputs["schema"][0].uri, "schema.pbtxt").write_text(
        str(tft.DatasetMetadata.from_feature_spec(FEATURES).schema)
    )
    component = make(Channel(type=standard_artifacts.Examples), Channel(type=standard_artifacts.Schema))
    executor = component.executor_spec.executor_class

    def work() -> dict[str, Any]:
        outputs = {key: artifact(channel.type, tempfile.mkdtemp()) for key, channel in component.outputs.items()}
        context = executor.Context(beam_pipeline_args=list(BEAM), tmp_dir=tempfile.mkdtemp(), unique_id="1")
        executor(context).Do(inputs, outputs, {**component.exec_properties, **properties})
        return {key: made[0] for key, made in outputs.items()}

    return work


def stock_component(workload: Workload, folder: Path) -> Work:
    from tfx.components import Transform

    def make(*channels: Any) -> Any:
        return Transform(
            *channels, preprocessing_fn="stock.preprocessing_fn", materialize=False, disable_statistics=True
        )

    # TFX wants an importable function.
    module = Path(tempfile.mkdtemp(), "stock.py")
    module.write_text(
        "import contenders, workloads\n"
        f"preprocessing_fn = contenders._stock_preprocessing(workloads.WORKLOADS[{workload.name!r}])\n"
    )
    sys.path.append(str(module.parent))
    run = _execute(make, folder)

    def work() -> Any:
        graph = run()["transform_graph"].uri
        return lambda: _variance_in_graph(workload, folder, graph)

    return work


def image_transform(workload: Workload, folder: Path) -> Work:
    from imagenorm.tfx import ImageTransform

    stored = {"size": workload.shape[:2], "channels": 3} if workload.is_jpeg else {"shape": workload.shape}
    image = imagenorm.Image(dtype=workload.dtype, **stored)
    run = _execute(lambda *channels: ImageTransform(*channels, image=image), folder)
    return lambda: run()["statistics"].load()["image"].variance


def stats_command(_: None, folder: Path) -> Work:
    from imagenorm.cli.main import main

    def work() -> Any:
        with contextlib.redirect_stdout(io.StringIO()) as out:
            main(["stats", str(folder), "--json"])
        return json.loads(out.getvalue())["features"]["image"]["variance"]

    return work


def pillow_loop(_: None, folder: Path) -> Work:
    def work() -> Any:
        count = total = squares = 0
        for path in folder.glob("*/*"):
            with PIL.Image.open(path) as image:
                pixels = np.asarray(image, np.float64)
            count, total, squares = count + pixels.size, total + pixels.sum(), squares + np.square(pixels).sum()
        return [squares / count - (total / count) ** 2]

    return work
