"""The configs of docs/fields.md on their phantoms: against float64 NumPy, and against each field's own library."""

import importlib.metadata
import json
import re
import runpy
import shutil
import textwrap

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import rasterio
import tifffile

import imagenorm
from helpers import ROOT, python

CONFIGS = {path.stem: path for path in [*sorted(ROOT.glob("configs/fields/*.yaml")), ROOT / "configs/complex.yaml"]}
EPSILON = float(np.finfo(np.float32).eps)
WINDOWS = [(0, 80), (-20, 180), (-150, 230)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    for path in CONFIGS.values():
        shutil.copy(path, folder)
    runpy.run_path(ROOT / "configs/fields/sample_data.py")["write_all"](folder / "data")
    write_scans = runpy.run_path(ROOT / "configs/sample_data.py")["write_scans"]
    write_scans(folder / "data/complex", np.random.default_rng(0), count=8)
    return folder / "data"


def normalized(data, name):
    """All images of a config, as we read and normalize them, in the order of their names."""
    config = data.parent / f"{name}.yaml"
    norm, examples, images = imagenorm.fit(config), imagenorm.dataset(config, split=None), []
    for element in examples:
        result = norm({"image": element[0]} if name == "complex" else element)
        inputs = result[0] if isinstance(result, tuple) else result
        images.append(inputs["image"] if isinstance(inputs, dict) else inputs)
    return np.stack(images)[np.argsort(examples.file_paths)]


def read(data, pattern):
    """The files as their formats' own libraries read them, in float64 with channels last."""

    def pixels(path):
        if path.is_dir():
            slices = sorted(map(pydicom.dcmread, path.iterdir()), key=lambda file: file.ImagePositionPatient[2])
            return np.stack([pydicom.pixels.apply_rescale(file.pixel_array, file) for file in slices])[..., None]
        if path.suffix == ".gz":
            return nibabel.load(path).get_fdata().T[..., None]
        if path.suffix == ".png":
            return PIL.Image.open(path)
        if path.stem.startswith("scene"):
            with rasterio.open(path) as file:
                return np.moveaxis(file.read(), 0, -1)
        return tifffile.imread(path)[..., None]

    return np.stack([np.asarray(pixels(path), np.float64) for path in sorted(data.glob(pattern))])


def ct(data):
    volumes = read(data, "abdomens/imagesTr/*")
    organ = volumes[read(data, "abdomens/labelsTr/*") > 0]
    return (volumes.clip(*np.percentile(organ, [0.5, 99.5])) - organ.mean()) / organ.std()


def head_ct(data):
    return np.concatenate([np.interp(read(data, "heads/*"), window, (0, 1)) for window in WINDOWS], axis=-1)


def mri_zscore(data):
    return [np.where(x != 0, (x - x[x != 0].mean()) / x[x != 0].std(), 0) for x in read(data, "brains/*")]


def mri_landmarks(data):
    volumes = read(data, "brains/*")
    marks = [np.percentile(x[x != 0], [1, 10, 20, 30, 40, 50, 60, 70, 80, 90, 99]) for x in volumes]
    standard = np.mean([np.interp(own, own[[0, -1]], (0, 100)) for own in marks], axis=0)
    results = []
    for x, own in zip(volumes, marks, strict=True):
        slopes = np.diff(standard) / np.diff(own)
        beyond = np.minimum(x - own[0], 0) * slopes[0] + np.maximum(x - own[-1], 0) * slopes[-1]
        results.append(np.where(x != 0, np.interp(x, own, standard) + beyond, 0))
    return results


def stretched(data, percentiles):
    images = read(data, "nuclei/*")
    low, high = np.percentile(images, percentiles, axis=(1, 2), keepdims=True)
    return (images - low) / (high - low)


def screening(data):
    dark, flat = read(data, "plates/calibration/*")
    rows = np.loadtxt(data / "plates/wells.csv", str, delimiter=",", skiprows=1)
    wells = np.concatenate([(read(data / "plates", path) - dark) / flat for path in rows[:, 0]])
    results = []
    for well, plate in zip(wells, rows[:, 1], strict=True):
        lower, median, upper = np.percentile(wells[(rows[:, 1] == plate) & (rows[:, 2] == "DMSO")], [25, 50, 75])
        results.append((well - median) / (upper - lower))
    return results


def reinhard(data):
    primaries = np.array([[412453, 357580, 180423], [212671, 715160, 72169], [19334, 119193, 950227]]) / 1e6
    white, kappa = primaries @ np.ones(3), 24389 / 27

    def to_lab(tile):
        rgb = tile / 255
        xyz = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4) @ primaries.T / white
        x, y, z = np.moveaxis(np.where(xyz * kappa > 8, np.cbrt(xyz), (kappa * xyz + 16) / 116), -1, 0)
        return np.dstack([116 * y - 16, 500 * (x - y), 200 * (y - z)])

    def to_rgb(lab):
        y = (lab[..., 0] + 16) / 116
        roots = np.dstack([y + lab[..., 1] / 500, y, y - lab[..., 2] / 200])
        xyz = np.where(roots**3 * kappa > 8, roots**3, (116 * roots - 16) / kappa) * white
        linear = (xyz @ np.linalg.inv(primaries).T).clip(0, 1)
        return 255 * np.where(linear <= 0.04045 / 12.92, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)

    target, *tiles = map(to_lab, read(data, "slides/**/*.png"))
    return [to_rgb((x - x.mean((0, 1))) / x.std((0, 1)) * target.std((0, 1)) + target.mean((0, 1))) for x in tiles]


