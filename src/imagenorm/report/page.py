"""Assembles the report's HTML page."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence

import jinja2
import numpy as np

from imagenorm import __version__, files
from imagenorm.core import storage
from imagenorm.core.statistics import Statistics
from imagenorm.data import normalizer_files
from imagenorm.data.fitted_features import FILE_NAME
from imagenorm.data.normalizer import Normalizer
from imagenorm.fitting.fitted import Fitted
from imagenorm.measure import groups
from imagenorm.measure import profile as profiles
from imagenorm.measure.comparison import compare
from imagenorm.measure.findings import Finding
from imagenorm.measure.profile import Profile
from imagenorm.report import features, plots, results
from imagenorm.sources.examples import EVAL, TRAIN
from imagenorm.sources.labels import in_class_order
from imagenorm.targets import scorecard
from imagenorm.targets.scorecard import Scorecard

_LISTED_FILES = 500
_SPLIT_DRIFT = 0.5


def report_on(path: str, scores: Scorecard | None = None, *, is_held_back: bool = False) -> str:
    """Returns the HTML report for a run's output folder, an ImageStatistics artifact, or a statistics file."""
    if not files.is_folder(path):
        return render(storage.StatisticsFile.load(path))
    profile, card = (os.path.join(path, name) for name in (profiles.FILE_NAME, scorecard.FILE_NAME))
    has_normalizer = any(files.exists(os.path.join(path, at, FILE_NAME)) for at in normalizer_files.FOLDERS)
    return render(
        storage.StatisticsFile.load(os.path.join(path, storage.FILE_NAME)),
        Profile.load(profile) if files.exists(profile) else None,
        normalizer_files.read(path) if has_normalizer else None,
        scores or (Scorecard.load(card) if files.exists(card) else None),
        is_held_back=is_held_back,
    )


def render(
    measured: storage.StatisticsFile,
    profile: Profile | None = None,
    normalizer: Normalizer | None = None,
    scores: Scorecard | None = None,
    *,
    is_held_back: bool = False,
    preview: Sequence[Fitted] | None = None,
) -> str:
    """Returns the HTML page: the findings, a section for each feature, and the model's scores if there are any.

    It shows a run's `normalizer`, or the `preview` that was fitted for this page, or else the default normalization.
    """
    profile, sections = profile or Profile(), []
    chosen = preview if normalizer is None else () if normalizer.lacks.steps else normalizer.fitted
    findings = list(results.findings(scores, is_held_back=is_held_back)) if scores else []
    if measured.skipped:
        title = f"skipped examples: {len(measured.skipped):,}"
        findings.append(Finding(title, "The end of this page says which, and why."))
    findings += [Finding("How the data is laid out", text) for text in profile.warnings]
    for name in dict.fromkeys([*measured.features, *profile.traits]):
        ingested = {
            split: profile.statistics[split][name]
            for split in _train_first(profile.statistics)
            if name in profile.statistics[split]
        }
        splits = {} if name in profile.decoded_differently else ingested
        fitted_on = measured.features.get(name)
        stored = splits.get(TRAIN) or (fitted_on if len(splits) != 1 else None) or next(iter(splits.values()), None)
        if stored is None:
            continue
        findings += profile.findings(name, stored)
        findings += [] if name in profile.class_ids else _group_and_split_findings(name, ingested, fitted_on or stored)
        fitted = next((item for item in chosen or () if item.feature.name == name), None)
        if chosen is None and not (profile.classes or name in profile.class_ids):
            fitted = _default_normalization(name, stored, profile)
        sections.append(
            features.section(name, stored, fitted_on=fitted_on, splits=splits, profile=profile, fitted=fitted)
        )

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("imagenorm", "report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.globals["thumbnails"] = _thumbnails
    return templates.get_template("report.html").render(
        findings=sorted(findings, key=lambda finding: not finding.is_warning),
        sections=sections,
        results=scores and results.section(scores),
        used={split: profile.used[split] for split in _train_first(profile.used)},
        classes=_class_table(profile),
        skipped=measured.skipped[:_LISTED_FILES],
        skipped_count=len(measured.skipped),
        passed_over=measured.passed_over,
        from_run=normalizer is not None,
        is_default=chosen is None,
        is_loadable=normalizer is not None and not normalizer.lacks.steps,
        version=__version__,
    )


def _train_first(splits: Collection[str]) -> list[str]:
    return sorted(splits, key=lambda split: (split != TRAIN, split))


def _group_and_split_findings(name: str, splits: Mapping[str, Statistics], whole: Statistics) -> Iterator[Finding]:
    if apart := groups.standing_apart(whole):
        yield Finding(f"{name}: one group stands apart", apart, is_warning=False)
    for split in _train_first(splits)[1:] if TRAIN in splits else ():
        by_chance = 3 * (1 / splits[TRAIN].images + 1 / splits[split].images) ** 0.5
        if (drift := compare(name, splits[TRAIN], splits[split], max(_SPLIT_DRIFT, by_chance))).drifted:
            causes = "".join(f" Likely cause: {cause}" for cause in drift.causes)
            text = f"A channel's mean moves by up to {np.nanmax(np.abs(drift.shift)):.2f} stds.{causes}"
            title = "evaluation" if split == EVAL else split
            yield Finding(f"{name}: {title} data (B) differs from training data (A)", text)


def _class_table(profile: Profile) -> list[list[str]]:
    if len(profile.labels) < 2:
        return []
    counts = {split: profile.classes[split] for split in _train_first(profile.classes)} or {"images": profile.labels}
    rows = [[name, *(f"{tally[name]:,}" for tally in counts.values())] for name in in_class_order(profile.labels)]
    return [["class", *counts], *rows]


def _thumbnails(finding: Finding) -> list[tuple[str, str]]:
    scale = plots.value_range([pixels for _, pixels in finding.pictures])
    return [(source, plots.thumbnail(pixels, *scale)) for source, pixels in finding.pictures]


def _default_normalization(name: str, statistics: Statistics, profile: Profile) -> Fitted:
    samples = profile.details[name].samples.values() if name in profile.details else ()
    return Fitted.zscore(name, statistics, next((sample.nodata for sample in samples), None))
