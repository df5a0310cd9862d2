"""`imagenorm check`, on clients that are written with other libraries."""

import inspect
import itertools
import json
import shutil
import subprocess

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, crops, newest_model, pillow, put, refusal, strict_json
from imagenorm import Chain, Image, Normalize, steps
from imagenorm.check import clients, diagnosis

MEAN, STD = [110.0, 120.0, 90.0], [50.0, 45.0, 70.0]
FAULTS = ("bgr", "scale", "mean_std", "layout", "resize", "interpolation", "exif", "alpha")


def with_pillow(
    path, faults=(), mean=(110, 120, 90), std=(50, 45, 70), size=(48, 64), mode="stretch", kernel="bilinear"
):
    """A correct client, but for its `faults`. It is copied into files, so it imports for itself."""
    import numpy as np
    from PIL import Image, ImageOps

    picture = Image.open(path) if "exif" in faults else ImageOps.exif_transpose(Image.open(path))
    if "alpha" in faults:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    if "resize" in faults:
        mode = "crop" if mode == "stretch" else "stretch"
    kernel = Image.Resampling[("nearest" if "interpolation" in faults else kernel).upper()]
    fit = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}[mode]
    pixels = np.asarray(fit(picture.convert("RGB"), size[::-1], kernel), np.float32)
    pixels = pixels[..., ::-1] if "bgr" in faults else pixels
    mean, std = np.divide([mean, std], 255)
    if "mean_std" in faults:
        mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    values = ((pixels if "scale" in faults else pixels / 255) - mean) / std
    return values.transpose(2, 0, 1) if "layout" in faults else values


class Judge:
    """Judges functions in this process, which is quicker than the command."""

    def __init__(self, folder, normalize=None, **image):
        self.prepare = imagenorm.preprocessor(
            normalize or (Image(**image), Normalize(mean=MEAN, std=STD)), image=Image(**image)
        )
        self.served, self.probes = diagnosis.served_imitation(self.prepare)
        self.paths = clients.write_probes(str(folder / "probes"), self.probes)

    def verdict(self, client, axes="HWC"):
        answers = {name: np.asarray(client(path)) for name, path in self.paths.items()}
        return diagnosis.judge(self.served, self.probes, answers, axes)

    def __call__(self, client, axes="HWC"):
        return self.verdict(client, axes).causes


@pytest.mark.parametrize(
    ("size", "mode", "kernel"),
    [
        ((24, 32), "stretch", "bilinear"),
        ((32, 32), "crop", "bicubic"),
        pytest.param((33, 27), "pad", "bilinear", marks=pytest.mark.heavy),
        pytest.param((224, 224), "stretch", "bicubic", marks=pytest.mark.heavy),
    ],
)
def test_each_fault_and_each_two_are_named(size, mode, kernel, tmp_path):
    judge = Judge(tmp_path, size=size, resize=mode, interpolation=kernel)
    cases = [list(faults) for count in (0, 1, 2) for faults in itertools.combinations(FAULTS, count)]
    found = [judge(lambda path: with_pillow(path, faults, size=size, mode=mode, kernel=kernel)) for faults in cases]  # noqa: B023
    assert found == cases


def upright(path):
    return PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB")


def standardized(pixels):
    return (np.asarray(pixels, np.float32) - MEAN) / STD


@pytest.mark.parametrize("antialias", [True, False])
def test_tf_image_agrees_only_with_the_same_antialiasing(antialias, tmp_path):
    def client(path, antialias):
        pixels = tf.io.decode_image(tf.io.read_file(path), channels=3)
        turns = {6: 3, 3: 2}.get(PIL.Image.open(path).getexif().get(0x0112), 0)
        return standardized(tf.image.resize(tf.image.rot90(pixels, turns), (40, 40), antialias=antialias))[None]

    judge = Judge(tmp_path, size=40, antialias=antialias)
    assert judge(lambda path: client(path, antialias)) == []
    (finding,) = judge.verdict(lambda path: client(path, not antialias)).findings
    assert f"bilinear interpolation {'without' if antialias else 'with'} antialiasing" in finding.problem


