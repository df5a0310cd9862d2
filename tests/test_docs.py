"""Runs the code in the manual, and checks what it gives against NumPy."""

import re
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
import tifffile
from scipy import ndimage

from helpers import ROOT, assert_describes, cli, encode, needs_tfx, noise, put, python, resized, strict_json
from imagenorm import Image, Normalize, config

Dataset = tf.data.Dataset
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPE = """{"pretrained_cfg": {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95,
    "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}}"""


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def execute(name, heading="", **given):
    """The page's opening, and the section under that heading; or the whole page."""
    opening, *sections = (ROOT / name).read_text().split("\n## ")
    chosen = [section for section in sections if section.startswith(heading)]
    assert chosen
    for block in blocks("".join([opening, *chosen])):
        if saved := re.match(r"# (\w+\.py)\n", block):
            Path(saved[1]).write_text(block)
        exec(compile(block, name, "exec"), given)
    return given


def joined(dataset):
    return [np.concatenate(parts) for parts in zip(*dataset.as_numpy_iterator(), strict=True)]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_page_with_code_is_run_and_every_link_leads_somewhere():
    with_code = {page.name for page in PAGES if blocks(page.read_text())}
    assert with_code == {
        "README.md",
        "feeding.md",
        "measure.md",
        "serving.md",
        "anywhere.md",
        "normalize.md",
        "components.md",
        "pretrained.md",
        "tutorial.md",
    }
    for page in PAGES:
        for target, _, anchor in re.findall(r"\]\(([^)#]*)(#([^)]+))?\)", page.read_text()):
            target = target or page.name
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^###? (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [heading.lower().replace("`", "").replace(" ", "-") for heading in headings], page.name


def test_every_option_is_documented():
    def documented(page):
        return set(
            re.findall(r"`([a-z_.]+)`", "\n".join(re.findall(r"^\| [^|]*", (ROOT / page).read_text(), re.MULTILINE)))
        )

    groups = {"train": config.Train, "evaluate": config.Evaluate, "drift": config.Drift, "kubeflow": config.Kubeflow}
    keys = {f"{name}.{key}" for name, group in groups.items() for key in group.model_fields}
    assert keys | set(config.Config.model_fields) - set(groups) <= documented("docs/config.md")
    assert set(Image.model_fields) <= documented("docs/inputs.md")
    assert set(Normalize.model_fields) <= documented("docs/normalize.md")


def test_the_sample_config_loads(tmp_path):
    (text,) = blocks((ROOT / "docs" / "config.md").read_text(), "yaml")
    assert config.load_config(put(tmp_path / "a.yaml", text)).normalize.clip == (0.5, 99.5)
    put(tmp_path / "timm/resnet18.a1_in1k/config.json", RECIPE)
    pages = [page for page in PAGES if page.name != "fields.md"]  # test_fields.py runs its configs on their files.
    for text in (text for page in pages for text in blocks(page.read_text(), "yaml")):
        assert config.load_config(put(tmp_path / "a.yaml", text)).data.startswith(str(tmp_path))


def test_the_page_on_pretrained_models():
    put(Path("models/resnet18/config.json"), RECIPE)
    grey = encode(np.full((300, 400, 3), 200, np.uint8))
    found = execute("docs/pretrained.md", files=Dataset.from_tensors([grey]))
    np.testing.assert_allclose(next(iter(found["ready"]))[0, 9, 9, 0], (200 / 255 - 0.485) / 0.229, rtol=1e-6)
    assert f"{found['image']!r}\n{found['normalize']!r}" in (ROOT / "docs/pretrained.md").read_text()


def test_training_on_a_folder(photos):
    Path("photos").symlink_to(photos)
    images, labels = joined(execute("docs/feeding.md", "Train on")["train_batches"])
    assert images.shape == (80, 32, 32, 3) and labels.sum() == 40 and abs(images.std() - 1) < 1e-4


def test_two_lines_replace_the_loader_of_keras(photos):
    Path("photos").symlink_to(photos)
    script, two_lines = blocks((ROOT / "docs/feeding.md").read_text().split("\n## Replace")[1].split("\n## ")[0])
    theirs, ours = {}, {}
    exec(script, theirs)
    exec(re.sub(r"(?m)^train = .*\n", two_lines, script), ours)
    assert np.isfinite(ours["model"].history.history["loss"]).all()
    (our_images, our_labels), (images, labels) = joined(ours["train"]), joined(theirs["train"])
    assert our_images.shape == images.shape and sorted(our_labels) == sorted(labels)
    assert all(abs(our_images[our_labels == n].mean() - images[labels == n].mean()) < 1 for n in (0, 1))