def macenko(data):
    def separated(tile):
        density = -np.log((tile.reshape(-1, 3) + 1) / 240)
        tissue = density[density.min(axis=1) >= 0.15]
        plane = np.linalg.svd(tissue - tissue.mean(axis=0), full_matrices=False).Vh[:2]
        plane *= np.sign(plane @ tissue.mean(axis=0))[:, None]
        ends = np.percentile(np.angle(tissue @ plane.T @ [1, 1j]), [1, 99])
        stains = np.array(sorted((np.column_stack([np.cos(ends), np.sin(ends)]) @ plane).tolist(), reverse=True))
        amounts = density @ np.linalg.pinv(stains)
        return stains, amounts, np.percentile(amounts, 99, axis=0)

    images = read(data, "slides/**/*.png")
    (stains, _, wanted), *tiles = map(separated, images)
    mixed = [240 * np.exp(-(amounts * wanted / strength) @ stains) for _, amounts, strength in tiles]
    return np.minimum(mixed, 255).reshape(images[1:].shape)


def radar(data):
    decibels = 10 * np.ma.log10(np.ma.masked_equal(read(data, "radar/*"), 0))
    return ((decibels - decibels.mean((0, 1, 2))) / decibels.std((0, 1, 2))).filled(0)


def ndvi(data):
    bands = read(data, "optical/*")
    red, infrared = bands[..., 2:3], bands[..., 3:]
    bands = np.concatenate([bands, (infrared - red) / (infrared + red)], axis=-1)
    return (bands - bands.mean((0, 1, 2))) / bands.std((0, 1, 2))


def k_space(data):
    scans = np.load(data / "complex/inputs.npy").astype(np.float64)
    scans -= scans.mean(axis=0)
    return [(scan - scan.min()) / np.ptp(scan) for scan in scans]


