"""The `imagenorm compare` command, which tells whether two data sets differ, and why."""

import argparse
from typing import TextIO

from imagenorm.cli.options import add_image_options, check_sources
from imagenorm.config import Drift


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a source, a statistics.json or a run's output")
    parser.add_argument("second", metavar="B")
    parser.add_argument(
        "--threshold",
        metavar="T",
        help="for the shift in stds, the log of the std ratio and the histogram distance (0.25)",
    )
    parser.add_argument("--json", action="store_true")
    add_image_options(parser)


def run(options: argparse.Namespace, out: TextIO) -> int:
    threshold = Drift(**({"threshold": options.threshold} if options.threshold else {})).threshold
    check_sources([options.first, options.second], options)
    from imagenorm.cli.measuring import measure_or_load
    from imagenorm.core import storage
    from imagenorm.measure.comparison import compare_files

    pairs = (options.first, options.second), (options.second, options.first)
    first, second = (measure_or_load(source, options, like=other)[0] for source, other in pairs)
    results = compare_files(first.features, second.features, threshold)
    document = {"format": storage.FORMAT, "features": {result.feature: result.to_json() for result in results}}
    out.write(storage.to_text(document) if options.json else "\n".join(map(str, results)) + "\n")
    return int(any(result.drifted for result in results))
