"""The user's code, as it stands in a step's cache key, changes with what it loads and with nothing else."""

import cProfile
import os
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

from helpers import ROOT, put, python
from imagenorm.errors import ImagenormWarning
from imagenorm.usercode import UserCode

HEADER = """
import contextlib, glob, importlib, os, pathlib, tempfile, concurrent.futures
import h5py, keras, numpy as np, tensorflow as tf
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, own_cache):
    """The working folder, whose `lib` is on the import path."""
    (tmp_path / "project" / "lib").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.syspath_prepend(tmp_path / "project" / "lib")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python misses an edit within the same second.
    yield tmp_path / "project"
    for name in ("helper", "deeper", "kit", "kit.part"):
        sys.modules.pop(name, None)


def write_code(body, top=""):
    put(Path("net.py"), f"{HEADER}{top}\ndef build():\n    {body}\n")


def key():
    return UserCode.find("net.py", "build").to_json()


def step(call=lambda function: function()):
    """Returns the key that a step ran under, and its result."""
    text = key()
    return text, call(UserCode.from_json(text).load())


def text_file(name, template="{}"):
    return lambda value: put(Path(name), template.format(value))


def hdf5(value):
    with h5py.File("w.h5", "w") as file:
        file["w"] = value


def checkpoint(value):
    tf.train.Checkpoint(w=tf.Variable(value)).write("saved/w")


def saved_model(value):
    tf.saved_model.save(tf.train.Checkpoint(w=tf.Variable(value)), "saved")


def keras_weights(value):
    import keras

    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer=keras.initializers.Constant(value))
    keras.Sequential([keras.Input([1]), layer]).save_weights("w.weights.h5")


def one_more_file(value):
    put(Path(f"parts/{value}.txt"), "")


def through_another_module(value):
    if value == 1:
        put(Path("lib/helper.py"), "from deeper import W")
    put(Path("lib/deeper.py"), f"W = {value}")


def opened_by_a_module(value):
    if value == 1:
        put(Path("lib/helper.py"), "W = int(open('w.txt').read())")
    put(Path("w.txt"), str(value))


def appears(name, content=""):
    return lambda value: value == 2 and put(Path(name), content)


MODULE, TEXT = text_file("lib/helper.py", "W = {}"), text_file("w.txt")
OPTIONAL = "W = 1\nwith contextlib.suppress(ImportError):\n    from helper import W"
LOAD_WEIGHTS = (
    "model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)]); "
    "model.load_weights('w.weights.h5'); return model.get_weights()[0].item()"
)
# How to store the value 1 or 2, the function that reads it, and the top of its module.
LOADS = {
    "a module": (MODULE, "return W", "from helper import W"),
    "a module of a module": (through_another_module, "return W", "from helper import W"),
    "a module imported late": (MODULE, "import helper; return helper.W"),
    "a module imported by name": (MODULE, "return importlib.import_module('helper').W"),
    "a namespace package": (text_file("lib/kit/part.py", "W = {}"), "from kit import part; return part.W"),
    "a module that appears": (appears("lib/helper.py", "W = 2"), "return W", OPTIONAL),
    "a file that a module opens": (opened_by_a_module, "return W", "from helper import W"),
    "a file": (TEXT, "return int(open(f'{chr(119)}.txt').read())"),
    "a file in a thread": (
        TEXT,
        "return concurrent.futures.ThreadPoolExecutor().submit(lambda: int(open(chr(119) + '.txt').read())).result()",
    ),
    "NumPy": (lambda value: np.save("w.npy", value), "return W", "W = np.load('w.npy')"),
    "h5py": (hdf5, "with h5py.File(pathlib.Path(chr(119) + '.h5')) as file: return file['w'][()]"),
    "Keras weights": (keras_weights, LOAD_WEIGHTS),
    "gfile": (TEXT, "return int(tf.io.gfile.GFile(chr(119) + '.txt').read())"),
    "a call straight into C": (TEXT, "import pyarrow; return int(pyarrow.OSFile('w.txt').read())"),
    "a checkpoint": (checkpoint, "return tf.train.load_variable('saved/w', 'w/.ATTRIBUTES/VARIABLE_VALUE')"),
    "a SavedModel": (saved_model, "return tf.saved_model.load('saved').w.numpy()"),
    "a listing": (one_more_file, "return len(os.listdir('parts'))"),
    "a pattern": (one_more_file, "return len(glob.glob('parts/*.txt'))"),
    "a pattern in TensorFlow": (one_more_file, "return len(tf.io.gfile.glob('parts/*.txt'))"),
    "a file that appears": (appears("w.txt"), "return 1 + pathlib.Path('w.txt').exists()"),
    "a file that goes": (
        lambda value: TEXT(1) if value == 1 else os.remove("w.txt"),
        "return 2 - os.path.exists('w.txt')",
    ),
}


@pytest.mark.parametrize("name", LOADS)
def test_a_change_in_what_the_code_loads_changes_the_key(name):
    store, *code = LOADS[name]
    write_code(*code)
    store(1)
    first, value = step()
    assert (value, key()) == (1, first)
    store(2)
    second, value = step()
    assert (value, key()) == (2, second) and second != first


def test_a_traced_function_is_still_converted_and_is_recorded():
    write_code("if tf.constant(True): return tf.strings.to_number(tf.io.read_file(chr(119) + '.txt'))\n    return 0.0")
    TEXT(1)
    first, value = step(lambda function: tf.function(function)())
    assert (value, key()) == (1, first)
    TEXT(2)
    assert key() != first


def test_a_module_that_was_imported_before_the_run_is_recorded_and_imported_again():
    MODULE(1)
    __import__("helper")
    write_code("return W", "from helper import W")
    first, _ = step()
    MODULE(2)
    assert key() != first and step()[1] == 2


def test_going_back_to_earlier_code_imports_its_own_modules():
    write_code("import deeper; return deeper.W")
    for value in (1, 2, 1):
        put(Path("deeper.py"), f"W = {value}")
        assert step()[1] == value


def test_an_edit_while_the_step_runs_is_seen():
    write_code("return open('w.txt').read(), os.system('echo 2 > w.txt')")
    TEXT(1)
    assert step()[0] != key()


def test_another_working_folder_matters_only_through_its_files(project, monkeypatch):
    def found():
        return UserCode.find(str(project / "net.py"), "build")

    for name, body in (("neither", "return 1"), ("relative", "return open('w.txt').read()")):
        monkeypatch.chdir(project)
        write_code(body)
        TEXT(1)
        first, _ = step()
        monkeypatch.chdir(put(project / name / "w.txt", "2").parent)
        assert (found().to_json() == first) == (name == "neither")


def test_another_import_path_changes_the_key(monkeypatch):
    write_code("return 1")
    first, _ = step()
    monkeypatch.setenv("PYTHONPATH", "elsewhere")
    assert key() != first


def test_what_the_code_writes_or_only_names_changes_nothing():
    write_code(
        "print('built', file=open('log.txt', 'a')); os.path.exists('got.npy') or np.save('got.npy', 1); "
        "np.load('got.npy'); keras.layers.Dense(1, name='out'); tf.strings.split('a/b', '/'); "
        "tf.strings.split('a.b', '.'); os.path.join(os.getcwd(), 'x'); open('/proc/self/stat').read()"
    )
    for name in ("out/.imagenorm", "notes.txt", "log.txt", "got.npy"):
        np.save(name, 1) if name.endswith(".npy") else put(Path(name), "")
    first, _ = step()
    assert step()[0] == first
    put(Path("out/report.html"), "new")
    put(Path("notes.txt"), "edited")
    assert key() == first


@pytest.mark.parametrize(
    "body",
    [
        "with tempfile.TemporaryDirectory() as at: tf.saved_model.save(tf.Module(), at); tf.saved_model.load(at)",
        "with tempfile.NamedTemporaryFile() as file: open(file.name).read()",
        "keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]).save('a.keras'); "
        "keras.saving.load_model('a.keras')",
    ],
)
def test_scratch_files_change_nothing(body):
    write_code(body)
    assert step()[0] == step()[0] == key()


def test_a_log_that_grows_after_the_step_changes_nothing():
    write_code("return open('log.txt', 'a')")
    first, log = step()
    with log:
        log.write("later")
    assert key() == first


def test_a_file_that_the_code_downloads_counts_from_then_on():
    write_code("os.path.exists('w.npy') or np.save('w.npy', 1); return np.load('w.npy')")
    first, _ = step()
    assert key() == first
    np.save("w.npy", 2)
    assert key() != first


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda cache: [put(p, "[") for p in cache.glob("*/user-code/*")]])
def test_a_lost_ledger_vouches_for_nothing(damage, tmp_path):
    write_code("return 1")
    first, _ = step()
    damage(tmp_path / "cache")
    assert first != key() == key()


def test_without_a_cache_folder_the_code_runs_and_is_never_cached(tmp_path):
    write_code("return 1")
    put(tmp_path / "cache", "a file")
    with pytest.warns(ImagenormWarning, match="Set XDG_CACHE_HOME"):
        first, value = step()
        assert value == 1 and key() != first


def test_the_profiler_of_the_user_goes_on_afterwards():
    write_code("return 1")
    with cProfile.Profile() as profile:
        step()
        text_file("after")
    assert text_file.__code__ in [entry.code for entry in profile.getstats()]


def test_our_own_version_follows_our_source(tmp_path):
    def version():
        code = "from imagenorm.usercode.origins import own_version; print(own_version())"
        return python(code, env={**os.environ, "PYTHONPATH": str(tmp_path / "src")})

    home = shutil.copytree(ROOT / "src" / "imagenorm", tmp_path / "src" / "imagenorm")
    first = version()
    (home / "threads.py").touch()
    assert version() == first
    put(home / "threads.py", "# edited")
    assert version() != first


def test_a_token_that_the_code_passes_on_is_not_stored(tmp_path):
    write_code("return [glob.escape(text) for text in ('hunter2/XyZ', 'https://me:hunter2@store.example/*')]")
    first, _ = step()
    stored = "".join(path.read_text() for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert "conftest.py" in stored and "hunter2" not in stored and key() == first
