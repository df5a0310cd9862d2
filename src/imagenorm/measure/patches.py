"""Cuts scenes and volumes into pieces of one shape, for a model to train on and to predict from."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from imagenorm.config import Feature
from imagenorm.core.masked import Masked, map_layers
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.plan import FIRST_PATCH
from imagenorm.formats.pixels import LargePixels, Pixels, Unreadable
from imagenorm.measure import whole_statistics
from imagenorm.measure.decoding import read_one
from imagenorm.sources.examples import Example, Skipped

Corner = tuple[int, ...]


def piece_images(images: Mapping[str, Image], patch: Sequence[int]) -> dict[str, Image]:
    """Returns how each image's patches are stored: decoded, with channels last, and with a mask for their padding."""
    return {
        name: image.replace(
            shape=(*_sides(name, image, patch), image.pixel_channels), layout=image.pixel_layout, masked=True
        )
        for name, image in images.items()
    }


def piece_features(features: Mapping[str, Feature], pieces: Mapping[str, Image]) -> dict[str, Feature]:
    """Returns the features as they apply to patches. A given layout is dropped, since it describes whole images."""
    return {
        name: Feature(image=pieces[name], normalize=feature.normalize and feature.normalize.replace(layout=None))
        for name, feature in features.items()
    }


def _sides(name: str, image: Image, patch: Sequence[int]) -> tuple[int, ...]:
    axes = image.pixel_layout[:-1]
    if len(patch) not in (1, len(axes)):
        raise ImagenormError(
            f"{name}: patch has {len(patch)} sides, but the images have the axes {axes}. Give one side for each of "
            "them, or one for all."
        )
    return tuple(patch) * (len(axes) // len(patch))


def cut(
    example: Example, images: Mapping[str, Image], patch: Sequence[int], adaptive: Sequence[Fitted] = ()
) -> Iterator[Example | Skipped]:
    """Yields patches that hold each pixel of an example exactly once, with its name and split.

    They carry the statistics that the steps of the `adaptive` features take of the whole example.
    """
    name, image = next(iter(images.items()))
    sides, has_begun = _sides(name, image, patch), False
    try:
        scene = Scene(example.values, images)
        starts = [range(0, whole, side) for whole, side in zip(scene.size, sides, strict=True)]
        carried = whole_statistics.measure(adaptive, example.values, images)
        for _, values in scene.pieces(starts, sides):
            mark = {FIRST_PATCH: np.array([not has_begun], np.float32)} if carried else {}
            has_begun = True
            yield dataclasses.replace(example, values=dict(values), carried=carried | mark)
    except Unreadable as error:
        if has_begun:  # Its earlier pieces cannot be taken back.
            raise ImagenormError(f"{example.source}: {error}. Mend or remove it.") from None
        yield Skipped(example.source, str(error))


class Scene:
    """The images of one example, all of one size. Those too large for memory are read a band at a time."""

    def __init__(self, values: Mapping[str, bytes | Pixels], images: Mapping[str, Image]) -> None:
        self._images = images
        self._large = {name: value for name, value in values.items() if isinstance(value, LargePixels) and value.layout}
        self._decoded = {
            name: _decode(value, images[name]) for name, value in values.items() if name not in self._large
        }
        sizes = {name: decoded.pixels.shape[:-1] for name, decoded in self._decoded.items()}
        for name, value in self._large.items():
            sizes[name] = tuple(value.sides[axis] for axis in images[name].pixel_layout[:-1])
        if len(set(sizes.values())) > 1:
            shown = " and ".join(f"{name} is {'x'.join(map(str, size))}" for name, size in sizes.items())
            raise Unreadable(f"patch cuts all features at the same places, but {shown}")
        self.size: tuple[int, ...] = next(iter(sizes.values()))

    def pieces(
        self, starts: Sequence[Sequence[int]], sides: Sequence[int]
    ) -> Iterator[tuple[Corner, dict[str, Pixels]]]:
        """Yields the corner and pixels of the patches at each axis's `starts`. Padding is zero, and masked."""
        with contextlib.ExitStack() as opened:
            readers = {name: opened.enter_context(value.windows()) for name, value in self._large.items()}
            for first in starts[0]:
                rows = slice(first, min(first + sides[0], self.size[0]))
                bands = {name: _part(decoded, (rows,)) for name, decoded in self._decoded.items()}
                for name, value in self._large.items():
                    image = self._images[name]
                    bands[name] = _decode(readers[name](value.window({image.pixel_layout[0]: rows})), image)
                for other_starts in itertools.product(*starts[1:]):
                    window = tuple(
                        slice(start, start + side) for start, side in zip((0, *other_starts), sides, strict=True)
                    )
                    padded = {name: _pad_patch(_part(bands[name], window), sides, self._images[name]) for name in bands}
                    yield (first, *other_starts), padded


def _decode(value: bytes | Pixels, image: Image) -> Masked:
    if isinstance(value, Pixels) and image.shape:  # A band of rows is smaller than the declared shape.
        image = image.replace(shape=None, layout=image.stored_layout, channels=image.pixel_channels)
    return read_one(value, image)


def _part(whole: Masked, window: tuple[slice, ...]) -> Masked:
    return map_layers(whole, lambda layer: layer[window])


def _pad_patch(part: Masked, sides: Sequence[int], image: Image) -> Pixels:
    """Pads a patch with masked zeros at the end of each axis, up to `sides`."""
    pixels, mask = part
    margins = [*((0, side - held) for side, held in zip(sides, pixels.shape[:-1], strict=True)), (0, 0)]
    if np.any(margins):
        mask = np.pad(np.ones_like(pixels[..., :1], bool) if mask is None else mask, margins)
        pixels = np.pad(pixels, margins)
    return Pixels(np.ascontiguousarray(pixels), "PATCH", mask=mask, layout=image.pixel_layout)
