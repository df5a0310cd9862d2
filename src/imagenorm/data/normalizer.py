"""`Normalizer`: a fitted normalization that can be applied, inverted and saved."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import tensorflow as tf

from imagenorm import files
from imagenorm.config import IMAGE, MASK, TARGET
from imagenorm.core import storage, structure
from imagenorm.core.masked import Masked
from imagenorm.core.structure import Path
from imagenorm.data.arrays import PillowReading, check_pillow_layout, is_array, is_pillow, to_array
from imagenorm.data.fitted_features import FILE_NAME, USE_THE_GRAPH, FittedFeatures
from imagenorm.errors import ImagenormError
from imagenorm.files import destinations
from imagenorm.fitting.fitted import Fitted
from imagenorm.graph import apply
from imagenorm.graph.decode import with_its_mask
from imagenorm.measure.engine import rectangular

if TYPE_CHECKING:
    import keras

    from imagenorm.data.statistics import Measured

Arrays = np.ndarray | tuple["Arrays | None", ...] | dict[str, "Arrays | None"]
Element: TypeAlias = tf.Tensor | tuple["Element", ...] | dict[str, "Element"]
# By step, the constants that an image or a batch gave. For a list of images, there is a list of them.
UsedConstants = Mapping[str, Any]
_Operation = Callable[[Fitted, apply.Tensors, UsedConstants], tuple[Any, UsedConstants]]


class Normalizer(FittedFeatures):
    """A fitted normalization. Get one from `imagenorm.fit` or `imagenorm.load`.

    Call it on an element, or pass it to `Dataset.map`. It is made of stock TensorFlow ops.

    Example:
        >>> norm = imagenorm.fit(images)
        >>> ready = tf.data.Dataset.from_tensor_slices(images).map(norm)
    """

    @property
    def statistics(self) -> "Measured | None":
        """The `Statistics` that were fitted on, before any clipping, in the structure that `fit` was given."""
        return self._rebuild_structure([item.statistics for item in self.fitted])

    @property
    def offset(self) -> Arrays | None:
        """The value subtracted, in the structure `fit` was given. It is pooled with `by`.

        It is None for a chain, and with `over="image"`.
        """
        return self._rebuild_structure([(pair := item.offset_and_scale) and pair[0].copy() for item in self.fitted])

    @property
    def scale(self) -> Arrays | None:
        """The divisor that follows the offset, in the same structure as `offset`. For "whiten" it is a matrix."""
        return self._rebuild_structure([(pair := item.offset_and_scale) and pair[1].copy() for item in self.fitted])

    def _rebuild_structure(self, values: list[Any]) -> Any:
        paths = (item.feature.path[len(self._root) :] for item in self.fitted)
        return structure.rebuild(self._outline, dict(zip(paths, values, strict=True)))

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *element: Any, return_statistics: bool = False) -> Element:
        """Normalizes an element.

        Args:
            *element: Like one that was fitted on, batched or not, or a list of such elements. Leave out a feature,
                or pass None, to skip it.
            return_statistics: Whether to also return what `inverse` needs for `over="image"` and `over="batch"`.

        Returns:
            The element, with each fitted feature as float32 or complex64; or that and the statistics. Images of
            several sizes come back as a list.

        Raises:
            ImagenormError: If the element lacks what was fitted, or has other channels.

        Example:
            >>> normalized = imagenorm.fit(images)(images)
        """
        result, used_constants = self._run(self._normalize, element[0] if len(element) == 1 else element, statistics={})
        return (result, used_constants) if return_statistics else result

    @tf.autograph.experimental.do_not_convert
    def inverse(self, *element: Any, statistics: Mapping[str, Any] | None = None) -> Element:
        """Brings normalized features back to their own units. Clipped values stay clipped.

        Args:
            *element: A normalized element. Leave out a feature, or pass None, to skip it.
            statistics: For `over="image"` and `over="batch"`, what `return_statistics=True` gave.

        Returns:
            The element, with each fitted feature as float32 or complex64.

        Raises:
            ImagenormError: If the element lacks what was fitted, or `statistics` are needed and missing.

        Example:
            >>> norm = imagenorm.fit(images)
            >>> restored = norm.inverse(norm(images))
        """
        restored, _ = self._run(_invert, element[0] if len(element) == 1 else element, statistics or {})
        return restored

    def _normalize(self, item: Fitted, leaves: apply.Tensors, _: UsedConstants) -> tuple[Any, UsedConstants]:
        for key in {path[-1] for path in leaves if path} & set(self.lacks.keys):
            raise ImagenormError(
                f"{key}: the run's transform graph changes it, and this normalizer holds only the images' part. Leave "
                f"it out of the element, or {USE_THE_GRAPH}."
            )
        if item.feature.masked and item.feature.source in leaves:
            leaves = {**leaves, item.feature.source: with_its_mask(leaves[item.feature.source])}
        return apply.apply_fitted(item, leaves)

    def _run(self, operation: _Operation, whole: Any, statistics: UsedConstants) -> tuple[Any, UsedConstants]:
        """Returns an element, or a list of them, with `operation` done to each fitted feature, and the constants."""
        if self._lists_elements(whole):
            return _run_each(self.fitted, functools.partial(self._run, operation), whole, statistics)
        leaves, present = self._match(whole)
        results, used_constants = {}, dict[str, Any]()
        for item, path in present:
            results[path], constants = _run_feature(operation, item, leaves, statistics)
            used_constants |= constants
        return structure.rebuild(whole, structure.flatten(whole) | results), used_constants

    def _lists_elements(self, whole: Any) -> bool:
        """Tells a list of elements, as `fit` takes it, from a list that is one element, as a PyTorch loader's is."""
        if not isinstance(whole, list) or not whole or () in structure.flatten(whole):
            return False
        paths = {item.feature.path for item in self.fitted}
        if paths == {()}:
            arrays = [Masked.of(entry).pixels for entry in whole]
            return all(map(is_array, arrays)) and len({(len(array.shape), array.dtype) for array in arrays}) == 1
        is_one_element = paths & structure.flatten(whole).keys()
        return not is_one_element and all(paths & structure.flatten(entry).keys() for entry in whole)

    def _match(self, whole: Any) -> tuple[dict[Path, Any], list[tuple[Fitted, Path]]]:
        """Returns an element's leaves keyed by the fitted paths, and each fitted feature with its path in it."""
        leaves = {path: leaf for path, leaf in structure.flatten(whole).items() if leaf is not None}
        places = {path: path for path in leaves}
        if not any(item.feature.path in leaves for item in self.fitted):
            places = self._places_by_name(list(leaves)) | places
        present = [(item, places[item.feature.path]) for item in self.fitted if item.feature.path in places]
        if not present:
            raise ImagenormError(
                f"This normalizer was fitted on {self.names()}, and the element has none of them. Pass a tuple "
                "or dict like the one that it was fitted on, with None for what you leave out."
            )
        return {path: leaves[place] for path, place in places.items()}, present

    def _places_by_name(self, paths: list[Path]) -> dict[Path, Path]:
        """Maps fitted paths to those of a lone tensor, of a dict's "image", or of (inputs, target)."""
        fitted = [item.feature.path for item in self.fitted]
        first = fitted[0] if len(fitted) == 1 else (IMAGE,)
        places: dict[Path, Path] = {first: paths[0]} if paths[:1] in ([()], [(0,)]) else {}
        if first in ((), (0,)) and (IMAGE,) in paths:
            places[first] = (IMAGE,)
        if (1,) in paths:
            places.setdefault((TARGET,) if (TARGET,) in fitted else (MASK,), (1,))
        return places | {path[1:]: path for path in paths if len(path) == 2 and path[0] in (0, 1)}

    def layer(
        self, feature: str | int | None = None, *, inverse: bool = False, name: str | None = None
    ) -> "keras.layers.Layer":
        """Makes a Keras layer of one feature. To load a model that holds it, `import imagenorm` first.

        Args:
            feature: Its key; by default "image", or the first.
            inverse: Whether the layer undoes the normalization.
            name: The layer's name.

        Returns:
            The layer.

        Raises:
            ImagenormError: If the feature needs more than one tensor, as with `by`, or cannot be served.

        Example:
            >>> model = keras.Sequential([imagenorm.fit(images).layer(), keras.layers.Conv2D(8, 3)])
        """
        item = self.servable(feature, inverse=inverse)
        if (key := item.feature.spec.by) is not None:
            raise ImagenormError(f"a layer sees one tensor, and by={key!r} needs two. Call the normalizer itself.")
        from imagenorm.data.layer import Normalization

        return Normalization(Normalizer([item], outline=None).document(storage.Arrays()), inverse=inverse, name=name)

    def save(self, path: files.PathLike) -> None:
        """Writes a JSON file for `imagenorm.load`, with an .npz beside it for a mean image.

        Args:
            path: The file, or a folder to hold normalizer.json.

        Example:
            >>> imagenorm.fit(images).save("normalizer.json")
        """
        path = os.path.join(path, FILE_NAME) if (is_default := files.is_folder(path)) else os.fspath(path)
        destinations.check(path, storage.Document.NORMALIZER.kind, is_default=is_default)
        storage.write_document(path, storage.Document.NORMALIZER, self.document)


