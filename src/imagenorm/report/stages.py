"""Runs a fitted normalization on a sample, and gives its values before the first step and after each one."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from imagenorm.core import layout as layouts
from imagenorm.core.masked import Incomplete, Masked, both
from imagenorm.core.moments import Array
from imagenorm.core.namespace import NUMPY
from imagenorm.core.structure import Path
from imagenorm.errors import ImagenormError
from imagenorm.fitting import applying
from imagenorm.fitting.fitted import Fitted
from imagenorm.measure.sample import FIRST_VALUES, Sample


def is_pointwise(fitted: Fitted) -> bool:
    """Tells whether a pixel's result depends on neither its place nor other pixels, so that any excerpt will do."""
    return fitted.is_fixed and all(step.per != "pixel" for step in fitted.feature.spec.steps)


def inputs_of(fitted: Fitted, example: Mapping[str, Sample]) -> dict[Path, Any]:
    """Returns what `applying.run` takes for one example, given its features by name. Raises if it would mislead."""
    feature, sample = fitted.feature, example[fitted.feature.name]
    others = [] if fitted.is_fixed else [path for path in (feature.source, feature.mask) if path]
    used = {path: example[name] for path in (feature.path, *others) if (name := str(path[-1])) in example}
    if not (is_pointwise(fitted) or all(part.is_whole for part in used.values())):
        raise ImagenormError(
            "these steps need all of an image, and only an excerpt was kept. That is so for an image of more than "
            f"{FIRST_VALUES:,} values, and in the output of release 0.2.0 or earlier."
        )
    if feature.masked and feature.source in used and not used[feature.source].kind:
        raise ImagenormError("these steps need the image's mask, which was not kept with it.")
    columns = {
        path: np.array(sample.columns[key]) for path in feature.columns if (key := str(path[-1])) in sample.columns
    }
    carried = {(key,): numbers for key, numbers in sample.carried.items()}
    return {path: part.value for path, part in used.items()} | columns | carried


def before(sample: Sample, fitted: Fitted | None) -> Array:
    """Returns a sample's values as the first step gets them, with NaN where they are missing."""
    spec = fitted and fitted.feature.spec
    nodata = spec.nodata if spec else sample.nodata
    values = _joined(sample.pixels) if spec and spec.steps[0].complex_pairs else sample.pixels
    present = sample.mask if sample.kind is Incomplete else None
    if present is not None and present.shape[-1] > values.shape[-1]:
        present = present[..., ::2] & present[..., 1::2]
    valid = both(present, applying.is_valid(NUMPY, values, nodata))
    return values if valid is None or valid.all() else np.where(valid, values, math.nan)


def after_each_step(fitted: Fitted, inputs: applying.Inputs) -> Iterator[Array]:
    """Yields the feature's values after each step. Missing ones are NaN, also where the last step gives `fill`."""
    feature = dataclasses.replace(fitted.feature, spec=fitted.feature.spec.replace(fill=math.nan))
    for step in feature.steps:
        with np.errstate(all="ignore"):
            inputs, _ = applying.run(NUMPY, [step], inputs, fitted.constants_of)
        values = Masked.of(inputs[feature.path]).pixels
        yield _joined(values) if step.spec.complex_pairs and not step.spec.changes_channels else values


def after(fitted: Fitted, inputs: applying.Inputs) -> Array:
    """Returns the feature's values after the last step."""
    return collections.deque(after_each_step(fitted, inputs), maxlen=1).pop()


def _joined(pairs: Array) -> Array:
    return layouts.join_pairs(NUMPY, "the sample", pairs, "HWC")
