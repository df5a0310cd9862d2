"""The server's watch on the pixels that it is sent."""

import logging.handlers
import re
import shutil

import numpy as np
import tensorflow as tf

import imagenorm
from helpers import assert_describes, cli, crops, encode, put, strict_json
from imagenorm.server.alerts import Alerts
from imagenorm.server.skew import Cause
from servers import get, instances, post, served, until


def photographs(count, seed):
    found = np.array([x for name in ("temple", "flower") for x in crops(name, count // 2, seed=seed, size=(32, 32))])
    return np.random.default_rng(seed).permutation(found)


def gauges(server, name):
    return [float(value) for value in re.findall(rf"^{name}{{.*}} (\S+)", get(f"{server.root}/metrics"), re.MULTILINE)]


def test_traffic_is_measured_exactly_and_a_clients_mistake_is_named(tmp_path):
    train, matching, swapped = photographs(1000, 0), photographs(600, 1), photographs(200, 2)[..., ::-1]
    norm = imagenorm.fit(train)
    norm.statistics.save(tmp_path / "train.json")
    imagenorm.export_model(tf.function(lambda x: x[:, 0, 0]), norm, tmp_path / "models", image=imagenorm.Image(size=32))
    with served(tmp_path / "models", tmp_path / "log") as server:

        def send(images, agent):
            for start in range(0, len(images), 4):
                assert post(server.url, instances(*map(encode, images[start : start + 4])), agent=agent)[0] == 200

        send(matching, "good")
        seen = get(server.url.replace(":predict", "/statistics"))
        assert_describes(strict_json(seen)["features"]["image"], matching)
        assert cli("compare", tmp_path / "train.json", put(tmp_path / "seen.json", seen)).returncode == 0
        (window,) = gauges(server, "imagenorm_window_images")
        shift = (matching[-int(window) :].mean((0, 1, 2)) - train.mean((0, 1, 2))) / train.std((0, 1, 2))
        np.testing.assert_allclose(gauges(server, "imagenorm_channel_shift"), shift, atol=1e-9)
        assert gauges(server, "imagenorm_skew") == [0, 0] and "warning" not in server.log.read_text()

        send(swapped, "opencv")
        send(matching[:200], "opencv")  # The mistake is over before anyone scrapes.
        assert gauges(server, "imagenorm_skew") == [1, 0] and re.search("opencv.*BGR", server.log.read_text())
        fractions = {"signature_name": "serve_pixels", "instances": (matching[:1] / 255).tolist()}
        assert post(server.url, fractions, agent="floats")[0] == 400
        assert gauges(server, "imagenorm_skew") == [1, 1] and re.search("floats.*0 to 1", server.log.read_text())
        send(matching[:40] // 128, "scaled")
        assert gauges(server, "imagenorm_skew") == [1, 1] and re.search("scaled.*0 to 1", server.log.read_text())
        assert "good" not in server.log.read_text()
        assert gauges(server, "imagenorm_images_total") == [1040]
        assert gauges(server, "imagenorm_requests_total") == [260, 1]

        shutil.copytree(tmp_path / "models" / "1", tmp_path / "next")
        (tmp_path / "next").rename(tmp_path / "models" / "2")
        until(lambda: gauges(server, "imagenorm_skew") == [0, 0])
        assert re.findall(r"alert '(\w+)' has ended", server.log.read_text()) == ["bgr", "scale"]


def test_an_alert_opens_and_ends_with_a_line_and_names_each_client_once_in_ten_minutes(caplog, monkeypatch):
    log = logging.handlers.BufferingHandler(100)
    monkeypatch.setattr(logging.getLogger("imagenorm"), "handlers", [log])
    caplog.set_level(logging.INFO, "imagenorm")
    alerts, swapped = Alerts(clock=lambda: now), {("image", "bgr")}
    for now, client, is_open, line in [  # noqa: B007 - the clock reads it.
        (0, "a", True, "The client a"),
        (1, None, True, ""),
        (2, "b", True, "The client b"),
        (599, "a", True, ""),
        (600, "a", True, "The client a"),
        (1199, "nobody", True, ""),
        (1200, "nobody", False, "has ended"),
        (1201, None, True, "The traffic as a whole"),
    ]:
        log.flush()
        if client != "nobody":
            alerts.report("image", Cause("bgr", "BGR for RGB."), client)
        assert alerts.update() == (swapped if is_open else set())
        assert [line in record.getMessage() for record in log.buffer] == [True] * bool(line)
