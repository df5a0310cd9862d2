"""The tf.data way in: `statistics`, `fit`, `Normalizer` and the Keras layer."""
