"""Path templates: what they match, how features join, and what inference makes of trees that they describe."""

import json
import random
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, image_stats, put, refusal, stats
from imagenorm import ImagenormError
from imagenorm.config import Config, Feature
from imagenorm.config.templates import Template
from miniatures import Miniature, mask, picture, readings, stored
from trees import build, counts, understood


@pytest.mark.parametrize(
    ("template", "path", "values"),
    [
        ("{a}/{b}.png", "x/y.z.png", {"a": "x", "b": "y.z"}),
        ("{a}.png", "x/y.png", None),
        ("{a}/{a}_1.png", "x/x_1.png", {"a": "x"}),
        ("{a}/{a}_1.png", "x/y_1.png", None),
        ("*[1]+(a).{e}", "*[1]+(a).tif", {"e": "tif"}),
        ("*.png", "a.png", None),
        ("{{{a}}}.png", "{x}.png", {"a": "x"}),
        ("{**}/{*}.png", "x/y/z.png", {"**": "x/y/"}),
        ("{**}/{*}.png", "z.png", {"**": ""}),
        ("{split}{label}/{*}", "ValidationA/1", {"split": "Validation", "label": "A"}),
        ("{label}{split}/{*}", "contesttraining/1", {"label": "contest", "split": "training"}),
        ("{split=val}/{größe}", "val/1", {"split": "val", "größe": "1"}),
        ("{split=val}/{*}", "train/1", None),
        ("./{a}.png", "x.png", {"a": "x"}),
        ("!{**}/{*}.png", "x/y.png", {"**": "x/"}),
    ],
)
def test_matching(template, path, values):
    assert Template(template).match(path) == values


def flat(root, **files):
    for name, value in files.items():
        put(root / name, stored(name, np.full((4, 4), value, np.uint8 if value < 256 else np.uint16)))
    return root


def config(root, **features):
    return put(root / "c.yaml", json.dumps({"data": "data", "features": features}))


def test_names_become_columns_labels_and_splits(tmp_path):
    data = flat(tmp_path / "data", **{f"{split}/{site}/{label}_{n}.png": 10 * n for split, site, label, n in
                [("TRAIN", "x", "a", 1), ("TRAIN", "x", "b", 2), ("TRAIN", "y", "a", 6), ("Val", "z", "b", 9)]})  # fmt: skip
    template = "{split}/{site}/{label}_{id}.png"
    catalog = understood(data, features={"image": {"source": template}})
    assert counts(catalog) == {("train", "a"): 2, ("train", "b"): 1, ("eval", "b"): 1}
    for source in (data / template, config(tmp_path, image={"source": template})):
        groups = image_stats(source, "--by", "site")["groups"]
        assert {name: group["mean"] for name, group in groups.items()} == {"x": [15], "y": [60]}
    assert image_stats(data, "--key", template)["mean"] == [30]
    assert imagenorm.statistics(Config(data=data, features={"image": Feature(source=template)})).mean == [30]
    assert imagenorm.dataset(data / template).class_names == ["a", "b"]
    assert json.loads(cli("inspect", data / template, "--json").stdout)["task"] == "classify"  # Not a regression on id.


def test_channels_come_in_the_given_order_from_a_folder_an_archive_and_a_store(tmp_path):
    data = flat(tmp_path / "data", **{f"p1/{well}_w{w}.tif": 300 * w for well in ("A1", "A_2") for w in (1, 2, 3)})
    feature = {"source": "{plate}/{id}_{channel}.tif", "channels": ["w3", "w1"]}
    for path in data.rglob("*.tif"):
        tf.io.write_file(f"ram://{tmp_path.name}/{path.relative_to(data)}", path.read_bytes())
    for place in (data, shutil.make_archive(tmp_path / "all", "gztar", data), f"ram://{tmp_path.name}"):
        with pytest.warns(imagenorm.ImagenormWarning, match="_w2.tif.* matches no template"):
            measured = imagenorm.statistics(Config(data=place, features={"image": feature}))
        assert (measured.mean.tolist(), measured.images) == ([900, 300], 2)
    (data / "p1" / "A1_w3.tif").unlink()
    assert "A1_w1.tif: it has no image file for the channel w3" in refusal("stats", config(tmp_path, image=feature))


