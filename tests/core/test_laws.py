"""Merge laws, against exact rational arithmetic."""

import functools
import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import imagenorm
from imagenorm import Normalize
from imagenorm.core import storage
from imagenorm.core.kernel import MeasureSettings, measure

INTEGERS = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
SHAPES = st.tuples(st.integers(1, 12), st.just(2), st.just(2), st.integers(1, 3))
PERS = st.sampled_from(["channel", "pixel", "global"])
integer_images = st.sampled_from(INTEGERS).flatmap(lambda dtype: arrays(dtype, SHAPES))


@st.composite
def float_images(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    spread, offset = draw(st.sampled_from([1e-4, 1, 1e5])), draw(st.sampled_from([0, 3, 1e6, -1e6]))
    return (spread * (random.normal(size=draw(SHAPES)) + offset)).astype(draw(st.sampled_from(["float32", "float64"])))


@st.composite
def chunked(draw, images):
    whole = draw(images)
    cuts = sorted(draw(st.lists(st.integers(0, len(whole)), min_size=2, max_size=5)))
    return whole, draw(st.permutations(np.split(whole, cuts)))


def of(images, per):
    return measure(images, MeasureSettings("HWC", per, percentiles=per != "pixel"))


def merged(parts, per):
    return functools.reduce(imagenorm.Statistics.merge, (of(part, per) for part in parts))


def exact(images, per):
    cells = {"channel": images.shape[-1], "pixel": images[0].size, "global": 1}[per]
    columns = [list(map(Fraction, column)) for column in images.reshape(-1, cells).T.tolist()]
    means = [sum(column) / len(column) for column in columns]
    variances = [
        sum((x - mean) ** 2 for x in column) / len(column) for column, mean in zip(columns, means, strict=True)
    ]
    return list(map(float, means)), list(map(float, variances))


@given(chunked(integer_images), PERS)
def test_any_chunking_of_integers_gives_the_correctly_rounded_answer(case, per):
    whole, parts = case
    found = merged(parts, per)
    assert (found.mean.ravel().tolist(), found.variance.ravel().tolist()) == exact(whole, per)
    assert storage.to_bytes(found) == storage.to_bytes(of(whole, per))


@given(chunked(float_images()), PERS)
def test_any_chunking_of_floats_is_free_of_cancellation(case, per):
    whole, parts = case
    found, (means, variances) = merged(parts, per), exact(whole, per)
    np.testing.assert_allclose(found.variance.ravel(), variances, rtol=1e-10)
    np.testing.assert_allclose(found.mean.ravel(), means, rtol=0, atol=1e-15 * float(np.abs(whole).max()))


@given(chunked(integer_images | float_images()), PERS)
def test_merging_has_an_identity_and_is_associative_and_commutative(case, per):
    whole, parts = case
    a, b, c = (of(part, per) for part in parts[:3])
    nothing = of(whole[:0], per)
    tolerance = 1e-12 if whole.dtype.kind == "f" else 0
    for left, right in [
        (a.merge(nothing), a),
        (nothing.merge(a), a),
        (a.merge(b), b.merge(a)),
        (a.merge(b).merge(c), a.merge(b.merge(c))),
    ]:
        for name in ("count", "mean", "variance", "min", "max"):
            np.testing.assert_allclose(getattr(left, name), getattr(right, name), rtol=tolerance)


@given(integer_images | float_images(), PERS)
def test_statistics_survive_their_coder_and_pickle(images, per):
    found = of(images, per)
    for copy in (storage.from_bytes(storage.to_bytes(found)), pickle.loads(pickle.dumps(found))):
        assert np.array_equal(copy.merge(found).variance, found.merge(found).variance)


@given(st.sampled_from(INTEGERS[1:5]).flatmap(lambda dtype: chunked(arrays(dtype, SHAPES))), st.floats(0, 100))
def test_percentiles_of_short_integers_equal_numpys(case, q):
    whole, parts = case
    wanted = np.percentile(whole.astype(np.float64), q, axis=(0, 1, 2))
    np.testing.assert_allclose(merged(parts, "channel").percentile(q), wanted, rtol=1e-14, atol=1e-10)


@pytest.mark.parametrize(("dtype", "offset"), itertools.product(["float32", "float64"], [0, 1e4]))
def test_percentiles_of_floats_keep_their_stated_bound_in_any_order(dtype, offset):
    values = (np.random.default_rng(0).standard_t(3, (40, 128, 128, 1)) + offset).astype(dtype)
    qs = [0, 0.5, 10, 40, 75, 99.5, 100]
    found = imagenorm.statistics(values)
    assert found.percentile_error < 1e-3
    wanted = np.percentile(values.astype(np.float64), qs)
    np.testing.assert_allclose(found.percentile(qs).ravel(), wanted, rtol=found.percentile_error.item() + 1e-15)
    assert np.abs(found.percentile(qs).ravel() - wanted).max() < 2e-3 * values.std()
    assert np.array_equal(merged(np.split(values, 8)[::-1], "channel").percentile(qs), found.percentile(qs))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_columns_are_free_of_cancellation_also_with_a_periodic_pattern(dtype):
    steps = np.random.default_rng(0).integers(0, 16, (1, 301, 320, 1))
    steps[:, :, ::64] += 10_000
    found = imagenorm.statistics((steps / 8 + 1e6).astype(dtype))
    mean, variance = exact(steps, "channel")
    assert found.mean == pytest.approx(mean[0] / 8 + 1e6, rel=1e-15)
    assert found.variance == pytest.approx(variance[0] / 64, rel=1e-12)


def test_counts_pass_32_bits():
    found = of(np.array([0, 255], np.uint8).reshape(1, 1, 2, 1), "channel")
    for _ in range(45):
        found = found.merge(found)
    assert (found.count, found.mean, found.std, found.percentile(75)) == (2**46, 127.5, 127.5, 255)


@pytest.mark.filterwarnings("ignore::imagenorm.ImagenormWarning")
@given(
    arrays("uint16", SHAPES) | float_images(),
    st.sampled_from(["zscore", "center", "minmax", "maxabs", "robust", "whiten"]),
    st.sampled_from(["dataset", "image", "batch"]),
)
def test_inverse_undoes_forward(images, method, over):
    norm = imagenorm.fit(images, Normalize(method=method, over=over))
    normalized, used = norm(images, return_statistics=True)
    restored = norm.inverse(normalized, statistics=used)
    np.testing.assert_allclose(restored, images, rtol=0, atol=1e-6 * max(np.abs(images).max(), 1e-30))
