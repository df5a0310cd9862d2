"""Interpolates pixels around their gaps, with a resampler that knows only float32. NumPy and every graph share this."""

import math
from collections.abc import Callable
from typing import Any

from imagenorm.core.kernel import typed_nodata
from imagenorm.core.masked import Masked, both
from imagenorm.core.namespace import Namespace, is_complex
from imagenorm.core.options import Image
from imagenorm.fitting.applying import is_valid

_SMALL = ("uint8", "int8", "uint16", "int16")


def blend(
    xp: Namespace,
    stored: Masked,
    smooth: Callable[[Any], Any],
    round_to: Callable[[Any, Any], Any],
    image: Image,
    widened_from: str | None = None,
) -> Masked:
    """Resizes [..., height, width, channels] pixels with `smooth`, and gives no weight to masked or missing ones.

    `round_to` casts floats to the pixels' dtype. `widened_from` names a narrower one that holds their values.
    """

    def share(flags: Any) -> Any:
        if image.antialias:
            return smooth(xp.cast(flags, "float32"))
        return 1 - smooth(xp.cast(~flags, "float32"))  # Exactly 1 away from gaps, which keeps TensorFlow's bits.

    (pixels, mask), dtype = stored, stored.pixels.dtype
    valid, is_small = is_valid(xp, pixels, image.nodata), (widened_from or dtype.name) in _SMALL
    counts = both(valid, mask)
    # Missing pixels get no weight, or the fill value would bleed into its neighbours.
    weight = None if counts is None else share(counts)

    def weighted(values: Any) -> Any:
        return smooth(values) if counts is None else xp.divide_or_zero(smooth(xp.where(counts, values, 0)), weight)

    def interpolate(values: Any) -> Any:
        if is_small:
            return weighted(values if counts is None else xp.cast(values, "float32"))
        values = xp.cast(values, "float32" if dtype.name == "float32" else "float64")
        # The resampler works in float32: take off the offset, which also keeps a flat channel flat.
        low, high = (values if counts is None else xp.where(counts, values, end) for end in (math.inf, -math.inf))
        low, high = xp.min(low, axis=(-3, -2), keepdims=True), xp.max(high, axis=(-3, -2), keepdims=True)
        base = xp.minimum(xp.maximum(low, 0), high)
        if not image.antialias and dtype.name in ("float16", "float32"):  # TensorFlow's bits, unless it is flat.
            base = xp.where(low == high, base, 0)
        base = xp.where(xp.isfinite(base), base, 0)
        return xp.cast(weighted(values - base), values.dtype.name) + base

    if is_complex(pixels):
        result = xp.cast(xp.complex(interpolate(xp.real(pixels)), interpolate(xp.imag(pixels))), dtype.name)
    else:
        result = round_to(interpolate(pixels), dtype)
    if valid is not None:
        fill = typed_nodata(math.nan if image.nodata is None else image.nodata, dtype.name)
        present = (weight if mask is None and weight is not None else share(valid)) >= 0.5
        result = xp.where(present, result, xp.cast(fill, dtype.name))
    return Masked(result, None if mask is None else share(mask) >= 0.5)
