"""The `imagenorm init` command, which writes a starter config for the data in a folder."""

import argparse
import logging
import os
import shlex
from typing import TextIO

from imagenorm import files
from imagenorm.cli.options import add_image_options, check_exists, config_for, is_config, reserved
from imagenorm.errors import ImagenormError
from imagenorm.files import destinations

_CONFIG = destinations.Kind("a config", (".yaml", ".yml"), rb"# Paths are relative to this file")
_log = logging.getLogger("imagenorm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="DIR")
    parser.add_argument("--out", default="imagenorm.yaml", metavar="FILE")
    add_image_options(parser)


def run(options: argparse.Namespace, out: TextIO) -> None:
    if is_config(options.source):
        raise ImagenormError(f"{options.source}: is a config already. Give a folder.")
    if files.is_file(options.out):  # Even one that init wrote is there to be edited.
        raise ImagenormError(f"{options.out}: exists already, and init replaces no file. Give a new name with --out.")
    config = config_for(options.source, options)
    check_exists(config.data)
    from imagenorm.cli.starter_config import starter_config

    with reserved(options.out, _CONFIG, [options.source]):
        files.write(options.out, starter_config(config, os.path.dirname(files.absolute(options.out))))
    print(options.out, file=out)
    _log.info("Edit it, then: imagenorm run %s", shlex.quote(options.out))
