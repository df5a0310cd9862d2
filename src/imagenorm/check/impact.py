"""Runs a client on real images, and counts how many of the model's answers that changes."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from imagenorm.check.diagnosis import Answer, as_image
from imagenorm.check.imitation import Imitation
from imagenorm.check.values import Arrangement
from imagenorm.check.verdict import Finding, Impact, Levels, Verdict
from imagenorm.config import IMAGE
from imagenorm.core.masked import map_layers
from imagenorm.errors import ImagenormError
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.entries import EntryChunk

_MEAN_ROUNDING = 2.0  # In levels. TensorFlow's fast JPEG decoding stays within it.
_CHANGE = 0.01  # Of its largest value: how far a number or a predicted image must move to be another answer.


def image_files(catalog: Catalog, feature: str) -> list[str]:
    """Returns the paths of a source's images, and raises unless each is a local file of its own."""
    entries = [
        entry for chunk in catalog.chunks if isinstance(chunk, EntryChunk) and not chunk.part for entry in chunk.entries
    ]
    name = next(name for name in (feature, IMAGE, *catalog.features) if name in catalog.features)
    paths = [entry.paths.get(name, "") for entry in entries if not entry.problem]
    if not paths or not all(map(os.path.isfile, paths)):
        raise ImagenormError(f"{catalog.data.data}: a client takes paths. Give --data a source of local image files.")
    return paths


def measure(
    verdict: Verdict, served: Imitation, ask: Callable[[str], Answer], paths: list[str], axes: str, model: Any
) -> None:
    """Adds the impact on these files to a verdict, and a finding if they show skew that the probes did not."""
    errors, changed, strays = [], 0, []
    for path in paths:
        decoded, answer = served.served.decode(path), as_image(ask(path))
        expected = served.normalize(decoded)
        if isinstance(answer, str) or (answer := Arrangement(axes)(answer)).shape != expected.shape:
            strays.append(path)
            continue
        errors.append(Levels.of(served.errors_of(decoded, answer)))
        if (errors[-1].mean or 0) > _allowance(served, decoded) or errors[-1].mean is None:
            strays.append(path)
        if model:
            answers = [model.predict(array[None].astype(np.float32)) for array in (expected, answer)]
            changed += any(_changes(*answers))
    unusable, means = len(paths) - len(errors), [levels.mean for levels in errors if levels.mean is not None]
    levels = Levels(float(np.mean(means)), max(levels.largest or 0 for levels in errors)) if means else Levels()
    verdict.impact = Impact(len(paths), levels, changed + unusable if model else None, unusable)
    if strays and not verdict.findings:
        problem = (
            f"The client agrees on the probes, but fails or differs on {len(strays):,} images, such as {strays[0]}."
        )
        verdict.findings.append(Finding("unknown", problem, "See how it reads grey, 16-bit, CMYK or palette images."))


def _allowance(served: Imitation, decoded: Any) -> float:
    """Returns the mean error of a correct client. Libraries may place a crop or a margin one pixel apart."""
    if served.image.resize == "stretch":
        return _MEAN_ROUNDING
    shifted = served.normalize(map_layers(decoded, lambda layer: np.roll(layer, (1, 1), (0, 1))))
    return _MEAN_ROUNDING + float(served.errors_of(decoded, shifted).mean())


def _changes(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[bool]:
    """Tells for each output whether it changes. Where there are labels, their scores do not count."""
    labels = [name for name, value in ours.items() if not value.dtype.is_floating]
    for name in labels or ours:
        first, second = ours[name].numpy(), theirs[name].numpy()
        if first.dtype.kind == "O":  # Several labels come in the order of their scores.
            yield set(first.flat) != set(second.flat)
        elif labels:
            yield np.mean(first != second) > _CHANGE
        else:
            yield not np.allclose(first, second, rtol=0, atol=_CHANGE * np.abs(first).max())