def test_the_tutorial_prints_what_the_commands_print():
    """As far as they need no pipeline."""
    execute("docs/tutorial.md")
    shown = [
        text for name in ("README.md", "docs/tutorial.md") for text in blocks((ROOT / name).read_text(), "console")
    ]
    quick = [text.split("\n", 1) for text in shown if re.match(r"\$ imagenorm (stats|inspect) ", text)]
    for line, printed in quick:
        done = cli(*line.split()[2:])
        assert [
            x for x in printed.splitlines() if x != "..." and x not in (done.stderr + done.stdout).splitlines()
        ] == []
    assert len(quick) == 2


def test_the_readme():
    train, test = noise(8, 5, 5, 3), noise(2, 5, 5, 3, seed=1)
    found = execute(
        "README.md", train=Dataset.from_tensor_slices((train, range(8))), test=Dataset.from_tensors((test, [0, 1]))
    )
    np.testing.assert_allclose(
        joined(found["test"])[0], (test - train.mean((0, 1, 2))) / train.std((0, 1, 2)), atol=1e-6
    )


def test_mean_images_and_unit_ranges():
    def pairs(count, seed):
        return 1e-4 * noise(count, 128, 128, 2, dtype="float32", seed=seed), noise(
            count, 128, 128, 1, dtype="float32", seed=seed
        )

    def unit(x):
        return (x - x.min((1, 2), keepdims=True)) / np.ptp(x, (1, 2), keepdims=True)

    train, test = pairs(200, 0), pairs(100, 1)
    given = {name: Dataset.from_tensor_slices(data).batch(100) for name, data in (("train", train), ("test", test))}
    found = execute("docs/feeding.md", "Subtract", **given)
    for side, name in enumerate(("input_mean", "target_mean")):
        mean = train[side].mean(0, np.float64)
        np.testing.assert_allclose(found[name], mean, rtol=1e-13)
        np.testing.assert_allclose(joined(found["train_ready"])[side], unit(train[side] - mean), atol=1e-6)
        np.testing.assert_allclose(joined(found["test_ready"])[side], unit(test[side] - mean), atol=1e-6)
        by_batch = np.concatenate([batch - batch.mean(0, np.float64) for batch in np.split(train[side], 2)])
        np.testing.assert_allclose(joined(found["by_batch"])[side], unit(by_batch), atol=1e-6)


def test_a_whole_dataset():
    names = execute("docs/measure.md", "Measure a whole")
    found = names["found"]
    assert (found.sum, found.mean, found.variance, found.std, found.min, found.max) == (45, 4.5, 8.25, 8.25**0.5, 0, 9)
    np.testing.assert_allclose(
        list(names["standardized"].as_numpy_iterator()), (np.arange(10) - 4.5) / 8.25**0.5, atol=2e-7
    )


def test_loaders():
    last, first = noise(8, 600, 800, 3), noise(3, 3, 224, 224, dtype="float32")
    loaders = [[{"image": images, "landmarks": np.zeros((len(images), 68, 2))}] * 2 for images in (last, first)]
    found = execute("docs/measure.md", "Mean and std", loader=loaders[0], tensor_loader=loaders[1])
    np.testing.assert_allclose(found["last"].std, [last[..., channel].std() for channel in range(3)], rtol=1e-12)
    np.testing.assert_allclose(found["arguments"]["mean"], first.mean((0, 2, 3), np.float64), rtol=1e-12)
    np.testing.assert_allclose(found["arguments"]["std"], first.std((0, 2, 3), np.float64), rtol=1e-12)


def test_rotated_pairs(tmp_path):
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (256, 256, 3))
    put(tmp_path / "a.png", ramp)
    tifffile.imwrite("a.tif", ramp)
    np.save("a.npy", ramp)

    def generate():
        for x in (PIL.Image.open("a.png"), tifffile.imread("a.tif"), np.load("a.npy")):
            yield (tf.image.resize(np.asarray(x), (256, 256)),) * 2

    first, again = (
        list(execute("docs/feeding.md", "Rotate", generate=generate)["rotated"].as_numpy_iterator()) for _ in range(2)
    )
    assert np.array_equal(first, again)
    angles = []
    for x, y in first:
        assert np.array_equal(x, y)
        angles.append(np.degrees(np.arctan2(x[68, 128, 0] - x[188, 128, 0], x[128, 188, 0] - x[128, 68, 0])))
        wanted = ndimage.rotate(ramp.astype(float), angles[-1], reshape=False, order=1)
        np.testing.assert_allclose(x[64:192, 64:192], wanted[64:192, 64:192], atol=1e-3)
    assert len(set(np.round(angles, 2))) == 3 and np.abs(angles).max() <= 30


