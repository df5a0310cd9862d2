"""Runs a config with TFX's own runner: python pipeline/local_runner.py CONFIG"""

import sys

from tfx.orchestration.local.local_dag_runner import LocalDagRunner

from imagenorm.tfx import create_pipeline

if __name__ == "__main__":
    LocalDagRunner().run(create_pipeline(sys.argv[1]))
