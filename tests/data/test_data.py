"""The tf.data way in."""

import collections
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import noise, python
from imagenorm import ImagenormError, Normalize

IMAGES = noise(12, 5, 6, 3)
POOLED = (0, 1, 2)
Dataset = tf.data.Dataset


def zscore(x, of=None, axis=POOLED):
    of = np.asarray(x if of is None else of, np.float64)
    return (x - of.mean(axis)) / of.std(axis)


def generated(images, shape):
    return Dataset.from_generator(lambda: iter(images), output_signature=tf.TensorSpec(shape, images[0].dtype))


FORMS = {
    "array": lambda: IMAGES,
    "tensor": lambda: tf.constant(IMAGES),
    "list": lambda: list(IMAGES),
    "generator": lambda: (image for image in IMAGES),
    "dataset": lambda: Dataset.from_tensor_slices(IMAGES),
    "uneven batches": lambda: Dataset.from_tensor_slices(IMAGES).batch(5),
    "batches of batches": lambda: Dataset.from_tensor_slices(IMAGES).batch(2).batch(3),
    "unknown length": lambda: Dataset.from_tensor_slices(IMAGES).filter(lambda _: True),
    "unknown sides": lambda: generated(IMAGES, (None, None, None)),
    "unknown rank": lambda: generated(IMAGES, None),
    "big-endian": lambda: IMAGES.astype(">u2"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_the_same_bits(form):
    found = imagenorm.statistics(FORMS[form]())
    assert found.images == 12
    assert found.sum.tolist() == IMAGES.sum(POOLED).tolist()
    assert found.std.tolist() == imagenorm.statistics(IMAGES).std.tolist()
    np.testing.assert_allclose(found.std, IMAGES.std(POOLED), rtol=1e-14)


def test_a_loader_that_reuses_its_buffer():
    def loader(buffer):
        for image in IMAGES:
            buffer[:] = image
            yield buffer

    assert imagenorm.statistics(loader(np.empty_like(IMAGES[0]))).sum.tolist() == IMAGES.sum(POOLED).tolist()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "float64", "complex64", "complex128"])
