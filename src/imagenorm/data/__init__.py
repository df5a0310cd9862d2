"""The tf.data API: `statistics`, `fit`, `Normalizer` and the Keras layer."""
