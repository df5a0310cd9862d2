"""Every way in finds the same examples, splits and columns in a source.

An image holds its own number in every pixel, so that a result tells which examples went into it. What is expected
follows from how the test wrote the files, and from the manual's rules.
"""

import collections
import csv
import dataclasses
import hashlib
import io
import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import imagenorm
from helpers import (
    assert_describes,
    cli,
    encode,
    example,
    image_stats,
    needs_tfx,
    pillow,
    put,
    python,
    write_records,
)
from imagenorm.config import Config, load_config
from imagenorm.resolve import resolve

pytestmark = pytest.mark.filterwarnings("ignore::imagenorm.ImagenormWarning")
SPLITS = ("train", "eval")


def pixels(number):
    image = np.full((4, 4, 3), number, np.uint8)
    image[0, 1, 1:] = number**2 % 251, number**3 % 241  # So that two sets of images hardly have the same moments.
    return image


def name_of_class(number):
    return "ab"[number % 2]


@dataclasses.dataclass
class Layout:
    """What was written, by the numbers of the images, and what must be made of it."""

    names: dict[int, str]  # Every example of the source.
    train: list[int]
    eval: list[int]
    own: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # The splits that the source names.
    keys: dict = dataclasses.field(default_factory=dict)  # Of the config.
    task: str = "classify"
    unused: tuple[str, ...] = ()
    stored: tuple[str, ...] = ("image", "label", "source")  # The columns of an ingested example.
    shown: dict[int, int] = dataclasses.field(default_factory=dict)  # The image that a copy shows.
    label: object = name_of_class


def fraction(text):
    return int(hashlib.sha256(text.encode()).hexdigest()[:12], 16) / 16**12


def hashed(keys):
    """Divides numbers by the hash of their keys, of which a fifth is held out."""
    held_out = [number for number, key in keys.items() if fraction(key) < 0.2]
    assert 0 < len(held_out) < len(keys)
    return [number for number in keys if number not in held_out], held_out


def files(root, pattern, numbers):
    names = {number: pattern.format(number=number, label=name_of_class(number)) for number in numbers}
    for number, name in names.items():
        put(root / name, pixels(number))
    return names


def table(root, header, cells, count=24):
    names = files(root, "{number}.png", range(count))
    put(root / "list.csv", "\n".join([f"path,{header}", *(f"{name},{cells(n)}" for n, name in names.items())]))
    return names


TRAIN, HELD_OUT, THIRD = list(range(16)), list(range(16, 24)), list(range(24, 28))


def class_folders(root):
    names = files(root, "{label}/{number}.png", range(24))
    return Layout(names, *hashed(names))


def _lopsided(root, is_held_out):
    numbers = [n for n in range(99) if (fraction(f"{name_of_class(n)}/{n}.png") < 0.2) == is_held_out][:6]
    names = files(root, "{label}/{number}.png", numbers)
    return names, sorted(numbers, key=lambda number: fraction(names[number]))


def a_hash_that_holds_nothing_out(root):
    names, by_hash = _lopsided(root, False)
    return Layout(names, by_hash[1:], by_hash[:1])


def a_hash_that_holds_everything_out(root):
    names, by_hash = _lopsided(root, True)
    return Layout(names, by_hash[-1:], by_hash[:-1])


def split_folders(root, **own):
    own = own or {"train": TRAIN, "eval": HELD_OUT, "test": THIRD}
    names = {}
    for split, numbers in own.items():
        names |= files(root, split + "/{label}/{number}.png", numbers)
    return Layout(names, TRAIN, HELD_OUT, own)


def a_test_split_that_serves_for_evaluation(root):
    return split_folders(root, train=TRAIN, test=HELD_OUT)


def a_training_split_alone(root):
    names = files(root, "train/{label}/{number}.png", range(24))
    return Layout(names, *hashed(names), {"train": list(names)}, {"splits": {"train": "train"}})


def a_test_split_without_labels(root):
    names = files(root, "train/{label}/{number}.png", range(24))
    return Layout(
        names | files(root, "test/{number}.png", THIRD), *hashed(names), {"train": list(names), "test": THIRD}
    )


def a_held_out_copy(root):
    layout = split_folders(root, train=TRAIN, eval=[*HELD_OUT, 30])
    put(root / layout.names[30], pixels(2))
    return dataclasses.replace(layout, shown={30: 2})


def masks(root):
    names = files(root, "images/{number}.png", range(24))
    for number in names:
        put(root / "masks" / f"{number}.png", np.eye(4, dtype=np.uint8))
    return Layout(names, *hashed(names), task="segment", stored=("image", "mask", "source"), label=None)


