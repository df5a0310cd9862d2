"""`imagenorm export`, read back by the library that each format is for."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, crops, encode, noise, put, python, refusal, resized
from imagenorm import Image, Normalize

IMAGES = noise(6, 8, 9, 3)


def export(tmp_path, target, images=IMAGES, **options):
    imagenorm.fit(images, Normalize(**options)).save(tmp_path / "norm.json")
    done = cli("export", tmp_path / "norm.json", "--to", target)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def zscore(images, axis=(0, 1, 2)):
    wide = images.astype(np.float64)
    return (wide - wide.mean(axis)) / wide.std(axis)


def through_keras(path, images):
    model = keras.saving.load_model(path)
    assert type(model.layers[0]) is keras.layers.Normalization
    return model(images)


def through_tflite(path, images):
    return tf.lite.Interpreter(path).get_signature_runner()(image=images)["image"]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(("per", "axis"), [("channel", (0, 1, 2)), ("pixel", 0), ("global", None)])
@pytest.mark.parametrize(("target", "read"), [("keras", through_keras), ("tflite", through_tflite)])
def test_keras_and_tflite(target, read, per, axis, dtype, tmp_path):
    images = noise(6, 8, 9, 3, dtype=dtype)
    np.testing.assert_allclose(
        read(export(tmp_path, target, images, per=per), images), zscore(images, axis), atol=1e-5, rtol=0
    )


def test_from_a_runs_output(run, photos, tmp_path):
    images = np.array([resized(path, (32, 32)) for path in photos.glob("train/*/*")])
    assert cli("export", run, "--to", "tflite", "--out", tmp_path).returncode == 0
    np.testing.assert_allclose(
        through_tflite(str(tmp_path / "normalize.tflite"), images), zscore(images), atol=1e-5, rtol=0
    )


def test_torchvision_and_hugging_face_get_a_scale_of_0_to_1(tmp_path):
    with open(export(tmp_path, "torchvision")) as first, open(export(tmp_path, "huggingface")) as second:
        arguments, processor = json.load(first), json.load(second)
    np.testing.assert_allclose(
        [arguments["mean"], processor["image_mean"]], [(IMAGES / 255).mean((0, 1, 2))] * 2, rtol=1e-14
    )
    np.testing.assert_allclose(
        [arguments["std"], processor["image_std"]], [(IMAGES / 255).std((0, 1, 2))] * 2, rtol=1e-14
    )


@pytest.mark.parametrize(
    ("target", "images", "options", "message"),
    [
        ("torchvision", IMAGES, {"per": "pixel"}, 'per="pixel"'),
        ("torchvision", IMAGES, {"clip": (1, 99)}, "clip"),
        ("huggingface", IMAGES, {"method": "whiten"}, "whitening"),
        ("huggingface", IMAGES[..., :2], {}, "2 channels"),
        ("keras", IMAGES, {"nodata": 0}, "nodata"),
        ("keras", IMAGES + 1e7, {}, "an offset"),
        ("keras", IMAGES * 1e-12, {}, "a scale below"),
        ("keras", IMAGES, {"over": "image"}, 'over="image"'),
        ("tflite", IMAGES * 1j, {}, "complex"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_target_cannot_express_is_refused(target, images, options, message, tmp_path):
    imagenorm.fit(images, Normalize(**options)).save(tmp_path / "norm.json")
    assert f"cannot express {message}" in refusal("export", tmp_path / "norm.json", "--to", target)
    assert not (tmp_path / "export").exists()


def read_json(*arguments):
    done = cli("export", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(Path(done.stdout.strip()).read_text()), done.stderr


@pytest.mark.parametrize("data", [IMAGES, None], ids=["after data", "without data"])
def test_given_statistics_are_exported_and_not_the_measured_ones(data, tmp_path):
    given = {"mean": [10, 20, 30], "std": [2, 4, 5]}
    images, white = (IMAGES.astype(np.float32), 1) if data is None else (IMAGES, 255)
    for target, read in (("keras", through_keras), ("tflite", through_tflite)):
        found = read(export(tmp_path, target, data, **given), images)
        np.testing.assert_allclose(found, (IMAGES - np.array(given["mean"])) / given["std"], atol=1e-5, rtol=0)
    arguments, processor = (read_json(tmp_path / "norm.json", "--to", to)[0] for to in ("torchvision", "huggingface"))
    assert arguments == {key: [value / white for value in values] for key, values in given.items()}
    assert (processor["image_mean"], processor["rescale_factor"]) == (arguments["mean"], 1 / white)


def test_from_a_source_and_from_a_statistics_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, image in enumerate(IMAGES):
        put(tmp_path / "data" / ("train" if index < 4 else "val") / f"{index}.png", image)
    assert cli("stats", "data", "--split", "all", "--out", "saved/all.json").returncode == 0
    for source, images in (("data", IMAGES[:4]), ("saved/all.json", IMAGES)):
        found, _ = read_json(source, "--to", "torchvision")
        np.testing.assert_allclose(found["std"], (images / 255).std((0, 1, 2)), rtol=1e-14)
    assert {str(path) for path in Path().rglob("torchvision.json")} == {
        "export/torchvision.json",
        "saved/export/torchvision.json",
    }
    found, _ = read_json(put(tmp_path / "a.yaml", "data: data\nnormalize: {method: minmax}"), "--to", "torchvision")
    np.testing.assert_allclose(found["std"], np.ptp(IMAGES[:4], (0, 1, 2)) / 255)
    assert "--size" in refusal("export", "saved/all.json", "--to", "keras", "--size", 8)


@pytest.mark.parametrize("target", ["torchvision", "huggingface", "keras", "tflite"])
def test_groups_are_refused_by_name(target, tmp_path):
    data = [{"image": IMAGES, "site": np.array(list("AAABBB"))}]
    imagenorm.fit(data, {"image": Normalize(by="site")}).save(tmp_path / "norm.json")
    assert "cannot express by='site'" in refusal("export", tmp_path / "norm.json", "--to", target)


def cropping(tmp_path, rounding, alpha="drop"):
    put(tmp_path / "data/0.png", next(crops("temple", 1, size=(120, 201))))
    image = f"{{size: 56, crop_ratio: 0.875, crop_rounding: {rounding}, interpolation: bicubic, alpha: {alpha}}}"
    return put(tmp_path / "a.yaml", f"data: data\nimage: {image}\nnormalize: {{mean: [120, 110, 100], std: 60}}")


def test_each_export_carries_the_crop_or_names_it(tmp_path):
    config = cropping(tmp_path, "down")
    processor, said = read_json(config, "--to", "huggingface", "--out", tmp_path)
    assert 'on white. Do what alpha="drop" does' in said
    assert (processor["size"], processor["crop_size"]) == ({"shortest_edge": 64}, {"height": 56, "width": 56})
    assert processor["do_center_crop"] and processor["do_convert_rgb"]
    _, said = read_json(config, "--to", "torchvision", "--out", tmp_path)
    assert "Resize(64, InterpolationMode.BICUBIC) and CenterCrop(56)" in said and "one pixel aside" in said
    assert "cover 64x64, and take the centre 56x56" in cli("export", config, "--to", "keras", "--out", tmp_path).stderr
    _, said = read_json(tmp_path / "data", "--size", 8, "--resize", "pad", "--to", "huggingface", "--out", tmp_path)
    assert 'resize="pad"' in said


@pytest.mark.parametrize(("alpha", "is_named"), [("drop", False), ("white", True), ("black", True)])
def test_alpha_is_named_for_grey_images_too(alpha, is_named, tmp_path):
    put(tmp_path / "data/0.png", noise(8, 9, 4))
    config = put(tmp_path / "a.yaml", f"data: data\nimage: {{channels: 1, alpha: {alpha}}}")
    _, said = read_json(config, "--to", "huggingface", "--out", tmp_path)
    assert (f'alpha="{alpha}" does first' in said) == is_named


@pytest.mark.pipeline
def test_nothing_is_exported_that_a_preprocessing_fn_does_not_use(run, tmp_path):
    graph = shutil.copytree(run / "transform_graph", tmp_path / "transform_graph")
    (graph / "normalizer.json").unlink()
    assert "no normalization to export" in refusal("export", tmp_path, "--to", "torchvision")


# In processes of their own: PyTorch's and TensorFlow's native libraries can clash.
READERS = {
    "torchvision": """
