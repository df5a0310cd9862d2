"""Exports for ONNX Runtime and LiteRT, run by those runtimes and compared with the graph."""

import dataclasses
import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, crops, encode, newest_model, noise, pillow, put, python, refusal
from imagenorm import Chain, Image, Normalize, steps
from imagenorm.export import saved_model
from imagenorm.export.preprocessing import Preprocessing

if sys.version_info < (3, 11):
    pytest.skip("onnxruntime needs Python 3.11", allow_module_level=True)

import onnx
import onnxruntime
from onnx import helper, numpy_helper

TARGETS = pytest.mark.parametrize("target", ["onnx", "tflite"])
SIZES = [(375, 500), (426, 283), (333, 639), (64, 90), (96, 112), (150, 37)]
PHOTOS = [next(crops(name, 1, size=size)) for name in ("temple", "flower") for size in SIZES]


def runner(path):
    """Returns a function from a batch to each output by name, after checking that all operators are standard."""
    if str(path).endswith(".tflite"):
        interpreter = tf.lite.Interpreter(str(path))
        assert not [op for op in interpreter._get_ops_details() if op["op_name"].startswith(("Flex", "CUSTOM"))]
        run = interpreter.get_signature_runner()
        return lambda batch: run(image=batch)
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(None, {"image": batch}), strict=True))


def exported(source, target, *flags):
    done = cli("export", source, "--to", target, *flags)
    assert done.returncode == 0, done.stderr
    assert "largest difference from the graph" in done.stderr
    return done.stdout.strip()


def preprocessing(*arguments):
    run = runner(exported(*arguments))
    return lambda batch: next(iter(run(batch).values()))


def config(folder, image, normalize="{mean: 0, std: 1}"):
    put(folder / "data/0.png", PHOTOS[3])
    return put(folder / "a.yaml", f"data: data\nimage: {json.dumps(image)}\nnormalize: {normalize}")


FRAMES = [{}, {"resize": "crop"}, {"resize": "pad"}, {"crop_ratio": 0.875}]
KERNELS = [{"interpolation": name} for name in ("bilinear", "bicubic", "nearest")]
KERNELS += [{"interpolation": name, "antialias": False} for name in ("bilinear", "bicubic")]


def resizings():
    """Every pair is heavy, but for one that each frame and each kernel is in."""
    for row, frame in enumerate(FRAMES):
        for column, kernel in enumerate(KERNELS):
            marks = () if column % len(FRAMES) == row else pytest.mark.heavy
            yield pytest.param(frame | kernel, marks=marks, id="-".join(map(str, (frame | kernel).values())))


@TARGETS
@pytest.mark.parametrize("options", resizings())
def test_resizing_is_within_a_level_and_equal_on_nearly_all_values(options, target, tmp_path):
    options = {"size": [96, 112], **options}
    run = preprocessing(config(tmp_path, options), target, "--out", tmp_path)
    expected = imagenorm.decode([encode(photo) for photo in PHOTOS], Image(**options), return_mask=True)[0].numpy()
    difference = np.abs(np.concatenate([run(photo[None]) for photo in PHOTOS]) - expected)
    print(f"{difference.max()} levels; equal on {100 * np.mean(difference == 0):.4f}%")
    assert difference.max() <= 1 and np.mean(difference == 0) >= 0.999


CHAINS = {
    "mean image": Chain(
        Normalize(method="center", per="pixel"), Normalize(method="minmax", over="image", per="global")
    ),
    "percentiles": Chain(steps.Window([0, 50], [90, 250]), Normalize(method="stretch", over="image", clip=(0.5, 99.5))),
    "gaps": Chain(steps.Decibels(nodata=7, fill=-1), steps.NormalizedDifference(0, 2), Normalize(method="whiten")),
    "matching": Chain(steps.Reinhard(), steps.Landmarks()),
}


@TARGETS
@pytest.mark.parametrize("name", CHAINS)
def test_chains(name, target, tmp_path):
    images = np.array(list(crops("flower", 8, size=(20, 24))))
    images[:, :2, :2], images[:, 5, 5, 1], images[-1] = 0, 7, 200
    norm = imagenorm.fit(images, CHAINS[name])
    norm.save(tmp_path / "norm.json")
    expected = norm(images).numpy()
    found = preprocessing(tmp_path / "norm.json", target)(images)
    np.testing.assert_allclose(
        found, expected, rtol=0, atol=np.abs(expected).max() * (1e-6 if target == "onnx" else 1e-4)
    )


