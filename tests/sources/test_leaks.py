"""Held-out copies of training images are left out, from every kind of source and on every way in."""

import hashlib
import json
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import imagenorm
from helpers import assert_describes, cli, encode, example, image_stats, needs_tfx, noise, put, refusal, write_records

IMAGES = noise(12, 6, 6, 3)
TRAIN, OWN = IMAGES[:8], IMAGES[8:]
HELD_OUT = np.stack([OWN[0], TRAIN[3], *OWN[1:], TRAIN[4]])


def folders(root, **splits):
    for split, images in splits.items():
        for index, image in enumerate(images):
            put(root / split / "ab"[index % 2] / f"{index}.png", image)
    return root


def manifest(root, **splits):
    """A copy is the same path, listed again."""
    rows = ["path,label,split"]
    for split, images in splits.items():
        for index, image in enumerate(images):
            path = put(root / f"{hashlib.sha256(image.tobytes()).hexdigest()[:8]}.png", image)
            rows.append(f"{path.name},{'ab'[index % 2]},{split}")
    return put(root / "list.csv", "\n".join(rows))


def archive(root, **splits):
    return shutil.make_archive(root / "all", "zip", folders(root / "unpacked", **splits))


def labelled_stacks(root, **splits):
    for split, images in splits.items():
        np.savez(root / f"{split}.npz", x=images, y=np.arange(len(images)) % 2)
    return root


def bare_stacks(root, **splits):
    for split, images in splits.items():
        np.save(root / f"{split}.npy", images)
    return root


def records(root, **splits):
    for split, images in splits.items():
        stored = [example(image=encode(image), label=index % 2) for index, image in enumerate(images)]
        write_records(root / f"{split}.tfrecord", stored)
    return root


def parquet(root, **splits):
    for split, images in splits.items():
        table = pa.table({"image": list(map(encode, images)), "label": np.arange(len(images)) % 2})
        pq.write_table(table, root / f"{split}.parquet")
    return root


KINDS = [folders, manifest, archive, labelled_stacks, bare_stacks, records, parquet]