import json, sys, numpy, torch
from torchvision.transforms import v2
steps = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(**json.load(open(sys.argv[1])))])
numpy.save(sys.argv[2], steps(torch.from_numpy(numpy.load(sys.argv[2])).permute(0, 3, 1, 2)).numpy())
""",
    "huggingface": """
import os, sys, numpy
from transformers import AutoImageProcessor
processor = AutoImageProcessor.from_pretrained(os.path.dirname(sys.argv[1]), local_files_only=True)
numpy.save(sys.argv[2], processor(list(numpy.load(sys.argv[2])), return_tensors="pt")["pixel_values"].numpy())
""",
}


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("target", "channels", "dtype"),
    [
        ("torchvision", 3, "uint8"),
        ("torchvision", 5, "uint16"),
        ("torchvision", 1, "float32"),
        ("huggingface", 3, "uint8"),
        ("huggingface", 1, "uint8"),
    ],
)
def test_torchvision_and_hugging_face_read_their_exports(target, channels, dtype, tmp_path):
    images = noise(6, 8, 9, channels, dtype=dtype)
    np.save(tmp_path / "images.npy", images)
    python(READERS[target], export(tmp_path, target, images), tmp_path / "images.npy")
    np.testing.assert_allclose(np.moveaxis(np.load(tmp_path / "images.npy"), 1, -1), zscore(images), atol=1e-5, rtol=0)


@pytest.mark.heavy
def test_hugging_face_crops_and_converts_grey_and_rgba_as_we_do(tmp_path):
    _, said = read_json(cropping(tmp_path, "down", "white"), "--to", "huggingface", "--out", tmp_path)
    assert "alpha" not in said
    (photo,) = crops("flower", 1, size=(120, 201))
    stored = [encode(pixels) for pixels in (photo, photo[..., 0], np.dstack([photo, photo[..., 0]]))]
    code = """if True:
        import sys, numpy, PIL.Image, transformers
        processor = transformers.AutoImageProcessor.from_pretrained(sys.argv[1], local_files_only=True)
        found = processor([PIL.Image.open(path) for path in sys.argv[2:]], return_tensors="pt")["pixel_values"]
        numpy.save(sys.argv[1] + "/theirs", found.permute(0, 2, 3, 1).numpy())
    """
    python(code, tmp_path, *(put(tmp_path / f"{index}.png", file) for index, file in enumerate(stored)))
    image = Image(size=56, crop_ratio=0.875, crop_rounding="down", interpolation="bicubic", alpha="white")
    ours = imagenorm.decode(stored, image)
    assert np.abs(np.load(tmp_path / "theirs.npy") * 60 + [120, 110, 100] - ours.numpy()).mean((1, 2, 3)).max() < 0.5


@pytest.mark.heavy
def test_a_real_pytorch_loader():
    code = """if True:
        import torch, imagenorm, numpy
        images = torch.rand(10, 3, 24, 24, generator=torch.Generator().manual_seed(0))
        rows = [{"image": x, "landmarks": torch.zeros(5, 2), "label": i, "name": "x"} for i, x in enumerate(images)]
        found = imagenorm.statistics(torch.utils.data.DataLoader(rows, batch_size=4), layout="CHW")
        assert (found["label"].mean, found["name"]) == (4.5, None)
        print(abs(found["image"].std - images.double().std((0, 2, 3), correction=0).numpy()).max())
    """
    assert float(python(code)) < 1e-14
