"""No command loses a file by writing its output, and no output counts as data later."""

import json
import os
import random
import shutil
import stat
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import IS_LINUX_ARM, cli, contents, image_stats, needs_tfx, noise, put, refusal
from imagenorm import Image, ImagenormError, Normalize

pytestmark = pytest.mark.usefixtures("unoptimized")
IMAGES = noise(6, 4, 4, 3)


@pytest.fixture(scope="module")
def template(made_once):
    def make(folder):
        for index, image in enumerate(IMAGES):
            put(folder / "photos" / "ab"[index % 2] / f"{index}.png", image)
        np.save(folder / "stack.npy", IMAGES)
        put(
            folder / "labels.csv", "path,label\n" + "".join(f"photos/{'ab'[i % 2]}/{i}.png,{i % 2}\n" for i in range(6))
        )
        put(folder / "config.yaml", "data: labels.csv\nout: out\n")
        put(folder / "recipe.json", json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "do_resize": False}))
        put(folder / "pretrained.yaml", "data: photos\npretrained: recipe.json\n")
        imagenorm.statistics(IMAGES).save(folder / "saved.json")
        norm = imagenorm.fit(IMAGES)
        norm.save(folder / "norm.json")
        for name, function, options in (
            ("classifier", lambda x: x[:, 0, 0, :2], {"classes": ["a", "b"]}),
            ("painter", lambda x: x, {}),
        ):
            imagenorm.export_model(tf.function(function), norm, folder / name, image=Image(size=4), **options)

    return made_once("outputs", make)


@pytest.fixture
def here(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "here"))
    return Path.cwd()


def linked(make):
    def spell(path):
        name = f"../link-{len(os.listdir('..'))}{Path(path).suffix}"
        make(os.path.abspath(path), name)
        return name

    return spell


def through_a_linked_folder(path):
    return f"{linked(os.symlink)('.')}/{path}"


SPELLINGS = [
    str,
    os.path.abspath,
    lambda path: f"./photos/../{path}",
    lambda path: f"file://{os.path.abspath(path)}",
    linked(os.symlink),
    linked(os.link),
    through_a_linked_folder,
]
PHOTO, DESCRIPTION = "photos/a/0.png", "classifier/1/assets.extra/imagenorm.json"
# Each command, up to the flag that names its output, with the files that it reads.
WRITERS = [
    ("stats photos stack.npy saved.json --out", [PHOTO, "stack.npy", "saved.json"]),
    ("stats config.yaml --out", ["config.yaml", "labels.csv", PHOTO]),
    ("stats pretrained.yaml --out", ["pretrained.yaml", "recipe.json"]),
    ("stats labels.csv stack.npy --report", ["labels.csv", "stack.npy", PHOTO]),
    ("report saved.json --out", ["saved.json"]),
    ("export saved.json --to torchvision --out", ["saved.json"]),
    ("export norm.json --to keras --out", ["norm.json"]),
    ("export classifier/1 --to huggingface --out", [DESCRIPTION, "classifier/1/assets.extra/normalizer.json"]),
    ("export pretrained.yaml --to huggingface --out", ["recipe.json", "pretrained.yaml", PHOTO]),
    ("init labels.csv --out", ["labels.csv", PHOTO]),
    ("predict classifier labels.csv --out", ["labels.csv", PHOTO, DESCRIPTION]),
    ("predict classifier config.yaml --out", ["config.yaml", "labels.csv"]),
    ("predict painter config.yaml --out", ["labels.csv", PHOTO, "painter/1/saved_model.pb"]),
    *[("compile config.yaml --image image:1 --out", ["config.yaml", "labels.csv", PHOTO])] * (not IS_LINUX_ARM),
    *[("run config.yaml --out", ["config.yaml", "labels.csv", PHOTO])] * (not IS_LINUX_ARM),
]


@pytest.mark.parametrize(("line", "inputs"), WRITERS, ids=[line for line, _ in WRITERS])
def test_no_output_replaces_an_input_however_it_is_spelled(line, inputs, here):
    before, chance = contents(here), random.Random(line)
    for path in inputs:
        for spell in [str, *chance.sample(SPELLINGS[1:], 3)]:
            output = spell(path)
            done = cli(*line.split(), output)
            assert done.returncode == 2 and "Traceback" not in done.stderr, (output, done.stderr)
            assert contents(here) == before, output
    if not line.startswith("run"):  # The pipeline's tests show that.
        done = cli(*line.split(), "../new.yaml" if line.startswith("compile") else "../new")
        assert done.returncode == 0, done.stderr


def test_a_source_that_is_mistaken_for_the_reports_name_is_whole(here):
    shutil.copy("stack.npy", "other.npy")
    before = contents(here)
    for name in ("other.npy", "labels.csv", "photos", "new.png"):
        assert name in refusal("stats", "--report", name, "stack.npy")
    assert "named for two" in refusal("stats", "stack.npy", "--out", "both", "--report", "both")
    assert contents(here) == before


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("stats stack.npy --report", "report.html"),
        ("report saved.json", "report.html"),
        ("export norm.json --to torchvision", "export/torchvision.json"),
        ("export norm.json --to huggingface", "export/preprocessor_config.json"),
        ("export norm.json --to keras", "export/normalize.keras"),
        ("export norm.json --to tflite", "export/normalize.tflite"),
        pytest.param("compile config.yaml --image image:1", "pipeline.yaml", marks=needs_tfx),
    ],
)
def test_a_default_name_replaces_only_our_own_earlier_result(line, name, here):
    mine = put(here / name, '{"mean": "mine"}')
    assert "is kept" in refusal(*line.split()) and mine.read_text() == '{"mean": "mine"}'
    mine.unlink()
    for _ in range(2):
        done = cli(*line.split())
        assert done.returncode == 0, done.stderr


