"""The array namespace that arithmetic is written against, so that the same code runs on NumPy and in a graph."""

import importlib
from collections.abc import Callable
from typing import Any

EXACT_IN_FLOAT32 = ("bool", "uint8", "int8", "uint16", "int16", "float16", "bfloat16", "float32")


class Namespace:
    """NumPy's functions under NumPy's names, and the few more that code for graphs needs.

    `imagenorm.pixels.namespace_graph.TENSORFLOW` offers the same for tensors.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("numpy"), name)  # On use, since reading a config needs none.

    def cast(self, values: Any, dtype: str) -> Any:
        return self.asarray(values, dtype)

    def sides(self, values: Any) -> list[Any]:
        """Returns the length of each axis. In a graph, a length that is not known yet is a tensor."""
        return list(values.shape)

    def ensure_shape(self, values: Any, shape: list[int | None]) -> Any:
        """Returns the values. In a graph, the lengths that `shape` gives are checked when it runs."""
        return values

    def unstack(self, values: Any, axis: int) -> list[Any]:
        return list(self.moveaxis(values, axis, 0))

    def cond(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        return if_true() if condition else if_false()

    def complex(self, real: Any, imaginary: Any) -> Any:
        values = self.empty(real.shape, self.result_type(real, self.complex64))
        values.real, values.imag = real, imaginary
        return values

    def divide_or_zero(self, values: Any, divisors: Any) -> Any:
        return self.where(divisors != 0, values / self.where(divisors != 0, divisors, 1), 0)

    def widen(self, values: Any) -> Any:
        """Casts to float64, or complex values to complex128."""
        return self.cast(values, "complex128" if is_complex(values) else "float64")

    def narrow(self, values: Any) -> Any:
        """Casts to float32, or complex values to complex64."""
        return self.cast(values, "complex64" if is_complex(values) else "float32")


NUMPY = Namespace()


def is_complex(values: Any) -> bool:
    return hasattr(values, "dtype") and values.dtype.name.startswith("complex")
