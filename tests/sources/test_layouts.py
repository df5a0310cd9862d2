"""Folders laid out as public data sets are: each is understood as it was built, or refused with the cause."""

import os
import re

import numpy as np
import pytest
import tifffile

from helpers import image_stats, put, refusal, stats
from imagenorm import ImagenormError
from imagenorm.config import Data
from imagenorm.resolve import resolve
from trees import as_used, build, counts, expand, understood

TWO_BY_TWO = {("train", "a"): 2, ("train", "b"): 2, ("eval", "a"): 2, ("eval", "b"): 2}


@pytest.mark.parametrize(
    "tree",
    [
        "{training_set,test_set}/{a,b}/{1,2}.png",
        "{seg_train/seg_train,seg_test/seg_test}/{a,b}/{1,2}.png",
        "pets/{Train,Valid}/{a,b}/{1,2}.png",
        "{trainset,valset}/{a,b}/deep/{1,2}.png",
        "{traindata,validdata}/{a,b}/{1,2}.png",
        "{imgtrain,imgtest}/{a,b}/{1,2}.png",
        "{a,b}{train,val}/{1,2}.png",
        "{train,holdout}/{a,b}/{1,2}.png",
        "{lernen,test}/{a,b}/{1,2}.png",
        "{a,b}/{train,val}/{1,2}.png",
        "{train,test}_{a,b}/{1,2}.png",
        "training/{train/first,val/second}/{a,b}/{1,2}.png",
    ],
)
def test_splits_are_told_from_classes(tree, tmp_path):
    assert as_used(build(tmp_path, tree)) == TWO_BY_TWO
    assert understood(tmp_path).warnings == []


@pytest.mark.parametrize(
    "classes",
    ["train,car,ship", "bullet_train,test_tube", "mask,no_mask", "input,other,output2", "trainer,tester,cook,pilot"],
)
def test_classes_may_sound_like_splits_or_features(classes, tmp_path):
    found = understood(build(tmp_path, f"{{{classes}}}/{{1,2}}.png"))
    assert (counts(found), found.warnings) == ({(None, name): 2 for name in classes.split(",")}, [])


@pytest.mark.parametrize("folders", ["train_data,val", "traincrop,valcrop", "trainingpics,validationpics"])
def test_flat_splits_with_a_word_that_says_nothing(folders, tmp_path):
    assert counts(understood(build(tmp_path, f"{{{folders}}}/{{1,2}}.png"))) == {("train", None): 2, ("eval", None): 2}


def test_nameless_folders_with_the_same_subfolders_stop_a_run_and_either_key_settles_it(tmp_path):
    build(tmp_path, "{north,south}/{a,b}/{1,2}.png")
    with pytest.raises(ImagenormError, match=r"splits: \{train: north, eval: south\}.*splits: \{train: \.\}"):
        as_used(tmp_path)
    (template,) = re.findall(r'same subfolders.*source: "(.*)"', understood(tmp_path).warnings[0])
    assert counts(understood(tmp_path, features={"image": {"source": template}})) == {(None, "a"): 4, (None, "b"): 4}
    assert as_used(tmp_path, splits={"train": "north", "val": "south"}) == TWO_BY_TWO
    assert counts(understood(tmp_path, splits={"train": "."})) == {("train", "north"): 4, ("train", "south"): 4}


@pytest.mark.parametrize("folder", ["test1", "test", "unlabeled", "test/test", "test/unknown"])
def test_an_unlabelled_folder_is_named_and_not_trained_on(folder, tmp_path):
    build(tmp_path, "train/{a,b}/{1,2,3,4}.png", folder + "/{1,2,3,4,5}.png")
    counts = as_used(tmp_path)
    assert ({label for _, label in counts}, counts.total()) == ({"a", "b"}, 8)
    (warning,) = understood(tmp_path).warnings
    assert f"{folder}/" in warning and "no labels" in warning


@pytest.mark.parametrize("inner", ["", "pets/", "train/", "{train,val}/"])
def test_a_stray_is_named(inner, tmp_path):
    found = understood(build(tmp_path, inner + "{cat,dog}/{1,2}.png", "preview.png"))
    assert ({label for _, label in counts(found)}, found.has_labels) == ({"cat", "dog"}, True)
    assert list(found.accounts().passed_over) == ["preview.png"]
    assert "preview.png left out" in found.warnings[0]


