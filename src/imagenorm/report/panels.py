"""Builds the report's panels that show one sample before the first step and after each step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imagenorm.core.moments import Array
from imagenorm.errors import ImagenormError
from imagenorm.fitting.fitted import Fitted
from imagenorm.measure.sample import Sample
from imagenorm.report import plots, stages, wording

_FIRST_CHANNELS = 3
_SIDE = 256


def section(fitted: Fitted, examples: Mapping[str, Mapping[str, Sample]], colours: Sequence[str]) -> dict[str, Any]:
    """Returns the template's values for one example: a panel for each stage, or the reason why there is none."""
    name, spec = fitted.feature.name, fitted.feature.spec
    source = max(examples, key=lambda source: examples[source][name].is_whole)
    sample = examples[source][name]
    try:
        inputs = stages.inputs_of(fitted, examples[source])
        panels = [_panel("As decoded", stages.before(sample, fitted), colours)]
        for step, values in zip(fitted.feature.steps, stages.after_each_step(fitted, inputs), strict=True):
            title = f"{step.position + 1}. {wording.describe_step(step.spec)}"
            panels.append(_panel(title, values, colours, spec.fill if step.is_last else None))
    except ImagenormError as error:
        return {"panels": [], "reason": str(error)}
    return {
        "panels": panels,
        "source": source,
        "columns": sample.columns,
        "is_whole": sample.is_whole,
        "is_volume": sample.pixels.ndim > 3,
    }


def _panel(title: str, values: Array, colours: Sequence[str], fill: float | None = None) -> dict[str, Any]:
    """Returns a stage's pictures, range and histogram. Of many channels it shows the first few, and the last."""
    count, unit = values.shape[-1], "magnitude" if values.dtype.kind == "c" else "value"
    values = np.abs(values) if values.dtype.kind == "c" else values
    shown = list(dict.fromkeys([*range(min(count, _FIRST_CHANNELS)), count - 1]))
    colours = colours if len(colours) == count else ()
    facts = [f"{unit.capitalize()}s: {_range(values)}"]
    if share := 1 - np.isfinite(values).mean():
        facts.append(f"{share * 100:.3g}% missing" + ("" if fill is None else f", which the model gets as {fill:g}"))
    if count > len(shown):
        facts.append(f"{len(shown)} of {count} channels are shown")
    if colours:
        pictures = {"": _picture(values)}
    else:
        pictures = {
            f"channel {i}: {_range(values[..., i])}" * (count > 1): _picture(values[..., i, None]) for i in shown
        }
    levels = [
        np.unique(channel[np.isfinite(channel)], return_counts=True) for channel in (values[..., i] for i in shown)
    ]
    histogram = plots.histogram(levels, unit, colours, numbers=shown)
    return {"title": title, "facts": facts, "pictures": pictures, "histogram": histogram}


def _picture(values: Array) -> str:
    plane = plots.middle_slice(values)
    return plots.thumbnail(plane, *plots.value_range([plane]), side=_SIDE)


def _range(values: Array) -> str:
    present = values[np.isfinite(values)]
    return f"{float(present.min()):.5g} to {float(present.max()):.5g}" if present.size else "none"
