"""Fits features in as few passes over the data as their steps allow, all in NumPy."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imagenorm.core.masked import Masked
from imagenorm.core.namespace import NUMPY
from imagenorm.core.statistics import Statistics
from imagenorm.core.structure import Path
from imagenorm.fitting import applying
from imagenorm.fitting.applying import GroupTable
from imagenorm.fitting.fitted import Fitted, FittedStep, Passes
from imagenorm.fitting.plan import FeaturePlan, Measurement, StepPlan
from imagenorm.measure.engine import Engine, group_names, rectangular
from imagenorm.steps.protocol import Constants

Batches = Iterable[Mapping[Path, Any]]
_PART_VALUES = 1 << 18


class DuePass(NamedTuple):
    """A measurement of what a step gets from the steps before it. A second pass has the bounds to clip that to."""

    step: StepPlan
    measurement: Measurement
    before: tuple[FittedStep, ...]
    bounds: Constants | GroupTable | None = None

    @property
    def paths(self) -> list[Path]:
        feature = self.step.feature
        return [feature.source, *([] if feature.mask is None else [feature.mask]), *feature.columns]

    @property
    def is_direct(self) -> bool:
        """Whether it measures pixels as they come, so that the engine can take them unchanged."""
        return not self.before and self.bounds is None and self.step.fits_on_its_input

    @property
    def key(self) -> Any:
        """What tells the job from others. Features that measure the same stored pixels alike share a key."""
        return self.measurement if self.is_direct else (self.step, self.measurement)

    def engine(self, *, threaded: bool = True) -> Engine:
        """Returns an engine for what `prepare` gives, in which masks are joined and complex pairs are too."""
        changes: dict[str, Any] = {} if self.is_direct else {"mask": None, "complex_pairs": False}
        return Engine([dataclasses.replace(self.measurement, **changes)], threaded=threaded)

    def prepare(self, values: Mapping[Path, Any]) -> Iterator[Mapping[Path, Any]]:
        """Yields a batch, in one or more parts, as the engine is to measure it."""
        if self.is_direct:
            yield values
            return
        feature, earlier = self.step.feature, [step.plan for step in self.before]
        for whole in rectangular(values, self.paths):
            named = {path: whole[path] for path in (*self.paths, *feature.carried) if path in whole}
            named |= {path: group_names(path, whole[path]) for path in feature.columns}
            for inputs in _in_parts(named, feature):
                with np.errstate(all="ignore"):  # Non-finite values count as missing.
                    results, _ = applying.run(NUMPY, earlier, inputs, lambda at, _: self.before[at.position].applied)
                    if self.bounds is None:
                        measured = applying.measured(NUMPY, self.step, results)
                    else:
                        measured = applying.clipped(NUMPY, self.step, results, self.bounds)
                yield {**results, feature.source: measured}


def _in_parts(inputs: Mapping[Path, Any], feature: FeaturePlan) -> Iterator[Mapping[Path, Any]]:
    """Cuts a batch along its first axis, since steps hold several copies of it in float64."""
    pixels = Masked.of(inputs[feature.source]).pixels
    if pixels.size <= _PART_VALUES or pixels.ndim <= len(feature.source_layout):
        yield inputs
        return

    def cut(value: Any, rows: slice) -> Any:
        if isinstance(value, Masked):
            return type(value)(*(cut(layer, rows) for layer in value))
        return value[rows] if np.shape(value)[:1] == pixels.shape[:1] else value

    count = max(_PART_VALUES * len(pixels) // pixels.size, 1)
    for start in range(0, len(pixels), count):
        yield {path: cut(value, slice(start, start + count)) for path, value in inputs.items()}


def fit_features(
    features: Sequence[FeaturePlan], read: Callable[[list[Path]], Batches], measured: Passes, *, reused: bool = False
) -> list[Fitted]:
    """Runs the passes that are not yet `measured`, and returns the fitted features.

    `read` starts a pass over the values at some paths. `reused` says that it may overwrite the arrays that it gave.
    """
    passes: dict[StepPlan, list[Statistics]] = collections.defaultdict(list, {k: list(v) for k, v in measured.items()})
    while jobs := [job for feature in features for job in due_passes(feature, passes)]:
        distinct = {job.key: job for job in jobs}
        engines = {key: job.engine() for key, job in distinct.items()}
        for values in read(list(dict.fromkeys(path for job in jobs for path in job.paths))):
            for key, job in distinct.items():
                for part in job.prepare(values):
                    engines[key].add(part, reused=reused)
        totals = {key: engine.finish_all() for key, engine in engines.items()}
        for job in jobs:
            passes[job.step] += totals[job.key].values()
    fitted = [Fitted.of(feature, passes) for feature in features]
    for item in fitted:
        item.warn_of_fallbacks()
    return fitted


def due_passes(feature: FeaturePlan, passes: Passes) -> Iterator[DuePass]:
    """Yields the measurements that the next pass can take: those up to the first step that waits for its totals."""
    if (stand_in := feature.input_step) != feature.steps[0] and not passes.get(stand_in):
        yield DuePass(stand_in, stand_in.first_pass(), ())
    before: tuple[FittedStep, ...] = ()
    for step in feature.steps:
        done = passes.get(step, ())
        if step.is_measured and not done:
            yield DuePass(step, step.first_pass(), before)
            return
        second_passes = step.second_passes(done[0].dtype) if len(done) == 1 else []
        if step.is_last and not second_passes:
            return
        fitted = FittedStep.of(step, done)
        for measurement in second_passes:
            yield DuePass(step, measurement, before, fitted.applied if measurement.by else fitted.constants)
        if second_passes:
            return
        before += (fitted,)
