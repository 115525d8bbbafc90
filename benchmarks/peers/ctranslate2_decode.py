"""python -m benchmarks.peers.ctranslate2_decode FOLDER DEVICE PRECISION BEAM: decodes with our export."""

import json
import sys
from pathlib import Path

import ctranslate2

from benchmarks.rounds import answer, clock_for

folder, device, precision, beam = Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4])
job, clock = json.loads((folder / "job.json").read_text()), clock_for(device)


def decode(batch_tokens: int) -> tuple[float, list[list[str]]]:
    lengths = {"min_decoding_length": job["length"], "max_decoding_length": job["length"]}
    start = clock()
    results = translator.translate_batch(
        sources, beam_size=beam, max_batch_size=batch_tokens, batch_type="tokens", **lengths
    )
    outputs = [result.hypotheses[0] for result in results]
    return sum(map(len, outputs)) / (clock() - start), outputs


compute = {"fp32": "float32", "bf16": "bfloat16", "int8": "int8"}[precision]
translator = ctranslate2.Translator(str(folder / "ctranslate2/en-de"), device, compute_type=compute, intra_threads=1)
everything = job["pieces"]
sources = everything[:200]
best_batch = max((tokens // beam for tokens in (2048, 8192)), key=lambda tokens: decode(tokens)[0])
answer(version=ctranslate2.__version__, first_outputs=decode(best_batch)[1][:100])
sources = everything
while True:
    answer(speed=decode(best_batch)[0])
