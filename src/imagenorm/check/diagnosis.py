"""Judges a client's answers to the probes. Each cause that is found joins an imitation of the client, so that the
next is looked for in what remains.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from imagenorm.check import probes as probe_images
from imagenorm.check import values
from imagenorm.check.imitation import Imitation, quarter_centres
from imagenorm.check.probes import COLOURS, DETAILS, RAMPS, TRANSPARENT, TURNED, Probe
from imagenorm.check.verdict import Finding, Levels, Verdict
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.export.preprocessor import Preprocessor
from imagenorm.fitting.units import white_level

Answer = np.ndarray | str  # The client's array, or why it gave none.

# In levels. Pillow rounds after each axis, a cast to 8 bits truncates, and JPEG decoders differ.
_MEAN_ROUNDING, _LARGEST_ROUNDING, _JPEG_ROUNDING = 0.75 + values.TOLERANCE / 2, 2 + values.TOLERANCE, 4.0
_USUAL_RATIOS = (0.875, 0.9, 0.95)  # For steps that hide a ramp's steepness, as each image's own z-score does.
_FILTERS = [
    {"interpolation": name, "antialias": antialias}
    for name, antialias in (
        ("bilinear", True),
        ("bicubic", True),
        ("nearest", True),
        ("bilinear", False),
        ("bicubic", False),
    )
]


def served_imitation(served: Preprocessor) -> tuple[Imitation, dict[str, Probe]]:
    """Returns the served preprocessing as an imitation without faults, and its probes."""
    image, feature, units = served.image, served.fitted.feature, served.fitted.units
    if image is None:
        raise ImagenormError(
            f"{feature.name}: was fitted on arrays, so nothing says how to read files. Give a run or an export."
        )
    if not image.is_flat or image.pixel_dtype.startswith("complex") or feature.by:
        raise ImagenormError(
            f"{feature.name}: the probes are 2-D images of real values, without a group for `by`. Compare the client "
            "with imagenorm.preprocessor on your own files."
        )
    low, high = (
        (units.low, units.high) if units and image.pixel_dtype != "uint8" else (0, white_level(image.pixel_dtype))
    )
    level = max((high - low) / 255, float("int" in image.pixel_dtype))
    return Imitation(served, image, level), probe_images.make(image, low, high)


def judge(served: Imitation, probes: Mapping[str, Probe], answers: Mapping[str, Answer], axes: str) -> Verdict:
    """Compares the client's answer to each probe with the served one. `axes` is the order that the model takes."""
    arrays = {name: as_image(answer) for name, answer in answers.items()}
    for name in COLOURS:
        if isinstance(failure := arrays[name], str):
            raise ImagenormError(f"The client fails on the plainest probe, {name}{probes[name].suffix}: {failure}")
    usable = {name: array for name, array in arrays.items() if not isinstance(array, str)}
    arrange, client, findings = values.diagnose(served, probes, usable, axes)
    if client is None:
        return Verdict(findings, len(probes), Levels())
    search = _Search(client, probes, {name: x if isinstance(x, str) else arrange(x) for name, x in arrays.items()})
    findings += [*search.resizing(), *search.orientation(), *search.transparency()]
    return Verdict(findings, len(probes), Levels() if findings else search.levels(client, list(probes)))


def as_image(answer: Answer) -> Answer:
    """Returns an answer without a batch axis, or says why it is no image."""
    if isinstance(answer, str):
        return answer
    answer = answer[0] if answer.ndim == 4 and len(answer) == 1 else answer
    if answer.ndim not in (2, 3) or answer.dtype.kind not in "fiu" or not answer.size:
        return f"it gives {answer.dtype} of shape {answer.shape}, and not one image. Return one array of numbers."
    return answer.astype(np.float64)


