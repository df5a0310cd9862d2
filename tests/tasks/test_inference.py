"""Which task a source is taken for, and where a run stops to ask."""

import json

import numpy as np
import PIL.Image
import pytest

from helpers import encode, noise, put, python
from imagenorm import ImagenormError
from imagenorm.config import Config
from imagenorm.resolve import resolve
from imagenorm.sources import evidence
from imagenorm.targets.inference import without_data

AGES = [round(18 + index * 0.37, 1) for index in range(157)] + [30.2] * 21
IDS = np.kron(np.array([[0, 1, 2], [3, 255, 0]], np.uint8), np.ones((6, 4), np.uint8))


def objective(data, **keys):
    """Also checks that the keys which it gives lead to the same task."""
    config = Config(data=str(data), **keys)
    found = resolve(config).for_training().objective
    settled = config.replace(**found.keys())
    again = resolve(settled).for_training().objective
    assert (again.task, again.targets, again.unused) == (found.task, found.targets, found.unused)
    return found


def manifest(folder, **columns):
    put(folder / "a.png", noise(4, 4))
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return put(folder / "list.jsonl", "\n".join(json.dumps({"path": "a.png", **row}) for row in rows))


def pairs(folder, mask, name="masks"):
    for index in range(2):
        put(folder / "images" / f"{index}.png", noise(12, 12, seed=index))
        if isinstance(mask, bytes):
            put(folder / name / f"{index}.png", mask)
        else:
            (folder / name).mkdir(exist_ok=True)
            np.save(folder / name / f"{index}.npy", mask)
    return folder


def paletted(ids):
    picture = PIL.Image.fromarray(ids)
    picture.putpalette(noise(768).tobytes())
    return picture


@pytest.mark.parametrize("keys", [{"label": "age"}, {"target": "age"}, {}, {"task": "regress"}])
def test_ages_are_regressed_and_an_unused_column_is_named(keys, tmp_path):
    found = objective(manifest(tmp_path, age=AGES, site=["north"] * 178), **keys)
    assert (found.task, found.targets, found.unused) == ("regress", ("age",), ("site",))
    assert str(found).startswith("Task: regress, to predict age (") and "Unused columns: site" in str(found)


@pytest.mark.parametrize(
    ("columns", "keys", "task", "targets"),
    [
        ({"label": ["cat", "dog"]}, {}, "classify", ("label",)),
        ({"label": list(range(10)) * 2}, {}, "classify", ("label",)),
        ({"label": list(range(100)) * 3}, {}, "classify", ("label",)),
        ({"class_id": list(range(7, 700, 7)) * 3}, {"label": "class_id"}, "classify", ("label",)),
        ({"grade": [0.5, 1, 1.5] * 9}, {"label": "grade"}, "classify", ("label",)),
        ({"label": ["tench, Tinca tinca", "goldfish, Carassius auratus"]}, {}, "classify", ("label",)),
        ({"label": ["red car", "red bus", "blue car", "blue bus"]}, {}, "classify", ("label",)),
        ({"species": ["cat", "dog"]}, {"target": "species"}, "classify", ("label",)),
        ({"species": ["cat", "dog"] * 2}, {}, "classify", ("label",)),
        ({"species": ["cat", "dog"] * 2, "site": list("xxyy")}, {"split_by": "site"}, "classify", ("label",)),
        ({"site": list("xxyy")}, {"split_by": "site"}, "image_to_image", ("image",)),
        ({"site": list("xxyy")}, {"target": "image"}, "image_to_image", ("image",)),
        ({"licence": ["CC0"] * 4, "id": range(4)}, {}, "image_to_image", ("image",)),
        ({"age": AGES}, {"target": "age", "task": "classify"}, "classify", ("label",)),
        ({"age": list(range(18, 80, 3))}, {"label": "age"}, "regress", ("age",)),
        ({"label": AGES}, {}, "regress", ("label",)),
        ({"label": [*AGES, "#DIV/0!"]}, {}, "regress", ("label",)),
        ({"label": [*range(10), "other"] * 2}, {}, "classify", ("label",)),
        ({"label": list(range(10))}, {"task": "regress"}, "regress", ("label",)),
        ({"count": list(range(10)) * 9}, {"target": "count"}, "regress", ("count",)),
        ({"age": [*AGES, "NA", ""], "id": range(180)}, {}, "regress", ("age",)),
        ({"age": AGES, "dose": AGES}, {"columns": ["dose"]}, "regress", ("age",)),
        ({"Dose (mg)": AGES, "age": AGES}, {"target": ["age", "dose (mg)"]}, "regress", ("age", "Dose (mg)")),
        ({"label": [["bird", "outdoor"], ["bird"], []]}, {}, "multilabel", ("label",)),
        ({"label": ["['bird', 'outdoor']", "['bird']"]}, {}, "multilabel", ("label",)),
        ({"label": ["a;b", "a", "b"]}, {"task": "multilabel"}, "multilabel", ("label",)),
        ({"bird": [0, 1], "tree": [1, 1]}, {"target": ["bird", "tree"]}, "multilabel", ("bird", "tree")),
        ({"width": AGES, "height": AGES, "fold": [0, 1] * 89}, {}, "image_to_image", ("image",)),
    ],
)
def test_columns(columns, keys, task, targets, tmp_path):
    found = objective(manifest(tmp_path, **columns), **keys)
    assert (found.task, found.targets) == (task, targets)


