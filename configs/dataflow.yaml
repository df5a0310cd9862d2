# Vertex AI, with the Beam steps on Dataflow. It has not been run on either service.
name: photos
data: gs://YOUR_BUCKET/photos
out: gs://YOUR_BUCKET/photos-out
target: label
image: {size: 224x224}
kubeflow:
  platform: vertex
  pipeline_root: gs://YOUR_BUCKET/pipeline-root
beam_pipeline_args:
  - --runner=DataflowRunner
  - --project=YOUR_PROJECT
  - --region=us-central1
  - --temp_location=gs://YOUR_BUCKET/tmp
  - --sdk_container_image=YOUR_REGISTRY/imagenorm-worker:0.3.0  # The Dockerfile's `worker` target.
