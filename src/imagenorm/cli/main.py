"""The entry point: argument parsing and exit codes. Nothing heavy is imported until a command needs it."""

import argparse
import functools
import gc
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import IO, NoReturn

from imagenorm import __version__, gpu
from imagenorm.cli import crashes
from imagenorm.cli.commands import COMMANDS
from imagenorm.cli.console import console
from imagenorm.errors import find_input_error, safe_text

_NO_ROOM = ("No space left on device", "disk is full", "Disk quota exceeded", "File too large")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(safe_text(message))  # The message echoes unknown arguments.


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    """Builds the argument parser. Only the `chosen` command is imported and gets its arguments."""
    parser = _Parser(
        prog="imagenorm",
        description="Measure an image data set once, exactly; apply the same normalization in training and in serving.",
        epilog="Exit codes: 0; 1 for drift, skew or a model held back; 2 for bad input; 3 for a crash.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--verbose", action="store_true", help="show the logs of TensorFlow, Beam and TFX")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--verbose", action="store_true", default=argparse.SUPPRESS, help="show the libraries' logs")
        if name == chosen:
            module = importlib.import_module(f"imagenorm.cli.commands.{name}")
            module.add_arguments(sub)
            sub.set_defaults(run=module.run)
    return parser


def _join_dashed_values(arguments: Sequence[str]) -> list[str]:
    """Joins --nodata and --beam-arg to their values, since argparse takes -3.4e38 or a Beam option for our flag."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in ("--nodata", "--beam-arg"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit code. Given `arguments`, it runs in the caller's process, not in a child."""
    if arguments is None:
        gc.set_threshold(50_000)  # Imports and listings make many objects, and hardly any garbage.
        os.environ.setdefault(gpu.GROWTH, "true")  # This process is ours, and so are Beam's local workers.
        if "--verbose" not in sys.argv:  # Or Beam adds a handler, to which it logs Prism's output, also at exit.
            logging.getLogger().addHandler(logging.NullHandler())
        code = crashes.run_in_child(functools.partial(_run, sys.argv[1:]))
        gc.freeze()  # Otherwise the garbage collector scans every object at exit.
        return code
    return _run(arguments, native_log=None)


def _run(arguments: Sequence[str], native_log: IO[bytes] | None) -> int:
    """Parses the arguments and runs the command. Turns any error into a message and an exit code."""
    arguments, verbose = _join_dashed_values(arguments), "--verbose" in arguments
    try:
        options = _parser(next((word for word in arguments if word in COMMANDS), None)).parse_args(arguments)
        with console(verbose=options.verbose, native_log=native_log) as out:
            return options.run(options, out) or 0
    except KeyboardInterrupt:
        print("imagenorm: interrupted. Earlier results are untouched.", file=sys.stderr)
        return 130  # As a shell reports SIGINT.
    except BrokenPipeError:
        return 141  # As a shell reports SIGPIPE.
    except Exception as error:
        problem = find_input_error(error) or _find_system_error(error)
        if problem is None or verbose:
            sys.stderr.write(safe_text(traceback.format_exc()))
        if problem is None:
            print("imagenorm: crashed. Please report it with the lines above.", file=sys.stderr)
            return crashes.EXIT_CODE
        # Beam adds the name of its step to the message.
        print(safe_text(f"imagenorm: {str(problem).partition(' [while running ')[0]}"), file=sys.stderr)
        return 2


def _find_system_error(error: BaseException | None) -> str | None:
    """Returns a message if the error or one of its causes is a full disk or another OSError."""
    while error is not None:
        if any(sign in str(error) for sign in _NO_ROOM):
            return "the disk is full, or a quota is reached. Make room and run again; earlier results are whole."
        if isinstance(error, OSError):
            return f"{error.filename or 'a file'}: {error.strerror or error}. Check the path and its permissions."
        error = error.__cause__ or error.__context__
    return None
