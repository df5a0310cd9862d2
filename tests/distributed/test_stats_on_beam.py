"""`stats --beam-arg` on Beam's in-process runner, against the local command and NumPy."""

import functools
import re
import shutil

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from tqdm import tqdm

import imagenorm
from helpers import assert_describes, cli, encode, example, noise, put, python, refusal, strict_json, write_records
from imagenorm import ImagenormError
from imagenorm.config import Config
from imagenorm.distributed.chunks import WorkerCrash, profile_chunks
from imagenorm.measure.profile import Profile
from imagenorm.resolve import resolve
from imagenorm.sources import entries

DIRECT = "--beam-arg=--runner=DirectRunner"
IMAGES = [noise(6, 7, 3, seed=index) for index in range(12)]
FILES = {f"{'val' if i > 7 else 'train'}/{'ab'[i % 2]}/{i}.png": encode(image) for i, image in enumerate(IMAGES)}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(entries, "ENTRIES_PER_CHUNK", 3)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The same images as each kind of source."""
    root = tmp_path_factory.mktemp("sources")
    for name, content in FILES.items():
        put(root / "folder" / name, content)
        put(root / f"day-{1 + ('/b/' in name)}" / name, content)
    put(root / "folder/train/a/cut.png", encode(IMAGES[0])[:60])
    put(root / "folder/train/a/notes.txt", "no image")
    put(root / "folder/val/a/copy.png", encode(IMAGES[2]))
    put(root / "list.csv", "image,site\n" + "".join(f"folder/{name},{i % 3}\n" for i, name in enumerate(FILES)))
    put(root / "spans.yaml", "data: day-{SPAN}\nspans: 2")
    shutil.make_archive(root / "folder", "zip", root / "folder")
    np.save(root / "stack.npy", np.stack(IMAGES))
    for half in (0, 1):
        stored = list(FILES.values())[half::2]
        write_records(root / "records" / f"{half}.tfrecord", [example(image=file) for file in stored])
        pq.write_table(pa.table({"image": [{"bytes": x} for x in stored]}), put(root / f"table/{half}.parquet", b""))
    return root


def on_both(*arguments):
    local, on_beam = cli("stats", *arguments), cli("stats", *arguments, DIRECT)
    assert vars(on_beam) == vars(local)
    return on_beam


@pytest.mark.parametrize(
    ("source", "flags", "images"),
    [
        ("folder", ["--skip-bad", "--by", "label"], IMAGES[:8]),
        ("folder", ["--split", "eval"], IMAGES[8:]),  # Without the copy of a training image.
        ("folder.zip", ["--skip-bad"], IMAGES[:8]),
        ("list.csv", ["--by", "site", "--split", "all"], IMAGES),
        ("spans.yaml", ["--split", "all"], IMAGES),
        ("stack.npy", ["--split", "train"], None),  # As a hash divides it.
        ("records", ["--per", "pixel"], None),
        ("table", [], IMAGES),
    ],
)
def test_each_source_gives_what_the_local_command_gives(data, source, flags, images):
    done = on_both(data / source, *flags, "--json")
    assert done.returncode == 0, done.stderr
    assert ("cut.png" in done.stdout) == ("--skip-bad" in flags)
    if images:
        assert_describes(strict_json(done.stdout)["features"]["image"], images)


def test_the_report_is_the_local_one(data, tmp_path):
    for name, flags in (("local", []), ("beam", [DIRECT])):
        assert (
            cli("stats", data / "folder", "--skip-bad", "--report", tmp_path / f"{name}.html", *flags).returncode == 0
        )
    assert (tmp_path / "beam.html").read_text() == (tmp_path / "local.html").read_text()


@pytest.mark.parametrize("side", [8, 128])  # A second pass; or, where decoding is costly, a pass over the headers.
def test_a_colour_image_that_only_a_worker_meets_makes_all_images_colour(side, tmp_path):
    grey, colour = [np.full((side, side), index % 256, np.uint8) for index in range(256)], noise(side, side, 3)
    for name, images in (("a", grey), ("b", [colour])):
        write_records(tmp_path / f"{name}.tfrecord", [example(image=encode(image)) for image in images])
    found = strict_json(on_both(tmp_path, "--json").stdout)["features"]["image"]
    assert_describes(found, [*(np.dstack([image] * 3) for image in grey), colour])


def test_bad_input_stops_it_with_the_local_message(data, tmp_path):
    assert "cut.png" in on_both(data / "folder").stderr
    write_records(tmp_path / "a.tfrecord", [example(image=encode(IMAGES[0][..., 0]))] * 1024)
    write_records(tmp_path / "b.tfrecord", [example(image=encode(noise(6, 7, dtype=np.uint16)))])
    assert "the images differ in dtype" in on_both(tmp_path).stderr


def test_it_loads_neither_tfx_nor_tensorflow_and_leaves_no_file(data, tmp_path):
    script = """
