"""An export gives the model what training gave it: the same units, normalized once, and no one's own image."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import ROOT, encode, noise, refusal
from imagenorm import Image, ImagenormError, ImagenormWarning, Normalize

IMAGES = noise(12, 4, 4, 3)
FILES = tf.constant(list(map(encode, IMAGES)))
ZSCORES = (IMAGES - IMAGES.mean((0, 1, 2))) / IMAGES.std((0, 1, 2))
IDENTITY = tf.function(lambda x: x)
RELEASED = ROOT / "tests" / "fixtures" / "release-0.2.0"


def answer(model, transform, folder, signature="serving_default", **inputs):
    export = tf.saved_model.load(imagenorm.export_model(model, transform, folder, image=Image(size=4)))
    (values,) = (x for x in export.signatures[signature](image_bytes=FILES, **inputs).values() if x.dtype != tf.bool)
    return values


def sequence(*layers):
    return keras.Sequential([keras.Input((4, 4, 3)), *layers])


OTHER_UNITS = {
    "0 to 1": lambda: imagenorm.fit(IMAGES / 255),
    "-1 to 1": lambda: imagenorm.fit(IMAGES / 127.5 - 1),
    "decibels": lambda: imagenorm.fit(10 * np.log10(IMAGES + 1.5)),
    "16 bits": lambda: imagenorm.fit(IMAGES.astype(np.uint16) * 257),
    "given": lambda: imagenorm.fit(normalize=Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])),
}


@pytest.mark.parametrize("units", OTHER_UNITS)
def test_a_normalizer_refuses_pixels_in_other_units(units, tmp_path):
    OTHER_UNITS[units]().save(tmp_path)
    norm = imagenorm.load(tmp_path)
    for use in (
        lambda: norm(IMAGES),
        lambda: norm.layer()(tf.constant(IMAGES)),
        lambda: answer(IDENTITY, norm, tmp_path / "model"),
        lambda: answer(sequence(norm.layer()), norm, tmp_path / "model"),
        lambda: answer(sequence(keras.layers.Resizing(2, 2), norm.layer()), None, tmp_path / "model"),
    ):
        with pytest.raises(ImagenormError, match="The units differ"):
            use()
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("pixels", [IMAGES.astype(np.float32), IMAGES // 20.0, IMAGES * 0.9, IMAGES.astype(np.int64)])
def test_pixels_that_were_only_cast_or_resized_are_in_the_same_units(pixels):
    wanted = (IMAGES - pixels.mean((0, 1, 2), np.float64)) / pixels.std((0, 1, 2), np.float64)
    np.testing.assert_allclose(imagenorm.fit(pixels)(IMAGES), wanted, rtol=1e-5, atol=1e-5)


def test_images_of_zeros_and_ones_are_in_their_own_units():
    bits = IMAGES % 2
    np.testing.assert_allclose(np.mean(imagenorm.fit(bits).layer()(tf.constant(bits))), 0, atol=1e-6)


def traced_before(norm):
    function = tf.function(lambda x: norm(x))
    function.get_concrete_function(tf.TensorSpec([None, 4, 4, 3]))
    return function


class Wrapper(keras.layers.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, inputs):
        return self.inner(inputs)


def nested(norm):
    return sequence(Wrapper(adapted(norm).layers[0]))


def adapted(_):
    layer = keras.layers.Normalization()
    layer.adapt(IMAGES.astype(np.float32))
    return sequence(layer)


@pytest.mark.parametrize(
    "make",
    [
        lambda norm: sequence(norm.layer()),
        lambda norm: sequence(sequence(norm.layer())),
        traced_before,
        adapted,
        nested,
    ],
)
@pytest.mark.usefixtures("unoptimized")
def test_a_normalization_that_the_model_holds_is_applied_once(make, tmp_path):
    norm = imagenorm.fit(IMAGES)
    for transform in (norm, None):
        np.testing.assert_allclose(answer(make(norm), transform, tmp_path), ZSCORES, atol=1e-4)
    assert not tf.config.functions_run_eagerly()


def test_a_model_that_scales_before_its_layer_gets_the_decoded_pixels(tmp_path):
    norm = imagenorm.fit(IMAGES / 255)
    model = sequence(keras.layers.Rescaling(1 / 255), norm.layer())
    np.testing.assert_allclose(answer(model, norm, tmp_path), ZSCORES, atol=1e-5)


def test_another_normalization_in_the_model_follows_only_if_it_can(tmp_path):
    norm, each = imagenorm.fit(IMAGES), imagenorm.fit(IMAGES, Normalize(method="maxabs", over="image", per="global"))
    wanted = ZSCORES / np.abs(ZSCORES).max((1, 2, 3), keepdims=True)
    np.testing.assert_allclose(answer(sequence(each.layer()), norm, tmp_path), wanted, atol=1e-5)
    with pytest.raises(ImagenormError, match="normalized twice"):
        answer(sequence(imagenorm.fit(IMAGES[:2].astype(np.float32)).layer()), norm, tmp_path)
    with pytest.raises(ImagenormError, match="Leave target out"):
        imagenorm.export_model(
            sequence(norm.layer(inverse=True)), norm, tmp_path, image=Image(size=4), target=norm.names()[0]
        )


def test_a_function_with_control_flow_is_exported(tmp_path):
    @tf.function
    def model(images):
        for _ in tf.range(2):
            if tf.reduce_max(images) < 100:
                images *= 2
        return images

    np.testing.assert_allclose(answer(model, imagenorm.fit(IMAGES), tmp_path), 4 * ZSCORES, atol=1e-5)


def test_16_bit_pixels_and_given_shares_are_in_other_units_too():
    with pytest.raises(ImagenormError, match="The units differ"):
        imagenorm.fit(IMAGES.astype(np.float32))(IMAGES.astype(np.uint16) * 257)
    with pytest.raises(ImagenormError, match="for values from 0 to 1"):
        imagenorm.fit(IMAGES, Normalize(mean=0.485, std=0.229))


def test_an_export_replaces_no_other_model(tmp_path):
    tf.saved_model.save(tf.Module(), tmp_path)
    before = (tmp_path / "saved_model.pb").read_bytes()
    with pytest.raises(ImagenormError, match="did not export"):
        imagenorm.export_model(IDENTITY, imagenorm.fit(IMAGES), tmp_path, image=Image(size=4), versioned=False)
    assert (tmp_path / "saved_model.pb").read_bytes() == before


@pytest.mark.parametrize("clip", [None, (1, 99)])
def test_a_patient_with_few_images_gets_the_pooled_mean_image(clip, tmp_path):
    patients = np.array(["many"] * 7 + ["few"] * 4 + ["one"])
    with pytest.warns(ImagenormWarning, match="5 images are in groups of fewer than 5"):
        spec = Normalize(method="center", per="pixel", by="patient", clip=clip)
        norm = imagenorm.fit({"image": IMAGES, "patient": patients}, spec)
    found = answer(IDENTITY, norm, tmp_path, "preprocess", patient=tf.constant(patients)).numpy()
    for name, members in (("many", IMAGES[:7]), ("few", IMAGES), ("one", IMAGES)):
        bounds = np.percentile(members, clip, 0) if clip else (0, 255)
        wanted = np.clip(IMAGES, *bounds) - np.clip(members, *bounds).mean(0)
        np.testing.assert_allclose(found[patients == name], wanted[patients == name], atol=1e-4)
    assert '"one"' not in (tmp_path / "1" / "assets.extra" / "normalizer.json").read_text()


def test_a_released_normalizer_with_such_a_patient_opens_and_is_not_served(tmp_path):
    norm = imagenorm.load(RELEASED / "one-patient.json")
    assert norm.statistics["image"].groups["one"].images == 1
    with pytest.raises(ImagenormError, match="Fit again"):
        answer(IDENTITY, norm, tmp_path)


@pytest.mark.parametrize("graph", ["release-0.2.0/chain", "release-0.2.0/decibels", "format-2"])
def test_a_stored_part_of_a_graph_is_not_taken_for_the_whole(graph):
    with pytest.raises(ImagenormError, match="would leave the rest out"):
        imagenorm.load(RELEASED.parent / graph)
    assert "cannot express" in refusal("export", RELEASED.parent / graph, "--to", "keras")


def test_a_released_graph_with_a_column_still_normalizes_its_images():
    norm = imagenorm.load(RELEASED / "columns")
    assert norm({"image": IMAGES})["image"].shape == IMAGES.shape
    with pytest.raises(ImagenormError, match="dose: the run's transform graph changes it"):
        norm({"image": IMAGES, "dose": np.ones(12)})
