"""Published recipes, against Pillow, and (heavy) against timm and transformers themselves."""

import json
import sys

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, crops, encode, put, python, refusal
from imagenorm import Image, ImagenormError, ImagenormWarning, Normalize
from imagenorm.config import Config, load_config

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TIMM = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95, "mean": MEAN, "std": STD}
BIT = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 256},
    "image_mean": MEAN,
    "image_std": STD,
}
CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.875, "size": 224, "resample": 3}
VIT = {"do_resize": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": 224}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)  # A local recipe must not import it.

    def save(recipe):
        is_timm = "input_size" in recipe
        put(tmp_path / "owner/model/config.json", json.dumps({"pretrained_cfg": recipe} if is_timm else {}))
        if not is_timm:
            put(tmp_path / "owner/model/preprocessor_config.json", json.dumps(recipe))
        return tmp_path / "owner/model"

    return save


@pytest.mark.parametrize(
    ("recipe", "resized", "corner", "kernel", "mean", "std"),
    [
        (TIMM, (391, 235), (84, 6), PIL.Image.BICUBIC, MEAN, STD),
        (BIT, (426, 256), (101, 16), PIL.Image.BICUBIC, MEAN, STD),
        (CONVNEXT, (426, 256), (101, 16), PIL.Image.BICUBIC, 0.5, 0.5),
        (VIT, (224, 224), (0, 0), PIL.Image.BILINEAR, 0.5, 0.5),
    ],
)
def test_a_recipe_gives_what_pillow_gives(saved, recipe, resized, corner, kernel, mean, std):
    (photo,) = crops("temple", 1, size=(300, 500))
    image, normalize = imagenorm.pretrained(saved(recipe))
    found = (imagenorm.decode(encode(photo), image).numpy() - np.array(normalize.mean)) / normalize.std
    pixels = np.asarray(PIL.Image.fromarray(photo).resize(resized, kernel))[corner[1] :, corner[0] :][:224, :224]
    assert np.mean(np.abs(found - (pixels / 255 - mean) / std) * std * 255) < 0.5


def test_a_file_serves_as_its_folder_does(saved):
    folder = saved(BIT)
    wanted = imagenorm.pretrained(folder)
    assert imagenorm.pretrained(folder / "preprocessor_config.json") == wanted
    assert imagenorm.pretrained(str(folder / "config.json")) == wanted


def test_a_recipe_nested_in_processor_config_wins_as_in_transformers(saved):
    folder = saved(VIT)
    nested, older = imagenorm.pretrained(put(folder / "a.json", json.dumps(BIT))), imagenorm.pretrained(folder)
    assert nested != older
    file = put(folder / "processor_config.json", json.dumps({"processor_class": "A", "do_resize": False}))
    assert imagenorm.pretrained(folder) == imagenorm.pretrained(file) == older
    put(file, json.dumps({"processor_class": "A", "image_processor": BIT}))
    assert imagenorm.pretrained(folder) == imagenorm.pretrained(folder / "config.json") == nested
    (folder / "preprocessor_config.json").unlink()
    assert imagenorm.pretrained(folder) == imagenorm.pretrained(file) == nested


def test_the_shorter_side_is_kept_exactly_whatever_the_ratio(saved):
    for edge in range(224, 300):
        image, _ = imagenorm.pretrained(saved(BIT | {"size": edge}))
        assert image.size_before_crop == (edge, edge)


@pytest.mark.parametrize(
    ("recipe", "mean", "std", "resize"),
    [
        (VIT | {"do_rescale": False}, 0.5, 0.5, "stretch"),
        (VIT | {"do_normalize": False}, 0, 255, "stretch"),
        (VIT | {"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1}, 127.5, 127.5, "stretch"),
        (CONVNEXT | {"size": 384}, 127.5, 127.5, "stretch"),
        (TIMM | {"crop_mode": "squash", "crop_pct": 1.0, "mean": [0], "std": [1]}, 0, 255, "stretch"),
        (TIMM | {"crop_pct": None, "mean": [0], "std": [1]}, 0, 255, "crop"),
    ],
)
def test_steps_that_are_switched_off_or_changed(saved, recipe, mean, std, resize):
    image, normalize = imagenorm.pretrained(saved(recipe))
    assert (normalize.mean[0], normalize.std[0], image.resize) == (mean, std, resize)


@pytest.mark.parametrize(
    ("recipe", "named"),
    [
        (TIMM | {"interpolation": "lanczos"}, "lanczos"),
        (TIMM | {"crop_mode": "border"}, "border"),
        (TIMM | {"crop_mode": "squash"}, "squash"),
        (TIMM | {"crop_pct": 1.15}, "crop_pct"),
        (TIMM | {"input_size": "large"}, "input_size"),
        (TIMM | {"std": [0, 1, 1]}, "std"),
        (VIT | {"do_pad": True}, "do_pad"),
        (VIT | {"do_flip_channel_order": True}, "do_flip_channel_order"),
        (VIT | {"resample": 1}, "resample=1"),
        (VIT | {"size": {"shortest_edge": 800, "longest_edge": 1333}}, "longest_edge"),
        (VIT | {"image_processor_type": "LevitImageProcessor"}, "Levit"),
        (VIT | {"image_processor_type": "DeiTImageProcessor", "size": 256}, "after a stretch"),
        (VIT | {"do_center_crop": True}, "shorter side or both"),
        (BIT | {"do_center_crop": False}, "shortest_edge without"),
        (BIT | {"do_resize": False}, "without do_resize"),
        (BIT | {"crop_size": 300}, "do_center_crop"),
        ({"sampling_rate": 16000}, "holds no recipe"),
    ],
)
def test_what_cannot_be_expressed_is_named(saved, recipe, named):
    with pytest.raises(ImagenormError, match=f"model: .*{named}"):
        imagenorm.pretrained(saved(recipe))


def test_a_missing_or_damaged_file_is_no_name_on_the_hub(saved, tmp_path):
    for name in ("models/config.json", "./a/b", "resnet18", tmp_path / "absent"):
        with pytest.raises(ImagenormError, match="no such file"):
            imagenorm.pretrained(name)
    with pytest.raises(ImagenormError, match="is not JSON"):
        imagenorm.pretrained(put(tmp_path / "a.json", "{"))


def test_a_config_reads_the_recipe_beside_it_once(saved, tmp_path):
    wanted = imagenorm.pretrained(saved(BIT))
    config = load_config(put(tmp_path / "a.yaml", "data: photos\npretrained: owner/model"))
    (tmp_path / "owner/model/preprocessor_config.json").unlink()
    config = Config(**config.given())
    assert (config.image, config.normalize) == wanted
    mask = config.feature("mask").image
    assert (mask.size, mask.crop_ratio, mask.crop_rounding) == ((224, 224), 0.875, "down")


def test_keys_beside_it_win(saved):
    def config(**keys):
        return Config(data="photos", pretrained=saved(BIT), **keys)

    assert config(image={"size": 112}).image.size_before_crop == (128, 128)
    assert config(image=Image(resize="pad")).image == Image(
        size=224, channels=3, depth=8, interpolation="bicubic", resize="pad"
    )
    np.testing.assert_allclose(config(image={"depth": 16}).normalize.mean, np.array(MEAN) * 65535)
    np.testing.assert_allclose(config(normalize={"mean": 0}).normalize.std, np.array(STD) * 255)
    assert config(normalize={"mean": None, "std": None}).normalize.given_channels == 0
    assert config(normalize=None).feature("image").normalize is None
    with pytest.warns(ImagenormWarning, match="mean and std are not used"):
        assert config(normalize={"method": "minmax"}).normalize == Normalize(method="minmax")
    pair = config(features={"image": {"source": "photo"}, "mask": None})
    assert pair.feature("mask").image.crop_ratio == 0.875 and pair.feature("mask").normalize is None
    assert pair.feature("image").source == "photo" and pair.feature("image").normalize.given_channels == 3
    for keys, message in [
        ({"image": {"dtype": "float32"}}, "any scale"),
        ({"normalize": {"metod": "minmax"}}, "unknown key"),
        ({"features": {"left": None, "right": None}}, "which feature"),
        ({"preprocessing_fn": "a.py"}, "preprocessing_fn"),
    ]:
        with pytest.raises(ImagenormError, match=message):
            config(**keys)


def test_every_way_in_names_the_step_that_a_folders_recipe_cannot_express(tmp_path):
    folder = put(tmp_path / "model" / "preprocessor_config.json", json.dumps(BIT | {"do_pad": True})).parent
    put(folder / "widget.png", encode(*crops("flower", 1)))  # Measuring this instead would succeed.
    assert "do_pad" in refusal("export", folder, "--to", "torchvision")
    assert "do_pad" in refusal("check", folder, "--probes", tmp_path / "probes")
    with pytest.raises(ImagenormError, match="do_pad"):
        imagenorm.preprocessor(folder)


@pytest.mark.heavy
def test_a_recipe_on_the_hub_is_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("export", "hf://timm/resnet18.a1_in1k", "--to", "torchvision").returncode == 0
    np.testing.assert_allclose(json.loads((tmp_path / "export" / "torchvision.json").read_text())["std"], STD)


# In a process of its own: PyTorch's and TensorFlow's native libraries can clash.
THEIR_PREPROCESSING = """
import sys, numpy, PIL.Image
name, out, *paths = sys.argv[1:]
photos = [PIL.Image.open(path).convert("RGB") for path in paths]
if name.startswith("timm/"):
    import timm.data, timm.models
    recipe = timm.models.load_model_config_from_hf(name)[0]
    steps = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=recipe))
    found = numpy.stack([steps(photo).numpy() for photo in photos])
else:
    from transformers import AutoImageProcessor
    found = AutoImageProcessor.from_pretrained(name)(photos, return_tensors="pt")["pixel_values"].numpy()
numpy.save(out, numpy.moveaxis(found, 1, -1))
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_the_served_preprocess_agrees_with_the_publishers_own(name, tmp_path):
    sizes = [(426, 639), (375, 500), (420, 281), (333, 333), (150, 601), (97, 130), (224, 224)]
    photos = [photo for size in sizes for kind in ("temple", "flower") for photo in crops(kind, 1, size=size)]
    stored = [encode(photo, "JPEG", quality=90) for photo in [*photos, photos[2][..., 1]]]
    python(
        THEIR_PREPROCESSING, name, tmp_path / "theirs", *(put(tmp_path / f"{i}.jpg", x) for i, x in enumerate(stored))
    )

    image, normalize = imagenorm.pretrained(name)
    norm = imagenorm.fit(imagenorm.decode(stored[:1], image).numpy(), normalize)
    model = tf.saved_model.load(imagenorm.export_model(tf.function(lambda x: x), norm, tmp_path / "model", image=image))
    ours = model.signatures["preprocess"](tf.constant(stored))["image"].numpy()
    levels = (np.abs(ours - np.load(tmp_path / "theirs.npy")) * normalize.std).mean((1, 2, 3))
    print(f"{name}: mean difference {levels.mean():.3f} levels, and {levels.max():.3f} on the worst photograph")
    assert levels.max() < 0.5
