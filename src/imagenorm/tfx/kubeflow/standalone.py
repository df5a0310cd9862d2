"""Writes the components for pipelines without TFX: python -m imagenorm.tfx.kubeflow.standalone FOLDER IMAGE"""

import os
import sys

from kfp import compiler, dsl
from kfp.dsl import HTML, Artifact, Metrics, Output


def image_statistics(
    data: str, statistics: Output[Artifact], metrics: Output[Metrics], report: Output[HTML], config: str = ""
) -> None:
    """Measures images exactly. `config` is YAML text with the keys of an imagenorm config."""
    from imagenorm.tfx.kubeflow import steps

    metrics.metadata.update(steps.measure(data, config, statistics=statistics.path, report=report.path))


def image_transform(
    data: str,
    transform_graph: Output[Artifact],
    statistics: Output[Artifact],
    metrics: Output[Metrics],
    report: Output[HTML],
    config: str = "",
) -> None:
    """Fits a transform graph on the training split. `config` is YAML text with the keys of an imagenorm config."""
    from imagenorm.tfx.kubeflow import steps

    paths = {"transform_graph": transform_graph.path, "statistics": statistics.path, "report": report.path}
    metrics.metadata.update(steps.fit(data, config, **paths))


def write(folder: str, image: str) -> None:
    for function in (image_statistics, image_transform):
        component = dsl.component(function, base_image=image, install_kfp_package=False)
        compiler.Compiler().compile(component, os.path.join(folder, f"{function.__name__}.yaml"))


if __name__ == "__main__":
    write(*sys.argv[1:])
