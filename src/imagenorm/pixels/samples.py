"""Applies a file's metadata to its stored samples, for the formats that no graph decodes."""

import itertools
from collections.abc import Collection

import numpy as np

from imagenorm.core.masked import Masked, both
from imagenorm.core.options import Image
from imagenorm.pixels.convert_numpy import apply_alpha
from imagenorm.pixels.metadata import Metadata, Scaling

# For each type of float, the magnitudes that its extreme has when written with few digits, and the extreme itself.
_ROUNDED_EXTREMES = [
    (3e38, 3.403e38, float(np.finfo(np.float32).max)),
    (1.7e308, np.inf, float(np.finfo(np.float64).max)),
]


def interpret(stored: Masked, metadata: Metadata, image: Image) -> tuple[Masked, float | None, dict[str, str]]:
    """Converts samples (on the last axis) to pixels. Returns those, their nodata value, and notes on the conversion.

    Samples that need no conversion are not copied. Gaps become a mask wherever no single value marks them.
    """
    (samples, stored_mask), missing = stored, metadata.missing
    notes: dict[str, str] = {}
    if metadata.missing_is_rounded and samples.dtype.kind == "f":
        samples, missing = _snap_extremes(samples, missing, image.nodata)
    values, white = _to_colours(samples, metadata, image, notes)
    values, mask = _remove_alpha(values, metadata, white, image, notes)
    if metadata.scaling != Scaling():
        values = scaled(values, _without_alpha(metadata, values.shape[-1]))
    elif values.dtype.kind == "u" and white not in (0, np.iinfo(values.dtype).max) and not image.indices:
        if image.depth:
            values = rescaled(values, white, image.depth)
        else:  # As in GDAL, samples of 4 or 12 bits keep their values.
            notes["bits"] = f"{white.bit_length()}, from 0 to {white}; --depth 8 or 16 rescales them"
    nodata = missing[0]
    needs_mask = metadata.also_missing or metadata.valid_range or metadata.missing_is_colour or len(set(missing)) > 1
    if needs_mask or (nodata is not None and values is not samples):
        valid = _find_valid(samples, metadata._replace(missing=missing), notes)
        if metadata.missing_is_colour:
            valid = np.asarray(valid.any(axis=-1, keepdims=True))
        elif values.shape != samples.shape:  # Bands were mixed or dropped: a gap must be in all of a pixel's colours.
            valid = np.asarray(valid[..., : samples.shape[-1] - metadata.extra_samples].any(axis=-1, keepdims=True))
        mask, nodata = both(mask, valid), None
    if stored_mask is not None and stored_mask.shape[-1] not in (1, values.shape[-1]):
        stored_mask = stored_mask.any(axis=-1, keepdims=True)
    return Masked(values, both(mask, stored_mask)), nodata, {**notes, **metadata.notes}


