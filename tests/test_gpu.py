"""Measuring keeps off the GPU. A second logical CPU, made the default device, stands in for one."""

import os

import pytest

from helpers import noise, put, python
from imagenorm import gpu

MEASURE = """if True:
    import os, sys
    import numpy as np
    import tensorflow as tf
    import imagenorm

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    tf.debugging.set_log_device_placement(True)
    os.dup2(1, 2)
    pixels = np.arange(24, dtype=np.float32).reshape(2, 2, 2, 3)
    dataset, ragged = tf.data.Dataset.from_tensor_slices(pixels), tf.RaggedTensor.from_tensor(pixels)
    with tf.device("/CPU:1"):
        imagenorm.fit(sys.argv[1], image=imagenorm.Image(size=4, nodata=0))  # Only the graph resizes with nodata.
        imagenorm.statistics(dataset)
        imagenorm.fit(dataset)
        imagenorm.fit(ragged)
        os.write(1, b"TRAINING")
        tf.sqrt(2.0)
    print("TF_FORCE_GPU_ALLOW_GROWTH" in os.environ)
"""


@pytest.fixture
def unset(monkeypatch):
    monkeypatch.delenv(gpu.GROWTH, raising=False)


def test_measuring_runs_nothing_on_the_default_device_and_leaves_it_to_training(unset, tmp_path):
    put(tmp_path / "0.png", noise(8, 9, 3))
    measuring, training = python(MEASURE, tmp_path).split("TRAINING")
    assert "ScaleAndTranslate" in measuring and "device:CPU:1" not in measuring
    assert "device:CPU:1" in training and training.endswith("False\n")


@pytest.mark.parametrize("given", [None, "false"])
def test_memory_grows_on_demand_unless_the_user_says_otherwise(given, unset, monkeypatch):
    if given:
        monkeypatch.setenv(gpu.GROWTH, given)
    with gpu.memory_on_demand():
        assert os.environ[gpu.GROWTH] == (given or "true")
    assert os.environ.get(gpu.GROWTH) == given
    code = """if True:
        import atexit, os
        from imagenorm.cli.main import main
        atexit.register(lambda: print(os.environ["TF_FORCE_GPU_ALLOW_GROWTH"]))
        main()
    """
    assert python(code, "--version").split()[-1] == (given or "true")
