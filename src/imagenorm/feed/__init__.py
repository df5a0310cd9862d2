"""Feeds examples to tf.data by their number, which gives a length, full shuffling, shards and checkpoints."""
