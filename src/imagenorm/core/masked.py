"""`Masked`: pixels, with the mask that travels beside them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from imagenorm.core.options import Image


class Masked(NamedTuple):
    """Pixels, and a mask of those that count in statistics. Use it in place of any image, also in tf.data.

    Args:
        pixels: An array or a tensor.
        mask: True where a pixel counts. It has the pixels' shape, with or without their channels.

    Example:
        >>> pixels = np.array([[[0], [80], [100]]], np.uint8)
        >>> imagenorm.statistics(Masked(pixels, pixels > 0)).mean
        array([90.])
    """

    pixels: Any
    mask: Any = None

    @classmethod
    def of(cls, value: Any) -> "Masked":
        """Returns pixels as a `Masked`, whether or not they come with a mask."""
        return value if isinstance(value, cls) else cls(value)


class Incomplete(Masked):
    """Pixels that have no value where the mask is false, as in a masked array or a raster. The gaps become `fill`."""

    __slots__ = ()


def map_layers(masked: Masked, function: Callable[[Any], Any]) -> Masked:
    """Applies a function to the pixels, and to the mask if there is one."""
    return Masked(function(masked.pixels), None if masked.mask is None else function(masked.mask))


def both(first: Any, second: Any) -> Any:
    """Returns the intersection of two masks, either of which may be None."""
    return second if first is None else first if second is None else first & second


def kind_for(image: Image) -> type[Masked] | None:
    """Returns the class that carries the mask that `image` decodes, or None if it decodes no mask."""
    return Incomplete if image.masked else Masked if image.has_mask else None
