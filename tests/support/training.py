"""Calls the Trainer's `run_fn` on the artifacts of a finished run, without a pipeline."""

import json
import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import tensorflow as tf

from imagenorm.config import Config
from imagenorm.train import devices, trainer


def train(run, folder, custom_config):
    """Returns the folder of the export, and the scores."""
    (examples,) = run.glob("pipeline/ImageExampleGen/examples/*")
    fn_args = SimpleNamespace(
        train_files=[str(examples / "Split-train" / "*")],
        eval_files=[str(examples / "Split-eval" / "*")],
        transform_graph_path=str(run / "transform_graph"),
        serving_model_dir=str(folder / "model"),
        model_run_dir=str(folder / "model_run"),
        custom_config=custom_config,
    )
    trainer.run_fn(fn_args)
    return folder / "model", json.loads((folder / "model_run" / "scores.json").read_text())


def custom_config(**keys):
    """What a pipeline hands its Trainer for these keys of a config."""
    from imagenorm.tfx.pipeline import components, example_gen

    config = Config(data="/data", task="classify", target="label", **keys)
    steps = components(config, [example_gen(config, config.data)], "unused", cache_dir=None)
    return json.loads(steps[2].exec_properties["custom_config"])


if __name__ == "__main__":  # On two devices, which must be set up before TensorFlow first runs.
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    devices.KIND = "CPU"
    logging.getLogger("imagenorm").addHandler(logging.StreamHandler())
    logging.getLogger("imagenorm").setLevel(logging.INFO)
    train(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]))
