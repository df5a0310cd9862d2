"""Exports: a model with its transform as a SavedModel, and a normalization for other libraries."""
