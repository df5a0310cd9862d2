"""Writes scikit-learn's handwritten digits as PNG folders, runs the pipeline, and asks the pushed model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
from sklearn.datasets import load_digits

from imagenorm.cli.console import console


def write_digits(folder: Path) -> None:
    digits = load_digits()
    for index, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / str(label) / f"{index:04}.png"
        if not path.exists():  # Untouched files let a second run come from the cache.
            path.parent.mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(np.round(pixels * 255 / 16).astype(np.uint8)).save(path)


def predict(models: Path, image: Path) -> str:
    import tensorflow as tf

    model = tf.saved_model.load(max(models.glob("[0-9]*"), key=lambda version: int(version.name)))
    answer = model.signatures["serving_default"](image_bytes=tf.constant([image.read_bytes()]))
    return f"{answer['label'][0].numpy().decode()} (probability {answer['probabilities'].numpy().max():.3f})"


def main(folder: Path) -> None:
    write_digits(folder / "digits")
    subprocess.run([sys.executable, "-m", "imagenorm", "run", folder / "digits", "--out", folder / "out"], check=True)
    image = min((folder / "digits" / "7").iterdir())
    with console(verbose=False) as out:
        print(f"\nThe pushed model reads {image} as {predict(folder / 'out' / 'serving_model', image)}", file=out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
