"""No config key is dropped in silence when compiling: it reaches the step that applies it, or is refused."""

import json

import pytest
import yaml

from helpers import put, skip_module_on_arm

skip_module_on_arm()

from imagenorm import Image, ImagenormError, Normalize
from imagenorm.config import Config, Drift, Evaluate, Feature, Kubeflow, Train
from imagenorm.tfx.kubeflow import compile_pipeline

READ, FIT, TRAIN, RUN = "ImageExampleGen", "ImageTransform", "Trainer", "the run"
SIZED, PAIRED = {"image": {"size": 8}}, {"features": {"image": {}, "other": {}}}
# Each key: another value than its default, the step that applies it, and other keys without which it means nothing.
KEYS = {
    "data": ("/other", RUN),
    "out": ("/out", RUN),
    "name": ("other", RUN),
    "eval_share": (0.5, READ),
    "splits": ({"train": "a", "eval": "b"}, READ),
    "split_by": ("patient", READ),
    "label": ("breed", READ),
    "target": ("image", FIT),
    "task": ("multilabel", FIT),
    "columns": (["dose"], FIT),
    "patch": (16, READ),
    "spans": (2, READ, {"data": "/data/{SPAN}"}),
    "skip_bad": (True, READ),
    "max_bad_share": (0.1, READ),
    "pretrained": ("recipe.json", FIT),
    "preprocessing_fn": ("own.py", FIT),
    "beam_pipeline_args": (["--direct_num_workers=2"], FIT),
    "features.image.source": ("scan", READ, PAIRED),
    "features.image.image": ({"size": 8}, FIT, PAIRED),
    "features.image.normalize": (None, FIT, PAIRED),
    "features.other.normalize.like": ("image", FIT, PAIRED),
    "features.image.normalize.mask": ("other", FIT, PAIRED),
    **{
        f"image.{key}": (value, FIT, SIZED)
        for key, value in {
            "size": 16, "resize": "pad", "interpolation": "nearest", "crop_ratio": 0.5, "crop_rounding": "even",
            "prescale": True, "channels": 1, "depth": 16, "alpha": "white", "exif": False, "indices": True, "nodata": 0,
            "layout": "CHW", "dtype": "uint16", "max_pixels": 1000, "masked": True, "antialias": False,
        }.items()
    },
    "image.spacing": ("median", READ),
    "normalize.fit_on": ("unclipped", FIT, {"normalize": {"clip": [1, 99]}}),
    "normalize.percentiles": ([3, 99], FIT, {"normalize": {"method": "stretch"}}),
    "image.shape": ([4, 4, 3], FIT, {"image": {"dtype": "uint8"}}),
    **{
        f"normalize.{key}": (value, FIT)
        for key, value in {
            "method": "minmax", "per": "global", "over": "image", "layout": "CHW", "clip": [1, 99], "nodata": 0,
            "fill": 1, "complex_pairs": True, "max_accumulator_bytes": 1000, "by": "site",
            "where": {"site": "A"},
        }.items()
    },
    **{f"normalize.{key}": (2, FIT, {"normalize": {"mean": 1, "std": 1}}) for key in ("mean", "std")},
    "train.epochs": (3, RUN),
    **{
        f"train.{key}": (value, TRAIN)
        for key, value in {
            "batch_size": 4, "learning_rate": 0.1, "seed": 1, "rotate": 10, "flip": "both", "crop": 0.5,
            "model": "own.py", "loss": "mse", "patience": 2, "class_weights": {"cat": 2}, "warm_start": True,
            "run_fn": "own.py",
        }.items()
    },
    "train.ignore_index": (255, TRAIN, {"task": "segment"}),
    "evaluate.min_accuracy": (0.5, "Evaluator"),
    "evaluate.max_error": (2, "Evaluator", {"task": "regress", "target": "age"}),
    "evaluate.max_drop": (None, "DropCheck"),
    **{
        f"drift.{key}": (value, "ImageDriftCheck", {"drift": {}})
        for key, value in {"threshold": 0.5, "block": True, "reference": "/statistics.json"}.items()
    },
    "kubeflow.cpu": (8, READ),
    "kubeflow.memory_gb": (1, READ),
    "kubeflow.accelerator": ("nvidia.com/gpu", TRAIN),
    "kubeflow.accelerator_count": (2, TRAIN, {"kubeflow": {"accelerator": "nvidia.com/gpu"}}),
    "kubeflow.retries": (1, READ),
    "kubeflow.env": ({"A": 1}, READ),
    "kubeflow.steps": ({TRAIN: {"cpu": 8}}, TRAIN),
    "kubeflow.node_selector": ({"pool": "a"}, RUN, {"kubeflow": {"platform": "open-source"}}),
    "kubeflow.tolerations": ([{"key": "a"}], RUN, {"kubeflow": {"platform": "open-source"}}),
    "kubeflow.pipeline_root": ("/root", RUN),
    "kubeflow.volume": ("claim:/data", RUN, {"kubeflow": {"platform": "open-source"}}),
    "kubeflow.secrets": ({"KEY": "store/key"}, RUN, {"kubeflow": {"platform": "open-source"}}),
}  # fmt: skip
ONLY_CHECK = {"kubeflow.platform", "kubeflow.packages"}  # They change no local run either.


