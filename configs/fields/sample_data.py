"""Makes the synthetic phantoms that the configs in this folder read: python configs/fields/sample_data.py [FOLDER]"""

import sys
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pydicom
import rasterio
import tifffile
from numpy.random import Generator
from scipy import ndimage

SIDE = 96
_Z, _Y, _X = np.mgrid[-1:1:13j, -1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]


def write_abdomens(folder: Path, random: Generator) -> None:
    """Writes CT volumes in Hounsfield units, with the liver (1) and a tumour (2) labelled, in nnU-Net's layout."""
    for case, size in enumerate((1.0, 0.85, 1.1, 0.95)):
        liver = _ellipsoid(-0.08, -0.36, 0.36 * size, 0.34 * size, depth=0.9)
        tumour = _ellipsoid(-0.14, -0.42, 0.11, 0.11, depth=0.4)
        tissues = [
            (_ellipsoid(0, 0, 0.7, 0.93), -100),  # Fat.
            (_ellipsoid(0, 0, 0.61, 0.84), 45),  # Muscle.
            (_ellipsoid(-0.03, 0, 0.52, 0.77), -70),
            (liver, 100 + 8 * case),
            (tumour, 45),
            (_ellipsoid(-0.03, -0.3, 0.025, 0.025, depth=0.1), 700),  # A calcification, which clipping is for.
            (_ellipsoid(0.12, 0.5, 0.22, 0.16, depth=0.7), 115),  # The spleen.
            (_ellipsoid(-0.25, 0.3, 0.14, 0.2, depth=0.8), -950),  # Gas in the stomach.
            (_ellipsoid(0.16, 0.1, 0.07, 0.07), 200),  # The aorta.
            (_ellipsoid(0.42, 0, 0.15, 0.15), 900),  # A vertebra.
            (_ellipsoid(0.42, 0, 0.11, 0.11), 250),
        ]
        volume = _painted(tissues, -1000) + random.normal(0, 10, _Z.shape)
        _write_nifti(folder / "imagesTr" / f"liver_{case:03}_0000.nii.gz", volume.round().astype(np.int16))
        _write_nifti(folder / "labelsTr" / f"liver_{case:03}.nii.gz", liver.astype(np.uint8) + (liver & tumour))


def write_heads(folder: Path, random: Generator) -> None:
    """Writes DICOM series of head CT, each with a subdural bleed."""
    for case in range(2):
        brain = _ellipsoid(0, 0, 0.78, 0.62, depth=2)
        bleed = brain & ~_ellipsoid(0, 0.12 * (-1) ** case, 0.86, 0.62, depth=2)
        tissues = [(_ellipsoid(0, 0, 0.93, 0.77, depth=2), 30), (_ellipsoid(0, 0, 0.87, 0.71, depth=2), 1100)]
        tissues += [(brain, 38), (_white_matter(random), 26), (_ventricles(), 5), (bleed, 62)]
        stored = np.maximum(_painted(tissues, -1000) + random.normal(1024, 3, _Z.shape), 0).round().astype(np.uint16)
        series = pydicom.uid.generate_uid(entropy_srcs=["series", str(case)])
        for index, pixels in enumerate(stored):
            file = pydicom.Dataset()
            file.SOPClassUID, file.SeriesInstanceUID, file.Modality = pydicom.uid.CTImageStorage, series, "CT"
            file.set_pixel_data(pixels, "MONOCHROME2", 12)
            file.SOPInstanceUID = pydicom.uid.generate_uid(entropy_srcs=[series, str(index)])
            file.ImagePositionPatient, file.ImageOrientationPatient = [0, 0, 5 * index], [1, 0, 0, 0, 1, 0]
            file.PixelSpacing, file.RescaleSlope, file.RescaleIntercept = [2, 2], 1, -1024
            file.save_as(_made(folder / f"patient{case}" / f"{index:02}.dcm"), enforce_file_format=True)


def write_brains(folder: Path, random: Generator) -> None:
    """Writes skull-stripped T1 volumes, each from a scanner with another gain and another contrast."""
    for case, (gain, gamma) in enumerate([(500, 1.0), (1500, 0.55), (950, 1.7), (700, 1.2)]):
        brain = _ellipsoid(0, 0, 0.88, 0.72, depth=1.6)
        tissues = [(_ellipsoid(0, 0, 0.84, 0.68, depth=1.6), 0.55), (_white_matter(random), 0.9), (_ventricles(), 0.2)]
        signal = ndimage.gaussian_filter(_painted(tissues, 0.2), (0, 0.7, 0.7)) + random.normal(0, 0.025, _Z.shape)
        volume = brain * np.maximum(gain * np.abs(signal) ** gamma, 1)
        _write_nifti(folder / f"sub-{case:02}_T1w.nii.gz", volume.round().astype(np.int16))


