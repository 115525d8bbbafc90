"""The training metrics of one log record, gathered from all workers."""

from collections import defaultdict

import numpy as np
import psutil
import torch

from m2scale.training.meter import Meter
from m2scale.training.rates import learning_rate
from m2scale.training.worker import Worker


def training_metrics(worker: Worker, meter: Meter) -> dict[str, float]:
    metrics = meter.metrics() | {"learning_rate": learning_rate(worker.progress.step, worker.config.train)}
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for rank, (usage, terms) in enumerate(worker.comm.all_gather((meter.usage(worker.comm.device), meter.terms))):
        metrics |= {f"{name}/worker-{rank}": value for name, value in usage.items()}
        for name, sums in terms.items():
            totals[name] += sums
    metrics |= {f"loss/{name}": float(total / tokens) for name, (total, tokens) in totals.items()}
    metrics |= _gradient_norms(worker) | _system(worker.comm.device)
    return metrics | ({"loss_scale": worker.progress.loss_scale} if worker.precision == "fp16" else {})


def _gradient_norms(worker: Worker) -> dict[str, float]:
    """Each module's gradient norm at its last update, before clipping, and the largest of them."""
    norms = {f"gradient_norm/{key}": norm for key, norm in worker.gradient_norms().items()}
    return norms | ({"gradient_norm": max(norms.values())} if norms else {})


def _system(device: torch.device) -> dict[str, float]:
    """This machine's load, named like MLflow's system metrics. Only rank 0's are logged."""
    memory = psutil.virtual_memory()
    figures = {
        "cpu_utilization_percentage": psutil.cpu_percent(),
        "system_memory_usage_megabytes": memory.used / 1e6,
        "system_memory_usage_percentage": memory.percent,
    }
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        figures[f"gpu_{device.index}_memory_usage_megabytes"] = (total - free) / 1e6
    return {f"system/{name}": value for name, value in figures.items()}
