"""One function for each command. Each checks its input before it imports anything slow."""

import argparse
import functools
import logging
import os
import shlex
from typing import TYPE_CHECKING, Any, TextIO

from imagenorm import extras, files
from imagenorm.cli.options import check_exists, config_for, is_config
from imagenorm.config import Config, Drift
from imagenorm.errors import ImagenormError

if TYPE_CHECKING:
    from imagenorm.sources.tally import Tally
    from imagenorm.spec import Image
    from imagenorm.stats.storage import StatisticsFile

Options = argparse.Namespace
_log = logging.getLogger("imagenorm")


def _describe(name: str, image: "Image") -> str:
    size = "×".join(map(str, image.size)) if image.size else "own sizes"
    channels = f"{image.pixel_channels} channel{'s' * (image.pixel_channels > 1)}"
    return f"{name}: {size}, {channels}, {image.pixel_dtype}" + (
        "" if image.nodata is None else f", nodata {image.nodata:g}"
    )


def _measure(source: str, options: Options, *, with_details: bool = False) -> "tuple[StatisticsFile, Tally | None]":
    """Measures a source, or reads statistics that were saved."""
    check_exists(source)
    is_run = files.exists(os.path.join(source, files.OUTPUT_MARKER))
    if is_run or (source.lower().endswith(".json") and not files.is_folder(source)):
        from imagenorm.stats import storage

        return storage.StatisticsFile.load(os.path.join(source, storage.FILE_NAME) if is_run else source), None
    config = config_for(source, options)
    check_exists(config.data)
    from imagenorm.sources import catalog, scan

    found, split = catalog.discover(config), getattr(options, "split", None)
    how, tally = scan.measure(config, found, split=split, with_details=with_details)
    for name, image in how.images.items():
        _log.info(_describe(name, image))
    if len(tally.used) > 1 and options.command == "stats":
        _log.info("All splits were measured together. For the training split alone, pass --split train.")
    return tally.statistics_file(), tally


def _print_statistics(measured: "StatisticsFile", out: TextIO) -> None:
    for name, statistics in measured.features.items():
        print(f"{name}: {statistics}\n", file=out)


def _list_skipped(measured: "StatisticsFile", used: int) -> None:
    for item in measured.skipped:
        _log.warning("skipped %s: %s", item["source"], item["reason"])
    found = used + len(measured.skipped)
    _log.info(
        f"{found:,} found, {used:,} used, {len(measured.skipped):,} skipped; "
        f"{measured.passed_over:,} side files passed over"
    )


def stats(options: Options, out: TextIO) -> None:
    results = [_measure(source, options, with_details=bool(options.report)) for source in options.sources]
    from imagenorm.stats import storage

    measured = functools.reduce(storage.StatisticsFile.merge, (result for result, _ in results))
    _list_skipped(measured, max((statistics.images for statistics in measured.features.values()), default=0))
    if options.out:
        measured.save(options.out)
    if options.report:
        from imagenorm.report.page import render

        tallies = [tally for _, tally in results if tally is not None]
        whole = functools.reduce(type(tallies[0]).merge, tallies) if len(tallies) == len(results) else None
        files.write(options.report, render(measured, whole))
        _log.info("Report: %s", options.report)
    if options.json:
        out.write(storage.to_text(measured.document(storage.Arrays())))
    else:
        _print_statistics(measured, out)