def test_many_loose_images_are_no_strays(tmp_path):
    found = understood(build(tmp_path, "{1,2,3,4,5}.png", "{old,thumbs}/1.png"))
    assert counts(found).total() == 7 and "have no class" in found.warnings[0]


@pytest.mark.parametrize("other", ["cat", "CAT ", "c_at"])
def test_a_class_spelt_in_two_ways_is_named_and_stops_a_run(other, tmp_path):
    build(tmp_path, "train/{Cat,dog}/1.png", f"val/{{{other},dog}}/1.png")
    assert f"'Cat' of the training split is {other!r}" in understood(tmp_path).warnings[0]
    with pytest.raises(ImagenormError, match="Rename one"):
        as_used(tmp_path)


def test_a_class_that_training_lacks_is_named(tmp_path):
    (warning,) = understood(build(tmp_path, "train/{a,b,c}/1.png", "val/{a,b,bird}/1.png")).warnings
    assert "Only the eval split has the class 'bird'" in warning and "Move some" in warning


@pytest.mark.parametrize("name", ["{}.png", "copy of {}.png"])
def test_equal_files_across_splits_are_found_by_content(name, tmp_path):
    build(tmp_path, *(f"train/{label}/{index}.png" for label in "ab" for index in range(20)), "val/{a,b}/own.png")
    assert understood(tmp_path).leaks() == []
    for path in tmp_path.glob("train/*/*"):
        put(tmp_path / "val" / path.parent.name / name.format(path.stem), path.read_bytes())
    found = understood(tmp_path)
    assert len(found.leaks()) == 40 and "shares 40 images with the train split" in found.warnings[0]
    assert found.leaks()[0] == (f"val/a/{name.format(0)}", "eval", "train/a/0.png", "train", True)


def test_files_that_differ_only_at_their_end_are_no_leak(tmp_path):
    for split, last in (("train", 1), ("val", 2)):
        (tmp_path / split).mkdir()
        np.save(tmp_path / split / "1.npy", np.append(np.zeros(99_999, np.uint8), last).reshape(100, -1))
    assert understood(tmp_path).leaks() == []


def pairs_in(root, **keys):
    entries = [entry for chunk in understood(root, **keys).chunks for entry in chunk.entries]
    assert not any(entry.problem for entry in entries)
    return sorted((e.split or "", *(os.path.relpath(path, root) for path in e.paths.values())) for e in entries)


@pytest.mark.parametrize(
    ("images", "masks", "left_out"),
    [
        ("images/{1,2}.png", "masks/{1,2}.png", "overlays/{1,2}.png"),
        ("imgs/{1,2}.jpg", "labels/{1,2}.png", "preview.png"),
        ("images/img_{1,2}.png", "masks/mask_{1,2}.png", None),
        ("images/{x,y}_leftImg8bit.png", "gt/{x,y}_gtFine_labelIds.png", None),
        ("{p,q}/images/1.png", "{p,q}/masks/1.png", None),
        ("w{0,1}.tif", "w{0,1}_masks.tif", "w{0,1}_{flows.tif,seg.npy}"),  # Cellpose
        ("w{0,1}_img.tif", "w{0,1}_masks.tif", None),
        ("{7,8}_sat.jpg", "{7,8}_mask.png", None),
        ("case{1,2}/imaging.nii.gz", "case{1,2}/segmentation.nii.gz", None),
    ],
)
def test_pairs(images, masks, left_out, tmp_path):
    found = understood(build(tmp_path, images, masks, left_out or images))
    assert pairs_in(tmp_path) == [("", *pair) for pair in zip(expand(images), expand(masks), strict=True)]
    assert (found.features[0], found.has_labels) == ("image", False)
    assert sorted(found.accounts().passed_over) == sorted(expand(left_out) if left_out else [])
    assert len(found.warnings) == bool(left_out)
    assert pairs_in(tmp_path, features=dict.fromkeys(found.features)) == pairs_in(tmp_path)


@pytest.mark.parametrize(
    ("tree", "sources"),
    [
        ("{raw,masks}/{x,y}.png", ("raw", "masks")),
        ("{images,masks,labels}/{x,y}.png", ("images", "labels")),
        ("p{1/p1,2/p2}_{pet,ct,seg}.nii.gz", ("pet", "seg")),
    ],
)
def test_pairs_that_may_be_read_in_two_ways_stop_and_the_advice_works(tree, sources, tmp_path):
    with pytest.raises(ImagenormError, match=f"image: .*{sources[0]}.*\n  mask: .*{sources[1]}"):
        understood(build(tmp_path, tree))
    chosen = pairs_in(tmp_path, features={"image": {"source": sources[0]}, "mask": {"source": sources[1]}})
    assert [(sources[0] in image, sources[1] in mask) for _, image, mask in chosen] == [(True, True)] * 2
    assert understood(tmp_path, features={"image": None}).listing.expected == len(expand(tree))


