"""The `imagenorm clean` command, which frees the disk of what the newest run does not need."""

import argparse
import os
from typing import TextIO

from imagenorm import extras, files, gc_freeze
from imagenorm.errors import ImagenormError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the output folder of `imagenorm run`")


def run(options: argparse.Namespace, out: TextIO) -> None:
    work = files.work_folder(files.absolute(options.folder))
    if not files.exists(os.path.join(work, files.OUTPUT_MARKER)):
        raise ImagenormError(
            f"{options.folder}: is not the output of a run on this machine. Give the folder that was `--out`."
        )
    extras.require("tfx")
    with gc_freeze.loading("tfx"):
        from imagenorm.tfx import cleaning

    freed = cleaning.clean(work)
    print(f"Freed {freed / 1e6:,.1f} MB in {work}. The results and every pushed model are kept.", file=out)
