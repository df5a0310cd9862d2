"""Folders, manifests, arrays and TFRecords, read as examples. Whatever cannot be read is named."""
