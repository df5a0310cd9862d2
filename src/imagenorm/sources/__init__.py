"""Reads folders, manifests, arrays, archives, Parquet files and TFRecords as examples, and names what it cannot."""
