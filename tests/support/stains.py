"""Tiles that are mixed from two stains by the Beer-Lambert law."""

import numpy as np


def tiles(count, side=12, seed=0):
    """Each has stains and strengths of its own."""
    random = np.random.default_rng(seed)
    stains = np.array([[0.65, 0.70, 0.29], [0.15, 0.90, 0.25]]) + random.uniform(0, 0.1, (count, 1, 2, 3))
    amounts = random.gamma(2, 0.3, (count, side, side, 2)) * random.uniform(0.7, 1.3, (count, 1, 1, 2))
    return np.round(240 * np.exp(-amounts @ stains)).astype(np.uint8)
