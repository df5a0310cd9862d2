"""Runs one pass over a source: carries decoded examples to the engine, and accounts for those that fail."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from imagenorm.config import LABEL, MASK, Feature
from imagenorm.config.templates import SPLIT
from imagenorm.core import conditions
from imagenorm.core.masked import Masked, kind_for
from imagenorm.core.options import Image
from imagenorm.core.statistics import Statistics
from imagenorm.core.structure import Path
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.plan import FeaturePlan, Leaf, Measurement, plan_each
from imagenorm.formats import resampled, tiles
from imagenorm.formats.pixels import Unreadable
from imagenorm.measure import decoding, patches, whole_statistics
from imagenorm.measure.engine import Engine
from imagenorm.measure.inferred_options import HeaderSummary, read_traits
from imagenorm.measure.passes import DuePass, due_passes
from imagenorm.measure.profile import Profile
from imagenorm.measure.report_samples import ReportSamples
from imagenorm.measure.sample import samples_of
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import ALL, Chunk, Example, Skipped
from imagenorm.sources.names import find_column
from imagenorm.steps.chain import Chain, for_measuring
from imagenorm.steps.normalize import Normalize
from imagenorm.threads import map_ahead

Item = Example | Skipped
_FIRST_EXAMPLES = 256
_COSTLY_PIXELS = 128 * 128  # From about here, decoding an image takes many times as long as reading its header.


@dataclasses.dataclass(frozen=True)
class SourcePass:
    """The settings for decoding and measuring a source, given the headers that were read so far."""

    features: dict[str, Feature]
    traits: dict[str, HeaderSummary] = dataclasses.field(default_factory=dict)
    for_pipeline: bool = False  # Images get one size, and are measured per channel whatever the method.
    with_details: bool = False
    for_fitting: bool = False  # Images get one size, and the totals are those that the methods need.
    percentiles: bool | None = None
    patch: tuple[int, ...] = ()
    wholes: dict[str, Image] = dataclasses.field(default_factory=dict)  # With `patch`: the images before cutting,
    adaptive: tuple[Fitted, ...] = ()  # and the features whose patches carry statistics of them.
    before_patches: bool = False  # For fitting whole images that a run would cut, so they keep their sizes.

    @property
    def declared(self) -> dict[str, Image]:
        return {name: self._declared_image(name) for name in self.features}

    def _declared_image(self, name: str) -> Image:
        """Returns a feature's declared `Image`. A mask with a palette is read as its indices, not its colours."""
        feature, specs = self.features[name], [other.normalize for other in self.features.values()]
        is_mask = any(spec and spec.mask == name for spec in specs)
        is_mask |= name == MASK and feature.normalize is None and not self.for_pipeline
        image, has_palette = feature.stored_as(), "palette" in self.traits.get(name, HeaderSummary()).examples
        is_unset = not image.model_fields_set & {"indices", "channels", "depth", "alpha", "prescale"}
        return (
            image.replace(indices=True)
            if is_mask and has_palette and is_unset and image.interpolation == "nearest"
            else image
        )

    @functools.cached_property
    def images(self) -> dict[str, Image]:
        def conclude(name: str, image: Image) -> Image:
            traits = self.traits.get(name, HeaderSummary())
            is_resized = self.for_fitting and not self.before_patches
            is_resized = is_resized and traits.conclude(name, image, one_size=False).is_flat  # No run resizes volumes.
            return traits.conclude(name, image, one_size=self.for_pipeline or is_resized)

        return {name: conclude(name, image) for name, image in self.declared.items()}

    @property
    def group_keys(self) -> list[str]:
        return list(dict.fromkeys(key for feature in self.features.values() for key in feature.columns))

    @functools.cached_property
    def plan(self) -> list[FeaturePlan]:
        leaves: dict[Path, Leaf] = {(key,): Leaf((None,), "string") for key in self.group_keys}
        specs: dict[Path, Normalize | Chain] = {}
        for name, image in self.images.items():
            shape = (*[None] * len(image.pixel_layout), image.pixel_channels)
            leaves[name,] = Leaf(shape, image.pixel_dtype, image.has_mask)
            spec = self.features[name].normalization(image)
            if self.for_pipeline or not (spec or self.for_fitting):
                spec = Normalize(layout=image.pixel_layout, nodata=image.nodata, mask=spec.mask if spec else None)
            specs |= {(name,): spec} if spec else {}
        is_cut = self.before_patches or self.patch
        planned = [each.for_patches() if is_cut else each for each in plan_each(specs, leaves)]
        return planned if self.for_fitting else plan_each({f.path: for_measuring(f.spec) for f in planned}, leaves)

    @functools.cached_property
    def measurements(self) -> dict[str, Measurement]:
        needed = {f.name: f.input_step.first_pass(self.percentiles) for f in self.plan if f.input_step.is_measured}
        if not (self.for_fitting and self.with_details):
            return needed
        # A report describes each feature's own pixels, also where no step is fitted on them.
        shown = dataclasses.replace(self, for_fitting=False).measurements
        return shown | {name: each for name, each in needed.items() if each.name == name}

    @functools.cached_property
    def further_passes(self) -> list[DuePass]:
        """The totals of other steps that can be taken along, so that a chain with one fitted step reads once."""
        return [job for feature in self.plan for job in due_passes(feature, {}) if job.step != feature.input_step]

    def add_traits(self, traits: Mapping[str, HeaderSummary]) -> "SourcePass":
        return dataclasses.replace(self, traits=Profile(self.traits).merge(Profile(dict(traits))).traits)

    def is_changed_by(self, traits: Mapping[str, HeaderSummary]) -> bool:
        """Tells whether these headers would change the inferred options of any image."""
        return repr(self.add_traits(traits).images) != repr(self.images)  # A nodata value may be NaN.

    def read(self, chunks: Iterable[Chunk]) -> Iterator[Item]:
        stored = self.wholes or self.declared
        is_resampled = any(image.spacing for image in stored.values())
        for item in itertools.chain.from_iterable(chunk.read(stored) for chunk in chunks):
            item = _resampled(item, stored) if is_resampled and isinstance(item, Example) else item
            if self.patch and isinstance(item, Example):
                yield from patches.cut(item, stored, self.patch, self.adaptive)
            else:
                yield item

    def in_pieces(self, patch: tuple[int, ...], chunks: Iterable[Chunk]) -> "SourcePass":
        """Returns the pass over patches of these images, after reading the headers of the whole images."""
        seen = SourcePass(self.features).with_headers_of(self.read(chunks))
        wholes = {
            name: image.replace(
                shape=self.declared[name].shape, channels=image.pixel_channels, layout=image.stored_layout
            )
            if image.shape
            else image
            for name, image in seen.images.items()
        }
        features = patches.piece_features(self.features, patches.piece_images(wholes, patch))
        adaptive = adaptive_features(self.features, wholes)
        return dataclasses.replace(self, features=features, patch=patch, wholes=wholes, adaptive=adaptive)

    def read_traits(self, examples: list[Example]) -> tuple[dict[str, HeaderSummary], dict[str, np.ndarray]]:
        """Returns, by feature, a summary of the examples' headers, and the area of each image in pixels."""
        sources = [example.source for example in examples]
        results = {
            name: read_traits(sources, [e.values[name] for e in examples], image)
            for name, image in self.declared.items()
        }
        return {name: pair[0] for name, pair in results.items()}, {name: pair[1] for name, pair in results.items()}

    def headers_of(self, items: Iterable[Item]) -> Iterator[dict[str, HeaderSummary]]:
        """Yields the traits in the headers of each group of items, without decoding any image."""
        return (self.read_traits(_only_examples(group))[0] for group in decoding.groups(items))

    def with_headers_of(self, items: Iterable[Item]) -> "SourcePass":
        return functools.reduce(SourcePass.add_traits, self.headers_of(items), self)

    def with_all_headers(self, catalog: Catalog) -> "SourcePass":
        return self.with_headers_of(self.read(catalog.chunks))

    def decode(self, items: Iterable[Item], *, tiles: bool = False) -> Iterator[decoding.Decoded | Skipped]:
        for group in decoding.groups(items):
            yield from (item for item in group if isinstance(item, Skipped))
            if examples := _only_examples(group):
                yield from decoding.decode(
                    examples, self.read_traits(examples)[1], self.images, tiles=tiles and self._takes_tiles
                )

    def values(self, decoded: decoding.Decoded) -> dict[Path, Any]:
        """Returns a decoded batch's pixels and group names, keyed by the paths that the plan uses."""
        values: dict[Path, Any] = {}
        for name, batch in decoded.batches.items():
            kind = kind_for(self.images[name]) or (Masked if batch.mask is not None else None)
            values[name,] = kind(*batch) if kind else batch.pixels
        for key in [] if self.for_pipeline else self.group_keys:
            values[key,] = np.array([group_of(example, key) for example in decoded.examples], object)
        for key in decoded.examples[0].carried:
            values[key,] = np.array([example.carried[key] for example in decoded.examples])
        return values

    def run(self, items: Iterable[Item]) -> Iterator[tuple[list[Example], Profile]]:
        """Yields, for each group of items, the examples that can be used and their profile."""
        return map_ahead(self._profile_group, decoding.groups(items))

    def _profile_group(self, group: list[Item]) -> tuple[list[Example], Profile]:
        """Returns a group's usable examples and its profile. It measures none if their headers change the options."""
        examples = _only_examples(group)
        traits, areas = self.read_traits(examples)
        total = Profile(traits, skipped=[item for item in group if isinstance(item, Skipped)])
        usable: list[Example] = []
        if self.is_changed_by(traits):  # `profile_source` will start over.
            return usable, total
        parts = collections.defaultdict(list)
        for index, example in enumerate(examples):
            # One that is read by tiles may fail halfway, so it gets totals of its own.
            parts[example.split or ALL, index if tiles.can_split(example.values) else None].append(index)
        for (split, _), chosen in parts.items():
            their_areas = {name: area[chosen] for name, area in areas.items()}
            results = decoding.decode([examples[i] for i in chosen], their_areas, self.images, tiles=self._takes_tiles)
            measured, profile = self._measure(split, results)
            if len(chosen) == 1 and profile.skipped:
                measured, profile = [], Profile(skipped=profile.skipped)
            usable, total = usable + measured, total.merge(profile)
        return usable, total

    @property
    def _takes_tiles(self) -> bool:
        """Whether images may be read in tiles. A pipeline's records and some steps need whole images."""
        steps = (step for feature in self.plan for step in feature.spec.steps)
        return not self.for_pipeline and all(step.per != "pixel" and not step.is_adaptive for step in steps)

    def _measure(self, split: str, results: Iterable[decoding.Decoded | Skipped]) -> tuple[list[Example], Profile]:
        """Measures the decoded batches of one split. Returns their examples and their profile."""
        engine, examples, profile = Engine(self.measurements.values(), threaded=False), list[Example](), Profile()
        further = [(job, job.engine(threaded=False)) for job in self.further_passes]
        for result in results:
            if isinstance(result, Skipped):
                profile.skipped.append(result)
                continue
            engine.add(values := self.values(result), continues=result.continues)
            for job, its_engine in further:
                for part in job.prepare(values):
                    its_engine.add(part, continues=result.continues)
            if not result.continues:
                examples += result.examples
                if details := self._details(result):
                    profile = profile.merge(Profile(details=details))
        if examples:
            totals = engine.finish()
            profile.statistics[split] = {name: totals[each] for name, each in self.measurements.items()}
            profile.totals = {job.step.name: total for job, other in further for total in other.finish().values()}
            profile.labels.update(example.label for example in examples if example.label is not None)
            profile.used[split] = len(examples)
        return examples, profile

    def _details(self, decoded: decoding.Decoded) -> dict[str, ReportSamples]:
        """Returns each feature's `ReportSamples`. Without `with_details`, only what detects floats on two scales."""
        sources = [example.source for example in decoded.examples]
        samples = samples_of(decoded, self.images, self._columns) if self.with_details else {}
        return {
            name: ReportSamples.of(sources, batch, self.images[name].nodata, samples.get(name))
            for name, batch in decoded.batches.items()
            if self.with_details or batch.pixels.dtype.kind == "f"
        }

    def _columns(self, example: Example) -> dict[str, str]:
        return {key: group_of(example, key, default="") for key in self.group_keys}  # As a pipeline stores them.

    def record_conditions(self, name: str, statistics: Statistics) -> Statistics:
        """Returns the statistics with a record of how the feature's images were read."""
        sizes = self.traits.get(name, HeaderSummary()).sizes
        return statistics.measured_under(conditions.from_image(self.images[name], sizes))


