"""Chooses the task and its target from what a source holds, and says why. It needs no TensorFlow."""

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from imagenorm.config import LABEL, MASK, SOURCE, TARGET, Data, default_target
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.labels import BOOKKEEPING_COLUMN
from imagenorm.sources.names import find_column, question, some
from imagenorm.sources.proposal import FOLDER_COLUMN
from imagenorm.targets import cells, masks
from imagenorm.targets.table import TargetKind, row_of

_FEW_CLASSES = 20
_CLASS_COLUMN = re.compile(r"label|class|categor|(^|[\s_-])(id|idx|index|code)$|^y$", re.IGNORECASE)
_FOLDER_COLUMN = re.compile(rf"{FOLDER_COLUMN}(_\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+(,\d+)?")
_MOST_OPTIONS = 12


@dataclasses.dataclass(frozen=True)
class Objective:
    """Describes what a run learns."""

    task: str
    targets: tuple[str, ...]  # `label`, a feature, or columns.
    reason: str
    label: str | None = None  # The column that holds the label, if `target` named it.
    unused: tuple[str, ...] = ()  # Columns that nothing reads.

    def keys(self) -> dict[str, Any]:
        """Returns the config's keys that state this task and target explicitly."""
        target = self.targets[0] if len(self.targets) == 1 else list(self.targets)
        return {"task": self.task, "target": target} | ({"label": self.label} if self.label else {})

    def __str__(self) -> str:
        lines = [f"Task: {self.task}, to predict {self.label or ', '.join(self.targets)} ({self.reason})"]
        if self.unused:
            lines.append(
                f"Unused columns: {', '.join(self.unused)} (`target` predicts one; `columns` gives them to the model)"
            )
        return "\n".join(lines)


def infer(data: Data, catalog: Catalog) -> Objective:
    """Chooses the task and target, unless the config sets them. Raises where two readings are plausible."""
    choose = _from_task if data.task else _from_target if data.targets else _guess_objective
    objective = choose(data, catalog)
    if data.patch and row_of(objective.task).target_kind != TargetKind.IMAGE:
        raise ImagenormError(
            f"patch is for tasks that predict each pixel, and this one is {objective.task}: a piece need not show what "
            "the whole is labelled with. Use `size` instead."
        )
    read = [objective.label or catalog.label_column if name == LABEL else name for name in objective.targets]
    for name in data.columns:
        column = cells.require_column("columns", name, catalog.columns)
        if column in read:
            raise ImagenormError(f"columns: {name!r} is the target, which a request does not have. Take it out.")
        _require_numbers("columns", column, catalog)
    for name in sorted(str(f.normalize.by) for f in data.described().values() if f.normalize and f.normalize.by):
        if name == LABEL or cells.require_column("by", name, catalog.columns) in read:
            raise ImagenormError(f"by: {name!r} is a label, which a request does not have. Group by another column.")
    for name in data.groups:
        cells.require_column("where", name, catalog.columns)
    numbers = set(objective.targets) - {LABEL} if row_of(objective.task).target_kind == TargetKind.NUMBERS else ()
    for name in {*data.columns, *data.groups, *numbers} & {LABEL, SOURCE, *catalog.features}:
        raise ImagenormError(f"The column {name!r} has a name that each example already uses. Rename the column.")
    for name in set(data.columns) & set(data.groups):
        raise ImagenormError(f"{name!r} is both a number under `columns` and text under `by` or `where`. Keep one.")
    unused = tuple(name for name in _free_columns(data, catalog) if name not in read)
    return dataclasses.replace(objective, unused=unused)


def without_data(data: Data, features: Sequence[str] = (), *, has_labels: bool = True) -> Objective:
    """Assumes a task from names alone, for data that is out of reach and for components that are given no `task`."""
    features = list(features or data.described())
    if data.task:
        paired = next((name for name in _target_feature_names(data.task) if name in features), None)
        image = paired or (MASK if data.task == "segment" else features[0])
        default = image if row_of(data.task).target_kind == TargetKind.IMAGE else LABEL
        return Objective(data.task, data.targets or (default,), "set by `task`")
    targets = data.targets or (default_target(features, has_labels=has_labels),)
    is_image = targets[0] in (*features, TARGET, MASK)
    task = "classify" if targets == (LABEL,) else "image_to_image" if is_image else "regress"
    return Objective(task, targets, "assumed, since the data was not read; `task` says otherwise")


def _target_feature_names(task: str) -> tuple[str, str]:
    """Returns the names of the features that may be a task's target, the likelier first."""
    return (MASK, TARGET) if task == "segment" else (TARGET, MASK)


def _free_columns(data: Data, catalog: Catalog, also: Sequence[str] = ()) -> list[str]:
    """Returns the columns that the config does not use, without those that templates name, unless `also` has them."""
    named = [*data.columns, *data.groups, data.split_by or ""]
    taken = {find_column(name, catalog.columns) for name in named}
    taken |= set(catalog.listing.path_columns) - set(also)
    return [column for column in catalog.columns if column not in taken]


