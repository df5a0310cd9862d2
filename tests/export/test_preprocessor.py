"""`imagenorm.preprocessor` gives the graph's values without TensorFlow."""

import io
import json
import pickle
import tarfile

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
import tifffile

import imagenorm
from helpers import ROOT, crops, encode, newest_model, noise, put, python, refusal, write_nifti
from imagenorm import Chain, Image, ImagenormError, Masked, Normalize, steps

(PHOTO,) = crops("flower", 1, size=(150, 211))
GIVEN = Normalize(mean=[110, 120, 90], std=[50, 45, 70])


def turned(orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return exif


FILES = {
    "jpeg": encode(PHOTO, "JPEG"),
    "turned": encode(PHOTO, "JPEG", exif=turned(6)),
    "grey": encode(PHOTO[..., 0]),
    "alpha": encode(np.dstack([PHOTO, PHOTO[::-1, :, 0] // 64 * 85])),
    "gif": encode(PHOTO, "GIF"),
    "transparent gif": encode(PHOTO, "GIF", transparency=3),
    "animated": encode(PHOTO, "WEBP", lossless=True, save_all=True, append_images=[PIL.Image.fromarray(~PHOTO)]),
    "bmp": encode(PHOTO[:20, :30], "BMP"),
}


def graph_gives(stored, image, normalize):
    pixels, mask = imagenorm.decode(stored, image, return_mask=True)
    return imagenorm.fit(normalize)(pixels), mask


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": "white"},
        {"resize": "pad", "interpolation": "bicubic", "exif": False},
        {"crop_ratio": 0.875, "antialias": False},
        {"resize": "crop", "nodata": 0},
    ],
    ids=str,
)
def test_paths_bytes_and_pillow_images_give_the_graphs_values(options, tmp_path):
    image = Image(size=(40, 48), **options)
    prepare = pickle.loads(pickle.dumps(imagenorm.preprocessor((image, GIVEN))))
    expected, _ = graph_gives(list(FILES.values()), image, GIVEN)
    for (name, stored), wanted in zip(FILES.items(), expected.numpy(), strict=True):
        path = put(tmp_path / f"{name}.image", stored)
        for value in (stored, path, str(path), *([] if name == "transparent gif" else [PIL.Image.open(path)])):
            found = prepare(value)
            assert found.dtype == np.float32
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5, err_msg=name)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(prepare))(PHOTO), prepare(encode(PHOTO)))


