"""`stats --beam-arg` on Prism and on a Dask cluster of separate processes, in an environment that has no TFX."""

import contextlib
import os
import shutil
import subprocess
import sysconfig
import time
from pathlib import Path

import numpy as np
import pytest

from helpers import command, encode, example, noise, put, strict_json, write_records

pytestmark = [pytest.mark.systems, pytest.mark.usefixtures("private_network")]
COUNT, FLAGS = 12_000, ["--skip-bad", "--by", "label", "--json"]
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


@pytest.fixture(scope="module")
def python(installed, tmp_path_factory):
    """An interpreter that has the built wheel and its dependencies, less TFX and the libraries around it."""
    root = tmp_path_factory.mktemp("without-tfx")
    shutil.copytree(installed.parent, root / "venv", symlinks=True)
    (root / "packages").mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("tfx", "tensorflow_transform", "tensorflow_data_validation", "ml_metadata")):
            (root / "packages" / package.name).symlink_to(package)
    next(root.glob("venv/lib/*/site-packages/dependencies.pth")).write_text(str(root / "packages"))
    python = root / "venv" / "bin" / "python"
    tried = subprocess.run([python, "-c", "import tfx"], capture_output=True, text=True, env=ENVIRONMENT)
    assert "No module named 'tfx'" in tried.stderr
    return python


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Twelve chunks of 16-bit images, and one damaged file."""
    folder, images = tmp_path_factory.mktemp("images"), noise(COUNT, 24, 24, dtype=np.uint16)
    for index, image in enumerate(images):
        put(folder / "ab"[index % 2] / f"{index}.png", image)
    put(folder / "a" / "cut.png", encode(images[0])[:90])
    return folder, images


@pytest.fixture(scope="module")
def local(data):
    done = command("stats", data[0], *FLAGS)
    found = strict_json(done.stdout)
    assert found["features"]["image"]["mean"] == [int(data[1].sum()) / data[1].size] and len(found["skipped"]) == 1
    return done.stdout, done.stderr


def start(python, folder, *beam_arguments, flags=FLAGS):
    line = [python, "-m", "imagenorm", "stats", folder, *flags, *(f"--beam-arg={x}" for x in beam_arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT)


PRISM = ["--runner=PrismRunner", f"--prism_location={shutil.which('prism')}"]
PROCESSES = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]


@pytest.mark.parametrize("arguments", [PRISM, ["--runner=DaskRunner"], PROCESSES], ids=["prism", "dask", "direct"])
def test_a_runner_on_this_machine_prints_what_the_local_command_prints(arguments, python, data, local):
    assert start(python, data[0], *arguments).communicate(timeout=300) == local


def test_an_input_error_on_a_worker_comes_back_whole_from_prism(python, tmp_path):
    write_records(tmp_path / "a.tfrecord", [example(image=encode(noise(4, 4)))] * 1024)
    write_records(
        tmp_path / "b.tfrecord", [example(image=encode(noise(4, 4, dtype=np.uint16)))]
    )  # Only a worker reads it.
    wanted = command("stats", tmp_path)
    job = start(python, tmp_path, *PRISM, flags=[])
    printed, logged = job.communicate(timeout=300)
    # As the job is torn down, a thread of Beam's that has another bundle may add a traceback of its own.
    assert (job.returncode, printed) == (2, "") and set(wanted.stderr.splitlines()) <= set(logged.splitlines()), logged
    assert "the images differ in dtype" in wanted.stderr


def test_a_dask_worker_is_killed_midway(python, data, local, tmp_path, listening, free_port):
    import distributed

    port = free_port()
    address, dask = f"tcp://127.0.0.1:{port}", [python, "-m", "dask"]
    private = ["--host", "127.0.0.1", "--no-dashboard"]
    with contextlib.ExitStack() as running:
        scheduler = [*dask, "scheduler", "--port", port, *private]
        running.enter_context(listening(scheduler, port, env=ENVIRONMENT, cwd=tmp_path))
        workers = {}
        for name in ("first", "second"):
            line = [*dask, "worker", address, "--name", name, "--nthreads", "2", "--no-nanny", *private]
            workers[name] = running.enter_context(subprocess.Popen(line, env=ENVIRONMENT, cwd=tmp_path))
            running.callback(workers[name].kill)
        client = running.enter_context(distributed.Client(address))
        client.wait_for_workers(2, timeout=120)

        def busy_worker(dask_scheduler):
            """Names a worker that both holds a chunk's result, which will be lost, and has work left."""
            for worker in dask_scheduler.workers.values():
                if worker.has_what and worker.processing and len(worker.has_what) < 4:
                    return worker.name

        arguments = "--runner=DaskRunner", f"--dask_client_address={address}", f"--temp_location={tmp_path / 'shared'}"
        job = running.enter_context(start(python, data[0], *arguments))
        running.callback(job.kill)
        while not (victim := client.run_on_scheduler(busy_worker)):
            assert job.poll() is None, job.communicate()
            time.sleep(0.01)
        workers[victim].kill()
        assert not list(tmp_path.glob("shared/*/profile"))
        assert job.communicate(timeout=300) == local
        assert len(client.nthreads()) == 1 and not list((tmp_path / "shared").iterdir())
