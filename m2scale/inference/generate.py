"""Translation in bulk, for synthetic training data."""

from collections.abc import Sequence

import numpy as np
import torch

from m2scale.artifacts.pretrained import Pretrained, open_model
from m2scale.config.schema import Generation, Noise
from m2scale.data.noise import add_noise
from m2scale.data.order import derive_seed
from m2scale.data.sentences import Sentences
from m2scale.inference.gpu_memory import run_batches
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.teacher import Teacher
from m2scale.languages.direction import Direction
from m2scale.model.packed import Memory
from m2scale.search.beam import Search, length_limits
from m2scale.search.stepper import Hypothesis, require_hypotheses
from m2scale.text.pipeline import Translation

_BEAM_NOISE = Noise(delete=0.1, mask=0.0, shuffle=3)

GeneratingModel = LoadedModel | Teacher


def load_for_generation(name: str, device: str, precision: str) -> GeneratingModel:
    model = open_model(name)
    if isinstance(model, Pretrained):
        return Teacher(model, device, precision)
    return LoadedModel(model, device, precision, max_languages=16)


@torch.inference_mode()
def generate(
    model: GeneratingModel,
    texts: list[str],
    keys: list[str],
    source: str,
    targets: Sequence[str],
    settings: Generation,
    pivots: Sequence[str] = (),
) -> dict[str, list[Translation]]:
    """Translates each text, unsplit, into each target, with its mean log-probability. `keys` seed the sampling.

    `pivots` are real translations into `settings.via`, blank where there is none. They spare a step and its mistakes.
    """
    if not targets:
        return {}
    if (via := settings.via) and via != source:
        pivots = list(pivots) if pivots else [""] * len(texts)
        todo = [row for row, pivot in enumerate(pivots) if not pivot or via in targets]
        by_beam = Generation(method="beam", beam=settings.hypotheses, decoder=settings.decoder)
        found = generate(model, [texts[row] for row in todo], [keys[row] for row in todo], source, [via], by_beam)
        for row, translation in zip(todo, found[via], strict=True):
            pivots[row] = pivots[row] or translation.text
        found |= generate(model, pivots, keys, via, [target for target in targets if target != via], settings)
        return {target: found[target] for target in targets}
    seeds = {code: np.array([derive_seed(settings.seed, code, key) for key in keys], np.uint64) for code in targets}
    if isinstance(model, Teacher):
        return {target: model.generate(texts, Direction(source, target), settings, seeds[target]) for target in targets}
    model = model.view(decoder=settings.decoder)
    rows = [model.vocabulary(source).encode(text) for text in texts]
    results = {target: [Translation("", 0.0)] * len(rows) for target in targets}

    def run(batch: list[int]) -> None:
        text = Sentences.of([rows[row] for row in batch])
        (memory,) = model.network(source).encode([source], [text])
        for target in targets:
            hypotheses = _decode(model, target, memory, length_limits(text), seeds[target][batch], settings)
            for row, (tokens, score) in zip(batch, hypotheses, strict=True):
                results[target][row] = Translation(model.vocabulary(target).decode(tokens), score)

    run_batches(run, model.search_batches(rows, settings.hypotheses, targets))
    return results


def _decode(
    model: LoadedModel, target: str, memory: Memory, limits: np.ndarray, seeds: np.ndarray, settings: Generation
) -> list[Hypothesis]:
    if settings.sampling:
        drawn = model.generator(target).sample(memory, limits, seeds, *settings.sampling)
        require_hypotheses([[each] for each in drawn])
        return drawn
    search, hypotheses = Search(settings.hypotheses), []
    found = require_hypotheses(model.generator(target).generate(memory, limits, search))
    for ((tokens, score), *_), seed in zip(found, seeds, strict=True):
        mean = score * (len(tokens) + 1) ** (search.length_penalty - 1)
        if settings.method == "noised-beam":
            tokens = add_noise(Sentences.of([tokens]), _BEAM_NOISE, np.random.default_rng(seed)).tokens.tolist()
        hypotheses.append(Hypothesis(tokens, mean))
    return hypotheses