def test_python_keeps_other_files_too(here):
    before, norm = contents(here), imagenorm.fit(IMAGES)
    for save in (norm.save, norm.statistics.save):
        with pytest.raises(ImagenormError, match="is kept"):
            save("stack.npy")
    assert contents(here) == before
    put(here / "photos" / "normalizer.json", "mine")
    with pytest.raises(ImagenormError, match="is kept"):
        norm.save("photos")
    norm.save("norm.json")


def test_links_devices_and_modes_stay_what_they_are(here):
    private = put(here / "elsewhere" / "private.json", "earlier")
    private.chmod(0o600)
    os.symlink(private, "link.json")
    np.save("large.npy", noise(3, 40, 40, 3))
    assert cli("stats", "large.npy", "--per", "pixel", "--out", "link.json").returncode == 0
    assert os.path.islink("link.json") and image_stats("link.json") == image_stats(private)
    assert {stat.S_IMODE(path.stat().st_mode) for path in private.parent.iterdir()} == {0o600}

    os.mkfifo("pipe")
    for line, start in (("stats large.npy --per pixel", "{"), ("predict classifier photos", "source,label")):
        read = []
        reader = threading.Thread(target=lambda read=read: read.append(Path("pipe").read_text()), daemon=True)
        reader.start()
        assert cli(*line.split(), "--out", "pipe").returncode == 0
        reader.join(60)
        assert read[0].startswith(start) and '"arrays"' not in read[0] and stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_standard_output_is_appended_to_even_if_it_is_a_file(here):
    with put(here / "log", "earlier\n").open("a") as log:
        done = cli("predict", "classifier", "photos", "--out", f"/dev/fd/{log.fileno()}")
    assert done.returncode == 0 and (here / "log").read_text().startswith("earlier\nsource,label")


def test_another_file_among_the_data_is_kept_however_the_data_is_named(here):
    mine = put(here / "photos" / "annotations.json", "{}")
    for source in ("photos", "photos/*/*.png", put(here / "a.yaml", "data: photos")):
        assert "is kept" in refusal("stats", source, "--out", mine) and mine.read_text() == "{}"
    assert cli("predict", "classifier", "stack.npy", "--out", "photos").returncode == 0  # A table may join others.


def test_predicted_images_never_go_into_a_source_or_among_other_files(here):
    before = contents(here)
    for source, out in (("photos", "photos.csv"), ("photos", "photos/new"), ("labels.csv", "photos"), ("photos", ".")):
        assert "new folder" in refusal("predict", "painter", source, "--out", out)
    assert contents(here) == before
    for _ in range(2):
        assert cli("predict", "painter", "photos", "--out", "results").returncode == 0
    assert "overlaps" in refusal("predict", "painter", "results/*/*.npy", "--out", "results")


@pytest.mark.parametrize("source", ["data", "data/**/*"])
def test_nothing_that_was_written_counts_as_data(source, here):
    for index, image in enumerate(noise(4, 40, 40, 3)):
        put(here / "data" / f"{index}.png", image)
    wanted = image_stats(source)
    norm = imagenorm.fit("data", Normalize(per="pixel"))
    norm.save("data")
    imagenorm.export_model(tf.function(lambda x: x), norm, "data/model", image=Image(size=40))
    for line in (
        "stats data --per pixel --out data/statistics.json --report data/report.html",
        "export norm.json --to keras --out data/a.keras",
        "export norm.json --to tflite --out data/a.tflite",
        "predict painter photos --out data/results",
    ):
        assert cli(*line.split()).returncode == 0
    put(here / "data" / ".imagenorm", "As after `run --out .`")
    put(here / "data" / "pipeline" / "Trainer" / "0.png", IMAGES[0])
    put(here / "config.yaml", f"data: '{source}'")
    assert image_stats("config.yaml") == wanted


@needs_tfx
def test_a_run_neither_hides_data_nor_replaces_a_file_that_was_put_in_its_folder(here):
    assert "holds some of the data" in refusal("run", "photos", "--out", "photos/a")
    put(here / "out" / ".imagenorm", "")
    put(here / "out" / "report.html", "mine")
    assert "report.html: exists" in refusal("run", "photos", "--out", "out")


def test_a_refused_export_leaves_no_stale_file(here):
    assert cli("export", "norm.json", "--to", "torchvision").returncode == 0
    assert "no feature" in refusal("export", "norm.json", "--to", "torchvision", "--feature", "imago")
    assert os.listdir("export") == ["torchvision.json"]
    imagenorm.fit(IMAGES, Normalize(clip=(1, 99))).save("norm.json")
    assert "Removed export/torchvision.json" in refusal("export", "norm.json", "--to", "torchvision")
    assert not os.listdir("export")


def test_exporting_a_source_warns_as_measuring_it_does(here):
    np.save("flat.npy", IMAGES * np.array([1, 1, 0], np.uint8))
    put(here / "photos" / "more.7z", "")
    assert "channel 2 is constant" in cli("export", "flat.npy", "--to", "torchvision").stderr
    assert "more.7z" in cli("export", "photos", "--to", "torchvision").stderr
