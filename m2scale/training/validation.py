"""Validation loss per direction, spread over the workers that hold each direction's modules."""

import torch

from m2scale.data.stream import Epochs
from m2scale.objectives.batches import Batch
from m2scale.objectives.loss import cross_entropy
from m2scale.training.worker import Worker


@torch.no_grad()
def validation_losses(worker: Worker) -> dict[str, float]:
    """Cross-entropy per token, without smoothing, for each trained direction that has validation data."""
    manifest, train = worker.manifest, worker.config.train
    tasks = [task for task in worker.plan.schedule.tasks if not task.denoises and task.view in manifest.valid]
    totals = torch.zeros(len(tasks), 2, dtype=torch.float64)
    for key in worker.engines:
        worker.network.modules[key].eval()
    for index, task in enumerate(tasks):
        able = sorted(set.intersection(*(set(worker.placement.holders[key]) for key in task.modules)))
        if worker.team.rank not in able:
            continue
        batches = Epochs(manifest.store, manifest.valid[task.view], min(train.micro_batch_tokens, 4096), seed=0)
        for number in range(able.index(worker.team.rank), len(batches), len(able)):
            rows = batches.batch(number)
            batch = Batch(task, rows[task.source], rows[task.target])
            loss, _ = cross_entropy(worker.network, [batch], smoothing=0.0, scale=1.0)
            totals[index] += torch.tensor([loss.item(), batch.target_tokens])
    for key in worker.engines:
        worker.network.modules[key].train()
    return {
        task.name: loss / tokens for task, (loss, tokens) in zip(tasks, worker.team.sum(totals).tolist(), strict=True)
    }
