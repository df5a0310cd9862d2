"""The `imagenorm run` command, which runs the TFX pipeline on this machine and prints its results."""

import argparse
from typing import TextIO

from imagenorm import extras
from imagenorm.cli.options import SOURCE_HELP, add_image_options, check_exists, config_for
from imagenorm.errors import ImagenormError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="CONFIG|SOURCE", help=SOURCE_HELP)
    parser.add_argument("--out", metavar="DIR", help="where the results go")
    parser.add_argument("--epochs", metavar="N")
    parser.add_argument("--force", action="store_true", help="run every step again, whatever is cached")
    parser.add_argument(
        "--max-drop", metavar="D", help="hold back a model this much worse than the last (auto); null pushes anyway"
    )
    parser.add_argument(
        "--beam-arg", action="append", metavar="ARG", help="as in --beam-arg=--runner=FlinkRunner; may repeat"
    )
    add_image_options(parser)


def run(options: argparse.Namespace, out: TextIO) -> int:
    config = config_for(options.source, options)
    config = config.replace(
        beam_pipeline_args=(*config.beam_pipeline_args, *(options.beam_arg or ())),
        out=options.out or config.out,
        evaluate=config.evaluate.replace(max_drop=options.max_drop) if options.max_drop else config.evaluate,
        train=config.train.replace(epochs=options.epochs) if options.epochs else config.train,
    )
    if not config.out:
        raise ImagenormError("run needs an output folder. Pass --out DIR, or set `out` in the config.")
    check_exists(config.data)
    extras.require("tfx")
    from imagenorm.cli import last_run

    return last_run.repeat_or_run(config, out, force=options.force)
