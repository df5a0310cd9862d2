"""Runs a feature's steps on arrays or on tensors. Fitting, tf.data, tf.Transform and the exports all share this."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imagenorm.core import layout as layouts
from imagenorm.core.accumulator import named
from imagenorm.core.kernel import typed_nodata
from imagenorm.core.masked import Incomplete, Masked, both
from imagenorm.core.namespace import EXACT_IN_FLOAT32, NUMPY, Namespace, is_complex
from imagenorm.core.structure import Path, name_of
from imagenorm.errors import ImagenormError
from imagenorm.fitting import totals
from imagenorm.fitting.plan import FIRST_PATCH, StepPlan
from imagenorm.steps.matching import Matching
from imagenorm.steps.protocol import Constants
from imagenorm.steps.row_totals import RowTotals, clip

Inputs = Mapping[Path, Any]  # Dense pixels, each with or without its `Masked`, and the names of groups as text.


class GroupTable(NamedTuple):
    """The constants of all groups, stacked: a row for each name, and a last row for any other group."""

    names: Any
    rows: Constants


def run(
    xp: Namespace,
    steps: Sequence[StepPlan],
    inputs: Inputs,
    fitted: Callable[[StepPlan, Inputs], Constants | GroupTable],
) -> tuple[Inputs, dict[str, Constants]]:
    """Runs steps of one feature. Returns the inputs after them, and by step the constants that the values gave.

    `fitted` returns the constants of a step that is fitted over the data set, given the inputs before that step.
    """
    constants_by_step = {}
    for step in steps:
        feature, constants = step.feature, fitted(step, inputs) if step.spec.over == "dataset" else {}
        if step.spec.is_adaptive:
            constants_by_step[step.name] = own_constants(xp, step, inputs)
            constants = with_own(constants, constants_by_step[step.name])
        # The feature that `like` names goes through the steps too, since the later ones are fitted on it.
        changed = ({} if step.is_last else {feature.source: feature.source_layout}) | {feature.path: feature.layout}
        results = {
            path: _apply_step(xp, step, inputs, path, layout, constants)
            for path, layout in changed.items()
            if path in inputs
        }
        inputs = {**inputs, **results}
    return inputs, constants_by_step


def with_own(fitted: Constants | GroupTable, own: Constants) -> Constants:
    """Joins an adaptive step's constants: any that were fitted over the data set, and the images' own."""
    assert not isinstance(fitted, GroupTable)
    return {**fitted, **own}


def undo(xp: Namespace, step: StepPlan, inputs: Inputs, constants: Constants | GroupTable) -> Any:
    """Returns the input that would make a step give the feature's values. Clipped values stay clipped."""
    layout = step.feature.layout
    values = _step_input(xp, step, Masked.of(inputs[step.feature.path]).pixels, layout)
    values, constants = _align_constants(xp, step, constants, values, layout, inputs)
    result = _call(xp, step, step.spec.inverse, xp.widen(values), constants, layout)
    result = result if step.position else xp.narrow(result)
    return layouts.to_pairs(xp, result, layout) if step.spec.complex_pairs else result


def measured(xp: Namespace, step: StepPlan, inputs: Inputs) -> Masked:
    """Returns what a step's totals are taken of: its input with the mask of what counts, or each image's summary."""
    if not isinstance(step.spec, Matching):
        values, mask = _counted(xp, step, inputs)
        return Masked(values, both(mask, _selected(xp, step, inputs, values) if step.spec.where else None))
    summaries, counts = step.spec.as_reference(xp, own_constants(xp, step, inputs)["own"]), None
    if step.spec.where:
        counts = xp.reshape(_selected(xp, step, inputs, Masked.of(inputs[step.feature.source]).pixels), [-1, 1])
    if step.whole in inputs:
        counts = both(counts, xp.reshape(_required_input(step, (FIRST_PATCH,), inputs), [-1, 1]) > 0)
    return Masked(summaries, counts)


def _counted(xp: Namespace, step: StepPlan, inputs: Inputs) -> Masked:
    """Returns a step's input, with the mask of the values that count."""
    layout = step.feature.source_layout
    pixels, attached_mask = Masked.of(_required_input(step, step.feature.source, inputs))
    named_mask = None if step.mask is None else Masked.of(_required_input(step, step.mask, inputs)).pixels
    values = _step_input(xp, step, pixels, layout)
    layouts.check_rank(step.name, values.shape, layout)
    return Masked(values, _combine_masks(xp, step, [attached_mask, named_mask], values, layout))