def test_features_join_on_the_names_that_both_have(tmp_path):
    flat(tmp_path / "data", **{"p1/a.png": 10, "p1/b.png": 20, "p2/a.png": 60, "flat/p1.png": 1, "flat/p2.png": 7})
    features = stats(config(tmp_path, image={"source": "{plate}/{id}.png"}, flat={"source": "flat/{plate}.png"}))[
        "features"
    ]
    assert (features["image"]["mean"], features["flat"]["mean"]) == ([30], [3])


def test_values_of_split_are_named_or_asked_for(tmp_path):
    data = flat(tmp_path / "data", **{"train/1.png": 10, "train_extra/2.png": 30, "fold9/3.png": 90})
    assert "matches fold9, which names no split" in refusal("stats", data / "{split}/{id}.png")
    shutil.rmtree(data / "fold9")
    assert "matches train, train_extra, which may all be the train split" in refusal("stats", data / "{split}/{id}.png")
    for splits, mean in (
        ("{train: train}", 10),
        ("{train: [train, train_extra]}", 20),
        ("{train: '*ra', val: train}", 30),
    ):
        assert image_stats(put(tmp_path / "c.yaml", f"data: data/{{split}}/{{id}}.png\nsplits: {splits}"))["mean"] == [
            mean
        ]


def test_a_folder_with_braces_in_its_name_is_no_template(tmp_path):
    data = flat(tmp_path / "{new}", **{"{a}/{1}.png": 10, "b}/2.png": 30})
    assert counts(understood(data)) == {(None, "{a}"): 1, (None, "b}"): 1}


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("{image: {source: {id}}}", "Put the template in quotes"),
        ('{image: {source: "{id.png"}}', "brace that is not part of a name"),
        ('{image: {source: "{id}_{channel}.png"}}', "`channels` go together"),
        ('{image: {source: "{id}.png", channels: [a, b]}}', "`channels` go together"),
        ('{image: {source: "{channel}.png", channels: [a, a]}}', "each channel once"),
        ('{image: {source: "{id}.png"}, mask: {source: masks}}', "mask has no template"),
        ('{image: {source: "{id}.png"}}', "no file matches '{id}.png'.* such as .*a/1.png"),
        ('{image: {source: "{a}{b}{c}{d}{e}{f}{g}"}}', "more than 6 names"),
        ("{image: {channels: [a, b]}}", "channels"),
        ('{image: {source: "{label}/*.png"}}', "a bare \\* is literal"),
        ('{image: {source: "a/{id}.png"}, mask: {source: "b/{name}.png"}}', "share no name"),
    ],
)
def test_mistakes(features, message, tmp_path):
    build(tmp_path / "data", "a/1.png", "b/{one,two}.png")
    with pytest.raises(ImagenormError, match=message):
        imagenorm.statistics(put(tmp_path / "c.yaml", f"data: data\nfeatures: {features}"))


CONSTANTS = {
    "a photograph and its mask": (
        {"leftImg8bit/train/aachen/a_leftImg8bit.png": 100, "gtFine/train/aachen/a_gtFine_labelIds.png": 7}, [100], 0),
    "a mask in a deeper folder": ({"images/a.jpg": 100, "annotations/trimaps/a.png": 2}, [100], 0),
    "bands": ({f"{s}/{s}_B0{b}.tif": 1000 * (b - 1) for s in "AB" for b in (2, 3, 4)}, [1000, 2000, 3000], 0),
    "bands by themselves": ({f"{s}/B{b}.tif": 1000 * b for s in "AB" for b in (10, 2, 9)}, [2000, 9000, 10000], 0),
    "one scene": ({f"LC08_SR_B{b}.TIF": 1000 * b for b in (1, 2)}, [1000, 2000], 0),
    "wells": ({f"plate_{well}_s1_w{w}.tif": v for well in ("A01", "A02") for w, v in ((1, 300), (2, 900))}, [300, 900], 0),
    "a channel in the middle": ({f"a_ch{c}_z{z}.tif": 300 * c for c in (1, 2) for z in (1, 2, 3)}, [300, 600], 0),
    "a folder for each channel": ({f"{c}/{n}.tif": v for c, v in (("dapi", 300), ("gfp", 900)) for n in "ab"}, [300, 900], 0),
    "nnU-Net": ({"imagesTr/c1_0000.nii.gz": 300, "imagesTr/c1_0001.nii.gz": 900}, [300, 900], 0),
    "masks below the images": ({"a.png": 100, "b.png": 100, "masks/a.png": 1, "masks/b.png": 1}, [100], 0),
    "classes with the same names": ({f"{c}/{n}.png": v for c, v in (("Cat", 10), ("Dog", 200)) for n in range(3)}, [105], 2),
    "frames": ({f"clip_000{n}.png": 10 * n for n in range(3)}, [10], 0),
    "slices": ({f"{p}_z0{z}.png": 100 * z for p in "pq" for z in (1, 2)}, [150], 0),
    "a download in parts": ({f"images_part_{n}/{n}.png": 10 * n for n in (1, 2)}, [15], 0),
    "cities": ({"train/a/1.png": 10, "train/b/2.png": 30, "val/c/3.png": 90, "val/d/4.png": 91}, [20], 0),
    "a test split": ({"train/1.png": 10, "test/2.png": 200}, [10], 0),
    "a test split beside the rest": ({"a/1.png": 10, "b/2.png": 30, "test/a/3.png": 200, "test/b/4.png": 201}, [20], 2),
}  # fmt: skip


