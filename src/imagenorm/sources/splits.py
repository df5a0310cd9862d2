"""Puts each example in the split that a run uses it for."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator

from imagenorm.config import Data
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.sources import audit
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import EVAL, TEST, TRAIN, Chunk, Example, Skipped, stable_fraction
from imagenorm.sources.leaks import Leak
from imagenorm.sources.names import find_column


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Assigns examples to splits: by the source's own where it holds some out, and otherwise by a hash."""

    source_splits: frozenset[str | None]
    eval_share: float
    needs_label: bool = False
    column: str | None = None  # What `split_by` names: a column, or else a pattern.
    pattern: str | None = None
    leaks: tuple[Leak, ...] = ()  # What `without_copies` found.

    @property
    def by_hash(self) -> bool:
        return not (self.source_splits & {TRAIN, None} and self.source_splits & {EVAL, TEST})

    def key(self, example: Example) -> str | None:
        """Returns the text that is hashed. Examples with the same key stay on one side."""
        if self.column:
            return example.metadata.get(self.column) or None
        if not self.pattern:
            return example.source
        match = re.search(self.pattern, example.source.rpartition("/")[2]) or re.search(self.pattern, example.source)
        return (match[1 if match.re.groups else 0] or None) if match else None

    def fraction(self, example: Example) -> float:
        """Returns the example's hash, from 0 to 1. Below `eval_share`, the example is held out."""
        return stable_fraction(self.key(example) or "")

    def with_both_sides(self, lowest: float, highest: float) -> "Splitter":
        """Moves one key over if a side is empty, given the extreme fractions. That happens to a handful of examples."""
        if lowest >= highest or lowest < self.eval_share <= highest:
            return self
        share = highest if highest < self.eval_share else math.nextafter(lowest, 1)
        return dataclasses.replace(self, eval_share=share)

    def origin_of(self, split: str) -> str | None:
        """Names the source's own split that serves as this one, where no hash divides the data."""
        stand_in = {TRAIN: None, EVAL: TEST}.get(split, split)
        return stand_in if split not in self.source_splits and stand_in in self.source_splits else split

    def assign(self, item: Example | Skipped) -> Example | Skipped:
        """Returns the example with the split that a run uses it for, or a `Skipped` if it can have none."""
        if isinstance(item, Skipped):
            return item
        if self.needs_label and item.label is None:
            return Skipped(item.source, "it has no label, unlike the others")
        if self.by_hash:
            if self.key(item) is None:
                return Skipped(item.source, "split_by finds no value for it")
            return dataclasses.replace(item, split=EVAL if self.fraction(item) < self.eval_share else TRAIN)
        if item.split is None and TRAIN in self.source_splits:
            return Skipped(item.source, "it is in no split, unlike the others")
        split = EVAL if item.split == TEST and EVAL not in self.source_splits else item.split or TRAIN
        return item if split == item.split else dataclasses.replace(item, split=split)

    def split_of(self, example: Example) -> str | None:
        """Names the split as a `Leak` does: a test split keeps its name, even if it serves for evaluation."""
        return getattr(self.assign(example), "split", None) if self.by_hash else example.split

    @property
    def copies(self) -> list[dict[str, str]]:
        """Describes the examples that are left out, as JSON."""
        return [{"source": x.source, "split": x.split, "copy_of": x.other} for x in self.leaks if x.is_left_out]

    @functools.cached_property
    def _left_out(self) -> set[tuple[str | None, str]]:
        return {(leak.split, leak.source) for leak in self.leaks if leak.is_left_out}

    def kept(self, items: Iterable[Example | Skipped], span: str) -> Iterator[Example | Skipped]:
        """Yields the items of a span, but for held-out copies of its training images."""
        for item in items:
            if self.leaks and isinstance(item, Example) and (self.split_of(item), span + item.source) in self._left_out:
                continue
            yield item


@dataclasses.dataclass(frozen=True)
class Selection:
    """The examples of a source that a caller wants to read."""

    catalog: Catalog
    splitter: Splitter | None = None
    split: str | None = None  # Given only if the splitter has to pick it out of the catalog.
    note: str | None = None  # Tells the user of a choice that was made for them.

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self.catalog.warnings + audit.of_leaks(self.splitter.leaks if self.splitter else ())))

    def items(self, read: Callable[[Iterable[Chunk]], Iterator[Example | Skipped]]) -> Iterator[Example | Skipped]:
        """Reads the chunks with `read`, and yields the selected examples and every `Skipped` item."""
        if self.splitter is None or not (self.splitter.leaks or self.split):
            return read(self.catalog.chunks)
        spans = self.catalog.spans.items()
        return (x for span, listing in spans for x in selected(read(listing.chunks), span, self.splitter, self.split))


