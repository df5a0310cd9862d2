# The Beam steps on a Flink cluster. It has not been run on Flink.
# The workers must see both folders at these paths.
data: /shared/photos
out: /shared/photos-out
image: {size: 224x224}
beam_pipeline_args:
  - --runner=FlinkRunner
  - --flink_master=YOUR_FLINK_HOST:8081
  - --environment_type=DOCKER
  - --sdk_container_image=YOUR_REGISTRY/imagenorm-worker:0.1.0  # The Dockerfile's `worker` target.
