"""Every public name says how it is used, and its example runs."""

import doctest
import importlib
import inspect
import os
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import IS_LINUX_ARM, ROOT, noise, put

MODULES = [
    "imagenorm",
    "imagenorm.steps",
    *([] if IS_LINUX_ARM else ["imagenorm.transform", "imagenorm.tfx", "imagenorm.tfx.kubeflow"]),
]
HOMES = {name: module for module in MODULES for name in importlib.import_module(module).__all__}
PUBLIC = {name: getattr(importlib.import_module(module), name) for name, module in HOMES.items()}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring(name, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(photos)
    Path("cat.jpg").symlink_to(photos / "val/flower/01.jpeg")
    put(Path("config.yaml"), "data: photos")
    item, text = PUBLIC[name], PUBLIC[name].__doc__
    assert f"::: {HOMES[name]}.{name}\n" in (ROOT / "docs" / "api.md").read_text() and "Example:" in text
    if inspect.isfunction(item):
        signature = inspect.signature(item)
        assert set(signature.parameters) <= set(re.findall(r"^ +\**(\w+): ", text, re.MULTILINE))
        assert "Raises:" in text and (signature.return_annotation is None or "Returns:" in text)
        assert str(signature.return_annotation) != "typing.Any"

    names = PUBLIC | {"imagenorm": imagenorm, "np": np, "tf": tf, "keras": keras, "os": os, "images": noise(4, 8, 8, 3)}
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(item, name, globs=names):
        runner.run(example)
    assert not runner.failures and (runner.tries or name == "submit")
