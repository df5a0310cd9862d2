"""What makes `run` load TFX again. tests/tfx/test_reruns.py has the runs themselves."""

import os
import shutil
from pathlib import Path

import pytest

import imagenorm
from helpers import noise, put, python, refusal
from imagenorm.cli import last_run
from imagenorm.config import load_config
from imagenorm.resolve import resolve
from imagenorm.usercode import UserCode

CONFIG = "data: data\nout: out\ntrain: {model: net.py}\npreprocessing_fn: own.py\ndrift: {reference: old.json}\n"
MODEL = "import layers, pathlib\nbuild_model = pathlib.Path('weights.txt').read_text"
CWD = Path()
CHANGES = {
    "an image": lambda patch: put(CWD / "data/a/0.png", noise(4, 4, 3, seed=9)),
    "a new image": lambda patch: put(CWD / "data/a/9.png", noise(4, 4, 3)),
    "a removed image": lambda patch: os.remove("data/a/0.png"),
    "a label": lambda patch: os.rename("data/a/0.png", "data/b/9.png"),
    "the config": lambda patch: put(CWD / "a.yaml", CONFIG + "eval_share: 0.3"),
    "the model": lambda patch: put(CWD / "net.py", "import layers  # edited"),
    "what the model imports": lambda patch: put(CWD / "layers.py", "WIDTH = 2"),
    "what the model opens": lambda patch: put(CWD / "weights.txt", "2"),
    "the preprocessing": lambda patch: put(CWD / "own.py", "# edited"),
    "the reference": lambda patch: put(CWD / "old.json", "{ }"),
    "our version": lambda patch: patch.setattr(imagenorm, "__version__", "9"),
    "another package": lambda patch: shutil.move("site/keras-1.dist-info", "site/keras-2.dist-info"),
    "a limit": lambda patch: patch.setenv("IMAGENORM_MAX_CONFIG_DEPTH", "9"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_is_seen(change, tmp_path, monkeypatch, own_cache):
    monkeypatch.chdir(tmp_path)
    for index in range(4):
        put(tmp_path / "data" / "ab"[index % 2] / f"{index}.png", noise(5, 5, 3, seed=index))
    texts = {"a.yaml": CONFIG, "net.py": MODEL, "layers.py": "", "weights.txt": "1", "own.py": "", "old.json": "{}"}
    for name, text in {**texts, "site/keras-1.dist-info/METADATA": ""}.items():
        put(tmp_path / name, text)
    monkeypatch.setattr(last_run, "_IMPORT_FOLDERS", [tmp_path / "site"])
    before = last_run._digest_of_inputs(resolve(load_config("a.yaml")))
    UserCode.find("net.py", "build_model").load()()
    assert last_run._digest_of_inputs(resolve(load_config("a.yaml"))) == before
    CHANGES[change](monkeypatch)
    assert last_run._digest_of_inputs(resolve(load_config("a.yaml"))) != before


AGAIN = """
import sys
from imagenorm.cli.main import main
listed = []
sys.addaudithook(lambda event, arguments: event == "os.scandir" and listed.append(str(arguments[0])))
assert main(sys.argv[1:]) == 0
assert listed.count(sys.argv[2] + "/train/flower") == 1, listed
assert not {"tensorflow", "tfx", "apache_beam"} & set(sys.modules)
"""


def test_an_unchanged_run_answers_without_tensorflow(run, photos):
    assert (
        python(AGAIN, "run", photos, "--out", run, "--size", "32x32", "--epochs", 6)
        == (run.parent / "stdout").read_text()
    )


def test_clean_refuses_a_folder_that_no_run_wrote(tmp_path):
    mine = put(tmp_path / "pipeline" / "Trainer" / "model" / "1" / "mine.txt", "mine")
    assert "is not the output of a run" in refusal("clean", tmp_path)
    assert mine.exists()
