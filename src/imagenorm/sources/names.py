"""The names that people give to folders, columns and arrays."""

from imagenorm.config import IMAGE, MASK, TARGET

_FEATURES = {
    **dict.fromkeys(["image", "images", "img", "imgs", "input", "inputs"], IMAGE),
    **dict.fromkeys(["target", "targets", "output", "outputs", "gt"], TARGET),
    **dict.fromkeys(["mask", "masks", "annotations", "segmentations"], MASK),
}


def feature_for(name: str) -> str | None:
    return _FEATURES.get(name.lower())
