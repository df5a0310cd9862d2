"""Decides which part of an image is resized to which size. It is in whole numbers, so every runtime agrees."""

from typing import Any, NamedTuple

import numpy as np

from imagenorm.core.namespace import Namespace
from imagenorm.core.options import Image


class Frame(NamedTuple):
    """The steps of resizing, each as a height and a width.

    The `kept` pixels from `first` on are resized to `whole`, and `inner` pixels of those are taken from `start` on.
    With `resize="pad"`, they lie in the middle of the result.
    """

    first: Any
    kept: Any
    whole: Any
    start: Any
    inner: Any


def frame(xp: Namespace, size: Any, image: Image) -> Frame:
    """Returns the frame of an image whose height and width are the int32 vector `size`."""
    target, origin = np.array(image.size, np.int32), np.zeros(2, np.int32)
    if image.resize == "stretch":
        return Frame(origin, size, target, origin, target)
    sides = xp.cast(size, "int64")
    others, wanted = xp.take(sides, [1, 0]), np.array(image.size_before_crop)
    if image.crop_ratio:  # It covers `size_before_crop`, rounded as timm does.
        is_square, lengths = wanted[0] == wanted[1], sides * wanted[::-1]
        whole = xp.maximum(lengths // others if is_square else _rounded_ratio(xp, lengths, others), wanted)
        spare = whole - image.size
        start = _rounded_ratio(xp, spare, 2) if image.crop_rounding == "even" else spare // 2
        return Frame(origin, size, whole, start, target)
    if image.resize == "crop":
        kept = xp.cast(xp.clip(_rounded_ratio(xp, others * wanted, wanted[::-1]), 1, sides), "int32")
        return Frame((size - kept) // 2, kept, target, origin, target)
    inner = xp.cast(xp.clip(_rounded_ratio(xp, sides * wanted[::-1], others), 1, wanted), "int32")
    return Frame(origin, size, inner, origin, inner)


def _rounded_ratio(xp: Namespace, dividend: Any, divisor: Any) -> Any:
    """Divides whole numbers, and rounds to the nearest. A half goes to the even one."""
    quotient = dividend // divisor
    twice_the_rest = 2 * (dividend - quotient * divisor)
    return xp.where(twice_the_rest + quotient % 2 > divisor, quotient + 1, quotient)


def cubic(xp: Namespace, x: Any) -> Any:
    """Returns Keys's cubic at these distances."""
    near, far = (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2
    return xp.where(x < 1, near, xp.where(x < 2, far, 0))