class _Search:
    """Looks for the options with which a client decodes and resizes, once its normalization is known."""

    def __init__(self, client: Imitation, probes: Mapping[str, Probe], answers: Mapping[str, Answer]) -> None:
        self._client, self._ours, self._probes, self._answers = client, client.image, probes, answers

    def levels(self, guess: Imitation, names: Any, pick: Any = np.asarray) -> Levels:
        """Returns how far the client's answers to some probes are from a guess."""
        answers = {name: self._answers[name] for name in names if name in self._probes}
        errors = (
            np.array([np.inf]) if isinstance(answer, str) else guess.errors(self._probes[name], answer, pick)
            for name, answer in answers.items()
        )
        return Levels.of(*errors)

    def _mean(self, guess: Imitation, names: Any, pick: Any = np.asarray) -> float:
        return np.inf if (mean := self.levels(guess, names, pick).mean) is None else mean

    def _matches(self, guess: Imitation, names: Any) -> bool:
        for name in filter(self._probes.__contains__, names):
            mean, largest = self.levels(guess, [name])
            if mean is None or largest is None or mean > _MEAN_ROUNDING or largest > _LARGEST_ROUNDING:
                return False
        return True

    def _failure(self, names: Any) -> str | None:
        """Says which of some probes the client failed on, or gave a shape for that the model does not take."""
        for name in filter(self._probes.__contains__, names):
            answer, probe = self._answers[name], self._probes[name]
            if isinstance(answer, str):
                return f"The client fails on {name}{probe.suffix}: {answer}"
            if answer.shape != (wanted := self._client(probe).shape):
                return f"For {name}{probe.suffix} the client gives shape {answer.shape}, and the model takes {wanted}."
        return None

    def _zoom(self) -> float | None:
        """Returns the `crop_ratio` that the steepness of the client's ramp suggests, if that is a crop."""
        side, theirs = min(self._ours.size or ()), np.asarray(self._answers[RAMPS[0]])
        uncropped = self._client.reading(resize="stretch", crop_ratio=None, crop_rounding="even")
        with np.errstate(all="ignore"):
            whole = np.rint(side * uncropped(self._probes[RAMPS[0]])[..., 0].std() / theirs[..., 0].std())
        return side / (whole + 0.5) if side < whole <= 2 * side else None

    def resizing(self) -> Iterator[Finding]:
        ours, client = self._ours, self._client
        remedy = f"Resize as in training: {_frame_text(ours)}." if ours.size else "Keep each image's own size."
        if failure := self._failure([*COLOURS, *RAMPS, *DETAILS]):
            yield Finding("resize", failure, remedy)
            return
        if not ours.size:
            if not self._matches(client, DETAILS):
                problem = "The client changes the detail of an image that needs no resizing."
                yield Finding("unknown", problem, "Look for a blur, or a lossy step.", self.levels(client, DETAILS))
            return
        frames: list[dict[str, Any]] = [
            {"resize": mode, "crop_ratio": None, "crop_rounding": "even"} for mode in ("stretch", "crop", "pad")
        ]
        frames += [
            {"resize": "crop", "crop_ratio": ratio, "crop_rounding": rounding}
            for ratio in dict.fromkeys(filter(None, (ours.crop_ratio, self._zoom(), *_USUAL_RATIOS)))
            for rounding in ("even", "down")
        ]
        frames.sort(key=lambda frame: (frame["resize"], frame["crop_ratio"]) != (ours.resize, ours.crop_ratio))
        filters: list[dict[str, Any]] = [{}, *(options | {"prescale": False} for options in _FILTERS)]
        # On a ramp, the filter moves values by no more than half a pixel's step does.
        slack = _MEAN_ROUNDING + 0.5 * 0.7 * 255 / min(ours.size)
        guesses = [client.reading(**frame) for frame in frames]
        guesses = [guess for guess in guesses if self._mean(guess, RAMPS[1:]) <= slack]
        exact = (guess.reading(**options) for guess in guesses for options in filters)
        found = next((guess for guess in exact if self._matches(guess, [*DETAILS[::-1], *RAMPS])), None)
        framed = found or _clearly_best(guesses, [self._mean(guess, RAMPS) for guess in guesses])
        theirs = framed.image if framed else None
        if theirs is None or (theirs.resize, theirs.crop_ratio) != (ours.resize, ours.crop_ratio):
            problem = (
                f"The client does this: {_frame_text(theirs)}." if theirs else "The client crops or pads otherwise."
            )
            yield Finding("resize", problem, remedy, self.levels(client, RAMPS[1:]))
        self._client = framed or client
        # Without a known frame, the filter still shows where an image of the model's own shape is framed alike.
        if framed is None and self._mean(client, RAMPS[:1]) > slack:
            return
        unchanged = self._client.reading(interpolation=ours.interpolation, antialias=ours.antialias)
        if not self._matches(unchanged, DETAILS):
            known = (guess for options in filters if self._matches(guess := unchanged.reading(**options), DETAILS))
            used = next((_filter_text(guess.image) for guess in known), "another filter")
            remedy = f"Use {_filter_text(ours)}, as {_filter_examples(ours)}."
            yield Finding("interpolation", f"The client resizes with {used}.", remedy, self.levels(unchanged, DETAILS))
        elif framed and not found and not self._matches(unchanged, RAMPS):
            problem = "The client's edges or padding differ."
            yield Finding("resize", problem, remedy, self.levels(unchanged, RAMPS))

    def orientation(self) -> Iterator[Finding]:
        if self._ours.exif:
            problem, remedy = "ignores", "Turn each image upright, as PIL.ImageOps.exif_transpose does."
        else:
            problem, remedy = "applies", "Leave images as they are stored, as cv2.IMREAD_IGNORE_ORIENTATION does."
        # One that is upside down keeps its shape, so it shows this however the client frames the other.
        others = {f"The client {problem} the EXIF orientation.": {"exif": not self._ours.exif}}
        yield from self._option("exif", list(TURNED), others, remedy, decisive=list(TURNED)[1:])

    def transparency(self) -> Iterator[Finding]:
        texts = {"drop": "drop the alpha channel", "white": "put it on white", "black": "put it on black"}
        others = {
            f"The client does this to a transparent image: {text}.": {"alpha": key} for key, text in texts.items()
        }
        remedy = f"As in training, {texts.get(self._ours.alpha, texts['drop'])}."
        yield from self._option("alpha", [TRANSPARENT], others, remedy, decisive=[TRANSPARENT])

    def _option(
        self, cause: str, names: list[str], others: Mapping[str, Any], remedy: str, *, decisive: list[str]
    ) -> Iterator[Finding]:
        """Yields a finding unless some probes of flat quarters come out as served. `others` are the likely faults."""
        if names[0] not in self._probes:
            return

        def is_like(guess: Imitation, probes: list[str]) -> bool:
            largest = self.levels(guess, probes, quarter_centres).largest
            return largest is not None and largest <= _JPEG_ROUNDING

        if not is_like(self._client, names):
            known = (text for text, options in others.items() if is_like(self._client.reading(**options), decisive))
            problem = next(known, None) or self._failure(names) or f"The client reads {' and '.join(names)} otherwise."
            yield Finding(cause, problem, remedy, self.levels(self._client, names, quarter_centres))


