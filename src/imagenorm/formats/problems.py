"""The messages that say why an image is refused, shared by the graph and the readers outside it."""

from imagenorm.core.options import Image

EMPTY = "the file is empty"
DAMAGED = "it is cut off or damaged"
BAD_HEADER = "the header is cut off or damaged"
UNLIKE_HEADER = "it is damaged: its pixels are not those that its header declares"
TOO_MANY_FRAMES = "it is damaged, or an animation of too many frames"
SHORT_PALETTE = f"{DAMAGED} (its palette lacks colours)"
NOT_INDICES = "it holds colours, not class ids; save it with a palette, or with the ids as grey levels"


def damaged(cause: object) -> str:
    return f"{DAMAGED} ({str(cause)[:160]})"


def unknown_format(image: Image) -> str:
    expected = f"neither a raw {image.pixel_dtype} array of shape {image.shape} nor" if image.shape else "not"
    return f"it is {expected} a JPEG, PNG, GIF, BMP or WebP file"


def too_large(size: str, image: Image) -> str:
    return (
        f"the header declares {size} pixels, which over all frames is past the limit of {image.max_pixels}; "
        "raise max_pixels if that is right"
    )


def wrong_dtype(dtype: str, image: Image) -> str:
    return (
        f"it holds {dtype} pixels, not {image.pixel_dtype}; set dtype to what is stored, or depth=8 or depth=16 "
        "to bring 8- and 16-bit files to one depth"
    )


def wrong_channels(count: object, image: Image) -> str:
    return f"it has {count} channels, not {image.pixel_channels}; check channels and layout"


def wants_arrays(image: Image) -> str:
    return f"an image file cannot give {image.pixel_channels} channels in layout {image.pixel_layout}"
