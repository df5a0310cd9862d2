"""Seeded random chains give the same pixels in NumPy, tf.data, the transform graph and the export."""

import numpy as np
import pytest
import tensorflow as tf
from stains import tiles

import imagenorm
from helpers import needs_tfx
from imagenorm import Chain, Image, ImagenormError, Normalize
from imagenorm.core.namespace import NUMPY
from imagenorm.fitting import applying
from imagenorm.steps import Decibels, Landmarks, Log, Macenko, Magnitude, NormalizedDifference, Reinhard, Window

PIXELS = tiles(12, side=8)
DATA = {"image": PIXELS, "plate": np.array(["a", "b"] * 6), "kind": np.array(["control"] * 6 + ["other"] * 6)}
FILES = [tf.io.encode_png(image).numpy() for image in PIXELS]
# Each of the first steps gets the stored pixels, and each of the later ones any values.
FIRST = [
    Reinhard(),
    Macenko(),
    Reinhard(reference=PIXELS[3]),
    Decibels(),
    Log(offset=1),
    Window(-10, 300),
    Window([0, 100], [120, 220]),
    NormalizedDifference(0, 2),
    Normalize(mean=PIXELS[0] / 9, std=PIXELS[1] / 99 + 1),
    Landmarks(),
]
LATER = [
    Normalize(),
    Normalize(method="stretch", percentiles=(5, 95), over="image"),
    Normalize(method="robust", by="plate", where={"kind": "control"}),
    Normalize(clip=(2, 98), fit_on="unclipped"),
    Normalize(method="minmax", over="image", per="global"),
    Normalize(method="center", per="pixel"),
    Landmarks(percentiles=(2, 50, 98)),
    Magnitude(),
]


def random_chain(seed):
    random = np.random.default_rng(seed)
    later = [LATER[seed % len(LATER)], *(LATER[at] for at in random.choice(len(LATER), random.integers(2)))]
    return Chain(FIRST[seed % len(FIRST)], *later)


CHAINS = [random_chain(seed) for seed in range(30)]
IN_BEAM = [1, 6, 8]  # tf.Transform's time grows with the square of a graph's analyzers.


def in_numpy(norm):
    (fitted,) = norm.fitted
    with np.errstate(all="ignore"):
        inputs = {(key,): value for key, value in DATA.items()}
        return applying.run(NUMPY, fitted.feature.steps, inputs, fitted.constants_of)[0]["image",]


def assert_close(found, expected):
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-7 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(len(CHAINS)))
def test_tf_data_a_saved_chain_and_the_inverse(seed, tmp_path):
    chain, whole = CHAINS[seed], imagenorm.fit(DATA, {"image": CHAINS[seed]})
    rows = [{key: column[at : at + 1 + seed % 3] for key, column in DATA.items()} for at in range(0, 12, 1 + seed % 3)]
    imagenorm.fit(rows[::-1], {"image": chain}).save(tmp_path)
    norm = imagenorm.load(tmp_path)
    assert norm.fitted[0].feature.spec == chain
    for ours, theirs in zip(norm.fitted[0].steps, whole.fitted[0].steps, strict=True):
        for name, constant in theirs.constants.items():  # Whatever the batches and their order.
            np.testing.assert_allclose(ours.constants[name], constant, rtol=1e-10, atol=1e-10)

    batches = tf.data.Dataset.from_tensor_slices(DATA).batch(5).map(norm)
    assert_close(np.concatenate([batch["image"] for batch in batches]), in_numpy(whole))

    normalized, used = norm(DATA, return_statistics=True)
    if any(isinstance(step, Macenko | Magnitude) or step == FIRST[6] for step in chain.steps):
        with pytest.raises(ImagenormError, match="has no inverse"):
            norm.inverse(normalized, statistics=used)
    else:
        errors = np.abs(norm.inverse(normalized, statistics=used)["image"] - PIXELS)
        clamps = any(step.clip or isinstance(step, Reinhard) for step in chain.steps)
        assert np.percentile(errors, 75 if clamps else 100) < 1e-3


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """By seed, what one reloaded transform graph that holds several chains gives."""
    import apache_beam as beam
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam

    def preprocessing_fn(inputs):
        pixels = tf.reshape(tf.io.decode_raw(inputs["image"], tf.uint8), [-1, 8, 8, 3])
        element = {**inputs, **{str(seed): pixels for seed in IN_BEAM}}
        return imagenorm.transform.normalize(element, {str(seed): CHAINS[seed] for seed in IN_BEAM})

    folder = tmp_path_factory.mktemp("chains")
    rows = [
        {"image": x.tobytes(), "plate": p.encode(), "kind": k.encode()} for x, p, k in zip(*DATA.values(), strict=True)
    ]
    spec = tft.DatasetMetadata.from_feature_spec(dict.fromkeys(DATA, tf.io.FixedLenFeature([], tf.string)))
    with beam.Pipeline("FnApiRunner") as pipeline, tft_beam.Context(str(folder / "scratch"), desired_batch_size=5):
        fitted = (pipeline | beam.Create(rows), spec) | tft_beam.AnalyzeDataset(preprocessing_fn)
        _ = fitted | tft_beam.WriteTransformFn(str(folder / "graph"))
    layer = tft.TFTransformOutput(str(folder / "graph")).transform_features_layer()
    return layer({key: tf.constant([row[key] for row in rows]) for key in DATA})


@needs_tfx
@pytest.mark.pipeline
@pytest.mark.parametrize("seed", IN_BEAM)
def test_the_transform_graph(seed, graph):
    assert_close(graph[str(seed)], in_numpy(imagenorm.fit(DATA, {"image": CHAINS[seed]})))


@pytest.mark.parametrize("seed", [2, 6])
def test_the_export(seed, tmp_path):
    norm = imagenorm.fit(DATA, {"image": CHAINS[seed]})
    version = imagenorm.export_model(tf.function(lambda x: x), norm, tmp_path, image=Image(size=8))
    plate = {"plate": tf.constant(DATA["plate"])} if CHAINS[seed].by else {}
    served = tf.saved_model.load(version).signatures["preprocess"](image_bytes=tf.constant(FILES), **plate)
    assert_close(served["image"], in_numpy(norm))
