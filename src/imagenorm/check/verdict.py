"""The outcome of a check, and its text and JSON."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

CAUSES = ("bgr", "scale", "mean_std", "layout", "resize", "interpolation", "exif", "alpha", "unknown")


class Levels(NamedTuple):
    """The mean and the largest of some errors, in pixel levels. They are None where shapes differ."""

    mean: float | None = None
    largest: float | None = None

    @classmethod
    def of(cls, *errors: np.ndarray) -> "Levels":
        largest = max(float(part.max()) for part in errors)
        return cls(float(np.mean([part.mean() for part in errors])), largest) if math.isfinite(largest) else cls()

    def __str__(self) -> str:
        return (
            "not comparable"
            if self.mean is None
            else f"{self.mean:,.1f} levels on average, at most {self.largest:,.1f}"
        )


class Finding(NamedTuple):
    cause: str
    problem: str
    remedy: str
    levels: Levels = Levels()


class Impact(NamedTuple):
    """What the client's preprocessing does to real images."""

    images: int
    levels: Levels
    changed: int | None  # How many of the model's answers change. None if there is no model.
    unusable: int  # For these the client failed, or gave a shape that the model does not take.


@dataclasses.dataclass
class Verdict:
    findings: list[Finding]
    probes: int
    rounding: Levels  # What remains once the findings are accounted for.
    impact: Impact | None = None

    @property
    def causes(self) -> list[str]:
        return [cause for cause in CAUSES if any(finding.cause == cause for finding in self.findings)]

    def document(self) -> dict[str, Any]:
        findings = [finding._asdict() | {"levels": finding.levels._asdict()} for finding in self.findings]
        impact = self.impact and self.impact._asdict() | {"levels": self.impact.levels._asdict()}
        return {
            "agrees": not findings,
            "causes": self.causes,
            "findings": findings,
            "probes": self.probes,
            "data": impact,
        }

    def __str__(self) -> str:
        lines = [f"The client agrees on {self.probes} probes. Rounding differs by {self.rounding}."]
        if self.findings:
            lines = [f"The client does not agree: {', '.join(self.causes)}."]
        for cause, problem, remedy, levels in self.findings:
            size = "" if levels.mean is None else f" That is {levels}."
            lines += ["", f"{cause}: {problem}{size}", f"  {remedy}"]
        if self.impact:
            images, levels, changed, unusable = self.impact
            lines += ["", f"On {images:,} images of the data, the difference is {levels}."]
            lines += [f"For {unusable:,} of them, it gives nothing that the model can take."] if unusable else []
            lines += [] if changed is None else [f"{changed:,} of the model's {images:,} answers change."]
        return "\n".join(lines)