@pytest.mark.parametrize(
    ("columns", "keys", "message"),
    [
        ({"age": list(range(18, 80)) * 9}, {"label": "age"}, "`task: classify` if .* `task: regress` if"),
        ({"label": ["a;b", "a", "b"]}, {}, "`task: multilabel` for 2 labels .* `task: classify` for 3"),
        ({"age": AGES, "weight": AGES}, {}, r"`target: \[age, weight\]` .* `target: image`"),
        ({"kind": list("abab"), "site": list("xxyy")}, {}, r"(?s)\nlabel: kind\n.*\nlabel: site\n.*\ntarget: image$"),
        ({"text": ["a cat", "a dog", "a hen"]}, {}, "label: text"),
        ({"category_id": [3, 4, 3], "fold": [0, 1, 1]}, {}, "label: category_id"),
        ({"bird": [0, 1], "tree": [1, 0]}, {}, r'target: \["bird", "tree"\]'),
        ({"label": ["20,5", "21,75", "23"]}, {}, "like '20,5'. If they measure something"),
        ({"box": [[0.1, 0.5], [0.2, 0.3]]}, {"target": "box"}, "rows of 2 numbers"),
        ({"age": AGES}, {"target": "aeg"}, "Did you mean 'age'"),
        ({"age": AGES}, {"task": "regression"}, "Did you mean 'regress'"),
        ({"age": AGES}, {"task": "classify"}, "has no 'label'"),
        ({"age": AGES}, {"task": "segment"}, "Put masks/"),
        ({"age": AGES}, {"target": "age", "columns": ["age"]}, "is the target"),
        ({"age": AGES}, {"columns": ["dose"]}, "no column 'dose'"),
        ({"label": ["a", "b"], "site": ["x", "y"]}, {"columns": ["site"]}, "It needs numbers"),
        ({"label": ["a", "b"]}, {"task": "regress"}, "It needs numbers"),
    ],
)
def test_where_it_stops(columns, keys, message, tmp_path):
    with pytest.raises(ImagenormError, match=message):
        objective(manifest(tmp_path, **columns), **keys)