def a_manifest_with_columns(root):
    names = table(root, "label,Age,site", lambda n: f"{name_of_class(n)},{n + 0.5},s{n % 3}")
    keys = {"data": "data/list.csv", "columns": ["age"]}
    return Layout(names, *hashed(names), keys=keys, unused=("site",), stored=("age", "image", "label", "source"))


def a_manifest_divided_by_patient(root):
    names = table(root, "label,patient", lambda n: f"{name_of_class(n)},P{n // 2}")
    keys = {"data": "data/list.csv", "split_by": "patient"}
    return Layout(names, *hashed({n: f"P{n // 2}" for n in names}), keys=keys)


def another_column_as_the_target(root):
    names = table(root, "species", name_of_class)
    return Layout(names, *hashed(names), keys={"data": "data/list.csv", "target": "species"})


def amounts_with_a_test_split_that_has_none(root):
    names = table(root, "label,split", lambda n: ",test" if n in THIRD else f"{n + 0.5},train", 28)
    known = {number: name for number, name in names.items() if number not in THIRD}
    own = {"train": list(known), "test": THIRD}
    return Layout(names, *hashed(known), own, {"data": "data/list.csv"}, "regress", label=None)


def lists_of_labels_of_which_some_are_missing(root):
    names = files(root, "{number}.png", range(24))
    rows = [{"path": name} | ({"labels": ["a", "b"][: n % 3]} if n % 3 else {}) for n, name in names.items()]
    put(root / "list.jsonl", "\n".join(map(json.dumps, rows)))
    return Layout(names, *hashed(names), keys={"data": "data/list.jsonl"}, task="multilabel", label=None)


def an_archive(root):
    layout = split_folders(root.parent / "unpacked")
    shutil.make_archive(root / "all", "zip", root.parent / "unpacked")
    return dataclasses.replace(layout, names=dict.fromkeys(layout.names), keys={"data": "data/all.zip"})


def _shards(write):
    own = {"train": TRAIN, "eval": HELD_OUT}
    for split, numbers in own.items():
        write(split, [pixels(number) for number in numbers], [name_of_class(number) for number in numbers])
    return Layout(dict.fromkeys(TRAIN + HELD_OUT), TRAIN, HELD_OUT, own)


def arrays(root):
    return _shards(lambda split, images, labels: np.savez(root / f"{split}.npz", x=images, y=labels))


def parquet(root):
    def write(split, images, labels):
        pq.write_table(pa.table({"image": list(map(encode, images)), "label": labels}), root / f"{split}.parquet")

    return _shards(write)


def records(root):
    def write(split, images, labels):
        stored = [example(image=encode(x), label=y.encode()) for x, y in zip(images, labels, strict=True)]
        write_records(root / f"{split}.tfrecord", stored)

    return _shards(write)


def records_that_name_only_their_test_split(root):
    layout = records(root)
    (root / "train.tfrecord").rename(root / "data.tfrecord")
    (root / "eval.tfrecord").rename(root / "test.tfrecord")
    return dataclasses.replace(layout, own={"test": HELD_OUT})


def spans(root):
    first = split_folders(root / "day-1", train=TRAIN[:8], eval=HELD_OUT[:4])
    second = split_folders(root / "day-2", train=TRAIN[8:], eval=HELD_OUT[4:])
    own = {"train": TRAIN, "eval": HELD_OUT}
    return Layout(first.names | second.names, TRAIN, HELD_OUT, own, {"data": "data/day-{SPAN}", "spans": 2})


LAYOUTS = [
    class_folders,
    a_hash_that_holds_nothing_out,
    a_hash_that_holds_everything_out,
    split_folders,
    a_test_split_that_serves_for_evaluation,
    a_training_split_alone,
    a_test_split_without_labels,
    a_held_out_copy,
    masks,
    a_manifest_with_columns,
    a_manifest_divided_by_patient,
    another_column_as_the_target,
    amounts_with_a_test_split_that_has_none,
    lists_of_labels_of_which_some_are_missing,
    an_archive,
    arrays,
    parquet,
    records,
    records_that_name_only_their_test_split,
    spans,
]


def written(write, folder):
    (folder / "data").mkdir()
    layout = write(folder / "data")
    return layout, put(folder / "config.yaml", json.dumps({"data": "data", **layout.keys}))


@pytest.fixture(params=LAYOUTS)
def source(request, tmp_path):
    return written(request.param, tmp_path)