def _selected(xp: Namespace, step: StepPlan, inputs: Inputs, values: Any) -> Any:
    """Returns a mask that keeps the images which `where` picks."""
    rank = len(step.feature.source_layout)
    batch_sides = xp.sides(values)[: len(values.shape) - rank]
    matches = (
        _group_rows(xp, list(names), _required_input(step, path, inputs), batch_sides) < len(names)
        for path, names in zip(step.feature.where, (step.spec.where or {}).values(), strict=True)
    )
    return xp.reshape(functools.reduce(operator.and_, matches), [*batch_sides, *[1] * rank])


def clipped(xp: Namespace, step: StepPlan, inputs: Inputs, bounds: Constants | GroupTable) -> Masked:
    """Returns what a second pass measures: the clipped values in float64, with the mask of those that count."""
    values, mask = measured(xp, step, inputs)
    values, bounds = _align_constants(xp, step, bounds, values, step.feature.source_layout, inputs)
    result = clip(xp, xp.widen(values), bounds["low"], bounds["high"])
    return Masked(result, both(mask, is_valid(xp, values, step.nodata)))


def _required_input(step: StepPlan, path: Path, inputs: Inputs) -> Any:
    """Returns the input at `path`, and raises if the caller left it out."""
    if inputs.get(path) is None:
        raise ImagenormError(f"{step.name}: its statistics need {name_of(path)!r}, which is missing. Pass it too.")
    return inputs[path]


def is_valid(xp: Namespace, values: Any, nodata: float | None) -> Any:
    """Returns a mask of the values that are finite and not `nodata`, or None if the dtype allows no others."""
    is_whole = values.dtype.name.startswith(("bool", "int", "uint"))
    marker = None if nodata is None else typed_nodata(nodata, values.dtype.name)
    return both(None if is_whole else xp.isfinite(values), None if marker is None else values != marker)


def _apply_step(
    xp: Namespace, step: StepPlan, inputs: Inputs, path: Path, layout: str, constants: Constants | GroupTable
) -> Any:
    """Runs one step on the pixels at `path`. Missing ones become NaN or, after the last step, `fill`."""
    spec, (pixels, mask) = step.spec, Masked.of(inputs[path])
    values, constants = _align_constants(xp, step, constants, _step_input(xp, step, pixels, layout), layout, inputs)
    present, axis, fill = None, layouts.channel_axis(layout), step.feature.spec.fill
    if isinstance(inputs[path], Incomplete):
        present, mask = _combine_masks(xp, step, [mask], values, layout), None
    if step.is_last and spec.takes_float32 and values.dtype.name in EXACT_IN_FLOAT32:
        # Selecting takes three times as long as this arithmetic, so it is done once, and only if needed.
        result = spec.apply(xp, xp.cast(values, "float32"), constants, axis)
        if present is not None or step.nodata is not None:
            valid = both(present, is_valid(xp, values, step.nodata))
            return result if valid is None else xp.where(valid, result, fill)
        return _fill_gaps(xp, result, fill) if "float" in values.dtype.name else result
    valid, values = both(present, is_valid(xp, values, step.nodata)), xp.widen(values)
    if valid is not None:
        values = xp.where(valid, values, complex(math.nan, math.nan) if is_complex(values) else math.nan)
    if spec.clip:
        values = clip(xp, values, constants["low"], constants["high"])
    result = _call(xp, step, spec.apply, values, constants, layout)
    result = _fill_gaps(xp, xp.narrow(result), fill) if step.is_last else result
    result = layouts.to_pairs(xp, result, layout) if spec.complex_pairs else result
    return result if step.is_last else Masked(result, mask)


def _call(
    xp: Namespace, step: StepPlan, arithmetic: Callable[..., Any], values: Any, constants: Constants, layout: str
) -> Any:
    """Calls a step's `apply` or `inverse`, on values in the form that its kind takes."""
    axis = layouts.channel_axis(layout)
    with named(step.name):
        if not isinstance(step.spec, Matching):
            return arithmetic(xp, values, constants, axis)
        result = arithmetic(xp, _by_image(xp, values, layout), constants, -1)
    moved = values if axis is None else xp.moveaxis(values, axis, -1)
    result = xp.reshape(result, xp.sides(moved))
    return xp.ensure_shape(result if axis is None else xp.moveaxis(result, -1, axis), list(values.shape))


