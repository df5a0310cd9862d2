"""Each task's targets, loss, head and figure, against scikit-learn and NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

from helpers import encode, noise
from imagenorm import Image, ImagenormError
from imagenorm.config import Train
from imagenorm.formats.pixels import Unreadable
from imagenorm.targets import cells
from imagenorm.targets.table import TASKS
from imagenorm.tasks import losses, models
from imagenorm.tasks.protocol import Target, mean_ratio
from imagenorm.tasks.segment import likely_ignored


def studied(name, target, stored, **options):
    kind = TASKS[name].load()
    actual = tf.nest.map_structure(np.asarray, kind(target).true_targets(stored))
    return kind(kind(target).fit_target([actual], Train(**options)))


def figure(task, served, stored):
    return mean_ratio(task.score_outputs(served, task.true_targets(stored))["ratios"].numpy().sum(axis=0))


def scores(*shape):
    return tf.constant(noise(*shape, dtype="float32") - 3)


def masks(ids, image=None, **options):
    stored = {"mask": tf.constant([encode(mask.astype(np.uint8)) for mask in ids])}
    return studied("segment", Target(["mask"], "mask", image=image or Image(indices=True)), stored, **options), stored


def test_classify():
    labels = np.array(["a", "b", "b", "c", "b", "a"])
    stored, output = {"label": tf.constant(labels)}, scores(6, 3)
    task = studied("classify", Target(["label"], "label", ["a", "b", "c"]), stored)
    served, given = task.head(output, None), np.array(list("abc"))[np.argmax(output, 1)]
    assert figure(task, served, stored) == metrics.accuracy_score(labels, given)
    assert figure(task, task.baseline_prediction(stored["label"]), stored) == 0.5
    assert np.array_equal(task.counts(served, stored["label"])["confusion"], metrics.confusion_matrix(labels, given))
    probabilities = special.softmax(output, 1)
    for activation, values in ((None, output), ("softmax", tf.constant(probabilities))):
        loss = task.loss(None, activation)(task.encode(stored, {}), values)
        np.testing.assert_allclose(loss, metrics.log_loss(labels, probabilities), rtol=1e-5)
    row = task.rows(tf.nest.map_structure(np.asarray, served))[0]
    assert row == {"label": given[0], "probabilities": pytest.approx(dict(zip("abc", probabilities[0], strict=True)))}


def test_multilabel():
    wanted = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1], [1, 0, 0], [0, 0, 1]])
    stored = {"label": tf.constant(["\n".join(np.array(["a", "b c", "d"])[row > 0]) for row in wanted])}
    task, output = studied("multilabel", Target(["label"], "label", ["a", "b c", "d"]), stored), scores(5, 3)
    assert np.array_equal(task.encode(stored, {}), wanted)
    assert np.array_equal(task.encode({"label": tf.constant([""])}, {}), [[0, 0, 0]])
    served = task.head(output, None)
    assert figure(task, served, stored) == pytest.approx(metrics.f1_score(wanted, output > 0, average="micro"))
    best = metrics.f1_score(wanted, [[1, 0, 1]] * 5, average="micro")
    assert figure(task, task.baseline_prediction(task.true_targets(stored)), stored) == pytest.approx(best)
    served = task.head(tf.constant([[0.6, 0.1, 0.98]]), "sigmoid")
    assert served["labels"].numpy().tolist() == [[b"d", b"a", b""]]
    assert task.rows(tf.nest.map_structure(np.asarray, served))[0]["labels"] == ["d", "a"]
    with pytest.raises(ImagenormError, match="ends in a softmax"):
        task.head(output, "softmax")


@pytest.mark.parametrize(
    ("text", "separator", "labels"),
    [('["b", "a", "b"]', None, ["a", "b"]), ("['a, b', \"c's\"]", ",", ["a, b", "c's"]), ("[3, 12]", None, ["12", "3"]),
     ("a b; c;", ";", ["a b", "c"]), ("a b", None, ["a", "b"]), ("", None, []), ("[]", None, [])],
)  # fmt: skip
def test_lists_of_labels(text, separator, labels):
    assert cells.read_labels(text, separator) == labels


@pytest.mark.parametrize("text", ["", "NaN", "inf", "1e39", "1,5", "1_0", None])
def test_what_is_no_number(text):
    assert cells.read_number("age", "-1.5e3") == -1500
    with pytest.raises(Unreadable, match="age"):
        cells.read_number("age", text)


def test_regress():
    values = (noise(9, 3, dtype="float32") * [10, 1e-4, 0] + [50, 0, 7]).astype(np.float32)
    stored = dict(zip("abc", map(tf.constant, values.T), strict=True))
    task, exact = studied("regress", Target(list("abc"), "a"), stored), values.astype(np.float64)
    encoded = task.encode(stored, {})
    np.testing.assert_allclose(encoded, (exact - exact.mean(0)) / [*exact.std(0)[:2], 1], atol=1e-6)
    np.testing.assert_allclose(np.transpose(list(task.head(encoded, None).values())), values, rtol=1e-6)
    trivial = metrics.mean_absolute_error(exact, [exact.mean(0)] * 9)
    assert figure(task, task.baseline_prediction(task.true_targets(stored)), stored) == pytest.approx(trivial)


def test_balanced_weights_for_pixels_leave_the_ignored_id_out():
    ids = np.array([0, 0, 0, 2, 7, 255])[noise(3, 6, 5) % 6]
    (task, stored), output, counts = masks(ids, class_weights="balanced"), scores(3, 6, 5, 3), ids != 255
    weights = compute_sample_weight("balanced", ids[counts])
    wanted = metrics.log_loss(ids[counts], special.softmax(output.numpy()[counts], -1), sample_weight=weights)
    np.testing.assert_allclose(task.loss(None, None)(task.encode(stored, {}), output), wanted, rtol=1e-5)


def test_segment():
    ids = np.array([0, 0, 2, 7, 255])[noise(3, 6, 5) % 5]
    (task, stored), output = masks(ids), scores(3, 6, 5, 3)
    assert (task.target.classes, task.target.facts) == (["0", "2", "7"], {"ignore_index": 255, "commonest": 0})
    given, counts = np.array([0, 2, 7])[np.argmax(output, -1)], ids != 255
    served = task.head(output, None)
    assert np.array_equal(served["mask"], given[..., None])
    assert figure(task, served, stored) == pytest.approx(
        metrics.jaccard_score(ids[counts], given[counts], average="macro")
    )
    probabilities = special.softmax(output.numpy()[counts], -1)
    for name in (None, "categorical_crossentropy"):
        loss = task.loss(name, None)(task.encode(stored, {}), output)
        np.testing.assert_allclose(loss, metrics.log_loss(ids[counts], probabilities), rtol=1e-5)
    overlap = probabilities[ids[counts][:, None] == [0, 2, 7]].mean()
    np.testing.assert_allclose(task.loss("dice", None)(task.encode(stored, {}), output), 1 - overlap, rtol=1e-5)
    assert task.loss(None, None)(tf.fill([3, 6, 5, 1], -1), output) == 0

    ids[0, 0] = 5  # In the evaluation data alone.
    assert figure(task, served, masks(ids)[1]) == pytest.approx(
        metrics.jaccard_score(ids[ids != 255], given[ids != 255], average="macro")
    )


@pytest.mark.parametrize(
    ("ids", "ignored"),
    [([0, 1, 2, 3, 255], 255), ([0, 1, 255], 255), ([0, 255], None), ([0, 128, 255], None), ([0, 1, 255, 300], None)],
)
def test_when_255_is_ignored(ids, ignored):
    assert likely_ignored(ids) == ignored


def test_ignore_index_and_padding():
    ids = np.array([[[0, 1, 2, 255]]])
    assert masks(ids, ignore_index=None)[0].target.classes == ["0", "1", "2", "255"]
    assert masks(ids, ignore_index=0)[0].target.classes == ["1", "2", "255"]
    task, stored = masks(ids, Image(indices=True, size=(3, 4), resize="pad"))
    assert task.encode(stored, {})[0, ..., 0].numpy().tolist() == [[-1] * 4, [0, 1, 2, -1], [-1] * 4]
    with pytest.raises(ImagenormError, match="a model needs two"):
        masks(ids * 0)


def test_one_score_for_two_classes():
    task, stored = masks(np.array([[[0, 255, 255]]]))
    output = tf.constant([[[[0.2], [0.4], [0.9]]]])
    assert task.head(output, "sigmoid")["mask"].numpy().ravel().tolist() == [0, 0, 255]
    loss = task.loss(None, "sigmoid")(task.encode(stored, {}), output)
    np.testing.assert_allclose(loss, -np.log([0.8, 0.4, 0.9]).mean(), rtol=1e-5)


@pytest.mark.parametrize("size", [(21, 13), (9, 5, 10), (3, 3)])
def test_the_u_net_takes_any_sides_and_numbers_beside_the_image(size):
    model = models.u_net({"image": (*size, 2), "dose": (1,)}, (*size, 4))
    output = model({"image": np.ones((2, *size, 2), np.float32), "dose": np.array([[0.0], [1.0]])}).numpy()
    assert output.shape == (2, *size, 4) and not np.allclose(output[0], output[1])


def test_an_unknown_loss():
    assert losses.named("mae")(tf.zeros([1, 2]), tf.constant([[1.0, -3]])).numpy().tolist() == [2]
    with pytest.raises(ImagenormError, match="Did you mean 'huber'"):
        losses.named("hubert")
