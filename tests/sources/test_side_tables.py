"""Tables beside the images, as Hugging Face, Kaggle and the authors of data sets publish them."""

import collections
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from helpers import cli, image_stats, put, refusal
from imagenorm import ImagenormError
from imagenorm.config import Config, load_config
from imagenorm.predict.prediction_files import TABLES
from imagenorm.resolve import resolve
from miniatures import mask, picture, readings, stored
from trees import build, counts, understood

BREEDS = {"a1": "pug", "b2": "collie", "c3": "pug", "d4": "collie"}
FLAT = "{a1,b2,c3,d4}.png"


def table(header="id,breed", row="{},{}", cells=BREEDS):
    return "".join(f"{line}\n" for line in [*filter(None, [header]), *(row.format(*item) for item in cells.items())])


def labels_of(source, **keys):
    """The label of each example in a run, by its file's stem."""
    config = load_config(source) if str(source).endswith(".yaml") else Config(data=source, **keys)
    examples = resolve(config).for_training().catalog.outline()
    return {example.source.rpartition("/")[2].partition(".")[0]: example.label for example in examples}


def inspected(source):
    done = cli("inspect", source, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def answers(folder, message):
    """Asserts that a run stops while `stats` does not, and returns a config for each reading that it offers."""
    assert image_stats(folder)["images"]
    with pytest.raises(ImagenormError, match=message) as error:
        resolve(Config(data=folder)).for_training()
    options = enumerate(readings(str(error.value)))
    return [put(folder.parent / f"{at}.yaml", f"data: {folder.name}\n{lines}") for at, lines in options]


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


SPELLINGS = {
    "metadata.csv": table("file_name,label", "images/{}.png,{}"),
    "metadata.jsonl": table("", '{{"file_name": "images/{}.png", "label": "{}"}}'),
    "ids.jsonl": table("", '{{"id": "{}", "breed": "{}"}}'),
    "labels.csv": table(),
    "images/labels.csv": table(row="{}.png,{}"),
    "annotations/any name.tsv": table("Specimen\tBreed", "{}\t{}"),
    "last.csv": table("breed,photo", "{1},{0}.png"),
    "absolute.csv": table(row="/kaggle/input/dogs/images/{}.png,{}"),
    "windows.csv": table("id;breed", ".\\images\\{}.png;{}\r").encode("utf-16"),
    "converted.csv": table(row="{}.jpg,{}"),
    "title.csv": "Our dogs, in March\n\n" + table(),
    "pandas.csv": table(",id,breed", "0,{},{}"),
    "no header.txt": table("", "images/{}.png {}"),
    "no header.csv": table(""),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_table_joins_by_path_name_or_stem(name, data):
    put(build(data, f"images/{FLAT}") / name, SPELLINGS[name])
    assert labels_of(data) == BREEDS
    found = inspected(data)
    assert (found["task"], found["files"]["used"], found["warnings"]) == ("classify", 5, [])
    if not name.startswith(("annotations", "no header.txt")):
        assert labels_of(data / name) == BREEDS


def test_in_archives_beside_archives_in_a_store_and_with_a_template(data, tmp_path):
    put(build(data, f"images/{FLAT}") / "labels.csv", table())
    for path in (path for path in data.rglob("*") if path.is_file()):
        tf.io.write_file(f"ram://{tmp_path.name}/{path.relative_to(data)}", path.read_bytes())
    put(tmp_path / "beside" / "labels.csv", table())
    shutil.make_archive(tmp_path / "beside" / "images", "zip", data / "images")
    archives = [shutil.make_archive(tmp_path / "all", kind, data) for kind in ("zip", "gztar")]
    for source in (*archives, tmp_path / "beside", f"ram://{tmp_path.name}", data / "images" / ".." / "{**}/{id}.png"):
        assert labels_of(source) == BREEDS
        assert "labels.csv" in understood(source).accounts().used[-1]


def test_a_file_for_each_channel_joins_by_its_id(data):
    for name in (f"train/{key}_w{number}.tif" for key in BREEDS for number in (1, 2)):
        put(data / name, stored(name, np.full((4, 4), 100 if "w1" in name else 900, np.uint16)))
    put(data / "train.csv", table())
    features = {"image": {"source": "train/{id}_{channel}.tif", "channels": ["w1", "w2"]}}
    expected = {f"{key}_w1": breed for key, breed in BREEDS.items()}
    for source in (data, data / "train.csv"):
        assert labels_of(source) == labels_of(source, features=features) == expected
        assert image_stats(source)["mean"] == [100, 900]


def test_hugging_face_has_a_table_in_each_split(data):
    build(data, "{train,validation}/{0,1,2}.png")
    for split, cells in {"train": "aab", "validation": "bbb"}.items():
        put(data / split / "metadata.csv", table("file_name,label,site", "{}.png,{},x", dict(enumerate(cells))))
    assert counts(understood(data)) == {("train", "a"): 2, ("train", "b"): 1, ("eval", "b"): 3}
    assert inspected(data)["unused_columns"] == ["site"]


@pytest.mark.parametrize("filler", ["sample_submission.csv", "example.csv"])
@pytest.mark.parametrize("images", [["train/{1,2,3,4}.png", "test/{1,2}.png"], ["images/{1,2,3,4,5,6}.png"]])
@pytest.mark.parametrize("has_test_table", [False, True])
def test_kaggle(images, filler, has_test_table, data):
    test_ids = "12" if len(images) > 1 else "56"
    put(build(data, *images) / "train.csv", table("id,has_cactus", cells=dict(zip("1234", "0111", strict=True))))
    put(data / filler, table("id,has_cactus", cells=dict.fromkeys(test_ids, 0)))
    if has_test_table:
        put(data / "test.csv", "\n".join(["id", *test_ids]))
    found = counts(understood(data))
    assert (found["train", "0"], found["train", "1"], found["test", None] + found[None, None]) == (1, 3, 2)
    assert image_stats(data)["images"] == 4
    assert inspected(data)["classes"] == inspected(data / "train.csv")["classes"] == {"0": 1, "1": 3}
    assert cli("init", data, "--out", data.parent / "c.yaml").returncode == 0
    assert inspected(data.parent / "c.yaml")["classes"] == {"0": 1, "1": 3}


@pytest.mark.parametrize(
    "tables",
    [
        {"m.csv": "id,split\na1,train\nb2,Train\nc3,train\nd4,test"},
        {"m.csv": "id,is_train\na1,1\nb2,1\nc3,1\nd4,0"},
        {"m.txt": "a1.png train\nb2.png train\nc3.png train\nd4.png test"},
        {"train_list.txt": "a1.png\nb2.png\nc3.png", "test_list.txt": "d4.png"},
        {"labels.csv": table(), "test.csv": "id\nd4"},
    ],
)
@pytest.mark.parametrize("folder", ["images", "train"])
def test_tables_give_splits(tables, folder, data):
    build(data, f"{folder}/{FLAT}", *["val/e5.png"] * (folder == "train"))
    for name, text in tables.items():
        put(data / name, text)
    splits = {example.source[-6:-4]: example.split for example in understood(data).outline()}
    assert [splits[key] for key in BREEDS] == ["train", "train", "train", "test"]
    assert image_stats(data)["images"] == 3


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"m.csv": "id,partition\na1,0\nb2,0\nc3,1\nd4,2"}, "holds '0', '1', '2', which names no split"),
        ({"list_eval_partition.txt": "a1.png 0\nb2.png 0\nc3.png 1\nd4.png 2"}, "which names no split"),
        ({"train.csv": table(), "val.csv": "id\nd4"}, "d4.png is in train by train.csv, and in eval by val.csv"),
        ({"train.csv": table() + "a1,pug,3"}, "line 6: has 3 cells"),
    ],
)
def test_splits_in_doubt_stop(tables, message, data):
    for name, text in tables.items():
        put(build(data, FLAT) / name, text)
    assert message in refusal("stats", data)
    assert image_stats(data, "--split", "all")["images"] == 4
    assert image_stats(put(data.parent / "c.yaml", "data: data\nsplits: {train: .}"))["images"] == 4