def images_of(layout, numbers):
    return np.stack([pixels(layout.shown.get(number, number)) for number in numbers])


def test_inspect(source):
    layout, config = source
    done = cli("inspect", config, "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    third = layout.own.get("test", []) if "eval" in layout.own else []
    counts = {"train": len(layout.train), "eval": len(layout.eval), "test": len(third)}
    assert found["splits"] == {split: count for split, count in counts.items() if count}
    assert (found["task"], tuple(found["unused_columns"])) == (layout.task, layout.unused)
    assert found["features"] == [name for name in layout.stored if name in ("image", "mask")]
    if layout.label:
        assert found["classes"] == collections.Counter(map(layout.label, layout.train + layout.eval + third))


@pytest.mark.parametrize("split", [None, "all", "eval"])
def test_stats_and_statistics(source, split):
    """They measure a split that the source names whole, but for copies, and any other as a run has it."""
    layout, config = source
    numbers = layout.names
    if split == "eval" or (split is None and layout.own):
        numbers = [
            n for n in layout.own.get(split or "train", getattr(layout, split or "train")) if n not in layout.shown
        ]
    images = images_of(layout, numbers)
    assert_describes(image_stats(config, *(["--split", split] if split else [])), images)
    measured = imagenorm.statistics(config, split=split)
    measured = measured["image"] if isinstance(measured, dict) else measured
    assert measured.images == len(images)
    np.testing.assert_allclose(measured.mean, images.mean((0, 1, 2)), rtol=1e-12)


@pytest.mark.parametrize("split", SPLITS)
def test_fit(source, split):
    layout, config = source
    images, fitted = images_of(layout, getattr(layout, split)), imagenorm.fit(config, split=split)
    np.testing.assert_allclose(fitted.offset, images.mean((0, 1, 2)), rtol=1e-12)


@pytest.mark.parametrize("split", SPLITS)
def test_dataset(source, split):
    layout, config = source
    dataset, numbers = imagenorm.dataset(config, split=split), []
    for inputs, target in dataset.as_numpy_iterator():
        inputs = inputs if isinstance(inputs, dict) else {"image": inputs}
        assert set(inputs) == set(layout.stored) - {"label", "mask", "source"}
        numbers.append(int(inputs["image"][0, 0, 0]))
        assert inputs.get("age", numbers[-1] + 0.5) == numbers[-1] + 0.5
        assert not layout.label or dataset.class_names[target] == layout.label(numbers[-1])
    assert sorted(numbers) == sorted(getattr(layout, split))


@pytest.fixture(scope="module")
def echo(made_once):
    """A model that answers with the number of its image."""

    def make(folder):
        unchanged = imagenorm.fit(pixels(0)[None], imagenorm.Normalize(mean=0, std=1))
        imagenorm.export_model(tf.function(lambda x: x[:, 0, 0, 0]), unchanged, folder, image=imagenorm.Image(size=4))

    return made_once("echo", make)


@pytest.mark.usefixtures("unoptimized")
def test_predict(source, echo):
    """It answers for every example of the source, or of one of the source's own splits."""
    layout, config = source
    for split, numbers in {None: layout.names, **layout.own}.items():
        done = cli("predict", echo, config, *(["--split", split] if split else []))
        assert done.returncode == 0, done.stderr
        answers = [(round(float(number)), name) for name, number in list(csv.reader(io.StringIO(done.stdout)))[1:]]
        assert sorted(number for number, _ in answers) == sorted(layout.shown.get(n, n) for n in numbers)
        assert {(layout.shown.get(n, n), layout.names[n]) for n in numbers if layout.names[n]} <= set(answers)


def ingested(reader, folder):
    """Runs the executor of an `ImageExampleGen`, and returns the rows of each split by their images' numbers."""
    outputs = {name: [channel.type()] for name, channel in reader.outputs.items()}
    for name, (artifact,) in outputs.items():
        artifact.uri = str(folder / name)
    executor = reader.executor_spec.executor_class
    executor(executor.Context(["--runner=FnApiRunner"])).Do({}, outputs, dict(reader.exec_properties))
    splits = collections.defaultdict(list)
    for shard in folder.glob("examples/Split-*/*"):
        for record in tf.data.TFRecordDataset(str(shard), "GZIP").as_numpy_iterator():
            row = tf.train.Example.FromString(record).features.feature
            stored = row["image"].bytes_list.value[0]
            image = pillow(stored) if stored.startswith(b"\x89PNG") else tf.io.parse_tensor(stored, tf.uint8)
            splits[shard.parent.name.removeprefix("Split-")].append((int(image[0, 0, 0]), row))
    return splits


@needs_tfx
@pytest.mark.pipeline
def test_example_gen(source, tmp_path):
    from imagenorm.tfx import ImageExampleGen, create_pipeline

    layout, config = source
    readers = [
        step for step in create_pipeline(config, out=tmp_path / "out").components if type(step) is ImageExampleGen
    ]
    results = [ingested(reader, tmp_path / reader.id) for reader in readers]
    for split in SPLITS:
        rows = [row for result in results for row in result[split]]
        assert sorted(number for number, _ in rows) == sorted(getattr(layout, split))
        for number, row in rows:
            assert tuple(sorted(row)) == layout.stored
            assert layout.names[number] in (None, row["source"].bytes_list.value[0].decode())
            assert not layout.label or row["label"].bytes_list.value == [layout.label(number).encode()]


@needs_tfx
@pytest.mark.pipeline
@pytest.mark.parametrize("write", [class_folders, another_column_as_the_target, spans])
def test_a_step_that_is_handed_the_data_does_not_list_it_again(write, tmp_path):
    from imagenorm.tfx.components.example_gen.component import FingerprintDriver, hand_over
    from imagenorm.tfx.pipeline import example_gen

    layout, config = written(write, tmp_path)
    resolved, driver, numbers = resolve(load_config(config)).for_training(), FingerprintDriver(None), []
    for span, (location, _) in resolved.catalog.span_listings.items():
        reader = example_gen(resolved.config, location, span)
        unaided = driver.added_properties(reader.exec_properties)
        hand_over(reader, dataclasses.replace(resolved, catalog=resolved.catalog.of_span(span)), str(tmp_path / "to"))
        put(tmp_path / location.removesuffix("list.csv") / "train" / "a" / "99.png", pixels(99))
        assert driver.added_properties(reader.exec_properties) == unaided  # Or the two would not share TFX's cache.
        numbers += [number for rows in ingested(reader, tmp_path / reader.id).values() for number, _ in rows]
    assert sorted(numbers) == sorted(layout.names)


@needs_tfx
@pytest.mark.pipeline
def test_ingestion_moves_another_image_over_if_the_held_out_one_is_unreadable(tmp_path):
    from imagenorm.tfx import ImageExampleGen

    layout, _ = written(a_hash_that_holds_nothing_out, tmp_path)
    put(tmp_path / "data" / layout.names[layout.eval[0]], encode(pixels(0))[:50])
    splits = ingested(ImageExampleGen(tmp_path / "data", skip_bad=True), tmp_path)
    assert [number for number, _ in splits["eval"]] == layout.train[:1] and len(splits["train"]) == 4


def test_a_pickled_description_is_whole(source, tmp_path):
    layout, config = source
    resolved = resolve(load_config(config)).for_training()
    assert resolved.cell_reader and resolved.division and resolved.fingerprint
    copy = pickle.loads(pickle.dumps(resolved))
    put(tmp_path / "data" / "a" / "99.png", pixels(99))
    assert (copy.fingerprint, copy.objective, copy.config) == (
        resolved.fingerprint,
        resolved.objective,
        resolved.config,
    )
    images = {name: feature.stored_as() for name, feature in copy.features.items()}
    items = copy.select("eval").items(lambda chunks: (item for chunk in chunks for item in chunk.read(images)))
    assert len(list(items)) == len(layout.eval)
    with pytest.raises(dataclasses.FrozenInstanceError):
        copy.config = Config(data="elsewhere")


def test_data_without_a_task_is_measured_and_tensorflow_is_not_loaded(tmp_path):
    names = table(tmp_path, "weight,length", lambda n: f"{n + 0.5},{n + 0.25}")
    assert "all hold numbers" in cli("inspect", tmp_path / "list.csv", "--json").stdout
    code = """if True:
        import sys
        from imagenorm.cli.main import main
        assert main(["stats", sys.argv[1], "--split", "train", "--json"]) == 0 and "tensorflow" not in sys.modules
    """
    measured = json.loads(python(code, tmp_path / "list.csv"))["features"]["image"]
    assert_describes(measured, [pixels(number) for number in hashed(names)[0]])


def test_a_lone_image_stays_on_the_side_of_its_hash(tmp_path):
    files(tmp_path, "{number}.png", [next(n for n in range(9) if fraction(f"{n}.png") > 0.2)])
    assert len(list(imagenorm.dataset(tmp_path))) == image_stats(tmp_path, "--split", "train")["images"] == 1
