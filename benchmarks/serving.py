"""What awkward requests cost the server, and how long they make another client wait.

    python -m benchmarks.serving MODEL SOURCE TARGET TEXT_FILE [--bytes 10000] [--only NAME ...]

TEXT_FILE holds ordinary sentences of the source language, one a line. Each request's cost is given as a multiple of
the cost of the same amount of that text. Times are the server's CPU seconds, so other programs do not affect them.
"""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, cycle, product, repeat
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import psutil
import requests

_PROBE_PAUSE = 0.05  # seconds between the other client's requests


def _fill(size: int, pieces: Iterable[str]) -> str:
    taken = []
    for piece in pieces:
        if (size := size - len(piece.encode())) < 0:
            break
        taken.append(piece)
    return "".join(taken)


def awkward_requests(lines: list[str], size: int) -> dict[str, dict[str, Any]]:
    """By name, each request's fields. `file` is a name and a content."""
    fill, words = partial(_fill, size), sorted({word for line in lines for word in line.split()})
    short = ["".join(letters) for letters in product(ascii_lowercase, repeat=3)]
    prose = fill(f"{line} " for line in cycle(lines))
    return {
        "prose": {"q": prose},
        "prose, 10 alternatives": {"q": prose, "alternatives": 10},
        "prose in one element": {"q": f"<p><span>{prose}</span></p>", "format": "html"},
        "prose, every word a term": {"q": prose[: size // 2], "glossary": dict.fromkeys(words[: size // 30], "x")},
        "list of numbers": {"q": f"The values are {fill(repeat('1,'))}1 today."},
        "hex key": {"q": f"The key is {fill(f'{n * 7919:x}' for n in count())} today."},
        "one word": {"q": fill(cycle(short))},
        "many numbers": {"q": fill(f"{word} {n} " for n, word in enumerate(cycle(words)))},
        "many placeholders": {"q": fill(f"{word} {{{n}}} " for n, word in enumerate(cycle(words)))},
        "many tags": {"q": fill(f"<b>{word}</b> " for word in cycle(words)), "format": "html"},
        "unclosed tags": {"q": fill(repeat("<a ")), "format": "html"},
        "emoji": {"q": fill(repeat("🐕"))},
        "short lines": {"q": fill(f"{word}\n" for word in cycle(short))},
        "short texts, detected": {"q": short[: size // 7], "source": "auto"},
        "SRT of digits": {"file": ("a.srt", "1" * size)},
        "SRT of spaces": {"file": ("a.srt", " " * size + "x")},
        "Markdown of brackets": {"file": ("a.md", fill(repeat("[*a")))},
    }


def measure(server: psutil.Process, send: Callable[[], int], probe: Callable[[], int]) -> tuple[int, float, float]:
    """The request's status and CPU seconds, and the most that were spent during one request of another client."""

    def timed(request: Callable[[], int]) -> tuple[int, float]:
        before = sum(server.cpu_times()[:2])
        return request(), sum(server.cpu_times()[:2]) - before

    (status, seconds), waits = timed(send), [0.0]
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        while not sending.done():
            waits.append(timed(probe)[1])
            time.sleep(_PROBE_PAUSE)
    return status, seconds, max(waits)


def _peak_megabytes(process: psutil.Process) -> int:
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "source", "target", "text_file"):
        parser.add_argument(name)
    parser.add_argument("--bytes", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", help="names of requests; prose always runs")
    options = parser.parse_args()
    lines = Path(options.text_file).read_text(encoding="utf-8").splitlines()
    command = [sys.executable, "-m", "m2scale", "serve", options.model, "--port=0", "--device=cpu"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(1) as log:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            log.submit(server.stderr.read)  # a full pipe would stop the server

            def send(file: tuple[str, str] | None = None, **fields: Any) -> int:
                fields = {"source": options.source, "target": options.target} | fields
                if file:
                    return requests.post(f"{url}/translate_file", fields, files={"file": file}).status_code
                return requests.post(f"{url}/translate", json=fields).status_code

            send(q=lines[0], source="auto")  # loads the languages and the language identifier
            print("| request | status | CPU seconds | × prose | another client's wait | peak MB so far |")
            print("|---|---|---|---|---|---|")
            prose_seconds = 0.0
            for name, fields in awkward_requests(lines, options.bytes).items():
                if name == "prose" or name in (options.only or [name]):
                    status, seconds, wait = measure(server, partial(send, **fields), partial(send, q=lines[0]))
                    prose_seconds = prose_seconds or seconds
                    figures = f"{seconds:.2f} | {seconds / prose_seconds:.1f} | {wait:.2f} | {_peak_megabytes(server)}"
                    print(f"| {name} | {status} | {figures} |", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
