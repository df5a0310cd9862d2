"""Chains of steps, against the same arithmetic written out in NumPy."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, noise, put
from imagenorm import Chain, ImagenormError, Masked, Normalize
from imagenorm.config import Config
from imagenorm.core.namespace import NUMPY
from imagenorm.fitting import applying
from imagenorm.steps import Log
from imagenorm.steps.chain import STEPS
from imagenorm.steps.protocol import Step

IMAGES = noise(12, 5, 6, 3)
WIDE, ALL = IMAGES.astype(np.float64), (0, 1, 2)
EACH_TO_ONE = Normalize(method="minmax", over="image", per="global")


class Grey(Step):
    def apply(self, xp, values, constants, channel_axis):
        return xp.sum(values, axis=channel_axis, keepdims=True)


@pytest.fixture(autouse=True)
def _named(monkeypatch):
    monkeypatch.setitem(STEPS, "grey", Grey)


def zscore(x, counted=None, axis=ALL):
    counted = x if counted is None else counted
    return (x - np.nanmean(counted, axis, keepdims=True)) / np.nanstd(counted, axis, keepdims=True)


def each_to_one(x, by=None):
    by = x if by is None else by
    return (x - by.min((1, 2, 3), keepdims=True)) / np.ptp(by, (1, 2, 3), keepdims=True)


def logarithm(x):
    return np.log(np.where(x > 0, x, np.nan))


def clipped(x):
    return np.clip(x, *np.nanpercentile(x, (10, 90), ALL))


class Counted:
    def __init__(self, elements):
        self.elements, self.passes = elements, 0

    def __iter__(self):
        self.passes += 1
        return iter(self.elements)


CHAINS = {
    "mean image first": ([Normalize(method="center", per="pixel"), EACH_TO_ONE], each_to_one(WIDE - WIDE.mean(0)), 1),
    "each, then all": ([EACH_TO_ONE, Normalize()], zscore(each_to_one(WIDE)), 1),
    "zeros have no logarithm": ([Log(), Normalize(fill=-9)], np.nan_to_num(zscore(logarithm(WIDE)), nan=-9), 1),
    "fewer channels": ([Grey(), Normalize()], zscore(WIDE.sum(-1, keepdims=True)), 1),
    "given, then fitted": ([Normalize(mean=-1, std=2), Log(), Normalize()], zscore(np.log((WIDE + 1) / 2)), 1),
    "two fitted": ([Normalize(per="pixel"), Normalize(per="global", method="maxabs")],
                   zscore(WIDE, axis=0) / np.abs(zscore(WIDE, axis=0)).max(), 2),
    "clipped later": ([Log(), Normalize(clip=(10, 90))], np.nan_to_num(zscore(clipped(logarithm(WIDE)))), 2),
    "nodata is the input's": ([Grey(), Normalize(nodata=7)],
                              np.nan_to_num(zscore(np.where(WIDE == 7, np.nan, WIDE).sum(-1, keepdims=True))), 1),
}  # fmt: skip


@pytest.mark.parametrize(("steps", "expected", "passes"), CHAINS.values(), ids=CHAINS)
def test_each_step_is_fitted_on_what_the_one_before_gives(steps, expected, passes, tmp_path):
    assert {0, 7} <= set(IMAGES.flat)
    data = Counted([IMAGES[:5], IMAGES[5:]])
    imagenorm.fit(data, Chain(*steps)).save(tmp_path)
    norm = imagenorm.load(tmp_path)
    assert data.passes == passes
    in_graph = next(iter(tf.data.Dataset.from_tensor_slices(IMAGES).batch(99).map(norm)))
    (fitted,) = norm.fitted
    with np.errstate(all="ignore"):
        in_numpy = applying.run(NUMPY, fitted.feature.steps, {(): IMAGES}, fitted.constants_of)[0][()]
    for result in (in_graph.numpy(), in_numpy):
        assert result.dtype == np.float32 and result.shape == expected.shape
        np.testing.assert_allclose(result, expected, rtol=2e-7, atol=1e-9)


@pytest.mark.parametrize("method", ["zscore", "center", "minmax", "maxabs", "robust", "whiten"])
@pytest.mark.parametrize("options", [{}, {"over": "image", "clip": (5, 95)}, {"by": "site"}], ids=str)
def test_numpy_and_the_graph_agree(method, options):
    pixels = np.where(IMAGES > 240, np.nan, IMAGES).astype(np.float32).transpose(0, 3, 1, 2)
    element = {"image": pixels, "site": np.array(["a", "b"] * 6)}
    norm = imagenorm.fit(element, {"image": Normalize(method=method, layout="CHW", **options)})
    (fitted,), element["site"][0] = norm.fitted, "c"
    inputs = {(key,): value for key, value in element.items()}
    in_numpy, _ = applying.run(NUMPY, fitted.feature.steps, inputs, fitted.constants_of)
    np.testing.assert_allclose(in_numpy["image",], tf.function(norm)(element)["image"], rtol=1e-6, atol=1e-7)


def test_masks_and_groups_travel_through():
    inside, sites = IMAGES[..., :1] > 60, np.array([3, 4] * 6)
    element = {"image": Masked(WIDE + 1, inside), "site": sites}
    norm = imagenorm.fit(element, {"image": Chain(Log(), Normalize(by="site"))})
    logs = np.log(WIDE + 1)
    for site in (3, 4):
        expected = zscore(logs, np.where(inside, logs, np.nan)[sites == site])
        np.testing.assert_allclose(norm(element)["image"][sites == site], expected[sites == site], atol=1e-6)


def test_like_borrows_the_whole_chain_and_inverts():
    element = {"image": IMAGES, "target": IMAGES[::-1]}
    chain = Chain(Normalize(method="center", per="pixel"), EACH_TO_ONE)
    norm = imagenorm.fit(element, {"image": chain, "target": Normalize(like="image")})
    result, used = norm(element, return_statistics=True)
    expected = each_to_one(WIDE[::-1] - WIDE.mean(0), by=WIDE - WIDE.mean(0))
    np.testing.assert_allclose(result["target"], expected, atol=1e-6)
    np.testing.assert_allclose(norm.inverse(result, statistics=used)["target"], IMAGES[::-1], atol=1e-4)


def test_a_config_lists_the_steps(tmp_path):
    np.save(tmp_path / "a.npy", IMAGES)
    config = put(tmp_path / "a.yaml", "data: a.npy\nnormalize:\n  - grey\n  - log: {}\n  - {method: zscore}\n")
    expected = zscore(np.log(WIDE.sum(-1, keepdims=True)))
    np.testing.assert_allclose(imagenorm.fit(config)(IMAGES), expected, atol=1e-6)
    chain = Chain(Grey(), Log(), Normalize())
    np.testing.assert_allclose(imagenorm.fit(tmp_path / "a.npy", chain)(IMAGES), expected, atol=1e-6)
    assert Config(**Config(data="a", normalize=chain).given()).normalize == chain
    np.testing.assert_allclose(
        json.loads(cli("stats", config, "--json").stdout)["features"]["image"]["mean"], WIDE.mean(ALL)
    )
    refused = cli("export", config, "--to", "torchvision", "--out", tmp_path / "t.json")
    assert refused.returncode == 2 and "cannot express a chain" in refused.stderr


def test_a_reader_of_format_1_is_kept_from_a_chain(tmp_path):
    for spec, version in ((Normalize(), 1), (Chain(Log(), Normalize()), 2)):
        imagenorm.fit(IMAGES, spec).save(tmp_path)
        assert json.loads((tmp_path / "normalizer.json").read_text())["format"] == version


def test_a_model_that_holds_the_chain_gets_it_once(tmp_path):
    norm = imagenorm.fit(IMAGES, Chain(Grey(), Normalize()))
    image, sums = imagenorm.Image(size=(5, 6)), WIDE.sum(-1, keepdims=True)
    version = imagenorm.export_model(keras.Sequential([norm.layer()]), norm, tmp_path, image=image)
    served = tf.saved_model.load(version).signatures["serve_pixels"](image=IMAGES)
    np.testing.assert_allclose(served["predictions"], zscore(sums), atol=1e-6)
    part = keras.Sequential([keras.layers.Normalization(mean=sums.mean(), variance=sums.var())])
    with pytest.raises(ImagenormError, match="step 2: the model holds this step"):
        imagenorm.export_model(part, norm, tmp_path, image=image)


REFUSALS = {
    "no step": (lambda: Chain(), "holds steps"),
    "a list": (lambda: Chain([Normalize()]), "holds steps"),
    "two layouts": (lambda: Chain(Log(layout="HW"), Normalize(layout="CHW")), "one layout"),
    "nothing to fit": (lambda: Log(per="pixel"), "fits nothing"),
    "a batch first": (lambda: Chain(Normalize(over="batch"), Normalize()), "Put it last"),
    "unknown name": (lambda: Config(data="a", normalize=["lgo"]), "no step 'lgo'.*log"),
    "unknown option": (lambda: Config(data="a", normalize=[{"log": {"base": 2}}]), "unknown key 'base'"),
    "a flag": (lambda: Config(data="a", normalize=["log"]).overridden({}, {"per": "pixel"}), "per belongs to one step"),
    "no inverse": (lambda: imagenorm.fit(IMAGES, Grey()).inverse(IMAGES), r"Grey\(\) has no inverse"),
    "one reading": (lambda: imagenorm.fit(iter(IMAGES), Chain(Normalize(), Normalize())), "read only once"),
    "other units": (lambda: imagenorm.fit(WIDE / 255, Chain(Log(), Normalize()))(IMAGES), "units differ"),
    "no data": (lambda: imagenorm.fit(Chain(Log(), Normalize())), "step 2: there is no data"),
    "complex": (lambda: imagenorm.fit(WIDE * 1j, Chain(Normalize(), Normalize(method="minmax"))), "step 2: .*complex"),
}


@pytest.mark.parametrize(("call", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(call, message):
    with pytest.raises(ImagenormError, match=message):
        call()