def inspected(source):
    done = cli("inspect", source, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def pixels_in(source, split):
    elements = imagenorm.dataset(source, split=split).as_numpy_iterator()
    return sorted(tf.nest.flatten(element)[0].tobytes() for element in elements)


def as_bytes(images):
    return sorted(image.tobytes() for image in images)


@pytest.mark.parametrize("write", KINDS)
def test_copies_in_a_given_split_are_left_out_and_named(write, tmp_path):
    source = write(tmp_path, train=TRAIN, val=HELD_OUT)
    found = inspected(source)
    assert found["splits"] == {"train": 8, "eval": 4}
    (warning,) = found["warnings"]
    assert len(found["copies"]) == 2 and "leaves them out" in warning
    assert all(f"{copy['source']} is the same as {copy['copy_of']}" in warning for copy in found["copies"])
    assert_describes(image_stats(source, "--split", "eval"), OWN)
    assert cli("stats", source, "--split", "eval").stderr.count(warning) == 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert pixels_in(source, "eval") == as_bytes(OWN)
    assert [str(item.message) for item in caught].count(warning) == 1
    assert_describes(image_stats(source, "--split", "train"), TRAIN)
    assert image_stats(source, "--split", "all")["images"] == 14


@pytest.mark.filterwarnings("ignore::imagenorm.ImagenormWarning")
@pytest.mark.parametrize("write", [kind for kind in KINDS if kind is not manifest])
def test_copies_that_the_hash_holds_out_are_left_out(write, tmp_path):
    images = noise(40, 6, 6, 3)
    source = write(tmp_path, all=np.concatenate([images, images[:30]]))
    train, held_out, found = pixels_in(source, "train"), pixels_in(source, "eval"), inspected(source)
    assert held_out and not set(train) & set(held_out) and {*train, *held_out} == set(as_bytes(images))
    assert found["splits"] == {"train": len(train), "eval": len(held_out)}
    assert len(found["copies"]) == 70 - len(train) - len(held_out) > 0
    assert image_stats(source, "--split", "eval")["images"] == len(held_out)


@pytest.mark.filterwarnings("ignore::imagenorm.ImagenormWarning")
def test_a_test_split_loses_copies_of_training_images_alone(tmp_path):
    folders(tmp_path, train=TRAIN, test=HELD_OUT)
    assert inspected(tmp_path)["splits"] == {"train": 8, "eval": 4} and pixels_in(tmp_path, "eval") == as_bytes(OWN)
    assert_describes(image_stats(tmp_path, "--split", "test"), OWN)
    found = inspected(folders(tmp_path, val=OWN[[0, 0, 1]]))
    assert found["splits"] == {"train": 8, "eval": 3, "test": 4} and pixels_in(tmp_path, "test") == as_bytes(OWN)
    assert sum("with the eval split" in text and "too good" in text for text in found["warnings"]) == 1


@pytest.mark.parametrize("write", [folders, labelled_stacks])
@pytest.mark.parametrize(
    ("image", "times", "is_kept"),
    [(np.full((6, 6, 3), (0, 9, 200), np.uint8), 2, True), (IMAGES[0] * 0, 1, False), (IMAGES[0] // 2, 2, False)],
)
def test_only_a_blank_image_that_recurs_in_training_is_no_copy(write, image, times, is_kept, tmp_path):
    found = inspected(write(tmp_path, train=np.stack([*TRAIN, *[image] * times]), val=np.stack([*OWN, image])))
    assert (found["splits"]["eval"], found["warnings"] == []) == (4 + is_kept, is_kept)


def test_inputs_decide_and_masks_do_not(tmp_path):
    for split, images in (("train", TRAIN), ("val", HELD_OUT)):
        for index, image in enumerate(images):
            put(tmp_path / split / "images" / f"{index}.png", image)
            is_redrawn = (split, index) == ("val", 1)
            put(tmp_path / split / "masks" / f"{index}.png", np.eye(6, k=is_redrawn, dtype=np.uint8))
    assert inspected(tmp_path)["splits"] == {"train": 8, "eval": 4}


@pytest.mark.parametrize("write", [folders, records])
@pytest.mark.parametrize("split", ["val", "test"])
def test_a_validation_split_of_nothing_but_copies_stops(write, split, tmp_path):
    write(tmp_path, train=TRAIN, **{split: TRAIN[:2]})
    for line in (
        ["stats", "--split", split.replace("val", "eval")],
        ["init", "--out", tmp_path / "a.yaml"],
    ):
        message = refusal(line[0], tmp_path, *line[1:])
        assert "is a copy of a training image" in message and "Give it images of its own" in message
    assert "`run` would stop" in inspected(tmp_path)["warnings"][-1]
    assert image_stats(tmp_path, "--split", "train")["images"] == 8
    assert inspected(write(tmp_path, **{split: HELD_OUT[:2]}))["splits"] == {"train": 8, "eval": 1}


@pytest.mark.parametrize("count", [2, 30])
def test_a_hash_that_holds_out_nothing_but_copies_stops(count, tmp_path):
    assert "`split_by`" in inspected(folders(tmp_path, all=[IMAGES[0]] * count))["warnings"][-1]
    assert inspected(folders(tmp_path, all=noise(count, 6, 6, 3)))["copies"] == []


@pytest.mark.filterwarnings("ignore::imagenorm.ImagenormWarning")
def test_each_span_loses_copies_of_its_own_training_images(tmp_path):
    """The files of both spans have the same names."""
    folders(tmp_path / "day-1", train=TRAIN, val=HELD_OUT)
    folders(tmp_path / "day-2", train=TRAIN // 2, val=[*OWN // 2, TRAIN[0]])
    config = put(tmp_path / "a.yaml", "data: day-{SPAN}\nspans: 2")
    found = inspected(config)
    assert (
        found["splits"]["eval"] == 9 == sum(inspected(tmp_path / day)["splits"]["eval"] for day in ("day-1", "day-2"))
    )
    assert pixels_in(config, "eval") == as_bytes([*OWN, *OWN // 2, TRAIN[0]])
    assert "span 2: val/a/4.png is the same as span 1: train/a/0.png), so held-out" in found["warnings"][1]


def test_containers_that_are_too_large_to_compare_are_said_to_be(tmp_path):
    bare_stacks(tmp_path, train=TRAIN, val=HELD_OUT)
    assert "not checked" not in cli("inspect", tmp_path).stdout
    np.lib.format.open_memmap(tmp_path / "train.npy", "w+", np.uint8, (400, 1024, 1024, 3))  # A sparse file.
    assert "not checked for copies" in cli("inspect", tmp_path).stdout
    assert "not checked for copies" in cli("stats", tmp_path, "--split", "eval").stderr


@needs_tfx
@pytest.mark.pipeline
@pytest.mark.parametrize(
    "splits", [{"train": TRAIN, "test": HELD_OUT}, {"all": np.tile(noise(30, 6, 6, 3), (2, 1, 1, 1))}]
)
def test_ingestion_writes_what_inspect_counts(splits, tmp_path):
    from tfx.types import standard_artifacts

    from imagenorm.measure.profile import Profile
    from imagenorm.tfx.components.example_gen.executor import IngestExecutor

    source = records(tmp_path / "data", **splits)
    outputs = {"examples": [standard_artifacts.Examples()], "schema": [standard_artifacts.Schema()]}
    for name, (artifact,) in outputs.items():
        artifact.uri = str(tmp_path / name)
    context = IngestExecutor.Context(["--runner=FnApiRunner", "--sdk_container_image=unused"])
    IngestExecutor(context).Do({}, outputs, {"input_base": str(source), "options": "{}", "span": 0})

    written = {}
    for split in ("train", "eval"):
        stored = tf.data.TFRecordDataset(list(map(str, tmp_path.glob(f"examples/Split-{split}/*"))), "GZIP")
        rows = map(tf.train.Example.FromString, stored.as_numpy_iterator())
        written[split] = [row.features.feature["image"].bytes_list.value[0] for row in rows]
    assert not set(written["train"]) & set(written["eval"])
    found, profile = inspected(source), Profile.load(tmp_path / "examples" / "profile.json")
    assert {split: len(images) for split, images in written.items()} == found["splits"] == profile.used
    assert found["copies"] and (profile.copies, profile.warnings) == (found["copies"], found["warnings"])
