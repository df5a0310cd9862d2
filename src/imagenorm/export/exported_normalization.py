"""One feature's preprocessing on its way to another library, and the checks that the library can express it."""

import dataclasses
from typing import Any

import numpy as np

from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.export.image_steps import Inexpressible, Origin
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.units import white_level
from imagenorm.steps.normalize import Normalize

TOLERANCE = 1e-5
MODEL_NAME = "imagenorm_export"  # Inside a binary file, it tells an earlier export from another file.


@dataclasses.dataclass(frozen=True)
class Exported:
    """One feature's fitted normalization, on its way to another library."""

    fitted: Fitted
    image: Image | None  # Unknown for a normalizer that was fitted on arrays.
    target: str  # The library, as `--to` names it.
    origin: Origin | None = None
    pushed_model: str | None = None  # The folder of a model to export along with it,
    their_model: str | None = None  # or the file of one.

    @property
    def spec(self) -> Normalize:
        """The options of the normalization, which must be a single step."""
        if not isinstance(self.fitted.feature.spec, Normalize):
            raise self.refusal("a chain of steps")
        return self.fitted.feature.spec

    def _check_is_affine(self) -> None:
        """Raises `Inexpressible` if the normalization is more than one offset and one scale."""
        spec, statistics = self.spec, self.fitted.statistics
        for what, is_used in {
            f'over="{spec.over}"': spec.over != "dataset",
            f"by={spec.by!r}, which needs statistics for each group": spec.by is not None,
            "statistics for each group (`by`)": statistics and statistics.groups,
            "clip": spec.clip,
            "whitening": spec.mixes_channels,
            "complex values": spec.complex_pairs or (statistics and statistics.is_complex),
        }.items():
            if is_used:
                raise self.refusal(what)

    def refusal(self, what: str) -> ImagenormError:
        return Inexpressible(
            f"{self.fitted.feature.name}: the {self.target} export cannot express {what}. Fit without it, or use "
            "imagenorm.preprocessor, the transform graph or Normalizer.layer()."
        )

    @property
    def dtype(self) -> str:
        """The dtype of the pixels. A mean and std that were given, with no data, are taken to be for float32."""
        statistics = self.fitted.statistics
        return statistics.dtype if statistics else self.image.pixel_dtype if self.image else "float32"

    @property
    def white(self) -> int:
        return white_level(self.dtype)

    @property
    def channels(self) -> int | None:
        spec, statistics = self.fitted.feature.spec.steps[0], self.fitted.statistics
        if self.image and (self.image.channels or self.image.shape or self.origin):
            return self.image.pixel_channels
        if statistics and statistics.per == "channel":
            return int(statistics.count.size)
        return spec.given_channels if isinstance(spec, Normalize) and spec.given_channels > 1 else None

    @property
    def resizes(self) -> bool:
        return bool(self.image and self.image.size)

    def offset_and_scale(self) -> tuple[Any, Any]:
        """Returns the offset and scale, for libraries that know only (x - offset) / scale in float32, or raises."""
        self._check_is_affine()
        spec, statistics = self.spec, self.fitted.statistics
        assert self.fitted.offset_and_scale is not None
        offset, scale = self.fitted.offset_and_scale
        if spec.nodata is not None:
            raise self.refusal("nodata")
        if np.any(np.abs(offset) / scale > TOLERANCE / np.finfo(np.float32).eps):
            raise self.refusal("an offset this far above the spread, which float32 would blur")
        if statistics and statistics.excluded.any() and self.dtype.startswith("float"):
            raise self.refusal(f"that NaN and infinities, which this data has, become {spec.fill:g}")
        return offset, scale

    def mean_and_std(self) -> tuple[list[float], list[float]]:
        """Returns the mean and the std of each channel, on a scale of 0 to 1."""
        if self.spec.per == "pixel":
            raise self.refusal('per="pixel"')
        mean, std = (np.broadcast_to(x / self.white, self.channels or 1).tolist() for x in self.offset_and_scale())
        return mean, std

    def shape(self) -> list[int | None]:
        """Returns the shape of one image, with None for an axis of unknown length."""
        statistics = self.fitted.statistics
        if statistics and statistics.per == "pixel":
            return list(statistics.shape)
        image = self.image or Image()
        sides = dict(
            zip("HW", image.size, strict=True)
            if image.size
            else zip(image.stored_layout, image.shape or (), strict=False)
        )
        return [{**sides, "C": self.channels}.get(axis) for axis in self.fitted.feature.layout]
