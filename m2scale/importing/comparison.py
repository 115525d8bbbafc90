"""Runs a few sentences through transformers and through the imported model, and compares tokens and logits."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from m2scale.artifacts.pretrained import Pretrained
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, START
from m2scale.errors import RunError
from m2scale.importing.languages import Prompting
from m2scale.importing.pieces import NO_ROW, Pieces, script_pattern
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction

_SENTENCES = (
    "The train leaves at 7:45, so we should not be late.",
    "Könnten Sie mir sagen, wo der nächste Bahnhof ist?",
    "Мы давно не виделись. 今天天气很好。 هذا كتاب جديد. यह मेरा घर है।",
)
_MAX_DIRECTIONS, _MAX_NEW_TOKENS, _SAMPLED_WORDS = 3, 12, 8
_TOLERANCE = 2e-4  # of the largest logit, since a deep model's rounding errors grow with its logits


class Sample(NamedTuple):
    pair: Direction
    text: str


class Reference(NamedTuple):
    """What transformers makes of a sample, by its own ids."""

    sample: Sample
    source: list[int]
    output: list[int]
    logits: Tensor  # [output tokens, vocabulary]


class Comparison(NamedTuple):
    sentences: int
    largest_difference: float

    def __str__(self) -> str:
        return (
            f"It agrees with transformers on {self.sentences} sentences: "
            f"logits differ by at most {self.largest_difference:.1e}."
        )


def choose_samples(model: Pretrained, directions: list[Direction], pieces: Collection[str]) -> list[Sample]:
    """Fixed sentences, and one of the vocabulary's own words. A word that the model cannot spell is left out."""
    random, tokenizer, samples = np.random.default_rng(0), model.tokenizer, []
    words = sorted(piece[1:] for piece in pieces if piece.startswith("▁") and piece[1:].isalpha())
    for number in random.permutation(len(directions))[:_MAX_DIRECTIONS]:
        pair = directions[number]
        pattern = script_pattern([pair.source])
        drawn = [words[n] for n in random.permutation(len(words))[: 20 * _SAMPLED_WORDS]]
        for sentence in (*map(str.split, _SENTENCES), list(filter(pattern.fullmatch, drawn))[:_SAMPLED_WORDS]):
            known = [
                word
                for word in filter(pattern.fullmatch, sentence)
                if tokenizer.unk_token_id not in tokenizer(word, add_special_tokens=False).input_ids
            ]
            samples += [Sample(pair, " ".join(known))] if known else []
    if not samples:
        raise RunError(f"The vocabulary of {model.location} has no words to compare the import on.")
    return samples


@torch.inference_mode()
def run_original(model: Pretrained, network: Any, sample: Sample, target: Prompting) -> Reference:
    """Greedy search with none of the model's own generation settings. The source is prompted as a teacher's is."""
    from transformers import GenerationConfig

    tokenizer, prompt = model.tokenizer, model.prompt(sample.pair)
    if prompt.codes:
        tokenizer.src_lang = prompt.codes[0]
    source, prefix = tokenizer(prompt.prefix + sample.text).input_ids, target.before_target
    network.generation_config = GenerationConfig(
        decoder_start_token_id=prefix[0],
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        max_new_tokens=_MAX_NEW_TOKENS,
        return_dict_in_generate=True,
        output_logits=True,
        suppress_tokens=sorted(
            {*tokenizer.all_special_ids, *model.language_tokens.values()} - {tokenizer.eos_token_id}
        ),
    )
    found = network.generate(input_ids=torch.tensor([source]), decoder_input_ids=torch.tensor([prefix]))
    return Reference(sample, source, found.sequences[0, len(prefix) :].tolist(), torch.cat(found.logits))


@torch.inference_mode()
def compare(
    ours: LoadedModel, references: list[Reference], pieces: Pieces, prompts: Mapping[str, Prompting]
) -> Comparison:
    """Raises RunError if the tokens of a source differ, or the logits at any step of transformers' output."""
    tokens, rows, largest = pieces.tokens(), torch.tensor(pieces.rows), 0.0
    for (pair, text), source, output, logits in references:
        vocabulary, prompt = ours.vocabulary(pair.source), prompts[pair.source]
        encoded = vocabulary.encode(text)
        if [*prompt.before_source, *rows[encoded].tolist(), *prompt.after_source] != source:
            raise RunError(f"The import splits '{text}' into other tokens than transformers does, so it is not kept.")
        compared = rows != NO_ROW
        compared[ours.vocabulary(pair.target).banned_ids] = False
        (memory,) = ours.network(pair.source).encode([pair.source], [Sentences.of([encoded])])
        stepper, first, token = ours.generator(pair.target).stepper(memory, len(output)), np.zeros(1, np.int64), START
        for theirs, chosen in zip(logits, output, strict=True):
            found = stepper.step(first, first, np.array([token]))[0]
            difference = float((found - theirs[rows])[compared].abs().max())
            if not difference <= _TOLERANCE * max(1.0, float(theirs.abs().max())):
                raise RunError(
                    f"The import's logits differ from transformers' by {difference:.2g} on '{text}' ({pair}), "
                    "so it is not kept."
                )
            largest = max(largest, difference)
            if (token := tokens.get(chosen, END)) == END:  # a trimmed vocabulary may lack the token
                break
    return Comparison(len(references), largest)