def _guess_objective(data: Data, catalog: Catalog) -> Objective:
    """Chooses a target: a target image, a label, a mask, the one column of measurements, or else the input."""
    if TARGET in catalog.features:
        return _objective_for_feature(TARGET, data, catalog)
    if catalog.has_labels:
        return _objective_for_label(data, catalog)
    if MASK in catalog.features:
        return _objective_for_feature(MASK, data, catalog)
    candidates = _possible_targets(data, catalog)
    if catalog.listing.label_doubt:
        raise _which_label(catalog.listing.label_doubt, data, catalog)
    measures = [
        column
        for column in candidates
        if not BOOKKEEPING_COLUMN.search(column) and column not in catalog.listing.path_columns
        and (numbers := cells.numbers_in(catalog.columns[column])) and _are_classes(column, numbers) is not True
    ]  # fmt: skip
    if len(measures) > 1:
        raise ImagenormError(
            f"{data.data}: has no label, and the columns {', '.join(measures)} all hold numbers. In a config, set "
            f"`target: {measures[0]}` or `target: [{', '.join(measures)}]` to predict them, or "
            f"`target: {catalog.features[0]}` for an autoencoder."
        )
    if measures:
        return _regression(measures, catalog, "there is no label, and this is the one column of measurements")
    if candidates:
        raise _which_label(f"has no label, but the column {some(candidates, 8)} may hold one", data, catalog)
    return Objective(
        "image_to_image", (catalog.features[0],), "an autoencoder, since there is no label, mask or target"
    )


def _possible_targets(data: Data, catalog: Catalog) -> list[str]:
    """Returns the unused columns that could be predicted: not constants, serial numbers, folds or an image's size."""
    folders = [name for name in catalog.listing.path_columns if _FOLDER_COLUMN.fullmatch(name)]
    free = _free_columns(data, catalog, also=() if data.has_templates else folders)
    sides = {find_column(side, free) for side in ("width", "height")}

    def may_be_target(column: str) -> bool:
        texts = list(filter(None, catalog.columns[column]))
        if len(set(texts)) < 2 or (None not in sides and column in sides):
            return False
        if BOOKKEEPING_COLUMN.search(column) or column in folders:
            return len(set(texts)) < len(texts) and bool(column in folders or _CLASS_COLUMN.search(column))
        return True

    return list(filter(may_be_target, free))


def _which_label(problem: str, data: Data, catalog: Catalog) -> ImagenormError:
    """Returns the error that offers each column as the label, and an autoencoder."""

    def as_yaml(value: object) -> str:
        is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z]\w*", value) and value.lower() != "null"
        return str(value) if is_word else json.dumps(value, ensure_ascii=False)

    columns, options = _possible_targets(data, catalog), []
    flags = [column for column in columns if cells.holds_truths(catalog.columns[column])]
    if len(flags) > 1:
        options.append(("Each column of 0 and 1 is a label, and they combine", [f"target: {as_yaml(flags)}"]))
    for column in columns[:_MOST_OPTIONS]:
        texts = list(dict.fromkeys(filter(None, catalog.columns[column])))
        has_lists = any(cells.to_list(text) is not None for text in texts)
        reason = f"Predict {column}, with values such as {some(repr(text[:30]) for text in texts[:2])}"
        options.append((reason, [f"label: {as_yaml(column)}", *["task: multilabel"] * has_lists]))
    options.append(("An autoencoder, which needs no labels", [f"target: {catalog.features[0]}"]))
    return question(data.data, problem, options)


def _from_target(data: Data, catalog: Catalog) -> Objective:
    name, *others = data.targets
    if name in catalog.features and not others:
        return _objective_for_feature(name, data, catalog)
    columns = _target_columns(data, catalog)
    if columns in ([LABEL], [catalog.label_column]):
        return _objective_for_label(data, catalog)
    if others and all(cells.holds_truths(catalog.columns[column]) for column in columns):
        return Objective("multilabel", tuple(columns), "each of these columns holds 0 or 1")
    numbers = cells.numbers_in(catalog.columns[columns[0]])
    if others or (numbers and len(set(numbers)) > 2):
        return _regression(columns, catalog, "`target` names numbers; `task: classify` would make them classes")
    return dataclasses.replace(_objective_for_column(columns[0], data, catalog), label=columns[0])


