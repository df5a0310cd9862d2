import numpy as np
import pytest

from helpers import cli, crops, image_stats, noise, put, refusal


@pytest.fixture
def folder(tmp_path):
    for index, pixels in enumerate(crops("temple", 6, size=(20, 30))):
        put(tmp_path / "data" / f"{index}.png", pixels)
    return tmp_path / "data"


def saved(folder, name, *flags):
    assert cli("stats", folder, "--out", folder.parent / name, *flags).returncode == 0
    return folder.parent / name


@pytest.mark.parametrize(
    "flags",
    [
        ["--split", "eval", "--per", "global", "--nodata", "0"],
        ["--size", "8"],
        ["--by", "x", "--beam-arg", "--runner=direct"],
    ],
)
def test_flags_that_cannot_apply_to_saved_statistics_are_refused_by_name(flags, folder):
    file = saved(folder, "a.json")
    message = refusal("stats", file, *flags)
    assert all(flag in message for flag in flags[::2])
    assert image_stats(file)["images"] == 6


def test_compare_takes_flags_for_the_side_that_it_reads(folder):
    file = saved(folder, "a.json", "--size", "8")
    assert cli("compare", file, folder, "--size", "8").returncode == 0
    assert "--size" in refusal("compare", file, file, "--size", "8")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--size", "8"], "size 20x30 and 8x8"), (["--nodata", "0"], "nodata none and 0.0"), (["--depth", "16"], "dtype")],
)
def test_files_that_were_measured_in_different_ways_are_not_pooled(flags, cause, folder):
    plain = saved(folder, "a.json")
    assert cause in refusal("stats", plain, saved(folder, "b.json", *flags))
    assert image_stats(plain, saved(folder, "c.json"))["images"] == 12


def test_one_split_is_measured_without_a_look_at_the_others(tmp_path):
    put(tmp_path / "train" / "a.png", noise(8, 8))
    put(tmp_path / "val" / "a.png", noise(8, 8, 3))
    put(tmp_path / "val" / "b.png", b"\x89PNG damaged")
    assert image_stats(tmp_path, "--split", "train")["mean"] == [noise(8, 8).mean()]


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535)])
def test_mean_and_std_are_also_given_on_a_scale_of_0_to_1(dtype, white, tmp_path):
    pixels = noise(9, 9, dtype=dtype)
    lines = cli("stats", put(tmp_path / "a.png", pixels)).stdout.splitlines()
    assert f"mean = [{pixels.mean() / white:.8f}]" in lines
    assert f"std = [{pixels.std() / white:.8f}]" in lines


def test_floats_on_two_scales_raise_a_warning_and_clean_floats_none(tmp_path):
    images = np.random.default_rng(0).random((8, 9, 9, 3), np.float32)
    np.save(tmp_path / "a.npy", images)
    assert "warning" not in cli("stats", tmp_path / "a.npy").stderr
    images[:3] *= 255
    np.save(tmp_path / "a.npy", images)
    assert "warning: image: mixed scales" in cli("stats", tmp_path / "a.npy").stderr


def test_compare_sees_missing_pixels_and_depths(tmp_path):
    floats = noise(40, 9, 9, 1, dtype=np.float32)
    shallow = noise(40, 9, 9, 1)
    gappy = np.where(noise(40, 9, 9, 1, seed=1) < 154, np.nan, floats)
    for name, images in {"a": floats, "b": gappy, "c": shallow, "d": shallow * np.uint16(257)}.items():
        np.save(tmp_path / f"{name}.npy", images)
    missing, depths = (cli("compare", *(tmp_path / f"{name}.npy" for name in pair)) for pair in ("ab", "cd"))
    assert missing.returncode == depths.returncode == 1
    assert f"0% of A and {np.isnan(gappy).mean():.0%} of B" in missing.stdout
    assert "A is uint8 and B is uint16" in depths.stdout
    assert "0 to 1" not in depths.stdout
