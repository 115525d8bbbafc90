"""Translation in bulk, for synthetic training data."""

from collections.abc import Sequence

import numpy as np
import torch

from m2scale.artifacts.pretrained import Pretrained, open_model
from m2scale.config.schema import Generation, Noise
from m2scale.data.noise import add_noise
from m2scale.data.order import derive_seed
from m2scale.data.sentences import Sentences
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.teacher import Teacher
from m2scale.languages.direction import Direction
from m2scale.model.packed import Memory
from m2scale.search.beam import Search, length_limits
from m2scale.search.sampling import sample
from m2scale.search.stepper import Hypothesis, capacity_for
from m2scale.text.pipeline import Translation

_BEAM_NOISE = Noise(delete=0.1, mask=0.0, shuffle=3)

Writer = LoadedModel | Teacher


def load_writer(name: str, device: str, precision: str) -> Writer:
    model = open_model(name)
    if isinstance(model, Pretrained):
        return Teacher(model, device, precision)
    return LoadedModel(model, device, precision, max_languages=16)


@torch.inference_mode()
def generate(
    model: Writer,
    texts: list[str],
    keys: list[str],
    source: str,
    targets: Sequence[str],
    how: Generation,
    pivots: Sequence[str] = (),
) -> dict[str, list[Translation]]:
    """Each text whole, in each target language, scored by mean log-probability. `keys` seed the rows' draws.

    `pivots` are real translations into `how.via`, blank where there is none. They spare a step, and its mistakes.
    """
    if not targets:
        return {}
    if how.via and how.via != source:
        pivots = list(pivots) if pivots else [""] * len(texts)
        wanted = [row for row, pivot in enumerate(pivots) if not pivot or how.via in targets]
        first = Generation(method="beam", beam=how.hypotheses, decoder=how.decoder)
        found = generate(model, [texts[row] for row in wanted], [keys[row] for row in wanted], source, [how.via], first)
        for row, made in zip(wanted, found[how.via], strict=True):
            pivots[row] = pivots[row] or made.text
        found |= generate(model, pivots, keys, how.via, [target for target in targets if target != how.via], how)
        return {target: found[target] for target in targets}
    seeds = {target: np.array([derive_seed(how.seed, target, key) for key in keys], np.uint64) for target in targets}
    if isinstance(model, Teacher):
        return {target: model.generate(texts, Direction(source, target), how, seeds[target]) for target in targets}
    model = model.view(decoder=how.decoder)
    rows = [model.vocabulary(source).encode(text) for text in texts]
    results = {target: [Translation("", 0.0)] * len(rows) for target in targets}
    for batch in model.batches(rows, how.hypotheses):
        text = Sentences.of([rows[row] for row in batch])
        (memory,) = model.network(source).encode([source], [text])
        for target in targets:
            written = _write(model, target, memory, length_limits(text), seeds[target][batch], how)
            for row, (tokens, score) in zip(batch, written, strict=True):
                results[target][row] = Translation(model.vocabulary(target).decode(tokens), score)
    return results


def _write(
    model: LoadedModel, target: str, memory: Memory, limits: np.ndarray, seeds: np.ndarray, how: Generation
) -> list[Hypothesis]:
    if how.sampling:
        return sample(model.generator(target).stepper(memory, capacity_for(limits)), limits, seeds, *how.sampling)
    search, written = Search(how.hypotheses), []
    for ((tokens, score), *_), seed in zip(
        model.generator(target).generate(memory, limits, search), seeds, strict=True
    ):
        mean = score * (len(tokens) + 1) ** (search.length_penalty - 1)
        if how.method == "noised-beam":
            tokens = add_noise(Sentences.of([tokens]), _BEAM_NOISE, np.random.default_rng(seed)).tokens.tolist()
        written.append(Hypothesis(tokens, mean))
    return written