def _target_columns(data: Data, catalog: Catalog) -> list[str]:
    """Returns the columns that `target` names, or else the label."""
    if data.targets in ((), (LABEL,)):
        if not catalog.has_labels and catalog.listing.label_doubt:
            raise _which_label(catalog.listing.label_doubt, data, catalog)
        if not catalog.has_labels:
            others = [*catalog.features, *catalog.columns]
            raise ImagenormError(
                f"{data.data}: has no 'label' to predict; it holds {', '.join(others)}. Sort the images into two or "
                "more class folders, or set `target` to one of those."
            )
        return [LABEL]
    columns = [find_column(name, catalog.columns) for name in data.targets]
    for name, column in zip(data.targets, columns, strict=True):
        if name in catalog.features:
            raise ImagenormError(
                f"target: {name!r} is an image, which `task: segment` or `task: image_to_image` predicts, alone. "
                "Change `task` or `target`."
            )
        if column is None:
            choices = [*([LABEL] if catalog.has_labels else []), *catalog.features, *catalog.columns]
            raise ImagenormError(f"{data.data}: has no {name!r} to predict. {suggestion(name, choices)}")
    return list(dict.fromkeys(filter(None, columns)))


def _objective_for_label(data: Data, catalog: Catalog) -> Objective:
    if catalog.labels and catalog.labels.form == "vector":
        return _regression(catalog.labels.names, catalog, f"{catalog.labels.origin} holds rows of numbers")
    if catalog.label_column not in catalog.columns:
        return Objective("classify", (LABEL,), "each example has one label")
    return _objective_for_column(catalog.label_column or "", data, catalog)


def _objective_for_column(column: str, data: Data, catalog: Catalog) -> Objective:
    """Chooses multilabel, regress or classify from a column's cells. Raises if they are ambiguous."""
    texts = list(filter(None, catalog.columns[column]))
    distinct, numbers = set(texts), cells.numbers_in(texts)
    readable = [number for text in texts if (number := cells.to_number(text)) is not None]
    lists = [items for text in distinct if (items := cells.to_list(text)) is not None]
    if lists:
        _refuse_vectors(column, lists, data)
        return Objective("multilabel", (LABEL,), f"the column {column} holds lists")
    if numbers:
        are_classes, held = _are_classes(column, numbers), f"{len(set(numbers)):,} different numbers"
        if are_classes is None:
            raise ImagenormError(
                f"{data.data}: the column {column} holds {held} for {len(numbers):,} examples, all whole. In a config, "
                "set `task: classify` if they name classes, or `task: regress` if they measure something."
            )
        if not are_classes:
            return _regression([column], catalog, f"it holds {held} for {len(numbers):,} examples")
    elif 2 * sum(bool(_DECIMAL_COMMA.fullmatch(text)) for text in texts) > len(texts) and any("," in t for t in texts):
        raise ImagenormError(
            f"{data.data}: the column {column} holds values like {min(t for t in distinct if ',' in t)!r}. If they "
            "measure something, write them like 12 or 0.5. Otherwise set `task: multilabel` or `task: classify` in a "
            "config."
        )
    elif 2 * len(readable) > len(texts) and _are_classes(column, readable) is False:
        return _regression([column], catalog, "most of its cells hold measurements")
    elif all(text.replace(" ", "").isdigit() for text in distinct) and any(" " in text for text in distinct):
        return Objective("multilabel", (LABEL,), f"the column {column} holds lists of class numbers")
    elif separator := cells.separator_in(distinct) or " " * any(" " in text for text in distinct):
        # Names such as "tench, Tinca tinca" have more parts than there are names.
        parts = {part.strip() for text in distinct for part in text.split(separator)}
        if len(parts) + (separator in ", ") <= len(distinct):
            raise ImagenormError(
                f"{data.data}: the column {column} holds values like {min(t for t in distinct if separator in t)!r}. "
                f"In a config, set `task: multilabel` for {len(parts):,} labels that combine, or `task: classify` "
                f"for {len(distinct):,} classes."
            )
    return Objective("classify", (LABEL,), f"the column {column} holds {len(distinct):,} classes")


def _refuse_vectors(column: str, lists: list[list[str]], data: Data) -> None:
    """Refuses a box or a multi-hot row, which is a list too, but one whose places have a meaning."""
    is_one_length = len({len(items) for items in lists}) == 1 and len(lists[0]) > 1
    numbers = cells.numbers_in([item for items in lists for item in items])
    if is_one_length and numbers and (set(numbers) <= {0, 1} or not all(map(float.is_integer, numbers))):
        raise ImagenormError(
            f"{data.data}: the column {column} holds rows of {len(lists[0])} numbers, which are no labels' names. "
            "Give each number a column of its own, and list those under `target`."
        )


def _are_classes(column: str, numbers: Sequence[float]) -> bool | None:
    """Tells whether numbers name classes, rather than measure something. Returns None if both are plausible."""
    distinct = sorted(set(numbers))
    repeats, are_few = len(numbers) / len(distinct), len(distinct) <= _FEW_CLASSES
    if not all(number.is_integer() for number in distinct):
        return len(distinct) <= _FEW_CLASSES // 2 and repeats >= 2
    are_counted = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    if _CLASS_COLUMN.search(column):
        return True if are_few or are_counted or repeats >= 2 else None
    if len(distinct) <= 5 or (are_counted and are_few):
        return True
    return False if repeats < 5 else True if are_few or are_counted else None


