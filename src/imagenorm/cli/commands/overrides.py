"""The `imagenorm overrides` command, which prints the path of the uv overrides that install TFX on older glibc."""

import argparse
import os
from typing import TextIO

import imagenorm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds nothing, since this command takes no arguments."""


def run(options: argparse.Namespace, out: TextIO) -> None:
    print(os.path.join(os.path.dirname(imagenorm.__file__), "older-glibc.txt"), file=out)
