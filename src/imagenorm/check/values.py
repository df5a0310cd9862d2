"""Finds how a client arranges and normalizes values, from its answers to the probes of flat colours."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from imagenorm.check.imitation import Imitation, quarter_centres
from imagenorm.check.probes import COLOURS, Probe
from imagenorm.check.verdict import Finding, Levels
from imagenorm.fitting.units import white_level
from imagenorm.steps.normalize import Normalize

TOLERANCE = 1.0  # In levels. A mean and a std that are rounded to three digits stay within it.
_OTHER_SCALE = 16  # A std this many times off is in other units, and not merely of other data.
_FLIPS = {"upside down": (0,), "mirrored": (1,), "turned by 180°": (0, 1)}


class Arrangement(NamedTuple):
    """A way to read a client's array as [height, width, channels]."""

    axes: str  # The order in which its values lie.
    shape: tuple[int, ...] | None = None  # Their true shape, if the client only reshaped them.

    def __call__(self, answer: np.ndarray) -> np.ndarray:
        if self.shape and answer.size == np.prod(self.shape):
            answer = answer.reshape(self.shape)
        elif answer.ndim == 2:
            answer = np.expand_dims(answer, self.axes.index("C"))
        return answer.transpose([self.axes.index(axis) for axis in "HWC"])


class Values(NamedTuple):
    """What the colour probes show."""

    arrange: Arrangement
    client: Imitation | None  # None if no guess gives the client's values.
    findings: list[Finding]


def diagnose(served: Imitation, probes: Mapping[str, Probe], answers: Mapping[str, np.ndarray], axes: str) -> Values:
    """Returns the simplest guess that gives the client's values. `axes` is the order that the model takes."""
    pairs = [(probes[name], answers[name]) for name in COLOURS]
    sides = dict(zip("HWC", served(pairs[0][0]).shape, strict=True))
    arrangements = [Arrangement(order) for order in dict.fromkeys([axes, "HWC", "CHW", "WHC", "CWH"])]
    arrangements += [Arrangement(order, tuple(sides[axis] for axis in order)) for order in ("HWC", "CHW")]
    arrangements = [arrange for arrange in arrangements if arrange(pairs[0][1]).shape[-1] == sides["C"]]
    if not arrangements:
        wanted = tuple(sides[axis] for axis in axes)
        problem = f"The client gives shape {pairs[0][1].shape}, and the model takes {wanted}."
        return Values(Arrangement(axes), None, [Finding("layout", problem, f"Give it {sides['C']} channels.")])

    def errors(guess: Imitation, arrange: Arrangement, flipped: tuple[int, ...] = ()) -> Iterator[np.ndarray]:
        return (guess.errors(probe, np.flip(arrange(answer), flipped), quarter_centres) for probe, answer in pairs)

    orders = [served, served.but(swaps_before=True), served.but(swaps_after=True)]
    orders = orders[: 1 if pairs[0][0].pixels.shape[-1] != 3 else 2 if sides["C"] != 3 else 3]
    scales = [{}, *({name: factor} for name in ("factor", "divisor") for factor in (255, 1 / 255))]
    guesses: Iterator[tuple[Imitation | None, Arrangement]] = itertools.chain(
        ((order.but(**scale), arrange) for scale in scales for order in orders for arrange in arrangements),
        ((_with_fitted_line(order, pairs, arrange), arrange) for order in orders[:2] for arrange in arrangements),
    )
    for guess, arrange in guesses:
        if guess and all(part.max() <= TOLERANCE for part in errors(guess, arrange)):
            return Values(arrange, guess, list(_findings(served, guess, arrange, axes, pairs)))
    problem = "Even flat colours come out otherwise, and no order of channels, mean or std explains it."
    remedy = f"The steps are {_steps_text(served, white_level(served.image.pixel_dtype))}."
    for text, flipped in _FLIPS.items():
        if all(part.max() <= TOLERANCE for part in errors(served, arrangements[0], flipped)):
            problem, remedy = f"The client's image is {text}.", "Give rows from the top and columns from the left."
    return Values(
        arrangements[0], None, [Finding("unknown", problem, remedy, Levels.of(*errors(served, arrangements[0])))]
    )


