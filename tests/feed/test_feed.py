"""What `dataset` promises as a tf.data.Dataset, for each way in which it reads, and its cache."""

import errno
import functools
import io
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tensorflow as tf

import imagenorm
from helpers import encode, noise, put, python, resized
from imagenorm import Image, ImagenormError, ImagenormWarning, files
from imagenorm.feed.cache import ExampleCache
from imagenorm.feed.order import epochs
from imagenorm.feed.scratch import scratch_folder
from imagenorm.formats.native import NativeReader

COUNT = 60
IMAGES = noise(COUNT, 6, 5, 3)
IMAGES[:, 0, 0, 0] = np.arange(COUNT)  # Each image holds its own number. Even ones are of class a.
load = functools.partial(imagenorm.dataset, split=None)


def write(folder, kind):
    names = [f"{'ab'[number % 2]}/{number}.{'tif' if kind == 'tiff' else 'png'}" for number in range(COUNT)]
    contents = [encode(image, "TIFF" if kind == "tiff" else "PNG") for image in IMAGES]
    if kind == "stack":
        np.savez(folder / "a.npz", images=IMAGES, labels=np.arange(COUNT) % 2)
        return folder / "a.npz"
    if kind == "archive":
        with tarfile.open(folder / "a.tar.gz", "w:gz") as archive:
            for name, content in sorted(zip(names, contents, strict=True)):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return folder / "a.tar.gz"
    for name, content in zip(names, contents, strict=True):
        put(folder / "data" / name, content)
    return folder / "data"


@pytest.fixture(params=["png", "tiff", "stack", "archive", "cached"])
def make(request, tmp_path):
    cache = request.param == "cached" and tmp_path / "cache"
    return functools.partial(load, write(tmp_path, request.param), cache=cache)


@pytest.fixture
def decoded(monkeypatch):
    """Lists the files that are decoded in Python."""
    seen, read = [], NativeReader.read
    monkeypatch.setattr(NativeReader, "read", lambda self, value: (seen.append(value), read(self, value))[1])
    return seen


def numbers(examples):
    """Returns the examples' numbers, after checking their pixels and labels."""
    found = []
    for image, label in examples:
        found.append(int(image[0, 0, 0]))
        assert np.array_equal(image, IMAGES[found[-1]])
        assert label == found[-1] % 2
    return found


def operations(dataset):
    graph = tf.compat.v1.GraphDef.FromString(tf.raw_ops.DatasetToGraphV2(input_dataset=dataset._variant_tensor).numpy())
    return {node.op for function in graph.library.function for node in function.node_def}


def test_each_epoch_is_a_new_permutation_from_the_seed(make):
    shuffled = make(shuffle=True, seed=3)
    first, second = numbers(shuffled), numbers(shuffled)
    assert len(shuffled) == COUNT
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first != second
    assert numbers(make(shuffle=True, seed=3).repeat(2)) == first + second


def test_shards_divide_the_examples_of_a_split(make):
    whole = make(split="train")
    order = numbers(whole)
    shards = [make(split="train", shard=(index, 3)) for index in range(3)]
    assert [number for shard in shards for number in numbers(shard)] == order
    assert len(order) == len(whole) == len(whole.file_paths) < COUNT
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_an_iterator_goes_on_from_a_checkpoint(make, tmp_path):
    iterator = iter(make(shuffle=True, seed=1).repeat(3))
    numbers(next(iterator) for _ in range(COUNT + 7))
    path = tf.train.Checkpoint(iterator=iterator).write(tmp_path / "saved" / "feed")
    restored = iter(make(shuffle=True, seed=1).repeat(3))
    tf.train.Checkpoint(iterator=restored).read(path).assert_consumed()
    rest = numbers(restored)
    assert (len(rest), rest) == (2 * COUNT - 7, numbers(iterator))


def test_the_shuffle_is_uniform():
    shuffled = epochs(tf.data.Dataset.from_tensor_slices, 4, shuffle=True, seed=0)
    orders, counts = np.unique(list(shuffled.repeat(1200).batch(4).as_numpy_iterator()), axis=0, return_counts=True)
    assert len(orders) == 24
    assert np.all(np.abs(counts - 50) < 35)  # Five standard deviations.


def test_file_paths_name_the_examples_in_order(tmp_path):
    examples = load(write(tmp_path, "png"))
    assert examples.file_paths == [str(tmp_path / f"data/{'ab'[n % 2]}/{n}.png") for n in numbers(examples)]
    assert examples.class_names == ["a", "b"]


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_a_shard_opens_only_its_own_files(tmp_path, monkeypatch, kind):
    from imagenorm.data import dataset as module

    data, opened, open_binary = write(tmp_path, kind), set(), files.open_binary
    everything, open_feed = load(data).file_paths, module.open_feed

    def watching(*arguments, **options):  # Working out the layout looks at a few files of any shard.
        monkeypatch.setattr(files, "open_binary", lambda path, **how: (opened.add(path), open_binary(path, **how))[1])
        return open_feed(*arguments, **options)

    monkeypatch.setattr(module, "open_feed", watching)
    shard = load(data, shard=(1, 4), image=Image(size=(6, 5), channels=3, dtype="uint8"))
    for path in set(everything) - set(shard.file_paths):
        os.remove(path)
    assert len(numbers(shard)) == COUNT // 4
    assert opened == set(shard.file_paths)


