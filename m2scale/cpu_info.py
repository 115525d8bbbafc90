"""What this machine's CPU is and can do, read without loading PyTorch."""

import re
from functools import cache
from pathlib import Path


def cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^(?:{field})\s*: (.*)$", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else ""


@cache
def cpu_flags() -> frozenset[str]:
    return frozenset(cpu_info("flags|Features").split())


def cpu_has_avx512() -> bool:
    return "avx512f" in cpu_flags()


def cpu_has_fast_bf16() -> bool:
    return bool(cpu_flags() & {"avx512_bf16", "amx_bf16"})
