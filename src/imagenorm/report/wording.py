"""Puts a step and its options into words. A new kind of step needs no entry here."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from imagenorm.steps.chain import Chain
from imagenorm.steps.given_image import GivenImage
from imagenorm.steps.matching import Matching
from imagenorm.steps.protocol import Step

_NOT_OF_ONE_STEP = {"layout", "nodata", "fill", "like", "max_accumulator_bytes"}
_LISTED = 12
# The options that do not read well as their name and then their value.
_PHRASES = {
    "over": "over the {}",
    "by": "for each {}",
    "clip": "clipped to the percentiles {}",
    "fit_on": "fitted on the {} values",
    "where": "fitted where {}",
    "mask": "measured within {}",
    "mean": "given mean {}",
    "std": "given std {}",
}


def describe(normalization: Step | Chain) -> str:
    """Describes all the steps, and then the options that hold for all of them."""
    text = "; then by ".join(map(describe_step, normalization.steps))
    text += "" if normalization.like is None else f", with the statistics of {normalization.like}"
    return text if normalization.nodata is None else f"{text}. The value {normalization.nodata:g} marks missing pixels"


def describe_step(step: Step) -> str:
    """Returns a title such as "window -150 to 250" or "zscore, per channel, over the dataset"."""
    scope = {"per", "over"} if step.needs and not isinstance(step, Matching) else set()  # Said even by default.
    shown = (step.model_fields_set | scope) - _NOT_OF_ONE_STEP
    names = sorted(type(step).model_fields, key=lambda name: name in Step.model_fields)
    options = {name: value for name in names if name in shown and (value := getattr(step, name)) is not None}
    options.pop("method", None)
    title = getattr(step, "method", None) or re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(step).__name__).lower()
    if options.keys() >= {"low", "high"}:
        ends = zip(*(np.ravel(options.pop(end)).tolist() for end in ("low", "high")), strict=True)
        title += f" {_words(tuple(f'{_words(low)} to {_words(high)}' for low, high in ends))}"
    if options.keys() >= {"a", "b"}:
        title += f" of channels {options.pop('a')} and {options.pop('b')}"
    return ", ".join([title, *(_phrase(name, value) for name, value in options.items())])


def _phrase(option: str, value: Any) -> str:
    name = option.replace("_", " ")
    if isinstance(value, bool):
        return name if value else f"not {name}"
    return _PHRASES.get(option, f"{name} {{}}").format(_words(value))


def _words(value: Any, conjunction: str = "and") -> str:
    if isinstance(value, GivenImage):
        return f"from {value!r}" if value.file else "from an image"
    if isinstance(value, Mapping):
        return " and ".join(f"{key} is {_words(item, 'or')}" for key, item in value.items())
    if isinstance(value, tuple) and value:
        *others, last = map(_words, value if len(value) <= _LISTED else (*value[:3], f"{len(value) - 3} more"))
        return f"{', '.join(others)} {conjunction} {last}" if others else last
    return f"{value:g}" if isinstance(value, float) else str(value)
