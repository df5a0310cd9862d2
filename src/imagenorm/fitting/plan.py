"""Turns options into the plan that every entry point follows: the features to normalize, and the passes to measure."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from imagenorm.core import layout as layouts
from imagenorm.core import structure
from imagenorm.core.counting import is_countable
from imagenorm.core.kernel import MeasureSettings
from imagenorm.core.masked import Masked
from imagenorm.core.structure import Path, name_of
from imagenorm.errors import ImagenormError
from imagenorm.steps.chain import Chain, for_measuring, parse
from imagenorm.steps.matching import Matching
from imagenorm.steps.normalize import Normalize
from imagenorm.steps.protocol import Needs, Step

FIRST_PATCH = "is_first_patch"  # Marks one patch of each image, so that a fit counts the image once.
_TARGET_NAME = re.compile(r"(?<![a-z])(mask|label|seg|segmentation|annotation)s?(?![a-z])")


@dataclasses.dataclass(frozen=True)
class Leaf:
    """A feature's shape and dtype and whether it has a mask, which are known before it is read."""

    shape: tuple[int | None, ...] | None
    dtype: str  # "string" for text.
    masked: bool = False
    layout: str | None = None  # Its trailing axes, if the data shows them.

    @classmethod
    def of(cls, value: Any) -> "Leaf":
        """Describes an array, a tensor or a tensor spec, with or without a mask."""
        if isinstance(value, Masked):
            return dataclasses.replace(cls.of(value.pixels), masked=value.mask is not None)
        is_text = getattr(value.dtype, "kind", None) in ("O", "S", "U")
        shape = None if getattr(value.shape, "rank", 0) is None else tuple(value.shape)
        return cls(shape, "string" if is_text else value.dtype.name)

    @property
    def is_numeric(self) -> bool:
        return self.dtype.startswith(("bool", "int", "uint", "float", "bfloat", "complex"))

    @property
    def is_whole(self) -> bool:
        return self.dtype.startswith(("bool", "int", "uint"))


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One set of statistics for the engine to keep. A feature with `like` shares the named feature's measurement."""

    source: Path
    settings: MeasureSettings
    mask: Path | None = None
    by: Path | None = None
    complex_pairs: bool = False

    @property
    def name(self) -> str:
        return name_of(self.source)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.source, self.mask, self.by) if path is not None]


@dataclasses.dataclass(frozen=True)
class FeaturePlan:
    """How one feature is normalized: its options, its layout, and the features that its statistics come from."""

    path: Path
    spec: Normalize | Chain
    layout: str
    source: Path  # The feature that is measured: this one, or the one that `like` names.
    mask: Path | None  # The separate feature that the option `mask` names.
    source_layout: str
    by: Path | None = None  # The feature that holds each image's group.
    masked: bool = False  # Whether the source's pixels come as a `Masked`, with a mask attached.
    where: tuple[Path, ...] = ()  # The feature for each key of the option `where`.
    in_patches: bool = False  # Whether it may come as patches, which bring their whole image's statistics.

    @classmethod
    def lone(cls, path: Path, spec: Normalize, layout: str) -> "FeaturePlan":
        """Plans a feature that needs no other."""
        return cls(path, spec, layout, source=path, mask=None, source_layout=layout)

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def steps(self) -> list["StepPlan"]:
        return [StepPlan(self, position, spec) for position, spec in enumerate(self.spec.steps)]

    @property
    def input_step(self) -> "StepPlan":
        """The step whose first pass measures the feature as it comes, for reports and to check units.

        That is the first step or, if it is fitted on nothing or on something else, a stand-in that is never applied.
        """
        first, spec = self.steps[0], self.spec
        is_alike = (first.spec.mask, first.spec.by) == (spec.mask, spec.by)
        if first.spec.over != "dataset" or (first.spec.needs and first.fits_on_its_input and is_alike):
            return first
        return StepPlan(self, 0, for_measuring(spec))

    @property
    def measured_steps(self) -> list["StepPlan"]:
        """The steps that have passes over the data set, `input_step` first."""
        return [step for step in dict.fromkeys([self.input_step, *self.steps]) if step.is_measured]

    @property
    def columns(self) -> list[Path]:
        """The features that `by` and `where` name, which are read as text."""
        return list(dict.fromkeys([*([self.by] if self.by else []), *self.where]))

    @property
    def carried(self) -> list[Path]:
        """The features that a patch brings for the steps that adapt to each image."""
        wholes = [step.whole for step in self.steps if step.whole]
        return [*wholes, (FIRST_PATCH,)] if wholes else []

    def for_patches(self) -> "FeaturePlan":
        """Returns the plan for patches of the images. It is the same unless a step adapts to each image."""
        return dataclasses.replace(self, in_patches=any(step.is_adaptive for step in self.spec.steps))

    def check_inverse(self) -> None:
        for step in (step for step in self.steps if step.spec.loses):
            raise ImagenormError(
                f"{step.name}: {step.spec!r} has no inverse, since it drops {step.spec.loses}. Leave it out for a "
                "feature that must come back in its own units, as a predicted image does."
            )