def test_the_values_of_a_split_column_are_named_with_the_table_as_the_source(data):
    put(build(data, FLAT) / "m.csv", "id,partition\na1,0\nb2,0\nc3,1\nd4,2")
    found = counts(understood(data / "m.csv", splits={"train": ["0"], "eval": ["1"]}))
    assert found == {("train", None): 2, ("eval", None): 1, (None, None): 1}


def test_rows_without_an_image_and_images_without_a_row(data):
    put(build(data, FLAT, "e5.png") / "labels.csv", table(cells={"z9": "pug", **BREEDS}))
    assert labels_of(data) == {**BREEDS, "e5": None}
    assert image_stats(data)["images"] == 5
    warnings = " ".join(inspected(data)["warnings"])
    assert "1 row without an image (z9)" in warnings and "(e5.png), since it has no label" in warnings
    assert "labels.csv, line 2: no one image is called 'z9'" in refusal("stats", data / "labels.csv")
    assert image_stats(data / "labels.csv", "--skip-bad")["images"] == 4


def test_an_accent_is_one_letter_however_it_is_encoded(data):
    put(build(data, "{caf\xe9,b,c}.png") / "m.csv", "id,label\ncafe\u0301,pur\xe9e\nb,pure\u0301e\nc,soup")
    assert labels_of(data) == {"caf\xe9": "pur\xe9e", "b": "pur\xe9e", "c": "soup"}


