"""Holds our TFX components and the code that they share."""
