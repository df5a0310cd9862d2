"""Builds small copies of published data sets, and judges what the product makes of them.

Each kind of file has a mean of its own, so a mean tells which files went into it. Files of one example show one scene.
"""

import dataclasses
import io
import json
import re
import zlib

import nibabel
import numpy as np
import PIL.Image
import tifffile

from helpers import cli, put

SIDE = 32


def scene(key):
    """Blocks of 8×8 with a fine grain, from -24 to 24. Its mean is 0."""
    random = np.random.default_rng(zlib.crc32(key.encode()))
    half = np.kron(random.integers(-16, 17, (4, 2)), np.ones((8, 8), int)) + random.integers(-8, 9, (SIDE, SIDE // 2))
    return np.hstack([half, -half])


def picture(mean, bands=3, dtype="uint8", scale=1):
    """Files whose every band has this mean. With `scale`, they are larger."""

    def pixels(key):
        plane = np.kron(scene(key) + mean, np.ones((scale, scale), int))
        planes = [np.roll(plane, band, axis=0) for band in range(bands)]
        return (np.stack(planes, -1) if bands > 1 else plane).astype(dtype)

    return pixels


def mask(top, dtype="uint8"):
    """Files that are 0 but for a half that is `top`, or has that colour. Their mean is half of it."""

    def pixels(key):
        shape = np.array([[1, 1, 0, 0]] * 4)
        inside = np.kron(np.random.default_rng(zlib.crc32(key.encode())).permuted(shape, axis=1), np.ones((8, 8))) > 0
        return (inside[..., None] * np.array(top) if np.ndim(top) else inside * top).astype(dtype)

    return pixels


def paletted(indices):
    """Files that hold these pixels as indices into a palette of colours."""

    def pixels(key):
        image = PIL.Image.fromarray(indices(key))
        image.putpalette([index * step % 256 for index in range(256) for step in (37, 101, 173)])
        return image

    return pixels


def another(key, content):
    """A single file that shows the scene of this key, whatever the example is."""
    return lambda _: content(key)


def stored(name, pixels):
    extension = name.lower().removesuffix(".gz").rpartition(".")[2]
    if extension == "nii":
        volume = np.repeat(pixels[:, :, None], 4, 2)  # Any bands become the fourth axis, which is time.
        content = nibabel.Nifti1Image(volume, np.eye(4)).to_bytes()
        return zlib.compress(content, wbits=31) if name.endswith(".gz") else content
    file = io.BytesIO()
    if extension in ("tif", "tiff"):
        is_rgb = pixels.ndim == 3 and pixels.shape[-1] == 3
        tifffile.imwrite(file, pixels, photometric="rgb" if is_rgb else "minisblack", planarconfig="contig")
    else:
        kind = PIL.Image.registered_extensions()[f".{extension}"]
        image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
        image.save(file, kind, **({"quality": 98} if kind == "JPEG" else {}))
    return file.getvalue()


@dataclasses.dataclass
class Miniature:
    """`files` maps a format string to its pixels, or a side file's name to its text. `examples` fill the strings in.

    An example is the values of {0}, {1} and so on, with spaces between them. A key `(string, n)` has the first n only.
    """

    examples: list[str]
    files: dict
    means: dict  # By feature: the mean of each channel, in the training split.
    count: int  # Of training examples.
    classes: int = 0

    def build(self, root):
        for pattern, content in self.files.items():
            pattern, most = pattern if isinstance(pattern, tuple) else (pattern, None)
            if isinstance(content, str):
                put(root / pattern, content)
                continue
            for example in self.examples[:most]:
                name = pattern.format(*example.split())
                put(root / name, stored(name, content(example)))
        return root

    def judge(self, source):
        """Returns "right", or "stop" and the message, or "wrong" and what was found."""
        done, inspected = cli("stats", source, "--json"), cli("inspect", source, "--json")
        if done.returncode != inspected.returncode or done.returncode not in (0, 2):
            return "wrong", f"stats: {done.stderr}\ninspect: {inspected.stderr}"
        if done.returncode:
            return "stop", done.stderr
        features, classes = json.loads(done.stdout)["features"], json.loads(inspected.stdout)["classes"]
        means = {name: entry["mean"] for name, entry in features.items()}
        is_right = (
            means.keys() == self.means.keys()
            and all(
                len(means[name]) == len(own) and np.allclose(means[name], own, atol=1)
                for name, own in self.means.items()
            )
            and (features["image"]["images"], len(classes)) == (self.count, self.classes)
        )
        if not is_right and json.loads(inspected.stdout)["task"] is None and self.classes:  # It asks for the label.
            return "stop", inspected.stderr
        return (
            ("right", "") if is_right else ("wrong", f"{means} {features['image']['images']} {classes} {done.stderr}")
        )

    def outcome(self, folder):
        """Returns "right", "pasted" if one of the readings that the error offers is right, or else what went wrong."""
        verdict, text = self.judge(self.build(folder / "data"))
        for lines in readings(text) if verdict == "stop" else ():
            if self.judge(put(folder / "config.yaml", f"data: data\n{lines}\n"))[0] == "right":
                return "pasted"
        return verdict if verdict == "right" else f"{verdict}: {text}"


def readings(message):
    """Returns the config lines that an error offers: its blocks, or what it has between backticks."""
    return re.findall(r"(?m)^# .*\n((?:.+\n?)+)", message) or re.findall(r"`(\w+: .*?)`", message)
