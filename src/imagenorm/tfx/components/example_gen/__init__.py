"""Holds the component `ImageExampleGen` and its executor."""
