"""Defines `Source`, the interface of a way to arrange examples, and the `Listing` that it returns."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from imagenorm.config import IMAGE
from imagenorm.sources.examples import Chunk, Skipped
from imagenorm.sources.labels import Labels
from imagenorm.sources.location import FoundFile, Location, PassedOver


@dataclasses.dataclass
class Listing:
    """The examples that a source finds in its files, and an account of each file. No pixels are read for it."""

    chunks: Sequence[Chunk] = ()
    features: list[str] = dataclasses.field(default_factory=lambda: [IMAGE])
    splits: set[str | None] = dataclasses.field(default_factory=lambda: {None})
    labels: Labels | None = None
    columns: list[str] = dataclasses.field(default_factory=list)  # The keys of `Example.metadata`.
    expected: int | None = None  # How many examples there are, where that is known.

    used: list[str] | None = None  # Paths. None means all the files that the source was handed.
    skipped: list[Skipped] = dataclasses.field(default_factory=list)  # Paths that are already known to be bad.
    passed_over: list[PassedOver] = dataclasses.field(default_factory=list)
    containers: list[str] = dataclasses.field(default_factory=list)  # The archives that those paths lead into.

    kinds: list[str] = dataclasses.field(default_factory=list)  # The names of the sources that made the chunks.
    root: str = ""  # The folder that names are relative to.
    split_places: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # As the key `splits` would say it.
    path_columns: list[str] = dataclasses.field(default_factory=list)  # The columns that templates name.
    inferred_features: dict[str, dict[str, object]] = dataclasses.field(default_factory=dict)  # As a config says them.
    layout_reason: str = ""  # Why inference took several files for one example.
    notes: list[str] = dataclasses.field(default_factory=list)  # What was inferred.
    warnings: list[str] = dataclasses.field(default_factory=list)
    doubts: list[str] = dataclasses.field(default_factory=list)  # Open questions about the splits, which stop.
    tables: list[str] = dataclasses.field(default_factory=list)  # The paths of those that were read. They are used too.
    label_doubt: str = ""  # Why a table gave no labels. It stops a run that has nothing else to predict.
    class_doubts: list[str] = dataclasses.field(default_factory=list)  # On which folders are classes. They stop a run.

    def pass_over(self, paths: Iterable[str], reason: str) -> None:
        """Leaves out files that could have been data, which earns a warning."""
        self.passed_over += [PassedOver(path, reason, is_data=True) for path in paths]


@dataclasses.dataclass(frozen=True)
class Source:
    """Describes one way to arrange examples, as a row of `table.SOURCES`."""

    name: str
    fits: Callable[[FoundFile, Location], bool]  # The first row that fits a file is handed it.
    list: Callable[[list[FoundFile], Location], Listing]
    takes_templates: bool = False
