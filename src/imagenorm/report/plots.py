"""Draws the report's plots and thumbnails, as data URIs."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from imagenorm.core.moments import Array
from imagenorm.targets.scorecard import VALIDATION

SHOWN_CHANNELS = 8
_RGB = ("#c0392b", "#1e8449", "#2471a3")
_MISSING = (1.0, 0.0, 1.0)
_BINS = 64
_NAMED_CLASSES = 20


def _uri(data: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"


def _chart(height: float, xlabel: str, ylabel: str) -> Axes:
    """Returns the axes of a new chart, which has no frame at the top and the right."""
    axes = Figure((4.6, height), layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _render(figure: Any) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=130, metadata={"Software": None})
    return _uri(data)


def histogram(
    channels: Sequence[tuple[Array, Array]], label: str, colours: Sequence[str] = (), numbers: Sequence[int] = ()
) -> str:
    """Plots a histogram for each of the first few channels, each given as its values and their counts.

    `numbers` names the channels, where they are not the first ones of their image.
    """
    axes = _chart(2.5, label, "% of pixels")
    for index, (values, counts) in enumerate(channels[:SHOWN_CHANNELS]):
        if not len(values):
            continue
        # Bins hold whole numbers of levels, or evenly spaced levels would show as a comb.
        distinct = np.unique(values).astype(np.float64)
        step = np.median(np.diff(distinct)) if len(distinct) > 1 else max(1.0, abs(distinct[0]) * 1e-6)
        width = step * np.ceil(np.round((distinct[-1] - distinct[0] + step) / step) / _BINS)
        edges = distinct[0] - step / 2 + width * np.arange(np.ceil((distinct[-1] - distinct[0] + step) / width) + 1)
        shares = np.histogram(values, edges, weights=counts / counts.sum() * 100)[0]
        name, colour = (
            (colours[index], _RGB[index]) if colours else (str(numbers[index] if numbers else index), f"C{index}")
        )
        axes.stairs(shares, edges, label=name, color=colour, linewidth=1.3)
    axes.ticklabel_format(axis="x", scilimits=(-2, 5))
    if len(channels) > 1 and axes.patches:
        axes.legend(
            title="channel", frameon=False, fontsize=8, title_fontsize=8, loc="upper left", bbox_to_anchor=(1, 1)
        )
    return _render(axes.figure)


def spectrum(mean: Array, std: Array) -> str:
    axes = _chart(2.5, "channel", "mean ± std")
    axes.fill_between(range(len(mean)), mean - std, mean + std, color=_RGB[2], alpha=0.2, linewidth=0)
    axes.plot(mean, color=_RGB[2], linewidth=1.3)
    return _render(axes.figure)


def plane(values: Array, *, cyclic: bool = False) -> str:
    """Plots one channel as a heat map with a colour bar."""
    figure = Figure((2.6, 2.1), layout="constrained")
    axes = figure.subplots()
    limits: dict[str, Any] = {"vmin": -np.pi, "vmax": np.pi} if cyclic else {}
    shown = axes.imshow(values, cmap="twilight" if cyclic else "viridis", interpolation="nearest", **limits)
    figure.colorbar(shown, shrink=0.85).ax.tick_params(labelsize=7)
    axes.set_axis_off()
    return _render(figure)


def middle_slice(pixels: Array) -> Array:
    """Returns an image as it is, or the middle slice of a volume."""
    return pixels[tuple(side // 2 for side in pixels.shape[:-3])]


def thumbnail(pixels: Array, low: float, high: float, side: int = 160) -> str:
    """Draws 3 or 4 channels in colour, or else the first in grey. It draws magnitudes, and missing pixels magenta."""
    step = math.ceil(max(pixels.shape[:2]) / (4 * side))
    pixels = pixels[::step, ::step, : 3 if pixels.shape[-1] in (3, 4) else 1]
    values = np.abs(pixels) if pixels.dtype.kind == "c" else pixels.astype(np.float64)
    scaled = np.clip((values - low) / ((high - low) or 1), 0, 1)
    return _picture(np.where(np.isfinite(values).all(axis=-1, keepdims=True), scaled, _MISSING), side)


def class_ids(places: Array) -> str:
    """Draws a mask of class ids, with a colour for each class and white for pixels that are ignored."""
    ids = places[..., 0].astype(int)
    return _picture(np.where(ids[..., None] < 0, 1, colormaps["tab20"]((2 * ids + ids // 10) % 20)[..., :3]))


def value_range(images: Sequence[Array]) -> tuple[float, float]:
    """Returns one value range for several thumbnails, so that differences in brightness show."""
    shown = (image[..., : 3 if image.shape[-1] in (3, 4) else 1].ravel() for image in images)
    values = np.concatenate([np.abs(part) if part.dtype.kind == "c" else part for part in shown])
    values = values[np.isfinite(values)]
    if values.dtype == np.uint8 and values.max() > 1:
        return 0, 255
    low, high = np.percentile(values.astype(np.float64), [0.5, 99.5]) if len(values) else (0, 1)
    if low == high:  # A few spots on an even ground.
        low, high = values.min(), values.max()
    return float(low), float(high)


def curve(metrics: Mapping[str, Sequence[float]], kept_epoch: int | None = None) -> str:
    return _render(curve_figure(metrics, kept_epoch))


def curve_figure(metrics: Mapping[str, Sequence[float]], kept_epoch: int | None) -> Figure:
    """Plots each metric by epoch in a panel of its own, on the training set and on the validation set."""
    names = list(dict.fromkeys(name.removeprefix(VALIDATION) for name in metrics))
    figure = Figure((4.6, 3.2), layout="constrained")
    panels = figure.subplots(len(names), squeeze=False, sharex=True)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        for key, label, colour in ((name, "training", _RGB[2]), (VALIDATION + name, "validation", "#d9730d")):
            if values := metrics.get(key):
                marker = "." if len(values) < 40 else None
                axes.plot(range(1, len(values) + 1), values, marker=marker, color=colour, label=label)
        if kept_epoch:
            axes.axvline(kept_epoch, color="grey", linewidth=0.8, linestyle="--", label="weights kept")
        axes.set_ylabel(name.replace("_", " "), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    lines = {line.get_label(): line for axes in panels for line in axes.lines}
    figure.legend(handles=list(lines.values()), loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    panels[-1].set_xlabel("epoch")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def confusion(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> str:
    """Plots a confusion matrix as shares of each row. Only a few classes get names and percentages."""
    matrix = np.array(counts)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    figure = Figure((4.6, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="actual")
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest"), shrink=0.85)
    if len(classes) <= _NAMED_CLASSES:
        names = [name if len(name) <= 14 else f"{name[:13]}…" for name in classes]
        axes.set_xticks(
            range(len(names)), names, rotation=90 * (len("".join(names)) > 24), fontsize=8, parse_math=False
        )
        axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    for (row, column), share in np.ndenumerate(shares) if len(classes) <= _NAMED_CLASSES // 2 else ():
        if matrix[row, column]:
            colour, size = "white" if share > 0.6 else "black", 7 if len(classes) < 7 else 5
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", fontsize=size, color=colour)
    return _render(figure)


def residuals(actual: Array, predicted: Array) -> str:
    axes = _chart(3.2, "actual", "predicted less actual")
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.scatter(actual, predicted - actual, 9, color=_RGB[2], alpha=0.5, linewidths=0)
    return _render(axes.figure)


def _picture(colours: Array, side: int = 160) -> str:
    image = PIL.Image.fromarray((colours * 255).round().astype(np.uint8))
    image.thumbnail((side, side))
    data = io.BytesIO()
    image.save(data, "PNG")
    return _uri(data)
