"""Validation loss and BLEU per direction, spread over the workers that hold each direction's modules."""

from collections.abc import Iterator
from itertools import islice
from statistics import fmean

import numpy as np
import torch

from m2scale.config import schema
from m2scale.data.prepared import Manifest, row_index, token_column
from m2scale.data.sentences import Sentences
from m2scale.data.stream import Epochs
from m2scale.evaluation.scores import bleu_for
from m2scale.kernels.layout import Layout
from m2scale.keys import decoding_modules, encoding_modules
from m2scale.model.packed import Packed
from m2scale.objectives.batches import Batch
from m2scale.objectives.loss import total_loss
from m2scale.tasks import Pair, view_name
from m2scale.training.worker import Worker

_SAMPLES = 3  # translations kept for each direction

Samples = dict[str, list[dict[str, str]]]


def validate(worker: Worker) -> tuple[dict[str, float], Samples]:
    with worker.network.evaluating():
        losses = _losses(worker)
        bleu, samples = _bleu(worker) if worker.config.train.bleu_sentences else ({}, {})
    metrics = {f"valid_loss/{name}": loss for name, loss in losses.items()}
    metrics |= {f"valid_bleu/{':'.join(pair)}": score for pair, score in bleu.items()}
    unseen = [score for pair, score in bleu.items() if pair not in worker.manifest.coverage.directions]
    groups = {"valid_loss": list(losses.values()), "valid_bleu": list(bleu.values()), "valid_zero_shot_bleu": unseen}
    return metrics | {name: fmean(values) for name, values in groups.items() if values}, samples


def _losses(worker: Worker) -> dict[str, float]:
    """Cross-entropy per token, without smoothing, for each trained direction that has validation data."""
    manifest, train = worker.manifest, worker.config.train
    tasks = [task for task in worker.plan.schedule.tasks if task.is_parallel and task.view in manifest.valid]
    totals, plain = torch.zeros(len(tasks), 2, dtype=torch.float64), schema.Loss(alignment=0, consistency=0)
    for index, task in enumerate(tasks):
        if worker.team.rank not in (able := worker.holders_of(task.modules)):
            continue
        batches = Epochs(manifest.store, manifest.valid[task.view], min(train.micro_batch_tokens, 4096), seed=0)
        for number in range(able.index(worker.team.rank), len(batches), len(able)):
            rows = batches.batch(number)
            batch = Batch(task, rows[task.source], rows[task.target])
            loss, _ = total_loss(worker.network, [batch], plain, smoothing=0.0, scale=1.0)
            totals[index] += torch.tensor([loss.item(), batch.target_tokens])
    return {
        task.name: loss / tokens for task, (loss, tokens) in zip(tasks, worker.team.sum(totals).tolist(), strict=True)
    }


def _bleu(worker: Worker) -> tuple[dict[Pair, float], Samples]:
    """Greedy search. Where no worker has both the encoder and the decoder, the memory travels between two."""
    manifest, model, team, translator = worker.manifest, worker.config.model, worker.team, worker.translator
    count, own = worker.config.train.bleu_sentences, {}
    for number, pair in enumerate(manifest.coverage.directions + manifest.coverage.zero_shot_directions()):
        encoders = worker.holders_of(encoding_modules(pair[0], model))
        decoders = worker.holders_of(decoding_modules(pair[1], model))
        if not (encoders and decoders and (parts := _aligned_parts(manifest, *pair))):
            continue
        both = sorted(set(encoders) & set(decoders))
        sender, receiver = ((both or able)[number % len(both or able)] for able in (encoders, decoders))
        message = None
        if team.rank == sender and (rows := list(islice(_rows(manifest, parts, 0), count))):
            memory, limits = translator.encode(pair[0], Sentences.of(rows))
            shown = [translator.vocabulary(pair[0]).decode(row) for row in rows[:_SAMPLES]]
            message = memory.states.cpu(), memory.layout.lengths, limits, shown
        if (message := message if both else team.broadcast(message, sender)) and team.rank == receiver:
            own[pair] = parts, *message
    scores, samples = {}, {}
    for pair, (parts, states, lengths, limits, shown) in own.items():
        decode, memory = translator.vocabulary(pair[1]).decode, Packed(states.to(team.device), Layout.of(lengths))
        written = [decode(row) for row in translator.write(pair[1], memory, limits)]
        wanted = [decode(row) for row in islice(_rows(manifest, parts, 1), count)]
        scores[pair] = bleu_for(pair[1]).corpus_score(written, [wanted]).score
        samples[":".join(pair)] = [
            {"source": a, "translation": b, "reference": c} for a, b, c in zip(shown, written, wanted, strict=False)
        ]
    gathered = team.gather((scores, samples))
    return (
        dict(sorted(item for theirs, _ in gathered for item in theirs.items())),
        dict(sorted(item for _, theirs in gathered for item in theirs.items())),
    )


_Part = tuple[tuple[str, str], tuple[str, str]]  # two index files, and the source's and the target's token files


def _aligned_parts(manifest: Manifest, source: str, target: str) -> list[_Part]:
    """A zero-shot pair has no shards of its own, but two shards with the very same hub text have the same rows."""
    if shards := manifest.valid.get(view_name(source, target)):
        return [((each.index, each.index), (each.columns[source], each.columns[target])) for each in shards]
    return [
        ((first.index, second.index), (first.columns[source], second.columns[target]))
        for hub in manifest.coverage.hubs
        for first in manifest.valid.get(view_name(source, hub), [])
        for second in manifest.valid.get(view_name(hub, target), [])
        if first.columns[hub] == second.columns[hub]
    ]


def _rows(manifest: Manifest, parts: list[_Part], side: int) -> Iterator[list[int]]:
    for (first, second), columns in parts:
        offsets, tokens = token_column(manifest.store, columns[side])
        for row in np.intersect1d(row_index(manifest.store, first), row_index(manifest.store, second)):
            yield tokens[offsets[row] : offsets[row + 1]].tolist()