def adaptive_features(features: Mapping[str, Feature], wholes: Mapping[str, Image]) -> tuple[Fitted, ...]:
    """Returns the features whose patches carry statistics of their whole images, with any given constants."""
    features = {name: feature.replace(image=wholes[name]) for name, feature in features.items()}
    planned = SourcePass(features, for_fitting=True, before_patches=True).plan
    return whole_statistics.adaptive(Fitted.of(feature, {}) for feature in planned if feature.in_patches)


def _resampled(example: Example, images: Mapping[str, Image]) -> Item:
    try:
        return dataclasses.replace(example, values=resampled.resample(example.values, images))
    except Unreadable as problem:
        return Skipped(example.source, str(problem))


def _only_examples(items: Iterable[Item]) -> list[Example]:
    return [item for item in items if isinstance(item, Example)]


def group_of(example: Example, key: str, default: str | None = None) -> str:
    """Returns an example's group: its value for the column, label or split that `by` or `where` names."""
    cells = {LABEL: example.label, SPLIT: example.split, **example.metadata}
    if (value := cells.get(find_column(key, cells) or key, default)) is None:
        present = [name for name, value in cells.items() if value is not None]
        remedy = suggestion(key, present) if present else "List the images in a manifest with such a column."
        raise ImagenormError(f"{example.source}: has no {key!r} to group by. {remedy}")
    return value