@dataclasses.dataclass(frozen=True)
class StepPlan:
    """One step of a feature's normalization, and the passes over the step's input that fit it."""

    feature: FeaturePlan
    position: int
    spec: Step

    @property
    def name(self) -> str:
        is_alone = len(self.feature.spec.steps) == 1
        return self.feature.name if is_alone else f"{self.feature.name}, step {self.position + 1}"

    @property
    def is_last(self) -> bool:
        return self.position == len(self.feature.spec.steps) - 1

    @property
    def mask(self) -> Path | None:
        return None if self.spec.mask is None else self.feature.mask

    @property
    def by(self) -> Path | None:
        return None if self.spec.by is None else self.feature.by

    @property
    def whole(self) -> Path | None:
        """The feature that holds the constants which this step takes from each whole image, beside its patches."""
        if not (self.feature.in_patches and self.spec.is_adaptive):
            return None
        earlier = sum(step.is_adaptive for step in self.feature.spec.steps[: self.position])
        return (f"whole_{self.feature.source[-1]}_statistics" + (f"_{earlier + 1}" if earlier else ""),)

    @property
    def nodata(self) -> float | None:
        """The value that marks missing pixels in the step's input. After the first step, they are NaN."""
        return None if self.position else self.feature.spec.nodata

    @property
    def is_measured(self) -> bool:
        """Whether the step is fitted on totals of the data set."""
        return self.spec.over == "dataset" and bool(self.spec.needs)

    @property
    def fits_on_its_input(self) -> bool:
        """Whether those totals are of all that the step gets, and not of some images or of a summary of each."""
        return not (self.spec.where or isinstance(self.spec, Matching))

    @property
    def follows_new_channels(self) -> bool:
        return any(step.changes_channels for step in self.feature.spec.steps[: self.position])

    def first_pass(self, percentiles: bool | None = None) -> Measurement:
        """Returns the first measurement. That of a feature's input keeps percentiles by default, except per pixel."""
        spec, layout = self.spec, self.feature.source_layout
        if isinstance(spec, Matching):  # A row of numbers for each image.
            return Measurement(self.feature.source, MeasureSettings("C", "channel", percentiles=False))
        if percentiles is None:
            percentiles = spec.needs_percentiles or (not self.position and (spec.per != "pixel" or not layout))
        settings = MeasureSettings(
            layout,
            spec.per,
            nodata=self.nodata,
            percentiles=percentiles,
            covariance=spec.mixes_channels,
            max_bytes=spec.max_accumulator_bytes,
        )
        return Measurement(self.feature.source, settings, mask=self.mask, by=self.by, complex_pairs=spec.complex_pairs)

    def second_passes(self, dtype: Any) -> list[Measurement]:
        """Returns the measurements of clipped values that are needed where a histogram cannot give their moments.

        The first is clipped at the pooled bounds. With `by`, a second is clipped at each group's bounds.
        """
        spec, first = self.spec, self.first_pass()
        has_exact_histogram = is_countable(np.dtype(dtype)) and not spec.complex_pairs and spec.per != "pixel"
        needs_clipped_moments = spec.clip and spec.fit_on == "clipped" and Needs.MOMENTS in spec.needs
        if not needs_clipped_moments or (has_exact_histogram and not spec.mixes_channels):
            return []
        settings = dataclasses.replace(first.settings, percentiles=False, nodata=None)
        return [Measurement(first.source, settings, by=by) for by in dict.fromkeys([None, self.by])]


