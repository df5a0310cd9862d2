"""Tries a converted model on probes, since a converter rewrites arithmetic."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.config import IMAGE
from imagenorm.core.masked import Masked
from imagenorm.data.from_files import normalizing_files
from imagenorm.data.normalizer import Normalizer
from imagenorm.export.description import EXTRA
from imagenorm.export.exported_normalization import TOLERANCE, Exported
from imagenorm.export.preprocessing import Preprocessing
from imagenorm.export.preprocessor import Preprocessor
from imagenorm.export.pushed_model import load_saved_model
from imagenorm.fitting.units import white_level
from imagenorm.formats.declared_pixels import to_file
from imagenorm.formats.pixels import Pixels
from imagenorm.pixels.samples import rounded

Run = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # From a batch to each output by name.

_SCALES = ((1, 1), (2.37, 3.11), (1.73, 0.61))  # Of the probes' sides, where they are resized.
_OPEN_SIDE = 32
_MOST_OFF = 0.01  # The share of values that may be rounded the other way. On photographs it is far smaller.
_FLOAT32_NOISE = 10 * TOLERANCE  # Of the largest value. A chain or a model rounds many times.
_log = logging.getLogger("imagenorm")


def probes(source: Exported, count: int = 2) -> Iterator[np.ndarray]:
    """Yields batches of noise over ramps, in the range of the data. Some pixels are missing, if any can be."""
    random, units, feature = np.random.default_rng(0), source.fitted.units, source.fitted.feature
    low, high = (units.low, units.high) if units else (0, max(white_level(source.dtype), 255))
    sides = [
        side or (3 if axis == "C" else _OPEN_SIDE) for side, axis in zip(source.shape(), feature.layout, strict=True)
    ]
    for scales in _SCALES if source.resizes else [()]:
        shape = [count, *(max(round(side * scale), 1) for side, scale in zip(sides, scales, strict=False))]
        shape += sides[len(scales) :]
        ramp = np.linspace(0, 1, np.prod(shape[1:], dtype=int)).reshape(shape[1:])
        pixels = rounded(low + (high - low) * (ramp + random.random(shape)) / 2, np.dtype(source.dtype))
        gaps = [feature.spec.nodata, source.image and source.image.nodata, np.nan if pixels.dtype.kind == "f" else None]
        for place, gap in enumerate(gap for gap in gaps if gap is not None):
            pixels.reshape(count, -1)[:, place :: pixels[0].size // 3 + 1] = rounded(np.array([gap]), pixels.dtype)
        yield pixels


def check_preprocessing(source: Exported, run: Run, count: int = 2) -> None:
    """Raises unless an export gives the graph's values, but for a rare pixel that resizing rounds the other way."""
    graph, twin = _graph_of(source), Preprocessor(source.fitted, source.image)
    largest, levels, off = 0.0, 0.0, []
    for pixels in probes(source, count):
        (ours,), expected = run(pixels).values(), np.asarray(graph(pixels))
        is_comparable = ours.shape == expected.shape and np.array_equal(np.isnan(ours), np.isnan(expected))
        difference = np.nan_to_num(np.abs(ours - expected)) if is_comparable else np.array([np.inf])
        noise = _FLOAT32_NOISE * np.nanmax(np.abs(expected))
        level = _one_level(twin, pixels) if source.resizes and pixels.dtype.kind in "iu" else 0.0
        off.append(np.mean(difference > max(noise, level / 100)))
        if difference.max() > noise + level or (source.fitted.is_fixed and off[-1] > _MOST_OFF):
            raise source.refusal(f"this arithmetic closely enough: it differs from the graph by {difference.max():.3g}")
        largest, levels = max(largest, difference.max()), max(levels, level and difference.max() / level)
    in_levels = f", or {levels:.2g} of a pixel level; {100 * np.mean(off):.2g}% of values differ" if any(off) else ""
    _log.info("On %d probes, the largest difference from the graph is %.2g%s.", count * len(off), largest, in_levels)


def check_model(source: Exported, run: Run, expected_of: Run, count: int = 2) -> None:
    """Raises unless a whole model gives what its two parts give one after the other."""
    largest = 0.0
    for pixels in probes(source, count):
        outputs, expected = run(pixels), {name: np.asarray(part) for name, part in expected_of(pixels).items()}
        has_scores = any(part.dtype.kind == "f" for part in expected.values())
        for name, wanted in expected.items():
            if wanted.dtype.kind == "f":
                largest = max(largest, np.nan_to_num(np.abs(outputs[name] - wanted)).max())
                noise = max(10 * _FLOAT32_NOISE, 8 * np.finfo(wanted.dtype).eps) * np.nanmax(np.abs(wanted))
                agrees = np.allclose(outputs[name], wanted, rtol=0, atol=noise, equal_nan=True)
            else:  # Two scores that are all but equal may swap their labels.
                agrees = has_scores or np.mean(outputs[name] != wanted) <= _MOST_OFF
            if not agrees:
                raise source.refusal(f"this model closely enough: its {name!r} changes in the conversion")
    _log.info("The largest difference in the model's answers is %.2g.", largest)


def _one_level(twin: Preprocessor, pixels: np.ndarray) -> float:
    """Returns the most that a result changes when resized pixels change by one."""
    random, changes = np.random.default_rng(0), []
    for resized in map(twin.decode, pixels):
        moved = rounded(resized.pixels + random.choice([-1.0, 1.0], resized.pixels.shape), pixels.dtype)
        is_gap = (resized.pixels == twin.fitted.feature.spec.nodata) | (moved == twin.fitted.feature.spec.nodata)
        other = Masked(np.where(is_gap, resized.pixels, moved), resized.mask)
        changes.append(np.nanmax(np.abs(twin.normalize(other) - twin.normalize(resized))))
    return float(max(changes))


def _graph_of(source: Exported) -> Callable[[np.ndarray], Any]:
    """Returns the stored graph that the export must equal or, where there is none, the one that would be served."""
    normalizer, image, origin = Normalizer([source.fitted], outline=None), source.image, source.origin
    if image is None:
        mask = source.fitted.feature.masked
        return lambda pixels: normalizer(Masked(pixels, np.ones(pixels.shape, bool)) if mask else pixels)
    image = image.without_spacing()

    def as_files(pixels: np.ndarray) -> tf.Tensor:
        arrays = (Pixels(one, "NPY", layout=image.pixel_layout) for one in pixels)
        return tf.constant([to_file(array, image, self_describing=True) for array in arrays])

    if origin and origin.description.needs[origin.output] == [origin.key]:
        folder, name = os.path.split(os.path.normpath(origin.folder))
        if name != EXTRA and (graph := Preprocessing.of_graph(origin.folder)).specs[origin.key].dtype == tf.string:
            return lambda pixels: graph({origin.key: graph.as_stored(origin.key, as_files(pixels))})[origin.output]
        if name == EXTRA and origin.description.served_keys == [origin.key] and image.shape is None:
            module = load_saved_model(folder)
            return lambda pixels: next(iter(module.signatures["preprocess"](as_files(pixels)).values()))
    _, function = normalizing_files(normalizer, image)
    return lambda pixels: function({IMAGE: as_files(pixels)})[IMAGE]
