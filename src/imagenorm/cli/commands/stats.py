"""The `imagenorm stats` command, which measures images or merges saved statistics."""

import argparse
import functools
import logging
from typing import TextIO

from imagenorm import files
from imagenorm.cli.options import SOURCE_HELP, add_image_options, check_sources, reserved
from imagenorm.files import destinations

_log = logging.getLogger("imagenorm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=f"{SOURCE_HELP}; or a statistics.json")
    parser.add_argument(
        "--split", choices=["train", "eval", "test", "all"], help="the default is train, if there is one"
    )
    parser.add_argument("--by", metavar="KEY", help="also measure each group: by label, by split or by a column")
    parser.add_argument("--json", action="store_true", help="print what statistics.json holds")
    parser.add_argument("--out", metavar="FILE", help="also write that to a file")
    parser.add_argument("--report", nargs="?", const=True, metavar="FILE", help="also write a report")
    parser.add_argument(
        "--beam-arg",
        action="append",
        metavar="ARG",
        help="measure on Beam, as in --beam-arg=--runner=DaskRunner; may repeat",
    )
    add_image_options(parser)


def run(options: argparse.Namespace, out: TextIO) -> None:
    """Measures or loads each source, merges the statistics, and prints them. It also saves and reports if asked."""
    check_sources(options.sources, options)
    from imagenorm.cli.measuring import measure_or_load
    from imagenorm.cli.printing import list_skipped, print_statistics
    from imagenorm.core import storage

    workers = None
    if options.beam_arg:
        from imagenorm.distributed.measuring import BeamWorkers

        workers = BeamWorkers(options.beam_arg)
    report = "report.html" if options.report is True else options.report
    with (
        reserved(options.out, storage.Document.STATISTICS.kind, options.sources),
        reserved(report, destinations.REPORT, options.sources, is_default=options.report is True),
    ):
        results = [
            measure_or_load(source, options, with_details=bool(report), workers=workers) for source in options.sources
        ]
    measured = functools.reduce(storage.StatisticsFile.merge, (result for result, _ in results))
    list_skipped(measured, max((statistics.images for statistics in measured.features.values()), default=0))
    if options.out:
        measured.save(options.out)
    if report:
        from imagenorm.report.page import render

        profiles = [profile for _, profile in results if profile is not None]
        merged_profile = functools.reduce(type(profiles[0]).merge, profiles) if len(profiles) == len(results) else None
        files.write(report, render(measured, merged_profile))
        _log.info("Report: %s", report)
    if options.json:
        out.write(storage.to_text(measured.document(storage.Arrays())))
    else:
        print_statistics(measured, out)
