"""Makes the data that the example configs read: python configs/sample_data.py [FOLDER]"""

import sys
from pathlib import Path

import numpy as np
import PIL.Image
from sklearn.datasets import load_sample_images


def write_photos(folder: Path, random: np.random.Generator) -> None:
    """Pieces of the two photographs that come with scikit-learn."""
    for name, photograph in zip(("temple", "flower"), load_sample_images().images, strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(200):
            size = random.integers(120, 300, 2)
            top, left = random.integers(photograph.shape[:2] - size)
            piece = photograph[top : top + size[0], left : left + size[1]]
            PIL.Image.fromarray(piece).save(folder / name / f"{index:03}.jpg", quality=90)


def write_scans(folder: Path, random: np.random.Generator, count: int = 100) -> None:
    """Targets are blobs. A scan is its target under a phase ramp, with noise and a background that all share."""
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    row, column, width = random.uniform([-0.7, -0.7, 0.1], [0.7, 0.7, 0.3], (count, 4, 3)).T[..., None, None]
    targets = np.exp(-((y - row) ** 2 + (x - column) ** 2) / width**2).sum(axis=0)
    noise = random.normal(0, 0.05, (2, *targets.shape))
    scans = 1e-4 * (targets * np.exp(0.6j * (x + y)) + 2 * np.exp(4j * x * y) + noise[0] + 1j * noise[1])
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "inputs.npy", np.stack([scans.real, scans.imag], axis=-1).astype(np.float32))
    np.save(folder / "targets.npy", (5 + targets[..., None]).astype(np.float32))


if __name__ == "__main__":
    root = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "data"
    write_photos(root / "photos", np.random.default_rng(0))
    write_scans(root / "complex", np.random.default_rng(0))