def plan(specs: Any, leaves: Mapping[Path, Leaf], *, root: Path = ()) -> list[FeaturePlan]:
    """Plans each feature. `specs` mirrors the element, or is one normalization for the images under `root`."""
    paths = [path for path, leaf in leaves.items() if leaf.is_numeric]
    if isinstance(specs, Step | Chain):
        helpers = {(key,) for key in (specs.mask, specs.by, *(specs.where or ()))}
        candidates = {path: leaves[path] for path in paths if path[: len(root)] == root and path[-1:] not in helpers}
        images = highest_rank(candidates)
        _check_are_images(images, candidates, specs.layout or "HWC")
        chosen = dict.fromkeys(images, specs)
        if root and specs.mask is None and not any(leaf.masked for leaf in leaves.values()):
            _refuse_an_unused_mask(leaves)
    else:
        chosen = structure.spread(specs, paths, "The normalization")
    if not chosen or not all(isinstance(spec, Step | Chain) for spec in chosen.values()):
        raise ImagenormError(
            f"Nothing to normalize: got {specs!r:.200} for the numeric features {[name_of(p) for p in paths]}. "
            "Pass Normalize(), or a tuple or dict of them. Decode encoded files first."
        )
    return plan_each(chosen, leaves)


def highest_rank(leaves: Mapping[Path, Leaf]) -> list[Path]:
    """Returns the numeric features that have the most axes. They are an element's images, unlike labels and boxes."""
    ranks = {path: len(leaf.shape or ()) for path, leaf in leaves.items() if leaf.is_numeric}
    return [path for path, rank in ranks.items() if rank == max(ranks.values())]


def plan_each(chosen: Mapping[Path, Step | Chain], leaves: Mapping[Path, Leaf]) -> list[FeaturePlan]:
    specs = {path: parse(spec) for path, spec in chosen.items()}
    return [_plan_one(path, specs, leaves) for path in specs]


def _plan_one(path: Path, chosen: Mapping[Path, Normalize | Chain], leaves: Mapping[Path, Leaf]) -> FeaturePlan:
    """Plans the feature at `path`: follows its `like`, and finds its layout, its mask and its groups."""
    numeric = [at for at, leaf in leaves.items() if leaf.is_numeric]
    spec, source = chosen[path], path
    source_spec = spec
    if spec.like is not None:
        source = structure.sibling(path, spec.like, numeric, "like")
        source_spec = chosen.get(source, spec.replace(like=None))
        if source_spec.like is not None:
            raise ImagenormError(
                f"{name_of(path)}: like={spec.like!r} names a feature that itself borrows. "
                "Name the one that is measured."
            )
        if isinstance(spec, Chain):
            raise ImagenormError(
                f"{name_of(path)}: like borrows all the steps of {spec.like!r}, and cannot be part of a chain. "
                f"Give Normalize(like={spec.like!r}) alone."
            )
        spec = source_spec.replace(**{option: getattr(spec, option) for option in spec.model_fields_set})
    needs_images = any(step.per == "pixel" or (step.is_adaptive and step.over != "batch") for step in spec.steps)

    def layout_of(at: Path, declared: str | None) -> str:
        shape = leaves[at].shape
        if shape is None:
            raise ImagenormError(f"{name_of(at)}: its rank is unknown. Set it with tf.ensure_shape.")
        declared = leaves[at].layout if declared is None else declared
        return layouts.resolve(name_of(at), shape, declared, needs_images=needs_images)

    layout = layout_of(path, spec.layout)
    first = spec.steps[0]
    if first.complex_pairs or leaves[source].dtype.startswith("complex"):
        first.check_complex(name_of(path))
    if isinstance(first, Normalize):
        _check_given_channel_count(
            name_of(path), first, layouts.cell_shape(leaves[path].shape or (), layout, "channel")
        )
    return FeaturePlan(
        path,
        spec,
        layout,
        source=source,
        mask=None if spec.mask is None else structure.sibling(source, spec.mask, numeric, "mask"),
        source_layout=layout if source == path else layout_of(source, source_spec.layout),
        by=None if spec.by is None else _column(source, "by", spec.by, leaves),
        masked=leaves[source].masked,
        where=tuple(_column(source, "where", key, leaves) for key in spec.where or ()),
    )