def write_nuclei(folder: Path, random: Generator) -> None:
    """Writes 16-bit fluorescence images of nuclei at several exposures, each with a bright speck of debris."""
    for index, exposure in enumerate((600, 5000, 2000, 1200)):
        light = _nuclei(random, 22) + 0.08
        top, left = random.integers(8, SIDE - 8, 2)
        light[top : top + 3, left : left + 3] = 7
        tifffile.imwrite(_made(folder / f"field{index}.tif"), (100 + random.poisson(exposure * light)).astype("uint16"))


def write_plates(folder: Path, random: Generator) -> None:
    """Writes 16-bit wells of three plates, their table, and the microscope's dark frame and flat field.

    The plates differ in staining, and the compound makes nuclei brighter.
    """
    dark = (400 + 60 * (np.arange(SIDE) // 12 % 2) + random.normal(0, 4, (SIDE, SIDE))).round().astype(np.uint16)
    flat = np.exp(-0.8 * ((_Y[0] + 0.2) ** 2 + (_X[0] - 0.2) ** 2))
    flat = (flat / flat.mean()).astype(np.float32)
    tifffile.imwrite(_made(folder / "calibration" / "dark.tif"), dark)
    tifffile.imwrite(folder / "calibration" / "flat.tif", flat)
    rows = ["path,plate,treatment"]
    for plate, staining in (("P1", 500), ("P2", 1300), ("P3", 800)):
        for well, treatment in enumerate(("DMSO", "DMSO", "DMSO", "compound", "compound"), 1):
            light = staining * (_nuclei(random, 36) * (1 if treatment == "DMSO" else 1.8) + 0.4)
            name = f"{plate}/A{well:02}.tif"
            tifffile.imwrite(_made(folder / name), (dark + random.poisson(light * flat)).astype(np.uint16))
            rows.append(f"{name},{plate},{treatment}")
    (folder / "wells.csv").write_text("\n".join(rows) + "\n")


def write_tiles(folder: Path, random: Generator) -> None:
    """Writes PNG tiles of glands in haematoxylin and eosin as four laboratories stain them, and a reference tile."""
    looks = {  # The optical densities of haematoxylin and of eosin, in red, green and blue.
        "reference.png": ((0.95, 1.25, 0.6), (0.2, 0.75, 0.4)),
        "tiles/0.png": ((0.65, 0.65, 0.3), (0.17, 0.42, 0.25)),
        "tiles/1.png": ((0.9, 1.6, 0.95), (0.2, 1.2, 0.85)),
        "tiles/2.png": ((1.6, 1.5, 0.55), (0.45, 0.8, 0.3)),
        "tiles/3.png": ((0.9, 1.1, 0.7), (0.22, 0.6, 0.45)),
    }
    for name, stains in looks.items():
        centres = np.array([[-0.45, -0.45], [-0.3, 0.55], [0.55, -0.05]]) + random.uniform(-0.12, 0.12, (3, 2))
        to_gland = np.min([np.hypot(_Y[0] - y, _X[0] - x) for y, x in centres], axis=0)
        turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        ring = 0.33 * np.stack([np.sin(turns), np.cos(turns)], axis=-1)
        spots = [*(centres[:, None] + ring).reshape(-1, 2), *random.uniform(-1, 1, (25, 2))]
        nuclei = np.max([np.exp(-((np.hypot(_Y[0] - y, _X[0] - x) / 0.06) ** 4)) for y, x in spots], axis=0)
        tissue = ndimage.gaussian_filter((to_gland > 0.19).astype(float), 0.8)
        haematoxylin = (1.2 * nuclei + 0.08) * (1 + 0.12 * _texture(random, 0.8))
        eosin = (1 - 0.9 * nuclei) * (0.9 + 0.17 * _texture(random, (0.8, 2.5)))
        density = np.stack([haematoxylin * tissue, eosin * tissue], axis=-1) @ np.array(stains)
        pixels = 240 * np.exp(-density) + random.normal(0, 1.5, density.shape)
        PIL.Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)).save(_made(folder / name))


def write_radar(folder: Path, random: Generator) -> None:
    """Writes GeoTIFFs of VV and VH backscatter as linear power, with speckle. Outside the swath is nodata."""
    power = np.array([[0.004, 0.001], [0.04, 0.005], [0.09, 0.018], [0.18, 0.05], [1.5, 0.2]])
    for index in range(3):
        scene = power[_land_cover(random)] * random.gamma(5, 1 / 5, (SIDE, SIDE, 2))
        scene[_X[0] > 0.85 + 0.15 * _Y[0]] = 0
        _write_geotiff(folder / f"scene{index}.tif", scene.astype(np.float32), nodata=0)