def test_the_usual_opencv_client(tmp_path):
    def client(path, kernel=cv2.INTER_LINEAR, order=slice(None)):
        return standardized(cv2.resize(cv2.imread(path), (64, 64), interpolation=kernel)[..., order])

    judge, rgb = Judge(tmp_path, size=64), slice(None, None, -1)
    assert judge(client) == ["bgr", "interpolation"]
    for kernel in (cv2.INTER_AREA, cv2.INTER_NEAREST, cv2.INTER_CUBIC):
        assert judge(lambda path: client(path, kernel, rgb)) == ["interpolation"]  # noqa: B023
    assert Judge(tmp_path, size=64, antialias=False)(lambda path: client(path, order=rgb)) == []


def stretched(path, size=(32, 32)):
    return np.asarray(upright(path).resize(size, PIL.Image.BILINEAR), np.float32)


OTHER_CLIENTS = {
    "rounded constants": (lambda path: (stretched(path) / 255 - [0.431, 0.471, 0.353]) / [0.196, 0.176, 0.275], []),
    "half precision": (lambda path: standardized(stretched(path)).astype(np.float16), []),
    "transposed": (lambda path: standardized(stretched(path)).swapaxes(0, 1), ["layout"]),
    "reshaped": (lambda path: standardized(stretched(path)).transpose(2, 0, 1).reshape(32, 32, 3), ["layout"]),
    "grey": (lambda path: standardized(stretched(path))[..., 0], ["layout"]),
    "swapped last": (lambda path: standardized(stretched(path))[..., ::-1], ["bgr"]),
    "divided twice": (lambda path: standardized(stretched(path) / 255), ["scale"]),
    "from 0 to 1": (lambda path: stretched(path) / 255, ["mean_std"]),
    "from -1 to 1": (lambda path: stretched(path) / 127.5 - 1, ["mean_std"]),
    "another size": (lambda path: standardized(stretched(path, (40, 40))), ["resize"]),
    "not resized": (lambda path: standardized(upright(path)), ["resize"]),
    "letterbox": (lambda path: standardized(PIL.ImageOps.pad(upright(path), (32, 32), 2, (114,) * 3)), ["resize"]),
    "zoomed": (lambda path: standardized(stretched(path, (38, 38))[3:-3, 3:-3]), ["resize"]),
    "lanczos": (lambda path: standardized(upright(path).resize((32, 32), PIL.Image.LANCZOS)), ["interpolation"]),
    "gamma": (lambda path: standardized(255 * (stretched(path) / 255) ** 2.2), ["unknown"]),
    "mirrored": (lambda path: standardized(stretched(path))[:, ::-1], ["unknown"]),
    "not a number": (lambda path: stretched(path) * np.nan, ["unknown"]),
}


@pytest.mark.parametrize("name", OTHER_CLIENTS)
def test_other_clients(name, tmp_path):
    client, causes = OTHER_CLIENTS[name]
    verdict = Judge(tmp_path, size=32).verdict(client)
    assert verdict.causes == causes and str(verdict) and json.dumps(verdict.document(), allow_nan=False)


def test_the_messages_say_what_the_client_does(tmp_path):
    judge = Judge(tmp_path, size=32)
    for client, text in (
        (stretched, "does not normalize"),
        (lambda path: standardized(stretched(path))[::-1], "upside down"),
        (OTHER_CLIENTS["mirrored"][0], "is mirrored"),
        (OTHER_CLIENTS["gamma"][0], "The steps are mean [0.4314, 0.4706, 0.3529]"),
    ):
        assert text in str(judge.verdict(client))


