"""Kubeflow Pipelines v2, open source or on Vertex AI: compiling, submitting, and what the containers run."""

from imagenorm.tfx.kubeflow.compiler import compile_pipeline, submit

__all__ = ["compile_pipeline", "submit"]
