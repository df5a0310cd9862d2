"""`Fitted`: a planned feature with the constants that its statistics give each step, and their stored form."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imagenorm.core import storage
from imagenorm.core.accumulator import named
from imagenorm.core.namespace import NUMPY
from imagenorm.core.statistics import Statistics
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.fitting import totals
from imagenorm.fitting.applying import GroupTable
from imagenorm.fitting.plan import FeaturePlan, StepPlan
from imagenorm.fitting.units import Units, mismatch, white_level
from imagenorm.steps import chain
from imagenorm.steps.normalize import Normalize
from imagenorm.steps.protocol import Constants

SMALLEST_GROUP = 5  # In images. The mean image of a smaller group would reveal its images to a client.

Passes = Mapping[StepPlan, Sequence[Statistics]]  # For each step, its first pass and then its second passes.


@dataclasses.dataclass(frozen=True)
class FittedStep:
    """A step's constants, and the statistics that it was fitted on or, for a first step, those of the feature.

    It has no constants when they come from each image or batch, and no statistics when it saw no data.
    """

    plan: StepPlan
    constants: Constants = dataclasses.field(default_factory=dict)
    statistics: Statistics | None = None
    groups: Mapping[str, Constants] = dataclasses.field(default_factory=dict)
    fallbacks: tuple[str, ...] = ()  # Each place where the data gave the step nothing to fit. They are not stored.

    @classmethod
    def of(cls, plan: StepPlan, passes: Sequence[Statistics]) -> "FittedStep":
        """Fits a step to the statistics of its passes. Until its second passes run, only the clip bounds hold."""
        spec, first = plan.spec, next(iter(passes), None)
        if first is None:
            with named(plan.name):
                return cls(plan, {} if spec.needs else spec.given_constants(plan.feature.source_layout))
        _check_selection(plan, first)
        first = _without_small_groups(first, by_count=bool(spec.where))

        def fit(statistics: Statistics, second_pass: Statistics | None) -> Constants:
            with named(plan.name):
                return totals.fit(NUMPY, spec, totals.DatasetTotals(statistics, second_pass))

        clipped = list(passes[1:]) or [first] * len(plan.second_passes(first.dtype))
        groups = {
            name: fit(group, clipped[-1].groups[name] if clipped else None) for name, group in first.groups.items()
        }
        constants = fit(first, clipped[0] if clipped else None)
        return cls(plan, constants, first.without_samples(), groups, tuple(_fallbacks(plan, constants, first)))

    @property
    def applied(self) -> Constants | GroupTable:
        """The constants to apply: the step's own or, with `by`, a table of them for the groups."""
        if self.plan.by is None:
            return self.constants
        rows = [*self.groups.values(), self.constants]
        return GroupTable(list(self.groups), {name: np.stack([row[name] for row in rows]) for name in self.constants})

    def encode(self, arrays: storage.Arrays) -> dict[str, Any]:
        entry = {"parameters": _encode_constants(self.constants, arrays)} if self.constants else {}
        if self.groups:
            entry["groups"] = {name: _encode_constants(group, arrays) for name, group in self.groups.items()}
        if self.statistics is not None:
            entry["statistics"] = storage.encode(self.statistics, arrays)
        return entry

    @classmethod
    def decode(cls, plan: StepPlan, entry: Mapping[str, Any], arrays: storage.Arrays) -> "FittedStep":
        has_constants = plan.spec.is_fitted and plan.spec.over == "dataset"
        return cls(
            plan,
            _decode_constants(entry["parameters"], arrays) if has_constants else {},
            storage.decode(entry["statistics"], arrays) if "statistics" in entry else None,
            {name: _decode_constants(group, arrays) for name, group in entry.get("groups", {}).items()},
        )


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A planned feature with its fitted steps."""

    feature: FeaturePlan
    steps: tuple[FittedStep, ...]
    units: Units | None = None  # Kept also where the statistics are not, as in a Keras layer.

    @classmethod
    def of(cls, feature: FeaturePlan, passes: Passes) -> "Fitted":
        measured = next(iter(passes.get(feature.input_step, ())), None)
        unfitted = cls(feature, (), Units.of(measured))
        if measured:  # A given mean and std, or a stain's white, may be in other units than the data.
            unfitted.check_units(measured.dtype)
        first, *others = (FittedStep.of(step, passes.get(step, ())) for step in feature.steps)
        if feature.input_step != first.plan:
            first = dataclasses.replace(first, statistics=measured)
        return dataclasses.replace(unfitted, steps=(first, *others))

    @classmethod
    def zscore(cls, name: str, statistics: Statistics, nodata: float | None = None) -> "Fitted":
        """Fits the default normalization to whatever these statistics measured."""
        feature = FeaturePlan.lone((name,), Normalize().replace(per=statistics.per, nodata=nodata), statistics.layout)
        return cls.of(feature, {feature.steps[0]: [statistics]})

    @property
    def statistics(self) -> Statistics | None:
        """The statistics of the feature before any step."""
        return self.steps[0].statistics

    @property
    def offset_and_scale(self) -> tuple[Any, Any] | None:
        """The constants of a lone `Normalize` that was fitted over the data set, pooled over any groups."""
        constants = self.steps[0].constants if isinstance(self.feature.spec, Normalize) else None
        return (constants["offset"], constants["scale"]) if constants else None

    @property
    def is_fixed(self) -> bool:
        """Whether all its constants are known, and none comes from each image or batch."""
        return not any(step.is_adaptive for step in self.feature.spec.steps)

    @property
    def group_names(self) -> list[str]:
        """The groups that have constants of their own in every step with `by`."""
        return sorted(set.intersection(*(set(step.groups) for step in self.steps if step.plan.by)))

    def constants_of(self, step: StepPlan, inputs: Any = None) -> Constants | GroupTable:
        """Returns the constants to apply in a step. It takes `inputs` only to suit `applying.run`."""
        return self.steps[step.position].applied

    def without_statistics(self) -> "Fitted":
        return dataclasses.replace(self, steps=tuple(dataclasses.replace(step, statistics=None) for step in self.steps))

    def check_units(self, dtype: str) -> None:
        """Raises if pixels of this type, as files store them, cannot be in the units that were fitted."""
        uses_own_statistics = self.feature.source == self.feature.path
        if uses_own_statistics and (self.units or white_level(dtype) > 1):
            with named(self.feature.name):
                self.feature.spec.steps[0].check_range(dtype, self.units.high if self.units else white_level(dtype))
        if uses_own_statistics and (reason := mismatch(self.feature.spec.steps[0], self.units, dtype)):
            raise ImagenormError(
                f"{self.feature.name}: {reason}, but gets {dtype} pixels, from 0 to {white_level(dtype)}. "
                f"The units differ. Fit on the {dtype} pixels themselves, or give a mean and a std in their units."
            )

    def check_private(self) -> None:
        """Raises if a constant would show a client the images of a small group, as in a file of an early release."""
        if self.statistics and (small := _small_groups(self.statistics)):
            raise ImagenormError(
                f"{self.feature.name}: the group {small[0]!r} has fewer than {SMALLEST_GROUP} images, which its mean "
                "image would show to a client. Fit again, which gives such groups the pooled statistics."
            )

    def warn_of_fallbacks(self) -> None:
        for step in self.steps:
            for text in step.fallbacks:
                warnings.warn(f"{step.plan.name}: {text}", ImagenormWarning, stacklevel=3)

    def encode(self, arrays: storage.Arrays) -> dict[str, Any]:
        entry = {**vars(self.feature), "spec": self.feature.spec.given(with_sources=False)}
        entry = {key: value for key, value in entry.items() if value or key not in ("where", "in_patches")}
        steps = [step.encode(arrays) for step in self.steps]
        entry |= steps[0] if isinstance(self.feature.spec, Normalize) else {"steps": steps}
        return entry | ({"units": self.units._asdict()} if self.units and not self.statistics else {})

    @classmethod
    def decode(cls, entry: Mapping[str, Any], arrays: storage.Arrays) -> "Fitted":
        mask, by = (None if path is None else tuple(path) for path in (entry["mask"], entry.get("by")))
        feature = FeaturePlan(
            path=tuple(entry["path"]),
            spec=chain.parse(entry["spec"]),
            layout=entry["layout"],
            source=tuple(entry["source"]),
            mask=mask,
            source_layout=entry["source_layout"],
            by=by,
            masked=bool(entry.get("masked")),
            where=tuple(map(tuple, entry.get("where", ()))),
            in_patches=bool(entry.get("in_patches")),
        )
        entries = zip(feature.steps, entry.get("steps", [entry]), strict=True)
        steps = tuple(FittedStep.decode(plan, stored, arrays) for plan, stored in entries)
        return cls(feature, steps, Units(**entry["units"]) if "units" in entry else Units.of(steps[0].statistics))


def _small_groups(statistics: Statistics, *, by_count: bool = False) -> list[str]:
    """Names the groups whose mean image is of too few images. `by_count` counts only those that `where` picked."""
    groups = statistics.groups if statistics.per == "pixel" else {}
    sizes = {name: group.count.max() if by_count else group.images for name, group in groups.items()}
    return [name for name, size in sizes.items() if size < SMALLEST_GROUP]


def _without_small_groups(statistics: Statistics, *, by_count: bool) -> Statistics:
    small = _small_groups(statistics, by_count=by_count)
    return dataclasses.replace(statistics, groups={k: v for k, v in statistics.groups.items() if k not in small})


def _check_selection(plan: StepPlan, statistics: Statistics) -> None:
    """Raises if `where` picked nothing to fit on, in all or in one group."""
    if not plan.spec.where:
        return
    wanted = " and ".join(f"{key} is {' or '.join(map(repr, names))}" for key, names in plan.spec.where.items())
    if statistics.empty.all():
        raise ImagenormError(f"{plan.name}: there is no image to fit on where {wanted}. Check the spelling and case.")
    if lacking := [name for name, group in statistics.groups.items() if group.empty.all()]:
        raise ImagenormError(
            f"{plan.name}: {plan.spec.by} {', '.join(map(repr, lacking[:5]))} has no image to fit on where {wanted}. "
            "Give each group some in the training split, or leave that group out."
        )


def _fallbacks(plan: StepPlan, constants: Constants, statistics: Statistics) -> list[str]:
    """Describes each place where the data gave a step nothing to fit."""
    spec, feature = plan.spec, plan.feature
    if spec.per == "pixel":  # Here, constant borders are ordinary.
        ungrouped = statistics.images - sum(group.images for group in statistics.groups.values())
        text = f"{ungrouped:,} images are in groups of fewer than {SMALLEST_GROUP}, and get the pooled statistics."
        return [text] if ungrouped and plan.by else []
    if feature.source != feature.path or not isinstance(spec, Normalize):
        return []
    problems = {
        "is constant, and keeps scale 1.": statistics.constant,
        "has no valid pixel, and keeps scale 1.": statistics.empty,
    }
    if spec.clip:
        problem = f"is made constant by clip={spec.clip}, since nearly all its pixels are equal. Widen clip."
        problems[problem] = (constants["low"] == constants["high"]) & ~statistics.constant
    elif spec.method == "robust":
        lower, upper = statistics.percentile([25, 75])
        problems["has equal quartiles, and keeps scale 1. Use another method."] = (
            lower == upper
        ) & ~statistics.constant
    channels = {problem: ", ".join(map(str, np.flatnonzero(flags))) for problem, flags in problems.items()}
    return [f"channel {listed} {problem}" for problem, listed in channels.items() if listed]


def _encode_constants(constants: Constants, arrays: storage.Arrays) -> dict[str, Any]:
    return {name: {"shape": list(np.shape(part)), "values": arrays.write(part)} for name, part in constants.items()}


def _decode_constants(entry: Mapping[str, Any], arrays: storage.Arrays) -> Constants:
    parts = {name: arrays.read(part["values"], np.float64, tuple(part["shape"])) for name, part in entry.items()}
    for name, unbounded in (("low", -np.inf), ("high", np.inf)):
        if name in parts:  # JSON has no infinity.
            parts[name] = np.where(np.isnan(parts[name]), unbounded, parts[name])
    return {name: np.asarray(part) for name, part in parts.items()}