def write_optical(folder: Path, random: Generator) -> None:
    """Writes GeoTIFFs of blue, green, red and near-infrared reflectance, times 10,000."""
    water, soil, crop = (600, 650, 400, 200), (1100, 1400, 1800, 2400), (500, 950, 650, 3600)
    reflectance = np.array([water, soil, crop, (300, 550, 300, 4200), (1900, 1950, 2000, 2100)])
    for index in range(3):
        scene = reflectance[_land_cover(random)] * (1 + 0.06 * _texture(random, 1)[..., None])
        _write_geotiff(folder / f"scene{index}.tif", random.normal(scene, 20).round().astype(np.uint16), nodata=None)


def write_all(folder: Path, seed: int = 0) -> None:
    """Writes every phantom into a folder of its own."""
    writers = (write_abdomens, write_heads, write_brains, write_nuclei, write_plates, write_tiles)
    names = ("abdomens", "heads", "brains", "nuclei", "plates", "slides", "radar", "optical")
    for name, write in zip(names, (*writers, write_radar, write_optical), strict=True):
        write(folder / name, np.random.default_rng(seed))


def _ellipsoid(y: float, x: float, height: float, width: float, depth: float = np.inf) -> np.ndarray:
    return np.square((_Y - y) / height) + np.square((_X - x) / width) + np.square(_Z / depth) < 1


def _painted(tissues: list[tuple[np.ndarray, float]], background: float) -> np.ndarray:
    """Returns a volume in which each region has its value, and later regions cover earlier ones."""
    volume = np.full(_Z.shape, float(background))
    for region, value in tissues:
        volume[region] = value
    return volume


def _white_matter(random: Generator) -> np.ndarray:
    folds = 1 + 0.16 * np.sin(14 * np.arctan2(_Y, _X) + random.uniform(0, 6) + _Z)
    return np.hypot(_Y / 0.62, _X / 0.48) < folds * np.sqrt(1 - (_Z / 1.6) ** 2)


def _ventricles() -> np.ndarray:
    return np.hypot(_Y / 0.32, (np.abs(_X) - 0.08 - 0.8 * _Y**2) / 0.06) < 1 - _Z**2


def _texture(random: Generator, sigma: float | tuple[float, float]) -> np.ndarray:
    smooth = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), sigma)
    return smooth / smooth.std()


def _nuclei(random: Generator, count: int) -> np.ndarray:
    """Returns oval nuclei of a brightness near 1, in cells of a 6x6 grid so that few overlap."""
    light = np.zeros((SIDE, SIDE))
    for cell in random.permutation(36)[:count]:
        y, x = (np.array(divmod(cell, 6)) + random.uniform(0.25, 0.75, 2)) / 3 - 1
        height, width = random.uniform(0.09, 0.14, 2)
        oval = np.exp(-(np.hypot((_Y[0] - y) / height, (_X[0] - x) / width) ** 6))
        light = np.maximum(light, random.uniform(0.6, 1) * oval)
    return light * (1 + 0.1 * _texture(random, 1))


def _land_cover(random: Generator) -> np.ndarray:
    """Returns a map of a river (0), bare fields (1), crops (2), woods (3) and a town (4)."""
    cover = np.kron(random.integers(1, 4, (6, 4)), np.ones((SIDE // 6, SIDE // 4), int))
    rows, columns = np.indices(cover.shape)
    cover[(np.hypot(_Y[0] + 0.5, _X[0] + 0.4) < 0.35) & (rows % 6 < 4) & (columns % 6 < 4)] = 4
    cover[np.abs(_Y[0] - 0.3 - 0.25 * np.sin(3 * _X[0] + random.uniform(0, 6))) < 0.1] = 0
    return cover


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_nifti(path: Path, volume: np.ndarray) -> None:
    nibabel.save(nibabel.Nifti1Image(volume.T, np.diag([-2.0, -2.0, 5.0, 1.0])), _made(path))


def _write_geotiff(path: Path, scene: np.ndarray, nodata: float | None) -> None:
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}
    bands = {"count": scene.shape[-1], "dtype": scene.dtype, "nodata": nodata}
    with rasterio.open(_made(path), "w", "GTiff", SIDE, SIDE, **grid, **bands) as file:
        file.write(np.moveaxis(scene, -1, 0))


if __name__ == "__main__":
    write_all(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "data")
