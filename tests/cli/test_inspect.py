"""`inspect`, and `init`, which writes down what it shows."""

import collections
import itertools
import random

import numpy as np
import pytest
import yaml

from helpers import cli, image_stats, noise, put, strict_json
from trees import build


def inspected(*arguments):
    done = cli("inspect", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def test_clean_photographs_raise_no_warning(photos):
    done = cli("inspect", photos)
    assert done.stderr == "" and "Splits: train 80, eval 24\nClasses (2): flower 52, temple 52\n" in done.stdout
    found = inspected(photos)
    assert (found["task"], found["features"], found["warnings"]) == ("classify", ["image"], [])


def test_warnings_reach_the_terminal_and_the_json(tmp_path):
    build(tmp_path, "{cat,dog}/{0,1,2,3}.png", "preview.png", "notes.txt", ".DS_Store")
    (warning,) = inspected(tmp_path)["warnings"]
    assert "preview.png" in warning and all(warning in cli(name, tmp_path).stderr for name in ("inspect", "stats"))
    listed = cli("inspect", tmp_path, "--list", "passed-over").stdout.splitlines()
    assert sorted(line.split(":")[0] for line in listed) == [".DS_Store", "notes.txt", "preview.png"]


@pytest.mark.parametrize(("gap", "reason"), [(",P0", "has no label"), ("a,", "split_by finds no value")])
def test_a_row_that_a_run_cannot_place_is_named(gap, reason, tmp_path):
    for index in range(9):
        put(tmp_path / f"{index}.png", noise(4, 4, seed=index))
    rows = [f"{index}.png,{'ab'[index % 2]},P{index}" for index in range(1, 9)]
    put(tmp_path / "list.csv", "\n".join(["path,label,patient", f"0.png,{gap}", *rows]))
    found = inspected(put(tmp_path / "a.yaml", "data: list.csv\nsplit_by: patient"))
    (warning,) = found["warnings"]
    assert sum(found["splits"].values()) == 8 and "1 example (0.png)" in warning and reason in warning


def test_copies_that_a_run_would_put_on_both_sides_are_named(tmp_path):
    for index, copy in itertools.product(range(20), "ab"):
        put(tmp_path / "data" / "ab"[index % 2] / f"p{index}_{copy}.png", noise(4, 4, seed=index))
    assert "shares" in inspected(tmp_path / "data")["warnings"][0]
    assert inspected(put(tmp_path / "a.yaml", "data: data\nsplit_by: '(p\\d+)_'"))["warnings"] == []


def test_split_by_keeps_a_patient_on_one_side(tmp_path):
    import imagenorm

    rows = ["path,label,patient"]
    for index in range(60):
        put(tmp_path / f"{index}.png", np.uint8([[index // 4, index]]))
        rows.append(f"{index}.png,{'ab'[index % 2]},P{index // 4}")
    put(tmp_path / "list.csv", "\n".join(rows))
    config = put(tmp_path / "a.yaml", "data: list.csv\nsplit_by: patient")
    train, held_out = ({int(x[0, 0, 0]) for x, _ in imagenorm.dataset(config, split=s)} for s in ("train", "eval"))
    assert held_out and not train & held_out and len(train | held_out) == 15
    assert inspected(config)["splits"] == {"train": 4 * len(train), "eval": 4 * len(held_out)}
    assert "Did you mean 'patient'" in cli("inspect", put(config, "data: list.csv\nsplit_by: patiant")).stderr


def test_init_writes_down_what_was_understood(tmp_path):
    build(tmp_path / "data", "{training_set,test_set}/{a,b}/{0,1}.png")
    assert cli("init", tmp_path / "data", "--out", tmp_path / "a.yaml").returncode == 0
    keys = yaml.safe_load((tmp_path / "a.yaml").read_text())
    assert (keys["task"], keys["evaluate"]) == ("classify", {"max_drop": "auto"})
    assert keys["splits"] == {"train": ["training_set"], "test": ["test_set"]}
    written, inferred = inspected(tmp_path / "a.yaml"), inspected(tmp_path / "data")
    assert all(written[key] == inferred[key] for key in ("task", "splits", "classes"))


def test_a_mask_is_its_indices(tmp_path):
    import PIL.Image

    from helpers import encode

    mask = PIL.Image.fromarray(np.uint8([[0, 0, 1, 2]]))
    mask.putpalette([255, 255, 255, 9, 9, 9, 0, 0, 0])
    put(tmp_path / "data/images/a.png", np.uint8([[0, 0, 100, 200]]))
    put(tmp_path / "data/masks/a.png", encode(mask))
    assert image_stats(put(tmp_path / "a.yaml", "data: data\nnormalize: {mask: mask}"))["mean"] == [150]


def stack(level, count=6):
    return (noise(count, 4, 5) // 128 * 2 + level - 1).astype(np.uint8)


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_an_npz_for_each_split(tmp_path, held_out):
    np.savez(tmp_path / "train.npz", x=stack(50), y=np.arange(6) % 2)
    np.savez(tmp_path / f"{held_out}.npz", x=stack(200, 4), y=np.arange(4) % 2)
    assert inspected(tmp_path)["splits"] == {"train": 6, "eval": 4}
    assert image_stats(tmp_path, "--split", "train")["mean"] == [pytest.approx(stack(50).mean())]


@pytest.mark.parametrize("names", [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("X_{}", "Y_{}")])
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("together", [False, True])
def test_arrays_named_for_their_splits(tmp_path, names, one_hot, together):
    arrays = {}
    for split, level in (("train", 50), ("test", 200)):
        labels = np.arange(6) % 3
        arrays |= {
            names[0].format(split): stack(level),
            names[1].format(split): np.eye(3)[labels] if one_hot else labels,
        }
    if together:
        np.savez(tmp_path / "all.npz", **arrays)
    for name in () if together else arrays:
        np.save(tmp_path / name, arrays[name])
    found = inspected(tmp_path)
    assert (found["splits"], found["classes"]) == ({"train": 6, "eval": 6}, {"0": 4, "1": 4, "2": 4})


def test_an_npz_without_names(tmp_path):
    np.savez(tmp_path / "a.npz", stack(50), np.arange(6) % 2)
    assert inspected(tmp_path / "a.npz")["classes"] == {"0": 3, "1": 3}


TRAIN = ["train", "Train", "training_set", "seg_train", "train2017", "TRAINING", "train_data"]
HELD_OUT = ["val", "Valid", "validation_set", "seg_test", "val2017", "test", "dev", "holdout"]
CLASSES = ["cat", "Dog", "n01440764", "0", "1", "test_tube", "sea lion", "été", "trainee", "no", "mask_on", "a.b"]
PAIRS = [("images", "masks"), ("imgs", "labels"), ("input", "target"), ("JPEGImages", "SegmentationClass")]
STRAYS = ["preview.png", "README.md", ".DS_Store", "LICENSE.txt", "__MACOSX/._a.png"]


def random_tree(root, choose):
    """Returns how many examples were built of each split and class."""
    splits = choose.choice([{}, {"train": choose.choice(TRAIN), "eval": choose.choice(HELD_OUT)}])
    pair = choose.choice([None, None, choose.choice(PAIRS)])
    classes = [] if pair else choose.sample(CLASSES, choose.randint(2, 4))
    wrapper, split_first, built = (
        choose.choice(["", "data/", "archive/v2/"]),
        choose.random() < 0.5,
        collections.Counter(),
    )
    for (split, folder), name in itertools.product(splits.items() or [(None, "")], classes or [None]):
        for _ in range(choose.randint(4, 7)):
            built[split, name] += 1
            for part in pair or [name]:
                path = f"{folder}/{part}" if split_first or not pair else f"{part}/{folder}"
                put(root / f"{wrapper}{path}/{built.total()}.png".lstrip("/"), noise(3, 3, seed=built.total()) % 4)
    build(root, *choose.sample(STRAYS, choose.randint(0, 3)))
    return built, pair


def test_a_tree_is_understood_as_built_or_refused_with_its_cause(tmp_path):
    refused = 0
    for seed in range(150):
        root = tmp_path / str(seed)
        built, pair = random_tree(root, random.Random(seed))
        done = cli("inspect", root, "--json")
        if done.returncode:
            assert done.returncode == 2 and "splits" in done.stderr, (seed, done.stderr)
            refused += 1
            continue
        found, splits, classes = strict_json(done.stdout), collections.Counter(), collections.Counter()
        for (split, name), count in built.items():
            splits[split] += count
            classes[name] += count
        assert found["classes"] == ({} if pair else classes), seed
        assert len(found["features"]) == (2 if pair else 1), seed
        assert found["splits"] == splits or (None in splits and sum(found["splits"].values()) == splits[None]), seed
        groups = [
            strict_json(cli("inspect", root, "--json", "--list", g).stdout) for g in ("used", "skipped", "passed-over")
        ]
        on_disk = {str(p.relative_to(root)).removesuffix("/._a.png") for p in root.rglob("*") if p.is_file()}
        assert sorted(itertools.chain(*groups)) == sorted(on_disk), seed
    assert refused < 15


def listed(folder, columns, rows, keys):
    for index in range(len(rows)):
        put(folder / f"{index}.png", noise(4, 4, seed=index))
    put(folder / "a.csv", "\n".join([f"path,{columns}", *(f"{i}.png,{row}" for i, row in enumerate(rows))]))
    return put(folder / "a.yaml", f"data: a.csv\n{keys}")


@pytest.mark.parametrize(
    ("columns", "rows", "keys"),
    [
        ("label", ["a;b", "a", "b;a;c", "a"], "task: multilabel"),
        ("label", ["a b", "a", "b a c", "a"], "task: multilabel"),
        ("a,b,c", ["1,1,0", "1,0,0", "1,1,1", "1,0,0"], "target: [a, b, c]"),
    ],
)
def test_each_of_several_labels_is_a_class(columns, rows, keys, tmp_path):
    assert inspected(listed(tmp_path, columns, rows, keys))["classes"] == {"a": 4, "b": 2, "c": 1}


def test_an_example_with_a_bad_cell_is_named_and_not_counted(tmp_path):
    found = inspected(listed(tmp_path, "age", ["1.5", "2.5", "old", "4.5", "5.5"], "task: regress\ntarget: age"))
    assert sum(found["splits"].values()) == 4
    assert "cannot use 1 example (2.png), since its age is 'old'" in found["warnings"][0]


def test_stats_says_when_a_run_would_train_on_less_than_it_measures(tmp_path):
    for index in range(10):
        put(tmp_path / f"train/{'ab'[index % 2]}/{index}.png", noise(4, 4, seed=index))
    done = cli("stats", tmp_path, "--split", "train", "--json")
    assert "all of it, including the 20% that a run keeps for evaluation" in done.stderr
    assert image_stats(tmp_path, "--split", "train")["images"] == 10 > inspected(tmp_path)["splits"]["train"]
    put(tmp_path / "val/a/0.png", noise(4, 4, seed=10))
    assert "all of it" not in cli("stats", tmp_path, "--split", "train").stderr
