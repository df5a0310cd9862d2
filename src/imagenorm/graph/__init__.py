"""Decoding, resizing, normalizing and rotating, in stock TensorFlow ops."""