def run(options: Options, out: TextIO) -> int:
    config = config_for(options.source, options)
    changes: dict[str, Any] = {
        "beam_pipeline_args": (*config.beam_pipeline_args, *options.beam_arg),
        "out": options.out or config.out,
    }
    config = config.replace(
        **changes, train=config.train.replace(epochs=options.epochs) if options.epochs else config.train
    )
    if not config.out:
        raise ImagenormError("run needs an output folder. Pass --out DIR, or set `out` in the config.")
    check_exists(config.data)
    extras.require("tfx")
    _log.info("Loading TFX")
    from imagenorm.tfx import local, outputs

    result = local.run(config)
    description = result.description
    _list_skipped(result.statistics, sum(description.counts.values()))
    for key, image in description.images.items():
        print(_describe(key, image), file=out)
    counts = ", ".join(f"{count:,} {split}" for split, count in sorted(description.counts.items(), reverse=True))
    task = (
        f"{len(description.classes)} classes" if description.classes else f"the model predicts {description.target!r}"
    )
    print(f"{counts}; {task}\n", file=out)
    _print_statistics(result.statistics, out)
    for name, value in result.metrics.items():
        if name != "example_count":
            print(f"Held-out {name.replace('_', ' ')}: {value:.4g}", file=out)
    if result.model is None:
        print(
            "The model was held back by `evaluate` or `drift`, and earlier results stand. Report: "
            f"{os.path.join(result.out, outputs.HELD_BACK)}",
            file=out,
        )
        return 1
    places = {
        "Statistics": "statistics.json",
        "Transform graph": outputs.TRANSFORM_GRAPH,
        "Model": result.model,
        "Report": outputs.REPORT,
    }
    for title, name in places.items():
        print(f"{title + ':':17}{os.path.join(result.out, name)}", file=out)
    return 0


def compile(options: Options, out: TextIO) -> None:
    config = config_for(options.source, argparse.Namespace())
    extras.require("kubeflow")
    from imagenorm.tfx import kubeflow

    kubeflow.compile_pipeline(config, options.container, options.out, data=options.data, output=options.output)
    print(options.out, file=out)
    if options.submit:
        token = os.environ.get("IMAGENORM_KFP_TOKEN")
        started = kubeflow.submit(options.out, options.submit, namespace=options.namespace, token=token)
        print(f"Started run {started}", file=out)


def serve(options: Options, out: TextIO) -> None:
    check_exists(options.folder)
    extras.require("serve")
    from imagenorm.serving import server

    server.serve(
        options.folder,
        name=options.name,
        host=options.host,
        port=options.port,
        max_request_bytes=options.max_request_bytes,
        max_instances=options.max_instances,
    )


def export(options: Options, out: TextIO) -> None:
    check_exists(options.folder)
    from imagenorm.serving import handover

    print(handover.hand_over(options.folder, options.to, options.out, options.feature), file=out)


def report(options: Options, out: TextIO) -> None:
    check_exists(options.folder)
    from imagenorm.report.page import report_on

    folder = options.folder if files.is_folder(options.folder) else os.path.dirname(options.folder)
    path = options.out or os.path.join(folder, "report.html")
    files.write(path, report_on(options.folder))
    print(path, file=out)


def compare(options: Options, out: TextIO) -> int:
    threshold = Drift(**({"threshold": options.threshold} if options.threshold else {})).threshold
    check_exists(options.second)
    first, second = (_measure(source, options)[0] for source in (options.first, options.second))
    from imagenorm.stats import storage
    from imagenorm.stats.compare import compare_files

    results = compare_files(first.features, second.features, threshold)
    document = {"format": storage.FORMAT, "features": {result.feature: result.to_json() for result in results}}
    out.write(storage.to_text(document) if options.json else "\n".join(map(str, results)) + "\n")
    return int(any(result.drifted for result in results))


def init(options: Options, out: TextIO) -> None:
    if files.exists(options.out) or is_config(options.source):
        raise ImagenormError(
            f"{options.source if is_config(options.source) else options.out}: is a config already. "
            "Give a folder, and a new name with --out."
        )
    config: Config = config_for(options.source, options)
    check_exists(config.data)
    from imagenorm.cli.starter import starter_config

    files.write(options.out, starter_config(config, os.path.dirname(files.absolute(options.out))))
    print(options.out, file=out)
    _log.info("Edit it, then: imagenorm run %s", shlex.quote(options.out))


def overrides(options: Options, out: TextIO) -> None:
    print(os.path.join(os.path.dirname(files.__file__), "older-glibc.txt"), file=out)