def test_a_run_and_its_export_without_tensorflow(run, photos, tmp_path):
    paths = sorted(photos.glob("val/*/*"))
    code = """if True:
        import concurrent.futures, multiprocessing, sys, numpy, imagenorm
        target, *sources = sys.argv[1:5]
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            numpy.save(target, [list(pool.map(imagenorm.preprocessor(source), sys.argv[5:])) for source in sources])
        imagenorm.preprocessor(sources[0])(sys.argv[5])
        assert not {"tensorflow", "keras", "apache_beam"} & set(sys.modules)
    """
    python(code, tmp_path / "found.npy", run, newest_model(run), run / "serving_model", *paths)
    serve = tf.saved_model.load(newest_model(run)).signatures["preprocess"]
    expected = serve(tf.constant([path.read_bytes() for path in paths]))["image"]
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), [expected] * 3, rtol=0, atol=1e-5)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_runs_of_earlier_releases(release, tmp_path):
    with tarfile.open(ROOT / f"tests/fixtures/release-{release}/project.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            put(tmp_path / member.name, archive.extractfile(member).read())
    serve = tf.saved_model.load(newest_model(tmp_path / "out")).signatures["preprocess"]
    expected = serve(tf.constant([FILES["jpeg"]]))["image"][0]
    np.testing.assert_allclose(imagenorm.preprocessor(tmp_path / "out")(FILES["jpeg"]), expected, rtol=0, atol=1e-5)
    assert "Run or export again" in refusal("export", tmp_path / "out", "--to", "tflite", "--model")


def test_a_saved_normalizer_decodes_as_it_was_fitted(tmp_path):
    put(tmp_path / "data/0.png", PHOTO)
    image = Image(
        size=(20, 24), crop_ratio=0.9, crop_rounding="down", interpolation="bicubic", antialias=False, exif=False
    )
    norm = imagenorm.fit(tmp_path / "data", Chain(steps.Log(offset=1), Normalize(over="image")), image=image)
    norm.save(tmp_path / "norm.json")
    found = imagenorm.preprocessor(tmp_path / "norm.json", channels_first=True)(FILES["turned"])
    np.testing.assert_allclose(
        found.transpose(1, 2, 0), norm(imagenorm.decode(FILES["turned"], image)), rtol=0, atol=1e-5
    )


@pytest.mark.parametrize("antialias", [True, False])
def test_a_raster_of_floats_with_gaps_is_padded(antialias, tmp_path):
    scene = np.dstack([PHOTO, PHOTO[::-1]]).astype(np.float32) + 3000
    scene[20:70, 50:90, :2] = np.nan
    tifffile.imwrite(tmp_path / "scene.tif", scene, photometric="minisblack", planarconfig="contig")
    image = Image(size=32, resize="pad", channels=6, dtype="float32", antialias=antialias)
    decoded = Masked(*imagenorm.decode(tf.io.serialize_tensor(scene), image, return_mask=True))
    norm = imagenorm.fit(decoded, Normalize(over="image"))
    prepare = imagenorm.preprocessor(norm, image=image)
    for value in (tmp_path / "scene.tif", (tmp_path / "scene.tif").read_bytes(), scene):
        np.testing.assert_allclose(prepare(value), norm(decoded), rtol=0, atol=1e-5)


def test_a_volume_is_resampled(tmp_path):
    (tmp_path / "data").mkdir()
    write_nifti(tmp_path / "data/a.nii.gz", noise(8, 10, 6, dtype=np.int16), affine=np.diag([-1, 1, 3, 1]))
    options = {"image": Image(spacing=2)}
    norm = imagenorm.fit(tmp_path / "data", **options)
    (expected,) = imagenorm.dataset(tmp_path / "data", split="all", **options).map(norm)
    found = imagenorm.preprocessor(norm)(tmp_path / "data/a.nii.gz")
    assert found.shape == (9, 5, 4, 1)
    np.testing.assert_allclose(found, tf.nest.flatten(expected)[0], rtol=0, atol=1e-5)


def test_groups_and_arrays_in_their_own_layout():
    images = noise(4, 3, 8, 9)
    norm = imagenorm.fit(
        [{"image": images, "site": np.array([1, 1, 2, 2])}], {"image": Normalize(by="site", layout="CHW")}
    )
    prepare, second = imagenorm.preprocessor(norm), images[2:].astype(float)
    expected = (second[0] - second.mean((0, 2, 3))[:, None, None]) / second.std((0, 2, 3))[:, None, None]
    np.testing.assert_allclose(prepare(images[2], site=2), expected, rtol=0, atol=1e-5)
    with pytest.raises(ImagenormError, match="as site="):
        prepare(images[2])


def test_a_recipe_and_bad_input(tmp_path):
    put(
        tmp_path / "model/config.json",
        json.dumps({"input_size": [3, 32, 32], "crop_pct": 0.9, "mean": [0.5], "std": [0.5]}),
    )
    prepare = imagenorm.preprocessor(tmp_path / "model")
    expected, _ = graph_gives(FILES["jpeg"], *imagenorm.pretrained(tmp_path / "model"))
    np.testing.assert_allclose(prepare(FILES["jpeg"]), expected, rtol=0, atol=1e-5)
    for value, message in (
        (tmp_path / "absent.jpg", "absent.jpg: there is no such file"),
        (put(tmp_path / "cut.jpg", FILES["jpeg"][:3000]), "cut.jpg: .*(damaged|truncated)"),
        (b"<html>", "An image cannot be read"),
        (PHOTO / 255, "float64 values do not fit uint8"),
        (PHOTO.transpose(2, 0, 1), "211 channels"),
        (PHOTO[:0], "has no pixels"),
        (io.BytesIO(), "it is a BytesIO"),
    ):
        with pytest.raises(ImagenormError, match=message):
            prepare(value)
    for source, message in ((tmp_path, "holds no preprocessing"), (tmp_path / "typo", "no such file or folder")):
        with pytest.raises(ImagenormError, match=message):
            imagenorm.preprocessor(source)
    with pytest.raises(ImagenormError, match="The units differ"):
        imagenorm.preprocessor(imagenorm.fit(PHOTO / 255))(PHOTO)


@pytest.mark.heavy
def test_a_pytorch_loader_with_workers(run, photos, tmp_path):
    code = """if True:
        import sys, imagenorm, numpy, torch, torchvision
        prepare = imagenorm.preprocessor(sys.argv[1], channels_first=True)
        folder = torchvision.datasets.ImageFolder(sys.argv[2], loader=prepare)
        by_pillow = torchvision.datasets.ImageFolder(sys.argv[2], transform=prepare)
        batches = [
            next(iter(torch.utils.data.DataLoader(data, 24, num_workers=1, multiprocessing_context="spawn")))[0].numpy()
            for data in (folder, by_pillow)
        ]
        assert "tensorflow" not in sys.modules
        numpy.save(sys.argv[3], batches)
    """
    python(code, run, photos / "val", tmp_path / "found.npy")
    serve = tf.saved_model.load(newest_model(run)).signatures["preprocess"]
    expected = serve(tf.constant([path.read_bytes() for path in sorted(photos.glob("val/*/*"))]))["image"]
    np.testing.assert_allclose(np.moveaxis(np.load(tmp_path / "found.npy"), 2, -1), [expected] * 2, rtol=0, atol=1e-5)
