"""Downloads are made once, checked and resumed."""

import random
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from m2scale.errors import UserError
from m2scale.storage import downloads
from m2scale.storage.downloads import download_once
from tests.support.opus import local_opus

CONTENT = random.Random(1).randbytes(200_000)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "RETRY_PAUSES", (0, 0))
    with local_opus(tmp_path, monkeypatch) as server:
        server.files["/a"] = CONTENT
        yield server


def break_off(server, path):
    server.limits = [70_000, 0, 0]
    with pytest.raises(UserError, match="cut short"):
        download_once(f"{server.url}/a", path)
    assert not path.exists()
    server.requests.clear()


@given(st.lists(st.integers(1, 100_000), max_size=8))
def test_a_download_that_keeps_breaking_off_ends_whole(server, tmp_path, limits):
    server.limits = list(limits)
    assert download_once(f"{server.url}/a", Path(tempfile.mkdtemp(dir=tmp_path), "a")).read_bytes() == CONTENT


def test_the_next_command_asks_only_for_the_rest(server, tmp_path):
    break_off(server, tmp_path / "a")
    assert download_once(f"{server.url}/a", tmp_path / "a").read_bytes() == CONTENT
    assert server.requests == [("/a", "bytes=70000-")]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a", "a.lock"]


@pytest.mark.parametrize("change", ["new content", "no ranges", "killed at the end"])
def test_a_part_that_cannot_be_continued_is_replaced(server, tmp_path, change):
    break_off(server, tmp_path / "a")
    server.files["/a"], server.has_ranges = CONTENT[::-1] if change == "new content" else CONTENT, change != "no ranges"
    if change == "killed at the end":
        (tmp_path / "a.part").write_bytes(CONTENT)
    assert download_once(f"{server.url}/a", tmp_path / "a").read_bytes() == server.files["/a"]


def test_many_readers_make_one_request(server, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        copies = pool.map(lambda _: download_once(f"{server.url}/a", tmp_path / "a").read_bytes(), range(8))
    assert (set(copies), len(server.requests)) == ({CONTENT}, 1)


def test_a_busy_server_is_asked_again_and_a_refusing_one_is_not(server, tmp_path):
    server.statuses = [403, 503, 429]
    with pytest.raises(UserError, match=r"Cannot download .*\?\*\*\*: HTTP Error 403"):
        download_once(f"{server.url}/a?secret", tmp_path / "a")
    assert download_once(f"{server.url}/a", tmp_path / "a").read_bytes() == CONTENT


def test_a_file_that_would_fill_the_disk_is_refused(server, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="M2SCALE_CACHE"):
        download_once(f"{server.url}/a", tmp_path / "a")