def test_the_table_has_every_key():
    sections = {"image": Image, "normalize": Normalize, "features": Feature, "train": Train, "evaluate": Evaluate}
    sections |= {"drift": Drift, "kubeflow": Kubeflow}
    wanted = {f"{name}.{key}" for name, section in sections.items() for key in section.model_fields}
    wanted |= set(Config.model_fields) - set(sections)
    assert {".".join(key.split(".")[-2:]) for key in KEYS} | ONLY_CHECK == {
        key.replace("features.", "image.") for key in wanted
    }


def compiled(config, folder):
    """What each step is given, and what holds for the whole run."""
    compile_pipeline(config, "image:1", folder / "ir.yaml")
    spec, *platform = yaml.load_all((folder / "ir.yaml").read_text(), yaml.CSafeLoader)
    tasks, executors = spec["root"].pop("dag")["tasks"], spec.pop("deploymentSpec")["executors"]
    return {RUN: [spec, platform]} | {name: [task, executors[f"{name}_executor"]] for name, task in tasks.items()}


def test_every_key_reaches_its_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "own.py", "preprocessing_fn = build_model = run_fn = print")
    put(tmp_path / "recipe.json", json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "do_resize": False}))
    plain = {}
    for key, (value, step, *others) in KEYS.items():
        text = json.dumps({"data": "/data", **dict(*others)})
        plain[text] = plain.get(text) or compiled(json.loads(text), tmp_path)
        section = config = json.loads(text)
        for name in key.split(".")[:-1]:
            section = section.setdefault(name, {})
        section[key.split(".")[-1]] = value
        assert compiled(config, tmp_path)[step] != plain[text][step], key
    for steps in plain.values():  # The gate is nothing without the folder of earlier models.
        assert steps["DropCheck"][0]["inputs"]["parameters"]["output"] == {"componentInputParameter": "output"}
        assert steps[TRAIN][0]["inputs"]["parameters"]["output"] == {"componentInputParameter": "output"}


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("evaluate.max_error", {"evaluate": {"max_error": 1}}),
        ("evaluate.min_accuracy", {"task": "regress", "target": "age", "evaluate": {"min_accuracy": 0.5}}),
        ("train.ignore_index", {"train": {"ignore_index": 255}}),
        ("train.class_weights", {"task": "regress", "target": "age", "train": {"class_weights": "balanced"}}),
        ("train.class_weights", {"task": "multilabel", "train": {"class_weights": {"cat": 2}}}),
        ("kubeflow.secrets", {"kubeflow": {"platform": "vertex", "secrets": {"KEY": "store/key"}}}),
    ],
)
def test_a_key_that_cannot_apply_is_refused_by_name(key, keys, tmp_path):
    with pytest.raises(ImagenormError, match=key):
        compiled({"data": "/data", **keys}, tmp_path)