def test_a_mask_beside_its_image_stays_out_of_the_mean(tmp_path):
    tifffile.imwrite(tmp_path / "w0.tif", np.full((4, 4), 1000, np.uint16))
    tifffile.imwrite(tmp_path / "w0_masks.tif", np.eye(4, dtype=np.uint16))
    found = stats(tmp_path)["features"]
    assert (found["image"]["mean"], found["mask"]["mean"]) == ([1000], [0.25])


def test_a_word_in_a_few_names_makes_no_pairs(tmp_path):
    found = understood(build(tmp_path, "{a,b}/{1,2,3}.png", "a/shooting_{target,range}.png", "b/mask.png"))
    assert (found.features, counts(found).total(), found.warnings) == (["image"], 9, [])


def test_kaggle_carvana(tmp_path):
    build(tmp_path, "train/{x,y}.jpg", "train_masks/{x,y}_mask.gif", "test/z.jpg")
    assert pairs_in(tmp_path) == [("train", f"train/{n}.jpg", f"train_masks/{n}_mask.gif") for n in "xy"]
    assert "test/z.jpg left out, since its folder has no mask files" in understood(tmp_path).warnings[0]


def test_coco(tmp_path):
    build(tmp_path, "{train,val,test}2017/{1,2}.jpg", "annotations/instances_{train,val}2017.json")
    found = understood(tmp_path)
    assert counts(found) == {("train", None): 2, ("eval", None): 2, ("test", None): 2}
    assert (found.has_labels, found.warnings) == (False, [])


@pytest.mark.parametrize("folders", ["{kind}/{{train,val}}", "{{train,valid}}/{kind}"])
def test_yolo_with_its_caches(folders, tmp_path):
    images, labels = folders.format(kind="images"), folders.format(kind="labels")
    build(tmp_path, f"{images}/a.png", f"{images}/a.npy", f"{labels}/a.txt", "data.yaml")
    with open(tmp_path / f"{expand(labels)[0]}.cache", "wb") as file:
        np.save(file, {"version": 1})
    found = understood(tmp_path)
    assert counts(found) == {("train", None): 1, ("eval", None): 1}
    assert "taken for a cache" in found.warnings[0]
    assert image_stats(tmp_path, "--split", "all")["images"] == 2


@pytest.mark.parametrize("name", ["train", "trainval", "TrainSet"])
def test_lists_of_names_with_further_cells_give_the_splits(name, tmp_path):
    build(tmp_path, "images/{a_1,a_2,b_1}.jpg")
    put(tmp_path / f"annotations/{name}.txt", "a_1 1 1 1\nb_1 2 1 2\n")
    put(tmp_path / "annotations/test.txt", "a_2 1 1 1\n")
    assert counts(understood(tmp_path)) == {("train", None): 2, ("test", None): 1}


def test_pascal_voc(tmp_path):
    root = tmp_path / "VOCdevkit" / "VOC2012"
    build(root, "JPEGImages/{1,2,3,4,5}.jpg", "Segmentation{Class,Object}/{1,2,3}.png", "Annotations/{1,2,3,4,5}.xml")
    for name, ids in {
        "Segmentation/train": "12",
        "Segmentation/val": "3",
        "Main/train": "34",
        "Main/val": "125",
    }.items():
        put(root / "ImageSets" / f"{name}.txt", "\n".join(ids))
    assert [(split, os.path.basename(mask)) for split, _, mask in pairs_in(tmp_path)] == [
        ("eval", "3.png"),
        ("train", "1.png"),
        ("train", "2.png"),
    ]
    assert all("SegmentationClass" in mask for _, _, mask in pairs_in(tmp_path))
    assert "SegmentationObject" in " ".join(understood(tmp_path).warnings)


@pytest.mark.parametrize("channel", ["", "_0000"])
def test_nnu_net(channel, tmp_path):
    build(tmp_path, f"imagesTr/c_000{{1,2}}{channel}.nii.gz", "labelsTr/c_000{1,2}.nii.gz", "imagesTs/c_0003.nii.gz")
    assert pairs_in(tmp_path) == [
        ("train", f"imagesTr/c_000{n}{channel}.nii.gz", f"labelsTr/c_000{n}.nii.gz") for n in (1, 2)
    ]
    assert list(understood(tmp_path).accounts().passed_over) == ["imagesTs/c_0003.nii.gz"]


