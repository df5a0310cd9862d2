"""`normalize`, for use inside a `preprocessing_fn`."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from imagenorm.core import structure
from imagenorm.core.masked import Masked
from imagenorm.errors import ImagenormError
from imagenorm.fitting import applying
from imagenorm.fitting.applying import GroupTable, Inputs
from imagenorm.fitting.fitted import FittedStep
from imagenorm.fitting.plan import FeaturePlan, Leaf, StepPlan, plan
from imagenorm.graph import apply, tracing
from imagenorm.graph.decode import with_its_mask
from imagenorm.pixels.namespace_graph import TENSORFLOW
from imagenorm.steps.chain import parse, refuse_if_unservable
from imagenorm.steps.normalize import Normalize
from imagenorm.steps.protocol import Constants
from imagenorm.transform.analyzer import analyze


class _Analysis(NamedTuple):
    constants: Constants | GroupTable
    output: tf.Tensor | None = None  # Of the first pass.
    keys: tuple[str, ...] = ()  # Of the analyzers of its passes.


class NormalizeCall(NamedTuple):
    feature: FeaturePlan
    is_named: bool  # Whether the caller named it. Otherwise `trace` chooses a name.
    pixels: Any
    result: Any
    passes: list[tuple[str, ...]]  # For each of its measured steps, the keys of its analyzers.


def normalize(
    x: Any, spec: Any = None, *, mask: Any = None, name: str | None = None
) -> tf.Tensor | dict[str, tf.Tensor]:
    """Normalizes a batch with statistics of the whole data set, which become constants of the transform graph.

    Args:
        x: A tensor, or a dict of tensors. Pixels that come straight from `decode` bring their mask.
        spec: A `Normalize` or a `Chain`. For a dict, a dict of them, whose `like`, `mask` and `by` name keys of `x`.
        mask: For a tensor, where its pixels count.
        name: For a tensor, the name under which its statistics are stored.

    Returns:
        The normalized tensor, or the dict with the named tensors normalized.

    Raises:
        ImagenormError: Outside a `preprocessing_fn`, or if the options do not fit the tensors or cannot be served.

    Example:
        >>> def preprocessing_fn(inputs):
        ...     pixels = imagenorm.decode(inputs["image"], Image(size=224))
        ...     return {"image": imagenorm.transform.normalize(pixels), "label": inputs["label"]}
    """
    if tf.executing_eagerly():
        raise ImagenormError("transform.normalize works only inside a preprocessing_fn. Elsewhere, use imagenorm.fit.")
    spec = Normalize() if spec is None else spec
    if not (tf.is_tensor(x) or isinstance(x, Masked)):
        return normalize_all(x, spec)
    key, tensors = name or "image", {}
    if mask is not None:
        tensors, spec = {f"{key} mask": mask}, parse(spec).replace(mask=f"{key} mask")
    return normalize_all({key: x, **tensors}, {key: spec}, is_named=name is not None)[key]


def normalize_all(element: Any, specs: Any, *, is_named: bool = True, in_patches: bool = False) -> Any:
    """Returns the element with each planned feature normalized, and records each for `trace`."""
    leaves = structure.flatten(element)
    tensors = {path: with_its_mask(tensor) for path, tensor in leaves.items()}
    results, analyses = {}, dict[Any, _Analysis]()

    def analysis_of(step: StepPlan, inputs: Inputs) -> _Analysis:
        if _analyzer_key(step) not in analyses:
            analyses[_analyzer_key(step)] = _analyze(step, inputs)
        return analyses[_analyzer_key(step)]

    def constants_of(step: StepPlan, inputs: Inputs) -> Constants | GroupTable:
        if step.position == 0:
            analysis_of(step.feature.input_step, inputs)
        return analysis_of(step, inputs).constants

    for feature in plan(specs, {path: Leaf.of(tensor) for path, tensor in tensors.items()}):
        feature = feature.for_patches() if in_patches else feature
        refuse_if_unservable(feature.name, feature.spec)
        _refuse_a_lost_mask(feature, tensors[feature.source])
        result, _ = apply.apply_steps(feature, tensors, constants_of)
        if feature.input_step != feature.steps[0]:
            # tf.Transform runs no analyzer that nothing depends on, and the input's statistics are to be stored.
            with tf.control_dependencies([analyses[_analyzer_key(feature.input_step)].output]):
                result = tf.identity(result)
        results[feature.path], pixels = result, Masked.of(tensors[feature.path]).pixels
        passes = [analyses[_analyzer_key(step)].keys for step in feature.measured_steps]
        tracing.record(NormalizeCall(feature, is_named, pixels, result, passes))
    return structure.rebuild(element, leaves | results)


def _analyzer_key(step: StepPlan) -> Any:
    """Returns what tells steps apart. A feature with `like` and no other option shares its source's analyzers."""
    feature = step.feature
    options = feature.spec.replace(like=None, layout=feature.source_layout)
    steps = tuple((type(part), repr(part.model_dump())) for part in options.steps)
    return feature.source, step.position, step == feature.input_step, steps


def _refuse_a_lost_mask(feature: FeaturePlan, pixels: Any) -> None:
    if feature.masked or feature.mask:
        return
    if any(isinstance(with_its_mask(op.outputs[0]), Masked) for op in tracing.ancestors(pixels) if op.outputs):
        raise ImagenormError(
            f"{feature.name}: its pixels were changed after decode, which loses their mask, so padded, transparent or "
            "missing pixels would count. Get it with return_mask=True, change it alike, and pass it as `mask`."
        )


def _analyze(step: StepPlan, inputs: Inputs) -> _Analysis:
    """Runs a step's first pass and any second passes."""
    if not step.is_measured:
        return _Analysis(FittedStep.of(step, ()).constants)
    values = applying.measured(TENSORFLOW, step, inputs)
    groups = None if step.by is None else inputs[step.by]
    first, output, key = analyze(step, step.first_pass(), values, groups)
    second_passes = step.second_passes(values.pixels.dtype.as_numpy_dtype)
    if not second_passes:
        return _Analysis(first, output, (key,))
    bounds = {name: column[-1] for name, column in first.rows.items()} if isinstance(first, GroupTable) else first
    unclipped = dataclasses.replace(step, spec=step.spec.replace(clip=None))
    ungrouped = dataclasses.replace(step, spec=step.spec.replace(clip=None, by=None))
    pooled, _, pooled_key = analyze(
        ungrouped, second_passes[0], applying.clipped(TENSORFLOW, step, inputs, bounds), groups=None
    )
    assert not isinstance(pooled, GroupTable)
    if not isinstance(first, GroupTable):
        return _Analysis({**first, **pooled}, output, (key, pooled_key))
    by_group, _, groups_key = analyze(
        unclipped, second_passes[1], applying.clipped(TENSORFLOW, step, inputs, first), groups
    )
    assert isinstance(by_group, GroupTable)
    rows = {name: tf.concat([by_group.rows[name][:-1], last[None]], 0) for name, last in pooled.items()}
    return _Analysis(GroupTable(first.names, {**first.rows, **rows}), output, (key, pooled_key, groups_key))