def test_a_few_images_of_a_long_table(data):
    absent = {f"x{number}": "pug" for number in range(20_000)}
    put(build(data, FLAT) / "labels.csv", table(cells=absent | BREEDS))
    assert labels_of(data) == BREEDS


@pytest.mark.parametrize(
    ("images", "cells", "expected"),
    [
        ("{007,7,08}", {"007": "a", "7": "b", "08": "a"}, {"007": "a", "7": "b", "08": "a"}),
        ("{007,008,010}", {"7": "a", "8.0": "b", "10": "a"}, {"007": "a", "008": "b", "010": "a"}),
        ("{007,008,010}", {"7": "b", "007": "a", "008": "b", "010": "a"}, {"007": "a", "008": "b", "010": "a"}),
    ],
)
def test_ids_are_text_unless_a_spreadsheet_took_their_zeros(images, cells, expected, data):
    put(build(data, f"{images}.png") / "labels.csv", table(cells=cells))
    assert labels_of(data) == expected


def test_several_rows_for_an_image(data):
    boxes = table("id,class,x", "{},{},1") + table("", "{},{},2")
    put(build(data, FLAT) / "boxes.csv", boxes)
    assert labels_of(data) == BREEDS
    assert image_stats(data)["images"] == image_stats(data / "boxes.csv")["images"] == 4
    put(data / "boxes.csv", boxes + "a1,collie,3")
    several, _ = answers(data, "the rows of a1.png in boxes.csv differ in class")
    assert (inspected(several)["task"], inspected(several)["classes"]) == ("multilabel", {"collie": 3, "pug": 2})


def test_two_tables_that_both_fit(data):
    put(build(data, FLAT) / "labels.csv", table("id,label"))
    put(data / "copy.csv", table("id,label,site", "{},{},x"))
    assert (labels_of(data), inspected(data)["unused_columns"]) == (BREEDS, ["site"])
    put(data / "copy.csv", table("id,label", cells=BREEDS | {"a1": "collie"}))
    copy, original, neither = answers(data, "copy.csv and labels.csv give a1.png different values of label")
    assert (labels_of(copy), labels_of(original)) == (BREEDS | {"a1": "collie"}, BREEDS)
    assert inspected(neither)["task"] == "image_to_image"


def test_the_label_is_named_or_asked_for(data):
    put(build(data, FLAT) / "m.csv", "id,Coat Colour,age\na1,red,1.5\nb2,grey,2.5\nc3,red,7.1\nd4,red,3.3")
    colour, age, neither = answers(data, "no column of m.csv is surely the label")
    assert [inspected(config)["task"] for config in (colour, age, neither)] == ["classify", "regress", "image_to_image"]
    assert labels_of(data, target="coat_colour") == {"a1": "red", "b2": "grey", "c3": "red", "d4": "red"}
    with pytest.raises(ImagenormError, match=r"no column 'agee' for the label\. Did you mean 'age'"):
        labels_of(data, label="agee")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", table()),
        ("labels.csv", "id,label\na1,0\nb2,1\nc3,0\nd4,1"),
        ("credits.csv", "id,photographer\na1,Ann\nb2,Ann\nc3,Bo\nd4,Bo"),
        ("test_errors.csv", "id,loss\na1,0.3\nb2,0.1"),
    ],
)
def test_class_folders_stay_the_classes(name, text, data):
    put(build(data, "pug/{a1,c3}.png", "collie/{b2,d4}.png") / name, text)
    assert (labels_of(data), understood(data).splits) == (BREEDS, {None})


