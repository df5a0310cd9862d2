"""The `scores.json` file: a model's metrics, beside those of the trivial prediction and the last pushed model."""

import dataclasses
import json
import math
from typing import Any, NamedTuple

from imagenorm import files
from imagenorm.core import storage

FILE_NAME = "scores.json"
VALIDATION = "val_"  # What Keras puts before the name of a figure on the validation set.
_STANDARD_ERRORS = 2
_POINTS_BETWEEN_RUNS, _SHARE_BETWEEN_RUNS = 0.05, 0.1  # For scores from 0 to 1, and for errors.


class Estimate(NamedTuple):
    """A model's figure on some examples, with its standard error."""

    figure: float | None
    error: float | None
    examples: int


@dataclasses.dataclass(frozen=True)
class Scorecard:
    """The figures of one model. All but `splits` are of the evaluation split, and one that is not finite is None."""

    task: str
    summary: str  # A few words on the target.
    metric: str
    higher_is_better: bool
    examples: int
    model: float | None
    trivial: float | None
    parts: dict[str, float | None]  # The model's figure for each class or column.
    classes: list[str]
    curve: dict[str, list[float]]  # By epoch, on the training set and, under `VALIDATION`, the validation set.
    counts: dict[str, Any]  # From `Task.counts`, summed.
    sample: dict[str, Any]  # From `Task.sample`.
    last_pushed: float | None = None
    last_version: str | None = None
    last_problem: str | None = None  # Why that version has no figure.
    max_drop: float | None = None  # In the figure's units. None holds nothing back.
    error: float | None = None  # The standard error of `model`.
    splits: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # Each other split's `Estimate`.
    kept_epoch: int | None = None  # With early stopping, the epoch whose weights the model has, counted from 1.

    def shortfall(self, figure: float, reference: float) -> float:
        """Returns how much worse a figure is than a reference, which is negative if it is better."""
        return (reference - figure) * (1 if self.higher_is_better else -1)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.model, self.error, self.examples)

    def noise(self, estimate: Estimate, reference: Estimate) -> float:
        """Returns the largest shortfall from a reference that sampling error or another training run would explain."""
        if self.higher_is_better:
            return max(_POINTS_BETWEEN_RUNS, _STANDARD_ERRORS * math.hypot(estimate.error or 0, reference.error or 0))
        # An error has no bound, so a few wild predictions would excuse themselves by their own spread.
        spread = (reference.error or 0) * math.sqrt(1 + reference.examples / max(estimate.examples, 1))
        return max(_SHARE_BETWEEN_RUNS * abs(reference.figure or 0), _STANDARD_ERRORS * spread)

    @property
    def has_dropped(self) -> bool:
        """Whether the model is worse than the last pushed one by over `max_drop`, or cannot be compared with it."""
        if self.max_drop is None or self.last_pushed is None:
            return self.max_drop is not None and self.last_problem is not None
        if self.model is None:
            return True
        drop = self.shortfall(self.model, self.last_pushed)
        return drop > self.max_drop + 1e-12 * abs(self.last_pushed)  # 1.0 - 0.95 is a little over 0.05.

    def comparisons(self) -> list[str]:
        """Returns the lines to print under the model's own figure, which break it down and compare it with others."""
        lines = [f"  {name}: {as_text(value)}" for name, value in self.parts.items()] if len(self.parts) <= 12 else []
        lines.append(f"The trivial prediction, which ignores the image: {as_text(self.trivial)}")
        for split, estimate in self.splits.items():
            lines.append(f"On {estimate['examples']:,} examples of the {split} split: {as_text(estimate['figure'])}")
        if self.last_version is not None:
            figure = f"not scored, since {self.last_problem}" if self.last_problem else as_text(self.last_pushed)
            lines.append(f"The last pushed model (version {self.last_version}), on the same data: {figure}")
        return [*lines, self.why_held_back()] if self.has_dropped else lines

    def why_held_back(self) -> str:
        cause = f"is worse by more than evaluate.max_drop allows ({self.max_drop:.4g})"
        return (
            f"The new model {'cannot be compared with the last pushed one' if self.last_problem else cause}. "
            "To push it anyway, pass --max-drop null, or set `evaluate: {max_drop: null}`."
        )

    def save(self, path: files.PathLike) -> None:
        # A line for each key, and not for each of the sample's pixels.
        document = {"format": storage.FORMAT, **vars(self)}
        lines = (f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in document.items())
        files.write(path, "{\n" + ",\n".join(lines) + "\n}\n")

    @classmethod
    def load(cls, path: files.PathLike) -> "Scorecard":
        def parse(document: Any, _: Any) -> "Scorecard":
            return cls(
                **{field.name: document[field.name] for field in dataclasses.fields(cls) if field.name in document}
            )

        return storage.read_document(path, storage.Document.SCORES, parse)


def as_text(figure: float | None) -> str:
    return "no finite figure" if figure is None else f"{figure:.4g}"
