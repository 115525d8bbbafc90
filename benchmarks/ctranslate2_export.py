"""python -m benchmarks.ctranslate2_export MODEL LANG=FILE LANG=FILE: an export beside our own search.

It translates the first file into the second's language. Neither side has the text handling of `translate`.
"""

import sys
import tempfile
from pathlib import Path

import ctranslate2
import sacrebleu
import sentencepiece
import torch

from data_tools.corpora.lines import read_lines
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.export.ct2.folder import export_directions, folder_name
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction
from m2scale.search.beam import Search


def ours(model: LoadedModel, direction: Direction, lines: list[str], beam: int) -> list[str]:
    source, target = map(model.vocabulary, direction)
    (found,) = model.search(list(map(source.encode, lines)), direction.source, [direction.target], Search(beam))
    return [target.decode(best.tokens) for best, *_ in found]


def theirs(folder: Path, lines: list[str], beam: int) -> list[str]:
    source, target = (
        sentencepiece.SentencePieceProcessor(str(folder / f"{side}.spm")) for side in ("source", "target")
    )
    results = ctranslate2.Translator(str(folder), intra_threads=1).translate_batch(
        source.encode(lines, out_type=str), beam_size=beam, length_penalty=Search.length_penalty, max_batch_size=64
    )
    return [target.decode(result.hypotheses[0]) for result in results]


def main(location: str, *files: str) -> None:
    torch.set_num_threads(1)
    texts = {code: list(read_lines(file)) for code, file in (f.split("=", 1) for f in files)}
    folder, direction, (lines, references) = ModelFolder(location), Direction(*texts), texts.values()
    model = LoadedModel(folder, "cpu", "fp32", 2)
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("fp32", "int8"):
            export_directions(folder, [direction], precision, f"{scratch}/{precision}")
        for beam in (1, 4):
            expected = ours(model, direction, lines, beam)
            print(f"{direction} beam {beam}, m2scale: BLEU {sacrebleu.corpus_bleu(expected, [references]).score:.1f}")
            for precision in ("fp32", "int8"):
                found = theirs(Path(scratch, precision, folder_name(direction)), lines, beam)
                bleu, same = sacrebleu.corpus_bleu(found, [references]).score, sum(map(str.__eq__, found, expected))
                print(f"  CTranslate2 {precision}: BLEU {bleu:.1f}, {same} of {len(lines)} lines equal")


if __name__ == "__main__":
    main(*sys.argv[1:])
