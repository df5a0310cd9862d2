"""Takes the statistics of a whole image that its patches carry along, for the steps that adapt to each image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from imagenorm.core.masked import Masked, kind_for, map_layers
from imagenorm.core.namespace import NUMPY
from imagenorm.core.options import Image
from imagenorm.fitting import applying
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.plan import StepPlan
from imagenorm.formats.pixels import Pixels
from imagenorm.measure.decoding import read_one
from imagenorm.steps.chain import Chain
from imagenorm.steps.protocol import Constants


def adaptive(features: Iterable[Fitted]) -> tuple[Fitted, ...]:
    """Returns the features whose patches need such statistics. One with `like` uses those of the feature it names."""
    return tuple(item for item in features if item.feature.in_patches and item.feature.source == item.feature.path)


def needed_images(features: Sequence[Fitted]) -> set[str]:
    return {str(path[-1]) for item in features for path in (item.feature.source, item.feature.mask) if path}


def measure(
    features: Sequence[Fitted], values: Mapping[str, bytes | Pixels], images: Mapping[str, Image]
) -> dict[str, np.ndarray]:
    """Returns the numbers that each patch of this example carries, by their key. Raises `Unreadable`."""
    decoded = {name: read_one(values[name], images[name]) for name in needed_images(features)}
    return {key: _packed(constants) for key, _, constants in _constants(features, decoded, images)}


def describe(features: Sequence[Fitted], images: Mapping[str, Image]) -> dict[str, Any]:
    """Says for each key which steps run on which whole image, and names the numbers that the last of them finds."""
    blanks = {
        name: Masked(np.ones([*[1] * (len(image.pixel_layout) - 1), image.pixel_channels], image.pixel_dtype))
        for name, image in images.items()
    }
    return {
        key: {
            "of": step.feature.name,
            "steps": Chain(*step.feature.spec.steps[: step.position + 1]).given(with_sources=False),
            "numbers": [f"{name} {index}" for name, constant in constants.items() for index in range(constant.size)],
        }
        for key, step, constants in _constants(features, blanks, images)
    }


def _constants(
    features: Sequence[Fitted], decoded: Mapping[str, Masked], images: Mapping[str, Image]
) -> Iterator[tuple[str, StepPlan, Constants]]:
    """Runs each feature's steps on a whole image, up to the last that adapts to it, and yields what those find."""
    batch = {name: map_layers(whole, lambda layer: layer[None]) for name, whole in decoded.items()}
    for item in features:
        inputs: applying.Inputs = {(name,): (kind_for(images[name]) or Masked)(*one) for name, one in batch.items()}
        last = max(step.position for step in item.feature.steps if step.whole)
        for step in item.feature.steps[: last + 1]:
            with np.errstate(all="ignore"):
                constants = applying.own_constants(NUMPY, step, inputs) if step.whole else {}
                inputs = {**inputs, step.whole: _packed(constants)} if step.whole else inputs  # As rounded to travel.
                if step.position < last:
                    inputs, _ = applying.run(NUMPY, [step], inputs, item.constants_of)
            if step.whole:
                yield str(step.whole[-1]), step, constants


def _packed(constants: Constants) -> np.ndarray:
    return np.concatenate([np.ravel(constant) for constant in constants.values()]).astype(np.float32)
