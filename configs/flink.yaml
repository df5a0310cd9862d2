# The Beam steps on a Flink cluster. Flink itself has not been run: `make test-systems` runs this file on Beam's Prism,
# with only the runner and the addresses replaced. See docs/deployment.md.
# Each task manager has a worker pool beside it, and both mount /shared.
data: /shared/photos
out: /shared/photos-out
image: {size: 224x224}
beam_pipeline_args:
  - --runner=FlinkRunner
  - --flink_master=YOUR_FLINK_HOST:8081
  - --flink_version=1.20  # The cluster's.
  - --environment_type=EXTERNAL
  - --environment_config=localhost:50000  # The pool: the Dockerfile's `worker` target, started with --worker_pool.
  - --artifacts_dir=/shared/beam-artifacts  # Where the job's files are staged; the default is on this machine alone.
  - --parallelism=2
  - --number_of_execution_retries=2  # Flink starts the job again if a worker is lost.