def test_every_dtype(dtype):
    images = (IMAGES % 2 if dtype == "bool" else IMAGES // 2).astype(dtype)
    images = images * (1 + 2j) if images.dtype.kind == "c" else images
    wide = images.astype(np.complex128 if images.dtype.kind == "c" else np.float64)
    dataset = Dataset.from_tensor_slices(images).batch(12)
    norm = imagenorm.fit(dataset)
    np.testing.assert_allclose(norm.statistics.variance, wide.var(POOLED), rtol=1e-13)
    result = next(iter(dataset.map(norm)))
    assert result.dtype == ("complex64" if images.dtype.kind == "c" else "float32")
    np.testing.assert_allclose(result, (wide - wide.mean(POOLED)) / wide.std(POOLED), atol=1e-6)


def test_results_mirror_the_structure_and_take_one_pass():
    Pair, passes = collections.namedtuple("Pair", "image extra"), []

    def elements():
        passes.append(1)
        for index, image in enumerate(IMAGES):
            yield Pair(image, {"name": ["x"] * (index + 1), "score": float(index), "box": [index, 2 * index]})

    found = imagenorm.statistics(elements())
    assert (len(passes), found.extra["name"], found.extra["score"].mean) == (1, None, 5.5)
    assert found.extra["box"].mean.tolist() == [5.5, 11]
    assert found.image.max.tolist() == IMAGES.max(POOLED).tolist()


def test_sizes_that_vary_and_ragged_batches():
    images = [noise(height, width, 3, seed=height) for height, width in ((2, 5), (4, 3), (1, 1))]
    pixels = np.concatenate([image.reshape(-1, 3) for image in images])
    loose = generated(images, (None, None, 3))
    for dataset in (loose, loose.ragged_batch(2)):
        norm = imagenorm.fit(dataset)
        assert (norm.statistics.images, norm.statistics.count.tolist()) == (3, [23] * 3)
        np.testing.assert_allclose(norm.statistics.std, pixels.std(0), rtol=1e-14)
    first = next(iter(loose.ragged_batch(2).map(norm)))
    np.testing.assert_allclose(first[1].to_list(), zscore(images[1], pixels, 0), atol=1e-6)


def test_values_that_are_not_finite_are_counted_and_filled():
    images = noise(4, 3, 3, 2, dtype=np.float32)
    images[0, 0, 0, 0], images[1, 1, 1, 0], images[2, 0, 0, 1] = np.nan, np.inf, -9999
    norm = imagenorm.fit(images, Normalize(nodata=-9999, fill=-5))
    kept = np.ma.masked_equal(np.ma.masked_invalid(images.astype(np.float64)), -9999)
    assert norm.statistics.excluded.tolist() == [2, 1]
    np.testing.assert_allclose(norm(images), ((kept - kept.mean(POOLED)) / kept.std(POOLED)).filled(-5), atol=1e-6)


def test_foreground_only_with_clipping_as_for_ct():
    scans, labels = noise(6, 4, 5, 5, 1, dtype=np.int16), noise(6, 4, 5, 5, seed=1) % 3
    spec = Normalize(layout="DHWC", mask="organ", clip=(0.5, 99.5))
    norm = imagenorm.fit(Dataset.from_tensor_slices({"ct": scans, "organ": labels}), {"ct": spec})
    inside = scans[labels > 0].astype(np.float64)
    bounds = np.percentile(inside, spec.clip)
    result = norm({"ct": scans, "organ": labels})
    np.testing.assert_allclose(result["ct"], zscore(np.clip(scans, *bounds), np.clip(inside, *bounds), None), atol=1e-6)
    assert result["organ"] is labels
    np.testing.assert_allclose(norm.inverse({"ct": result["ct"]})["ct"], np.clip(scans, *bounds), atol=0.01)


@pytest.mark.parametrize("over", ["dataset", "image"])
def test_like_borrows_statistics(over):
    clean = IMAGES // 2
    norm = imagenorm.fit((IMAGES, clean), (Normalize(over=over), Normalize(like=0)))
    wanted = (
        zscore(clean, IMAGES)
        if over == "dataset"
        else [zscore(b, a, (0, 1)) for a, b in zip(IMAGES, clean, strict=True)]
    )
    np.testing.assert_allclose(norm(IMAGES, clean)[1], wanted, atol=1e-6)


def test_a_lone_spec_leaves_the_label_alone():
    dataset = Dataset.from_tensor_slices((IMAGES, np.arange(12))).batch(12)
    images, labels = next(iter(dataset.map(imagenorm.fit(dataset))))
    assert labels.numpy().tolist() == list(range(12))
    np.testing.assert_allclose(images, zscore(IMAGES), atol=1e-6)


def test_channels_first():
    images = np.moveaxis(IMAGES, -1, 1)
    result = imagenorm.fit(images, Normalize(layout="CHW"))(images)
    np.testing.assert_allclose(np.moveaxis(result, 1, -1), zscore(IMAGES), atol=1e-6)


def test_scaling_keeps_the_phase_of_two_channels():
    pairs = noise(5, 4, 4, 2, dtype=np.float32)
    norm = imagenorm.fit(pairs, Normalize(method="maxabs", complex_pairs=True))
    np.testing.assert_allclose(norm(pairs), pairs / np.hypot(pairs[..., 0], pairs[..., 1]).max(), atol=2e-7)
    np.testing.assert_allclose(norm.inverse(norm(pairs)), pairs, atol=1e-6)


@pytest.mark.parametrize(
    "spec", [Normalize(), Normalize(per="pixel"), Normalize(method="whiten", clip=(1, 99))], ids=repr
)
def test_save_load_and_the_keras_layer(spec, tmp_path):
    images = noise(6, 20, 20, 3)
    norm = imagenorm.fit(images, spec)
    wanted = norm(images).numpy()
    norm.save(tmp_path / "norm.json")
    loaded = imagenorm.load(tmp_path / "norm.json")
    assert np.array_equal(loaded(images), wanted)
    assert np.array_equal(loaded.statistics.mean, norm.statistics.mean)

    model = keras.Sequential([keras.Input((20, 20, 3), dtype="uint8"), norm.layer()])
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "saved", verbose=False)
    assert np.array_equal(keras.saving.load_model(tmp_path / "model.keras")(images), wanted)
    assert np.array_equal(tf.saved_model.load(tmp_path / "saved").serve(images), wanted)
    assert np.array_equal(norm.layer(inverse=True)(wanted), norm.inverse(wanted))


def test_importing_the_package_is_enough_to_load_a_model_and_loads_no_tensorflow(tmp_path):
    keras.Sequential([keras.Input((5, 6, 3)), imagenorm.fit(IMAGES).layer()]).save(tmp_path / "model.keras")
    code = """if True:
        import sys, imagenorm
        assert not {"tensorflow", "numpy", "pydantic"} & set(sys.modules)
        import keras, numpy
        print(keras.saving.load_model(sys.argv[1])(numpy.zeros((1, 5, 6, 3))).numpy()[0, 0, 0, 0])
    """
    assert float(python(code, tmp_path / "model.keras")) == pytest.approx(zscore(0, IMAGES)[0], abs=1e-6)