def _by_image(xp: Namespace, values: Any, layout: str) -> Any:
    """Reshapes values to [images, pixels, channels]."""
    axis = layouts.channel_axis(layout)
    sides = xp.sides(moved := values[..., None] if axis is None else xp.moveaxis(values, axis, -1))
    batch_rank = len(values.shape) - len(layout)
    return xp.reshape(moved, [math.prod(sides[:batch_rank]), math.prod(sides[batch_rank:-1]), sides[-1]])


def _summaries(xp: Namespace, step: StepPlan, counted: Masked) -> Any:
    assert isinstance(step.spec, Matching)
    (values, mask), layout = counted, step.feature.source_layout
    valid = both(mask, is_valid(xp, values, step.nodata))
    valid = xp.broadcast_to(True if valid is None else valid, xp.sides(values))
    with named(step.name):
        return step.spec.summarize(xp, _by_image(xp, xp.widen(values), layout), _by_image(xp, valid, layout))


def _fill_gaps(xp: Namespace, values: Any, fill: float) -> Any:
    """Replaces the values that are not finite. A finite sum shows quickly that there is none."""
    return xp.cond(xp.isfinite(xp.sum(values)), lambda: values, lambda: xp.where(xp.isfinite(values), values, fill))


def _step_input(xp: Namespace, step: StepPlan, pixels: Any, layout: str) -> Any:
    """Returns the values that a step works on: the pixels, with channel pairs joined if they are complex."""
    values = layouts.join_pairs(xp, step.name, pixels, layout) if step.spec.complex_pairs else pixels
    if is_complex(values):
        step.spec.check_complex(step.name)
    return values


def own_constants(xp: Namespace, step: StepPlan, inputs: Inputs) -> Constants:
    """Fits a step to each image or to this batch, and shapes the constants to broadcast against the values."""
    spec, layout = step.spec, step.feature.source_layout
    carried = inputs.get(step.whole) if step.whole else None
    if carried is None:
        values, mask = _counted(xp, step, inputs)
    else:
        carried = xp.reshape(xp.widen(carried), [-1, carried.shape[-1]])
        values = _step_input(xp, step, Masked.of(_required_input(step, step.feature.source, inputs)).pixels, layout)
    if step.whole and is_complex(values):
        raise ImagenormError(f"{step.name}: patches cannot carry complex statistics. Put `magnitude` before this step.")
    if isinstance(spec, Matching):
        return {"own": _summaries(xp, step, Masked(values, mask)) if carried is None else carried}
    sides, batch_rank = xp.sides(values), len(values.shape) - len(layout)
    if spec.per == "pixel" and not batch_rank:
        raise ImagenormError(
            f'{step.name}: over="batch" per pixel needs a batch, but got shape {values.shape}. Batch first.'
        )
    images = list(range(batch_rank)) if spec.over == "image" else []
    cells = [
        batch_rank + i for i, axis in enumerate(layout) if spec.per == "pixel" or (spec.per, axis) == ("channel", "C")
    ]
    pooled = [axis for axis in range(len(sides)) if axis not in images + cells]

    def as_rows(array: Any) -> Any:
        shape = [math.prod(sides[axis] for axis in axes) for axes in (images, cells, pooled)]
        return xp.reshape(xp.transpose(xp.broadcast_to(array, sides), images + cells + pooled), shape)

    def spread_out(constant: Any) -> Any:
        if len(constant.shape) > 2:  # It has axes of its own, as a matrix does.
            return xp.reshape(constant, [*(sides[axis] for axis in images), *xp.sides(constant)[1:]])
        return xp.reshape(constant, [1 if axis in pooled else side for axis, side in enumerate(sides)])

    if carried is None:
        valid = both(mask, is_valid(xp, values, step.nodata))
        rows = RowTotals(xp, xp.widen(as_rows(values)), as_rows(True if valid is None else valid))
        constants = totals.fit(xp, spec, rows)
    else:
        constants = _unpack(xp, step, carried, math.prod(sides[axis] for axis in cells))
    return {name: spread_out(constant) for name, constant in constants.items()}


def _unpack(xp: Namespace, step: StepPlan, carried: Any, cells: int) -> Constants:
    """Cuts the rows of numbers that patches carry into a step's constants, each with a first axis for the patches."""
    examples = totals.fit(NUMPY, step.spec, totals.BlankTotals((cells,), "float64"))
    ends = list(itertools.accumulate(example.size for example in examples.values()))
    if carried.shape[-1] != ends[-1]:
        raise ImagenormError(
            f"{step.name}: {name_of(step.whole or ())} should hold {ends[-1]} numbers ({', '.join(examples)}), but "
            f"holds {carried.shape[-1]}. Take them with the same options, from an image with the same channels."
        )
    return {
        name: xp.reshape(carried[:, end - example.size : end], [-1, *example.shape])
        for (name, example), end in zip(examples.items(), ends, strict=True)
    }