def _find_valid(samples: np.ndarray, metadata: Metadata, notes: dict[str, str]) -> np.ndarray:
    """Returns, for each stored sample, whether it is within the valid range and is none of the missing values."""
    fills = metadata.missing * (samples.shape[-1] // len(metadata.missing))
    valid = np.stack([samples[..., at] != (np.nan if fill is None else fill) for at, fill in enumerate(fills)], -1)
    for fill in metadata.also_missing:
        valid &= samples != fill
    marks = [f"{fill:g}" for fill in (*fills, *metadata.also_missing) if fill is not None]
    if metadata.valid_range:
        low, high = metadata.valid_range
        valid &= ~((samples < low) | (samples > high))
        marks.append(f"anything outside {low:g} to {high:g}")
    notes["nodata"] = "stored as " + ", ".join(dict.fromkeys(marks))
    return valid


def _without_alpha(metadata: Metadata, count: int) -> Scaling:
    """Returns the scaling of the `count` samples that are left, if the alpha sample was taken out."""
    slopes, intercepts = np.broadcast_arrays(*metadata.scaling)
    if metadata.alpha is None or slopes.size in (1, count):
        return metadata.scaling
    return Scaling(*(tuple(np.delete(numbers, metadata.alpha.offset)) for numbers in (slopes, intercepts)))


def share_units(dtypes: Collection[str]) -> bool:
    """Tells whether physical values of these dtypes are on one scale. 8 bits beside more are most often a rendering."""
    return len(dtypes) == 1 or "uint8" not in dtypes


def rescaled(samples: np.ndarray, white: int, depth: int) -> np.ndarray:
    """Returns unsigned samples that range from 0 to `white`, rescaled to a depth of 8 or 16 bits."""
    return ((samples.astype(np.uint64) * (2**depth - 1) + white // 2) // white).astype(f"uint{depth}")


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Casts values to a dtype. Floats that become integers are rounded, and clipped to its range."""
    if values.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        highest = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
        values = np.rint(values)
        np.clip(values, limits.min, highest, out=values)
    return values.astype(dtype, copy=False)


def scaled(samples: np.ndarray, scaling: Scaling, bits: int | None = None) -> np.ndarray:
    """Returns samples, of which `bits` bits are in use, in physical units.

    Whole numbers stay integers, whose percentiles are exact.
    """
    if scaling == Scaling():
        return samples
    dtype, numbers = np.result_type(samples.dtype, np.float64), np.array(np.broadcast_arrays(*scaling), np.float64)
    if samples.dtype.kind in "iu" and all(number.is_integer() for number in numbers.flat):
        bands = numbers.reshape(2, -1).T
        ends = [end * int(slope) + int(intercept) for slope, intercept in bands for end in limits(samples.dtype, bits)]
        integers = [np.iinfo(name) for name in ("int16", "int32", "int64")]
        dtype = next((kind.dtype for kind in integers if kind.min <= min(ends) and max(ends) <= kind.max), dtype)
    values = samples.astype(dtype)
    # Integers may overflow in between, but the final values fit the dtype.
    slope, intercept = numbers.astype(np.int64 if dtype.kind in "iu" else np.float64).astype(dtype)
    values *= slope
    values += intercept
    return values


def limits(dtype: np.dtype, bits: int | None = None) -> tuple[int, int]:
    """Returns the least and the greatest value of an integer dtype, of which only `bits` bits may be in use."""
    bits = bits or 8 * dtype.itemsize
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if dtype.kind == "i" else (0, 2**bits - 1)


def _snap_extremes(
    samples: np.ndarray, missing: tuple[float | None, ...], nodata: float | None
) -> tuple[np.ndarray, tuple[float | None, ...]]:
    """Gives every rounding of an extreme float that marks gaps one value: the user's `nodata`, or the extreme."""
    for (least, most, extreme), sign in itertools.product(_ROUNDED_EXTREMES, (-1, 1)):
        near = [fill for fill in (nodata, *missing) if fill is not None and least <= sign * fill <= most]
        if near and extreme <= float(np.finfo(samples.dtype).max):
            value = near[0] if nodata in near else sign * extreme
            is_gap = samples >= least if sign > 0 else samples <= -least
            samples = np.where(is_gap, samples.dtype.type(sign * min(abs(value), extreme)), samples)
            missing = tuple(value if fill in near else fill for fill in missing)
    return samples, missing


def _to_colours(samples: np.ndarray, metadata: Metadata, image: Image, notes: dict[str, str]) -> tuple[np.ndarray, int]:
    """Returns the samples as grey or RGB followed by any extra samples, and their value of white, or 0 if unknown."""
    white, kind = metadata.white, samples.dtype.kind
    if not white:
        return samples, white
    if image.indices and metadata.colours in ("grey", "inverted", "palette"):
        return samples.astype(np.uint8) if kind == "b" else samples, white
    if metadata.palette is not None:
        notes["palette"] = "read as its colours; --indices gives the stored values"
        colours = metadata.palette[samples[..., 0].astype(np.intp)]
        return np.concatenate([colours, rescaled(samples[..., 1:], white, 8)], axis=-1), 255
    if metadata.colours == "cmyk":  # Without a colour profile, as in Pillow.
        notes["colours"] = "CMYK, made RGB"
        light = white - samples[..., :4].astype(np.uint64)
        colours = (light[..., :3] * light[..., 3:] + white // 2) // white
        return np.concatenate([colours.astype(samples.dtype), samples[..., 4:]], axis=-1), white
    if metadata.colours == "inverted" and kind in "bu":
        notes["MINISWHITE"] = "inverted, so that higher is brighter; --indices gives the stored values"
    if kind == "b":
        return np.where(samples ^ (metadata.colours == "inverted"), np.uint8(255), np.uint8(0)), 255
    if metadata.colours == "inverted" and kind == "u":
        inverted = white - samples
        if metadata.alpha:
            inverted[..., 1:] = samples[..., 1:]
        return inverted, white
    return samples, white


def _remove_alpha(values: np.ndarray, metadata: Metadata, white: int, image: Image, notes: dict[str, str]) -> Masked:
    """Applies the alpha sample and takes it out, unless the channels that `image` asks for include it."""
    alpha, count = metadata.alpha, values.shape[-1]
    if alpha is None:
        return Masked(values)
    if not alpha.may_be_band:
        is_kept = image.channels in (2, 4)
    elif image.channels:
        is_kept = image.channels == count
    else:
        is_kept = "alpha" not in image.model_fields_set and not image.indices
    at, is_band = count + alpha.offset, is_kept and alpha.may_be_band
    if alpha.is_premultiplied and not (is_band and image.alpha == "drop"):
        cover = values[..., at : at + 1].astype(np.float64)
        straight = np.divide(values * np.float64(white), cover, out=np.zeros(values.shape), where=cover > 0)
        straight[..., at:] = values[..., at:]
        values = (straight if values.dtype.kind == "f" else np.minimum(straight + 0.5, white)).astype(values.dtype)
    if is_band:
        notes["alpha"] = "kept as a channel; --alpha drop or --alpha mask takes it out"
    if is_kept:
        return Masked(values)
    return apply_alpha(np.delete(values, at, axis=-1), values[..., at : at + 1], white, image)
