"""Decoding 1,000 sentences beside CTranslate2, with the same weights, in output tokens a second.

The weights are random and the end token is ruled out, so both sides write the same number of tokens.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Bench, Contender, compare, ratio
from benchmarks.peers.install import python_of
from benchmarks.rounds import answer, clock_for
from data_tools.prepare.pipeline import Preparation
from m2scale.artifacts.model_folder import ModelFolder, write_tensors
from m2scale.artifacts.model_index import ModelIndex
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END
from m2scale.export.ct2.folder import export_directions
from m2scale.inference.loaded import LoadedModel
from m2scale.kernels import prepacked
from m2scale.languages.direction import Direction
from m2scale.model.keys import all_modules
from m2scale.model.specs import build_module
from m2scale.search.beam import Search
from m2scale.storage.stored_file import StoredFile

LENGTH = 15  # about the mean of the German references


def measure(bench: Bench) -> dict[str, Any]:
    folder = _write_model(bench)
    on_cpu = bench.device == "cpu"
    our_precisions = [*(["int8"] if on_cpu and prepacked.has_int8() else []), *bench.precisions]
    their_precisions = ["int8", "fp32"] if on_cpu else ["int8", *bench.precisions]  # its CPU build has no bf16
    results = {}
    for beam in (4, 1):
        ours = [sys.executable, "-m", "benchmarks.decoding"]
        theirs = [python_of("ctranslate2"), "-m", "benchmarks.peers.ctranslate2_decode"]
        contenders = {f"m2scale {p}": Contender([*ours, folder, bench.device, p, beam]) for p in our_precisions}
        if on_cpu:
            command = [*ours, folder, bench.device, bench.precisions[0], beam]
            contenders[f"m2scale {bench.precisions[0]} with no compiler"] = Contender(command, {"M2SCALE_COMPILE": "0"})
        contenders |= {
            f"CTranslate2 {p}": Contender([*theirs, folder, bench.device, p, beam]) for p in their_precisions
        }
        if on_cpu:  # on AMD it avoids MKL by default, though MKL's packed weights are faster in fp32
            command = [*theirs, folder, bench.device, "fp32", beam]
            contenders["CTranslate2 fp32 with MKL"] = Contender(command, {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"})
        figures = compare(bench, contenders)
        outputs = {name: entry.pop("first_outputs") for name, entry in figures.items()}
        peers = [name for name in figures if name.startswith("CTranslate2")]
        results[f"beam {beam}"] = {
            "figures": figures,
            "best_vs_best": max(ratio(figures, f"m2scale {p}", *peers) for p in our_precisions),
            "fp32_vs_fp32": ratio(figures, "m2scale fp32", *(name for name in peers if "fp32" in name)),
            "same_output_in_fp32": np.mean(
                [a == b for a, b in zip(outputs["m2scale fp32"], outputs["CTranslate2 fp32"], strict=True)]
            ),
        }
    return {"decoding": results, "decode_vs_ctranslate2": min(result["best_vs_best"] for result in results.values())}


def _write_model(bench: Bench) -> Path:
    config, folder = bench.bilingual(), bench.scratch / "decoding"
    manifest = Preparation(config).run()
    keys = all_modules(["en", "de"], config.model)
    vocabularies = {code: manifest.vocabulary(code) for code in ("en", "de")}
    weights = {str(key): build_module(key, config.model, manifest.vocabulary_sizes).state_dict() for key in keys}
    ModelIndex(
        shape=config.model,
        coverage=manifest.coverage,
        max_tokens=manifest.longest_row,
        step=0,
        vocabularies={
            c: StoredFile.write(str(folder), f"vocab/{c}", ".model", v.model) for c, v in vocabularies.items()
        },
        modules={key: write_tensors(str(folder), f"modules/{key}", tensors) for key, tensors in weights.items()},
    ).publish(str(folder))
    export_directions(ModelFolder(str(folder)), [Direction("en", "de")], "fp32", str(folder / "ctranslate2"))
    sources = list(map(vocabularies["en"].encode, bench.lines("test_2016_flickr", "en")))
    pieces = [[vocabularies["en"].spellings[token] for token in row] for row in sources]
    (folder / "job.json").write_text(json.dumps({"sources": sources, "pieces": pieces, "length": LENGTH}))
    return folder


@torch.inference_mode()
def _run_rounds(folder: str, device: str, precision: str, beam: str) -> None:
    model, search = LoadedModel(ModelFolder(folder), device, precision, 2), Search(int(beam))
    clock = clock_for(device)
    model.vocabulary("de").banned_ids.append(END)
    sources = [tuple(row) for row in json.loads(Path(folder, "job.json").read_text())["sources"]]

    def decode(rows: list[tuple[int, ...]]) -> tuple[float, list[list[int]]]:
        start, best, tokens = clock(), {}, 0
        for numbers in model.search_batches(rows, search.beam, ["de"]):
            batch = [rows[number] for number in numbers]
            (memory,) = model.network("en").encode(["en"], [Sentences.of(batch)])
            found = model.generator("de").generate(memory, np.full(len(batch), LENGTH), search)
            best |= {row: hypotheses[0].tokens for row, hypotheses in zip(batch, found, strict=True)}
            tokens += sum(len(hypotheses[0].tokens) for hypotheses in found)
        return tokens / (clock() - start), [best[row] for row in rows]

    spellings = model.vocabulary("de").spellings
    answer(first_outputs=[[spellings[token] for token in row] for row in decode(sources[:200])[1][:100]])
    while True:
        answer(speed=decode(sources)[0])


if __name__ == "__main__":
    _run_rounds(*sys.argv[1:])
