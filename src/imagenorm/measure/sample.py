"""`Sample`: an image that the report shows, with all that a normalization needs to run on it."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from imagenorm.core import storage
from imagenorm.core.masked import Incomplete, Masked, kind_for, map_layers
from imagenorm.core.moments import Array
from imagenorm.core.options import Image
from imagenorm.measure.decoding import Decoded
from imagenorm.sources.examples import Example

FIRST_VALUES = 10_000_000  # The most that the first sample may have to be kept whole. Most MRI volumes have fewer.
_OTHER_VALUES = 1 << 20
_EXCERPT_SIDE = 256
_SAMPLES = 6
_KINDS = {kind.__name__: kind for kind in (Masked, Incomplete)}


@dataclasses.dataclass(frozen=True)
class Sample:
    """One feature of one example, as decoded."""

    pixels: Array  # With channels last.
    mask: Array | None = None
    kind: type[Masked] | None = None  # What carries the mask, if the feature is decoded with one.
    nodata: float | None = None
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Those that `by` and `where` name.
    is_whole: bool = False
    texture: float = 0.0  # Decides among the patches of one image. All features of a patch have the same.
    carried: Mapping[str, Array] = dataclasses.field(default_factory=dict)  # For a patch, its image's statistics.

    @property
    def value(self) -> Any:
        """The pixels as a step takes them."""
        return self.kind(self.pixels, self.mask) if self.kind else self.pixels

    def within(self, values: int) -> "Sample":
        """Returns the sample itself if it has no more values than this, or else an excerpt of it."""
        if self.pixels.size <= values:
            return self
        *depths, height, width, channels = self.pixels.shape
        excess = 2 * height * width * channels / _OTHER_VALUES  # With room for rounding up, so that it is cut once.
        step = math.ceil(max(max(height, width) / _EXCERPT_SIDE, math.sqrt(excess)))
        where = (*(slice(side // 2, side // 2 + 1) for side in depths), *[slice(None, None, step)] * 2)
        return dataclasses.replace(self.copy(where), is_whole=False)

    def copy(self, where: Any = ...) -> "Sample":
        """Copies the pixels at `where`, so that the sample does not keep a batch or a scene in memory."""
        pixels, mask = map_layers(Masked(self.pixels, self.mask), lambda layer: layer[where].copy())
        return dataclasses.replace(self, pixels=pixels, mask=mask)

    def encode(self, arrays: storage.Arrays) -> dict[str, Any]:
        return encode_image(self.pixels, arrays) | {
            "mask": None if self.mask is None else encode_image(self.mask, arrays),
            "kind": self.kind and self.kind.__name__,
            "nodata": None if self.nodata is None else repr(float(self.nodata)),  # JSON has no NaN.
            "columns": dict(self.columns),
            "is_whole": self.is_whole,
            "carried": {key: encode_image(numbers, arrays) for key, numbers in self.carried.items()},
        }

    @classmethod
    def decode(cls, entry: Any, arrays: storage.Arrays) -> "Sample":
        """Undoes `encode`. Releases up to 0.2.0 stored only pixels, and not whether they were all of the image."""
        return cls(
            decode_image(entry, arrays),
            mask=entry.get("mask") and decode_image(entry["mask"], arrays),
            kind=_KINDS.get(entry.get("kind")),
            nodata=entry.get("nodata") and float(entry["nodata"]),
            columns=entry.get("columns", {}),
            is_whole=entry.get("is_whole", False),
            carried={key: decode_image(item, arrays) for key, item in entry.get("carried", {}).items()},
        )


def samples_of(
    decoded: Decoded, images: Mapping[str, Image], columns_of: Callable[[Example], Mapping[str, str]]
) -> dict[str, dict[str, Sample]]:
    """Returns a batch's samples by feature and then by name. Every feature has the same examples."""
    names = _first_names(example.source for example in decoded.examples)
    first = next(iter(decoded.batches.values())).pixels
    textures = {i: _texture(first[i]) for i, example in enumerate(decoded.examples) if example.source in names}
    chosen = {decoded.examples[index].source: index for index in sorted(textures, key=textures.__getitem__)}

    def sample(name: str, index: int) -> Sample:
        pixels, mask = map_layers(decoded.batches[name], lambda layer: layer[index])
        kind, example = kind_for(images[name]) or (None if mask is None else Masked), decoded.examples[index]
        nodata, is_whole = images[name].nodata, not decoded.is_tile
        return Sample(pixels, mask, kind, nodata, columns_of(example), is_whole, textures[index], example.carried)

    pictured = (name for name, batch in decoded.batches.items() if batch.pixels.ndim > 3)
    views = {name: pick((source, sample(name, index)) for source, index in chosen.items()) for name in pictured}
    return {name: {source: view.copy() for source, view in views.get(name, {}).items()} for name in decoded.batches}


def pick(candidates: Iterable[tuple[str, Sample]]) -> dict[str, Sample]:
    """Returns a few of these named samples, of bounded size. Of the patches of one image, it keeps the busiest."""
    samples = dict(sorted(candidates, key=lambda candidate: candidate[1].texture))
    names = _first_names(samples)
    return {name: samples[name].within(_OTHER_VALUES if rank else FIRST_VALUES) for rank, name in enumerate(names)}


def _first_names(names: Iterable[str]) -> list[str]:
    """Picks a few names by their hash, so that the choice does not depend on their order."""
    return sorted(set(names), key=lambda name: (zlib.crc32(name.encode()), name))[:_SAMPLES]


def _texture(pixels: Array) -> float:
    """Returns how often a value exceeds the one before it, which is seldom in air, padding or a gap."""
    values = pixels[tuple(slice(None, None, math.ceil(side / 32)) for side in pixels.shape[:-1])][..., 0].real.ravel()
    return float(np.count_nonzero(values[1:] > values[:-1]))


def encode_image(image: Array, arrays: storage.Arrays) -> dict[str, Any]:
    return {"shape": image.shape, "dtype": image.dtype.name, "values": arrays.write(image)}


def decode_image(entry: Any, arrays: storage.Arrays) -> Array:
    return arrays.read(entry["values"], np.float64, tuple(entry["shape"])).astype(entry["dtype"])