def _regression(columns: Sequence[str], catalog: Catalog, reason: str) -> Objective:
    for column in columns:
        _require_numbers("target", column, catalog)
    return Objective("regress", tuple(columns), reason)


def _require_numbers(key: str, column: str, catalog: Catalog) -> None:
    """Refuses a column unless most cells hold numbers. The few others are named later, with their examples."""
    texts = list(filter(None, catalog.columns[column]))
    words = [text for text in texts if cells.to_number(text) is None]
    if 2 * len(words) >= len(texts):
        held = f"values like {words[0]!r:.40}" if words else "nothing"
        raise ImagenormError(f"{key}: the column {column} holds {held}. It needs numbers, written like 12 or 0.5.")


def _objective_for_feature(name: str, data: Data, catalog: Catalog) -> Objective:
    """Chooses segment or image_to_image for a target image, from its options and its first few samples."""

    def pixels(reason: str) -> Objective:
        return Objective("image_to_image", (name,), reason)

    feature = data.features.get(name)
    if feature and feature.image.indices:
        return Objective("segment", (name,), "it is decoded with `indices`")
    if name != MASK:
        return pixels("the target is an image")
    if feature and "normalize" in feature.model_fields_set and feature.normalize:
        return pixels("the masks are normalized; `task: segment` would read them as class ids")
    if getattr(getattr(data, "evaluate", None), "max_error", None):
        return pixels("evaluate.max_error bounds a squared error; `task: segment` would read the masks as class ids")
    samples = dict(masks.first_samples(name, data, catalog))
    for source, sample in samples.items():
        if sample.has_shades:
            return pixels(f"the mask of {source} holds shades; `task: segment` would read them as class ids")
    for source, sample in samples.items():
        if sample.has_colours and not (feature and feature.image.channels):
            raise ImagenormError(
                f"{source}: its mask holds a few colours, or several bands, and no class ids. Save the masks "
                "with a palette or as one band of ids; or set `task: image_to_image` in a config to predict the bands."
            )
    if any(sample.has_colours for sample in samples.values()) and feature and feature.image.channels != 1:
        return pixels("the masks have several channels")
    return Objective("segment", (name,), "the masks hold class ids")


def _from_task(data: Data, catalog: Catalog) -> Objective:
    """Finds the target for the task that the config sets."""
    task = data.task or ""
    kind, objective = row_of(task).target_kind, Objective(task, (LABEL,), "set by `task`")
    if kind == TargetKind.IMAGE:
        return dataclasses.replace(objective, targets=_image_target(data, catalog))
    if kind == TargetKind.NUMBERS:
        columns = _number_columns(data, catalog)
        if not set(columns) <= set(catalog.columns):  # The label of a record, or a folder's name.
            return objective
        return dataclasses.replace(_regression(columns, catalog, objective.reason), task=task)
    column, *others = _target_columns(data, catalog)
    if kind == TargetKind.LABELS and len(data.targets) > 1:
        return dataclasses.replace(objective, targets=(column, *others))
    if others:
        raise ImagenormError(f"task: {task} predicts one column, but `target` names several. Keep one.")
    return objective if column in (LABEL, catalog.label_column) else dataclasses.replace(objective, label=column)


def _number_columns(data: Data, catalog: Catalog) -> list[str]:
    if data.targets in ((), (LABEL,)) and catalog.labels and catalog.labels.form == "vector":
        return list(catalog.labels.names)
    if data.targets or catalog.has_labels:
        return [catalog.label_column or name if name == LABEL else name for name in _target_columns(data, catalog)]
    columns = [name for name in _free_columns(data, catalog) if cells.numbers_in(catalog.columns[name])]
    if len(columns) != 1:
        raise ImagenormError(
            f"task: {data.task} predicts numbers, and the data has {len(columns)} columns of them. "
            + (f"Set `target` to some of: {', '.join(columns)}." if columns else "List them in a manifest.")
        )
    return columns


def _image_target(data: Data, catalog: Catalog) -> tuple[str, ...]:
    is_segment = data.task == "segment"
    paired = [name for name in _target_feature_names(data.task or "") if name in catalog.features]
    targets = data.targets or tuple(paired or catalog.features)[:1]
    if len(targets) > 1 or targets[0] not in catalog.features or (is_segment and len(catalog.features) == 1):
        raise ImagenormError(
            f"task: {data.task} predicts an image, and the data holds {', '.join(catalog.features)}. "
            "Put masks/ or targets/ beside images/, or set `target` to one of the features."
        )
    return targets