def test_shards_and_splits_agree_on_what_is_inferred(tmp_path):
    for index in range(4):
        put(tmp_path / f"train/{index}.png", noise(4, 4, seed=index))
    put(tmp_path / "val/colour.png", noise(4, 4, 3))
    assert imagenorm.dataset(tmp_path, shard=(0, 2)).element_spec.shape == (4, 4, 3)


def test_every_kind_of_photograph_goes_through_stock_operations(tmp_path):
    pixels, turned = noise(21, 30, 3), PIL.Image.Exif()
    turned[0x0112] = 6
    contents = {f"plain.{kind.lower()}": encode(pixels, kind) for kind in ("JPEG", "PNG", "GIF", "BMP", "WEBP")}
    contents |= {f"turned.{kind}": encode(pixels, kind, exif=turned) for kind in ("JPEG", "PNG")}
    contents |= {"grey.jpg": encode(pixels[..., 0], "JPEG"), "alpha.png": encode(noise(9, 9, 4))}
    for name, content in contents.items():
        put(tmp_path / "data" / name, content)
    examples = load(tmp_path / "data", image=Image(size=8))
    for found, path in zip(examples, examples.file_paths, strict=True):
        upright = encode(PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB"))
        assert np.array_equal(found, resized(upright, (8, 8))), path
    cached = load(tmp_path / "data", image=Image(size=8), cache=True)
    assert np.array_equal(list(cached), list(examples))
    assert "DecodeJpeg" in operations(examples)
    assert not any("PyFunc" in name for name in operations(examples) | operations(cached))


@pytest.mark.parametrize("place", [0, 30, COUNT - 1])
def test_a_file_that_is_cut_short_is_named_or_skipped(tmp_path, place):
    path = load(data := write(tmp_path, "png")).file_paths[place]
    os.truncate(path, 60)
    name = os.path.relpath(path, data)
    with pytest.raises(tf.errors.OpError, match=f"{name}: cannot be decoded"):
        list(load(data, shuffle=place == 30))
    with pytest.warns(ImagenormWarning, match=name):
        rest = load(data, skip_bad=True)
    assert len(rest) == len(numbers(rest)) == COUNT - 1
    with pytest.raises(ImagenormError, match=name):
        load(data, cache=True)


def test_a_file_whose_header_changes_meanwhile_is_not_misread(tmp_path):
    examples = load(write(tmp_path, "png"))
    turned = PIL.Image.Exif()
    turned[0x0112] = 3
    put(tmp_path / "data/a/4.png", encode(IMAGES[4], exif=turned))
    with pytest.raises(tf.errors.OpError, match=r"a/4\.png.*has changed"):
        list(examples)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shuffle": 1000}, "no buffer"),
        ({"seed": 1}, "goes with shuffle"),
        ({"shard": (4, 4)}, "index, count"),
        ({"shard": 2}, "index, count"),
        ({"shard": (0, 100)}, "fewer shards"),
        ({"cache": "memory://pixels"}, "local folder"),
    ],
)
def test_wrong_options_are_named(tmp_path, options, words):
    with pytest.raises(ImagenormError, match=words):
        load(write(tmp_path, "png"), **options)


def test_replicas_share_each_epoch(tmp_path):
    code = """if True:
        import sys, tensorflow as tf, imagenorm
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
        )
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        for source in sys.argv[1:]:
            batches = imagenorm.dataset(source, split=None, shuffle=True).batch(8)
            spread = strategy.experimental_distribute_dataset(batches)
            for _ in range(2):
                print(*(int(x) for images, _ in spread for part in images.values for x in part[:, 0, 0, 0]))
    """
    lines = python(code, write(tmp_path / "1", "png"), write(tmp_path / "2", "tiff")).splitlines()
    assert len(set(lines)) == 4
    assert all(sorted(map(int, line.split())) == list(range(COUNT)) for line in lines)


def test_fitting_and_ten_epochs_decode_each_file_once(tmp_path, decoded):
    data = write(tmp_path, "png")
    examples = load(data, shuffle=True, cache=tmp_path / "cache")
    np.testing.assert_allclose(imagenorm.fit(examples).offset, IMAGES.mean((0, 1, 2)), rtol=1e-12)
    assert len(numbers(load(data, shuffle=True, cache=tmp_path / "cache").repeat(10))) == 10 * COUNT
    assert len(decoded) == COUNT
    assert not any(name.startswith("Decode") and name != "DecodeRaw" for name in operations(examples))
    assert {path.stat().st_size for path in tmp_path.glob("cache/*/*")} == {IMAGES[0].nbytes}
    assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("cache/*")] == [0]


