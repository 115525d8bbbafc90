import subprocess
import sys
import tempfile
import time

from m2scale.cli.messages import heartbeat, messages
from ray_jobs.runtime.children import _Child


def test_a_silent_command_says_that_it_is_still_working(capsys, monkeypatch):
    monkeypatch.setattr(sys.modules[heartbeat.__module__], "_LONGEST_SILENCE", 0.05)
    with heartbeat():
        deadline, err = time.monotonic() + 30, ""
        while err.count("Still working") < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
            err += capsys.readouterr().err
    assert err.count("Still working") >= 2


def test_a_childs_whole_lines_are_shown_once_under_its_name(capsys):
    with tempfile.TemporaryFile() as output, messages():
        child = _Child("es", None, output)
        for text in ("Step 1/9\nStep 2", "/9\n"):
            subprocess.run([sys.executable, "-S", "-c", f"print({text!r}, end='')"], stdout=output, check=True)
            child.relay()
    assert capsys.readouterr().err == "es: Step 1/9\nes: Step 2/9\n"
