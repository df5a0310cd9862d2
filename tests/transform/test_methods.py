"""One table of cases through tf.data, tf.Transform and the reloaded SavedModel, against NumPy in float64."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import needs_tfx
from imagenorm import Chain, Normalize

METHODS = ["zscore", "center", "minmax", "maxabs", "robust", "whiten"]


def make_data():
    random = np.random.default_rng(0)
    values = random.normal(size=(24, 4, 5, 3)) @ [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 2]]
    return {
        "uint8": (values * 14 + 120).astype(np.uint8),
        "uint16": (values * 40 + 9000).astype(np.uint16),
        "float32": (values * 1e-4 + 0.01).astype(np.float32),
        "complex64": (values + 1j * values[::-1] + 2).astype(np.complex64),
    }


DATA = make_data()
SPECS = [
    *(Normalize(method=m, per=p) for m, p in itertools.product(METHODS[:-1], ["channel", "pixel", "global"])),
    Normalize(method="whiten"),
    *(Normalize(method=method, clip=(5, 95)) for method in ("zscore", "minmax")),
    *(Normalize(method=method, over="image") for method in METHODS),
]
CASES = {
    f"{dtype}_{spec.method}_{spec.per}_{spec.over}{'_clip' if spec.clip else ''}": (dtype, spec)
    for dtype, spec in itertools.product(DATA, SPECS)
    if not (dtype == "complex64" and (spec.method in ("minmax", "robust") or spec.clip))
}


def one_case_of(spec):
    """The types take turns."""
    cases = [case for case in CASES if CASES[case][1] is spec]
    return cases[SPECS.index(spec) % len(cases)]


# tf.Transform is slow with many analyzers. It gets each spec with one type, and tf.data gets all.
IN_BEAM = list(map(one_case_of, SPECS))
CHAINS = {
    "mean_image_then_each": (
        "complex64",
        Chain(Normalize(method="center", per="pixel"), Normalize(method="maxabs", over="image")),
    ),
    "each_then_all": ("uint16", Chain(Normalize(method="minmax", over="image"), Normalize(method="whiten"))),
    "two_fitted": ("float32", Chain(Normalize(method="minmax", per="pixel"), Normalize(per="global"))),
}
CASES |= CHAINS
IN_BEAM += CHAINS


def reference(x, spec):
    if isinstance(spec, Chain):
        return functools.reduce(reference, spec.steps, x)
    if spec.over == "image":
        return np.concatenate([reference(image[None], spec.replace(over="dataset")) for image in x])
    x = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    axis = {"channel": (0, 1, 2), "pixel": 0, "global": None}[spec.per]
    if spec.clip:
        x = np.clip(x, *np.percentile(x, spec.clip, axis))
    if spec.method == "whiten":
        from scipy.linalg import sqrtm

        root = sqrtm(np.cov(x.reshape(-1, 3).T, bias=True)).astype(x.dtype)
        return (x - x.mean(axis)) @ np.linalg.inv(root).T
    if spec.method == "robust":
        lower, median, upper = np.percentile(x, [25, 50, 75], axis)
        return (x - median) / (upper - lower)
    if spec.method == "minmax":
        return (x - x.min(axis)) / np.ptp(x, axis)
    if spec.method == "maxabs":
        return x / np.abs(x).max(axis)
    return (x - x.mean(axis)) / (x.std(axis) if spec.method == "zscore" else 1)


def assert_right(case, found):
    wanted = reference(DATA[CASES[case][0]], CASES[case][1])
    np.testing.assert_allclose(found, wanted, rtol=0, atol=3e-7 * np.abs(wanted).max())


def through_tf_data(case):
    dtype, spec = CASES[case]
    dataset = tf.data.Dataset.from_tensor_slices(DATA[dtype]).batch(7)
    return np.concatenate(list(dataset.map(imagenorm.fit(dataset, spec)).as_numpy_iterator()))


@pytest.mark.parametrize("case", CASES)
def test_tf_data(case):
    assert_right(case, through_tf_data(case))


@pytest.mark.parametrize("method", METHODS)
def test_over_a_batch(method):
    spec = Normalize(method=method, over="batch")
    found = imagenorm.fit(DATA["uint8"], spec)(DATA["uint8"][:5])
    wanted = reference(DATA["uint8"][:5], spec)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=3e-7 * np.abs(wanted).max())


def preprocessing_fn(inputs):
    pixels = {name: tf.reshape(tf.io.decode_raw(inputs[name], name), [-1, 4, 5, 3]) for name in DATA}
    outputs = {
        case: imagenorm.transform.normalize(pixels[dtype], spec)
        for case, (dtype, spec) in CASES.items()
        if case in IN_BEAM
    }
    return {
        case: tf.stack([tf.math.real(x), tf.math.imag(x)], -1) if x.dtype.is_complex else x
        for case, x in outputs.items()
    }


@pytest.fixture(scope="module")
def transformed(tmp_path_factory):
    """By case: what Beam wrote, and what the reloaded graph gives."""
    import apache_beam as beam
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam

    folder = tmp_path_factory.mktemp("methods")
    rows = [{"index": i, **{name: images[i].tobytes() for name, images in DATA.items()}} for i in range(24)]
    spec = {
        "index": tf.io.FixedLenFeature([], tf.int64),
        **{name: tf.io.FixedLenFeature([], tf.string) for name in DATA},
    }
    with beam.Pipeline("FnApiRunner") as pipeline, tft_beam.Context(str(folder / "scratch"), desired_batch_size=7):
        data = pipeline | beam.Create(rows), tft.DatasetMetadata.from_feature_spec(spec)
        analysis = tft_beam.AnalyzeAndTransformDataset(lambda x: {"index": x["index"], **preprocessing_fn(x)})
        (results, _), graph = data | analysis
        _ = graph | tft_beam.WriteTransformFn(str(folder / "graph"))
        _ = results | beam.Map(lambda row: np.savez(folder / f"{row['index']}.npz", **row))
    written = [dict(np.load(folder / f"{index}.npz")) for index in range(24)]
    layer = tft.TFTransformOutput(str(folder / "graph")).transform_features_layer()
    reloaded = layer({key: tf.constant([row[key] for row in rows], spec[key].dtype) for key in spec})
    return {case: (np.stack([row[case] for row in written]), reloaded[case].numpy()) for case in IN_BEAM}


@needs_tfx
@pytest.mark.pipeline
@pytest.mark.parametrize("case", IN_BEAM)
def test_tf_transform_and_its_saved_model(case, transformed):
    written, reloaded = (x[..., 0] + 1j * x[..., 1] if x.ndim == 5 else x for x in transformed[case])
    assert_right(case, written.reshape(reloaded.shape))
    assert_right(case, reloaded)
    if CASES[case][0].startswith("uint") and case not in CHAINS and CASES[case][1].over == "dataset":
        assert np.array_equal(reloaded, through_tf_data(case))