@pytest.mark.parametrize("header", ["id,label", "id,breed"])
@pytest.mark.parametrize("folders", [("pug", "collie", "collie", "collie"), ("collie", "pug") * 2, "xxyy"])
def test_folders_that_disagree_with_the_table_ask(folders, header, data):
    by_folder = dict(zip(BREEDS, folders, strict=True))
    put(build(data, *(f"{folder}/{key}.png" for key, folder in by_folder.items())) / "labels.csv", table(header))
    assert not understood(data).has_labels
    *labelled, _ = answers(data, "by its folder, but .* by the column")
    assert list(map(labels_of, labelled)) == [by_folder, BREEDS]
    assert labels_of(data / "labels.csv") == BREEDS
    assert labels_of(data / "{label}/{id}.png") == by_folder


def test_masks_stay_the_target(data):
    for key in BREEDS:
        put(data / "images" / f"{key}.png", picture(100)(key))
        put(data / "masks" / f"{key}.png", mask(1)(key))
    put(data / "metadata.csv", table())
    assert (inspected(data)["task"], inspected(data)["unused_columns"]) == ("segment", ["breed"])
    assert inspected(data / "metadata.csv")["task"] == "segment"
    assert labels_of(data, label="breed") == BREEDS


@pytest.mark.parametrize("extension", [".csv", ".jsonl"])
def test_predictions_are_never_labels(extension, data):
    with (build(data, FLAT) / f"p{extension}").open("w") as stream:
        predictions = TABLES[extension](stream, ["collie", "pug"])
        for key, breed in BREEDS.items():
            predictions.add(f"{key}.png", {"label": breed, "probabilities": np.float32([0.25, 0.75])})
    assert (inspected(data)["task"], inspected(data)["files"]["used"]) == ("image_to_image", 4)
    assert "no " in refusal("stats", data / f"p{extension}")
    put(data / "labels.csv", table("source,id,label", "web,{},{}"))
    assert labels_of(data) == BREEDS


def test_an_edit_changes_the_fingerprint_and_no_output_replaces_the_table(data):
    path = put(build(data, FLAT) / "labels.csv", table())
    before = understood(data).fingerprint
    assert understood(data).fingerprint == before
    put(path, text := table(cells=BREEDS | {"a1": "collie"}))
    assert understood(data).fingerprint != before
    (link := data.parent / "out.json").hardlink_to(path)
    for out in (path, link):
        refusal("stats", data, "--out", out)
    assert path.read_text() == text


@pytest.mark.parametrize(
    "content",
    [
        "epoch,loss\n0,0.9\n1,0.5\n2,0.5\n3,0.1",
        "id,name\n0,cat\n1,dog",
        "id,split\nx,7\ny,8",
        'id,a,a\n"x,1\n2,3,4,5,6',
        "id,größe\nx,1".encode("latin-1"),
        bytes(range(256)),
        '{"id": [',
        "",
    ],
)
@pytest.mark.parametrize("name", ["other.csv", "other.jsonl", "other.txt", "other.parquet"])
def test_a_table_about_something_else_stops_neither_stats_nor_a_classifier(name, content, data):
    put(build(data, "flat/{0,1,2,3,4,5}.png") / "flat" / name, content)
    put(build(data, "sorted/a/{0,1,2}.png", "sorted/b/{3,4,5}.png") / "sorted" / name, content)
    assert image_stats(data / "flat")["images"] == 6
    assert counts(understood(data / "flat")) == {(None, None): 6}
    assert (inspected(data / "sorted")["classes"], inspected(data / "sorted")["unused_columns"]) == (
        {"a": 3, "b": 3},
        [],
    )


def test_a_table_that_does_not_join_is_no_reason_for_an_autoencoder(data):
    put(build(data, FLAT) / "README.txt", "The best of them is a1.png\nAsk us for more.\nThank you.")
    assert inspected(data)["task"] == "image_to_image"
    put(data / "labels.csv", table(row="dog-{},{}"))
    (autoencoder,) = answers(data, "labels.csv is unused, since it has no column of the images' paths")
    assert inspected(data)["task"] is None and inspected(autoencoder)["task"] == "image_to_image"


