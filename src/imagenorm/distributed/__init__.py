"""Reads and measures a source on a Beam runner. It needs neither TFX nor tf.Transform."""