def test_the_cache_notices_an_edit_and_other_options(tmp_path, decoded):
    cached = functools.partial(load, data := write(tmp_path, "png"), cache=data / "cache")  # Even among the data.
    cached()
    path, edited = data / "a/4.png", IMAGES[4][::-1]
    before = path.stat()
    os.utime(put(path, edited), ns=(before.st_atime_ns, before.st_mtime_ns))
    examples = cached()
    assert np.array_equal(list(examples)[examples.file_paths.index(str(path))][0], edited)
    assert (len(decoded), len(list(data.glob("cache/*/*"))), examples.class_names) == (COUNT + 1, COUNT, ["a", "b"])
    for interpolation in ("nearest", "bicubic"):
        image = Image(size=4, interpolation=interpolation)
        assert np.array_equal([x for x, _ in cached(image=image)], [x for x, _ in load(data, image=image)])


def test_masks_and_deep_pixels_are_cached_as_they_are(tmp_path):
    for index in range(3):
        put(tmp_path / f"data/images/{index}.png", noise(4, 8, dtype=np.uint16, seed=index))
        put(tmp_path / f"data/masks/{index}.png", noise(4, 8, seed=index) // 128)
    plain, cached = (load(tmp_path / "data", image=Image(size=8, resize="pad"), cache=on) for on in (False, True))
    assert cached.element_spec == plain.element_spec
    for ours, wanted in zip(cached, plain, strict=True):
        assert (ours[0].pixels.dtype, np.sum(ours[0].mask)) == (tf.uint16, 32)
        assert all(map(np.array_equal, tf.nest.flatten(ours), tf.nest.flatten(wanted)))


def test_a_kill_leaves_a_cache_that_another_process_goes_on_with(tmp_path, decoded):
    data, cache = write(tmp_path, "png"), tmp_path / "cache"
    code = """if True:
        import itertools, os, sys, time, imagenorm
        replace, calls = os.replace, itertools.count()

        def stalling(*paths):
            if next(calls) == 20:
                print(flush=True)
                time.sleep(600)
            replace(*paths)

        os.replace = stalling
        imagenorm.dataset(sys.argv[1], split=None, cache=sys.argv[2])
    """
    with subprocess.Popen([sys.executable, "-c", code, data, cache], stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline()
            assert sorted(numbers(load(data, cache=cache))) == list(range(COUNT))  # While the other is in mid-write.
            assert len(decoded) == COUNT - 20
        finally:
            other.send_signal(signal.SIGKILL)
    (partial,) = cache.glob("*/*.partial")
    os.utime(partial, (time.time() - 3600,) * 2)
    os.truncate(max(cache.glob("*/*")), 7)  # As a power cut may leave it.
    assert sorted(numbers(load(data, cache=cache))) == list(range(COUNT))
    assert (len(decoded), partial.exists()) == (COUNT - 19, False)


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_on_a_full_disk_the_same_examples_come_without_the_cache(tmp_path, monkeypatch, is_foreseen):
    data, usage, replace = write(tmp_path, "png"), shutil.disk_usage(tmp_path), os.replace

    def filling_up(*paths):
        if len(list(tmp_path.glob("cache/*/*"))) > 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", filling_up)
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000) if is_foreseen else usage)
        with pytest.warns(ImagenormWarning, match="are free" if is_foreseen else "No space left"):
            assert sorted(numbers(load(data, cache=tmp_path / "cache"))) == list(range(COUNT))
        with pytest.raises(ImagenormError, match="shuffled only from a cache"):
            load(write(tmp_path, "stack"), shuffle=True, cache=tmp_path / "cache")
    assert not list(tmp_path.glob("cache/*/*.partial"))
    assert sorted(numbers(load(data, cache=tmp_path / "cache"))) == list(range(COUNT))


def test_the_cache_holds_any_dtype_and_open_sides(tmp_path):
    example = {"text": b"a\0b", "wide": np.array([2**63 + 1], np.uint64), "open": noise(3, 2, 4), "one": np.float32(2)}
    specs = {"text": tf.TensorSpec([], tf.string), "wide": tf.TensorSpec([1], tf.uint64)}
    specs |= {"open": tf.TensorSpec([None, 2, None], tf.uint8), "one": tf.TensorSpec([], tf.float32)}
    cache = ExampleCache(str(tmp_path), specs, ["0"])
    cache.write(0, example)
    ((_, found),) = cache.reader()(tf.range(1)).as_numpy_iterator()
    np.testing.assert_equal(found, example)


def test_a_scratch_folder_that_a_kill_left_is_removed_and_one_in_use_is_not(tmp_path):
    code = """if True:
        import os, sys
        from imagenorm.feed.scratch import scratch_folder
        with scratch_folder(sys.argv[1]) as folder:
            open(folder + "/pixels", "w").close()
            os._exit(0)
    """
    with scratch_folder(str(tmp_path)) as in_use:
        python(code, tmp_path)
        assert os.path.isdir(in_use) and list(tmp_path.glob("*/pixels"))
    with scratch_folder(str(tmp_path)):
        pass
    assert not list(tmp_path.iterdir())
