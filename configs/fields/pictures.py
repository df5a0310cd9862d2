"""Draws each phantom before and after its config, for the manual: python configs/fields/pictures.py FOLDER"""

import io
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from matplotlib.figure import Figure

import imagenorm

HERE = Path(__file__).parent


class Panel(NamedTuple):
    """One image of a picture. Of a volume, it is the middle slice."""

    title: str
    example: int
    channels: int | list[int] = 0  # Three are shown as red, green and blue.


class Picture(NamedTuple):
    """The panels before and after normalizing. Those on one side share a grey scale."""

    before: list[Panel]
    after: list[Panel] | None = None  # By default, the same.
    top: float = 100  # The percentile that is shown as white, where a few bright pixels would hide the rest.


def _examples(noun: str, channels: int | list[int] = 0) -> list[Panel]:
    return [Panel(f"{noun} {index + 1}", index, channels) for index in range(3)]


PICTURES = {
    "ct": Picture(_examples("case")[:2]),
    "head-ct": Picture([Panel("HU", 0)], [Panel("brain", 0, 0), Panel("subdural", 0, 1), Panel("soft tissue", 0, 2)]),
    "mri-zscore": Picture(_examples("scanner")),
    "mri-landmarks": Picture(_examples("scanner")),
    "complex": Picture([Panel("real", 0, 0), Panel("imaginary", 0, 1)]),
    "cellpose": Picture(_examples("exposure"), top=99.8),
    "stardist": Picture(_examples("exposure"), top=99.8),
    "screening": Picture([Panel("P1, DMSO", 0), Panel("P2, DMSO", 5), Panel("P1, compound", 3)], top=99.8),
    "reinhard": Picture(_examples("lab", [0, 1, 2])),
    "macenko": Picture(_examples("lab", [0, 1, 2])),
    "radar": Picture([Panel("VV", 0, 0), Panel("VH", 0, 1)], top=99.8),
    "ndvi": Picture([Panel("red", 0, 2), Panel("near infrared", 0, 3)], [Panel("red", 0, 2), Panel("NDVI", 0, 4)]),
}


def draw(config: Path, picture: Picture, file: Path) -> None:
    """Fits a config on its data, and saves its picture as a PNG."""
    norm, examples = imagenorm.fit(config), imagenorm.dataset(config, split=None)
    inputs = [element[0] if isinstance(element, tuple) else element for element in examples]
    inputs = [inputs[index] for index in np.argsort(examples.file_paths)]
    if config.stem == "complex":  # Its target is normalized too, so the input goes by its name.
        inputs = [{"image": image} for image in inputs]
    sides = {
        "before": {panel.title: _plane(inputs[panel.example], panel) for panel in picture.before},
        "after": {panel.title: _plane(norm(inputs[panel.example]), panel) for panel in picture.after or picture.before},
    }
    widths = [len(planes) + 0.6 for planes in sides.values()]
    figure = Figure(figsize=(1.05 * sum(widths), 1.45), dpi=100, layout="constrained")
    for part, (name, planes) in zip(figure.subfigures(1, 2, width_ratios=widths), sides.items(), strict=True):
        part.suptitle(name, fontsize=9, fontweight="bold")
        low, high = np.percentile(list(planes.values()), [0, picture.top])
        row = part.subplots(1, len(planes), squeeze=False)[0]
        for axes, (title, plane) in zip(row, planes.items(), strict=True):
            is_colour = plane.ndim == 3
            shown = axes.imshow(plane / 255 if is_colour else plane, "gray", vmin=low, vmax=high)
            axes.set_title(title, fontsize=8, pad=3)
            axes.set_axis_off()
        if not is_colour:
            bar = part.colorbar(shown, ax=row, aspect=14, shrink=0.9, extend="max" if picture.top < 100 else "neither")
            bar.ax.tick_params(labelsize=7)
    figure.savefig(drawn := io.BytesIO(), format="png")
    few_colours = PIL.Image.open(drawn).convert("RGB").quantize(256 if is_colour else 48, PIL.Image.MAXCOVERAGE)
    few_colours.save(file, optimize=True)


def _plane(inputs: Any, panel: Panel) -> np.ndarray:
    pixels = np.asarray(inputs["image"] if isinstance(inputs, dict) else inputs, np.float64)
    return (pixels[len(pixels) // 2] if pixels.ndim == 4 else pixels)[..., panel.channels]


if __name__ == "__main__":
    (out := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        runpy.run_path(str(HERE / "sample_data.py"))["write_all"](data)
        runpy.run_path(str(HERE.parent / "sample_data.py"))["write_scans"](data / "complex", np.random.default_rng(0))
        for name, picture in PICTURES.items():
            config = shutil.copy((HERE.parent if name == "complex" else HERE) / f"{name}.yaml", folder)
            draw(Path(config), picture, out / f"{name}.png")
