"""A program written against release 0.1.0 keeps working. Never edit these tests, or their record, to get green."""

import json
import runpy

import pytest

from helpers import IS_LINUX_ARM, ROOT, needs_tfx
from imagenorm import Image, Normalize

RECORD = json.loads((ROOT / "tests" / "fixtures" / "release-0.1.0" / "surface.json").read_text())
surface = runpy.run_path(str(ROOT / "tests" / "release" / "surface.py"))
# The stock Transform's default, which a drop-in must have. The changelog gives the upgrade step.
CHANGED_DEFAULTS = {("imagenorm.tfx.ImageTransform", "materialize"): "True"}


def here(names):
    return [name for name in names if not (IS_LINUX_ARM and name.startswith(("imagenorm.tfx", "imagenorm.transform")))]


@pytest.mark.parametrize("name", here(RECORD["names"]))
def test_every_name_is_there(name):
    assert surface["find"](name) is not None


@pytest.mark.parametrize("name", here(RECORD["arguments"]))
def test_every_argument_keeps_its_place_and_its_default(name):
    released, now = RECORD["arguments"][name], surface["arguments"](surface["find"](name))
    today = {argument: (place, kind, default) for place, (argument, kind, default) in enumerate(now)}
    for place, (argument, kind, default) in enumerate(released):
        new_place, new_kind, new_default = today.pop(argument)
        assert CHANGED_DEFAULTS.get((name, argument), default) in ("required", new_default), argument
        assert kind == "KEYWORD_ONLY" or kind == new_kind, argument
        assert "KEYWORD_ONLY" in kind or "VAR_KEYWORD" in kind or place == new_place, argument
    assert all(default != "required" or kind.startswith("VAR") for _, kind, default in today.values())


@pytest.mark.parametrize("name", here(RECORD["keys"]))
def test_every_key_keeps_its_default(name):
    assert RECORD["keys"][name].items() <= surface["keys"](surface["find"](name)).items()


@pytest.mark.parametrize("command", RECORD["flags"])
def test_every_flag_is_there(command):
    assert set(RECORD["flags"][command]) <= set(surface["flags"](command))


DTYPES = "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 complex64 complex128"


@pytest.mark.parametrize(
    ("options", "key", "choices"),
    [
        (Normalize, "method", "zscore center minmax maxabs robust whiten"),
        (Normalize, "per", "channel pixel global"),
        (Normalize, "over", "dataset image batch"),
        (Image, "resize", "stretch crop pad"),
        (Image, "interpolation", "bilinear bicubic nearest"),
        (Image, "alpha", "drop white black mask"),
        (Image, "dtype", DTYPES),
    ],
)
def test_every_choice_is_taken(options, key, choices):
    assert [getattr(options(**{key: choice}), key) for choice in choices.split()] == choices.split()


@needs_tfx
def test_the_components_keep_their_channels():
    from imagenorm.tfx import ImageDriftCheck, ImageExampleGen, ImageTransform

    examples = ImageExampleGen("photos")
    transform = ImageTransform(examples.outputs["examples"], materialize=True)
    assert {"examples", "schema"} <= set(examples.outputs)
    assert {"transform_graph", "statistics", "transformed_examples", "updated_analyzer_cache"} <= set(transform.outputs)
    assert transform.outputs["statistics"].type_name == "imagenorm.ImageStatistics"
    assert "blessing" in ImageDriftCheck(examples.outputs["examples"]).outputs