def test_another_zoom_is_named_with_its_size(tmp_path):
    def client(path):
        whole = np.asarray(PIL.ImageOps.cover(upright(path), (40, 40), PIL.Image.BILINEAR))
        top, left = ((side - 32) // 2 for side in whole.shape[:2])
        return standardized(whole[top : top + 32, left : left + 32])

    (finding,) = Judge(tmp_path, size=32, crop_ratio=0.875).verdict(client).findings
    assert finding.cause == "resize" and "cover 40×40" in finding.problem and "cover 36×36" in finding.remedy


def test_the_size_of_an_error_is_in_pixel_levels(tmp_path):
    (finding,) = Judge(tmp_path, size=32).verdict(lambda path: standardized(stretched(path) + 5)).findings
    np.testing.assert_allclose(finding.levels, [5, 5], rtol=1e-3)
    assert "mean [0.4118, 0.451, 0.3333]" in finding.problem and "mean [0.4314, 0.4706, 0.3529]" in finding.remedy


def test_a_chain_on_grey_images(tmp_path):
    def client(path, scale=lambda x: (x - x.mean()) / x.std(), order=slice(None)):
        grey = PIL.Image.fromarray(np.asarray(upright(path))[..., order]).convert("L")
        return scale(np.log(1.0 + np.asarray(grey.resize((32, 32), PIL.Image.BILINEAR))))

    judge = Judge(tmp_path, imagenorm.fit(Chain(steps.Log(offset=1), Normalize(over="image"))), size=32, channels=1)
    assert judge(client) == [] and judge(lambda path: client(path, order=slice(None, None, -1))) == ["bgr"]
    assert judge(lambda path: client(path, scale=np.asarray)) == ["unknown"]


def test_bands_of_sixteen_bits_at_their_own_size(tmp_path):
    import tifffile

    scenes = np.random.default_rng(0).integers(500, 9000, (2, 8, 8, 5)).astype(np.uint16)
    judge, mean, std = (
        Judge(tmp_path, imagenorm.fit(scenes), channels=5, dtype="uint16"),
        *(f(scenes, (0, 1, 2)) for f in (np.mean, np.std)),
    )
    assert judge(lambda path: (tifffile.imread(path) - mean) / std) == []
    assert judge(lambda path: tifffile.imread(path) / 10000) == ["mean_std"]


def client_file(folder, out, *faults):
    norm = imagenorm.load(out)
    options = f"{faults}, {norm.offset.tolist()}, {norm.scale.tolist()}, (32, 32)"
    code = (
        f"{inspect.getsource(with_pillow)}\nprint('loaded')\npreprocess = lambda path: with_pillow(path, {options})\n"
    )
    return put(folder / "client.py", code)


def test_the_command_counts_the_answers_that_change(run, photos, tmp_path):
    done = cli("check", run, client_file(tmp_path, run), "--data", photos / "val")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The client agrees" in done.stdout and "0 of the model's 24 answers change" in done.stdout

    done = cli("check", newest_model(run), client_file(tmp_path, run, "bgr"), "--data", photos / "val", "--json")
    verdict = strict_json(done.stdout)
    assert (done.returncode, verdict["agrees"], verdict["causes"]) == (1, False, ["bgr"])
    serve = tf.saved_model.load(newest_model(run)).signatures["serve_pixels"]
    images = [pillow(path.read_bytes())[None] for path in photos.glob("val/*/*")]
    changed = sum(serve(image=x)["label"].numpy() != serve(image=x[..., ::-1])["label"].numpy() for x in images)
    assert verdict["data"]["changed"] == changed > 0


@pytest.fixture
def recipe(tmp_path):
    document = {"input_size": [3, 56, 56], "crop_pct": 0.875, "interpolation": "bilinear"}
    return put(tmp_path / "config.json", json.dumps(document | {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}))


def test_what_only_the_data_shows_and_what_is_wrong_with_a_client(recipe, tmp_path):
    code = f"""
import imagenorm, PIL.Image
correct = imagenorm.preprocessor({str(recipe)!r})
def colour_only(path):
    assert PIL.Image.open(path).mode != "L"
    return correct(path)
def broken(path):
    return 1 / 0
"""
    client, (photo,) = put(tmp_path / "client.py", code), crops("flower", 1)
    put(tmp_path / "data/a.png", photo), put(tmp_path / "data/grey.png", photo[..., 0])
    done = cli("check", recipe, f"{client}:colour_only", "--data", tmp_path / "data")
    assert done.returncode == 1 and "fails or differs on 1 images, such as" in done.stdout and "grey.png" in done.stdout
    assert "has no function 'preprocess'" in refusal("check", recipe, client)
    assert "ZeroDivisionError" in refusal("check", recipe, f"{client}:broken")
    assert "Give either" in refusal("check", recipe)
    assert "holds files that imagenorm did not write" in refusal("check", recipe, "--probes", tmp_path / "data")
    assert cli("check", recipe, "--probes", tmp_path / "data/probes").returncode == 0
    assert "2 found, 2 used" in cli("stats", tmp_path / "data").stderr


def test_answers_in_files(recipe, tmp_path):
    probes, answers = tmp_path / "probes", tmp_path / "answers"
    paths = cli("check", recipe, "--probes", probes).stdout.split()
    judged = ("check", recipe, "--probes", probes, "--answers", answers, "--layout", "CHW")
    for index, path in enumerate(paths):
        whole = PIL.ImageOps.cover(upright(path), (64, 64), PIL.Image.BILINEAR)
        top, left = ((side - 56) // 2 for side in whole.size[::-1])
        values = (np.asarray(whole)[top : top + 56, left : left + 56] / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.3, 0.4]
        name = path.rpartition("/")[2]
        if index == 1:
            assert f"no answer to {name}" in refusal(*judged)
        put(answers / f"{name[:-4]}.json", json.dumps(values.transpose(2, 0, 1).tolist()))
    assert cli(*judged).returncode == 0
    assert "check with --layout CHW" in cli(*judged[:-2]).stdout
    put(answers / "alpha.json", "[[1, 2], [3]]")
    assert "alpha.json: is no array of numbers" in refusal(*judged)
    put(recipe, recipe.read_text().replace("56", "42"))
    assert "was made for another model" in refusal(*judged)


GO = """package main

import ("encoding/json"; "image"; _ "image/jpeg"; _ "image/png"; "os"; "path/filepath")

// Takes the nearest pixel, ignores EXIF, and gets colours that are multiplied by their alpha.
func main() {
    for _, path := range os.Args[2:] {
        file, _ := os.Open(path)
        picture, _, _ := image.Decode(file)
        size := picture.Bounds().Size()
        var values [32][32][3]float64
        for y := range values { for x := range values[y] {
            r, g, b, _ := picture.At((2*x+1)*size.X/64, (2*y+1)*size.Y/64).RGBA()
            values[y][x] = [3]float64{float64(r>>8)/127.5 - 1, float64(g>>8)/127.5 - 1, float64(b>>8)/127.5 - 1}
        }}
        text, _ := json.Marshal(values)
        os.WriteFile(filepath.Join(os.Args[1], filepath.Base(path)+".json"), text, 0o644)
    }
}
"""


@pytest.mark.systems
def test_a_go_client_is_judged_through_the_folders(tmp_path):
    program = tmp_path / "client"
    subprocess.run([shutil.which("go"), "build", "-o", program, put(tmp_path / "client.go", GO)], check=True)
    for name, image, causes in (
        ("usual", Image(size=32), ["interpolation", "exif", "alpha"]),
        ("alike", Image(size=32, interpolation="nearest", exif=False, alpha="black"), []),
    ):
        norm, folder = imagenorm.fit(Normalize(mean=127.5, std=127.5)), tmp_path / name
        imagenorm.export_model(tf.function(lambda x: x[:, 0, 0]), norm, folder / "model", image=image)
        paths = cli("check", folder / "model", "--probes", folder / "probes").stdout.split()
        (folder / "answers").mkdir()
        subprocess.run([program, folder / "answers", *paths], check=True)
        done = cli("check", folder / "model", "--probes", folder / "probes", "--answers", folder / "answers", "--json")
        assert (done.returncode, strict_json(done.stdout)["causes"]) == (bool(causes), causes)


TORCHVISION = """
import torch, torchvision
from torchvision.transforms import v2
steps = v2.Compose([
    v2.Resize(64), v2.CenterCrop(56), v2.ToDtype(torch.float32, scale=True),
    v2.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])
])
def preprocess(path):
    return steps(torchvision.io.decode_image(path, "RGB", apply_exif_orientation=True))
def image_folder(path):
    return steps(v2.functional.to_image(torchvision.datasets.folder.pil_loader(path)))
"""


@pytest.mark.heavy
def test_torchvision(recipe, tmp_path):
    client = put(tmp_path / "client.py", TORCHVISION)
    for function, causes in (("preprocess", []), ("image_folder", ["exif"])):
        assert (
            strict_json(cli("check", recipe, f"{client}:{function}", "--layout", "CHW", "--json").stdout)["causes"]
            == causes
        )
