"""Small configs on generated languages, and real DeepSpeed workers without Ray."""

import multiprocessing
import os
import pickle
import tempfile
from pathlib import Path

import torch
from ruamel.yaml import YAML

from data_tools.prepare.pipeline import Preparation
from data_tools.toy_languages import write_corpora
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import read_tensors
from m2scale.config import load_config
from m2scale.parallel.plan import Plan
from m2scale.parallel.presets import deepspeed_settings
from m2scale.parallel.sizing import choose_settings

SMALL = {
    "run_dir": "run",
    "vocab": {"size": 500},
    "tasks": {"denoise_hub": False},
    "model": {"preset": "tiny", "width": 32, "heads": 2, "feed_forward": 64, "encoder_layers": 1, "decoder_layers": 1},
    "train": {
        "steps": 6,
        "batch_tokens": 100,
        "learning_rate": 0.01,
        "warmup_steps": 2,
        "precision": "fp32",
        "log_every": 1,
        "bleu_sentences": 0,
        "route_sentences": 0,
    },
    "cluster": {"device": "cpu", "cpus_per_worker": 1},
    "tracking": {"uri": "sqlite:///mlflow.db"},
}


def write_config(folder, settings):
    folder.mkdir(parents=True, exist_ok=True)
    YAML().dump(settings, folder / "config.yaml")
    return str(folder / "config.yaml")


def small_config_file(folder, languages=("qaa", "qab"), pairs=400):
    return write_config(folder, SMALL | {"data": write_corpora(folder, list(languages), pairs)})


def make_config(folder, *overrides, languages=("qaa", "qab"), pairs=400):
    return load_config(small_config_file(folder, languages, pairs), overrides)


def make_plan(config):
    manifest = (preparation := Preparation(config)).run()
    return Plan(choose_settings(preparation.config, manifest, has_gpu=False), manifest.coverage, manifest)


class Recorder:
    def __init__(self, stop_after=None):
        self.events, self.stop_after, self.asked = [], stop_after, 0

    def report(self, event):
        self.events.append(event)

    def stop_requested(self):
        self.asked += 1
        return self.asked == self.stop_after


def run_to_end(worker):
    from m2scale.training.loop import train

    recorder = Recorder()
    train(worker, recorder)
    return recorder.events


def train_plainly(config, workers=1, body=run_to_end, device="cpu", before=None):
    """body(worker) on each of some real worker processes. Returns their results, by rank."""
    context = multiprocessing.get_context("forkserver" if device == "cpu" else "spawn")
    os.environ |= {"DS_ACCELERATOR": device, "GLOO_SOCKET_IFNAME": "lo"}
    # DeepSpeed takes seconds to import, and so does the compiler that PyTorch's first optimizer loads.
    context.set_forkserver_preload(["m2scale.training.loop", "torch._dynamo"])
    plan = make_plan(config)
    with tempfile.TemporaryDirectory() as folder:
        arguments = [(plan, rank, workers, folder, body, device, before) for rank in range(workers)]
        processes = [context.Process(target=_worker_main, args=each, daemon=True) for each in arguments]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        files = [Path(folder, str(rank)) for rank in range(workers)]
        results = [pickle.loads(file.read_bytes()) if file.exists() else ChildProcessError() for file in files]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _worker_main(plan, rank, workers, folder, body, device, before):
    from m2scale.parallel.communicator import Communicator
    from m2scale.training.worker import Worker

    torch.set_num_threads(1)
    place = torch.device(device, rank) if device == "cuda" else torch.device("cpu")
    try:
        if before:
            before()
        comm = Communicator(torch.distributed.FileStore(f"{folder}/store", workers), rank, workers, place, timeout=60)
        result = body(Worker(plan, deepspeed_settings(plan.config), comm, "node"))
        comm.all_gather(None)
    except Exception as error:
        Path(folder, str(rank)).write_bytes(pickle.dumps(error))
        raise
    Path(folder, str(rank)).write_bytes(pickle.dumps(result))


def saved_tensors(run_dir, step=None, part="modules"):
    """{module: {name: tensor}} from a checkpoint; by default the newest."""
    checkpoints = Checkpoints(str(run_dir))
    step = step or checkpoints.steps()[0]
    files = getattr(checkpoints.read(step), part)
    return {key: read_tensors(checkpoints.folder(step), file) for key, file in files.items()}


def saved_digests(run_dir):
    checkpoint = Checkpoints(str(run_dir)).newest()
    return checkpoint.progress.step, checkpoint.modules, checkpoint.optimizers
