"""Paths and URIs, on the disk and in TensorFlow's own file systems. Buckets are in tests/systems."""

import glob
import os
import time

import pytest

from helpers import put, python
from imagenorm import ImagenormError, files
from imagenorm.files import tree

NAMES = ["a/1.png", "a/b/2.png", "a/b/c/3.png", "4.png", "a/.hidden.png", ".git/5.png", "a/[x].txt", "~b/local:6.png"]


def matches(pattern):
    return [node.path for node in tree.glob(pattern)]


@pytest.fixture
def root(tmp_path):
    for name in NAMES:
        put(tmp_path / "d" / name, name)
    return tmp_path / "d"


@pytest.mark.parametrize(
    "pattern", ["**/*.png", "*/*", "**", "a/**/b/*", "*/", "a/.*", "?/b/[12].png", "*/../4.png", "x/*"]
)
def test_a_glob_matches_what_pythons_does(root, pattern, monkeypatch):
    def tidy(paths):
        return sorted({path.rstrip("/") for path in paths})

    wanted = tidy(glob.glob(f"{root}/{pattern}", recursive=True))
    assert tidy(matches(f"{root}/{pattern}")) == wanted
    assert tidy(matches(f"file://{root}/{pattern}")) == [f"file://{path}" for path in wanted]
    monkeypatch.chdir(root)
    assert tidy(matches(pattern)) == tidy(glob.glob(pattern, recursive=True))


def test_a_glob_follows_links_but_not_in_circles(root, tmp_path):
    (root / "a" / "up").symlink_to("..")
    (root / "a" / "b" / "top").symlink_to(tmp_path)
    (root / "linked").symlink_to(put(tmp_path / "elsewhere" / "7.png", "7").parent)
    found = [os.path.basename(path) for path in matches(f"{root}/**/*.png")]
    assert sorted(found) == ["1.png", "2.png", "3.png", "4.png", "7.png", "local:6.png"]


def test_a_pipe_is_not_listed_and_a_broken_link_is(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "to-pipe.png").symlink_to("pipe")
    (tmp_path / "broken.png").symlink_to("nowhere")
    assert files.list_folder(str(tmp_path)) == [("broken.png", False)]
    assert files.stamps([str(tmp_path / "broken.png")]) == [None]


def test_a_file_from_the_future_replaced_at_the_same_size_and_time_is_seen(tmp_path):
    def written(content):
        os.utime(put(tmp_path / "a", content), (4e9, 4e9))
        return files.stamp(str(tmp_path / "a"))

    before = written("old")
    assert files.stamp(str(tmp_path / "a")) == before
    time.sleep(0.02)  # The kernel's clock for files ticks.
    assert written("new") != before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_in_any_unicode_encoding(encoding, tmp_path):
    assert files.read_text(put(tmp_path / "a", "path,größe\n猫".encode(encoding))) == "path,größe\n猫"


def test_other_text_is_refused_with_its_line(tmp_path):
    with pytest.raises(ImagenormError, match="line 2: is neither"):
        files.read_text(put(tmp_path / "a", "path\ngröße".encode("latin-1")))


@pytest.mark.parametrize("prefix", ["", "file://", "ram:/"])
def test_writing_listing_and_reading(prefix, tmp_path):
    root, data = f"{prefix}{tmp_path}/new", bytes(range(256)) * 1000
    assert not files.exists(root)
    files.write(f"{root}/a/b.bin", data)
    tree.copy_folder(f"{root}/a", f"{root}/c")
    assert files.list_folder(root) == [("a", True), ("c", True)]
    assert (files.read_bytes(f"{root}/c/b.bin"), files.read_bytes(f"{root}/c/b.bin", 5)) == (data, data[:5])
    with files.open_binary(f"{root}/c/b.bin", buffered=False) as file:
        file.seek(-3, os.SEEK_END)
        assert (file.read(9), file.tell()) == (data[-3:], len(data))
    files.remove(f"{root}/c/b.bin")
    with pytest.raises(FileNotFoundError):
        files.read_bytes(f"{root}/c/b.bin")


def test_an_unknown_scheme_is_named():
    with pytest.raises(ImagenormError, match="nonesuch:// needs a TensorFlow plugin"):
        files.exists("nonesuch://a/b")


def test_without_its_extra_a_bucket_is_left_to_tensorflow():
    code = """if True:
        import sys
        sys.modules.update(gcsfs=None, s3fs=None)  # As if they were not installed.
        from imagenorm.files import stores
        print(stores._client("gs") is stores._client("ram"), "tensorflow" in sys.modules)
    """
    assert python(code) == "True False\n"