@pytest.mark.parametrize(("files", "mean", "classes"), CONSTANTS.values(), ids=CONSTANTS)
def test_inference(files, mean, classes, tmp_path):
    assert image_stats(flat(tmp_path, **files))["mean"] == mean
    assert len(json.loads(cli("inspect", tmp_path, "--json").stdout)["classes"]) == classes


def test_all_splits_are_pooled_only_when_asked(tmp_path):
    flat(tmp_path, **{"train/1.png": 10, "test/2.png": 200})
    assert image_stats(tmp_path, "--split", "all")["mean"] == imagenorm.statistics(tmp_path, split="all").mean == [105]
    assert imagenorm.statistics(tmp_path).mean == imagenorm.fit(tmp_path).offset == [10]
    assert set(image_stats(tmp_path, "--by", "split")["groups"]) == {"train", "test"}


STOPS = {
    "two extensions": ({"{0}.jpg": picture(100), "{0}.png": picture(50)}, "have the same names"),
    "scans among pictures": ({"{0}.png": picture(100, 1), "s{0}.nii.gz": picture(50, 1)}, "different kinds"),
    "one scene twice": ({"x/{0}.png": picture(100), "y/{0}.png": picture(50)}, "show the same scenes"),
    "masks with other names": ({"x/{0}.png": picture(100), "y/{0}7{0}.png": mask(3)}, "is a mask"),
    "sequences or classes": ({"t1/{0}.png": picture(100, 1), "t2/{0}.png": lambda key: picture(50, 1)(key * 2)}, "or classes"),
    "copies beside other files": ({"x/{0}.png": picture(100), "y/{0}.png": picture(50), "z/{0}7{0}.png": picture(70)},
                                  "show the same scenes"),
    "grey layers beside other files": ({"fg/{0}.png": picture(100), "matte/{0}.png": lambda key: picture(50, 1)(key * 2),
                                        "bg/{0}7{0}.png": picture(70)}, "have the same names"),
    "masks for each channel": ({f"{kind}/a{{0}}_w{n}.tif": pixels for n in (1, 2) for kind, pixels in
                                {"images": picture(100, 1), "ground_truth": mask(255)}.items()}, "of different kinds"),
    "one folder's name twice": ({"x/a/{0}.png": picture(100, 1), "x/b/a/{0}.png": picture(50, 1)}, "show the same scenes"),
    "other sensors": ({"{0}_dem.tif": lambda key: picture(900, 1, "int16")(key * 2), "{0}_pan.tif": picture(100, 1, "int16")},
                      "have the same names"),
}  # fmt: skip


@pytest.mark.parametrize(("files", "message"), STOPS.values(), ids=STOPS)
def test_an_open_layout_stops_and_every_reading_that_it_offers_works(files, message, tmp_path):
    data = Miniature(["1", "2", "3", "4"], files, {}, 4).build(tmp_path / "data")
    text = refusal("stats", data)
    assert message in text and refusal("inspect", data) == text
    *offers, _ = readings(text)
    means = [image_stats(put(tmp_path / "c.yaml", f"data: data\n{lines}"))["mean"][0] for lines in offers]
    assert any(abs(mean - 100) < 1 for mean in means)


def other(mean, bands=3, dtype="uint8"):
    """Files that show another scene for each mean."""
    return lambda key: picture(mean, bands, dtype)(f"{key} {mean}")