@pytest.mark.parametrize("spec", [Normalize(clip=(1, 99)), Normalize(method="robust", over="image")], ids=repr)
def test_applying_is_pure_tensorflow(spec):
    norm = imagenorm.fit(IMAGES, spec)
    graph = tf.function(lambda x: norm(x)).get_concrete_function(tf.TensorSpec([None, 5, 6, 3], tf.uint8)).graph
    assert "PyFunc" not in str(graph.as_graph_def())


def test_the_table_and_the_progress_bar(capsys):
    found = imagenorm.statistics(list(IMAGES), progress=True)
    assert "Measuring" in capsys.readouterr().err
    for text in (repr(found), found._repr_html_()):
        assert f"{IMAGES[..., 1].std():.8g}" in text


def test_a_limit_makes_endless_data_usable():
    assert imagenorm.statistics(Dataset.range(4).repeat(), limit=6).sum == 7


MISTAKES = {
    "empty": (lambda: imagenorm.statistics(Dataset.range(0)), "image: the dataset is empty"),
    "empty list": (lambda: imagenorm.fit([]), "empty"),
    "endless": (lambda: imagenorm.fit(Dataset.range(4).repeat()), "endless.*limit"),
    "endless iterator": (lambda: imagenorm.fit(itertools.cycle(IMAGES)), "endless.*limit"),
    "layout": (
        lambda: imagenorm.statistics({"scan": np.zeros((8, 3, 60, 80))}),
        r'scan: shape \(8, 3, 60, 80\) would give 80 channels.*layout="CHW"',
    ),
    "too few axes": (lambda: imagenorm.statistics(np.zeros((4, 4)), layout="DHWC"), "names 4 axes"),
    "per pixel, two sizes": (
        lambda: imagenorm.statistics([IMAGES[0], IMAGES[0, :2]], per="pixel"),
        r"image: .*\(5, 6, 3\) and \(2, 6, 3\).*Resize",
    ),
    "other channels": (lambda: imagenorm.fit(IMAGES)(IMAGES[..., :1]), r"image: was fitted on 3 channels.*6, 1\)"),
    "accumulator": (
        lambda: imagenorm.statistics(IMAGES, per="pixel", max_accumulator_bytes=100),
        "limit of 100.*max_accumulator_bytes",
    ),
    "misspelt option": (lambda: Normalize(metod="zscore"), "Did you mean 'method'"),
    "unknown feature": (lambda: imagenorm.fit({"a": IMAGES}, {"b": Normalize()}), "'b'.*features are: a"),
    "complex minmax": (lambda: imagenorm.fit(IMAGES * 1j, Normalize(method="minmax")), "complex.*maxabs"),
    "served batch": (lambda: imagenorm.fit(IMAGES, Normalize(over="batch")).layer(), "cannot be served"),
    "inverse per image": (lambda: imagenorm.fit(IMAGES, Normalize(over="image")).inverse(IMAGES), "return_statistics"),
    "second pass": (lambda: imagenorm.fit(iter(IMAGES / 2), Normalize(clip=(1, 99))), "twice"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_get_told(mistake):
    attempt, message = MISTAKES[mistake]
    with pytest.raises(ImagenormError, match=message):
        attempt()


@pytest.mark.parametrize("name", ["sum", "mean", "variance", "std", "min", "max"])
def test_per_example_reductions(name):
    wanted = getattr(np, {"variance": "var"}.get(name, name))(IMAGES, axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(imagenorm.per_example(IMAGES, name, axis=(1, 2)), wanted, rtol=1e-7)
    assert imagenorm.per_example(IMAGES, name, onto=np.zeros(12)).shape == (12,)


def test_rotation_by_right_angles_equals_numpys():
    images = noise(2, 7, 7, 3)
    assert np.array_equal(imagenorm.rotate(images, [90, 180]), [np.rot90(images[0]), np.rot90(images[1], 2)])


def test_rotation_is_close_to_scipys_and_keeps_the_values_of_a_mask():
    from scipy import ndimage

    image, mask = noise(15, 15, 1, dtype=np.float32), noise(15, 15, 1) // 128 * 10
    turned, turned_mask = imagenorm.rotate((image, mask), 30, interpolation=("bilinear", "nearest"))
    wanted = ndimage.rotate(image, 30, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(turned, wanted, atol=2e-5)
    assert set(np.unique(turned_mask)) == {0, 10}
