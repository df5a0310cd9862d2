"""The `imagenorm compile` command, which compiles the pipeline for Kubeflow Pipelines v2 and can submit it."""

import argparse
import os
from typing import TextIO

from imagenorm import extras
from imagenorm.cli.options import config_for, reserved
from imagenorm.config.kubeflow import PIPELINE_KIND
from imagenorm.errors import ImagenormError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="CONFIG")
    parser.add_argument("--image", required=True, dest="container", metavar="IMAGE", help="the container image")
    parser.add_argument("--out", metavar="FILE", help="default: pipeline.yaml")
    parser.add_argument("--submit", metavar="URL", help="also start a run on this Kubeflow Pipelines server")
    parser.add_argument("--namespace", metavar="NAME", help="with --submit, on a server with several users")
    parser.add_argument("--service-account", metavar="NAME", help="with --submit, the account that the steps run as")
    parser.add_argument("--data", metavar="URI", help="where the cluster finds the data (default: the config's)")
    parser.add_argument(
        "--output", metavar="URI", help="where the cluster puts the results (default: the config's `out`)"
    )


def run(options: argparse.Namespace, out: TextIO) -> None:
    if options.service_account and not options.submit:
        raise ImagenormError(
            "--service-account belongs to a run, and not to the compiled file. Add --submit, or choose the account "
            "where you start the run."
        )
    path = options.out or "pipeline.yaml"
    with reserved(path, PIPELINE_KIND, [options.source], is_default=not options.out):
        config = config_for(options.source, argparse.Namespace())
    extras.require("kubeflow")
    from imagenorm.tfx import kubeflow

    kubeflow.compile_pipeline(config, options.container, path, data=options.data, output=options.output)
    print(path, file=out)
    if options.submit:
        token = os.environ.get("IMAGENORM_KFP_TOKEN")
        run_id = kubeflow.submit(
            path, options.submit, namespace=options.namespace, token=token, service_account=options.service_account
        )
        print(f"Started run {run_id}", file=out)
