# Open-source Kubeflow, with the data on a volume. It has not been run on a cluster; see docs/deployment.md.
name: photos
data: /data/photos
out: /data/photos-out
target: label
image: {size: 224x224}
kubeflow:
  platform: open-source
  cpu: 4
  memory_gb: 16
  volume: images:/data
  retries: 2
  steps:
    Trainer:  # The image needs CUDA's libraries for this.
      accelerator: nvidia.com/gpu
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
