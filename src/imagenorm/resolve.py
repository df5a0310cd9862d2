"""`resolve` lists a source and describes its data once, for every command, function and component to consume."""

import dataclasses
import functools
import hashlib
import json
import logging

from imagenorm.config import LABEL, Config, Feature
from imagenorm.config.templates import SPLIT
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.sources import audit, spacings
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import ALL, EVAL, TEST, TRAIN
from imagenorm.sources.listing import list_source
from imagenorm.sources.splits import Selection, Splitter, divide, without_copies
from imagenorm.targets.cell_reader import CellReader
from imagenorm.targets.inference import Objective, infer
from imagenorm.targets.table import TargetKind, row_of

_log = logging.getLogger("imagenorm")


@dataclasses.dataclass(frozen=True)
class ResolvedData:
    """Describes a data set, whether or not a model could be trained on it.

    Costly properties are computed on first use and cached, also in a pickled copy.
    """

    config: Config
    catalog: Catalog

    @property
    def features(self) -> dict[str, Feature]:
        config = self._with_spacing(self.config)
        return {name: config.feature(name) for name in self.catalog.features}

    @functools.cached_property
    def spacing(self) -> tuple[float, ...] | None:
        """Returns the spacing that volumes are resampled to. A median is that of the split which a run trains on."""
        if isinstance(self.config.spacing, str):
            return spacings.median(*self.division)
        if self.config.spacing:
            spacings.check_is_stated(self.catalog)
        return self.config.spacing

    def _with_spacing(self, config: Config) -> Config:
        return config.overridden({"spacing": self.spacing}, {}) if self.spacing else config

    @property
    def fingerprint(self) -> str:
        """Returns a digest that changes with the config and with any example's name, label or file."""
        text = json.dumps([self.config.given(), self.catalog.fingerprint], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def for_training(self) -> "TrainingData":
        """Returns the data with its task, target and spacing chosen. Raises where two readings are plausible."""
        data = self._with_task()
        return dataclasses.replace(data, config=self._with_spacing(data.config))

    def _with_task(self) -> "TrainingData":
        objective = infer(self.config, self.catalog)
        config = self.config.replace(**objective.keys())
        # Sources read labels as they list, so a `target` that makes another column the label needs another listing.
        return TrainingData(config, resolve(config).catalog if objective.label else self.catalog, objective)

    @functools.cached_property
    def division(self) -> tuple[Catalog, Splitter]:
        """Returns the examples that a run uses, and the splitter that assigns each to its split."""
        try:
            return self._with_task().division
        except ImagenormError:  # Data without a task is still measured. An error about the splits is raised again.
            return divide(self.catalog, self.config, predicts_label=True, needs_label=False)

    def to_measure(self, split: str | None = None) -> Selection:
        """Selects a split whole. By default that is the training split, or everything where the source has none."""
        splits = self.catalog.splits
        if split is not None or SPLIT in self.config.groups:  # Comparing the splits takes them all.
            return self.select(split, keep_own=True)
        if doubts := self.catalog.listing.doubts:
            raise ImagenormError(f"{self.config.data}: {doubts[0]} To measure everything, pass --split all.")
        if TRAIN not in splits and not (None in splits and splits & {EVAL, TEST}):
            return self.select()
        note = "Measuring the training split. `--split all` pools the splits." if len(splits) > 1 else None
        return Selection(self.catalog.only(TRAIN if TRAIN in splits else None), note=note)

    def select(self, split: str | None = None, *, keep_own: bool = False) -> Selection:
        """Selects a split as a run has it, or with None every example.

        With `keep_own`, a split that the source names is taken whole, even if a run would divide it or leave it out.
        """
        if split in (None, ALL):
            return Selection(self.catalog)
        if split not in (TRAIN, EVAL, TEST):
            raise ImagenormError(f"there is no split {split!r}. {suggestion(str(split), [TRAIN, EVAL, TEST, ALL])}")
        is_whole = keep_own and split in self.catalog.splits
        source_splitter = Splitter(frozenset(self.catalog.splits), self.config.eval_share)
        catalog, splitter = (self.catalog, source_splitter) if is_whole else self.division
        is_hashed = splitter.by_hash and not is_whole and split != TEST
        chosen = catalog if is_hashed else catalog.only(splitter.origin_of(split))
        if is_hashed:
            _log.info(f"{split}: as a run divides the data, which keeps {self.config.eval_share:.0%} for evaluation")
        elif is_whole and split == TRAIN and splitter.by_hash:
            _log.info(f"{split}: all of it, including the {self.config.eval_share:.0%} that a run keeps for evaluation")
        if split != TRAIN and (is_hashed or not splitter.by_hash):  # There is a training split to compare with.
            if catalog.is_too_large_to_compare:
                _log.info(audit.NOT_COMPARED)
            splitter = without_copies(catalog, splitter, split)
        return Selection(chosen, splitter, split if is_hashed else None)


@dataclasses.dataclass(frozen=True)
class TrainingData(ResolvedData):
    """Describes a data set and what a run learns from it. Its config states the task and the target outright."""

    objective: Objective

    @functools.cached_property
    def division(self) -> tuple[Catalog, Splitter]:
        label_columns = self.catalog.labels.names if self.catalog.labels else ()
        predicts_label = set(self.objective.targets) <= {LABEL, *label_columns}
        needs_label = row_of(self.objective.task).target_kind == TargetKind.LABEL
        return divide(self.catalog, self.config, predicts_label=predicts_label, needs_label=needs_label)

    @functools.cached_property
    def cell_reader(self) -> CellReader:
        """Returns the reader of each example's target and columns."""
        return CellReader(self.config, self.catalog)


def resolve(config: Config) -> ResolvedData:
    """Lists the source that a config names. Only headers and labels are read, and no task is needed."""
    return ResolvedData(config, Catalog(config, *list_source(config)))
