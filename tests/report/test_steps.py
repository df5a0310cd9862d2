"""The report's sample after each step. The expected values come from NumPy."""

import base64
import html
import io
import re

import numpy as np
import PIL.Image
import pytest
import tifffile

from helpers import cli, noise, pillow, put, refusal
from imagenorm import Normalize, steps
from imagenorm.config import load_config
from imagenorm.formats import windows
from imagenorm.formats.native import NativeReader
from imagenorm.measure import locally, sample
from imagenorm.measure.profile import Profile
from imagenorm.measure.source_pass import SourcePass
from imagenorm.report import plots, wording
from imagenorm.report.page import render
from imagenorm.resolve import resolve


@pytest.fixture(autouse=True)
def histograms(monkeypatch):
    """The levels and counts of each histogram, in order. Charts are not rasterized, since that is slow."""
    plotted, plot = [], plots.histogram
    monkeypatch.setattr(plots, "_render", lambda figure: "")
    monkeypatch.setattr(
        plots, "histogram", lambda data, *args, **more: plotted.append(data) or plot(data, *args, **more)
    )
    return plotted


def report(folder, config):
    done = cli("report", put(folder / "config.yaml", config), "--out", folder / "report.html")
    assert done.returncode == 0, done.stderr
    return (folder / "report.html").read_text()


def save(folder, arrays):
    folder.mkdir(parents=True)
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", array)


def shown(page):
    """The number in the name of the first feature's sample."""
    return int(re.search(r"Step by step</h3>.*?(\d+)\.(npy|png)", page, re.DOTALL)[1])


def panels(page):
    """Each panel's title, facts and pictures."""
    pattern = r'class="row step".*?<b>(.*?)</b>.*?quiet">(.*?)</span>(.*?)</div>'
    return [
        (html.unescape(title), facts, [picture(data) for data in re.findall(r'base64,([^"]*)', pictures)])
        for title, facts, pictures in re.findall(pattern, page, re.DOTALL)
    ]


def picture(data):
    return np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(data))))


def assert_ranges(found, stages):
    ranges = [[float(end) for end in re.match(r"\w+: (\S+) to ([^;]+)", facts).groups()] for _, facts, _ in found]
    np.testing.assert_allclose(ranges, [[np.nanmin(x), np.nanmax(x)] for x in stages], rtol=1e-4, atol=1e-6)


def test_a_volume_with_three_windows_is_read_once_and_shows_its_middle_slice(tmp_path, monkeypatch):
    volumes = noise(3, 5, 8, 8, dtype=np.int16) // 32
    save(tmp_path / "data", volumes)
    reads, read = [], NativeReader.read
    monkeypatch.setattr(NativeReader, "read", lambda *arguments: reads.append(1) or read(*arguments))
    chain = "[{window: {low: [-150, -1000, 0], high: [250, -400, 2000]}}, {method: zscore}]"
    page = report(tmp_path, f"data: data\nimage: {{layout: DHW}}\nnormalize: {chain}")

    shares = np.clip((volumes[..., None] - np.array([-150, -1000, 0])) / [400, 600, 2000], 0, 1)
    scores = (shares - shares.mean((0, 1, 2, 3))) / shares.std((0, 1, 2, 3))
    found, index = panels(page), shown(page)
    assert_ranges(found, [volumes[index], shares[index], scores[index]])
    title, _, pictures = found[1]
    assert title == "1. window -150 to 250, -1000 to -400 and 0 to 2000" and len(pictures) == 3
    np.testing.assert_allclose(pictures[0][..., 0], shares[index, 2, ..., 0] * 255, atol=0.51)
    assert len(reads) == len(volumes) and "To paste" not in page


def test_nodata_and_the_logarithm_of_zero_show_as_missing(tmp_path):
    power = np.abs(noise(3, 10, 10, 1, dtype=np.float32))
    power[:, 0], power[:, 1] = 99, 0
    save(tmp_path / "data", power)
    page = report(tmp_path, "data: data\nimage: {layout: HWC}\nnormalize: [decibels, {nodata: 99, fill: -7}]")

    decibels = 10 * np.log10(power[:, 2:].astype(float))
    found, index = panels(page), shown(page)
    assert_ranges(found, [power[index, 1:], decibels[index], (decibels[index] - decibels.mean()) / decibels.std()])
    missing = ["10% missing", "20% missing", "20% missing, which the model gets as -7"]
    assert [facts.partition("; ")[2] for _, facts, _ in found] == missing
    magenta = [(pictures[0] == (255, 0, 255)).all(axis=(1, 2)).nonzero()[0].tolist() for *_, pictures in found]
    assert magenta == [[0], [0, 1], [0, 1]]


