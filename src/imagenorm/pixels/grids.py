"""Finds how the voxels of one scan must be reordered to lie on those of another."""

import itertools
from typing import NamedTuple

import numpy as np

from imagenorm.pixels.metadata import Metadata

VOXEL_AXES = "WHD"  # In the order of an affine's columns.
_TOLERANCE = 0.1  # In voxels. Headers round positions and directions to a few digits.


class Grid(NamedTuple):
    """The places of a scan's voxels in the scanner."""

    name: str  # Of its file, for messages.
    affine: np.ndarray
    size: tuple[int, ...]  # Columns, rows and slices.

    @classmethod
    def of(cls, name: str, metadata: Metadata, shape: tuple[int, ...]) -> "Grid | None":
        """Returns the grid of an array of this shape, or None if its file states no usable affine."""
        affine = metadata.affine
        if affine is None or not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            return None
        sides = dict(zip(metadata.axes or "", shape, strict=True))
        return cls(name, affine, tuple(sides.get(axis, 1) for axis in VOXEL_AXES))

    def __str__(self) -> str:
        spacing = np.linalg.norm(self.affine[:3, :3], axis=0)
        return (
            f"{'x'.join(map(str, self.size))} voxels of {'x'.join(f'{step:.4g}' for step in spacing)} "
            f"from ({', '.join(f'{place:.6g}' for place in self.affine[:3, 3])})"
        )

    def turn_onto(self, reference: "Grid") -> tuple[dict[str, str], list[str]] | None:
        """Returns the reference's letter for each axis, and those of its letters along which the two run opposite.

        Returns None if no swapping and mirroring of axes puts each voxel on one of the reference's.
        """
        mapping = np.linalg.solve(reference.affine, self.affine)
        targets = np.abs(mapping[:3, :3]).argmax(axis=0).tolist()
        if sorted(targets) != [0, 1, 2] or tuple(reference.size[target] for target in targets) != self.size:
            return None
        is_mirrored = mapping[targets, range(3)] < 0
        corners = np.array(list(itertools.product(*((0, side - 1) for side in self.size))))
        expected = np.where(is_mirrored, np.array(self.size) - 1 - corners, corners)
        reached = corners @ mapping[:3, :3].T + mapping[:3, 3]
        if not np.abs(reached[:, targets] - expected).max() <= _TOLERANCE:
            return None
        letters = [VOXEL_AXES[target] for target in targets]
        return dict(zip(VOXEL_AXES, letters, strict=True)), list(itertools.compress(letters, is_mirrored))