def profile_source(
    source_pass: SourcePass,
    catalog: Catalog,
    run_pass: Callable[[SourcePass], Profile],
    read_headers: Callable[[SourcePass, Catalog], SourcePass] = SourcePass.with_all_headers,
) -> tuple[SourcePass, Profile]:
    """Profiles a source, and returns the final pass too. To read it once, it assumes all images are like the first.

    If one is not (colour after grey, another size), the pass is run again with all that it learnt. Where that
    would be costly, every header is read first.
    """
    first = _only_examples(
        next(decoding.groups(itertools.islice(source_pass.read(catalog.chunks), _FIRST_EXAMPLES)), [])
    )
    traits, areas = source_pass.read_traits(first)
    guess = source_pass.add_traits(traits)
    costly = [
        name
        for name, area in areas.items()
        if first and area.mean() >= _COSTLY_PIXELS and isinstance(first[0].values[name], bytes)
    ]
    source_pass = read_headers(source_pass, catalog) if any(_may_change(guess, name) for name in costly) else guess
    profile = run_pass(source_pass)
    while source_pass.is_changed_by(profile.traits):
        source_pass = source_pass.add_traits(profile.traits)
        profile = run_pass(source_pass)
    profile.passed_over = len(catalog.listing.passed_over)
    profile.class_ids = {name for name, image in source_pass.images.items() if image.indices or name == MASK}
    for features in profile.statistics.values():
        features |= {name: source_pass.record_conditions(name, statistics) for name, statistics in features.items()}
    return source_pass, profile


def _may_change(source_pass: SourcePass, name: str) -> bool:
    """Tells whether a later image could overturn an inferred option: one channel, or the one size seen so far."""
    declared, image = source_pass.declared[name], source_pass.images[name]
    may_be_colour = declared.channels is None and not declared.indices and image.channels == 1
    return may_be_colour or (
        declared.size is None and image.size is not None and len(source_pass.traits[name].sizes) == 1
    )