def _align_constants(
    xp: Namespace, step: StepPlan, constants: Constants | GroupTable, values: Any, layout: str, inputs: Inputs
) -> tuple[Any, Constants]:
    """Checks that values fit a step's constants, and returns both so that they broadcast against each other."""
    batch_sides = []
    if isinstance(constants, GroupTable):
        layouts.check_rank(step.name, values.shape, layout)
        batch_sides = xp.sides(values)[: len(values.shape) - len(layout)]
        rows = _group_rows(xp, constants.names, _required_input(step, step.by or (), inputs), batch_sides)
        constants = {name: xp.take(column, rows, axis=0) for name, column in constants.rows.items()}
    if not constants or isinstance(step.spec, Matching):
        return values, constants
    if any(map(is_complex, constants.values())) and not is_complex(values):
        raise ImagenormError(
            f"{step.name}: was fitted on complex values, but got {values.dtype.name}. Pass complex ones."
        )
    if step.spec.over != "dataset":
        _check_borrowed(step, values, constants)
        return values, constants
    fitted_shape = min((constant.shape for constant in constants.values()), key=len)
    cells, axis = tuple(fitted_shape[len(batch_sides) :]), layouts.channel_axis(layout)
    if step.spec.per == "channel" and cells:
        cells = () if axis is None else (*cells, *[None] * (-axis - 1))
    expected = [*[None] * (len(values.shape) - len(cells)), *cells]
    if not _is_compatible(expected, values.shape):
        fitted_on = f"images of shape {cells}" if step.spec.per == "pixel" else f"{cells[0]} channels"
        raise ImagenormError(
            f'{step.name}: was fitted on {fitted_on} (layout "{layout}"), but got shape {values.shape}. '
            "Bring the data to that form, or fit again on it."
        )
    shape = [*batch_sides, *[1] * (len(layout) - len(cells) if batch_sides else 0), *(side or 1 for side in cells)]

    def reshape(constant: Any) -> Any:
        if len(constant.shape) > len(fitted_shape):
            return constant
        return (np if isinstance(constant, np.ndarray) else xp).reshape(constant, shape)

    # Without the check in the graph, a lone channel would broadcast.
    return xp.ensure_shape(values, expected), {name: reshape(constant) for name, constant in constants.items()}


def _group_rows(xp: Namespace, names: Any, keys: Any, batch_sides: list[Any]) -> Any:
    """Returns each image's row in a table of groups, by stock operations and with no lookup table to initialize."""
    keys = xp.reshape(keys, [-1, 1])
    matches = xp.concatenate([keys == names, keys == keys], axis=1)  # Every key matches the last row.
    rows = xp.argmax(xp.cast(matches, "int32"), axis=1)
    return xp.reshape(xp.repeat(rows, math.prod(batch_sides) // xp.maximum(xp.sides(rows)[0], 1)), batch_sides)


def _check_borrowed(step: StepPlan, values: Any, constants: Constants) -> None:
    """Raises if the constants of another feature's image or batch do not broadcast against these values."""
    shape = next(iter(constants.values())).shape
    if step.feature.source != step.feature.path and not _is_compatible(
        [None if side == 1 else side for side in shape], values.shape
    ):
        raise ImagenormError(
            f"{step.name}: statistics of shape {shape} from {name_of(step.feature.source)!r} do not fit shape "
            f'{values.shape}. Give both the same channels and layout, or use per="global".'
        )


def _is_compatible(expected: layouts.StaticShape, shape: layouts.StaticShape) -> bool:
    pairs = zip(expected, shape, strict=False)
    return len(expected) == len(shape) and all(None in pair or pair[0] == pair[1] for pair in pairs)


def _combine_masks(xp: Namespace, step: StepPlan, masks: list[Any], values: Any, layout: str) -> Any:
    """Returns the mask of the values that all `masks` keep, or None if there is no mask."""
    boolean_masks = [xp.cast(mask, "bool") for mask in masks if mask is not None]
    if step.follows_new_channels:  # A pixel then counts only if all its first channels did.
        axis, rank = layouts.channel_axis(layout), len(values.shape)
        boolean_masks = [xp.all(x, axis=axis, keepdims=True) if len(x.shape) == rank else x for x in boolean_masks]
    return layouts.counted(step.name, boolean_masks, values.shape, layout, complex_pairs=step.spec.complex_pairs)
