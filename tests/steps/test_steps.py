"""What each step gives for awkward pixels, and the options for given images and controls."""

import json

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from stains import tiles

import imagenorm
from helpers import cli, noise, put
from imagenorm import Chain, ImagenormError, Masked, Normalize
from imagenorm.config import Config, load_config
from imagenorm.steps import Decibels, Landmarks, Log, Macenko, Magnitude, NormalizedDifference, Reinhard, Window

TILES = tiles(6)
FLOATS = TILES.astype(np.float32)
STRETCH = Normalize(method="stretch", over="image")
AWKWARD = {"zeros": 0, "negatives": -5, "constant": 100, "glass": 250, "NaN": np.nan, "infinity": np.inf}
FILL = -7
RESULTS = {  # For an image of each of those values in turn.
    "window": (Window(50, 150), [0, 0, 0.5, 1]),
    "decibels": (Decibels(), [FILL, FILL, 20, 10 * np.log10(250)]),
    "floor": (Decibels(amplitude=True, floor=0.1), [-20, -20, 40, 20 * np.log10(250)]),
    "log": (Log(offset=1), [0, FILL, np.log(101), np.log(251)]),
    "magnitude": (Magnitude(), [0, 5, 100, 250]),
    "stretch": (STRETCH, [0, 0, 0, 0]),
    "landmarks": (Landmarks(), [0, 0, 0, 0]),
    "reinhard": (Reinhard(), [0, -5, 100, 250]),
    "macenko": (Macenko(), [0, -5, 100, 250]),
}


@pytest.mark.parametrize(("step", "expected"), RESULTS.values(), ids=RESULTS)
def test_awkward_images_have_a_stated_result_and_leave_their_neighbours_alone(step, expected):
    awkward = np.array([np.full_like(FLOATS[0], value) for value in AWKWARD.values()])
    norm = imagenorm.fit(FLOATS, step.replace(fill=FILL))
    served = tf.function(norm, input_signature=[tf.TensorSpec([None, None, None, 3])])
    result = served(np.concatenate([awkward, FLOATS[:1]])).numpy()
    for image, value in zip(result[:-1], [*expected, FILL, FILL], strict=True):
        np.testing.assert_allclose(image, value, rtol=1e-7)
    np.testing.assert_allclose(result[-1], norm(FLOATS[0]), rtol=1e-6)
    assert served(FLOATS[:0]).shape == FLOATS[:0].shape and np.isfinite(served(FLOATS[:, :1, :1])).all()


