"""Takes tuples, lists and dicts apart into leaves by path, and puts them together again."""

import collections
import contextlib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import optree
import PIL.Image

from imagenorm.core.masked import Masked
from imagenorm.errors import ImagenormError

Path = tuple[str | int, ...]

_NAMESPACE = "imagenorm"
# Never exited, and for our namespace alone: dicts keep insertion order, so "the first feature" is the first written.
_KEY_ORDER = contextlib.ExitStack()
_KEY_ORDER.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))


class _Column(list[Any]):
    """A dict's list that has an entry for each example. optree takes a subclass of list for one leaf."""


def _is_plain_values(node: Any) -> bool:
    """Tells whether a list holds numbers, texts or Pillow images, and so is one leaf, unlike a loader's arrays."""
    return (
        isinstance(node, list)
        and bool(node)
        and all(
            isinstance(item, numbers.Number | str | bytes | PIL.Image.Image) or _is_plain_values(item) for item in node
        )
    )


def _is_column(node: Any) -> bool:
    """Tells whether a dict's value lists arrays or annotations, as in a Hugging Face batch."""
    leaves: Iterable[Any] = optree.tree_iter(node)
    return isinstance(node, list) and (
        all(hasattr(Masked.of(item).pixels, "__dlpack__") for item in node)  # A symbolic tensor lacks it.
        or all(isinstance(leaf, numbers.Number | str | bytes) for leaf in leaves)
    )


def _is_leaf(node: Any) -> bool:
    return isinstance(node, Masked) or _is_plain_values(node)


_RULES: dict[str, Any] = {"none_is_leaf": True, "namespace": _NAMESPACE}


def _mappings_to_dicts(node: Any) -> Any:
    """Converts every Mapping to a dict, since optree takes other kinds for leaves, and marks its columns."""
    if isinstance(node, Mapping):
        items = (
            (key, _Column(value) if _is_column(value) else _mappings_to_dicts(value)) for key, value in node.items()
        )
        return collections.OrderedDict(items) if isinstance(node, collections.OrderedDict) else dict(items)
    return optree.tree_map(
        lambda leaf: _mappings_to_dicts(leaf) if isinstance(leaf, Mapping) else leaf,
        node,
        is_leaf=lambda child: isinstance(child, Mapping) or _is_leaf(child),
        **_RULES,
    )


def flatten(node: Any) -> dict[Path, Any]:
    paths, leaves, _ = optree.tree_flatten_with_path(_mappings_to_dicts(node), _is_leaf, **_RULES)
    return {path: list(leaf) if isinstance(leaf, _Column) else leaf for path, leaf in zip(paths, leaves, strict=True)}


def rebuild(node: Any, leaves: Mapping[Path, Any]) -> Any:
    """Returns a structure like `node` that holds `leaves`, with None at each path that they lack."""
    return optree.tree_map_with_path(
        lambda path, _: leaves.get(path), _mappings_to_dicts(node), is_leaf=_is_leaf, **_RULES
    )


def name_of(path: Path) -> str:
    if not path:
        return "image"
    return "/".join(f"item {key}" if isinstance(key, int) else str(key) for key in path)


def spread(option: Any, paths: list[Path], what: str) -> dict[Path, Any]:
    """Gives each leaf the option that stands at, or above, its place in a structure like the element's."""
    chosen: dict[Path, Any] = {}
    for prefix, value in flatten(tuple(option) if isinstance(option, list) else option).items():
        below = [path for path in paths if path[: len(prefix)] == prefix]
        if value is not None and not below:
            raise ImagenormError(
                f"{what} names {name_of(prefix)!r}, but the numeric features are: "
                f"{', '.join(map(name_of, paths)) or 'none'}. Mirror the element's structure."
            )
        chosen |= {path: value for path in below if value is not None}
    return chosen


def sibling(path: Path, key: str | int, paths: list[Path], what: str) -> Path:
    """Returns the path that `like`, `mask` or `by` names: the nearest with that key, from the same level upwards."""
    for depth in range(len(path) - 1, -1, -1):
        if (*path[:depth], key) in paths:
            return (*path[:depth], key)
    raise ImagenormError(
        f"{name_of(path)}: {what}={key!r} names no feature. The features are: "
        f"{', '.join(map(name_of, paths))}. Use a dict key or a tuple index."
    )