@pytest.mark.parametrize(
    ("mask", "keys", "task"),
    [
        (encode(paletted(IDS)), {}, "segment"),
        (encode(IDS), {}, "segment"),
        (encode(IDS > 1), {}, "segment"),
        (encode(np.dstack([IDS] * 3)), {}, "segment"),
        (IDS.astype(np.float32), {}, "segment"),
        (IDS / 7, {}, "image_to_image"),
        (encode(noise(12, 12)), {}, "image_to_image"),
        (encode(noise(12, 12, 3)), {}, "image_to_image"),
        (encode(noise(12, 12)), {"task": "segment"}, "segment"),
        (encode(IDS), {"task": "image_to_image"}, "image_to_image"),
        (encode(IDS), {"evaluate": {"max_error": 1}}, "image_to_image"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_masks(mask, keys, task, tmp_path):
    found = objective(pairs(tmp_path, mask), **keys)
    assert (found.task, found.targets) == (task, ("mask",))


def test_masks_in_colours_are_neither_ids_nor_an_image(tmp_path):
    with pytest.raises(ImagenormError, match=r"a few colours.*task: image_to_image"):
        objective(pairs(tmp_path, encode(paletted(IDS).convert("RGB"))))
    assert objective(tmp_path, task="image_to_image").targets == ("mask",)


def test_targets_are_images_unless_the_task_says_otherwise(tmp_path):
    assert objective(pairs(tmp_path, encode(IDS), "targets")).task == "image_to_image"
    config = Config(data="", **objective(tmp_path, task="segment").keys())
    assert config.feature("target").image.indices and config.feature("target").normalize is None


def test_data_out_of_reach():
    tasks = [{}, {"target": "age"}, {"task": "segment"}, {"features": {"image": {}, "target": {}}}]
    assert [tuple(without_data(Config(data="", **keys)).keys().values()) for keys in tasks] == [
        ("classify", "label"), ("regress", "age"), ("segment", "mask"), ("image_to_image", "target"),
    ]  # fmt: skip


def test_it_loads_no_tensorflow(tmp_path):
    code = """if True:
        import sys
        from imagenorm.config import Config
        from imagenorm.resolve import resolve
        config = Config(data=sys.argv[1])
        print(resolve(config).for_training().objective.task, "tensorflow" in sys.modules)
    """
    assert python(code, pairs(tmp_path, encode(IDS))).split() == ["segment", "False"]


def test_targets_are_read_without_a_task_or_keras(tmp_path):
    for index in range(2):
        put(tmp_path / f"{index}.png", np.full((4, 4), index, np.uint8))
    put(tmp_path / "a.csv", "path,label,tags,cat,dog,age\n0.png,a,b,1,0,1.5\n1.png,b,a;c,0,1,2.5\n")
    keys = ["", "task: multilabel\nlabel: tags", "target: [cat, dog]", "task: regress\ntarget: age"]
    configs = [put(tmp_path / f"{index}.yaml", f"data: a.csv\n{text}") for index, text in enumerate(keys)]
    code = """if True:
        import sys
        import imagenorm
        from imagenorm.config import load_config
        from imagenorm.resolve import resolve
        for path in sys.argv[1:]:
            resolved = resolve(load_config(path)).for_training()
            rows = map(resolved.cell_reader.read, resolved.catalog.outline())
            print(*[row.get("label", row.get("age")) for row in rows if row["source"] == "1.png"])
        assert not {"imagenorm.tasks", "keras", "tensorflow"} & set(sys.modules)
        for path in sys.argv[1:]:
            print(*[y.tolist() for x, y in imagenorm.dataset(path, split=None).as_numpy_iterator() if x.any()])
        assert "imagenorm.tasks" not in sys.modules  # TensorFlow may import Keras by itself.
    """
    stored, fed = ["b", "['a', 'c']", "['dog']", "2.5"], ["1", "[1.0, 0.0, 1.0]", "[0.0, 1.0]", "[2.5]"]
    assert python(code, *configs).splitlines() == stored + fed


def test_a_damaged_mask_is_left_to_ingestion_but_our_own_error_is_raised(tmp_path, monkeypatch):
    put(pairs(tmp_path, encode(IDS)) / "masks/0.png", encode(noise(12, 12))[:60])
    assert objective(tmp_path).task == "segment"
    monkeypatch.setattr(evidence, "_with_pixels", lambda *_, **__: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        objective(tmp_path)


def test_a_label_that_is_a_row_of_numbers_is_regressed(tmp_path):
    found = objective(manifest(tmp_path, label=[[0.1, 0.5], [0.2, 0.3]]))
    assert (found.task, found.targets) == ("regress", ("label_0", "label_1"))