def test_nnu_nets_numbered_files_are_channels(tmp_path):
    for name, value in {"imagesTr/c_0000": 10, "imagesTr/c_0001": 30, "labelsTr/c": 1}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / f"{name}.tif", np.full((4, 4), value, np.uint16))
    assert image_stats(tmp_path)["mean"] == [10, 30]


@pytest.mark.parametrize("name", ["scan.nii.gz", "scan.nrrd", "scans.7z", "data.arrow"])
def test_a_data_container_is_never_a_side_file(name, tmp_path):
    put(tmp_path / name, b"?" * 500)
    if name.endswith(".gz"):
        assert "different kinds" in refusal("stats", build(tmp_path, "preview.png"))
        return
    found = understood(build(tmp_path, "preview.png"))
    assert name in found.accounts().used or name in found.warnings[0]


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_pattern_does_not_follow_links_in_circles(scheme, tmp_path):
    build(tmp_path, "d/{a,b}/{1,2}.png")
    (tmp_path / "d" / "a" / "up").symlink_to("..")
    assert resolve(Data(data=f"{scheme}{tmp_path}/d/**/*.png")).catalog.listing.expected == 4
    assert resolve(Data(data=f"{scheme}{tmp_path}/d")).catalog.listing.expected == 4


def test_a_pipe_and_a_link_to_it_are_passed_over(tmp_path):
    os.mkfifo(build(tmp_path, "a.png") / "pipe.png")
    (tmp_path / "link").symlink_to("pipe.png")
    assert understood(tmp_path).accounts() == (
        ["a.png"],
        {},
        dict.fromkeys(["link", "pipe.png"], "it is a pipe or a device"),
    )


@pytest.mark.parametrize("name", ["a.tif", "a.tif.msk"])
def test_a_file_from_the_future_is_seen_to_change(name, tmp_path):
    build(tmp_path, "a.tif")
    prints = set()
    for content in (b"one", b"two"):
        before = (tmp_path / name).stat().st_ctime_ns if (tmp_path / name).exists() else 0
        while put(tmp_path / name, content).stat().st_ctime_ns == before:  # The clock of a file system is coarse.
            pass
        os.utime(tmp_path / name, (4e9, 4e9))
        prints.add(understood(tmp_path).fingerprint)
    assert len(prints) == 2


def test_splits_names_folders_files_and_places_outside(tmp_path):
    data = build(tmp_path / "data", "{x,y,z}/{a,b}/{1,2}.png")
    build(tmp_path, "elsewhere/{a,b}/{1,2}.png")
    assert as_used(data, splits={"train": "x", "eval": "../elsewhere"}) == TWO_BY_TWO
    found = understood(data, splits={"train": "x", "eval": str(data / "y")})
    assert counts(found) == TWO_BY_TWO and "z/a/, z/b/" in found.warnings[0]
    assert as_used(data, splits={"train": ["x", "z"], "eval": "y"})["train", "a"] == 4
    config = put(tmp_path / "c.yaml", "data: data\nsplits: {train: data/x, eval: y}")
    assert image_stats(config, "--split", "train")["images"] == 4
    assert "Choose from: x, y, z" in refusal("stats", put(config, "data: data\nsplits: {train: nowhere}"))
    assert "Did you mean 'train'" in refusal("stats", put(config, "data: data\nsplits: {trian: x}"))


def test_splits_names_manifests_or_the_values_of_a_column(tmp_path):
    build(tmp_path, "{1,2,3,4}.png")
    put(tmp_path / "x.csv", "path,label,split\n1.png,a,f0\n2.png,b,f0\n3.png,a,f1\n4.png,b,f2\n")
    expected = {("train", "a"): 1, ("train", "b"): 1, ("eval", "a"): 1}
    assert as_used(tmp_path / "x.csv", splits={"train": "f0", "eval": "f1"}) == expected
    put(tmp_path / "p.csv", "path,label\n1.png,a\n2.png,b\n")
    put(tmp_path / "q.csv", "path,label\n3.png,a\n")
    assert as_used(tmp_path, splits={"train": "p.csv", "eval": "q.csv"}) == expected
    assert list(understood(tmp_path, splits={"train": "p.csv", "eval": "q.csv"}).accounts().passed_over) == [
        "4.png",
        "x.csv",
    ]
