"""Messages show users' text as text, and never a credential."""

import warnings

import pytest
import yaml

import imagenorm
from helpers import cli, needs_tfx, noise, put, refusal

SECRET = "hunter2XyZ"
HARMLESS = """
import functools, os
# See https://keras.example
@functools.cache
def build_model():
    return f"https://{os.environ['U']}:{os.environ['P']}@a.example/w", "https://a.example/w?token=" + os.environ["T"]
"""
ESCAPE = "\x1b]0;title\x07\x9b2J\u202e"


def test_escape_sequences_in_names_are_shown_as_text(tmp_path):
    for index in range(4):
        put(tmp_path / f"class{ESCAPE}{index % 2}" / f"{ESCAPE}{index}.png", noise(4, 4, 3, seed=index))
    put(tmp_path / f"class{ESCAPE}0" / f"bad{ESCAPE}.png", "no image")
    put(tmp_path / f"{ESCAPE}.7z", "")
    for line in (
        "stats",
        "stats --skip-bad --by label",
        "inspect",
        "inspect --list used",
        "inspect --list passed-over",
    ):
        done = cli(*line.split(), tmp_path)
        printed = done.stdout + done.stderr
        assert r"\x1b]0;title" in printed and not set(printed) & set("\x1b\x07\x9b\u202e"), line
    with pytest.raises(imagenorm.ImagenormError, match=r"bad\\x1b"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        imagenorm.statistics(tmp_path)
    assert any(r"\x1b]0" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "address",
    [
        f"ram://user:{SECRET}@bucket/photos",
        f"ram://user:a@{SECRET}@bucket/photos",
        f"ram://bucket/photos?region=eu&access_token={SECRET}",
        f"ram://bucket/photos?X-Amz-Credential={SECRET}&X-Amz-Signature={SECRET}",
    ],
)
def test_an_address_with_a_credential_is_refused_without_repeating_it(address):
    for flags in ([], ["--verbose"]):
        message = refusal("stats", address, *flags)
        assert "holds a credential" in message and "bucket/photos" in message and SECRET not in message


@pytest.mark.parametrize(
    "text", [f'--password="{SECRET}"', f"s3://ID:a/{SECRET}@bucket", f"--x=A=1;AccountKey={SECRET}"]
)
def test_no_error_holds_a_credential(text):
    assert SECRET not in str(imagenorm.ImagenormError(f"{text}: cannot be used."))


def test_a_mistake_beside_a_secret_does_not_repeat_it(tmp_path, capsys):
    for line in (f"beam_pipeline_args: --db_password={SECRET}", f"kubeflow: {{secrets: {{KEY: {SECRET}}}}}"):
        assert SECRET not in refusal("stats", put(tmp_path / "a.yaml", f"data: .\n{line}"))
    from imagenorm.cli.main import main

    with pytest.raises(SystemExit):
        main(["stats", ".", "--api_key", SECRET])
    assert "--api_key ***" in capsys.readouterr().err


@needs_tfx
@pytest.mark.parametrize(
    "line",
    [
        f"beam_pipeline_args: [--s3_secret_access_key={SECRET}]",
        f"beam_pipeline_args: [--s3_session_token, {SECRET}]",
        f"beam_pipeline_args: ['--environment_options=env=A=1,DB_PASSWORD={SECRET}']",
        f"""beam_pipeline_args: ['--labels={{"api_key": "{SECRET}"}}']""",
        f"beam_pipeline_args: ['--s3_endpoint_url=https://me:{SECRET}@store.example']",
        f"out: 's3://me:{SECRET}@bucket/out'",
        f"kubeflow: {{pipeline_root: 'minio://bucket/root?secretKey={SECRET}'}}",
        f"beam_pipeline_args: ['--azure_connection_string=AccountName=a;AccountKey={SECRET}==;Suffix=b']",
        f"""beam_pipeline_args: ['--password="{SECRET}"']""",
        f"beam_pipeline_args: ['--temp_location=s3://ID:a/{SECRET}@bucket/tmp']",
        "train: {model: net.py}",
    ],
)
def test_compiling_refuses_a_secret_and_names_the_mechanism(line, tmp_path):
    put(tmp_path / "net.py", f"WEIGHTS = 'https://me:{SECRET}@store.example/a.h5'\nbuild_model = print")
    config = put(tmp_path / "a.yaml", f"data: /data\n{line}")
    message = refusal("compile", config, "--image", "image:1", "--out", tmp_path / "ir.yaml")
    assert "Kubernetes Secret" in message and SECRET not in message and not (tmp_path / "ir.yaml").exists()


@needs_tfx
def test_a_secret_reaches_the_steps_by_reference(tmp_path):
    arguments = ["--s3_secret_access_key=$(S3_KEY)", "--token_file=/keys/a", "--tokenizer=words"]
    arguments += ["--gcp_credentials=/var/run/key.json", "--use_token=true", "--endpoint=http://host:80/a@b"]
    put(tmp_path / "net.py", HARMLESS)
    config = {
        "data": "/data",
        "train": {"model": "net.py"},
        "beam_pipeline_args": arguments,
        "kubeflow": {"secrets": {"S3_KEY": "store/key"}},
    }
    line = ["compile", put(tmp_path / "a.yaml", yaml.safe_dump(config)), "--image", "me/image@sha256:ab"]
    assert cli(*line, "--out", tmp_path / "ir.yaml").returncode == 0
    spec, platform = yaml.safe_load_all((tmp_path / "ir.yaml").read_text())
    steps = spec["deploymentSpec"]["executors"]
    assert set(arguments) < set(steps["ImageTransform_executor"]["container"]["args"])
    for step in steps:
        (secret,) = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"][step]["secretAsEnv"]
        assert (secret["secretName"], secret["keyToEnv"]) == ("store", [{"secretKey": "key", "envVar": "S3_KEY"}])
    done = cli(*line, "--out", tmp_path / "ir.yaml", "--submit", f"http://me:{SECRET}@127.0.0.1:9")
    assert done.returncode == 2 and "IMAGENORM_KFP_TOKEN" in done.stderr and SECRET not in done.stderr
