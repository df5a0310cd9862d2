"""Writes a NIfTI file on the grid of another, or of a DICOM series."""

import dataclasses
import gzip
from typing import Any

import numpy as np

from imagenorm import extras, files
from imagenorm.core.masked import Masked
from imagenorm.pixels.grids import VOXEL_AXES, Grid
from imagenorm.pixels.samples import rounded

# All that is copied of a header. The other fields describe the source's values, or may name a patient.
_GEOMETRY = (
    "pixdim", "xyzt_units", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d",
    "qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z",
)  # fmt: skip
_MOST_SHEAR = 1e-4  # As the cosine between two axes.


@dataclasses.dataclass(frozen=True)
class NiftiPlacement:
    """The header, as nibabel reads it, whose geometry a result is written with."""

    header: Any
    suffix = ".nii.gz"

    @classmethod
    def of_grid(cls, grid: Grid) -> "NiftiPlacement":
        """Returns the placement of a grid in a scanner's millimetres."""
        extras.require("nifti", "Writing a predicted volume")
        import nibabel

        header, axes = nibabel.Nifti1Header(), grid.affine[:3, :3] / np.linalg.norm(grid.affine[:3, :3], axis=0)
        is_sheared = np.abs(axes.T @ axes - np.eye(3)).max() > _MOST_SHEAR  # A qform cannot hold a gantry's tilt.
        header.set_data_shape(grid.size)
        header.set_qform(grid.affine, "unknown" if is_sheared else "scanner")
        header.set_sform(grid.affine, "scanner")
        header.set_xyzt_units("mm")
        return cls(header)

    def places(self, sides: dict[str, int]) -> bool:
        """Tells whether an image with these sides is the whole volume, and not one of its slices."""
        return tuple(sides.get(axis, 1) for axis in VOXEL_AXES) == (*self.header.get_data_shape(), 1)[:3]

    def write(self, path: str, result: Masked, layout: str, dtype: np.dtype) -> None:
        """Writes a gzipped file, a slice at a time. Time, and then several channels, follow the axes of space."""
        array = result.pixels.transpose([layout.index(axis) for axis in "CTDHW" if axis in layout])
        sides, space = dict(zip(layout, result.pixels.shape, strict=True)), self.header.get_data_shape()[:3]
        further = [sides[axis] for axis in "TC" if sides.get(axis, 1) > 1]
        header = type(self.header)()
        header.set_data_shape((*(*space, 1)[:3], *further) if further else space)
        header.set_data_dtype(dtype)
        header.set_data_offset(header.single_vox_offset)
        header.set_slope_inter(1, 0)
        for field in _GEOMETRY:
            header[field] = self.header[field]
        with files.replacing(path) as file, gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream:
            header.write_to(stream)
            for index in np.ndindex(array.shape[:-2]):
                stream.write(rounded(array[index], dtype).tobytes())
