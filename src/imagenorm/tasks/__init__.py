"""A module for each task: its loss, default model, served head and score."""