def test_the_histograms_are_of_what_the_chain_gives(tmp_path, histograms):
    counts = noise(8, 6, 6, 1) // 16
    save(tmp_path / "data", counts)
    page = report(tmp_path, "data: data\nimage: {layout: HWC}\nnormalize: [log, {method: center}]")

    logs, own = (np.log(np.sort(x[x > 0]).astype(float)) for x in (counts, counts[shown(page)]))
    _, after_log, after_centring, _, after_all = (np.repeat(values, n.astype(int)) for ((values, n),) in histograms)
    np.testing.assert_allclose(after_log, own)
    np.testing.assert_allclose(after_centring, own - logs.mean(), atol=1e-6)
    np.testing.assert_allclose(after_all, logs - logs.mean(), atol=1e-6)


def test_a_stored_profile_keeps_a_samples_mask_and_group(tmp_path):
    images = noise(4, 9, 9) // 2 + np.arange(4, dtype=np.uint8)[:, None, None] * 40
    masks = abs(images - images.mean((1, 2), keepdims=True)) < 30
    sites = ["<b>a</b>", "<i>b</i>"]
    for index in range(4):
        put(tmp_path / f"{index}.png", images[index])
        put(tmp_path / f"m{index}.png", masks[index].astype(np.uint8))
    put(tmp_path / "a.csv", "image,roi,site\n" + "".join(f"{i}.png,m{i}.png,{sites[i % 2]}\n" for i in range(4)))
    chain = "[{method: center, by: site}, {method: maxabs, over: image, mask: roi}]"
    features = f"{{image: {{source: image, normalize: {chain}}}, roi: {{source: roi, normalize: null}}}}"
    resolved = resolve(load_config(put(tmp_path / "a.yaml", f"data: a.csv\nfeatures: {features}")))
    selection = resolved.select()
    source_pass, profile = locally.measure(
        selection, SourcePass(resolved.features, with_details=True, for_fitting=True)
    )
    fitted = locally.fit(selection, source_pass, profile)
    profile.save(tmp_path / "profile.json")
    page = render(profile.statistics_file(), Profile.load(tmp_path / "profile.json"), preview=fitted)

    index = shown(page)
    centred = images[index] - images[index % 2 :: 2].mean()
    assert np.abs(centred[masks[index]]).max() != np.abs(centred).max()
    assert_ranges(panels(page), [images[index], centred, centred / np.abs(centred[masks[index]]).max()])
    assert html.escape(sites[index % 2]) in page and sites[index % 2] not in page


@pytest.mark.parametrize(("over", "is_whole"), [("image", True), ("image", False), ("dataset", False)])
def test_statistics_of_an_image_never_come_from_an_excerpt(over, is_whole, tmp_path, monkeypatch):
    image = noise(600, 8, 1, dtype=np.float32)
    save(tmp_path / "data", [image])
    monkeypatch.setattr(sample, "FIRST_VALUES", image.size - (not is_whole))
    page = report(tmp_path, f"data: data\nimage: {{layout: HWC}}\nnormalize: {{over: {over}}}")
    if over == "image" and not is_whole:
        assert not panels(page) and "these steps need all of an image" in page and "Sample after" not in page
    else:
        kept = image if is_whole else image[::3, ::3]
        assert_ranges(panels(page), [kept, (kept - image.mean()) / image.std()])
        assert ("the excerpt that was kept" in page) != is_whole


def test_a_feature_that_borrows_statistics_is_described_by_its_own(tmp_path):
    noisy, clean = noise(2, 6, 6, 1, dtype=np.float32) * np.float32([1, 5])[:, None, None, None]
    save(tmp_path / "data" / "noisy", [noisy])
    save(tmp_path / "data" / "clean", [clean])
    features = "{image: {source: noisy, normalize: {over: %s}}, target: {source: clean, normalize: {like: image}}}"
    for over in ("image", "dataset"):
        page = report(tmp_path, f"data: data\nfeatures: {features % over}")
        scores = [(x - noisy.mean()) / noisy.std() for x in (noisy, clean)]
        assert_ranges(panels(page), [noisy, scores[0], clean, scores[1]])
        assert f"{clean.mean(dtype=float):.8g}" in page