def test_an_inferred_column_of_folders_may_be_the_label(data):
    for name in (f"plate{plate}/{well}_w{w}.tif" for plate in (1, 2) for well in ("A1", "B2") for w in (1, 2)):
        put(data / name, stored(name, np.full((4, 4), 100 if "w1" in name else 900, np.uint16)))
    folder, _ = answers(data, "the column folder may hold one")
    assert inspected(folder)["classes"] == {"plate1": 2, "plate2": 2}
    features = {"image": {"source": "{folder}/{id}_{channel}.tif", "channels": ["w1", "w2"]}}
    assert resolve(Config(data=data, features=features)).for_training().objective.task == "image_to_image"


@pytest.mark.parametrize("packing", [None, "zip"])
def test_tiny_imagenet(packing, data):
    build(data, "val/images/val_{0,1,2}.JPEG", "test/images/test_{0,1}.JPEG")
    for name in ("n01", "n02"):
        build(data, f"train/{name}/images/{name}_{{0,1}}.JPEG")
        put(data / "train" / name / f"{name}_boxes.txt", f"{name}_0.JPEG\t0\t10\t63\t58\n{name}_1.JPEG\t0\t0\t5\t9\n")
    put(data / "wnids.txt", "n01\nn02\n")
    put(data / "words.txt", "n01\tgoldfish, Carassius auratus\nn02\tnewt\n")
    rows = table("", "val_{}.JPEG\t{}\t0\t32\t44\t62", dict(enumerate(["n02", "n01", "n02"])))
    put(data / "val" / "val_annotations.txt", rows)
    source = shutil.make_archive(data, packing, data) if packing else data
    training = {("train", "n01"): 2, ("train", "n02"): 2}
    assert counts(understood(source)) == training | {("eval", "n01"): 1, ("eval", "n02"): 2, ("test", None): 2}
    assert labels_of(source)["val_1"] == "n01"


@pytest.mark.parametrize("packing", [None, "gztar"])
@pytest.mark.parametrize("key", ["{}", "0000-{}-ab"], ids=["CUB", "NABirds"])
def test_a_list_of_images_with_a_list_of_training_flags(key, packing, data):
    names = [f"{folder}/{folder[4:]}_{number}.jpg" for folder in ("001.Auk", "002.Jay") for number in range(3)]
    build(data, *(f"images/{name}" for name in names))
    lists = {
        "images": names,
        "train_test_split": "011101",
        "image_class_labels": "111222",
        "bounding_boxes": ["1.0 2.0 3.0 4.0"] * 6,
        "classes": ["001.Auk", "002.Jay"],
    }
    for name, cells in lists.items():
        put(data / f"{name}.txt", table("", f"{key} {{}}", dict(enumerate(cells, 1))))
    catalog = understood(shutil.make_archive(data, packing, data) if packing else data)
    by_split = collections.defaultdict(set)
    for example in catalog.outline():
        by_split[example.split].add((example.label, example.source[-9:-4]))
    assert (by_split["test"], len(by_split["train"])) == ({("001.Auk", "Auk_0"), ("002.Jay", "Jay_1")}, 4)
    assert (catalog.warnings, catalog.listing.columns) == ([], [])


def test_a_column_of_measurements_is_regressed_without_the_test_images(data):
    put(build(data, f"train/{FLAT}", "test/e5.png") / "train.csv", "id,age\na1,1.5\nb2,2.5\nc3,7.1\nd4,3.3")
    found = inspected(data)
    assert (found["task"], found["target"], sum(found["splits"].values())) == ("regress", "age", 4)


def test_lists_of_names_and_numbers_give_splits_and_labels_once(data):
    build(data, FLAT)
    put(data / "train.txt", "a1.png 0\nb2.png 1\nc3.png 0")
    put(data / "val.txt", "d4.png 1")
    for split in ("train", "val"):  # As Pascal VOC has for each class.
        put(data / "Main" / f"cat_{split}.txt", "a1 -1\nb2 -1\nd4 1")
    assert counts(understood(data)) == {("train", "0"): 2, ("train", "1"): 1, ("eval", "1"): 1}
    assert understood(data).warnings == []
