"""A write either completes or leaves the old file."""

import os
import subprocess

import pytest

from m2scale.storage.output import open_output
from tests.support.stored import FORMAT_2, format_2_lines
from tests.unit.test_export import run_export


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    yield disk
    subprocess.run(["umount", disk], check=True)


@pytest.mark.integration
@pytest.mark.parametrize("linked", [False, True], ids=["a plain file", "one with a hard link"])
def test_a_full_disk_leaves_the_old_file(small_disk, linked):
    (file := small_disk / "a.txt").write_bytes(old := b"old\n" * 2000)
    if linked:
        (small_disk / "b.txt").hardlink_to(file)
    with pytest.raises(OSError, match="No space"), open_output(str(file)) as out:
        out.write(b"new\n" * 6000)
    assert file.read_bytes() == old
    assert len(list(small_disk.iterdir())) == 1 + linked


@pytest.mark.integration
def test_a_full_disk_leaves_the_input_that_an_export_was_to_replace(cli, small_disk, tmp_path):
    assert cli("export", FORMAT_2 / "run", "--out", tmp_path / "export")[0] == 0
    (file := small_disk / "a.txt").write_text(old := "\n".join(format_2_lines("qaa") * 40))
    result = run_export(tmp_path / "export", "--from=qaa", "--to=qab,en", "--beam=1", "-i", file, "-o", file)
    assert (result.returncode, "No space" in result.stderr, file.read_text()) == (2, True, old)


def test_a_replaced_file_keeps_its_mode_and_its_symbolic_link(tmp_path):
    (file := tmp_path / ("a" * 250)).write_text("earlier and longer")
    file.chmod(0o640)
    os.utime(file, (0, 0))
    (tmp_path / "link").symlink_to(file)
    with open_output(str(tmp_path / "link")) as out:
        out.write(b"new")
    assert (file.read_text(), file.stat().st_mode & 0o777, (tmp_path / "link").is_symlink()) == ("new", 0o640, True)
    assert file.stat().st_mtime > 0


@pytest.mark.parametrize(
    "command", [["init", FORMAT_2 / "text", "--out=~/mine/demo.yaml"], ["demo", "--out=~/mine"]], ids=["init", "demo"]
)
def test_a_tilde_that_the_shell_left_does_not_hide_an_existing_file(cli, tmp_path, monkeypatch, command):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (file := tmp_path / "mine/demo.yaml").write_text("mine")
    assert (cli(*command)[0], file.read_text()) == (2, "mine")
