# From the top of the checkout:
#   docker build --platform linux/amd64 -f components/Dockerfile -t imagenorm:0.3.0 .
# That is the image of the pipeline's steps. Add `--target worker` for Beam's workers, and
# `--build-arg PACKAGES='tensorflow[and-cuda]'` for a step with a GPU. TFX has no wheels for Linux on Arm.
FROM python:3.13-trixie AS build
WORKDIR /source
RUN pip install --no-cache-dir "uv>=0.9" && python -m venv /opt/venv
COPY locks/upstream.txt .
RUN uv pip sync --no-cache --compile-bytecode --python /opt/venv upstream.txt
ARG PACKAGES
RUN set -f; [ -z "$PACKAGES" ] || uv pip install --no-cache --compile-bytecode --python /opt/venv -c upstream.txt $PACKAGES
COPY pyproject.toml setup.py README.md ./
COPY src src
RUN uv pip install --no-cache --compile-bytecode --python /opt/venv --no-deps --no-build-isolation .

FROM python:3.13-slim-trixie AS base
# Beam's workers install into it what a job brings.
COPY --from=build --chown=1000 /opt/venv /opt/venv
# Kubeflow's launcher keeps artifacts in the first three; Beam's keeps its files in the last.
RUN useradd --uid 1000 --create-home imagenorm && install -d -o imagenorm /minio /s3 /gcs /opt/apache/beam
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /home/imagenorm
USER 1000

FROM base AS worker
COPY --from=apache/beam_python3.13_sdk:2.78.0 --chown=1000 /opt/apache/beam /opt/apache/beam
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
# Beam's boot program writes to folders that Dataflow mounts as root.
USER root
ENTRYPOINT ["/opt/apache/beam/boot"]

FROM base
CMD ["imagenorm", "--help"]