@TARGETS
@pytest.mark.parametrize(("dtype", "nodata"), [("uint16", 9), ("float32", None)])
def test_bands_with_gaps_are_padded_and_normalized_without_the_padding(dtype, nodata, target, tmp_path):
    scene = (np.dstack([PHOTOS[3], PHOTOS[9]])[..., :5] * 200.0 + 10).astype(dtype)
    scene[10:30, 20:45] = np.nan if nodata is None else nodata
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/0.npy", scene)
    image = json.dumps({"size": 32, "resize": "pad", "layout": "HWC", "nodata": nodata})
    source = put(tmp_path / "a.yaml", f"data: data\nimage: {image}\nnormalize: {{over: image}}")
    (expected,) = imagenorm.dataset(source, split="all").map(imagenorm.fit(source)).as_numpy_iterator()
    expected = tf.nest.flatten(expected)[0]
    found = preprocessing(source, target, "--out", tmp_path)(np.stack([scene, scene]))
    assert (expected == 0).sum() > 100
    np.testing.assert_allclose(found, [expected] * 2, atol=2e-4)


@TARGETS
@pytest.mark.parametrize(
    ("normalize", "message"),
    [
        (steps.Macenko(), "an eigendecomposition of each image, as in Macenko"),
        (Normalize(method="whiten", over="image"), "an eigendecomposition of each image"),
        (Normalize(complex_pairs=True), "complex values"),
        (Normalize(over="batch"), 'over="batch" cannot be served'),
    ],
    ids=["macenko", "whitening", "complex", "batch"],
)
def test_what_a_runtime_cannot_express_is_refused_by_name(normalize, message, target, tmp_path):
    images = noise(4, 16, 16, 2 if normalize.complex_pairs else 3) // 2
    imagenorm.fit(images, normalize).save(tmp_path / "norm.json")
    assert message in refusal("export", tmp_path / "norm.json", "--to", target)
    assert not (tmp_path / "export").exists()


def test_the_self_check_refuses_what_float32_would_blur(tmp_path):
    images = noise(4, 8, 8, 3, dtype="float32") / 4 + np.float32(1e6)
    imagenorm.fit(images, Chain(steps.Log(), Normalize())).save(tmp_path / "norm.json")
    assert "this arithmetic closely enough" in refusal("export", tmp_path / "norm.json", "--to", "tflite")
    logarithms = np.log(images.astype(np.float64))
    expected = (logarithms - logarithms.mean((0, 1, 2))) / logarithms.std((0, 1, 2))
    np.testing.assert_allclose(preprocessing(tmp_path / "norm.json", "onnx")(images), expected, atol=1e-5)


@TARGETS
def test_a_pushed_model_gives_the_saved_models_labels(target, run, photos, tmp_path):
    path = exported(run, target, "--model", "--out", tmp_path)
    predict, paths = runner(path), sorted(photos.glob("val/*/*"))
    served = tf.saved_model.load(newest_model(run)).signatures["serving_default"]
    expected = served(tf.constant([file.read_bytes() for file in paths]))
    answers = [predict(pillow(file.read_bytes())[None]) for file in paths]
    labels = [tf.compat.as_bytes(answer["label"][0]) for answer in answers]
    assert labels == expected["label"].numpy().tolist() and set(labels) == {b"flower", b"temple"}
    np.testing.assert_allclose([answer["probabilities"][0] for answer in answers], expected["probabilities"], atol=1e-3)
    if target == "onnx":
        assert {item.key: item.value for item in onnx.load(path).metadata_props} == {"classes": '["flower", "temple"]'}
    assert exported(run, target, "--model", "--out", tmp_path) == path  # It knows its own file.


@TARGETS
@pytest.mark.parametrize("is_held", [False, True], ids=["restored", "held by the model"])
def test_an_image_comes_back_in_its_units_and_is_normalized_once(is_held, target, tmp_path):
    images = np.array(list(crops("temple", 4, size=(16, 16))))
    norm = imagenorm.fit({"image": images, "target": images * 3.0}, {"image": Normalize(), "target": Normalize()})
    model = keras.Sequential([keras.Input((16, 16, 3)), norm.layer() if is_held else keras.layers.Identity()])
    imagenorm.export_model(model, norm, tmp_path / "model", image=Image(size=16), target="target")
    answer = runner(exported(tmp_path / "model", target, "--model"))(images)
    np.testing.assert_allclose(answer["target"], images * 3.0, atol=1e-3)


@TARGETS
@pytest.mark.parametrize(
    "task",
    [
        {"task": "regress", "target": "age", "targets": ["age", "CD4 %"], "facts": {"mean": [40, 9], "std": [12, 2]}},
        {"task": "multilabel", "target": "label", "classes": ["bird", "größe"]},
        {"task": "segment", "target": "mask", "classes": ["0", "7"], "facts": {"ignore_index": None}},
    ],
    ids=lambda task: task["task"],
)
@pytest.mark.heavy
def test_each_head_answers_as_it_is_served(task, target, tmp_path):
    images = np.array(list(crops("temple", 12, size=(16, 16))))
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(2, 3, padding="same"), keras.layers.BatchNormalization()]
    pooling = [] if task["task"] == "segment" else [keras.layers.GlobalAveragePooling2D()]
    base = Preprocessing.from_normalizer(imagenorm.fit(images), Image(size=16))
    described = dataclasses.replace(base, description=dataclasses.replace(base.description, **task))
    described.specs.update(dict.fromkeys(task.get("targets", [task["target"]]), tf.TensorSpec([None], tf.string)))
    if task["task"] == "regress":
        described.specs.update(dict.fromkeys(task["targets"], tf.TensorSpec([None], tf.float32)))
    if task["task"] == "segment":
        described.description.images["mask"] = Image(size=16, indices=True)
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers, *pooling])
    expected = saved_model.write(model, described, str(tmp_path / "model"))["serve_pixels"](tf.constant(images))
    answer = runner(exported(tmp_path / "model", target, "--model"))(images)
    assert answer.keys() == expected.keys()
    for name, wanted in expected.items():
        assert len(np.unique(wanted)) > 1
        if wanted.dtype == tf.string:
            assert list(map(tf.compat.as_bytes, answer[name].flat)) == list(wanted.numpy().flat)
        else:
            np.testing.assert_allclose(answer[name], wanted, atol=1e-4)


