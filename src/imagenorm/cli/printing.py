"""Prints statistics, skipped examples and the result of a run."""

import logging
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from imagenorm import files
from imagenorm.core.statistics import Statistics
from imagenorm.core.storage import StatisticsFile
from imagenorm.fitting.units import white_level
from imagenorm.measure import groups

if TYPE_CHECKING:
    from imagenorm.tfx.local_runner import Result

_log = logging.getLogger("imagenorm")
_PASTED_CHANNELS = 16


def print_statistics(measured: StatisticsFile, out: TextIO) -> None:
    for name, statistics in measured.features.items():
        lines = [f"{name}: {statistics}", *_unit_scale_lines(statistics), *_group_table(statistics)]
        print(*lines, sep="\n", end="\n\n", file=out)


def _unit_scale_lines(statistics: Statistics) -> Iterator[str]:
    """Yields the mean and std on a scale of 0 to 1, ready to paste into code, where that makes sense."""
    white = white_level(statistics.dtype)
    if white == 1 or statistics.per == "pixel" or statistics.empty.any() or statistics.count.size > _PASTED_CHANNELS:
        return
    yield f"\nOn a scale of 0 to 1 (divided by {white}):"
    for name in ("mean", "std"):
        yield f"{name} = [{', '.join(f'{value / white:.8f}' for value in getattr(statistics, name).flat)}]"


def _group_table(statistics: Statistics) -> Iterator[str]:
    if not statistics.groups:
        return
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in groups.table(statistics)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    yield from filter(None, [groups.standing_apart(statistics)])


def list_skipped(measured: StatisticsFile, used: int) -> None:
    for item in measured.skipped:
        _log.warning("skipped %s: %s", item["source"], item["reason"])
    total = used + len(measured.skipped)
    _log.info(
        f"{total:,} found, {used:,} used, {len(measured.skipped):,} skipped; "
        f"{measured.passed_over:,} side files passed over"
    )


def print_result(result: "Result", out: TextIO) -> None:
    """Prints what a run measured, the model's scores, and where the results are."""
    from imagenorm.export import versions
    from imagenorm.tfx import outputs

    description = result.description
    list_skipped(result.statistics, sum(description.counts.values()))
    for key in description.images:
        print(f"{key}: {description.with_spacing(key).summary}", file=out)
    counts = ", ".join(f"{count:,} {split}" for split, count in sorted(description.counts.items(), reverse=True))
    print(f"{counts}; {result.scores.summary}\n", file=out)
    print_statistics(result.statistics, out)
    for name, value in result.metrics.items():
        if name != "example_count":
            print(f"Held-out {name.replace('_', ' ')}: {value:.4g}", file=out)
    print(*result.scores.comparisons(), sep="\n", file=out)
    if result.model is None:
        path = os.path.join(result.out, outputs.HELD_BACK)
        print(f"The model was held back by `evaluate` or `drift`, and earlier results stand. Report: {path}", file=out)
        return
    extras = {"Keras model": f"{result.model}/{versions.KERAS_FILE}", "TensorBoard": f"{result.model}/{versions.LOGS}"}
    paths = {
        "Statistics": "statistics.json",
        "Transform graph": outputs.TRANSFORM_GRAPH,
        "Model": result.model,
        **{title: path for title, path in extras.items() if files.exists(path)},
        "Report": outputs.REPORT,
    }
    for title, name in paths.items():
        print(f"{title + ':':17}{os.path.join(result.out, name)}", file=out)