@pytest.mark.parametrize("step", [Reinhard(), Macenko(), Landmarks()], ids=repr)
def test_blank_and_masked_pixels_do_not_move_the_reference(step):
    expected = imagenorm.fit(TILES, step)(TILES)
    glass = np.full_like(TILES[:1], 240) + (0 if isinstance(step, Landmarks) else noise(1, 12, 12, 3) % 3)
    np.testing.assert_allclose(imagenorm.fit(np.concatenate([glass, TILES]), step)(TILES), expected, rtol=1e-6)
    padded = np.pad(TILES, [(0, 0), (0, 5), (0, 0), (0, 0)], constant_values=30)
    masked = Masked(padded, np.broadcast_to(np.arange(17)[:, None] < 12, padded.shape[:-1]))
    np.testing.assert_allclose(imagenorm.fit(masked, step)(masked)[:, :12], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", [Reinhard, Macenko])
def test_stains_work_in_any_units_and_layout(kind):
    expected = imagenorm.fit(TILES, kind())(TILES).numpy()
    deep = np.moveaxis(TILES, -1, 1).astype(np.uint16) * 257
    result = imagenorm.fit(deep, kind(white=65535, layout="CHW"))(deep)
    np.testing.assert_allclose(np.moveaxis(result, 1, -1) / 257, expected, atol=1e-4)


def test_a_nearly_empty_field_is_stretched_by_its_range():
    field = np.full((20, 20, 1), 100, np.uint16)
    field[3, 3] = 60100
    assert np.array_equal(imagenorm.fit(STRETCH)(field), (field - 100) / 60000)


def test_a_normalized_difference_of_nothing_is_zero():
    bands = np.array([[[0, 0], [3, -3], [1, 3], [np.nan, 2]]], np.float32)
    result = imagenorm.fit(NormalizedDifference(1, 0, fill=FILL))(bands)
    assert result.numpy().tolist() == [[[0, 0, 0], [3, -3, 0], [1, 3, 0.5], [FILL, 2, FILL]]]


def test_a_mask_of_each_channel_outlives_new_channels():
    values = noise(4, 6, 6, 2).astype(np.float64) + 1
    counted = values > 40
    norm = imagenorm.fit(Masked(values, counted), Chain(NormalizedDifference(0, 1), Normalize()))
    a, b = np.moveaxis(values, -1, 0)
    bands = np.stack([a, b, (a - b) / (a + b)], -1)
    kept = bands[counted.all(-1)]
    np.testing.assert_allclose(norm(values), (bands - kept.mean(0)) / kept.std(0), atol=1e-6)


def test_the_magnitude_of_pairs_and_of_complex_values():
    pairs = noise(4, 6, 6, 2, dtype="float32")
    joined = pairs[..., :1] + 1j * pairs[..., 1:].astype(np.float64)
    expected = np.abs(joined) / np.abs(joined).max()
    for values, step in ((pairs, Magnitude(complex_pairs=True)), (joined, Magnitude())):
        np.testing.assert_allclose(
            imagenorm.fit(values, Chain(step, Normalize(method="maxabs")))(values), expected, 2e-7
        )


WELLS = noise(12, 5, 6, 1, dtype=np.uint16)
DARK, FLAT = noise(5, 6, dtype=np.uint16) // 100, np.linspace(0.5, 1.5, 30, dtype=np.float32).reshape(5, 6)
PLATES, TREATMENTS = np.array(["a", "b"] * 6), np.array(["DMSO"] * 4 + ["water"] * 2 + ["drug"] * 6)


def test_given_images_as_arrays_and_as_files(tmp_path):
    flat = np.where(FLAT[0, 0] == FLAT, 0, FLAT)
    with np.errstate(divide="ignore"):
        expected = np.where(flat > 0, (WELLS[..., 0] - DARK.astype(float)) / flat, FILL)[..., None]
    put(tmp_path / "dark.png", DARK)
    tifffile.imwrite(tmp_path / "flat.tif", flat)
    np.save(tmp_path / "wells.npy", WELLS)
    path = put(tmp_path / "a.yaml", f"data: wells.npy\nnormalize: {{mean: dark.png, std: flat.tif, fill: {FILL}}}")
    arrays = Normalize(per="pixel", mean=DARK, std=flat, fill=FILL)
    travelled = Config(**json.loads(json.dumps(Config(data="a", normalize=arrays).given()))).normalize
    before = load_config(path).given()
    for norm in (imagenorm.fit(path), imagenorm.fit(WELLS, arrays), imagenorm.fit(travelled)):
        norm.save(tmp_path / "norm.json")
        np.testing.assert_allclose(imagenorm.load(tmp_path / "norm.json").layer()(WELLS), expected, rtol=1e-7)

    put(tmp_path / "dark.png", DARK + 1)
    assert load_config(path).given() != before  # So no cache of a pipeline serves the old frame.
    with pytest.raises(ImagenormError, match=r"dark\.png: has changed"):
        imagenorm.fit(Config(**before))


def test_a_saved_normalizer_does_not_hold_the_reference_image(tmp_path):
    reference = put(tmp_path / "patient-17.png", TILES[0])
    for given in (reference, TILES[0]):
        imagenorm.fit(Reinhard(reference=given)).save(tmp_path)
        text = (tmp_path / "normalizer.json").read_text()
        assert len(text) < 1200 and "patient" not in text
        assert imagenorm.load(tmp_path).fitted[0].feature.spec == Chain(Reinhard(reference=reference))


@pytest.mark.parametrize("controls", ["DMSO", ["DMSO", "water"]], ids=str)
def test_each_plate_is_fitted_on_its_controls(controls):
    element = {"image": WELLS, "plate": PLATES, "treatment": TREATMENTS}
    dataset = tf.data.Dataset.from_tensor_slices(element)
    norm = imagenorm.fit(dataset, Normalize(by="plate", where={"treatment": controls}))
    result = norm({"image": WELLS, "plate": PLATES})["image"].numpy()  # A request names no treatment.
    for plate in "ab":
        fitted_on = WELLS[(plate == PLATES) & np.isin(TREATMENTS, controls)]
        expected = (WELLS[plate == PLATES] - fitted_on.mean()) / fitted_on.std()
        np.testing.assert_allclose(result[plate == PLATES], expected, atol=1e-6)
    assert norm.statistics["image"].count.tolist() == [WELLS.size]  # Drift is judged against all of training.


def test_controls_by_a_truth_value_and_by_the_label(tmp_path):
    expected = WELLS[:4].mean()
    element = {"image": WELLS, "is_control": TREATMENTS == "DMSO"}
    assert imagenorm.fit(element, Normalize(where={"is_control": True})).offset["image"] == pytest.approx(expected)
    for index, (well, treatment) in enumerate(zip(WELLS, TREATMENTS, strict=True)):
        put(tmp_path / treatment / f"{index}.png", well[..., 0])
    assert imagenorm.fit(tmp_path, Normalize(where={"label": "DMSO"})).offset == pytest.approx(expected)


def test_a_source_is_read_once_for_one_fitted_step(tmp_path, monkeypatch):
    from imagenorm.sources import entries

    for index, tile in enumerate(tiles(300, side=4)):
        put(tmp_path / f"{index:03}.png", tile)
    read, opened = entries._read_if_small, []
    monkeypatch.setattr(entries, "_read_if_small", lambda path: opened.append(path) or read(path))
    chains = {
        Normalize(): 1,
        Chain(Log(offset=1), Window(0, 5), Normalize(method="robust"), STRETCH): 1,
        Chain(Macenko(), Normalize(mean=128, std=64)): 1,
        Chain(Reinhard(), Normalize()): 2,
    }
    for chain, passes in chains.items():
        opened.clear()
        imagenorm.fit(tmp_path, chain)
        assert min(map(opened.count, opened)) == passes, chain  # The first few are also read for their headers.


def fit_wells(**options):
    return imagenorm.fit({"image": WELLS, "plate": PLATES, "treatment": TREATMENTS}, Normalize(**options))


REFUSALS = {
    "a level and a width": (lambda: Window(40, 40), "greater high"),
    "lists of two lengths": (lambda: Window([0, 1], [80]), "greater high"),
    "no bounds": (lambda: Config(data="a", normalize=["window"]), "window: needs low and high"),
    "not indented": (lambda: Config(data="a", normalize=[{"window": None, "low": 0}]), "Indent its options"),
    "no channel axis": (lambda: imagenorm.fit(Window([0, 1], [2, 3], layout="HW"))(DARK), "adds channels"),
    "no such band": (lambda: imagenorm.fit(TILES, Chain(NormalizedDifference(3, 0), Normalize())), "there are 3"),
    "complex power": (lambda: imagenorm.fit(FLOATS * 1j, Decibels()), "magnitude first"),
    "grey stains": (lambda: imagenorm.fit(TILES[..., :1], Macenko()), "red, green and blue"),
    "stains from 0 to 1": (lambda: imagenorm.fit(FLOATS / 255, Macenko()), "takes 255 for white"),
    "stains that look blank from 0 to 1": (lambda: imagenorm.fit(FLOATS / 255, Reinhard()), "takes 255 for white"),
    "stains of 16 bits": (lambda: imagenorm.fit(Reinhard(reference=TILES[0]))(TILES.astype("uint16")), "for white"),
    "stains after scaling": (lambda: Chain(Normalize(), Reinhard()), "Give it `white`"),
    "only glass": (lambda: imagenorm.fit(TILES * 0 + 240, Macenko()), "every image blank"),
    "a blank reference": (lambda: imagenorm.fit(Macenko(reference=TILES[0] * 0 + 240)), "is blank"),
    "other channels": (lambda: imagenorm.fit(TILES, Landmarks())(TILES[..., :1]), "fitted on 3 channels"),
    "landmarks by site": (lambda: Landmarks(by="site"), "Drop by"),
    "no own statistics": (lambda: imagenorm.fit(TILES, Reinhard()).inverse(FLOATS), "return_statistics"),
    "no inverse": (lambda: imagenorm.fit(TILES, Macenko()).inverse(FLOATS), "no inverse, since it drops the colour"),
    "percentiles alone": (lambda: Normalize(percentiles=(1, 99)), 'go with method="stretch"'),
    "unclipped alone": (lambda: Normalize(fit_on="unclipped"), "goes with clip"),
    "a missing frame": (lambda: Normalize(mean="no-dark.tif", std=1), "no such file"),
    "a frame of another size": (lambda: imagenorm.fit(Normalize(mean=DARK, std=1))(WELLS[:, :3]), r"shape \(5, 6, 1\)"),
    "two sizes": (lambda: imagenorm.fit(Normalize(mean=DARK, std=FLAT[:3])), "Give both one"),
    "a frame by channel": (lambda: Normalize(mean=DARK, std=1, per="channel"), 'per="channel" does not go'),
    "no control": (lambda: fit_wells(where={"treatment": "dmso"}), "no image to fit on where treatment is 'dmso'"),
    "a plate without": (lambda: fit_wells(by="treatment", where={"treatment": "DMSO"}), "'drug', 'water' has no"),
    "no such column": (lambda: fit_wells(where={"drug": "DMSO"}), "where='drug' names no feature"),
}


@pytest.mark.parametrize(("call", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(call, message):
    with pytest.raises(ImagenormError, match=message):
        call()


@pytest.mark.parametrize("normalize", ["{method: stretch}", "{clip: [1, 99], fit_on: unclipped}"])
def test_a_new_option_raises_the_format(normalize, tmp_path):
    np.save(tmp_path / "a.npy", WELLS)
    config = put(tmp_path / "a.yaml", f"data: a.npy\nnormalize: {normalize}")
    imagenorm.fit(config).save(tmp_path / "norm.json")
    assert json.loads((tmp_path / "norm.json").read_text())["format"] == 2
    assert cli("stats", config).returncode == 0
