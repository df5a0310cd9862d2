"""Orders the frames of a DICOM series in space, and says where its voxels lie."""

from typing import NamedTuple

import numpy as np

from imagenorm.pixels.metadata import Scaling

_SAME_PLACE = 1e-4  # In millimetres.
_MOST_UNEVEN = 1.5  # The greatest ratio of two gaps between slices. A missing slice doubles a gap.
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


class Frame(NamedTuple):
    file: int  # The index of its file in the series.
    number: int  # Its index within that file.
    position: tuple[float, ...]  # This, the cosines and the spacing are each empty if the header lacks them.
    cosines: tuple[float, ...]  # Of its rows, and then of its columns.
    spacing: tuple[float, ...]  # Between its rows, and between its columns.
    scaling: Scaling


def normal(frame: Frame) -> np.ndarray:
    return np.cross(frame.cosines[:3], frame.cosines[3:])


def in_space(frames: list[Frame]) -> tuple[list[Frame], str | None] | None:
    """Returns the frames sorted along their normal, and the reason if they make no evenly spaced volume.

    Returns None if one has no position, or if a single file has them all in one place, as a film does.
    """
    if not all(frame.position and frame.cosines for frame in frames):
        return None
    if len({(frame.file, frame.position) for frame in frames}) == 1:
        return None
    depths = np.array([frame.position for frame in frames]) @ normal(frames[0])
    order, problem = np.argsort(depths, kind="stable"), None
    gaps = np.diff(depths[order])
    if not (gaps > _SAME_PLACE).all():
        problem = (
            "has several slices at one position, such as echoes, phases or copies; "
            "put each volume in a folder of its own"
        )
    elif gaps.max() > _MOST_UNEVEN * gaps.min():
        problem = (
            f"has a missing slice, or uneven spacing: gaps of {gaps.min():.4g} and of {gaps.max():.4g} mm; "
            "complete or resample it"
        )
    return [frames[index] for index in order], problem


def affine(frames: list[Frame]) -> np.ndarray | None:
    """Returns the affine of evenly spaced slices that are in order, or None if their pixel spacing is not stated."""
    first = frames[0]
    if not first.spacing:
        return None
    matrix = np.eye(4)
    matrix[:3, 0] = np.multiply(first.cosines[:3], first.spacing[1])
    matrix[:3, 1] = np.multiply(first.cosines[3:], first.spacing[0])
    matrix[:3, 2] = np.subtract(frames[-1].position, first.position) / (len(frames) - 1)
    matrix[:3, 3] = first.position
    return _LPS_TO_RAS @ matrix


def orientation(frame: Frame) -> str:
    """Returns the directions in which columns, rows and slices advance, in the letters that NIfTI's tools use."""
    directions = np.array([frame.cosines[:3], frame.cosines[3:], normal(frame)])
    axes = np.abs(directions).argmax(axis=1)
    return "".join(("LPS" if row[axis] > 0 else "RAI")[axis] for row, axis in zip(directions, axes, strict=True))
