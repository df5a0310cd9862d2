"""Manifests and configs, as typed or saved by people."""

import json

import numpy as np
import pytest

from helpers import ROOT, assert_describes, cli, image_stats, noise, put, refusal
from imagenorm import ImagenormError
from imagenorm.config import Data, load_config
from imagenorm.resolve import resolve
from miniatures import readings, stored

IMAGES = noise(3, 6, 8, 3)
ROWS = [("img/a.png", "no"), ("img/b é.png", "007"), ("img/c.png", "1.0")]
CLEAN = "path,label\n" + "".join(f"{path},{label}\n" for path, label in ROWS)
MANIFESTS = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.tsv": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "title.csv": "Our images, March\n\n" + CLEAN,
    "empty rows.csv": CLEAN.replace("\n", "\n,\n\n"),
    "header.csv": CLEAN.replace("path,label", " File Name , LABEL "),
    "backslashes.csv": CLEAN.replace("/", "\\"),
    "no header.csv": CLEAN.partition("\n")[2],
    "lines.jsonl": "".join(json.dumps({"image": path, "label": label}) + "\n" for path, label in ROWS),
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_reads_as_the_clean_one(name, tmp_path):
    for (path, _), image in zip(ROWS, IMAGES, strict=True):
        put(tmp_path / path, image)
    manifest = put(tmp_path / name, MANIFESTS[name])
    assert_describes(image_stats(manifest), IMAGES)
    (chunk,) = resolve(Data(data=manifest)).catalog.chunks
    assert sorted((row.source, row.label) for row in chunk.entries) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("latin-1"), "line 3: is neither UTF-8 nor UTF-16"),
        ("id,kind\n1,cat\n", "no header names a column of files"),
        ("path,label\n", "lists no images"),
        ("path,label\na.png,cat,dog\n", "line 2: has 3 cells"),
        ('path,label\na.png,"cat\nb.png,dog\n', "a quote"),
        ("path,split\na.png,trian\n", "Did you mean 'train'"),
        ("path,label\nmissing.png,cat\n", "missing.png: it cannot be read"),
    ],
)
def test_a_faulty_manifest_names_the_cause(content, message, tmp_path):
    assert message in refusal("stats", put(tmp_path / "list.csv", content))


def test_a_json_array_is_told_from_json_lines(tmp_path):
    assert "line 1: is not a JSON object" in refusal("stats", put(tmp_path / "list.jsonl", '[{"path": "a.png"}]'))


CONFIG = "data: my data/007\nlabel: no\nimage:\n  size: 32x48\ntrain: {epochs: 3, learning_rate: 1e-3}\n"


@pytest.mark.parametrize(
    "content",
    [
        CONFIG,
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("/", "\\"),
    ],
    ids=["clean", "bom", "utf-16", "crlf", "backslashes"],
)
def test_a_config_reads_as_the_clean_one(content, tmp_path):
    config = load_config(put(tmp_path / "config.yaml", content))
    assert (config.data, config.label) == (str(tmp_path / "my data" / "007"), "no")
    assert (config.image.size, config.train.learning_rate) == ((32, 48), 0.001)


BOMB = "data: x\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else 'x'] * 9)}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("data: x\nnormalise: {}", "'normalise'. Did you mean 'normalize'"),
        ("data: x\ntrain: {epocs: 3}", "train: unknown key 'epocs'. Did you mean 'epochs'"),
        ("data: x\nimage: {size: big}", "image: size: "),
        ("data: x\ndata: y", "line 2: this key is given twice"),
        ("data: x\nimage:\n\tsize: 3", "line 3: is not valid YAML"),
        ("data: x\nnormalize: {over: batch}", "cannot be served"),
        ("image: {size: 3}", "'data' is missing"),
        ("", "at least `data"),
        ("data: " + "[" * 5000, "nested over the limit"),
        ("data: x\n#" + "x" * 2**20, "over the limit of 1,048,576 bytes"),
        (BOMB, "aliases"),
    ],
    ids=lambda value: value[:24],
)
def test_a_faulty_config_names_the_cause(content, message, tmp_path):
    assert message in refusal("run", put(tmp_path / "config.yaml", content), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_limit_on_a_config_can_be_set(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGENORM_MAX_CONFIG_BYTES", "10")
    with pytest.raises(ImagenormError, match="limit of 10 bytes"):
        load_config(put(tmp_path / "config.yaml", CONFIG))


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_every_example_config_loads(path):
    assert load_config(path).data


def test_init_writes_a_config_for_what_it_finds(photos, tmp_path):
    assert cli("init", photos, "--out", tmp_path / "a.yaml").returncode == 0
    config = load_config(tmp_path / "a.yaml")
    assert (config.data, config.image.size, config.image.channels, config.target) == (
        str(photos),
        (224, 224),
        3,
        "label",
    )
    assert "exists already" in refusal("init", photos, "--out", tmp_path / "a.yaml")


@pytest.mark.parametrize("more", ["", "label", "mask"])
def test_columns_of_paths_ask_whether_they_are_channels(more, tmp_path):
    rows = [f"red,nir,{more}".strip(",")]
    for index in range(4):
        for name, value in {"red": 100, "nir": 900, "mask": index % 2}.items():
            name = f"{name}{index}.tif"
            put(tmp_path / name, stored(name, np.full((4, 4), value, np.uint16 if value > 1 else np.uint8)))
        last = {"": "", "label": f",{index % 2}", "mask": f",mask{index}.tif"}[more]
        rows.append(f"red{index}.tif,nir{index}.tif{last}")
    options = readings(refusal("stats", put(tmp_path / "list.csv", "\n".join(rows))))
    configs = [put(tmp_path / f"{at}.yaml", f"data: list.csv\n{lines}") for at, lines in enumerate(options)]
    assert [image_stats(config)["mean"] for config in configs[:3]] == [[100, 900], [100], [900]]
    task = json.loads(cli("inspect", configs[0], "--json").stdout)["task"]
    assert task == {"": "image_to_image", "label": "classify", "mask": "segment"}[more]
    backwards = put(tmp_path / "c.yaml", "data: list.csv\nfeatures: {image: {channels: [NIR, red]}}")
    assert image_stats(backwards)["mean"] == [900, 100]
    assert "Did you mean 'nir'" in refusal("stats", put(backwards, backwards.read_text().replace("NIR", "nri")))


def test_the_one_column_of_files_may_have_any_name(tmp_path):
    for (path, _), image in zip(ROWS, IMAGES, strict=True):
        put(tmp_path / path, image)
    assert_describes(image_stats(put(tmp_path / "list.csv", CLEAN.replace("path", "radiograph"))), IMAGES)
