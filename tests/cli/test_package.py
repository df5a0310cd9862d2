"""The built wheel, away from the checkout."""

import os
import subprocess

from helpers import put, python


def test_the_wheel_measures_and_reports(installed, photos, tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    line = [installed / "imagenorm", "stats", photos, "--report"]
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "80 uint8 images" in done.stdout, done.stderr
    assert "Findings" in (tmp_path / "report.html").read_text()
    overrides = subprocess.run(
        [installed / "imagenorm", "overrides"], env=environment, capture_output=True, text=True
    ).stdout.strip()
    assert overrides.startswith(str(installed.parent)) and os.path.exists(overrides)
    assert os.path.exists(os.path.join(os.path.dirname(overrides), "py.typed"))


def test_a_config_error_and_a_missing_extra_load_nothing_heavy(tmp_path):
    code = """if True:
        import contextlib, sys
        sys.modules["tfx"] = None  # As if it were not installed.
        from imagenorm.cli.main import main
        with contextlib.redirect_stderr(sys.stdout):
            assert [main(["run", source, "--out", "out"]) for source in ("bad.yaml", ".")] == [2, 2]
        assert not {"tensorflow", "numpy", "apache_beam"} & set(sys.modules)
    """
    put(tmp_path / "bad.yaml", "dta: x")
    first, second = python(code, cwd=tmp_path).splitlines()
    assert "Did you mean 'data'" in first
    assert '"SOURCE[tfx]"' in second or "Linux on Arm" in second
