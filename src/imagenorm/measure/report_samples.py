"""The samples and counts that the report shows beside the statistics. They merge, and do not grow with the data."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np

from imagenorm.core import kernel, storage
from imagenorm.core.kernel import MeasureSettings
from imagenorm.core.masked import Masked, map_layers
from imagenorm.core.moments import Array
from imagenorm.core.statistics import Statistics
from imagenorm.measure.sample import Sample, decode_image, encode_image, pick

_PREVIEW_SIDE = 128
_THUMBNAIL_SIDE = 48
_EXTREMES = 5
_SHOWN_CHANNELS = 8


@dataclasses.dataclass(frozen=True)
class ReportSamples:
    """Counts, extreme images and sample images of one feature."""

    counts: collections.Counter[str]  # Numbers of images, under the keys all, floats, grey, unit_range, byte_range.
    extremes: dict[str, list[float]]  # The channel means of the images that are darkest or brightest in a channel.
    samples: dict[str, Sample]
    preview: Statistics | None  # Per-pixel statistics of every nth pixel; None if sizes differ.
    # The sums of the images' channel means, and the sums of their squares. Release 0.1.0 recorded neither.
    mean_sums: list[list[float]] = dataclasses.field(default_factory=list)
    thumbnails: dict[str, Array] = dataclasses.field(default_factory=dict)  # One for each image in `extremes`.

    @classmethod
    def of(
        cls, sources: list[str], batch: Masked, nodata: float | None, samples: dict[str, Sample] | None = None
    ) -> "ReportSamples":
        """Returns the details of a batch of images that have one size and channels last. Pictures need `samples`."""
        pixels = batch.pixels
        step = math.ceil(max(pixels.shape[1:-1]) / _PREVIEW_SIDE)
        every_nth = (slice(None), *[slice(None, None, step)] * (pixels.ndim - 2))
        thinned, mask = map_layers(batch, lambda layer: layer[every_nth])
        values = _by_channel(thinned)
        valid = np.isfinite(values) if nodata is None else np.isfinite(values) & ~kernel.is_nodata(values, nodata)
        valid = valid if mask is None else valid & _by_channel(mask)
        real_values = np.where(valid, np.abs(values) if values.dtype.kind == "c" else values, 0)
        means = real_values.sum(axis=2, dtype=np.float64) / np.maximum(valid.sum(axis=2), 1)
        highest, lowest = real_values.max(axis=(1, 2)), real_values.min(axis=(1, 2))
        counts = collections.Counter(
            all=len(pixels),
            floats=len(pixels) * (pixels.dtype.kind == "f"),
            grey=int((values == values[:, :1]).all(axis=(1, 2)).sum()) if pixels.shape[-1] == 3 else 0,
            unit_range=int(((lowest >= 0) & (highest <= 1) & (highest > lowest)).sum()),
            byte_range=int(((lowest >= 0) & (highest > 16) & (highest <= 255)).sum()),
        )
        extremes = _darkest_and_brightest(dict(zip(sources, means.tolist(), strict=True)))
        sums = [means.sum(axis=0).tolist(), (means**2).sum(axis=0).tolist()]
        if samples is None:
            return cls(counts, extremes, samples={}, preview=None, mean_sums=sums)
        thumbnails = {name: _thumbnail(image) for name, image in zip(sources, thinned, strict=True) if name in extremes}
        if pixels.ndim != 4:
            return cls(counts, extremes, samples=samples, preview=None, mean_sums=sums, thumbnails=thumbnails)
        few = (..., slice(_SHOWN_CHANNELS))
        settings = MeasureSettings("HWC", "pixel", nodata, percentiles=False)
        preview = kernel.measure(thinned[few], settings, None if mask is None else mask[few])
        return cls(counts, extremes, samples=samples, preview=preview, mean_sums=sums, thumbnails=thumbnails)

    def merge(self, other: "ReportSamples") -> "ReportSamples":
        ours, theirs = self.preview, other.preview
        extremes = _darkest_and_brightest(self.extremes | other.extremes)
        return ReportSamples(
            counts=self.counts + other.counts,
            extremes=extremes,
            samples=pick([*self.samples.items(), *other.samples.items()]),
            preview=ours.merge(theirs) if ours and theirs and ours.shape == theirs.shape else None,
            mean_sums=np.add(self.mean_sums, other.mean_sums).tolist() if self.mean_sums and other.mean_sums else [],
            thumbnails={
                source: small for source, small in (self.thumbnails | other.thumbnails).items() if source in extremes
            },
        )

    def encode(self, arrays: storage.Arrays) -> dict[str, Any]:
        return {
            "counts": dict(self.counts),
            "extremes": self.extremes,
            "samples": {source: sample.encode(arrays) for source, sample in self.samples.items()},
            "mean_sums": self.mean_sums,
            "thumbnails": {source: encode_image(small, arrays) for source, small in self.thumbnails.items()},
            "preview": self.preview and storage.encode(self.preview, arrays, readable=False),
        }

    @classmethod
    def decode(cls, entry: Any, arrays: storage.Arrays) -> "ReportSamples":
        return cls(
            counts=collections.Counter(entry["counts"]),
            extremes=entry["extremes"],
            samples={source: Sample.decode(item, arrays) for source, item in entry["samples"].items()},
            preview=entry["preview"] and storage.decode(entry["preview"], arrays),
            mean_sums=entry.get("mean_sums", []),
            thumbnails={source: decode_image(item, arrays) for source, item in entry.get("thumbnails", {}).items()},
        )


def _thumbnail(image: Array) -> Array:
    """Returns a subsampled thumbnail of an image, or of a volume's middle slice."""
    while image.ndim > 3:
        image = image[len(image) // 2]
    step = math.ceil(max(image.shape[:-1]) / _THUMBNAIL_SIDE)
    return np.atleast_3d(image[::step, ::step, ...][..., : 3 if image.shape[-1] in (3, 4) else 1]).copy()


def _by_channel(images: Array) -> Array:
    """Returns a batch of images rearranged to the shape [images, channels, values]."""
    return np.ascontiguousarray(images.reshape(len(images), -1, images.shape[-1]).swapaxes(1, 2))


def _darkest_and_brightest(means: dict[str, list[float]]) -> dict[str, list[float]]:
    sources = sorted(means)
    order = np.argsort(np.array([means[source][:_SHOWN_CHANNELS] for source in sources]), axis=0, kind="stable")
    return {sources[i]: means[sources[i]] for i in np.unique([order[:_EXTREMES], order[-_EXTREMES:]])}
