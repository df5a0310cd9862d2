"""`imagenorm inspect` prints what a run would make of a source, and fails where `stats` would."""

import argparse
import json
from typing import TextIO

from imagenorm.cli.data_summary import DataSummary
from imagenorm.cli.options import SOURCE_HELP, add_image_options, check_exists, config_for
from imagenorm.errors import ImagenormError
from imagenorm.measure import locally
from imagenorm.measure.source_pass import SourcePass
from imagenorm.resolve import resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE|CONFIG", help=SOURCE_HELP)
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    parser.add_argument("--list", choices=["used", "skipped", "passed-over"], help="list these files instead")
    add_image_options(parser)


def run(options: argparse.Namespace, out: TextIO) -> None:
    """Prints the summary and then checks the files' headers. With --list, it prints only one group of files."""
    config = config_for(options.source, options)
    if options.per or options.max_accumulator_bytes:
        raise ImagenormError("inspect measures nothing, so --per and --max-accumulator-bytes cannot apply.")
    check_exists(config.data)
    resolved = resolve(config)
    if options.list:
        names = resolved.catalog.accounts()._asdict()[options.list.replace("-", "_")]
        lines = [f"{name}: {names[name]}" for name in names] if isinstance(names, dict) else names
        out.write(json.dumps(names, indent=1) + "\n" if options.json else "".join(f"{line}\n" for line in lines))
        return
    selection = resolved.to_measure()
    try:
        summary = DataSummary.of(resolved.for_training(), thorough=True)
    except ImagenormError as question:
        summary = DataSummary.without_task(resolved, str(question))
    print(json.dumps(summary.to_json(), indent=1) if options.json else "\n".join(summary.lines()), file=out)
    out.flush()
    summary.warn()
    locally.check_headers(selection, SourcePass(resolved.features))
