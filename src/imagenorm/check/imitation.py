"""A guess at what a client does: the served preprocessing, with some of its parts replaced."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from imagenorm.check.probes import Probe, takes_photographs
from imagenorm.core.masked import Masked, kind_for
from imagenorm.core.options import Image
from imagenorm.export.preprocessor import Preprocessor
from imagenorm.pixels import convert_numpy, resize_numpy


@dataclasses.dataclass(frozen=True)
class Imitation:
    """With the defaults, it is the served preprocessing itself."""

    served: Preprocessor
    image: Image
    level: float  # What one pixel level is in the stored units.
    swaps_before: bool = False  # Whether it reverses the colours of the decoded pixels,
    swaps_after: bool = False  # or the channels of the result.
    factor: float = 1.0  # By which the pixels are multiplied before the steps,
    divisor: float = 1.0  # and by which the result is divided.
    mean_and_std: tuple[np.ndarray, np.ndarray] | None = None  # In place of the steps, in the pixels' units.

    def but(self, **changes: Any) -> "Imitation":
        return dataclasses.replace(self, **changes)

    def reading(self, **options: Any) -> "Imitation":
        """Returns the imitation with other options for decoding and resizing."""
        return self.but(image=Image(**{name: getattr(self.image, name) for name in Image.model_fields} | options))

    def pixels(self, probe: Probe) -> Masked:
        """Decodes and resizes a probe."""
        pixels = convert_numpy.upright(probe.pixels, probe.orientation if self.image.exif else 1)
        if self.swaps_before:
            pixels = np.concatenate([pixels[..., 2::-1], pixels[..., 3:]], axis=-1)
        decoded = convert_numpy.to_channels(pixels, self.image) if takes_photographs(self.image) else Masked(pixels)
        return resize_numpy.resize(*decoded, self.image) if self.image.size else decoded

    def normalize(self, decoded: Masked) -> np.ndarray:
        pixels = decoded.pixels.astype(np.float64)
        if self.mean_and_std:
            result = (pixels - self.mean_and_std[0]) / self.mean_and_std[1]
        else:
            scaled = (kind_for(self.image) or Masked)(pixels * self.factor, decoded.mask)
            result = self.served.normalize(scaled) / self.divisor
        return result[..., ::-1] if self.swaps_after else result

    def __call__(self, probe: Probe) -> np.ndarray:
        return self.normalize(self.pixels(probe))

    def errors(self, probe: Probe, answer: np.ndarray, pick: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Any:
        """Returns by how many pixel levels an answer differs, at the places that `pick` takes from an image."""
        return self.errors_of(self.pixels(probe), answer, pick)

    def errors_of(self, decoded: Masked, answer: np.ndarray, pick: Callable[[Any], np.ndarray] = np.asarray) -> Any:
        expected = self.normalize(decoded)
        if pick(answer).shape != pick(expected).shape:
            return np.array([np.inf])
        # A level is what a result moves by when its pixel does. Where the steps clamp, the usual one stands in.
        signs = np.random.default_rng(0).choice([-1, 1], decoded.pixels.shape)
        moves = np.abs(self.normalize(Masked(decoded.pixels + self.level * signs, decoded.mask)) - expected)
        moves = np.nan_to_num(np.maximum(moves, np.nanmean(moves, axis=(0, 1))))
        errors = np.abs(pick(answer) - pick(expected)) / np.maximum(pick(moves), np.finfo(np.float32).tiny)
        return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)


def quarter_centres(array: np.ndarray) -> np.ndarray:
    """Returns the values in the middle of each quarter of an image."""
    rows, columns = ([side // 4, side - 1 - side // 4] for side in array.shape[:2])
    return array[rows][:, columns]
