"""The `imagenorm report` command, which writes the HTML report of saved results, or of images and their steps."""

import argparse
import os
from typing import TextIO

from imagenorm import files
from imagenorm.cli.options import SOURCE_HELP, add_image_options, check_exists, is_saved, refuse_reading_flags, reserved
from imagenorm.files import destinations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=f"a run's output or a statistics.json; or {SOURCE_HELP}")
    parser.add_argument("--out", metavar="FILE", help="by default, report.html beside saved results, or else here")
    parser.add_argument(
        "--split", choices=["train", "eval", "test", "all"], help="the default is train, if there is one"
    )
    add_image_options(parser)


def run(options: argparse.Namespace, out: TextIO) -> None:
    check_exists(source := options.source)
    from imagenorm.cli.measuring import measure_and_fit
    from imagenorm.core import storage
    from imagenorm.report.page import render, report_on

    folder = ""
    # An ImageStatistics artifact has no run's marker.
    if is_measured := is_saved(source) or files.exists(os.path.join(source, storage.FILE_NAME)):
        refuse_reading_flags(source, options)
        folder = source if files.is_folder(source) else os.path.dirname(source)
    path = options.out or os.path.join(folder, "report.html")
    with reserved(path, destinations.REPORT, [source], is_default=not options.out):
        if is_measured:
            files.write(path, report_on(source))
        else:
            profile, fitted = measure_and_fit(source, options)
            files.write(path, render(profile.statistics_file(), profile, preview=fitted))
    print(path, file=out)
