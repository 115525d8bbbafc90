"""python -m benchmarks.gpu: tests and times one GPU, within eight minutes. It needs no network, corpus, Ray or MLflow.

It tries the kernels, runs the CUDA tests, and times three models beside plain PyTorch, saving each figure as it comes.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer

from benchmarks import generated
from benchmarks.harness import CORES, ROOT
from m2scale.kernels.gpu.trials import gpu_kernels
from m2scale.kernels.hardware import DTYPES, choose_device, device_memory, device_name, has_fast_bf16

_SECONDS, _TEST_SECONDS = 450, 200
_ROOM_FOR_ALL = 70 << 30  # of GPU memory. With less, each trainer is set up only when the one before has ended
_PEAK_SIZE, _PEAK_PRODUCTS = 8192, 10


class Case(NamedTuple):
    languages: int
    settings: dict[str, Any]
    plain: str  # the function of trainers.py that it is compared with


_ONE_PAIR = {
    "method": "published",
    "tasks": {"directions": ["en:qaa"], "denoise": "none"},
    "model": {"preset": "base", "bridge": {"kind": "none"}},
    "train": {"batch_tokens": 24576},
}
CASES = {
    "base": Case(12, {"model": {"preset": "base"}}, "plain_loop"),
    "big": Case(4, {"model": {"preset": "big"}}, "plain_loop"),
    "pair": Case(2, _ONE_PAIR, "plain_transformer"),
}
_ON_A_CPU = {"tiny": Case(2, {"model": {"preset": "tiny"}, "train": {"batch_tokens": 100}}, "plain_loop")}


class Results:
    def __init__(self, file: Path) -> None:
        self._file, self.figures = file, dict[str, Any]()

    def add(self, name: str, value: Any) -> None:
        self.figures[name] = value
        self._file.write_text(json.dumps(self.figures, indent=1) + "\n")
        print(f"{name}: {json.dumps(value, indent=1)}", flush=True)


def start(seconds: float, *arguments: str) -> subprocess.Popen[str]:
    """A module in a process of its own, which is killed after this long."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, "-m", *arguments], cwd=ROOT, env=environment, text=True, **pipes)
    timer = threading.Timer(seconds, process.kill)
    timer.daemon = True
    timer.start()
    return process


def peak_teraflops(device: torch.device, dtype: torch.dtype) -> float:
    """What the card reaches on one large matrix product of random values."""
    x, seconds = torch.randn(_PEAK_SIZE, _PEAK_SIZE, device=device, dtype=dtype), []
    for _ in range(_PEAK_PRODUCTS):
        started = time.perf_counter()
        (x @ x.T)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return round(2 * _PEAK_SIZE**3 / min(seconds) / 1e12, 1)


def wait_until_ready(trainer: subprocess.Popen[str]) -> None:
    for line in trainer.stdout or ():
        if line == "ready\n":
            return


def timed(trainer: subprocess.Popen[str]) -> dict[str, Any]:
    output = trainer.communicate("\n")[0]
    return {"failed": trainer.returncode} if trainer.returncode else json.loads(output.splitlines()[-1])


def main(
    device: Annotated[str, typer.Option(help="With cpu, it only shows on a tiny model that it works.")] = "cuda",
    out: Annotated[Path, typer.Option(help="The file of results.")] = ROOT / "benchmarks/results-cuda.json",
    tests: Annotated[bool, typer.Option(help="Whether to run the CUDA tests.")] = True,
) -> None:
    deadline, chosen, results = time.monotonic() + _SECONDS, choose_device(device), Results(out)
    on_gpu, precision = chosen.type == "cuda", "bf16" if has_fast_bf16(chosen) else "fp32"
    results.add("hardware", {"device": device_name(chosen), "precision": precision, "torch": version("torch")})
    parallel = [f"--numprocesses={max(1, len(CORES) // 2)}"] if find_spec("xdist") else []
    testing = start(_TEST_SECONDS, "pytest", "-q", "tests/gpu/test_cuda.py", *parallel) if tests and on_gpu else None
    with tempfile.TemporaryDirectory() as scratch:
        generated.write_text(Path(scratch), *(() if on_gpu else (500, 200)))
        cases, commands, trainers = CASES if on_gpu else _ON_A_CPU, {}, {}
        for name, (languages, settings, plain) in cases.items():
            train = {"batch_tokens": 4096, "precision": precision} | settings.get("train", {})
            config = generated.write_config(Path(scratch), name, languages, settings | {"train": train})
            for side, kind in (("m2scale", "with_deepspeed"), ("plain", plain)):
                commands[name, side] = "benchmarks.gpu_trainer", kind, config, chosen.type
                if on_gpu and device_memory(chosen) > _ROOM_FOR_ALL:
                    trainers[name, side] = start(deadline - time.monotonic(), *commands[name, side])
        if on_gpu:
            results.add("kernel_faults", gpu_kernels(chosen, DTYPES[precision]).try_all())
        if testing:
            print(report := testing.communicate()[0])
            results.add("tests", report.splitlines()[-1] if testing.returncode >= 0 else "did not end in time")
        for trainer in trainers.values():
            wait_until_ready(trainer)
        if on_gpu:
            results.add("peak_teraflops", peak_teraflops(chosen, DTYPES[precision]))
        for key, command in commands.items():
            results.add(", ".join(key), timed(trainers.get(key) or start(deadline - time.monotonic(), *command)))
    summary = _summary(results.figures, list(cases))
    results.add("summary", summary)
    if len(summary) < len(cases) or results.figures.get("kernel_faults") or (testing and testing.returncode):
        raise typer.Exit(1)


def _summary(figures: dict[str, Any], names: list[str]) -> dict[str, dict[str, float]]:
    summary = {}
    for name in names:
        ours, plain = figures[f"{name}, m2scale"], figures[f"{name}, plain"]
        if "median" in ours and "median" in plain:
            summary[name] = {"vs_plain": round(ours["median"] / plain["median"], 2)}
            if "peak_teraflops" in figures:
                summary[name]["share_of_peak"] = round(ours["teraflops"] / figures["peak_teraflops"], 3)
    return summary


if __name__ == "__main__":
    typer.run(main)
