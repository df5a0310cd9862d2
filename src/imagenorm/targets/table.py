"""The tasks, a row each. A row is plain data, so that a task can be chosen without loading TensorFlow."""

import enum
import pkgutil
from typing import TYPE_CHECKING, NamedTuple

from imagenorm.errors import ImagenormError, suggestion

if TYPE_CHECKING:
    from imagenorm.tasks.protocol import Task


class TargetKind(enum.Enum):
    """The kinds of data in which a task can find its target."""

    LABEL = "a label"
    LABELS = "a list of labels, or columns of 0 and 1"
    NUMBERS = "columns of numbers"
    IMAGE = "an image"


class TaskRow(NamedTuple):
    """Describes a task without importing its class."""

    path: str  # Of the class, as "module:name".
    target_kind: TargetKind
    metric: str  # The figure that a model is judged by.
    higher_is_better: bool

    def load(self) -> "type[Task]":
        return pkgutil.resolve_name(self.path)


TASKS = {
    "classify": TaskRow("imagenorm.tasks.classify:Classify", TargetKind.LABEL, "accuracy", higher_is_better=True),
    "multilabel": TaskRow("imagenorm.tasks.multilabel:Multilabel", TargetKind.LABELS, "F1", higher_is_better=True),
    "regress": TaskRow(
        "imagenorm.tasks.regress:Regress", TargetKind.NUMBERS, "mean_absolute_error", higher_is_better=False
    ),
    "segment": TaskRow("imagenorm.tasks.segment:Segment", TargetKind.IMAGE, "mean_IoU", higher_is_better=True),
    "image_to_image": TaskRow(
        "imagenorm.tasks.image_to_image:ImageToImage", TargetKind.IMAGE, "mean_squared_error", higher_is_better=False
    ),
}


def row_of(task: str) -> TaskRow:
    if task not in TASKS:
        raise ImagenormError(f"task: there is no task {task!r}. {suggestion(task, TASKS)}")
    return TASKS[task]
