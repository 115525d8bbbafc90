"""eole's validation BLEU over time, on the text that `write_pieces` wrote."""

import json
import os
import subprocess
import time
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import sentencepiece

from benchmarks.harness import ROOT, Bench, on_cores
from benchmarks.peers.configs import eole_config
from benchmarks.peers.install import python_of
from m2scale.config import Config
from m2scale.config.presets import with_defaults
from m2scale.evaluation.bleu import bleu_for

# Its query and key norms are left out, since its cached cross-attention skips them when it translates.
LAYERS: dict[str, dict[str, Any]] = {
    "sinusoidal, ReLU": {},
    "rotary, gated": {
        "embeddings": {"position_encoding_type": "Rotary", "normalize": True},
        "rope_config": {"rotary_interleave": False},
        "mlp_activation_fn": "gated-silu",
    },
}


class Point(NamedTuple):
    seconds: float
    bleu: float


class Try(NamedTuple):
    """One setting of eole. AdamW's rate rises to `rate`, and then falls."""

    layers: str
    rate: float
    warmup: int
    steps: int
    batch_tokens: int
    batches_per_step: int = 1
    annealed: bool = True  # on a cosine to zero at `steps`, or else with the inverse square root

    def __str__(self) -> str:
        return f"eole ({self.layers}; rate {self.rate}{', annealed' * self.annealed})"


def eole_curve(bench: Bench, ours: Config, attempt: Try, shares: Sequence[float]) -> Generator[Point, None, None]:
    """The seconds and the BLEU after each share of the steps. eole is paused until the next point is asked for."""
    pieces = sentencepiece.SentencePieceProcessor(str(bench.scratch / "target.model"))
    references = [pieces.decode(row.split()) for row in (bench.scratch / "valid.target").read_text().splitlines()]
    longest = max(map(len, pieces.encode(references)))
    config = eole_config(bench, bench.precisions[0], False, _settings(bench, ours, attempt, longest))
    steps = [round(share * attempt.steps) for share in shares]
    command = on_cores(1, python_of("eole"), "-m", "benchmarks.peers.eole_validate", config, *steps)
    start, bleu = time.monotonic() if bench.clock == "wall" else 0.0, bleu_for(ours.tasks.directions[0].split(":")[1])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, **pipes) as process:
        try:
            for report in (json.loads(line) for line in process.stdout if line.startswith('{"pieces"')):
                texts = [pieces.decode(row.split()) for row in report["pieces"]]
                yield Point(report[bench.clock] - start, bleu.corpus_score(texts, [references]).score)
                print(file=process.stdin, flush=True)
            if process.wait():
                raise ChildProcessError(f"{attempt} ended with status {process.returncode}")
        finally:
            process.kill()


def _settings(bench: Bench, ours: Config, attempt: Try, longest: int) -> dict[str, Any]:
    model = {
        "layers": ours.model.decoder_layers,
        "hidden_size": ours.model.width,
        "transformer_ff": ours.model.feed_forward,
        "heads": ours.model.heads,
        "share_decoder_embeddings": ours.model.tie_output,
        "embeddings": {"word_vec_size": ours.model.width},
    }
    return {
        "data": {"valid": {"path_src": f"{bench.scratch}/valid.source", "path_tgt": f"{bench.scratch}/valid.target"}},
        "valid_metrics": ["BLEU"],
        "inference": {"max_length": longest},
        "model": with_defaults(LAYERS[attempt.layers], model),
        "training": {
            "optim": "adamw",
            "decay_method": "cosine" if attempt.annealed else "noam",
            "learning_rate": attempt.rate * (1 if attempt.annealed else (ours.model.width * attempt.warmup) ** 0.5),
            "warmup_steps": attempt.warmup,
            "train_steps": attempt.steps,
            "param_init_method": "xavier_uniform",
            "batch_size": attempt.batch_tokens,
            "accum_count": [attempt.batches_per_step],
            "valid_steps": 100_000,
            "save_checkpoint_steps": 100_000,
            "dropout": [ours.model.dropout],
            "attention_dropout": [ours.model.dropout],
            "log_attention_entropy": False,
        },
    }
