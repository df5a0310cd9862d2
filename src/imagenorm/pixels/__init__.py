"""The rules that turn stored samples into a model's pixels. Only the modules that end in `_graph` load TensorFlow."""
