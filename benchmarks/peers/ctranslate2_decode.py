"""python -m benchmarks.peers.ctranslate2_decode FOLDER DEVICE PRECISION BEAM: decodes with our weights."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from benchmarks.rounds import answer

folder, device, precision, beam = Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4])
job, weights = json.loads((folder / "job.json").read_text()), np.load(folder / "weights.npz")


def fill(spec: Any, name: str) -> None:
    kinds = ("gamma", "beta") if name.endswith("norm") else ("weight", "bias")
    for kind, ours in zip(kinds, ("weight", "bias"), strict=True):
        setattr(spec, kind, weights[f"{name}.{ours}"])


def fill_block(norm: Any, linears: list[Any], name: str, parts: list[str]) -> None:
    fill(norm, f"{name}.norm")
    for spec, part in zip(linears, [*parts, "output"], strict=True):
        fill(spec, f"{name}.{part}")


def convert() -> None:
    spec = ctranslate2.specs.TransformerSpec.from_config(job["layers"], job["heads"], pre_norm=False)
    spec.encoder.embeddings[0].weight = weights["embedding.en.weight"]
    spec.decoder.embeddings.weight = weights["embedding.de.weight"]
    spec.decoder.projection.weight, spec.decoder.projection.bias = weights["decoder.de.projection"], weights["bias"]
    for stack, module in ((spec.encoder, "encoder.en"), (spec.decoder, "decoder.de")):
        stack.position_encodings.encodings = weights["positions"]
        for number, layer in enumerate(stack.layer):
            name, attention = f"{module}.layers.{number}", layer.self_attention
            fill_block(attention.layer_norm, attention.linear, f"{name}.self_attention", ["query_key_value"])
            fill_block(
                layer.ffn.layer_norm, [layer.ffn.linear_0, layer.ffn.linear_1], f"{name}.feed_forward", ["expand"]
            )
            if cross := getattr(layer, "attention", None):
                fill_block(cross.layer_norm, cross.linear, f"{name}.cross_attention", ["query", "key_value"])
    tokens = ["<unk>", "<s>", "</s>", *map(str, range(3, len(weights["bias"])))]
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.validate()
    spec.optimize()
    (folder / "converted").mkdir()
    spec.save(str(folder / "converted"))


def decode(batch_tokens: int) -> tuple[float, list[list[int]]]:
    start = time.perf_counter()
    results = translator.translate_batch(
        sources, beam_size=beam, max_batch_size=batch_tokens, batch_type="tokens", max_decoding_length=job["length"]
    )
    outputs = [[int(token) for token in result.hypotheses[0]] for result in results]
    return sum(map(len, outputs)) / (time.perf_counter() - start), outputs


if not (folder / "converted").exists():
    convert()
compute = {"fp32": "float32", "bf16": "bfloat16", "int8": "int8"}[precision]
translator = ctranslate2.Translator(str(folder / "converted"), device, compute_type=compute, intra_threads=1)
everything = [[*map(str, row), "</s>"] for row in job["sources"]]
sources = everything[:200]
best_batch = max((tokens // beam for tokens in (2048, 8192)), key=lambda tokens: decode(tokens)[0])
answer(version=ctranslate2.__version__, first_outputs=decode(best_batch)[1][:100])
sources = everything
while True:
    answer(speed=decode(best_batch)[0])