def _line(guess: Imitation, probes: list[Probe], answers: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the mean and std of each channel that best turn the probes' pixels into the answers."""
    pixels, values = (
        np.concatenate([quarter_centres(array).reshape(4, -1) for array in arrays]).astype(np.float64)
        for arrays in ([guess.pixels(probe).pixels for probe in probes], answers)
    )
    if pixels.shape != values.shape or not np.isfinite(values).all():
        return None
    gains, offsets = np.transpose([np.polyfit(x, y, 1) for x, y in zip(pixels.T, values.T, strict=True)])
    return (-offsets / gains, 1 / gains) if (np.ptp(values, axis=0) > 0).all() and (gains > 0).all() else None


def _with_fitted_line(guess: Imitation, pairs: list[Any], arrange: Arrangement) -> Imitation | None:
    line = _line(guess, [probe for probe, _ in pairs], [arrange(answer) for _, answer in pairs])
    return line and guess.but(mean_and_std=line)


def _findings(
    served: Imitation, client: Imitation, arrange: Arrangement, axes: str, pairs: list[Any]
) -> Iterator[Finding]:
    """Names each way in which a guess departs from the served steps, with the error that it alone would make."""
    probes, white = [probe for probe, _ in pairs], white_level(served.image.pixel_dtype)

    def alone(**changes: Any) -> Levels:
        return Levels.of(*(served.errors(probe, served.but(**changes)(probe), quarter_centres) for probe in probes))

    if arrange != Arrangement(axes):
        problem = f"The client's values lie as {arrange.axes}, and the model takes {axes}."
        remedy = (
            f"Transpose them to {axes}; reshaping does not do that." if arrange.shape else f"Transpose them to {axes}."
        )
        if arrange.axes in ("HWC", "CHW") and not arrange.shape:
            remedy += f" If your model does take {arrange.axes}, check with --layout {arrange.axes}."
        yield Finding("layout", problem, remedy, Levels.of(*(served.errors(p, Arrangement(axes)(a)) for p, a in pairs)))
    if client.swaps_before or client.swaps_after:
        levels = alone(swaps_before=client.swaps_before, swaps_after=client.swaps_after)
        remedy = "Convert to RGB right after decoding, as cv2.cvtColor(image, cv2.COLOR_BGR2RGB) does."
        yield Finding("bgr", "The client has red and blue swapped.", remedy, levels)
    factor = client.factor / client.divisor
    if client.mean_and_std:
        mean, std = client.mean_and_std
        ours = _line(served, probes, [served(probe) for probe in probes])
        ratio = np.median(ours[1] / std) if ours else 1
        # A std of 1 is no normalization at all, and one of 255 is the usual scaling alone.
        is_unscaled, is_scaled_twice = (
            ratio > _OTHER_SCALE and std.max() < 0.99,
            1 / ratio > _OTHER_SCALE and std.min() > 2 * white,
        )
        factor = 255 if is_unscaled else 1 / 255 if is_scaled_twice else 1
        problem = f"The client normalizes with {_constants_text(mean * factor, std * factor, white)}."
        if np.allclose(mean, 0, atol=TOLERANCE) and np.allclose(std, 1, rtol=0.01):
            problem = "The client does not normalize: it gives the pixels' own values."
        yield Finding(
            "mean_std", problem, f"Use {_steps_text(served, white)}.", alone(mean_and_std=(mean * factor, std * factor))
        )
    if factor != 1:
        problem = f"The client's values are 255 times too {'large' if factor > 1 else 'small'}."
        remedy = "Divide the pixels by 255 first." if factor > 1 else "Leave out a division by 255."
        changes = {"factor": factor} if client.divisor == 1 else {"divisor": client.divisor}
        yield Finding("scale", problem, f"{remedy} The steps are {_steps_text(served, white)}.", alone(**changes))


def _steps_text(served: Imitation, white: int) -> str:
    fitted = served.served.fitted
    spec = fitted.feature.spec
    if (
        isinstance(spec, Normalize)
        and fitted.offset_and_scale
        and not (spec.clip or spec.mixes_channels or spec.per == "pixel")
    ):
        return _constants_text(*fitted.offset_and_scale, white)
    return f"{spec!r}, as imagenorm.preprocessor or an export applies it"


def _constants_text(mean: np.ndarray, std: np.ndarray, white: int) -> str:
    mean_text, std_text = (", ".join(f"{x:.4g}" for x in np.ravel(part / white).round(6) + 0) for part in (mean, std))
    return f"mean [{mean_text}] and std [{std_text}]" + (f", on pixels divided by {white}" if white > 1 else "")
