"""Training speed beside eole and MAMMOTH, in target tokens a second."""

import sys
from typing import Any

from benchmarks.harness import Bench, Contender, compare, ratio
from benchmarks.peers.configs import eole_config, mammoth_config, write_pieces
from benchmarks.peers.install import python_of


def ours(
    bench: Bench, kind: str, *overrides: str, compiled: bool = True, name: str = "bilingual", core: int = 0
) -> Contender:
    command = [
        sys.executable,
        "-m",
        "benchmarks.trainers",
        kind,
        bench.scratch / f"{name}.yaml",
        bench.device,
        *overrides,
    ]
    return Contender(command, {"M2SCALE_COMPILE": str(int(compiled))}, core)


def measure(bench: Bench) -> dict[str, Any]:
    write_pieces(bench, bench.bilingual())
    results = {precision: _against_peers(bench, precision) for precision in bench.precisions}
    best = bench.precisions[0]
    return {"training": results, "precision": best, "train_vs_fastest_peer": results[best]["vs_fastest_peer"]}


def _against_peers(bench: Bench, precision: str) -> dict[str, Any]:
    setting = f"train.precision={precision}"
    peer_configs = {"eole": eole_config(bench, precision, False), "mammoth": mammoth_config(bench, precision)}
    if precision != "fp32":
        peer_configs["eole with autocast"] = eole_config(bench, precision, True)
    contenders, failures = {"m2scale": ours(bench, "with_deepspeed", setting)}, {}
    if bench.device == "cpu":
        contenders["m2scale with no compiler"] = ours(bench, "with_deepspeed", setting, compiled=False)
    contenders["matrix products alone"] = ours(bench, "products", setting)
    for name, config in peer_configs.items():
        peer = name.split()[0]
        try:
            contenders[name] = Contender([python_of(peer), "-m", f"benchmarks.peers.{peer}_train", config])
        except ChildProcessError as error:
            failures[name] = str(error)
    figures, peers = compare(bench, contenders), [name for name in peer_configs if name in contenders]
    return {
        "figures": figures,
        "did_not_run": failures,
        "vs_fastest_peer": ratio(figures, "m2scale", *peers) if peers else None,
        "share_of_limit": ratio(figures, "m2scale", "matrix products alone"),
    }
