"""Reads TIFF and GeoTIFF files."""