def _invert(item: Fitted, leaves: apply.Tensors, statistics: UsedConstants) -> tuple[Any, UsedConstants]:
    return apply.invert_fitted(item, leaves, statistics), {}


def _run_feature(
    operation: _Operation, item: Fitted, leaves: Mapping[Path, Any], statistics: UsedConstants
) -> tuple[Any, UsedConstants]:
    """Does `operation` to one feature: at once, or image by image if they differ in size."""
    feature = item.feature
    if is_pillow(leaves[feature.path]):
        check_pillow_layout(feature.name, feature.layout)
    paths = [path for path in (feature.path, feature.source, feature.mask, feature.by) if path is not None]
    paths = [path for path in paths if path in leaves]
    arrays = {path: _as_tensor(leaves[path], _pillow_reading(item, path)) for path in paths}
    if not isinstance(arrays[feature.path], list):
        return operation(item, {**leaves, **arrays}, statistics)
    rows = [{**leaves, **row} for row in rectangular(arrays, paths)]
    return _run_each([item], functools.partial(operation, item), rows, statistics)


def _run_each(
    fitted: Sequence[Fitted],
    run: Callable[[Any, UsedConstants], tuple[Any, UsedConstants]],
    entries: list[Any],
    statistics: UsedConstants,
) -> tuple[list[Any], UsedConstants]:
    """Runs on each entry of a list, and returns the list of results and, by step, the list of their constants."""
    for step in (step for item in fitted for step in item.feature.steps if step.spec.over == "batch"):
        raise ImagenormError(f'{step.name}: over="batch" needs one array, but got a list. Stack images of one size.')
    listed = {name: constants for name, constants in statistics.items() if isinstance(constants, list)}
    runs = [run(entry, {name: listed[name][index] for name in listed}) for index, entry in enumerate(entries)]
    return [result for result, _ in runs], {name: [used[name] for _, used in runs] for name in runs[0][1]}


def _pillow_reading(item: Fitted, path: Path) -> PillowReading:
    """Returns how to read a Pillow image at `path`. A grey one gets three channels if three were fitted."""
    if path == item.feature.mask:
        return "indices"
    shapes = [constant.shape for constant in item.steps[0].constants.values()]
    shapes = [item.statistics.shape] if item.statistics else shapes
    return "colour" if any(shape[-1:] == (3,) for shape in shapes) else "by mode"


def _as_tensor(leaf: Any, reading: PillowReading) -> Any:
    return leaf if tf.is_tensor(Masked.of(leaf).pixels) else to_array(leaf, reading)
