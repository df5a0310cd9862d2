"""Random flips, crops and rotations for training. All the images of one example move together."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from imagenorm.graph.rotate import CropWindow, warp

_MIRRORED_AXES = {None: "", "horizontal": "W", "vertical": "H", "both": "HW"}


class Plane(NamedTuple):
    """The settings for augmenting one tensor. Its H and W axes are the plane; every slice and channel moves alike."""

    layout: str  # Without the batch axis.
    interpolation: str = "bilinear"
    fill: float = 0.0  # What a rotation brings in at the corners.


@dataclasses.dataclass(frozen=True)
class Augmentation:
    flip: str | None = None
    crop: float = 1.0  # The least share of each side that is kept.
    rotate: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.flip) or self._warps

    @property
    def _warps(self) -> bool:
        return self.crop < 1 or self.rotate > 0

    def __call__(self, batches: Mapping[str, tf.Tensor], planes: Mapping[str, Plane], seed: Any) -> dict[str, Any]:
        """Flips, crops and rotates the batches that `planes` names. `seed` is a pair of integers."""
        count = tf.shape(batches[next(iter(planes))])[0]
        draws = tf.random.stateless_uniform([6, count], seed, -1, 1, tf.float64)
        mirror_height, mirror_width, size, down, right, turn = tf.unstack(draws)
        share = 1 - (1 - self.crop) * tf.abs(size)
        window = CropWindow(share, down * (1 - share) / 2, right * (1 - share) / 2)

        def move(pixels: tf.Tensor, plane: Plane) -> tf.Tensor:
            for axis in _MIRRORED_AXES[self.flip]:
                chosen = {"H": mirror_height, "W": mirror_width}[axis] < 0
                mirrored = tf.reverse(pixels, [1 + plane.layout.index(axis)])
                pixels = tf.where(tf.reshape(chosen, [-1] + [1] * len(plane.layout)), mirrored, pixels)
            return self._warp(pixels, plane, turn * self.rotate, window) if self._warps else pixels

        return {**batches, **{name: move(batches[name], plane) for name, plane in planes.items()}}

    def _warp(self, pixels: tf.Tensor, plane: Plane, degrees: tf.Tensor, window: CropWindow) -> tf.Tensor:
        order = [0, 1 + plane.layout.index("H"), 1 + plane.layout.index("W")]
        order += [axis for axis in range(pixels.shape.rank) if axis not in order]
        plane_first = tf.transpose(pixels, order)
        shape = tf.shape(plane_first)
        flat = tf.reshape(plane_first, [shape[0], shape[1], shape[2], -1])
        # A window that is not turned lies inside the image, so its border must not blend with the fill.
        flat = warp(flat, degrees, plane.interpolation, plane.fill if self.rotate else None, window)
        return tf.ensure_shape(tf.transpose(tf.reshape(flat, shape), np.argsort(order)), pixels.shape)