def their_model(path, shape, *, opset=13, dtype=np.float32, inputs=("image",)):
    """Writes a model that weighs each value of its input by its place."""
    weights = np.arange(np.prod(shape[1:]), dtype=dtype).reshape(shape[1:]) % 7
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node("Mul", [inputs[0], "weights"], ["scores"])],
        "theirs",
        [helper.make_tensor_value_info(name, kind, shape) for name in inputs],
        [helper.make_tensor_value_info("scores", kind, shape)],
        [numpy_helper.from_array(weights, "weights")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), path)
    return weights


@pytest.mark.parametrize(
    ("shape", "order", "options"),
    [([1, 3, 12, 16], (2, 0, 1), {}), (["n", 12, 16, 3], (0, 1, 2), {"opset": 20, "dtype": np.float64})],
    ids=["NCHW", "NHWC"],
)
def test_in_front_of_a_model_in_the_layout_that_it_takes(shape, order, options, tmp_path):
    weights = their_model(tmp_path / "theirs.onnx", shape, **options)
    source = config(tmp_path, {"size": [12, 16], "interpolation": "nearest"}, "{mean: [1, 2, 3], std: 2}")
    run = runner(exported(source, "onnx", "--model", tmp_path / "theirs.onnx", "--out", tmp_path))
    photo = PHOTOS[0][:36, :48]
    np.testing.assert_allclose(
        run(photo[None])["scores"][0], ((photo[1::3, 1::3] - [1, 2, 3]) / 2).transpose(order) * weights
    )


def test_a_model_that_does_not_fit_is_refused_and_kept(tmp_path):
    source, theirs = config(tmp_path, {"size": 12}), tmp_path / "model.onnx"

    def refused(*flags, target="onnx"):
        return refusal("export", source, "--to", target, "--model", theirs, "--out", tmp_path / "new.onnx", *flags)

    their_model(theirs, [1, 3, 16, 16])
    assert "takes shape [1, 3, 16, 16], and the preprocessing gives [None, 3, 12, 12]" in refused()
    assert "only an ONNX model" in refused(target="tflite") and "holds no model" in refused(target="keras")
    before = theirs.read_bytes()
    assert refused("--out", theirs) and theirs.read_bytes() == before
    their_model(theirs, [1, 3, 12, 12], dtype=np.int32)
    assert "takes int32" in refused()
    their_model(theirs, [1, 3, 12, 12], inputs=("image", "dose"))
    assert "takes image, dose" in refused()
    assert "not a valid ONNX model" in (put(theirs, "a page that failed to download") and refused())
    assert "holds no model" in refusal("export", source, "--to", "onnx", "--model")


TORCH = """
import json, pathlib, sys, huggingface_hub, PIL.Image, safetensors.torch, torch, torchvision
folder = pathlib.Path(sys.argv[1])
model = torchvision.models.resnet18().eval()
model.load_state_dict(safetensors.torch.load_file(huggingface_hub.hf_hub_download(sys.argv[2], "model.safetensors")))
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), folder / "resnet.onnx")
prepare = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
with torch.no_grad():
    scores = [model(prepare(PIL.Image.open(path))[None]) for path in sorted(folder.glob("*.png"))]
(folder / "top.json").write_text(json.dumps([int(one.argmax()) for one in scores]))
"""


@pytest.mark.heavy
def test_a_torchvision_model_gives_pytorchs_own_top_1(tmp_path):
    for index, photo in enumerate(PHOTOS):
        put(tmp_path / f"{index:02}.png", photo)
    python(TORCH, tmp_path, "timm/resnet18.a1_in1k")
    recipe = {"input_size": [3, 224, 224], "crop_pct": 0.875, "interpolation": "bilinear"}
    put(tmp_path / "config.json", json.dumps(recipe | {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}))
    run = runner(exported(tmp_path / "config.json", "onnx", "--model", tmp_path / "resnet.onnx"))
    expected = json.loads((tmp_path / "top.json").read_text())
    assert [next(iter(run(photo[None]).values())).argmax() for photo in PHOTOS] == expected and len(set(expected)) > 3
