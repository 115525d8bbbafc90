"""Seconds from the command's start to one validation BLEU on Multi30k from English to German, beside eole.

Both get one core, the same layer sizes, pieces and batch size, and greedy search on the whole validation set.
"""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import sentencepiece

from benchmarks import commands
from benchmarks.harness import ROOT, Bench, on_cores
from benchmarks.peers.configs import eole_config, write_pieces
from benchmarks.peers.install import python_of
from m2scale.config import load_config
from m2scale.data.prepared import Manifest
from m2scale.evaluation.bleu import bleu_for
from m2scale.training.journal import read_journal

TARGET_BLEU = 25
_WIDTH, _FEED_FORWARD, _LAYERS, _BATCH_TOKENS, _VALIDATE_EVERY = 128, 256, 2, 1500, 200
_EOLE_WARMUP = 200
_EOLE_TRIES = (("adamw", 0.003), ("adamw", 0.006), ("adamw", 0.0015))  # peak rates
_PATIENCE = 5  # a try is ended after this many times our seconds, or once another try has done better

Curve = Iterator[tuple[float, float]]  # seconds, BLEU


def measure(bench: Bench) -> dict[str, Any]:
    config = _our_config(bench)
    ours = _seconds_to_target("m2scale", _our_curve(config), math.inf)
    manifest = Manifest.load(load_config(config).run_dir)
    write_pieces(bench, manifest)
    figures, limit = {"m2scale": ours}, _PATIENCE * ours["seconds"]
    for optimizer, rate in _EOLE_TRIES:
        name = f"eole, {optimizer} at {rate}"
        figures[name] = _seconds_to_target(name, _eole_curve(bench, manifest, optimizer, rate), limit)
        limit = min(limit, figures[name]["seconds"]) if figures[name]["reached"] else limit
    return {"learning": figures, "sooner_than_eole": round(limit / ours["seconds"], 2)}


def _seconds_to_target(name: str, curve: Curve, limit: float) -> dict[str, Any]:
    """The seconds until the target BLEU, interpolated between the two validations around it."""
    earlier = 0.0, 0.0
    with closing(curve):
        for seconds, bleu in curve:
            print(f"  {name}: {bleu:.1f} BLEU after {seconds:.0f} s", file=sys.stderr)
            if bleu >= TARGET_BLEU:
                crossing = seconds - (seconds - earlier[0]) * (bleu - TARGET_BLEU) / (bleu - earlier[1])
                return {"reached": True, "seconds": round(crossing), "bleu": TARGET_BLEU}
            if seconds > limit:
                return {"reached": False, "seconds": round(seconds), "bleu": round(bleu, 1)}
            earlier = seconds, bleu
    raise ChildProcessError(f"{name} ended before it reached {TARGET_BLEU} BLEU")


def _our_config(bench: Bench) -> str:
    """The config for the default method. The bridge takes the place of one encoder layer."""
    splits = {"train": "train", "valid": "val"}
    layers = {"encoder_layers": _LAYERS - 1, "decoder_layers": _LAYERS, "bridge": {"layers": 1}}
    settings = {
        "data": {
            key: [{"files": {code: f"{name}.{code}.gz" for code in ("en", "de")}}] for key, name in splits.items()
        },
        "vocab": {"size": 2000},
        "tasks": {"directions": ["en:de"], "denoise": "none"},
        "model": {"preset": "small", "feed_forward": _FEED_FORWARD, "dropout": 0, "tie_output": True, **layers},
        "train": {
            "steps": 50_000,  # it is stopped at the target
            "batch_tokens": _BATCH_TOKENS,
            "learning_rate": 0.004,
            "warmup_steps": 30,
            "checkpoint_every": _VALIDATE_EVERY,
            "bleu_sentences": 2000,
            "precision": bench.precisions[0],
            "log_every": _VALIDATE_EVERY,
        },
        "cluster": {"device": "cpu", "address": "local"},
    }
    return bench.config_file("learning", settings)


def _our_curve(config: str) -> Curve:
    """Our BLEU over time, which includes starting Ray and MLflow, making the vocabularies, and validating."""
    start, step, run_dir = time.time(), 0, load_config(config).run_dir
    with commands.start("train", config, cores=1) as process:
        try:
            while process.poll() is None:
                time.sleep(1)
                for record in read_journal(run_dir, step):
                    step = record.step
                    if "valid_bleu" in record.metrics:
                        yield record.time - start, record.metrics["valid_bleu"]
        finally:
            process.terminate()


def _eole_curve(bench: Bench, manifest: Manifest, optimizer: str, rate: float) -> Curve:
    """eole's BLEU over time. It gets tokenized text, and its validations are not timed."""
    changes = {
        "data": {"valid": {"path_src": f"{bench.scratch}/valid.en", "path_tgt": f"{bench.scratch}/valid.de"}},
        "valid_metrics": ["BLEU"],
        "inference": {"max_length": 60},
        "model": {
            "layers": _LAYERS,
            "hidden_size": _WIDTH,
            "transformer_ff": _FEED_FORWARD,
            "heads": 4,
            "share_decoder_embeddings": True,
            "embeddings": {"word_vec_size": _WIDTH},
        },
        "training": {
            "optim": optimizer,
            "decay_method": "noam",
            "learning_rate": rate * (_WIDTH * _EOLE_WARMUP) ** 0.5,
            "warmup_steps": _EOLE_WARMUP,
            "param_init_method": "xavier_uniform",
            "batch_size": _BATCH_TOKENS,
            "valid_batch_size": 4096,
            "valid_steps": 2 * _VALIDATE_EVERY,
            "save_checkpoint_steps": 100_000,
            "dropout": [0],
            "attention_dropout": [0],
        },
    }
    config = eole_config(bench, bench.precisions[0], False, changes)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=manifest.vocabulary("de").model)
    command = on_cores(1, python_of("eole"), "-m", "benchmarks.peers.eole_validate", config)
    start, environment = time.monotonic(), os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=environment) as process:
        try:
            for report in (json.loads(line) for line in process.stdout if line.startswith('{"pieces"')):
                start += report["seconds"]
                seconds, texts = time.monotonic() - start, [pieces.decode(row.split()) for row in report["pieces"]]
                yield seconds, bleu_for("de").corpus_score(texts, [bench.lines("val", "de")]).score
        finally:
            process.kill()
