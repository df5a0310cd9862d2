"""The report, in a real browser."""

import dataclasses
import html
import json
import os
import re
import shutil

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest

from helpers import cli, crops, needs_tfx, noise, put
from imagenorm.report import plots
from imagenorm.report.page import report_on
from imagenorm.targets.scorecard import Scorecard

HOSTILE = "<img src=x onerror=alert(1)>.png"
PHOTOS = np.array(list(crops("flower", 12, size=(40, 40))))


@pytest.fixture
def browser():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        assert not os.environ.get("CI"), "CI must have chromium and chromedriver"
        pytest.skip("chromium and chromedriver are not on PATH, so the report was not opened in a browser")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in [
        "headless",
        *quiet.split(),
        "host-resolver-rules=MAP * ~NOTFOUND",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_the_page_in_chromium(browser, tmp_path):
    for index, photo in enumerate(PHOTOS):
        put(tmp_path / "data" / f"{index}.png", photo)
    white = np.full_like(PHOTOS[0], 255)
    put(tmp_path / "data" / HOSTILE, white)
    put(tmp_path / "data" / "<script>alert(2)<" / "script>.png", b"")
    assert cli("stats", tmp_path / "data", "--skip-bad", "--report", tmp_path / "report.html").returncode == 0
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get((tmp_path / "report.html").as_uri())

    text, pixels = browser.find_element("tag name", "body").text, np.array([*PHOTOS, white])
    assert all(f"{value:.8g}" in text for value in [*pixels.mean((0, 1, 2)), *pixels.std((0, 1, 2))])
    assert HOSTILE in text and "<script>alert(2)</script>.png" in text
    pictures = {picture.get_attribute("alt"): picture for picture in browser.find_elements("tag name", "img")}
    assert {
        "Histograms: Before",
        "Histograms: After",
        "Sample before",
        "Sample after",
        "Mean and std images: Std, blue",
    } <= set(pictures)
    assert all(picture.get_property("naturalWidth") > 0 for picture in pictures.values())
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert [url for url in asked if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    )
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360


def with_fill():
    bands = 9000 + noise(12, 40, 40, 4, dtype=np.uint16) // 100
    bands[:, :5] = 65535
    return bands


FINDINGS = {
    "constant channel 2": PHOTOS * np.array([1, 1, 0], np.uint8),
    "saturated channel": np.minimum(noise(12, 40, 40, 3) * 1.5, 255).astype(np.uint8),
    "grey stored as colour": PHOTOS[..., [1, 1, 1]],
    "65535 looks like an undeclared nodata value": with_fill(),
    "mixed scales": np.concatenate([PHOTOS / 255, PHOTOS]).astype(np.float32),
    "lie far from the rest": np.concatenate(
        [noise(30, 40, 40, 3) // 4, np.full((2, 40, 40, 3), 200, np.uint8) + noise(2, 40, 40, 3) // 8]
    ),
    "Nothing looks wrong": noise(12, 40, 40, 3),
}


@pytest.mark.parametrize("finding", FINDINGS)
def test_a_finding_appears_where_it_is_planted(finding, tmp_path):
    np.save(tmp_path / "a.npy", FINDINGS[finding])
    assert cli("stats", tmp_path / "a.npy", "--report", tmp_path / "report.html").returncode == 0
    page = (tmp_path / "report.html").read_text()
    assert finding in page
    assert ("Nothing looks wrong" in page) == (finding == "Nothing looks wrong")


def test_the_report_command_writes_a_runs_page_again(run, tmp_path):
    assert cli("report", run, "--out", tmp_path / "again.html").returncode == 0
    first, again = (
        path.read_text().partition("<h2>Findings")[2] for path in (run / "report.html", tmp_path / "again.html")
    )
    assert first == again and "<b>eval</b>" in again


@needs_tfx
def test_a_notebook_shows_it_through_tfxs_registry(run):
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    from tfx.orchestration.experimental.interactive import visualizations

    from imagenorm.tfx import ImageStatistics

    artifact = ImageStatistics()
    artifact.uri = str(run)
    InteractiveShell.instance()
    try:
        with capture_output() as captured:
            visualizations.get_registry().get_visualization(artifact.type_name).display(artifact)
    finally:
        InteractiveShell.clear_instance()
    assert f"{artifact.load()['image'].mean[0]:.8g}" in html.unescape(captured.outputs[0].data["text/html"])


def findings(page):
    return html.unescape(re.search(r'<p id="verdict">.*?</ul>', page, re.DOTALL)[0])


def drawing(seed):
    picture, random = PIL.Image.new("RGB", (160, 160), "white"), np.random.default_rng(seed)
    for _ in range(4):
        PIL.ImageDraw.Draw(picture).line(random.integers(160, size=8).tolist(), tuple(random.integers(200, size=3)), 5)
    return np.asarray(picture.resize((40, 40)))


@pytest.mark.parametrize("kind", ["photographs", "drawings", "masks"])
def test_clean_data_raises_no_finding(kind, tmp_path):
    photographs = [photo for name in ("temple", "flower") for photo in crops(name, 20)]
    for index, photo in enumerate(photographs):
        put(tmp_path / "data" / "images" / f"{index}.png", drawing(index) if kind == "drawings" else photo)
        if kind == "masks":
            ids = np.where(photo[..., 0] > 240, 255, photo[..., 1] // 16).astype(np.uint8) * (index > 0)
            put(tmp_path / "data" / "masks" / f"{index}.png", ids)
    done = cli("stats", tmp_path / "data", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "warning" not in done.stderr and "Nothing looks wrong" in findings(page) and "<td>green</td>" in page


@pytest.mark.parametrize("is_inverted", [False, True])
def test_the_test_split_is_compared_with_training_too(is_inverted, tmp_path):
    for index in range(90):
        split, pixels = ("train", "val", "test")[index % 3], noise(8, 8, seed=index) // 4
        put(tmp_path / "data" / split / f"{index}.png", 255 - pixels if is_inverted and split == "test" else pixels)
    assert cli("stats", tmp_path / "data", "--report", tmp_path / "a.html").returncode == 0
    assert ("test data (B) differs from training" in (tmp_path / "a.html").read_text()) == is_inverted


def test_an_outlier_a_leak_a_shifted_split_and_an_odd_group_are_shown(tmp_path):
    for index in range(60):
        split, pixels = (
            ("val", noise(8, 8, seed=index) // 2 + 90) if index > 29 else ("train", noise(8, 8, seed=index) // 2)
        )
        put(tmp_path / "data" / split / "ab"[index % 2] / f"{index}.png", pixels)
    put(tmp_path / "data/train/a/white.png", np.full((8, 8), 255, np.uint8))
    shutil.copy(tmp_path / "data/train/a/0.png", tmp_path / "data/val/a/copy.png")
    assert cli("stats", tmp_path / "data", "--by", "split", "--report", tmp_path / "a.html").returncode == 0
    found = findings((tmp_path / "a.html").read_text())
    assert all(text in found for text in ("val/a/copy.png", "differs from training", "stands apart"))
    assert cli("stats", tmp_path / "data", "--split", "train", "--report", tmp_path / "a.html").returncode == 0
    assert re.findall(r'alt="Outlier"><figcaption>([^<]*)', (tmp_path / "a.html").read_text()) == ["train/a/white.png"]


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({}, "Nothing looks wrong"),
        ({"model": 0.4}, "no better than a prediction that ignores the image"),
        ({"model": 0.7, "last_pushed": 0.9, "last_version": "3"}, "0.7, against 0.9 for version 3"),
        ({"model": None}, "no finite figure"),
    ],
)
def test_the_verdict_agrees_with_the_results(run, changes, finding):
    page = report_on(str(run), dataclasses.replace(Scorecard.load(run / "scores.json"), **changes))
    assert finding in findings(page) and ("Nothing looks wrong" in page) == (not changes)
    assert "<td>flower</td><td>40</td><td>12</td>" in page and "Confusion matrix" in page


@pytest.mark.parametrize("has_validation", [True, False])  # Older scorecards have none.
def test_the_report_draws_the_training_and_the_validation_curve(run, tmp_path, has_validation):
    scores = json.loads((run / "scores.json").read_text())
    if not has_validation:
        del scores["kept_epoch"], scores["curve"]["val_loss"], scores["curve"]["val_accuracy"]
    card = Scorecard.load(put(tmp_path / "scores.json", json.dumps(scores)))
    assert plots.curve(card.curve) in report_on(str(run), card)
    panels = plots.curve_figure(card.curve, None).axes
    prefixes = {"training": "", "validation": "val_"} if has_validation else {"training": ""}
    assert {axes.get_ylabel(): {x.get_label(): list(x.get_ydata()) for x in axes.lines} for axes in panels} == {
        name: {label: scores["curve"][prefix + name] for label, prefix in prefixes.items()}
        for name in ("accuracy", "loss")
    }