@pytest.mark.parametrize(
    ("name", "content", "means"),
    [
        ("C{n}-cell{{0}}.tif", lambda mean: other(mean, 1), [100, 101, 102]),  # By the letter alone.
        ("W{{0}}F1Z1C{n}.tif", lambda mean: other(mean, 1, "uint16"), [300, 100]),
        ("s{{0}}c{n}_ORG.tif", lambda mean: other(mean, 1), [100, 50]),
        ("A{{0}}f00d{n}.tif", lambda mean: other(mean, 1, "uint16"), [100, 900, 300]),  # By their scales.
        ("cell{{0}}_{nm}.tif", lambda mean: other(mean, 1, "uint16"), [100, 900, 300]),
        ("leaf{{0}}/{nm}nm.png", lambda mean: picture(mean, 1), [60, 100, 180]),
        ("IMG_{{0}}_{n}.tif", lambda mean: picture(mean, 1, "uint16"), range(100, 112)),  # By their scene.
    ],
)
def test_numbered_files_that_may_be_channels_stop_and_are_offered_as_such(name, content, means, tmp_path):
    files = {name.format(n=number, nm=320 + 85 * number): content(mean) for number, mean in enumerate(means, 1)}
    assert Miniature(["21", "22", "37"], files, {"image": list(means)}, 3).outcome(tmp_path) == "pasted"


AMONG_IMAGES = {
    "masks in a folder of each case": {"{0}/scan/i{1}.png": picture(100, 1), "{0}/Ground/liver_{1}7.png": mask(255)},
    "masks in folders of their kinds": {"{0}/a{1}.tif": picture(100), "{0}/nuclei/9{1}.tif": mask(255),
                                        "{0}/glands/8{1}.tif": mask(255)},
    "one mask beside several views": {"{0}/im{1}.png": picture(100), "{0}/visible.png": mask(255)},
    "masks in colours": {"{0}/{1}.jpg": picture(100), "{0}/drawn7{1}.png": mask((0, 0, 142))},
    "masks in JPEG files": {"{0}/{1}.jpg": picture(100), "{0}/seg7{1}.jpg": mask(255)},
    "thumbnails in each class": {"{0}/{1}.jpg": picture(100), "{0}/small/{1}.jpg": picture(60)},
    "classes unpacked twice": {"set/{0}/{0}{1}.png": picture(100), "set/set/{0}/{0}{1}.png": picture(60)},
    "classes again in another folder": {"{0}/{0}{1}.png": picture(100), "augmented/{0}/x{1}.png": other(60)},
}  # fmt: skip


@pytest.mark.parametrize("cases", [3, 70])  # Few enough to be compared with each other, and too many.
@pytest.mark.parametrize("files", AMONG_IMAGES.values(), ids=AMONG_IMAGES)
def test_other_files_among_the_images_of_each_folder_are_never_pooled(files, cases, tmp_path):
    names = [f"{'ghijklmnop'[number // 10]}{'qrstuvwxyz'[number % 10]}k" for number in range(cases)]
    data = Miniature([f"{name} {n}" for name in names for n in (1, 2)], files, {}, 0).build(tmp_path / "data")
    first, *_ = readings(refusal("stats", data))
    found = image_stats(put(tmp_path / "c.yaml", f"data: data\n{first}"))
    assert found["images"] == 2 * cases and np.allclose(found["mean"], 100, atol=1)


@pytest.mark.parametrize(
    ("images", "masks"), [("", "masks/"), ("", "gt/dense/"), ("{0}_photo/", "{0}_lesion/"), ("{0}/", "{0} GT/")]
)
def test_images_pair_with_the_masks_in_a_folder_of_their_case(images, masks, tmp_path):
    files = {f"{{0}}/{images}{{1}}.png": picture(100), f"{{0}}/{masks}{{1}}.png": mask(6)}
    miniature = Miniature(["oak 1", "oak 2", "elm 1", "ash 2"], files, {"image": [100] * 3, "mask": [3]}, 4)
    assert miniature.outcome(tmp_path) == "right"


def test_each_of_two_sets_with_masks_of_its_own_is_offered(tmp_path):
    files = {"TE/TE-Image/e{0}x.jpg": picture(50), "TE/TE-Mask/e{0}x.png": mask(2)}
    files |= {"TR/TR-Image/{0}{0}.jpg": picture(100), "TR/TR-Mask/{0}{0}.png": mask(6)}
    assert Miniature(["1", "2", "3"], files, {"image": [100] * 3, "mask": [3]}, 3).outcome(tmp_path) == "pasted"


