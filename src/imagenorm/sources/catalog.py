"""A `Catalog` tells what a data set holds, without decoding its images."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from imagenorm import files
from imagenorm.config import MASK, Data, default_target
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.sources import audit, leaks
from imagenorm.sources.examples import EVAL, TEST, TRAIN, Chunk, Example, printable
from imagenorm.sources.labels import Labels
from imagenorm.sources.leaks import Leak
from imagenorm.sources.protocol import Listing


class Accounts(NamedTuple):
    """Names every file that was found, in one of three groups. The last two give the reason."""

    used: list[str]
    skipped: dict[str, str]
    passed_over: dict[str, str]


class Divider(Protocol):
    """Puts examples in splits. It must be hashable."""

    def split_of(self, example: Example) -> str | None: ...


@dataclasses.dataclass(frozen=True)
class Catalog:
    data: Data
    listing: Listing
    span_listings: dict[int, tuple[str, Listing]]  # The location and the listing of each span, by its number.

    @property
    def spans(self) -> dict[str, Listing]:
        """Returns the listing of each span, by a prefix that tells its examples' names from another span's."""
        if len(self.span_listings) == 1:
            return {"": self.listing}
        return {f"span {number}: ": listing for number, (_, listing) in self.span_listings.items()}

    def of_span(self, number: int) -> "Catalog":
        """Returns the catalog of one span alone."""
        location, listing = self.span_listings[number]
        is_whole = len(self.span_listings) == 1  # Reusing self keeps its cached properties.
        return self if is_whole else Catalog(self.data.replace(data=location), listing, {0: (location, listing)})

    @property
    def chunks(self) -> list[Chunk]:
        return list(self.listing.chunks)

    @property
    def features(self) -> list[str]:
        return self.listing.features

    @property
    def splits(self) -> set[str | None]:
        """Returns the splits that the source itself names. It includes None if some examples are in no split."""
        return self.listing.splits

    @property
    def labels(self) -> Labels | None:
        return self.listing.labels

    @property
    def has_labels(self) -> bool:
        return self.labels is not None

    @property
    def label_column(self) -> str | None:
        return self.labels.names[0] if self.labels and len(self.labels.names) == 1 else None

    @functools.cached_property
    def columns(self) -> dict[str, list[str]]:
        """Returns every example's value in each column."""
        rows = [example.metadata for example in self.outline()] if self.listing.columns else []
        return {name: [row.get(name, "") for row in rows] for name in self.listing.columns}

    @property
    def is_indexed(self) -> bool:
        return all(chunk.is_indexed for chunk in self.listing.chunks)

    @property
    def _decode_options(self) -> dict[str, Image]:
        return {name: self.data.feature(name).stored_as() for name in self.features}

    def outline(self, *, exact: bool = True, span: str | None = None) -> Iterator[Example]:
        """Yields the examples without their pixels. Unless `exact`, a file of several images may yield one example."""
        images, listing = self._decode_options, self.listing if span is None else self.spans[span]
        return (example for chunk in listing.chunks for example in chunk.outline(images, exact=exact))

    @functools.cached_property
    def unlabelled_splits(self) -> list[str | None]:
        """Returns the splits in which no example has a label, though the training split has labels."""
        others = [split for split in (EVAL, TEST, None) if split in self.splits]
        if not self.has_labels or TRAIN not in self.splits:
            return []
        return [s for s in others if all(e.label is None for e in self.within([s]).outline(exact=False))]

    def set_aside(self, *, predicts_label: bool) -> set[str | None]:
        """Returns the splits that a run leaves out.

        If it `predicts_label`, those are the unlabelled ones. None (examples in no split) is among them if the source
        has both a training and a held-out split.
        """
        unlabelled = set(self.unlabelled_splits if predicts_label else ())
        is_full = TRAIN in self.splits and (self.splits - unlabelled) & {EVAL, TEST}
        return unlabelled | (self.splits & {None} if is_full else set())

    def leaks(self, divider: Divider | None = None) -> list[Leak]:
        """Finds the held-out images that an earlier split has too, by the source's own splits or by a divider's."""
        if divider not in self._leak_cache:  # Each step of a run calls this.
            targets = self.data.targets or (default_target(self.features, has_labels=self.has_labels),)
            # Only inputs are compared, since masks may well be equal.
            inputs = [name for name in self.features if name not in (*targets, MASK)] or self.features
            split_of = divider.split_of if divider else self._source_split
            self._leak_cache[divider] = leaks.find(self.spans, self._decode_options, inputs, split_of)
        return self._leak_cache[divider]

    @functools.cached_property
    def _leak_cache(self) -> dict[Divider | None, list[Leak]]:
        return {} if len(self.splits) > 1 else {None: []}

    def _source_split(self, example: Example) -> str | None:
        return example.split or (None if TRAIN in self.splits else TRAIN)

    @property
    def is_too_large_to_compare(self) -> bool:
        """Tells whether the data, or one of its spans, is too large for `leaks` to search."""
        return any(leaks.is_too_large(listing, self._decode_options) for listing in self.spans.values())

    @functools.cached_property
    def warnings(self) -> list[str]:
        """Returns the warnings that are quick to find. Records and buckets are not read for them."""
        return self.find_warnings(thorough=False)

    def find_warnings(self, *, thorough: bool) -> list[str]:
        """Returns the warnings on layout, classes and leaks. Unless `thorough`, slow comparisons are left out."""
        warnings = [*self.listing.doubts, *self.listing.class_doubts, *self.listing.warnings]
        warnings += audit.of_passed_over(self.listing, self.name_of)
        for split in sorted(self.set_aside(predicts_label=True) | self.set_aside(predicts_label=False), key=str):
            if first := next(self.within([split]).outline(exact=False), None):
                warnings.append(audit.of_set_aside(split, first.source, split in self.unlabelled_splits))
        if len(self.splits) > 1:
            if thorough or self.is_indexed:
                warnings += itertools.chain(*self.class_warnings)
            if thorough or (files.is_local(self.listing.root) and leaks.are_files(self.listing, self._decode_options)):
                warnings += audit.of_leaks(self.leaks())
        return list(dict.fromkeys(warnings))

    @functools.cached_property
    def class_warnings(self) -> tuple[list[str], list[str]]:
        """Returns two lists of warnings on held-out classes: spelled differently in training, and absent there."""
        if self.labels is None or self.labels.form == "vector" or len(self.splits) < 2:
            return [], []
        return audit.of_classes(self.outline(exact=False), self.labels)

    def name_of(self, path: str) -> str:
        """Returns a path as messages show it: relative to the source's root."""
        return printable(path.removeprefix(os.path.join(self.listing.root, "")))

    def accounts(self) -> Accounts:
        skipped = {self.name_of(path): reason for path, reason in self.listing.skipped}
        used = sorted({self.name_of(path) for path in self.listing.used or ()})
        passed_over = {self.name_of(item.path): item.reason for item in self.listing.passed_over}
        return Accounts(used, {name: skipped[name] for name in sorted(set(skipped) - set(used))}, passed_over)

    def only(self, split: str | None) -> "Catalog":
        """Keeps the examples that the source itself puts in a split. No other split's files are opened."""
        if split not in self.splits:
            named = ", ".join(sorted(filter(None, self.splits)))
            raise ImagenormError(
                f"the data has no {split!r} split; it has {named or 'no splits of its own'}. "
                "Leave the split out, or name the folders with `splits` in a config."
            )
        return self.within([split])

    def within(self, splits: Collection[str | None]) -> "Catalog":
        """Returns the catalog of the examples that the source puts in these splits."""
        if self.splits <= set(splits):
            return self

        def narrow(listing: Listing) -> Listing:
            chunks = [kept for chunk in listing.chunks if (kept := chunk.only(splits))]
            return dataclasses.replace(listing, chunks=chunks, splits=listing.splits & set(splits), expected=None)

        spans = {number: (location, narrow(listing)) for number, (location, listing) in self.span_listings.items()}
        return Catalog(self.data, narrow(self.listing), spans)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Returns a digest of the examples' names and labels, and of their files' sizes and times of change."""
        digest = hashlib.sha256()
        for chunk in self.listing.chunks:
            digest.update(ascii(chunk.identity()).encode())
        return digest.hexdigest()