REFERENCES = {
    "ct": ct,
    "head-ct": head_ct,
    "mri-zscore": mri_zscore,
    "mri-landmarks": mri_landmarks,
    "cellpose": lambda data: stretched(data, [1, 99]),
    "stardist": lambda data: stretched(data, [3, 99.8]),
    "screening": screening,
    "reinhard": reinhard,
    "macenko": macenko,
    "radar": radar,
    "ndvi": ndvi,
    "complex": k_space,
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_equals_numpy_to_the_precision_of_float32(data, name):
    ours, wanted = normalized(data, name), np.array(REFERENCES[name](data))
    assert (ours.shape, ours.dtype) == (wanted.shape, np.float32)
    np.testing.assert_allclose(ours, wanted, rtol=EPSILON, atol=1e-9)


def test_the_page_shows_every_config_as_it_is():
    page = (ROOT / "docs/fields.md").read_text()
    shown = re.findall(r"`(configs/\S+)`:\n\n```yaml\n(.*?)```", page, re.DOTALL)
    assert len(shown) == page.count("```yaml")
    assert {ROOT / name: text for name, text in shown} == {path: path.read_text() for path in CONFIGS.values()}


def apart(folder, code, images, *arguments):
    """What code makes of `images`, in a process of its own: PyTorch's compiler aborts if TensorFlow is loaded."""
    np.save(file := folder / "exchanged.npy", images)
    before, after = "import sys, numpy as np; images = np.load(sys.argv[1])", "np.save(sys.argv[1], np.stack(result))"
    python("\n".join([before, textwrap.dedent(code), after]), file, *arguments)
    return np.load(file)


def assert_rounding_apart(library, ours, theirs):
    """The libraries round to float32 a few times, each time by at most half a unit in the last place."""
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    difference, tolerance = np.abs(ours - theirs).max(), 4 * EPSILON * np.abs(ours).max()
    print(f"{library} {importlib.metadata.version(library)}: {difference:.2g}, of {tolerance:.2g}")
    assert difference <= tolerance


@pytest.mark.heavy
def test_ct_equals_nnunet_given_the_pooled_foreground(data, tmp_path):
    volumes = read(data, "abdomens/imagesTr/*")
    organ = volumes[read(data, "abdomens/labelsTr/*") > 0]
    low, high = np.percentile(organ, [0.5, 99.5])
    code = f"""
        from nnunetv2.preprocessing.normalization.default_normalization_schemes import CTNormalization
        figures = dict(mean={organ.mean()}, std={organ.std()}, percentile_00_5={low}, percentile_99_5={high})
        result = [CTNormalization(intensityproperties=figures).run(volume) for volume in images]
    """
    assert_rounding_apart("nnunetv2", normalized(data, "ct"), apart(tmp_path, code, volumes))


FINGERPRINT = """if True:
    import json, os, sys
    os.environ.update(nnUNet_raw=sys.argv[1], nnUNet_preprocessed=sys.argv[1], nnUNet_results=sys.argv[1])
    from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor
    extractor = DatasetFingerprintExtractor("Dataset001_Liver", num_processes=1)
    extractor.num_foreground_voxels_for_intensitystats = int(sys.argv[2])
    print(json.dumps(extractor.run()["foreground_intensity_properties_per_channel"][0]))
"""


@pytest.mark.heavy
@pytest.mark.parametrize("same_size", [True, False], ids=["foregrounds of one size", "of several"])
def test_the_fingerprint_of_nnunet_is_ours_but_weighs_each_case_alike(data, tmp_path, same_size):
    folder, samples = shutil.copytree(data / "abdomens", tmp_path / "Dataset001_Liver"), 10_000_000
    _, smallest, *_ = masks = sorted(folder.glob("labelsTr/*"))
    for mask in masks if same_size else ():
        mask.write_bytes(smallest.read_bytes())
    ours = imagenorm.statistics(folder, mask="mask")["image"]
    labels = {"background": 0, "liver": 1, "tumour": 2}
    about = {"channel_names": {"0": "CT"}, "labels": labels, "numTraining": len(masks), "file_ending": ".nii.gz"}
    (folder / "dataset.json").write_text(json.dumps(about))
    theirs = json.loads(python(FINGERPRINT, tmp_path, samples).splitlines()[-1])
    found = {"mean": ours.mean.item(), "std": ours.std.item(), "percentiles": ours.percentile([0.5, 99.5]).ravel()}
    print("ours", found, "theirs", theirs)

    organs = [x[mask > 0] for x, mask in zip(read(folder, "imagesTr/*"), read(folder, "labelsTr/*"), strict=True)]
    voxels = np.concatenate(organs)
    # nnU-Net draws a sample, so it may be off by some standard errors of a mean and of a std.
    error_of_mean = voxels.std() / samples**0.5
    error_of_std = ((voxels - voxels.mean()) ** 2).std() / (2 * voxels.std() * samples**0.5)
    print("tolerances", 4 * error_of_mean, 4 * error_of_std)
    assert abs(theirs["mean"] - np.mean([organ.mean() for organ in organs])) < 4 * error_of_mean
    assert (abs(theirs["mean"] - found["mean"]) < 4 * error_of_mean) == same_size
    if same_size:
        assert abs(theirs["std"] - found["std"]) < 4 * error_of_std
        # A sample's percentile may be the next whole Hounsfield unit.
        assert np.abs(found["percentiles"] - [theirs["percentile_00_5"], theirs["percentile_99_5"]]).max() <= 1


# Importing MONAI defines a network with a decorator that PyTorch has dropped. No transform uses it.
FOR_MONAI = "import torch; vars(torch.jit).setdefault('interface', lambda cls: cls)"


@pytest.mark.heavy
def test_windows_equal_monai(data, tmp_path):
    code = f"""
        {FOR_MONAI}
        from monai.transforms import ScaleIntensityRange
        result = [ScaleIntensityRange(low, high, 0.0, 1.0, clip=True)(images).numpy() for low, high in {WINDOWS}]
    """
    theirs = np.concatenate(apart(tmp_path, code, read(data, "heads/*")), axis=-1)
    assert_rounding_apart("monai", normalized(data, "head-ct"), theirs)


@pytest.mark.heavy
def test_the_zscore_of_nonzero_voxels_equals_monai(data, tmp_path):
    code = f"""
        {FOR_MONAI}
        from monai.transforms import NormalizeIntensity
        result = [NormalizeIntensity(nonzero=True)(volume).numpy() for volume in images]
    """
    assert_rounding_apart("monai", normalized(data, "mri-zscore"), apart(tmp_path, code, read(data, "brains/*")))


@pytest.mark.heavy
def test_landmarks_equal_torchio_within_the_brain(data, tmp_path):
    code = """
        from torchio import HistogramStandardization, ScalarImage, Subject
        paths, nonzero = sys.argv[2:], lambda volume: volume != 0
        standard = HistogramStandardization.train(paths, masking_function=nonzero)
        transform = HistogramStandardization({"t1": standard}, masking_method=nonzero)
        result = [transform(Subject(t1=ScalarImage(path))).t1.numpy().T for path in paths]
    """
    ours, theirs = normalized(data, "mri-landmarks"), apart(tmp_path, code, [], *sorted(data.glob("brains/*")))
    brain = read(data, "brains/*") != 0
    assert_rounding_apart("torchio", ours[brain], theirs[brain])
    assert not ours[~brain].any() and (theirs[~brain] < 0).all()


@pytest.mark.heavy
def test_a_stretch_equals_cellpose(data, tmp_path):
    code = "from cellpose.transforms import normalize99; result = [normalize99(image) for image in images]"
    theirs = apart(tmp_path, code, read(data, "nuclei/*").astype(np.uint16))
    assert_rounding_apart("cellpose", normalized(data, "cellpose"), theirs)


@pytest.mark.heavy
def test_a_stretch_equals_csbdeep(data):
    from csbdeep.utils import normalize

    theirs = [normalize(image.astype(np.uint16)) for image in read(data, "nuclei/*")]
    assert_rounding_apart("csbdeep", normalized(data, "stardist"), theirs)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "roundings"),
    [
        ("macenko", 1),  # It works in float64, so only our result is rounded.
        ("reinhard", 32),  # It goes to Lab and back in float32, in about as many operations.
    ],
)
def test_stains_equal_torchstain_before_it_cuts_off_the_fraction(data, name, roundings):
    import torchstain

    reference, *tiles = read(data, "slides/**/*.png").astype(np.uint8)
    normalizer = getattr(torchstain.normalizers, f"{name.title()}Normalizer")(backend="numpy")
    normalizer.fit(reference)
    theirs = [result[0] if name == "macenko" else result for result in map(normalizer.normalize, tiles)]
    fractions = normalized(data, name) - np.array(theirs, np.float64)
    print(f"torchstain {importlib.metadata.version('torchstain')}: {fractions.min():.6f} to {fractions.max():.6f}")
    margin = roundings * EPSILON * 255
    assert -margin <= fractions.min() and fractions.max() <= 1 + margin