def random_data_set(seed):
    """Returns a miniature and the config that describes it."""
    draw = random.Random(seed)
    splits = draw.choice([[], ["train", "val"], ["Train", "Test"], ["training", "validation", "test"]])
    channels = draw.choice([[], [], ["w1", "w2"], ["B02", "B03", "B04"], ["nuc", "actin"]])
    answer = draw.choice(["label", "mask", "mask", None])
    folder = {"label": "{label}", "mask": draw.choice(["{city}", ""])}.get(answer, "")
    separator, prefix = draw.choice("_-."), draw.choice(["", "IMG_", "tile "])
    kinds = draw.choice([("images", "masks"), ("rgb", "gtFine"), ("raw", "drawn"), ("A", "B")])
    where, order = draw.choice(["folder", "ending", "both", "beginning"]), draw.sample(range(3), 3)
    extension = draw.choice([".tif", ".nii.gz"] if channels else [".png", ".tif", ".jpg"])

    def template(kind, is_image):
        is_marked = answer == "mask"
        folders = ["{split}" * bool(splits), kind * (is_marked and where in ("folder", "both")), folder]
        stem = f"{kind}{separator}" * (is_marked and where == "beginning") + prefix + "{id}"
        stem += f"{separator}{kind}" * (is_marked and where in ("ending", "both"))
        stem += f"{separator}{{channel}}" * bool(channels and is_image)
        return "/".join(
            [*filter(None, (folders[at] for at in order)), stem + (extension if is_image or channels else ".png")]
        )

    features = {"image": {"source": template(kinds[0], True), **({"channels": channels} if channels else {})}}
    features |= {"mask": {"source": template(kinds[1], False)}} if answer == "mask" else {}
    files = {}
    for index, split in enumerate(splits or [""]):
        values = {"split": split, "label": "{0}", "city": "{0}", "id": f"{index + 1}{{1}}"}
        for number, channel in enumerate(channels or [""]):
            mean = 50 if index else 100 + 300 * number
            name = features["image"]["source"].format(**values, channel=channel)
            files[name] = picture(mean, 1, "uint16") if channels else picture(mean)
        if answer == "mask":
            files[features["mask"]["source"].format(**values)] = mask(2 if index else 6)
    numbers = draw.choice([[0, 1, 2, 0, 1, 2], range(6)]) if folder else range(6)
    examples = [f"{name} {number}" for name, number in zip(["oak"] * 3 + ["elm"] * 3, numbers, strict=True)]
    means = {"image": [100 + 300 * n for n in range(len(channels))] or [100] * 3} | (
        {"mask": [3]} if answer == "mask" else {}
    )
    return Miniature(examples, files, means, 6, 2 * (answer == "label")), {"data": "data", "features": features}


@pytest.mark.parametrize("seed", range(30))
def test_a_random_tree_is_exact_with_its_template_and_exact_or_stopped_without(seed, tmp_path):
    miniature, described = random_data_set(seed)
    data = miniature.build(tmp_path / "data")
    assert miniature.judge(put(tmp_path / "c.yaml", json.dumps(described))) == ("right", ""), described
    verdict, text = miniature.judge(data)
    assert verdict in ("right", "stop"), f"{described}\n{text}"


def test_two_spans_of_one_number_are_refused(tmp_path):
    build(tmp_path, "day-{1,2}/a.png")
    assert image_stats(tmp_path / "day-{SPAN}")["images"] == 1
    assert "the same number" in refusal("stats", build(tmp_path, "day-01/a.png") / "day-{SPAN}")


