"""The options, `Statistics` and its kernels, the methods, the plan and the stored forms, all without TensorFlow."""
