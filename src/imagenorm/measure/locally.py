"""Measures a source for the command line and for Python alike, in this process unless given other `Workers`."""

import logging
import warnings
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from imagenorm.core.structure import Path
from imagenorm.errors import ImagenormWarning
from imagenorm.fitting.fitted import Fitted
from imagenorm.gc_freeze import ignoring_old_objects
from imagenorm.measure.passes import Batches, fit_features
from imagenorm.measure.profile import NAMED_FILES, Profile
from imagenorm.measure.source_pass import SourcePass, profile_source
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import ALL, Example, Skipped
from imagenorm.sources.splits import Selection

_log = logging.getLogger("imagenorm")


class Workers:
    """Whoever reads and measures the examples. These are the threads of this process; a subclass has Beam's workers."""

    def read_headers(self, source_pass: SourcePass, catalog: Catalog) -> SourcePass:
        """Returns the pass updated with the traits in every header."""
        return source_pass.with_all_headers(catalog)

    def profile(self, source_pass: SourcePass, selection: Selection, bar: tqdm) -> Profile:
        """Runs one pass over the selected examples, and counts them on the progress bar."""
        total, skip_bad = Profile(), selection.catalog.data.skip_bad
        for part in profiles(source_pass, selection.items(source_pass.read), skip_bad=skip_bad):
            total = total.merge(part)
            bar.update(part.used.total() + len(part.skipped))
        return total


def profiles(source_pass: SourcePass, items: Iterable[Example | Skipped], *, skip_bad: bool) -> Iterator[Profile]:
    """Yields the profile of each group of items. Unless `skip_bad`, it ends once an error has enough files to name."""
    skipped = 0
    for _, profile in source_pass.run(items):
        yield profile
        skipped += len(profile.skipped)
        if skipped >= NAMED_FILES and not skip_bad:
            return


@ignoring_old_objects()
def measure(
    selection: Selection, source_pass: SourcePass, *, progress: bool | None = None, workers: Workers | None = None
) -> tuple[SourcePass, Profile]:
    """Measures the selected examples. Returns the pass with its options inferred from the data, and the profile."""
    data, workers = selection.catalog.data, workers or Workers()
    expected = None if selection.split else selection.catalog.listing.expected
    hidden = None if progress is None else not progress

    def run_pass(source_pass: SourcePass) -> Profile:
        with tqdm(desc="Measuring", total=expected, unit=" images", disable=hidden, leave=False) as bar:
            return workers.profile(source_pass, selection, bar)

    source_pass, profile = profile_source(source_pass, selection.catalog, run_pass, workers.read_headers)
    profile.check(data.data, skip_bad=data.skip_bad, max_bad_share=data.max_bad_share)
    return source_pass, profile


def check_headers(selection: Selection, source_pass: SourcePass) -> None:
    """Raises the errors that measuring would, as far as the files' headers show them."""
    profile, data = Profile(), selection.catalog.data

    def count_items(items: Iterable[Example | Skipped]) -> Iterator[Example | Skipped]:
        for item in tqdm(items, "Reading headers", unit=" images", disable=None, leave=False, delay=2):
            profile.skipped += [item] if isinstance(item, Skipped) else []
            profile.used[ALL] += isinstance(item, Example)
            yield item

    source_pass = source_pass.with_headers_of(count_items(selection.items(source_pass.read)))
    profile.check(data.data, skip_bad=data.skip_bad, max_bad_share=data.max_bad_share)
    _ = source_pass.measurements  # Planning them finds images that differ in kind.


def measure_aloud(
    selection: Selection, source_pass: SourcePass, *, progress: bool | None = None, workers: Workers | None = None
) -> tuple[SourcePass, Profile]:
    """Measures as `measure` does, logs the inferred options, and warns of the findings."""
    for note in filter(None, [*selection.catalog.listing.notes, selection.note]):
        _log.info(note)
    for text in selection.warnings:
        warnings.warn(text, ImagenormWarning, stacklevel=5)
    source_pass, profile = measure(selection, source_pass, progress=progress, workers=workers)
    for name, image in source_pass.images.items():
        _log.info("; ".join([f"{name}: {image.summary}", *profile.traits[name].remarks]))
    profile.warnings = selection.warnings
    for name, statistics in profile.statistics_file().features.items():
        # `fit` says itself what becomes of flat channels.
        for finding in profile.findings(name, statistics, flat=not source_pass.for_fitting):
            if finding.is_warning:
                warnings.warn(f"{finding.title}. {finding.text}", ImagenormWarning, stacklevel=5)
    return source_pass, profile


def fit(selection: Selection, source_pass: SourcePass, profile: Profile) -> list[Fitted]:
    """Fits the features that `measure` profiled, and reads the source again where a step needs that."""
    totals = profile.statistics_file().features
    taken = {measurement: totals[name] for name, measurement in source_pass.measurements.items()}
    wanted = {plan.input_step: plan.input_step.first_pass(source_pass.percentiles) for plan in source_pass.plan}
    measured = {step: [taken[each]] for step, each in wanted.items() if step.is_measured and each in taken}
    measured |= {job.step: [profile.totals[job.step.name]] for job in source_pass.further_passes}

    def read_again(_: list[Path]) -> Batches:
        results = source_pass.decode(selection.items(source_pass.read), tiles=True)
        return (source_pass.values(result) for result in results if not isinstance(result, Skipped))

    return fit_features(source_pass.plan, read_again, measured)
