"""Arguments and exit codes. Nothing heavy is imported until a command needs it."""

import argparse
import sys
import traceback
from collections.abc import Sequence

from imagenorm import __version__
from imagenorm.cli.console import console
from imagenorm.errors import find_input_error

_NO_ROOM = ("No space left on device", "disk is full", "Disk quota exceeded", "File too large")
_SOURCE = "a folder, glob, manifest, .npy or .npz stack, TFRecords, or a YAML config"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="imagenorm",
        description="Measure an image data set once, exactly; apply the same normalization in training and in serving.",
        epilog="Exit codes: 0; 1 if data drifted or a model was held back; 2 for bad input.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--verbose", action="store_true", help="show the logs of TensorFlow, Beam and TFX")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, reads_images: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--verbose", action="store_true", default=argparse.SUPPRESS, help="show the libraries' logs")
        if reads_images:
            _add_image_options(sub)
        return sub

    stats = command("stats", "measure images, or merge saved statistics", reads_images=True)
    stats.add_argument("sources", nargs="+", metavar="SOURCE", help=f"{_SOURCE}; or a statistics.json")
    stats.add_argument("--split", choices=["train", "eval", "test"], help="measure one split (default: everything)")
    stats.add_argument("--json", action="store_true", help="print what statistics.json holds")
    stats.add_argument("--out", metavar="FILE", help="also write that to a file")
    stats.add_argument("--report", nargs="?", const="report.html", metavar="FILE", help="also write a report")

    run = command("run", "run the TFX pipeline on this machine", reads_images=True)
    run.add_argument("source", metavar="CONFIG|SOURCE", help=_SOURCE)
    run.add_argument("--out", metavar="DIR", help="where the results go")
    run.add_argument("--epochs", metavar="N")
    run.add_argument(
        "--beam-arg",
        action="append",
        default=[],
        metavar="ARG",
        help="as in --beam-arg=--runner=FlinkRunner; may repeat",
    )

    compile_ = command("compile", "compile the pipeline for Kubeflow Pipelines v2")
    compile_.add_argument("source", metavar="CONFIG")
    compile_.add_argument("--image", required=True, dest="container", metavar="IMAGE", help="the container image")
    compile_.add_argument("--out", default="pipeline.yaml", metavar="FILE")
    compile_.add_argument("--submit", metavar="URL", help="also start a run on this Kubeflow Pipelines server")
    compile_.add_argument("--namespace", metavar="NAME", help="with --submit, on a server with several users")
    compile_.add_argument("--data", metavar="URI", help="where the cluster finds the data (default: the config's)")
    compile_.add_argument(
        "--output", metavar="URI", help="where the cluster puts the results (default: the config's `out`)"
    )

    serve = command("serve", "serve a pushed model over HTTP")
    serve.add_argument("folder", metavar="DIR")
    serve.add_argument("--port", type=int, default=8501)
    serve.add_argument("--host", default="127.0.0.1")
    serve.add_argument("--name", default="imagenorm", help="the model's name in URLs")
    serve.add_argument("--max-request-bytes", type=int, default=64 << 20, metavar="N")
    serve.add_argument("--max-instances", type=int, default=1024, metavar="N", help="in one request")

    export = command("export", "hand the normalization to another stack")
    export.add_argument("folder", metavar="DIR", help="a run's output, or a saved normalizer")
    export.add_argument("--to", required=True, choices=["torchvision", "keras", "huggingface", "tflite"])
    export.add_argument("--out", metavar="FILE", help="default: a file in DIR/export")
    export.add_argument("--feature", metavar="NAME")

    report = command("report", "write report.html again")
    report.add_argument("folder", metavar="DIR", help="a run's output, or a statistics.json")
    report.add_argument("--out", metavar="FILE")

    compare = command("compare", "tell whether two data sets differ, and why", reads_images=True)
    compare.add_argument("first", metavar="A", help="a source, a statistics.json or a run's output")
    compare.add_argument("second", metavar="B")
    compare.add_argument(
        "--threshold",
        metavar="T",
        help="for the shift in stds, the log of the std ratio and the histogram distance (0.25)",
    )
    compare.add_argument("--json", action="store_true")

    init = command("init", "write a starter config for the data in a folder", reads_images=True)
    init.add_argument("source", metavar="DIR")
    init.add_argument("--out", default="imagenorm.yaml", metavar="FILE")

    command("overrides", "print the path of the uv overrides that install TFX on glibc older than 2.39")
    return parser


def _add_image_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading images (what is not given is read off the data)")
    for flag, value, summary in (
        ("--size", "HxW", "resize to this"),
        ("--resize", "MODE", "stretch (default), crop or pad"),
        ("--channels", "N", None),
        ("--depth", "8|16", "bring 8- and 16-bit files to one depth"),
        ("--alpha", "MODE", "drop (default), white, black or mask"),
        ("--per", "P", "channel (default), pixel or global"),
        ("--nodata", "V", "a value that marks missing pixels"),
        ("--layout", "AXES", "of stored arrays, such as HW or CHW"),
        ("--shape", "HxWxC", "of bare pixels in TFRecords"),
        ("--dtype", "TYPE", "of bare pixels; or what to cast arrays to"),
        ("--key", "NAME", "the feature, column or array that holds the image"),
        ("--max-pixels", "N", "refuse larger images (250000000)"),
        ("--max-accumulator-bytes", "N", "limit for per-pixel statistics (2 GiB)"),
        ("--max-bad-share", "S", "with --skip-bad, fail past this share (0.5)"),
    ):
        group.add_argument(flag, metavar=value, help=summary)
    group.add_argument("--skip-bad", action="store_true", help="list unreadable images and go on")


def _join_negative_values(arguments: Sequence[str]) -> list[str]:
    """argparse takes -3.4e38, or a Beam option, for a flag of ours."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in ("--nodata", "--beam-arg"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(_join_negative_values(sys.argv[1:] if arguments is None else arguments))
    from imagenorm.cli import commands

    try:
        with console(verbose=options.verbose) as out:
            return getattr(commands, options.command)(options, out) or 0
    except KeyboardInterrupt:
        print("imagenorm: interrupted. Earlier results are untouched.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
    except Exception as error:
        problem = find_input_error(error) or _find_system_error(error)
        if problem is None:
            raise
        if options.verbose:
            traceback.print_exc()
        # Beam adds the name of its step to the message.
        print(f"imagenorm: {str(problem).partition(' [while running ')[0]}", file=sys.stderr)
        return 2


def _find_system_error(error: BaseException | None) -> str | None:
    while error is not None:
        if any(sign in str(error) for sign in _NO_ROOM):
            return "the disk is full, or a quota is reached. Make room and run again; earlier results are whole."
        if isinstance(error, OSError):
            return f"{error.filename or 'a file'}: {error.strerror or error}. Check the path and its permissions."
        error = error.__cause__ or error.__context__
    return None
