"""One table of cases through the command line, `fit`, tf.Transform and the reloaded export, against NumPy."""

from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
import yaml

import imagenorm
from helpers import image_stats, needs_tfx, noise, put
from imagenorm import Image, Masked, Normalize

COUNT = 8
SITES = np.array(["A", "B"] * (COUNT // 2))


class Case(NamedTuple):
    stored: np.ndarray
    image: dict
    normalize: dict
    pixels: np.ndarray  # As they must be decoded.
    counts: np.ndarray  # Where they count in statistics.
    filled: bool = False  # Whether the others become `fill`.


def make_cases():
    colour, everywhere = noise(COUNT, 6, 6, 3), np.ones((COUNT, 6, 6, 1), bool)
    wide = noise(COUNT, 2, 6, 3, seed=1) % 21 + 80
    rows = [(0, 0), (2, 2), (0, 0), (0, 0)]
    padded, inside = np.pad(wide, rows), np.pad(np.ones((COUNT, 2, 6, 1), bool), rows)
    opaque = noise(COUNT, 6, 6, 1, seed=2) > 100
    transparent = np.concatenate([colour, opaque * np.uint8(255)], axis=-1)
    deep = np.where(opaque, noise(COUNT, 6, 6, 2, dtype=np.int16) // 16, -9999).astype(np.int16)
    floats = noise(COUNT, 6, 6, 2, dtype=np.float32)
    gappy = np.where(opaque, floats, np.nan)
    joined = floats[..., :1] + 1j * floats[..., 1:]
    gains = np.where(SITES == "A", 1, 7)[:, None, None, None]
    two_sites = (floats * gains + 100 * gains).astype(np.float32)
    pad = {"size": 6, "resize": "pad"}
    ints, reals = ({"dtype": dtype, "channels": 2, "shape": [6, 6, 2]} for dtype in ("int16", "float32"))
    return {
        "plain": Case(colour, {"size": 6}, {}, colour, everywhere),
        "given": Case(colour, {"size": 6}, {"mean": [1, 2, 3], "std": [4, 5, 6]}, colour, everywhere),
        "padding": Case(wide, pad, {}, padded, inside),
        "padding_over_image": Case(wide, pad, {"over": "image"}, padded, inside),
        "alpha_mask": Case(transparent, {"size": 6, "alpha": "mask"}, {}, colour, opaque),
        "mask_feature": Case(colour, {"size": 6}, {"mask": "mask"}, colour, opaque),
        "nodata_clip": Case(deep, ints, {"nodata": -9999, "clip": [5, 95]}, deep, opaque, filled=True),
        "nan_clip": Case(gappy, reals, {"clip": [5, 95]}, gappy, opaque, filled=True),
        "complex_pairs": Case(floats, reals, {"complex_pairs": True}, joined, everywhere),
        "sites": Case(two_sites, reals, {"by": "site"}, two_sites, everywhere),
        "sites_clip": Case(two_sites, reals, {"by": "site", "clip": [5, 95]}, two_sites, everywhere),
    }, opaque


CASES, MASKS = make_cases()


def counted(case, which=slice(None)):
    values = case.pixels[which].astype(np.result_type(case.pixels.dtype, np.float64))
    return values[case.counts[which][..., 0]]


def reference(case):
    spec, result = case.normalize, np.zeros(case.pixels.shape, np.result_type(case.pixels.dtype, np.float64))
    parts = [np.ones(COUNT, bool)]
    parts = np.eye(COUNT, dtype=bool) if "over" in spec else [SITES == "A", SITES == "B"] if "by" in spec else parts
    for which in parts:
        values, pixels = counted(case, which), case.pixels[which].astype(result.dtype)
        if "clip" in spec:
            bounds = np.percentile(values, spec["clip"], axis=0)
            values, pixels = np.clip(values, *bounds), np.clip(pixels, *bounds)
        result[which] = (pixels - spec.get("mean", values.mean(axis=0))) / spec.get("std", values.std(axis=0))
    result = np.where(case.counts, result, 0) if case.filled else result
    return np.concatenate([result.real, result.imag], axis=-1) if result.dtype.kind == "c" else result


def assert_right(name, found):
    wanted = reference(CASES[name])
    np.testing.assert_allclose(found, wanted, rtol=0, atol=3e-7 * np.abs(wanted).max())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """For each case: its files, a manifest and a config."""
    folder = tmp_path_factory.mktemp("ways")
    for index, mask in enumerate(MASKS):
        put(folder / f"mask-{index}.png", mask[..., 0].astype(np.uint8))
    for name, case in CASES.items():
        suffix = "npy" if "shape" in case.image else "png"
        for index, stored in enumerate(case.stored):
            (np.save if suffix == "npy" else put)(folder / f"{name}-{index}.{suffix}", stored)
        columns = {"image": [f"{name}-{index}.{suffix}" for index in range(COUNT)]}
        features = {"image": {"image": case.image, "normalize": case.normalize}}
        if "mask" in case.normalize:
            columns["mask"], features["mask"] = [f"mask-{index}.png" for index in range(COUNT)], {}
        if "by" in case.normalize:
            columns["site"] = SITES
        put(folder / f"{name}.csv", "\n".join(map(",".join, [columns, *zip(*columns.values(), strict=True)])))
        put(folder / f"{name}.yaml", yaml.safe_dump({"data": f"{name}.csv", "features": features}))
    return folder


def requests(folder, name):
    """As a client would send them: files as they are, and arrays as bare bytes."""
    if "shape" in CASES[name].image:
        return [stored.tobytes() for stored in CASES[name].stored]
    return [(folder / f"{name}-{index}.png").read_bytes() for index in range(COUNT)]


def element(files, name, sites, masks):
    image = Image(**CASES[name].image)
    pixels = Masked(*imagenorm.decode(files, image, return_mask=True)) if image.has_mask else None
    return {"image": pixels or imagenorm.decode(files, image), "site": sites, "mask": masks}


@pytest.mark.parametrize("name", CASES)
def test_the_command_line(name, folder):
    case, found = CASES[name], image_stats(folder / f"{name}.yaml")
    entries = [(found, slice(None)), *((found["groups"][s], s == SITES) for s in "AB" if "by" in case.normalize)]
    for entry, which in entries:
        values, mean = counted(case, which), entry["mean"]
        mean = np.add(mean["real"], np.multiply(1j, mean["imag"])) if isinstance(mean, dict) else mean
        assert entry["count"] == [len(values)] * values.shape[1]
        np.testing.assert_allclose(mean, values.mean(axis=0), rtol=1e-12)
        np.testing.assert_allclose(entry["std"], values.std(axis=0), rtol=1e-10)


@pytest.mark.filterwarnings("error::imagenorm.ImagenormWarning")
@pytest.mark.parametrize("name", CASES)
def test_fit_on_a_dataset_and_on_the_source(name, folder):
    stored = tf.data.Dataset.from_tensor_slices((requests(folder, name), SITES, MASKS)).batch(3)
    data = stored.map(lambda files, sites, masks: element(files, name, sites, masks))
    on_dataset = imagenorm.fit(data, {"image": Normalize(**CASES[name].normalize)})
    imagenorm.fit(folder / f"{name}.yaml").save(folder / f"{name}.json")
    for norm in (on_dataset, imagenorm.load(folder / f"{name}.json")):
        assert_right(name, np.concatenate([batch["image"] for batch in data.map(norm)]))


@pytest.mark.parametrize("name", ["given", "padding_over_image", "nodata_clip", "complex_pairs", "sites_clip"])
def test_the_export_of_a_normalizer(name, folder, tmp_path):
    norm = imagenorm.fit(folder / f"{name}.yaml")
    path = imagenorm.export_model(tf.function(tf.identity), norm, tmp_path, image=Image(**CASES[name].image))
    sites = {"site": tf.constant(SITES)} if "by" in CASES[name].normalize else {}
    preprocess = tf.saved_model.load(path).signatures["preprocess"]
    assert_right(name, preprocess(image_bytes=tf.constant(requests(folder, name)), **sites)["image"])


def test_where_the_mask_is_lost_there_is_a_warning_and_serving_does_as_training_did(folder, tmp_path):
    image, files = Image(**CASES["padding"].image), requests(folder, "padding")
    with pytest.warns(imagenorm.ImagenormWarning, match=r"drops the mask.*imagenorm\.Masked"):
        data = tf.data.Dataset.from_tensor_slices(files).map(lambda file: imagenorm.decode(file, image))
    norm = imagenorm.fit(data, Normalize(over="image"))
    path = imagenorm.export_model(tf.function(tf.identity), norm, tmp_path, image=image)
    served = tf.saved_model.load(path).signatures["preprocess"](image_bytes=tf.constant(files))["image"]
    np.testing.assert_array_equal(served, np.stack(list(data.map(norm))))
    with pytest.raises(imagenorm.ImagenormError, match="was fitted without a mask"):
        norm(Masked(*imagenorm.decode(files, image, return_mask=True)))


def preprocessing_fn(inputs):
    masks = tf.reshape(inputs["mask"], [-1, 6, 6, 1])
    outputs, decoded = {}, {}
    for name, case in CASES.items():
        key = id(case.stored), str(case.image)  # Cases with the same files share a decoder, which is slow to trace.
        if key not in decoded:
            decoded[key] = imagenorm.decode(inputs[name], Image(**case.image))
        tensors = {name: decoded[key], "site": inputs["site"], "mask": masks}
        outputs[name] = imagenorm.transform.normalize(tensors, {name: Normalize(**case.normalize)})[name]
    return outputs


@pytest.fixture(scope="module")
def transformed(folder):
    """The reloaded transform graph's outputs, for the sites that it was fitted on and for a new one."""
    import warnings

    import apache_beam as beam
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam

    columns = {name: requests(folder, name) for name in CASES}
    columns |= {"site": SITES.tolist(), "mask": MASKS.reshape(COUNT, -1).astype(int).tolist()}
    spec = {key: tf.io.FixedLenFeature([], tf.string) for key in columns} | {
        "mask": tf.io.FixedLenFeature([36], tf.int64)
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    with warnings.catch_warnings(), beam.Pipeline("FnApiRunner") as pipeline:
        warnings.simplefilter("error", imagenorm.ImagenormWarning)
        with tft_beam.Context(str(folder / "scratch"), desired_batch_size=3):
            data = pipeline | beam.Create(rows), tft.DatasetMetadata.from_feature_spec(spec)
            _ = data | tft_beam.AnalyzeDataset(preprocessing_fn) | tft_beam.WriteTransformFn(str(folder / "graph"))
    layer = tft.TFTransformOutput(str(folder / "graph")).transform_features_layer()
    inputs = {key: tf.constant(column, spec[key].dtype) for key, column in columns.items()}
    return layer(inputs), layer(inputs | {"site": tf.constant(["new"] * COUNT)})


@needs_tfx
@pytest.mark.pipeline
def test_tf_transform_and_its_reloaded_graph(transformed):
    known, unknown = transformed
    for name in CASES:
        assert_right(name, known[name])
    for name in ("sites", "sites_clip"):
        without_groups = {key: value for key, value in CASES[name].normalize.items() if key != "by"}
        pooled = reference(CASES[name]._replace(normalize=without_groups))
        np.testing.assert_allclose(unknown[name], pooled, rtol=0, atol=3e-7 * np.abs(pooled).max())


@needs_tfx
def test_a_preprocessing_fn_that_loses_the_mask_is_refused():
    import tensorflow_transform as tft

    def flipped(inputs):
        pixels = imagenorm.decode(inputs["image"], Image(**CASES["padding"].image))
        return {"image": imagenorm.transform.normalize(pixels[:, ::-1])}

    with pytest.raises(imagenorm.ImagenormError, match="changed after decode, which loses their mask"):
        tft.get_analyze_input_columns(flipped, {"image": tf.TensorSpec([None], tf.string)})