def test_of_the_patches_one_with_detail_is_shown(tmp_path):
    scene = np.zeros((20, 20, 1), np.float32)
    scene[8:16, 8:16] = noise(8, 8, 1, dtype=np.float32)
    save(tmp_path / "data", [scene])
    page = report(tmp_path, "data: data\npatch: 8\nimage: {layout: HWC}")
    assert_ranges(panels(page), [scene[8:16, 8:16], (scene[8:16, 8:16] - scene.mean()) / scene.std()])
    assert "A patch of" in page


def test_complex_pairs_show_their_magnitude_and_many_channels_their_last(tmp_path):
    pairs = noise(6, 6, 12, dtype=np.float32)
    save(tmp_path / "data", [pairs])
    chain = "[{magnitude: {complex_pairs: true}}, {normalized_difference: {a: 1, b: 0}}]"
    page = report(tmp_path, f"data: data\nimage: {{layout: HWC}}\nnormalize: {chain}")
    size = np.hypot(pairs[..., ::2], pairs[..., 1::2]).astype(float)
    ratio = (size[..., 1] - size[..., 0]) / (size[..., 1] + size[..., 0])
    assert_ranges(found := panels(page), [size, size, np.dstack([size, ratio])])
    assert found[0][1].startswith("Magnitudes") and found[2][1].endswith("4 of 7 channels are shown")
    assert f"channel 6: {ratio.min():.3f}"[:-1] in page


def test_a_photo_gets_a_given_dark_frame_and_a_further_channel(tmp_path):
    photo, dark = noise(6, 6, 3), noise(6, 6, 3, seed=1) // 9
    put(tmp_path / "data" / "0.png", photo)
    put(tmp_path / "dark.png", dark)
    corrected = (photo - dark.astype(float)) / 2
    assert_ranges(panels(report(tmp_path, "data: data\nnormalize: {mean: dark.png, std: 2}")), [photo, corrected])
    found = panels(report(tmp_path, "data: data\nnormalize: [{normalized_difference: {a: 0, b: 1}}]"))
    assert [len(pictures) for *_, pictures in found] == [1, 4]
    np.testing.assert_array_equal(found[0][2][0], pillow(tmp_path / "data" / "0.png"))


def test_a_runs_page_shows_its_sample_normalized(run):
    profile = Profile.load(run / "profile.json")
    pixels, train = next(iter(profile.details["image"].samples.values())).pixels, profile.statistics["train"]["image"]
    assert_ranges(panels((run / "report.html").read_text()), [pixels, (pixels - train.mean) / train.std])
    assert "already measured" in refusal("report", run, "--size", "8x8")


@pytest.mark.parametrize(
    ("step", "title"),
    [
        (steps.Window(-150, 250), "window -150 to 250"),
        (steps.Decibels(amplitude=True, floor=1e-5), "decibels, amplitude, floor 1e-05"),
        (steps.NormalizedDifference(3, 2), "normalized difference of channels 3 and 2"),
        (
            steps.Landmarks(percentiles=(1, 50, 99), mask="brain"),
            "landmarks, percentiles 1, 50 and 99, measured within brain",
        ),
        (steps.Reinhard(reference=noise(4, 4, 3), white=255), "reinhard, reference from an image, white 255"),
        (Normalize(mean=[1, 2], std=3), "zscore, given mean 1 and 2, given std 3"),
        (
            Normalize(method="robust", by="plate", where={"well": ["A", "B"]}),
            "robust, per channel, over the dataset, for each plate, fitted where well is A or B",
        ),
    ],
)
def test_a_step_is_titled_with_its_options(step, title):
    assert wording.describe_step(step) == title


def test_a_large_scene_is_fitted_and_shown_from_its_tiles(tmp_path, monkeypatch):
    scene = noise(96, 64, dtype=np.uint16)
    (tmp_path / "data").mkdir()
    tifffile.imwrite(tmp_path / "data" / "0.tif", scene, tile=(16, 16))
    monkeypatch.setattr(windows, "LARGE_BYTES", 1024)
    monkeypatch.setattr(windows, "TILE_BYTES", 4096)
    sizes, read = [], NativeReader.read
    monkeypatch.setattr(NativeReader, "read", lambda self, value: sizes.append(value.nbytes) or read(self, value))
    page = report(tmp_path, "data: data\nnormalize: [{log: {offset: 1}}, {method: center}]")

    (_, _, [first]), *_ = found = panels(page)
    tile = scene[: first.shape[0], : first.shape[1]]
    assert_ranges(found, [tile, np.log(tile + 1.0), np.log(tile + 1.0) - np.log(scene + 1.0).mean()])
    assert max(sizes) < scene.nbytes == sum(sizes) and "the excerpt that was kept" in page
