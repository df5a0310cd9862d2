"""The steps that 0.3.0 stored give what they gave then. Never write these fixtures again."""

import keras
import numpy as np
import pytest

import imagenorm
from helpers import ROOT

FOLDER = ROOT / "tests" / "fixtures" / "release-0.3.0"
# `steps.json` has a feature for each kind of step. `gave.npz` has the `tiles` it was fitted on, and its results.
GAVE = dict(np.load(FOLDER / "gave.npz"))
TILES = GAVE.pop("tiles")


def zscore(values):
    return (values - values.mean((0, 1, 2))) / values.std((0, 1, 2))


@pytest.fixture(scope="module")
def results():
    columns = {"plate": np.array(["a", "a", "b", "b"]), "treatment": np.array(["DMSO", "x", "DMSO", "x"])}
    return imagenorm.load(FOLDER / "steps.json")(dict.fromkeys(GAVE, TILES) | columns)


@pytest.mark.parametrize("name", GAVE)
def test_a_saved_normalizer(results, name):
    np.testing.assert_allclose(results[name], GAVE[name], rtol=1e-6, atol=1e-6)


def test_a_keras_file_with_a_chain():
    found = keras.saving.load_model(FOLDER / "chain.keras")(TILES)
    np.testing.assert_allclose(found, zscore(10 * np.log10(TILES.astype(np.float64))), atol=1e-6)