import sys
from imagenorm.cli.main import main
assert main(sys.argv[1:]) == 0
print(sorted({"apache_beam", "tfx", "tfx_bsl", "tensorflow_transform", "tensorflow"} & set(sys.modules)))
"""
    printed = python(script, "stats", data / "day-1", "--beam-arg", f"--temp_location={tmp_path}")
    assert printed.splitlines()[-1] == "['apache_beam']" and not list(tmp_path.iterdir())


CLUSTER = ["--runner=PortableRunner", "--job_endpoint=localhost:1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--runer=DaskRunner"], "no option --runer. Did you mean 'runner'"),
        (["DaskRunner"], "is not an option"),
        (["--runner=Nonsense", "--environment_type=LOOPBACK"], "Unexpected pipeline runner"),
        (["--runner=PrismRunner"], "would download .* --beam-arg=--prism_location"),
        (["--runner=SparkRunner"], "would download .* --beam-arg=--spark_job_server_jar"),
        (CLUSTER, "--sdk_container_image"),
        ([*CLUSTER, "--sdk_container_image=ours:1", "--temp_location=scratch"], "mount no folder"),
        ([*CLUSTER, "--environment_type=EXTERNAL"], "--temp_location"),
        (["--runner=DaskRunner", "--dask_scheduler_file=absent.json"], "--temp_location"),
    ],
)
def test_arguments_that_cannot_work_are_refused_before_any_job(data, arguments, message):
    assert re.search(message, refusal("stats", data / "stack.npy", *(f"--beam-arg={x}" for x in arguments)))


def run_job(catalog, read, scratch, runner="FnApiRunner"):
    return profile_chunks(beam.Pipeline(runner), catalog, read, str(scratch), tqdm(disable=True))


def read_nothing(error, *_):
    if error:
        raise error
    return [Profile(passed_over=1)]


def test_a_bug_on_a_worker_is_a_crash_and_a_folder_that_it_cannot_see_is_a_stop(data, tmp_path):
    catalog = resolve(Config(data=str(shutil.copytree(data / "day-1", tmp_path / "data")))).catalog
    assert run_job(catalog, functools.partial(read_nothing, None), tmp_path / "a").passed_over == 2
    with pytest.raises(WorkerCrash, match="KeyError: 'ours'"):
        run_job(catalog, functools.partial(read_nothing, KeyError("ours")), tmp_path / "b")
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(ImagenormError, match="a Beam worker cannot see this folder"):
        run_job(catalog, functools.partial(read_nothing, None), tmp_path / "c")


class RunnerAfter(FnApiRunner):
    """Beam's own runner, which first calls a function with the pipeline."""

    def __init__(self, action):
        super().__init__()
        self._action = action

    def run_pipeline(self, pipeline, options):
        self._action(pipeline)
        return super().run_pipeline(pipeline, options)


class Deliver(beam.pipeline.PTransformOverride):
    """Makes a job deliver the chunks at these positions, as a faulty runner might."""

    def __init__(self, positions):
        self._positions = positions

    def matches(self, applied):
        return applied.full_label == "Create"

    def get_replacement_transform_for_applied_ptransform(self, applied):
        return beam.Create([applied.transform.values[position] for position in self._positions])


def test_a_lost_or_repeated_chunk_is_a_stop(data, tmp_path):
    catalog, read = resolve(Config(data=str(data / "day-1"))).catalog, functools.partial(read_nothing, None)

    def deliver(*positions):
        runner = RunnerAfter(lambda pipeline: pipeline.replace_all([Deliver(positions)]))
        return run_job(catalog, read, tmp_path / "".join(map(str, positions)), runner)

    assert deliver(1, 0).passed_over == 2
    for positions in ([0], [0, 0], [0, 1, 1]):
        with pytest.raises(ImagenormError, match=f"lost or repeated work: it gave {len(positions)} results? for 2"):
            deliver(*positions)


def test_a_worker_of_another_release_is_a_stop(data, tmp_path, monkeypatch):
    catalog, ours = resolve(Config(data=str(data / "day-1"))).catalog, imagenorm.__version__
    runner = RunnerAfter(lambda _: monkeypatch.setattr(imagenorm, "__version__", "9.0.0"))
    with pytest.raises(ImagenormError, match=f"has imagenorm 9.0.0, and the job was started with {ours}"):
        run_job(catalog, functools.partial(read_nothing, None), tmp_path, runner)