def test_each_examples_maximum():
    k = np.arange(1, 13)[:, None]
    features, labels = k * [1, 1, 1], k * [-1, -1]
    rows = Dataset.from_tensor_slices((features, labels)).batch(5)
    windows = keras.utils.timeseries_dataset_from_array(features, labels, 4, batch_size=5)
    found = execute("docs/feeding.md", "Add each", rows=rows, windows=windows)
    (x, y), (steps, step_labels) = joined(found["raised_rows"]), joined(found["raised_windows"])
    assert np.array_equal(x, 2 * features) and np.array_equal(y, 0 * labels)
    assert np.array_equal(steps, [2 * features[i : i + 4] for i in range(9)]) and np.array_equal(
        step_labels, 0 * labels[:9]
    )


def test_serving_ones_own_model():
    images = noise(4, 32, 32, 3)
    files = tf.constant(list(map(encode, images)))
    model = tf.function(lambda x: x[:, 0, 0, :2])
    found = execute("docs/serving.md", "Serve a model", files=Dataset.from_tensors(files), model=model)
    scores = ((images - images.mean((0, 1, 2))) / images.std((0, 1, 2)))[:, 0, 0, :2]
    answer = tf.saved_model.load(found["version"]).signatures["serving_default"](image_bytes=files)
    np.testing.assert_allclose(
        answer["probabilities"], np.exp(scores) / np.exp(scores).sum(1, keepdims=True), atol=1e-6
    )
    assert answer["label"].numpy().tolist() == [[b"cat", b"dog"][best] for best in scores.argmax(1)]


@pytest.fixture
def tutorials_folder(run, photos):
    shutil.copytree(run, "out", ignore=shutil.ignore_patterns("pipeline"))
    Path("photos").symlink_to(photos / "val")
    return put(Path("photo.jpg"), (photos / "val/temple/01.jpeg").read_bytes())


@pytest.mark.parametrize(
    "heading",
    [
        pytest.param("ONNX", marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="onnxruntime needs 3.11")),
        "LiteRT",
        "NumPy",
        "Check a client",
    ],
)
def test_the_page_on_running_anywhere(heading, tutorials_folder):
    section = (ROOT / "docs/anywhere.md").read_text().split(f"\n## {heading}")[1].split("\n## ")[0]
    for line in re.findall(r"(?m)^imagenorm (export out .*)", section):
        assert cli(*line.split()).returncode == 0
    found = execute("docs/anywhere.md", heading)
    served = tf.saved_model.load("out/serving_model/1").signatures
    request = tf.constant([tutorials_folder.read_bytes()])
    if heading == "NumPy":
        np.testing.assert_allclose(found["pixels"], served["preprocess"](request)["image"][0], atol=1e-5)
    elif heading == "Check a client":
        put(Path("client.py"), Path("client.py").read_text().replace("64", "32"))
        assert cli("check", "out", "client.py").stdout.splitlines()[0] in section
    else:
        probabilities = found.get("answer", found)["probabilities"]
        np.testing.assert_allclose(probabilities, served["serving_default"](request)["probabilities"], atol=1e-3)


@pytest.mark.heavy
def test_the_example_for_pytorch(tutorials_folder):
    (code,) = (block for block in blocks((ROOT / "docs/anywhere.md").read_text()) if "DataLoader" in block)
    assert python(code + "print(list(next(iter(batches))[0].shape))").strip() == "[24, 3, 32, 32]"


def test_the_page_on_normalizing():
    volumes, organs = noise(3, 4, 5, 5, 1, dtype="int16"), noise(3, 4, 5, 5) % 2
    found = execute(
        "docs/normalize.md", scans=Dataset.from_tensors({"ct": volumes, "organ": organs}), volume=volumes[0]
    )
    clipped = np.clip(volumes, *np.percentile(volumes[organs > 0].astype(float), (0.5, 99.5)))
    np.testing.assert_allclose(next(iter(found["restored"]))["ct"], clipped, atol=0.01)
    np.testing.assert_allclose(found["original"], volumes[0], atol=0.01)
    assert np.array_equal(found["layer"](volumes), next(iter(found["ready"]))["ct"])


@needs_tfx
@pytest.mark.pipeline
def test_the_page_on_components(photos, monkeypatch, tmp_path):
    import tensorflow_transform as tft

    Path("photos").symlink_to(photos)
    monkeypatch.syspath_prepend(tmp_path)
    found = execute("docs/components.md")
    (pushed,) = Path("serving_model").iterdir()
    answer = tf.saved_model.load(pushed).signatures["serving_default"](
        tf.io.read_file("photos/val/flower/00.png")[None]
    )
    assert answer["label"].numpy().tolist() == [b"flower"]
    (path,) = Path("pipeline-root").glob("ImageTransform/statistics/*/statistics.json")
    assert_describes(
        strict_json(path.read_text())["features"]["image"], [resized(p, (32, 32)) for p in photos.glob("train/*/*")]
    )
    specs = dict.fromkeys(["image", "label"], tf.TensorSpec([None], tf.string))
    assert tft.get_analyze_input_columns(found["preprocessing_fn"], specs) == ["image"]