def _clearly_best(guesses: list[Imitation], errors: list[float]) -> Imitation | None:
    """Returns the first guess that no other beats by much."""
    return next((guess for guess, error in zip(guesses, errors, strict=True) if error <= 1.5 * min(errors) + 0.1), None)


def _frame_text(image: Image) -> str:
    size = "×".join(map(str, image.size or ()))
    if image.crop_ratio:
        return f"resize to cover {'×'.join(map(str, image.size_before_crop))}, and crop the centre {size}"
    return {
        "stretch": f"stretch the whole image to {size}",
        "crop": f"resize to cover {size}, and crop the centre",
        "pad": f"resize to fit within {size}, and pad evenly with black before normalizing",
    }[image.resize]


def _filter_text(image: Image) -> str:
    if image.interpolation == "nearest":
        return "the nearest pixel"
    return f"{image.interpolation} interpolation {'with' if image.antialias else 'without'} antialiasing"


def _filter_examples(image: Image) -> str:
    if image.skips_antialiasing:
        return f'tf.image.resize(method="{image.interpolation}") does'
    hint = "OpenCV's INTER_NEAREST lies half a pixel aside" if image.interpolation == "nearest" else "OpenCV has none"
    return f"Pillow's {image.interpolation.upper()} does; {hint}"
