"""What is timed without its imports. Each function sets up, and returns the work, which gives the variances."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from workloads import WORKLOADS, Workload, shards

import imagenorm

Work = Callable[[], Any]
BEAM = ["--runner=FnApiRunner", "--sdk_container_image=unused"]
FEATURES = {"image": tf.io.FixedLenFeature([], tf.string)}


def statistics(workload: Workload, folder: Path, **options: Any) -> Work:
    measure = imagenorm.statistics
    return lambda: measure(workload.dataset(folder), progress=False, **options).variance


def without_percentiles(workload: Workload, folder: Path) -> Work:
    return statistics(workload, folder, percentiles=False)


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
    lean = {"materialize": False, "disable_statistics": True}
    run = _execute(lambda *channels: ImageTransform(*channels, image=image, **lean), folder)
    return lambda: run()["statistics"].load()["image"].variance


def main(contender: str, name: str, data: str, photos: str, result: str) -> None:
    folder, truth = WORKLOADS[name].write(Path(data), Path(photos))
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        work = globals()[contender](WORKLOADS[name], folder)
        for path in shards(folder):
            Path(path).read_bytes()  # So that all find the data in the page cache.
        start = time.perf_counter()
        variance = work()
        seconds = time.perf_counter() - start
        variance = np.ravel(variance() if callable(variance) else variance)
    Path(result).write_text(json.dumps({"seconds": seconds, "error": np.abs(variance / truth - 1).max()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
