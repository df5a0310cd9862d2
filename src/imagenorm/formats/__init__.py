"""The readers of image files, with one module for each file format."""
