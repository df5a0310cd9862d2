"""The profile of a data set: all that one pass over a source learns. It merges, and is stored as profile.json."""

import collections
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from imagenorm import files
from imagenorm.core import storage
from imagenorm.core.accumulator import named
from imagenorm.core.options import Image
from imagenorm.core.statistics import Statistics, merge_all
from imagenorm.errors import ImagenormError
from imagenorm.measure.findings import Finding, for_feature
from imagenorm.measure.inferred_options import HeaderSummary
from imagenorm.measure.report_samples import ReportSamples
from imagenorm.sources.examples import Skipped

FILE_NAME = "profile.json"
NAMED_FILES = 20
_Mergeable = TypeVar("_Mergeable", HeaderSummary, Statistics, ReportSamples)


@dataclasses.dataclass
class Profile:
    traits: dict[str, HeaderSummary] = dataclasses.field(default_factory=dict)
    statistics: dict[str, dict[str, Statistics]] = dataclasses.field(default_factory=dict)  # By split, then feature.
    details: dict[str, ReportSamples] = dataclasses.field(default_factory=dict)
    labels: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    used: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # Examples by split.
    skipped: list[Skipped] = dataclasses.field(default_factory=list)
    passed_over: int = 0
    fractions: tuple[float, float] = (1.0, 0.0)  # The least and the greatest `Splitter.fraction` of any example.
    classes: dict[str, collections.Counter[str]] = dataclasses.field(default_factory=dict)  # `labels`, by split.
    warnings: list[str] = dataclasses.field(default_factory=list)  # On how the source is laid out.
    wholes: dict[str, Image] = dataclasses.field(default_factory=dict)  # The images that were cut or resampled,
    pieces: dict[str, Image] = dataclasses.field(default_factory=dict)  # how their pieces are stored,
    carried: dict[str, Any] = dataclasses.field(default_factory=dict)  # and the whole's statistics beside each.
    class_ids: set[str] = dataclasses.field(default_factory=set)  # The features that are masks.
    decoded_differently: set[str] = dataclasses.field(default_factory=set)  # By the transform than by this pass.
    copies: list[dict[str, str]] = dataclasses.field(default_factory=list)  # Left out as copies of training images.
    totals: dict[str, Statistics] = dataclasses.field(default_factory=dict)  # For fitting, by the name of a step.

    def merge(self, other: "Profile") -> "Profile":
        """Returns the profile of both parts of a data set together."""
        splits = self.statistics | other.statistics
        return Profile(
            traits=_merge_by_feature(self.traits, other.traits),
            statistics={
                split: _merge_by_feature(self.statistics.get(split, {}), other.statistics.get(split, {}))
                for split in splits
            },
            details=_merge_by_feature(self.details, other.details),
            labels=self.labels + other.labels,
            used=self.used + other.used,
            skipped=self.skipped + other.skipped,
            passed_over=self.passed_over + other.passed_over,
            fractions=(min(self.fractions[0], other.fractions[0]), max(self.fractions[1], other.fractions[1])),
            classes={
                split: self.classes.get(split, collections.Counter()) + other.classes.get(split, collections.Counter())
                for split in self.classes | other.classes
            },
            warnings=list(dict.fromkeys(self.warnings + other.warnings)),
            wholes=self.wholes | other.wholes,
            pieces=self.pieces | other.pieces,
            carried=self.carried | other.carried,
            class_ids=self.class_ids | other.class_ids,
            decoded_differently=self.decoded_differently | other.decoded_differently,
            copies=self.copies + other.copies,
            totals=_merge_by_feature(self.totals, other.totals),
        )

    def statistics_file(self, features: Mapping[str, Statistics] | None = None) -> storage.StatisticsFile:
        """Returns a statistics file that holds `features` or, by default, all splits' statistics merged."""
        if features is None:
            splits = [self.statistics[split] for split in sorted(self.statistics)]
            features = {name: merge_all(split[name] for split in splits) for name in splits[0]}
        skipped = [item._asdict() for item in sorted(self.skipped)]
        return storage.StatisticsFile(dict(features), skipped, self.passed_over)

    def mark_decoded_differently(self, names: Collection[str]) -> "Profile":
        """Returns the profile for a transform that decodes these features to other pixels than were measured."""
        details = {name: details for name, details in self.details.items() if name not in names}
        return dataclasses.replace(self, details=details, decoded_differently=set(names))

    def findings(self, name: str, statistics: Statistics, *, flat: bool = True) -> list[Finding]:
        """Returns the findings on one feature. Class ids get none, since gaps and blank images are usual there."""
        if name in self.class_ids:
            return []
        colours = self.traits.get(name, HeaderSummary()).colours(statistics)
        details = None if self.pieces else self.details.get(name)  # Many patches show only air or water.
        return for_feature(name, statistics, details, colours, flat=flat)

    def check(self, location: str, *, skip_bad: bool, max_bad_share: float) -> None:
        """Raises if there were no examples, or more unusable ones than may be skipped."""
        bad, total = len(self.skipped), len(self.skipped) + self.used.total()
        if not total:
            raise ImagenormError(f"{location}: holds no examples. Check the path and the split.")
        if not bad or (skip_bad and bad < total and bad <= max_bad_share * total):
            return
        lines = [f"  {source}: {reason}" for source, reason in sorted(self.skipped)[:NAMED_FILES]]
        lines += [f"  and {bad - NAMED_FILES:,} more"] if bad > NAMED_FILES else []
        remedy = "Mend or remove them, or pass --skip-bad (in a config, `skip_bad: true`) to go on without them."
        if skip_bad:
            remedy = (
                f"That is over the share that may be skipped, {max_bad_share:.0%}. Mend them, or raise --max-bad-share."
            )
        raise ImagenormError(
            "\n".join([f"{location}: {bad:,} of the {total:,} examples read cannot be used:", *lines, remedy])
        )

    def save(self, path: files.PathLike) -> None:
        storage.write_document(path, storage.Document.PROFILE, self._document)

    def _document(self, arrays: storage.Arrays) -> dict[str, Any]:
        """Returns the content of profile.json, which holds every field but `fractions` and `totals`."""
        return {
            "format": storage.FORMAT,
            "surveys": {name: traits.to_json() for name, traits in self.traits.items()},
            "splits": {
                split: {name: storage.encode(statistics, arrays) for name, statistics in features.items()}
                for split, features in self.statistics.items()
            },
            "details": {name: details.encode(arrays) for name, details in self.details.items()},
            "labels": self.labels,
            "used": self.used,
            "skipped": sorted(self.skipped),
            "passed_over": self.passed_over,
            "classes": self.classes,
            "warnings": self.warnings,
            "copies": self.copies,
            "decoded_otherwise": sorted(self.decoded_differently),
            "class_ids": sorted(self.class_ids),
            "wholes": {name: image.given() for name, image in self.wholes.items()},
            "pieces": {name: image.given() for name, image in self.pieces.items()},
            "carried": self.carried,
        }

    @classmethod
    def load(cls, path: files.PathLike) -> "Profile":
        """Reads a profile.json. The keys that an earlier release did not write get their defaults."""

        def parse(document: Any, arrays: storage.Arrays) -> "Profile":
            """Undoes `_document`."""
            return cls(
                traits={name: HeaderSummary.from_json(entry) for name, entry in document["surveys"].items()},
                statistics={
                    split: {name: storage.decode(entry, arrays) for name, entry in features.items()}
                    for split, features in document["splits"].items()
                },
                details={name: ReportSamples.decode(entry, arrays) for name, entry in document["details"].items()},
                labels=collections.Counter(document["labels"]),
                used=collections.Counter(document["used"]),
                skipped=[Skipped(*item) for item in document["skipped"]],
                passed_over=document["passed_over"],
                classes={split: collections.Counter(counts) for split, counts in document.get("classes", {}).items()},
                decoded_differently=set(document.get("decoded_otherwise", [])),
                class_ids=set(document.get("class_ids", [])),
                warnings=document.get("warnings", []),
                copies=document.get("copies", []),
                wholes={name: Image(**image) for name, image in document.get("wholes", {}).items()},
                pieces={name: Image(**image) for name, image in document.get("pieces", {}).items()},
                carried=document.get("carried", {}),
            )

        return storage.read_document(path, storage.Document.PROFILE, parse)


def _merge_by_feature(ours: Mapping[str, _Mergeable], theirs: Mapping[str, _Mergeable]) -> dict[str, _Mergeable]:
    merged = {**ours, **theirs}
    for name in ours.keys() & theirs.keys():
        with named(name):
            merged[name] = ours[name].merge(theirs[name])
    return merged
