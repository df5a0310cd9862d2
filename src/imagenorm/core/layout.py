"""Decides which axes of a tensor are batch, space and channels."""

import operator
from collections.abc import Sequence
from typing import Any

from imagenorm.core.namespace import EXACT_IN_FLOAT32, Namespace, is_complex
from imagenorm.errors import ImagenormError

_MANY_CHANNELS = 16
_FEW_CHANNELS = 4
_TALLEST_IMAGE = 4  # Height over width. A longer matrix is a table.

StaticShape = Sequence[int | None]


def resolve(name: str, shape: StaticShape, declared: str | None, *, needs_images: bool = False) -> str:
    """Returns the layout of a feature's trailing axes. `None` in `shape` is an axis of unknown length.

    `needs_images` says that it matters where one image ends and the next begins. If no layout is declared, channels
    come last, and a shape that has another plausible reading raises.
    """
    shape = tuple(shape)
    if declared is not None:
        check_rank(name, shape, declared)
        return declared
    if shape in ((), (None,)):
        return ""
    if remedy := _other_reading([side or 0 for side in shape]):
        raise ImagenormError(f"{name}: shape {shape} would give {shape[-1]} channels. {remedy}")
    if len(shape) < 3:
        return "C"
    if needs_images and shape[-3] is None and shape[-2] is not None and len(shape) == 3:
        raise ImagenormError(
            f'{name}: shape {shape} may be one image or a batch of sequences. Pass layout="HWC" or "TC".'
        )
    return "HWC"


def _other_reading(sides: list[int]) -> str | None:
    """Returns the layouts to choose from if the last axis may not be channels. A side of 0 has unknown length."""
    if len(sides) == 2 and min(sides) > _MANY_CHANNELS and sides[0] <= _TALLEST_IMAGE * sides[1]:
        return 'If it is one grey image, pass layout="HW"; if it is rows of features, "C".'
    if len(sides) < 3:
        return None
    height, width, channels = sides[-3:]
    if len(sides) > 4 and 0 < sides[-4] <= _FEW_CHANNELS < channels:
        return 'If these are volumes with channels first, pass layout="CDHW"; if channels come last, "DHWC" or "HWC".'
    is_strip = 0 < height <= _FEW_CHANNELS and width > _MANY_CHANNELS and (height, channels) != (1, 1)
    ends_in_a_plane = min(width, channels) > _FEW_CHANNELS and (height in (1, 3) or height != width == channels)
    if channels > _MANY_CHANNELS or is_strip or ends_in_a_plane:
        return 'If channels come first, pass layout="CHW"; if there is no channel axis, "HW"; if they come last, "HWC".'
    return None


def check_rank(name: str, shape: StaticShape, layout: str) -> None:
    if len(shape) < len(layout):
        raise ImagenormError(
            f'{name}: layout "{layout}" names {len(layout)} axes, but shape {tuple(shape)} has {len(shape)}. '
            "Pass the layout that this data has."
        )


def channel_axis(layout: str) -> int | None:
    """Returns the channel axis as a negative index, or None if the layout has none."""
    return layout.index("C") - len(layout) if "C" in layout else None


def cell_shape(shape: StaticShape, layout: str, per: str) -> tuple[int | None, ...]:
    """Returns the shape of one statistic, such as the mean."""
    if per == "global" or not layout:
        return ()
    if per == "pixel":
        return tuple(shape[-len(layout) :])
    axis = channel_axis(layout)
    return (1,) if axis is None else (shape[axis],)


def align_mask(name: str, mask: Any, shape: StaticShape, layout: str) -> Any:
    """Gives a mask (array or tensor) the channel axis that it may lack, and checks that it fits."""
    axis, given_shape = channel_axis(layout), tuple(mask.shape)
    if axis is not None and len(given_shape) == len(shape) - 1:
        mask = mask[(..., None, *[slice(None)] * (-axis - 1))]
    fits = len(mask.shape) == len(shape) and all(
        mask_side in (1, None, side) or side is None for mask_side, side in zip(mask.shape, shape, strict=True)
    )
    if not fits:
        raise ImagenormError(
            f"{name}: a mask of shape {given_shape} does not fit pixels of shape {tuple(shape)}. "
            "Give it the same shape, with or without the channel axis."
        )
    return mask


def _complex_parts(name: str, pixels: Any, layout: str) -> tuple[Any, Any]:
    """Returns the real and the imaginary channels of an array or a tensor."""
    axis = channel_axis(layout)
    if axis is None or pixels.dtype.name.startswith("complex") or (pixels.shape[axis] or 0) % 2:
        raise ImagenormError(
            f"{name}: complex_pairs needs a real and an imaginary channel, but this is {pixels.dtype.name} of "
            f'shape {pixels.shape} in layout "{layout}". Drop the option, or mend the layout.'
        )
    after = [slice(None)] * (-axis - 1)
    return pixels[(..., slice(0, None, 2), *after)], pixels[(..., slice(1, None, 2), *after)]


def join_pairs(xp: Namespace, name: str, pixels: Any, layout: str) -> Any:
    """Makes a complex channel of each two channels, which are its real and its imaginary part."""
    dtype = "float32" if pixels.dtype.name in EXACT_IN_FLOAT32 else "float64"
    return xp.complex(*(xp.cast(part, dtype) for part in _complex_parts(name, pixels, layout)))


def to_pairs(xp: Namespace, values: Any, layout: str = "C") -> Any:
    """Splits each complex channel into a real and an imaginary channel. Real values stay as they are."""
    if not is_complex(values):
        return values
    axis, sides = channel_axis(layout) or -1, xp.sides(values)
    sides[axis] *= 2
    return xp.reshape(xp.stack([xp.real(values), xp.imag(values)], axis=axis), sides)


def counted(name: str, masks: Sequence[Any], shape: StaticShape, layout: str, *, complex_pairs: bool) -> Any:
    """Returns the logical AND of boolean masks, aligned with pixels of `shape`, or None if there is no mask."""
    axis, result = channel_axis(layout), None
    for mask in masks:
        is_by_pair = complex_pairs and len(mask.shape) == len(shape) and mask.shape[axis] == 2 * (shape[axis or 0] or 0)
        mask = operator.and_(*_complex_parts(name, mask, layout)) if is_by_pair else mask
        mask = align_mask(name, mask, shape, layout)
        result = mask if result is None else result & mask
    return result
