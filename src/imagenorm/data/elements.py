"""Reads any kind of data as a stream of elements whose leaves are NumPy arrays. It never imports TensorFlow."""

import contextlib
import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, TypeVar

import numpy as np
import PIL.Image
from tqdm.auto import tqdm

from imagenorm.core import structure
from imagenorm.core.masked import Masked
from imagenorm.core.structure import Path, name_of
from imagenorm.data.arrays import (
    PillowReading,
    check_pillow_layout,
    first_image,
    is_array,
    is_pillow,
    tensorflow,
    to_array,
)
from imagenorm.errors import ImagenormError
from imagenorm.fitting.plan import FeaturePlan, Leaf
from imagenorm.gpu import on_cpu

_BATCH_BYTES = 8 << 20
_Result = TypeVar("_Result")


class _ColourAfterGrey(ImagenormError):
    """The signal that a feature's grey Pillow images were measured in one channel, and a later one has colour."""


class Elements:
    """Any data as a stream of elements. `template` is the structure of one element; `leaves` describes its leaves."""

    def __init__(self, data: Any, limit: int | None, progress: bool | None) -> None:
        """Wraps a tf.data.Dataset, arrays or an iterable, and finds the shape and dtype of each leaf."""
        self._limit, self._progress = limit, progress
        self._readings: dict[Path, PillowReading] = {}  # Of the features that are Pillow images.
        self.owns_arrays = bool(tf := tensorflow()) and isinstance(data, tf.data.Dataset)
        if limit is not None and limit < 1:
            raise ImagenormError(f"limit is a number of elements, at least 1, but is {limit}.")
        if self.owns_arrays:
            with on_cpu():
                self._from_dataset(data)
        elif is_array(data) or isinstance(data, tuple | Mapping | PIL.Image.Image):
            self._from_arrays(data)
        elif isinstance(data, bytes) or not (hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
            raise ImagenormError(
                f"Cannot measure {data!r:.80}. Pass a path, a tf.data.Dataset, an array or an iterable of arrays."
            )
        else:
            self._from_iterable(data)
        self._mark_planes()

    def _from_dataset(self, dataset: Any) -> None:
        """Describes the leaves from a dataset's element spec, and batches it if every shape is known."""
        tf = tensorflow()
        if self._limit is not None:
            dataset = dataset.take(self._limit)
        elif dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ImagenormError("The dataset is endless. Measure it before repeat(), or pass limit=N elements.")
        self.template = dataset.element_spec
        specs = structure.flatten(self.template)
        self.leaves = {path: Leaf.of(spec) for path, spec in specs.items() if hasattr(Masked.of(spec).pixels, "dtype")}
        shapes = [leaf.shape for leaf in self.leaves.values() if leaf.is_numeric]
        # A shape is incomplete if it lacks its rank, or the last of several sides.
        if any(shape is None or shape[-1:] == (None,) != shape for shape in shapes):
            self._complete_shapes(structure.flatten(_first(iter(dataset))))
        all_specs = tf.nest.flatten(self.template)
        if all(isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in all_specs):
            # Batching spreads Python's overhead, which is paid for each element drawn.
            size = sum(spec.shape.num_elements() * spec.dtype.size for spec in all_specs if spec.dtype != tf.string)
            dataset = dataset.batch(int(np.clip(_BATCH_BYTES // max(size, 1), 1, 1024)))
        self._data: Any = dataset.prefetch(2)
        self._length = max(int(dataset.cardinality()), 0) or None

    def _complete_shapes(self, first: Mapping[Path, Any]) -> None:
        """Takes an unknown rank, or unknown channels, from the first element."""
        for path, leaf in self.leaves.items():
            first_shape = tuple(Masked.of(first[path]).pixels.shape)
            if leaf.shape in (None, (None, None)):
                self.leaves[path] = dataclasses.replace(leaf, shape=first_shape)
            elif leaf.shape and len(leaf.shape) > 1:
                self.leaves[path] = dataclasses.replace(leaf, shape=(*leaf.shape[:-1], first_shape[-1]))

    def _from_arrays(self, data: Any) -> None:
        split = data.get("train") if isinstance(data, Mapping) else None
        if hasattr(split, "map") and not is_array(split):
            raise ImagenormError(f'The data holds the splits {", ".join(data)}. Pass one, such as data["train"].')
        if self._limit is not None:
            leaves = {path: _head(leaf, self._limit) for path, leaf in structure.flatten(data).items()}
            data = structure.rebuild(data, leaves)
        self._data, self._length = [data], 1
        self._describe(data, is_whole=True)

    def _from_iterable(self, data: Any) -> None:
        if self._limit is None and _is_endless(data):
            raise ImagenormError("The data is endless. Pass limit=N elements.")
        self._length = self._limit
        with contextlib.suppress(TypeError):
            self._length = min(len(data), self._limit or math.inf)  # type: ignore[assignment]
        # Keras's iterators start over after their last batch, and an indexed data set need not raise IndexError.
        if isinstance(data, Sized) and (isinstance(data, Iterator) or not isinstance(data, Iterable)):
            self._limit = self._length
        self._data = _Indexed(data) if isinstance(data, Iterator) and hasattr(data, "__getitem__") else data
        iterator = itertools.islice(self._data, self._limit)
        first = _first(iterator)
        self._started = itertools.chain([first], iterator)
        self._describe(first, is_batch=getattr(data, "batch_sampler", None) is not None)

    def _describe(self, element: Any, *, is_whole: bool = False, is_batch: bool = False) -> None:
        """Takes the leaves from an element, which may be known to be a batch, or be the whole data."""
        self.template, self.leaves = element, {}
        for path, value in structure.flatten(element).items():
            self.leaves[path] = _leaf_of(value)
            if is_pillow(value):
                self._readings[path] = "colour" if (self.leaves[path].shape or ())[-1] == 3 else "by mode"
        shapes = {path: leaf.shape for path, leaf in self.leaves.items() if leaf.shape}
        batch_sizes = {shape[0] for shape in shapes.values() if len(shape) > 3}
        row_counts = {shape[0] for shape in shapes.values() if len(shape) == 1}
        for path, (length, *sides) in shapes.items():
            has_label_for_each_row = len(sides) == 1 and length in row_counts
            is_batched = is_batch or length in batch_sizes or has_label_for_each_row or (is_whole and not sides)
            if is_batched and len(sides) < 3:  # The length of a batch axis says nothing about the layout.
                self.leaves[path] = dataclasses.replace(self.leaves[path], shape=(None, *sides))

    def _mark_planes(self) -> None:
        """Gives the layout "HW" to whole numbers that have another feature's shape without its channels: a mask."""
        shapes = {path: leaf.shape or () for path, leaf in self.leaves.items()}
        planes = {(len(shape) - 1, shape[-3:-1]) for shape in shapes.values() if len(shape) > 2}
        for path, leaf in self.leaves.items():
            sides = shapes[path][-2:]
            is_plane = (len(shapes[path]), sides) in planes and None not in sides
            if is_plane and leaf.layout is None and leaf.is_whole:
                self.leaves[path] = dataclasses.replace(leaf, layout="HW")

    def measure(self, planned: Iterable[FeaturePlan], run_passes: Callable[[], _Result]) -> _Result:
        """Calls `run_passes`, which reads the planned features, and starts over if grey images precede colour ones."""
        for feature in planned:
            if feature.source in self._readings:
                check_pillow_layout(name_of(feature.source), feature.source_layout)
            if feature.mask in self._readings:
                self._readings[feature.mask] = "indices"
        while True:
            try:
                with on_cpu() if self.owns_arrays else contextlib.nullcontext():  # An iterable runs the user's code.
                    return run_passes()
            except _ColourAfterGrey:
                if isinstance(self._data, Iterator):
                    raise

    def read(self, paths: Iterable[Path]) -> Iterator[dict[Path, Any]]:
        """Reads the data once, and yields the leaves at `paths` of each element as arrays."""
        paths = list(paths)
        if isinstance(self._data, Iterator) and not hasattr(self, "_started"):
            raise ImagenormError(
                f"{name_of(paths[0])}: clip, or a step that is fitted after another, reads this data twice, and an "
                "iterator can be read only once. Pass a list, a Dataset or a DataLoader."
            )
        source = self.__dict__.pop("_started", self._data)
        hidden = None if self._progress is None else not self._progress
        delay = 0 if self._progress else 2
        for element in tqdm(
            itertools.islice(source, self._limit), "Measuring", self._length, leave=False, disable=hidden, delay=delay
        ):
            leaves = structure.flatten(element)
            yield {path: self._array(path, leaves.get(path)) for path in paths}

    def _array(self, path: Path, leaf: Any) -> Any:
        array = to_array(leaf, self._readings.get(path, "by mode"))
        if leaf is None or (self.leaves[path].is_numeric and not _is_numeric(array)):
            raise ImagenormError(
                f"{name_of(path)}: is missing from an element, or is not numeric there. "
                "Give every element the same features."
            )
        if self._readings.get(path) == "by mode" and first_image(array).pixels.shape[-1] == 3:
            self._readings[path] = "colour"
            raise _ColourAfterGrey(
                f"{name_of(path)}: grey images come before colour ones, and an iterator cannot be read again. "
                'Pass a list or a data set, or call convert("RGB") on each image.'
            )
        return array


@dataclasses.dataclass
class _Indexed:
    """An iterator that is read by index, so that each pass starts at its first batch and leaves its position alone."""

    batches: Any

    def __iter__(self) -> Iterator[Any]:
        return map(self.batches.__getitem__, itertools.count())


def _is_endless(data: Any) -> bool:
    if isinstance(data, itertools.repeat):
        return operator.length_hint(data, -1) < 0
    with contextlib.suppress(AttributeError, NotImplementedError):
        return data.num_batches is None and hasattr(data, "on_epoch_end")  # As Keras's PyDataset declares it.
    return isinstance(data, itertools.cycle | itertools.count)


def _leaf_of(value: Any) -> Leaf:
    array = to_array(value)
    if not isinstance(array, list):
        leaf = Leaf.of(array)
    elif is_array(Masked.of(value).pixels) and not isinstance(value, np.ndarray):  # A ragged tensor.
        leaf = Leaf.of(value)
    else:
        leaf = Leaf.of(first_image(array))
        leaf = dataclasses.replace(leaf, shape=(len(array), *(leaf.shape or ())))
    return dataclasses.replace(leaf, layout="HWC") if is_pillow(value) else leaf


def _is_numeric(array: Any) -> bool:
    return isinstance(array, list) or Masked.of(array).pixels.dtype.kind not in "OSUMm"


def _head(leaf: Any, count: int) -> Any:
    if isinstance(leaf, Masked):
        return type(leaf)(*(_head(part, count) for part in leaf))
    return leaf[:count] if isinstance(leaf, list) or getattr(leaf, "shape", ()) != () else leaf


def _first(iterator: Iterator[Any]) -> Any:
    for element in iterator:
        return element
    raise ImagenormError("The dataset is empty. Check its source and filters; a generator can be read only once.")