def selected(
    items: Iterable[Example | Skipped], span: str, splitter: Splitter | None, split: str | None
) -> Iterable[Example | Skipped]:
    """Returns those of a span's items that a `Selection` with this splitter and split takes. It needs no catalog."""
    if splitter is None:
        return items
    items = splitter.kept(items, span)
    if split is None:
        return items
    return (item for item in map(splitter.assign, items) if isinstance(item, Skipped) or item.split == split)


def divide(catalog: Catalog, data: Data, *, predicts_label: bool, needs_label: bool) -> tuple[Catalog, Splitter]:
    """Returns the part of the data that a run uses, and its splitter. Stops where the layout leaves a doubt."""
    misspelt_classes = catalog.class_warnings[0] if needs_label and catalog.is_indexed else []
    if doubts := [*catalog.listing.doubts, *catalog.listing.class_doubts, *misspelt_classes]:
        raise ImagenormError(f"{data.data}: {doubts[0]}")
    catalog = catalog.within(catalog.splits - catalog.set_aside(predicts_label=predicts_label))
    splitter = Splitter(frozenset(catalog.splits), data.eval_share, needs_label)
    if data.split_by is not None:
        column = find_column(data.split_by, catalog.listing.columns)
        splitter = dataclasses.replace(splitter, column=column, pattern=None if column else data.split_by)
        _check_split_by(catalog, splitter, f"{data.data}: split_by {data.split_by!r}")
    lowest, highest = 1.0, 0.0
    for example in catalog.outline() if splitter.by_hash else ():
        if isinstance(splitter.assign(example), Example):
            lowest, highest = min(lowest, splitter.fraction(example)), max(highest, splitter.fraction(example))
        if lowest < splitter.eval_share <= highest:  # Each side has an example, so the rest need not be read.
            break
    return catalog, splitter.with_both_sides(lowest, highest)


def without_copies(catalog: Catalog, splitter: Splitter, split: str = EVAL) -> Splitter:
    """Returns a splitter that leaves out held-out copies of training images. Stops if `split` holds nothing else."""
    leaks = catalog.leaks(dataclasses.replace(splitter, leaks=()) if splitter.by_hash else None)
    splitter = dataclasses.replace(splitter, leaks=tuple(leaks))
    source_split = split if splitter.by_hash else splitter.origin_of(split)
    for span in catalog.spans:
        copies = [x for x in leaks if x.is_left_out and x.split == source_split and x.source.startswith(span)]
        kept = (item for item in splitter.kept(catalog.outline(span=span), span) if isinstance(item, Example))
        if copies and source_split not in map(splitter.split_of, kept):
            remedy = "Give it images of its own, or leave it out to have the training split divided."
            if splitter.by_hash:
                remedy = "Remove the duplicates, keep them on one side with `split_by`, or raise `eval_share`."
            raise ImagenormError(
                f"{catalog.data.data}: every image of the {source_split} split is a copy of a training image "
                f"({copies[0].source} is the same as {copies[0].other}), so none is left to evaluate on. {remedy}"
            )
    return splitter


def _check_split_by(catalog: Catalog, splitter: Splitter, where: str) -> None:
    """Raises if `split_by` is a pattern that fails on an example, gives a single key, or puts a key in two splits."""
    try:
        re.compile(splitter.pattern or "")
    except re.error as error:
        raise ImagenormError(f"{where} is neither a column nor a regular expression ({error}). Mend it.") from None
    first_by_key: dict[str, Example] = {}
    unmatched = None
    for example in catalog.outline():
        if (key := splitter.key(example)) is None:
            unmatched = unmatched or example
        elif (first := first_by_key.setdefault(key, example)).split != example.split and not splitter.by_hash:
            raise ImagenormError(
                f"{where}: {key!r} is in the {first.split} split ({first.source}) and in the {example.split} split "
                f"({example.source}). Move it to one; or give the data without its own splits, to have it divided anew."
            )
    if len(first_by_key) < 2 or (unmatched and splitter.pattern):
        columns = suggestion(splitter.pattern or "", catalog.listing.columns) if catalog.listing.columns else ""
        problem = f"finds nothing for {unmatched.source}" if unmatched else "gives every example the same value"
        raise ImagenormError(
            f"{where} {problem}. Give a column, or a pattern whose first group is what stays together, such as "
            f"'(patient\\d+)_'. {columns if splitter.pattern else ''}".strip()
        )
