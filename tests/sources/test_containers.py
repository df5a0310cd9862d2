"""Archives, WebDataset shards and Parquet, written by the standard library and by Arrow."""

import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import imagenorm
from helpers import assert_describes, cli, encode, image_stats, noise, put, refusal, strict_json
from imagenorm import ImagenormError
from miniatures import readings
from trees import as_used, counts, understood

IMAGES = [noise(5 + index % 3, 6, 3, seed=index) for index in range(12)]
TREE = {f"{'val' if i > 7 else 'train'}/{'ab'[i % 2]}/{i}.png": encode(image) for i, image in enumerate(IMAGES)}


def pack(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, {".tar": "w", ".tgz": "w:gz"}.get(path.suffix, f"w:{path.suffix[1:]}")) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def inspected(*arguments):
    done = cli("inspect", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def assert_same_percentiles(source, images):
    pixels, shares = np.concatenate([image.reshape(-1, 3) for image in images]), [0.5, 50, 99.5]
    found = imagenorm.statistics(source, split="train").percentile(shares)
    np.testing.assert_allclose(found, np.percentile(pixels, shares, axis=0), rtol=1e-12)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz"])
def test_an_archive_is_its_folder(tmp_path, name):
    side = {"__MACOSX/set/._0.png": b"x", "set/README.md": b"x"}
    path = pack(tmp_path / name, {f"./set/{key}" if "t" in name else f"set/{key}": x for key, x in TREE.items()} | side)
    found = inspected(path)
    assert (found["splits"], found["classes"], found["warnings"]) == ({"train": 8, "eval": 4}, {"a": 6, "b": 6}, [])
    assert found["files"] == {"used": 12, "skipped": 0, "passed_over": 2}
    measured = image_stats(path, "--split", "train")
    assert_describes(measured, IMAGES[:8])
    assert_same_percentiles(path, IMAGES[:8])
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_archives_stand_for_splits_classes_and_pairs(tmp_path):
    for split in ("train", "val"):
        pack(tmp_path / "splits" / f"{split}.zip", {k.split("/", 1)[1]: x for k, x in TREE.items() if split in k})
    assert inspected(tmp_path / "splits")["splits"] == {"train": 8, "eval": 4}
    for name in "ab":
        pack(tmp_path / "classes" / f"{name}.tar", {k[-6:].strip("/"): x for k, x in TREE.items() if f"/{name}/" in k})
    assert inspected(tmp_path / "classes")["classes"] == {"a": 6, "b": 6}
    pairs = {f"images/{i}.png": encode(x) for i, x in enumerate(IMAGES)}
    pairs |= {f"masks/{i}.png": encode(x[..., 0] // 128) for i, x in reversed(list(enumerate(IMAGES)))}
    path = pack(tmp_path / "pairs.tar.gz", pairs)
    assert inspected(path)["task"] == "segment"
    assert_describes(image_stats(path), IMAGES)


def test_webdataset_shards(tmp_path):
    for shard, numbers in {"train-000": range(4), "train-001": range(4, 8), "val-000": range(8, 12)}.items():
        samples = {}
        for i in numbers:
            samples |= {f"{i}.png": encode(IMAGES[i]), f"{i}.cls": b"%d\n" % (i % 3)}
            samples[f"{i}.json"] = json.dumps({"site": "AB"[i % 2]}).encode()
        pack(tmp_path / f"{shard}.tar", samples)
    found = inspected(tmp_path)
    assert (found["splits"], found["classes"]) == ({"train": 8, "eval": 4}, {"0": 4, "1": 4, "2": 4})
    assert (found["unused_columns"], found["files"]["used"]) == (["site"], 36)
    assert_describes(image_stats(tmp_path, "--by", "site", "--split", "all")["groups"]["B"], IMAGES[1::2])


def test_webdataset_pairs(tmp_path):
    samples = {}
    for i, image in enumerate(IMAGES):
        samples |= {f"{i}.png": encode(image), f"{i}.mask.png": encode(image[..., 0] // 128)}
    assert inspected(pack(tmp_path / "shard-0.tar", samples))["features"] == ["image", "mask"]
    assert_describes(image_stats(tmp_path), IMAGES)


def test_an_archive_beside_its_unpacked_files_is_named_and_not_counted_twice(tmp_path):
    for name, content in TREE.items():
        put(tmp_path / name, content)
    pack(tmp_path / "download.zip", TREE)
    assert "download.zip" in inspected(tmp_path)["warnings"][0]
    assert image_stats(tmp_path, "--split", "all")["images"] == 12


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
@pytest.mark.parametrize("kept", [0.3, 0.5, 2048])
def test_a_cut_off_archive_is_refused(tmp_path, name, kept):
    whole = pack(tmp_path / name, TREE).read_bytes()
    put(tmp_path / name, whole[: min(kept, len(whole) - 40) if kept > 1 else int(len(whole) * kept)])
    assert "cut off or damaged" in refusal("stats", tmp_path / name)


def test_a_damaged_member_is_skipped_by_name(tmp_path):
    whole = bytearray(pack(tmp_path / "a.zip", TREE).read_bytes())
    whole[100] ^= 255
    put(tmp_path / "a.zip", bytes(whole))
    assert "train/a/0.png" in refusal("stats", tmp_path / "a.zip")
    assert_describes(image_stats(tmp_path / "a.zip", "--skip-bad"), IMAGES[1:8])


def test_an_archive_that_expands_too_far_is_refused_from_its_header(tmp_path):
    info = tarfile.TarInfo("huge.png")
    info.size = 1 << 40
    assert "IMAGENORM_MAX_EXPANSION" in refusal("stats", put(tmp_path / "a.tar.gz", gzip.compress(info.tobuf())))


def write_parquet(path, columns, names=None):
    table = pa.table(columns)
    described = {name: {"names": classes, "_type": "ClassLabel"} for name, classes in (names or {}).items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": described}})})
    pq.write_table(table, path, row_group_size=3)
    return path


def structs(images):
    return [{"bytes": encode(image), "path": None} for image in images]


def test_hugging_face_parquet(tmp_path):
    for split, numbers in {"train": range(8), "validation": range(8, 10), "test": range(10, 12)}.items():
        columns = {"img": structs(IMAGES[i] for i in numbers), "site": ["AB"[i % 2] for i in numbers]}
        columns["label"] = [-1 if split == "test" else i % 2 for i in numbers]
        write_parquet(tmp_path / "data" / f"{split}-00000-of-00001.parquet", columns, {"label": ["cat", "dog"]})
    found = inspected(tmp_path)
    assert (found["splits"], found["classes"]) == ({"train": 8, "eval": 2}, {"cat": 5, "dog": 5})
    assert "test split" in found["warnings"][0]
    measured = image_stats(tmp_path, "--split", "train", "--by", "label")
    assert_describes(measured, IMAGES[:8])
    assert_same_percentiles(tmp_path, IMAGES[:8])
    assert_describes(measured["groups"]["dog"], IMAGES[1:8:2])


def test_parquet_columns_are_chosen_or_refused(tmp_path):
    masks = structs(image[..., 0] // 128 for image in IMAGES)
    pairs = write_parquet(tmp_path / "a.parquet", {"pixel_values": structs(IMAGES), "label": masks})
    assert inspected(pairs)["task"] == "segment"
    two = write_parquet(tmp_path / "b.parquet", {"left": structs(IMAGES), "right": structs(IMAGES[:1] * 12)})
    assert "left, right" in refusal("stats", two)
    assert_describes(image_stats(two, "--key", "left"), IMAGES)
    assert inspected(two, "--key", "left")["splits"].keys() == {"train", "eval"}
    assert "manifest" in refusal("stats", write_parquet(tmp_path / "c.parquet", {"path": ["a.png"]}))
    holes = write_parquet(tmp_path / "d.parquet", {"image": [*structs(IMAGES), {"bytes": None, "path": "a.png"}]})
    assert "d.parquet[12]" in refusal("stats", holes)
    assert "cut off" in refusal("stats", put(tmp_path / "e.parquet", two.read_bytes()[:500]))


def pasted(folder, data, lines):
    """A config of the lines that an error offered."""
    return put(folder / "pasted.yaml", lines if "data:" in lines else f"data: {data}\n{lines}")


@pytest.mark.parametrize("name", ["{}/train-00000-of-00001.parquet", "{}/train/0000.parquet", "{}-train.parquet"])
def test_each_config_of_a_parquet_data_set_is_a_data_set(tmp_path, name):
    for config, images in {"cropped": IMAGES[:4], "full": IMAGES[4:]}.items():
        write_parquet(tmp_path / "set" / name.format(config), {"image": structs(images)})
        write_parquet(tmp_path / "set" / name.format(config).replace("train", "test"), {"image": structs(IMAGES[:1])})
    options = readings(refusal("stats", tmp_path / "set"))
    for lines, images in zip(options, (IMAGES[:4], IMAGES[4:], IMAGES), strict=True):
        assert_describes(image_stats(pasted(tmp_path, "set", lines)), images)


@pytest.mark.parametrize(
    "name", ["year={}/train-0.parquet", "data/train-0000{0}-of-00002-a{0}f.parquet", "{}/0.parquet"]
)
def test_parts_of_one_parquet_data_set_are_no_configs(tmp_path, name):
    for part in (0, 1):
        write_parquet(tmp_path / name.format(part), {"image": structs(IMAGES[part::2])})
    assert_describes(image_stats(tmp_path), IMAGES)


def test_parquet_beside_webdataset_shards_holds_columns(tmp_path):
    for shard in (0, 1):
        numbers = range(shard, 12, 2)
        pack(tmp_path / f"0000{shard}.tar", {f"{i:09}.png": encode(IMAGES[i]) for i in numbers})
        columns = {"key": [f"{i:09}" for i in numbers], "site": ["AB"[i < 4] for i in numbers]}
        write_parquet(tmp_path / f"0000{shard}.parquet", columns | {"label": [i % 3 for i in numbers]})
    found = inspected(tmp_path)
    assert (found["classes"], found["files"]["used"], found["warnings"]) == ({"0": 4, "1": 4, "2": 4}, 14, [])
    assert_describes(image_stats(tmp_path, "--by", "site")["groups"]["B"], IMAGES[:4])
    write_parquet(tmp_path / "urls.parquet", {"url": ["a", "b"]})
    assert_describes(image_stats(tmp_path), IMAGES)


def test_a_webdataset_sample_of_several_images_asks_and_each_answer_works(tmp_path):
    left, right = ([noise(6, 6, 3, seed=seed + i) for i in range(6)] for seed in (0, 10))
    samples = {}
    for i in range(6):
        samples |= {f"{i}.left.png": encode(left[i]), f"{i}.right.png": encode(right[i]), f"{i}.cls": b"%d" % (i % 2)}
    pack(tmp_path / "set" / "shard-0.tar", samples)
    options = readings(refusal("stats", tmp_path / "set"))
    for lines, images in zip(options, (left, right, left, left, right, left + right), strict=True):
        config = pasted(tmp_path, "set", lines)
        assert_describes(image_stats(config), images)
        assert inspected(config)["classes"] == ({} if "target:" in lines else dict.fromkeys("01", len(images) // 2))


def test_a_class_of_minus_one_in_a_webdataset_is_no_label(tmp_path):
    for shard, numbers in {"train-0": range(8), "test-0": range(8, 12)}.items():
        samples = {f"{i}.png": encode(IMAGES[i]) for i in numbers}
        pack(tmp_path / f"{shard}.tar", samples | {f"{i}.cls": b"%d" % (i % 2 if i < 8 else -1) for i in numbers})
    assert counts(understood(tmp_path)) == {("train", "0"): 4, ("train", "1"): 4, ("test", None): 4}
    assert counts(understood(tmp_path, label="cls"))["test", "-1"] == 4


def write_records(path, numbers, key="label"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for index, number in enumerate(numbers):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(encode(noise(4, 4, seed=index + len(path.name))))
            example.features.feature[key].int64_list.value.append(number)
            writer.write(example.SerializeToString())
    return path


def test_a_label_of_minus_one_in_records_is_no_label_unless_it_is_an_amount(tmp_path):
    write_records(tmp_path / "a" / "train.tfrecord", [0, 1] * 4)
    write_records(tmp_path / "a" / "test.tfrecord", [-1] * 3)
    assert counts(understood(tmp_path / "a")) == {("train", "0"): 4, ("train", "1"): 4, ("test", None): 3}
    assert {label for _, label in as_used(tmp_path / "a")} == {"0", "1"}
    for keys in ({"label": "label"}, {"task": "regress"}):
        assert counts(understood(tmp_path / "a", **keys))["test", "-1"] == 3
    assert counts(understood(write_records(tmp_path / "b.tfrecord", [-2, -1, 0, 1])))[None, "-1"] == 1


def write_tfds(folder, key="label"):
    """As `download_and_prepare` leaves a data set, whose own name holds the word for a split."""
    splits = {"train": [0, 1, 1], "validation": [0], "test": [-1, -1], "train_extra": [0]}
    for split, numbers in splits.items():
        write_records(folder / f"dev_birds-{split}.tfrecord-00000-of-00001", numbers, key)
    put(folder / "dataset_info.json", json.dumps({"name": "dev_birds", "splits": [{"name": name} for name in splits]}))
    features = {"image": {"image": {"dtype": "uint8"}}, key: {"classLabel": {"numClasses": "2"}}}
    put(folder / "features.json", json.dumps({"featuresDict": {"features": features}}))
    put(folder / f"{key}.labels.txt", "barn owl\nwren\n")


@pytest.mark.parametrize("key", ["label", "species"])
def test_tfds_names_its_classes_and_splits(tmp_path, key):
    write_tfds(tmp_path / "1.0.0", key)
    assert counts(understood(tmp_path)) == {
        ("train", "barn owl"): 1,
        ("train", "wren"): 2,
        ("eval", "barn owl"): 1,
        ("test", None): 2,
        (None, "barn owl"): 1,
    }
    write_tfds(tmp_path / "2.0.0", key)
    with pytest.raises(ImagenormError, match="several data sets") as error:
        understood(tmp_path)
    assert [image_stats(pasted(tmp_path, "", lines))["images"] for lines in readings(str(error.value))] == [3, 3]