def _check_given_channel_count(name: str, spec: Normalize, channels: tuple[int | None, ...]) -> None:
    if spec.given_channels > 1 and channels not in ((None,), (spec.given_channels,)):
        raise ImagenormError(
            f"{name}: mean and std are given for {spec.given_channels} channels, but it has "
            f"{channels[0] if channels else 1}. Give a value for each channel, or set `channels` where it is decoded."
        )


def _column(source: Path, option: str, key: str | int, leaves: Mapping[Path, Leaf]) -> Path:
    path = structure.sibling(source, key, list(leaves), option)
    if not leaves[path].dtype.startswith(("string", "int", "uint", *(["bool"] if option == "where" else []))):
        raise ImagenormError(f"{option}={key!r} holds {leaves[path].dtype}. Name groups with text or whole numbers.")
    return path


def _check_are_images(images: list[Path], candidates: Mapping[Path, Leaf], layout: str) -> None:
    """Raises if a feature that was chosen for its rank may be an annotation, such as class ids or key points."""
    sure = [path for path, leaf in candidates.items() if path[-1:] == ("image",) or leaf.layout == "HWC"]
    doubtful = [path for path in images if _may_be_annotation(path, {at: candidates[at] for at in images}, layout)]
    if sure and not set(sure) & set(images):
        doubtful = images
    if doubtful:
        suspect = next((path for path in doubtful if path not in sure), doubtful[0])
        other = next(path for path in (*sure, *images) if path != suspect)
        raise ImagenormError(
            f"{name_of(suspect)}: may be an image, or an annotation that must not be normalized. Name the features to "
            f"normalize in the element's structure, such as {_naming(other)}."
        )


def _may_be_annotation(path: Path, images: Mapping[Path, Leaf], layout: str) -> bool:
    """Tells whether one of several images is named as a target, or is of an odd kind and size, or may hold ids."""
    shapes = {at: leaf.shape or () for at, leaf in images.items()}
    if len(images) < 2 or len(shapes[path]) < len(layout):
        return False
    channels = {at: layouts.cell_shape(shape, layout, "channel") for at, shape in shapes.items()}
    kinds = {(leaf.dtype, channels[at]) for at, leaf in images.items()}
    spatial_axes = [index - len(layout) for index, axis in enumerate(layout) if axis != "C"]
    sizes = {tuple(shape[axis] for axis in spatial_axes) for shape in shapes.values()}
    may_hold_ids = channels[path] == (1,) and images[path].is_whole
    return (len(kinds) > 1 and (may_hold_ids or len(sizes) > 1)) or bool(_TARGET_NAME.search(str(path[-1]).lower()))


def _naming(path: Path) -> str:
    """Returns the Python text of a structure that normalizes the feature at `path` alone."""
    if not path:
        return "Normalize()"
    key, inner = path[0], _naming(path[1:])
    return f"({'None, ' * key}{inner},)" if isinstance(key, int) else f"{{{key!r}: {inner}}}"


def _refuse_an_unused_mask(leaves: Mapping[Path, Leaf]) -> None:
    """Raises on the (pixels, mask) of `decode(..., return_mask=True)`, which would pass for an image and its label."""
    pixels, other = leaves.get((0,)), leaves.get((1,))
    if pixels and other and other.dtype == "bool" and len(pixels.shape or ()) == len(other.shape or ()) >= 3:
        raise ImagenormError(
            "item 1 looks like a mask, and would not be used. If it says which pixels count, give each element as "
            "imagenorm.Masked(pixels, mask). If it is a target, pass (Normalize(), None)."
        )