def dark(key):
    return (picture(24, 1)(key) // 2).astype(np.uint8)


def drawing(key):
    return (picture(100, 1)(key) > 110).astype(np.uint8) * 255


def handwriting(shades):
    """Files of a black page with a stroke in this many shades of grey."""

    def pixels(key):
        page = np.zeros((32, 32), np.uint8)
        page[4:28, 12:18] = np.random.default_rng(list(key.encode())).integers(256 - shades, 256, (24, 6))
        return page

    return pixels


ORDINARY = {
    "numbered alike": {"{0}/{1}.png": picture(100)},
    "named after their class": {"{0}/{0}.{1}.jpg": picture(100)},
    "a dark class": {"night/{0}{1}.png": dark, "day/{0}{1}.png": lambda key: picture(150, 1)(key * 2)},
    "drawings and photographs": {"sketch/s{0}{1}s.png": drawing, "photo/{1}{0}.jpg": picture(100)},
    "frames": {f"{{0}}/clip{{1}}_frame{n}.png": picture(100 + n) for n in range(4)},
    "many frames": {f"{{0}}/clip{{1}}_t{n:03}.png": picture(100, 1) for n in range(20)},
    "two eyes": {"{0}/{1}_left.jpg": picture(100), "{0}/{1}_right.jpg": lambda key: picture(100)(key * 2)},
    "colours of products": {"{0}/{1}_red.png": picture(100), "{0}/{1}_blue.png": lambda key: picture(90)(key * 2)},
    "some copies": {"{0}/{1}.jpg": picture(100), ("{0}/{1} - Copy.jpg", 2): picture(100)},
    "grey among colour": {"{0}/{1}.jpg": picture(100), ("{0}/old{1}.jpg", 1): picture(100, 1)},
    "masks on faces": {"with_mask/{0}{1}.jpg": picture(100), "without_mask/{0}{1}.jpg": lambda key: picture(90)(key * 2)},
    "handwriting in two styles": {"{0}/thin{1}.png": handwriting(20), "{0}/bold7{1}.png": handwriting(200)},
    "a rare drawing": {f"{{0}}/{{1}}{n}.jpg": other(100 + n) for n in range(4)} | {("{0}/plan{1}.gif", 2): mask(255)},
    "slices": {f"{{0}}/scan{{1}}_z{n}.tif": picture(1000 + n, 1, "uint16") for n in range(3)},
    "sites": {f"{{0}}/well{{1}}_{n}.tif": other(1000 + n, 1, "uint16") for n in range(3)},
    "cameras": {f"{{0}}/{{1}}_c{n}.jpg": other(100 + n) for n in range(3)},
    "folders within": {"{0}/2024/{1}.png": picture(100), "{0}/2025/{1}.png": lambda key: picture(90)(key * 2),
                       ("{0}/scans/{1}.png", 1): picture(80)},
}  # fmt: skip


@pytest.mark.parametrize("files", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_class_folders_raise_no_question(files, tmp_path):
    Miniature([f"{name} {n}" for name in ("oak", "elm") for n in range(5)], files, {}, 0).build(tmp_path / "train")
    catalog = understood(tmp_path / "train")
    assert (catalog.features, counts(catalog).total()) == (["image"], len(list(tmp_path.rglob("*.*"))))
    assert cli("stats", tmp_path / "train").returncode == 0
    assert {label for _, label in counts(catalog)} == {path.name for path in (tmp_path / "train").iterdir()}


@pytest.mark.parametrize("name", ["{split}_{n}.png", "COCO_{split}2014_{n}.png", "{n}-{split}.png", "a/{split}{n}.png"])
def test_a_split_in_the_names_of_files(name, tmp_path):
    means = {"train": 10, "val": 100, "Test": 200}
    flat(tmp_path, **{name.format(split=split, n=n): mean + 2 * n for split, mean in means.items() for n in (1, 2)})
    assert (image_stats(tmp_path)["mean"], image_stats(tmp_path, "--split", "test")["mean"]) == ([13], [203])


def test_classes_in_names_are_offered_and_never_left_to_an_autoencoder(tmp_path):
    data = build(tmp_path / "data", "train/{cat,dog}.{0,1,2}.jpg", "test/{1,2}.jpg")
    with pytest.raises(ImagenormError, match="begin with cat, dog") as error:
        imagenorm.dataset(data)
    (lines,) = re.findall("`(features: .*)`", str(error.value))
    with pytest.warns(imagenorm.ImagenormWarning, match="test/1.jpg"):
        assert imagenorm.dataset(put(tmp_path / "c.yaml", f"data: data\n{lines}")).class_names == ["cat", "dog"]


def test_small_flaws_among_pairs_are_blamed_on_the_flawed_files(tmp_path):
    Miniature([f"im{n}" for n in range(8)], {"images/{0}.jpg": picture(100), "masks/{0}.png": mask(1)}, {}, 0).build(
        tmp_path
    )
    (tmp_path / "masks/im3.png").rename(tmp_path / "masks/im1 (1).png")
    (tmp_path / "masks/im5.png").rename(tmp_path / "masks/IM5.png")
    blamed = re.findall(r"(?m)^  (.*?): ", refusal("stats", tmp_path))
    assert blamed == ["images/im3.jpg", "images/im5.jpg", "masks/IM5.png", "masks/im1 (1).png"]


def test_a_template_with_an_exclamation_mark_leaves_files_out(tmp_path):
    flat(tmp_path / "data", **{"a.png": 10, "a_thumb.png": 90})
    assert image_stats(config(tmp_path, image={"source": ["!{*}_thumb.png", "{id}.png"]}))["mean"] == [10]
