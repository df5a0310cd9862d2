"""The conditions that statistics were measured under, so that unlike ones are not pooled. A missing key is unknown."""

from collections.abc import Collection, Mapping
from typing import Any

from imagenorm.core.options import Image, spacing_text

Conditions = Mapping[str, str | None]


def from_nodata(nodata: float | None) -> Conditions:
    return {"nodata": None if nodata is None else repr(float(nodata))}


def from_image(image: Image, stored_sizes: Collection[str] = ()) -> Conditions:
    """Returns the conditions that `image` sets. `stored_sizes`, such as "28x28", are the sizes of unresized images."""
    size = "x".join(map(str, image.size)) if image.size else next(iter(stored_sizes), None)
    steps = [image.resize, image.interpolation, image.crop_ratio and f"crop_ratio {image.crop_ratio}"]
    steps += [image.prescale and "prescale", image.skips_antialiasing and "antialias false"]
    return {
        "size": size if image.size or len(stored_sizes) == 1 else None,
        "resize": ", ".join(map(str, filter(None, steps))) if image.size else None,
        "alpha": image.alpha,
        "layout": image.layout or image.pixel_layout,
        **({"spacing": f"{spacing_text(image.spacing)} ({image.interpolation})"} if image.spacing else {}),
        **({"crop_rounding": image.crop_rounding} if image.crop_ratio else {}),
        **({} if image.exif else {"exif": "false"}),
    }


def to_options(conditions: Conditions) -> dict[str, Any]:
    """Returns the options of `Image` that `from_image` recorded. They lack a `size` if nothing was resized."""
    options: dict[str, Any] = {key: conditions.get(key) for key in ("alpha", "layout", "crop_rounding", "exif")}
    if resizing := conditions.get("resize"):
        resize, interpolation, *others = resizing.split(", ")
        options |= {"size": conditions.get("size"), "resize": resize, "interpolation": interpolation}
        options |= {name: value or True for name, _, value in (other.partition(" ") for other in others)}
    if spacing := conditions.get("spacing"):
        options["spacing"], _, options["interpolation"] = spacing.removesuffix(")").partition(" (")
    return {name: value for name, value in options.items() if value is not None}


def _completed(conditions: Conditions) -> Conditions:
    """Returns the conditions with a spacing of None, if `from_image` made them and stated none."""
    return {"spacing": None, **conditions} if "resize" in conditions else conditions


def differences(ours: Conditions, theirs: Conditions) -> list[str]:
    """Returns a phrase, such as "alpha drop and white", for each condition on which the two differ."""
    ours, theirs = _completed(ours), _completed(theirs)
    keys = ours.keys() & theirs.keys()
    resized = [bool(side.get("resize")) for side in (ours, theirs)]
    if not any(resized):  # Without resizing, images may have any size.
        keys -= {"size"}
    if not all(resized):  # If only one side was resized, it is enough that the sizes agree.
        keys -= {"resize"}
    return [
        f"{key} {_as_text(ours[key])} and {_as_text(theirs[key])}" for key in sorted(keys) if ours[key] != theirs[key]
    ]


def merged(ours: Conditions, theirs: Conditions) -> Conditions:
    """Returns the conditions that both sides know, with None where they differ. Either side's resizing holds."""
    both = {key: value if value == theirs[key] else None for key, value in ours.items() if key in theirs}
    return both | ({"resize": ours["resize"] or theirs["resize"]} if "resize" in both else {})


def _as_text(value: Any) -> str:
    return "none" if value is None else str(value)
