"""Reads the attributes in which netCDF and the CF conventions say how an array is packed and where it has gaps."""

import math
from typing import Any

import numpy as np

from imagenorm.formats.pixels import Unreadable
from imagenorm.pixels.metadata import Metadata, Scaling

# What netCDF leaves in unwritten places. The conventions assume no such value for bytes, which need their whole range.
_DEFAULT_FILLS = {
    "int16": -32767, "uint16": 65535, "int32": -2147483647, "uint32": 4294967295, "int64": -9223372036854775806,
    "uint64": 18446744073709551614, "float32": 9.969209968386869e36, "float64": 9.969209968386869e36,
}  # fmt: skip


def sample_dtype(array: Any) -> np.dtype:
    """Returns the dtype in which to read an HDF5 array's bytes. `_Unsigned` overrides the sign of integers."""
    flags = [
        flag.decode("latin-1") if isinstance(flag, bytes) else flag for flag in _values(array, "_Unsigned").tolist()
    ]
    kind = {"true": "u", "false": "i"}.get(str(flags[0]).lower()) if flags and array.dtype.kind in "iu" else None
    return np.dtype(f"{array.dtype.byteorder}{kind}{array.dtype.itemsize}") if kind else array.dtype


def describe(array: Any) -> Metadata:
    """Returns the scaling, the missing values and the valid range of an HDF5 array."""
    if array.dtype.kind not in "iuf":
        return Metadata("HDF5")
    slope = next(iter(_numbers(array, "scale_factor", 1)), 1)
    intercept = next(iter(_numbers(array, "add_offset", 1)), 0)
    scaling = Scaling(slope, intercept)
    fills = _samples(array, "_FillValue") or _default_fill(array)
    missing = list(dict.fromkeys([*fills, *_samples(array, "missing_value")]))
    return Metadata(
        "HDF5",
        scaling=scaling,
        physical=scaling != Scaling() or "units" in array.attrs,
        missing=(missing[0] if missing else None,),
        also_missing=tuple(missing[1:]),
        valid_range=_valid_range(array, scaling),
        notes={"values": "unpacked by scale_factor and add_offset"} if scaling != Scaling() else {},
    )


def _values(array: Any, name: str) -> np.ndarray:
    return np.ravel(array.attrs.get(name, []))


def _numbers(array: Any, name: str, count: int | None = None) -> list[float]:
    """Returns the numbers in an attribute, which must be `count` if it has any. Some programs store them as text."""
    values = _values(array, name)
    try:
        numbers = (values if values.dtype.kind in "iu" else values.astype(float)).tolist()
    except (TypeError, ValueError):
        raise Unreadable(f"its attribute {name} holds no number; mend or remove it") from None
    if numbers and count not in (None, len(numbers)):
        raise Unreadable(f"its attribute {name} holds {len(numbers)} numbers, not {count}; mend or remove it")
    return numbers


def _samples(array: Any, name: str, count: int | None = None) -> list[float]:
    """Returns the stored values in an attribute. `_Unsigned` applies to those of the array's own type."""
    numbers, values = _numbers(array, name, count), _values(array, name)
    return values.astype(sample_dtype(array)).tolist() if values.dtype.name == array.dtype.name else numbers


def _default_fill(array: Any) -> list[float]:
    """Returns the fill value of a netCDF variable that names none. Other HDF5 arrays have none."""
    fill = _DEFAULT_FILLS.get(array.dtype.name)
    if fill is None or not ("_NCProperties" in array.file.attrs or array.fillvalue == fill):
        return []
    return np.array([fill], array.dtype).astype(sample_dtype(array)).tolist()


def _valid_range(array: Any, scaling: Scaling) -> tuple[float, float] | None:
    """Returns the least and the greatest stored value that is valid, or None if no attribute limits them."""
    names = [name for name in ("valid_range", "valid_min", "valid_max") if _values(array, name).size]
    if not names:
        return None
    low, high = _samples(array, "valid_range", 2) or (
        next(iter(_samples(array, "valid_min", 1)), -math.inf),
        next(iter(_samples(array, "valid_max", 1)), math.inf),
    )
    is_packed = array.dtype.kind in "iu" and scaling != Scaling()
    if is_packed and _values(array, names[0]).dtype.kind == "f" and scaling.slope:
        # Limits of the unpacked type are in unpacked units, as older files have them.
        low, high = sorted(np.round((np.array([low, high]) - scaling.intercept) / scaling.slope).tolist())
    return low, high
