import gc
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv

# No client may ask a cloud's metadata server.
os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", GCSFS_NO_TELEMETRY="1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and each core has a worker already.

import filelock
import hypothesis
import pytest

from helpers import IS_LINUX_ARM, ROOT, command, unoptimized_graphs, write_photos

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


# The frozen tests of the release, which cannot be given a marker.
RUNS_A_PIPELINE = {"test_a_run_is_run_again_in_place_and_serves_the_same_signatures"}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries load here and stay. Left to the garbage collector, they cost half a second each time it runs."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # As the command line does: tracing makes many objects, and little garbage.
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"run", "warm"} & set(getattr(item, "fixturenames", ())) or getattr(
            item, "originalname", ""
        ) in RUNS_A_PIPELINE:
            item.add_marker(pytest.mark.pipeline)
    # The slow files first, so that no worker is left with one at the end.
    slow = {item.path for item in items if item.get_closest_marker("pipeline")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_report_header():
    return "TFX has no wheels for Linux on Arm: ITS TESTS ARE SKIPPED." if IS_LINUX_ARM else None


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Builds a folder once for all workers: pipeline runs are slow."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(name, make):
        folder = base / name
        with filelock.FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                shutil.rmtree(folder, ignore_errors=True)  # Of an attempt that failed.
                folder.mkdir()
                make(folder)
                (base / f"{name}.done").touch()
        return folder

    return get


@pytest.fixture(scope="session")
def photos(made_once):
    """Colour photographs of mixed sizes, as SPLIT/CLASS/FILE. Do not change them."""
    return made_once("photos", write_photos)


@pytest.fixture(scope="session")
def run(made_once, photos):
    """The output folder of `imagenorm run` on `photos` at 32x32. Do not change it."""
    if IS_LINUX_ARM:
        pytest.skip("TFX has no wheels for Linux on Arm")

    def make(folder):
        done = command("run", photos, "--out", folder / "out", "--size", "32x32", "--epochs", 6)
        assert done.returncode == 0, done.stderr
        (folder / "stdout").write_text(done.stdout)
        (folder / "stderr").write_text(done.stderr)

    return made_once("run", make) / "out"


@pytest.fixture(scope="session")
def installed(made_once):
    """The `bin` folder of an environment that has the built wheel, our dependencies, and no path to the checkout."""

    def make(folder):
        shutil.copytree(ROOT / "src" / "imagenorm", folder / "source" / "src" / "imagenorm")
        for name in ("pyproject.toml", "setup.py", "README.md"):
            shutil.copy(ROOT / name, folder / "source")
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
        offline = ["--no-deps", "--no-index"]
        subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "./source"], cwd=folder, check=True)
        shutil.rmtree(folder / "source")
        venv.create(folder / "venv", symlinks=True)
        target = ["--python", folder / "venv" / "bin" / "python"]
        subprocess.run([*pip, *target, "install", *offline, *folder.glob("*.whl")], check=True)
        (packages,) = folder.glob("venv/lib/*/site-packages")
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    return made_once("installed", make) / "venv" / "bin"


@pytest.fixture(scope="session")
def warm(installed):
    """The address at which `warm.Process` starts processes of the installed wheel, with TFX already imported."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        line = [installed / "python", shutil.copy(ROOT / "tests" / "support" / "warm.py", folder), f"{folder}/socket"]
        with subprocess.Popen(line, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline()
            yield line[-1]


@pytest.fixture(scope="session", autouse=True)
def _cache_outside_home(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def unoptimized():
    with unoptimized_graphs():
        yield


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Gives the test an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
