"""Validation loss and BLEU per direction, spread over the workers that hold each direction's modules."""

from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from m2scale.config import Config
from m2scale.data.aligned import AlignedRows
from m2scale.data.sentences import Sentences
from m2scale.data.stream import Epochs
from m2scale.evaluation.bleu import bleu_for
from m2scale.languages.direction import Direction
from m2scale.model.context import Context, with_context
from m2scale.model.keys import decoding_modules, encoding_modules
from m2scale.model.packed import Memory
from m2scale.search.beam import length_limits
from m2scale.tasks.task import batch_of
from m2scale.training.worker import Worker

_SAMPLES = 3  # translations kept for each direction

Samples = dict[str, list[dict[str, str]]]


class _Encoded(NamedTuple):
    """Encoded source sentences, as they are sent to the worker that holds the decoder."""

    memory: Memory
    limits: np.ndarray
    texts: list[str]


def validate(worker: Worker) -> tuple[dict[str, float], Samples]:
    with worker.network.evaluating():
        losses, gains = _losses(worker)
        bleu, samples = _bleu(worker) if _scores_bleu(worker.config) else ({}, {})
    metrics = {f"valid_loss/{name}": loss for name, loss in losses.items()}
    metrics |= {f"valid_bleu/{pair}": score for pair, score in bleu.items()}
    unseen = [score for pair, score in bleu.items() if pair not in worker.manifest.coverage.directions]
    metrics |= {f"valid_source_gain/{name}": gain for name, gain in gains.items()}
    groups: dict[str, Collection[float]] = {
        "valid_loss": losses.values(),
        "valid_source_gain": gains.values(),
        "valid_bleu": bleu.values(),
        "valid_zero_shot_bleu": unseen,
    }
    return metrics | {name: fmean(values) for name, values in groups.items() if values}, samples


def _scores_bleu(config: Config) -> bool:
    """Whether validation computes BLEU, which it can do only for plain text with no context."""
    kind = config.model.pack_kind
    return bool(config.train.bleu_sentences) and not (kind.has_context_encoder or kind.medium)


def _losses(worker: Worker) -> tuple[dict[str, float], dict[str, float]]:
    """For each trained direction with validation data: its unsmoothed loss per token, and its source gain.

    That gain is how much the loss rises when each target gets the source of another row of its length.
    With no pairs at all, the loss is that of a round trip, which needs no references.
    """
    manifest, network = worker.manifest, worker.network
    kind = "translation" if manifest.coverage.directions else "online"
    tasks = [task for task in worker.plan.schedule.tasks if task.kind == kind and task.view in manifest.valid]
    batch_tokens = min(worker.micro_batch_tokens, 4096)
    offsets = network.model_config.context_offsets
    totals = torch.zeros(len(tasks), 4, dtype=torch.float64)
    for index, task in enumerate(tasks):
        if worker.comm.rank not in (ranks := worker.holders_of(task.modules)):
            continue
        batches = Epochs(manifest.store, manifest.valid[task.view], batch_tokens, 0, offsets)
        for number in range(ranks.index(worker.comm.rank), len(batches), len(ranks)):
            batch = batch_of(task, batches.batch(number), network.model_config)
            target = batch.target
            source = worker.translator.translate(target, task.target, task.source) if kind == "online" else batch.source
            (memory,) = network.model_config.pack_kind.encode(network, [task.source], [source])
            context = Context(network.without_pack, task.source, task.target, source, batch.extras)
            memory = with_context(network, memory, context)
            loss, tokens = network.loss(task.target, target, memory).total.item(), len(target.tokens) + len(target)
            totals[index, :2] += torch.tensor([loss, tokens])
            if len(target) > 1:
                shuffled = network.loss(task.target, Sentences.join([target[1:], target[:1]]), memory).total.item()
                totals[index, 2:] += torch.tensor([shuffled - loss, tokens])
    sums = dict(zip((task.name for task in tasks), worker.comm.all_reduce(totals).tolist(), strict=True))
    losses = {name: loss / tokens for name, (loss, tokens, _, _) in sums.items()}
    return losses, {name: gain / tokens for name, (_, _, gain, tokens) in sums.items() if tokens}


def _bleu(worker: Worker) -> tuple[dict[Direction, float], Samples]:
    """Greedy BLEU and samples by direction. All sources are encoded first, so the workers search in parallel."""
    manifest, translator, count = worker.manifest, worker.translator, worker.config.train.bleu_sentences
    directions = manifest.coverage.directions + manifest.coverage.zero_shot_directions()
    if imported := worker.config.model.imported:
        directions = [pair for pair in directions if imported.translates(*pair)]
    received = {pair: _encode_and_send(worker, pair, turn) for turn, pair in enumerate(directions)}
    scores, samples = {}, {}
    for pair, encoded in received.items():
        if encoded is None:
            continue
        decode = translator.vocabulary(pair.target).decode
        memory = encoded.memory.to(worker.comm.device)
        hypotheses = [decode(row) for row in translator.greedy(pair.target, memory, encoded.limits)]
        references = [decode(row) for row in AlignedRows(manifest, pair).first(count, pair.target)]
        scores[pair] = bleu_for(pair.target).corpus_score(hypotheses, [references]).score
        samples[str(pair)] = [
            {"source": source, "translation": translation, "reference": reference}
            for source, translation, reference in zip(encoded.texts, hypotheses, references, strict=False)
        ]
    return worker.comm.all_gather_dict(scores), worker.comm.all_gather_dict(samples)


def _encode_and_send(worker: Worker, pair: Direction, turn: int) -> _Encoded | None:
    """Encode a direction's sources, and return them on the worker whose turn it is to decode; else None."""
    comm, model_config, text = worker.comm, worker.config.model, AlignedRows(worker.manifest, pair)
    senders = worker.holders_of(encoding_modules(pair.source, model_config))
    receivers = worker.holders_of(decoding_modules(pair.target, model_config))
    if not (senders and receivers and text.exist):
        return None
    if both := sorted(set(senders) & set(receivers)):
        senders = receivers = both
    sender, receiver = senders[turn % len(senders)], receivers[turn % len(receivers)]
    encoded = None
    if comm.rank == sender and (rows := text.first(worker.config.train.bleu_sentences, pair.source)):
        (memory,) = worker.network.encode([pair.source], [sources := Sentences.of(rows)])
        texts = [worker.translator.vocabulary(pair.source).decode(row) for row in rows[:_SAMPLES]]
        encoded = _Encoded(memory.to(torch.device("cpu")), length_limits(sources), texts)
    if sender != receiver:
        encoded = comm.broadcast(encoded, sender)
    return encoded if comm.rank == receiver else None
