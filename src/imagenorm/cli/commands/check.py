"""`imagenorm check` tells whether a client preprocesses images as the served model does."""

import argparse
import os
import tempfile
from typing import TYPE_CHECKING, TextIO

from imagenorm.cli.options import check_exists, config_for
from imagenorm.core import storage
from imagenorm.errors import ImagenormError, safe_text

if TYPE_CHECKING:
    from imagenorm.check.imitation import Imitation
    from imagenorm.check.probes import Probe
    from imagenorm.check.verdict import Verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run's output, an export, a normalizer or a pretrained recipe")
    parser.add_argument(
        "client", nargs="?", metavar="CLIENT.py[:preprocess]", help="a function from a file's path to the model's input"
    )
    parser.add_argument("--probes", metavar="FOLDER", help="write the probe images here, for a client in any language")
    parser.add_argument("--answers", metavar="FOLDER", help="judge that client by its NAME.npy or NAME.json files")
    parser.add_argument(
        "--data", metavar="SOURCE", help="also run the client on these images, and count changed answers"
    )
    parser.add_argument("--layout", choices=["HWC", "CHW"], default="HWC", help="what your model takes (default: HWC)")
    parser.add_argument("--feature", metavar="NAME")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace, out: TextIO) -> int:
    if bool(options.client) == bool(options.probes or options.answers):
        raise ImagenormError("Give either CLIENT.py, or for a client in another language --probes and then --answers.")
    if options.data and not options.client:
        raise ImagenormError("--data calls the client on each image, so it needs CLIENT.py. Leave it out.")
    for path in filter(None, (options.folder, options.answers, options.data)):
        check_exists(path)
    from imagenorm.check import clients, diagnosis
    from imagenorm.export.preprocessor import preprocessor

    served, probes = diagnosis.served_imitation(preprocessor(options.folder, feature=options.feature))
    if options.client:
        verdict = _judge_function(options, served, probes)
    elif options.answers:
        if options.probes:
            clients.check_probes(options.probes, probes)
        verdict = diagnosis.judge(served, probes, clients.read_answers(options.answers, probes), options.layout)
    else:
        paths = list(clients.write_probes(options.probes, probes).values())
        print(storage.to_text({"probes": paths}) if options.json else "\n".join(paths), file=out)
        return 0
    print(storage.to_text(verdict.document()) if options.json else safe_text(str(verdict)), file=out)
    return int(bool(verdict.findings))


def _judge_function(options: argparse.Namespace, served: "Imitation", probes: dict[str, "Probe"]) -> "Verdict":
    from imagenorm.check import clients, diagnosis, impact
    from imagenorm.export import versions
    from imagenorm.resolve import resolve

    with clients.running(options.client) as ask, tempfile.TemporaryDirectory() as folder:
        paths = clients.write_probes(os.path.join(folder, "probes"), probes)
        verdict = diagnosis.judge(served, probes, {name: ask(path) for name, path in paths.items()}, options.layout)
        if options.data:
            catalog = resolve(config_for(options.data, argparse.Namespace())).catalog
            images, model = impact.image_files(catalog, served.served.fitted.feature.name), None
            if pushed := next(versions.find_models(options.folder), None):
                from imagenorm.export.pushed_model import PushedModel

                model = PushedModel(pushed)
                if model.description.patch:
                    raise ImagenormError(f"{pushed}: takes patches, and --data gives it whole images. Leave that out.")
            impact.measure(verdict, served, ask, images, options.layout, model)
    return verdict
