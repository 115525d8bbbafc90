"""Builds the C++ kernels once per machine, if it has a compiler, and calls them."""

import ctypes
import fcntl
import logging
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import torch

from m2scale import storage
from m2scale.cpu_info import cpu_flags

log = logging.getLogger(__name__)

Argument = torch.Tensor | np.ndarray | ctypes.Structure | int | float | None

_SOURCES = Path(__file__).parent / "cpu"
_FLAGS = ["-std=c++17", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC"]


@cache
def library() -> ctypes.CDLL | None:
    """The kernels for single operations; None without a working compiler, or with M2SCALE_COMPILE=0."""
    return _build("training", "-O3")


@cache
def inference_library() -> ctypes.CDLL | None:
    """Likewise those for fixed weights. They are apart, so that a first translation waits only for these."""
    return _build("inference", "-O2")


def _build(name: str, optimization: str) -> ctypes.CDLL | None:
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler is None or os.environ.get("M2SCALE_COMPILE") == "0":
        return None
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.iterdir()))
    version = storage.digest(sources + " ".join([compiler, optimization, *_FLAGS, *sorted(cpu_flags())]).encode())
    built = storage.cache_folder() / f"{name}-kernels-{version}.so"
    try:
        with built.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # a node's workers start together; one compiles
            if not built.exists():
                partial = built.with_suffix(".partial")
                command = [compiler, optimization, *_FLAGS, str(_SOURCES / f"{name}.cpp"), "-o", str(partial)]
                subprocess.run(command, check=True, capture_output=True, text=True)
                partial.replace(built)
        return ctypes.CDLL(str(built))
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", None) or str(error)
        log.warning("The C++ kernels did not build, so the slower PyTorch ones are used: %s", reason.strip()[:300])
        return None


def call(name: str, *arguments: Argument) -> None:
    """Run a kernel in the precision of its first argument."""
    kernels = library()
    assert kernels is not None
    kernels.m2_set_threads(ctypes.c_int64(torch.get_num_threads()))
    bf16 = getattr(arguments[0], "dtype", None) == torch.bfloat16
    getattr(kernels, f"m2_{name}")(*map(_to_c, (bf16, *arguments)))


def call_inference(name: str, *arguments: Argument) -> int:
    """Run a function of the inference library. Other Python threads run meanwhile."""
    return getattr(inference_library(), f"m2_{name}")(*map(_to_c, arguments))


def _to_c(argument: Argument) -> ctypes.c_void_p | ctypes.c_double | ctypes.c_int64:
    if isinstance(argument, ctypes.Structure):
        return ctypes.c_void_p(ctypes.addressof(argument))
    if isinstance(argument, torch.Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, np.ndarray):
        assert argument.dtype == np.int64
        assert argument.flags.c_contiguous
        return ctypes.c_void_p(argument.ctypes.data)
    if argument is None:
        return ctypes.c_void_p()
    return ctypes.c_double(argument) if isinstance(argument, float) else ctypes.c_int64(argument)
