"""Sums up what a run would make of a data set, for `inspect`, `init` and the first lines of `run`."""

import collections
import dataclasses
import warnings
from typing import Any

from imagenorm.core.options import ORIENTATION, spacing_text
from imagenorm.errors import ImagenormWarning
from imagenorm.resolve import ResolvedData, TrainingData
from imagenorm.sources import audit
from imagenorm.sources.examples import EVAL, TEST, TRAIN, Skipped
from imagenorm.sources.names import counted, some
from imagenorm.sources.samples import first_headers
from imagenorm.sources.splits import Splitter, without_copies
from imagenorm.targets.inference import Objective

_SHOWN_CLASSES = 12


@dataclasses.dataclass(frozen=True)
class DataSummary:
    resolved: ResolvedData
    objective: Objective | None  # None where a run would stop.
    splitter: Splitter
    split_counts: dict[str, int]  # Of examples. Both counts are empty if records were not read to count them.
    class_counts: dict[str, int]
    warnings: list[str]

    @classmethod
    def of(cls, resolved: TrainingData, *, thorough: bool) -> "DataSummary":
        """Counts the examples, or raises where a run would stop. Unless `thorough`, records are not read for it."""
        catalog, objective = resolved.catalog, resolved.objective
        used, splitter = resolved.division
        splitter = without_copies(used, splitter)
        cells, unusable = resolved.cell_reader, []
        splits, classes = collections.Counter[str | None](), collections.Counter[str]()
        for span in used.spans if thorough or used.is_indexed else ():
            examples = splitter.kept(used.outline(span=span), span)
            for item in map(cells.check, map(splitter.assign, examples)):
                if isinstance(item, Skipped):
                    unusable.append(item)
                    continue
                splits[item.split] += 1
                if cells.has_classes:
                    classes.update(cells.count_labels([item]))
        warning_texts = catalog.find_warnings(thorough=thorough) + audit.of_unusable(unusable)
        warning_texts += audit.of_leaks(splitter.leaks)
        ordered = {split: splits[split] for split in (TRAIN, EVAL, TEST) if splits[split]}
        return cls(
            resolved,
            objective,
            splitter,
            split_counts=ordered,
            class_counts=dict(sorted(classes.items())),
            warnings=list(dict.fromkeys(warning_texts)),
        )

    @classmethod
    def without_task(cls, resolved: ResolvedData, question: str) -> "DataSummary":
        """Sums up data that can be measured, but on which a run would stop with this question."""
        catalog = resolved.catalog
        counts = collections.Counter(example.split for example in catalog.outline())
        splits = {split: counts[split] for split in (TRAIN, EVAL, TEST) if counts[split]}
        splitter = Splitter(frozenset(catalog.splits), resolved.config.eval_share)
        texts = [*catalog.find_warnings(thorough=True), f"`run` would stop: {question}"]
        return cls(resolved, objective=None, splitter=splitter, split_counts=splits, class_counts={}, warnings=texts)

    def warn(self) -> None:
        for text in self.warnings:
            warnings.warn(text, ImagenormWarning, stacklevel=2)

    def lines(self) -> list[str]:
        """Returns the lines to print, without the warnings."""
        catalog = self.resolved.catalog
        used, skipped, passed_over = catalog.accounts()
        lines = [f"Source: {' and '.join(catalog.listing.kinds)}. {' '.join(catalog.listing.notes)}".strip()]
        lines += str(self.objective or "Task: not clear").splitlines()
        if self.split_counts:
            lines.append(
                f"Splits: {_format_counts(self.split_counts)}{self._division_note() if self.objective else ''}"
            )
        if catalog.is_too_large_to_compare:
            lines.append(audit.NOT_COMPARED)
        if self.class_counts:
            lines.append(f"Classes ({len(self.class_counts):,}): {_format_counts(self.class_counts)}")
        if spacing := self.resolved.spacing:
            lines.append(f"Spacing: {spacing_text(spacing)} (slices, rows, columns), resampled in {ORIENTATION}")
        images = {name: feature.stored_as() for name, feature in self.resolved.features.items()}
        for name, header in first_headers(catalog.chunks, images).items():
            metadata = "".join(f"; {key}: {text}" for key, text in header.notes.items())
            shape = "×".join(map(str, header.shape))
            lines.append(f"First {name}: {header.format}, {shape} ({header.layout}), {header.dtype}{metadata}")
        examples = f" ({some(passed_over)})" if passed_over else ""
        lines.append(
            f"{counted(len(used) + len(skipped) + len(passed_over), 'file')} found: {len(used):,} used, "
            f"{len(skipped):,} skipped, {len(passed_over):,} passed over{examples}"
        )
        return [line if line.isprintable() else repr(line)[1:-1] for line in lines]

    def _division_note(self) -> str:
        if not self.splitter.by_hash:
            evaluates_on_test = EVAL not in self.splitter.source_splits
            return " (the test split serves for evaluation)" if evaluates_on_test else ""
        key = self.splitter.column or self.splitter.pattern
        return f" (divided by {key!r})" if key else " (divided by name; `eval_share` and `split_by` change that)"

    def to_json(self) -> dict[str, Any]:
        catalog, objective = self.resolved.catalog, self.objective
        return {
            "task": objective and objective.task,
            "target": objective and objective.keys()["target"],
            "splits": self.split_counts,
            "copies": self.splitter.copies,
            "classes": self.class_counts,
            "features": catalog.features,
            **({"spacing": self.resolved.spacing} if self.resolved.spacing else {}),
            "unused_columns": list(objective.unused) if objective else [],
            "files": {group: len(names) for group, names in catalog.accounts()._asdict().items()},
            "notes": catalog.listing.notes,
            "warnings": self.warnings,
        }


def _format_counts(counts: dict[str, int]) -> str:
    return some((f"{name} {count:,}" for name, count in counts.items()), _SHOWN_CLASSES)
