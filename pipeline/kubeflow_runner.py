"""Compiles a config for Kubeflow Pipelines v2: python pipeline/kubeflow_runner.py CONFIG IMAGE [OUT.yaml]"""

import sys

from imagenorm.tfx.kubeflow import compile_pipeline

if __name__ == "__main__":
    config, image, *out = sys.argv[1:]
    compile_pipeline(config, image, out[0] if out else "pipeline.yaml")
