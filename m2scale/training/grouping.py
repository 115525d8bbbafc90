"""Decides whether a GPU runs all languages together, by trying both ways on a short copy of the model.

Together, the products are Triton's and few. One language at a time, they are cuBLAS's and many. Which is faster depends
on the card, the precision, the width and the number of languages.
"""

import logging
import time
from collections.abc import Callable
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor

from m2scale.config import Config, schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import SPECIAL_TOKENS
from m2scale.errors import brief
from m2scale.kernels.gpu.trials import TOLERANCES, largest_gap
from m2scale.model.keys import ModuleKey, all_modules
from m2scale.model.network import LanguageBatch, Network
from m2scale.model.specs import build_module
from m2scale.parallel.flat import FlatParameters

log = logging.getLogger(__name__)

_LANGUAGES, _VOCABULARY, _SENTENCE_TOKENS = ["qaa", "qab"], 64, 24
_MOST_LANGUAGES, _MOST_TOKENS, _TIMINGS = 32, 32768, 3
_CLEARLY_FASTER = 0.9  # the short copy leaves out most of the work that grows with the number of languages


def choose_network(
    config: Config, languages: int, device: torch.device, dtype: torch.dtype
) -> tuple[type[Network], str]:
    """The class for a worker with this many languages, and a warning if the grouped one is faulty here."""
    model = config.model
    # The grouped gradients are added atomically, in any order. Its kernels read weights 16 bytes at a time.
    if (
        device.type == "cpu"
        or config.train.deterministic
        or model.imported
        or model.width % 8
        or model.feed_forward % 8
    ):
        return Network, ""
    try:
        with torch.random.fork_rng(devices=[]):
            trial = GroupingTrial(model, device, dtype)
            if (gap := trial.gap()) < 2 * TOLERANCES[dtype]:
                count = min(languages, _MOST_LANGUAGES)
                together, apart = trial.seconds(count, min(config.train.batch_tokens, _MOST_TOKENS // count))
                return Network if apart < _CLEARLY_FASTER * together else trial.grouped, ""
        fault = f"differ from the plain ones by {gap:.1%}"
    except Exception as error:  # a compiler, a driver or a missing library may raise anything
        fault = f"failed ({brief(error)})"
    log.warning("%s", warning := f"The grouped GPU layers {fault}, so each language runs by itself, which is slower.")
    return Network, warning


class GroupingTrial:
    """Two languages with one layer in each module, of the model's own sizes. It compiles what training will run."""

    def __init__(self, model: schema.Model, device: torch.device, dtype: torch.dtype) -> None:
        self.grouped: type[Network] = resolve_name("m2scale.model.grouped:GroupedNetwork")  # it imports Triton
        short = {"encoder_layers": 1, "decoder_layers": 1, "bridge": model.bridge.model_copy(update={"layers": 1})}
        plain: dict[str, object] = {"groups": {}, "adapters": {}, "pack": None, "representor": False, "dropout": 0.0}
        self._model, sizes = model.model_copy(update=short | plain), dict.fromkeys(_LANGUAGES, _VOCABULARY)
        self._modules = {key: build_module(key, self._model, sizes) for key in all_modules(_LANGUAGES, self._model)}
        self._flat = FlatParameters(self._modules).to(device)
        self._flat.bind(dtype)

    def gap(self) -> float:
        """The largest difference between the two ways' gradients for any module, as a share of its norm."""
        return largest_gap(
            *(self._gradients(self._pass(kind, len(_LANGUAGES), 150)) for kind in (self.grouped, Network))
        )

    def seconds(self, languages: int, tokens: int) -> list[float]:
        """The time of a forward and backward pass with this many tokens of each language: together, and apart."""
        passes = [self._pass(kind, languages, tokens) for kind in (self.grouped, Network)]
        return [min(self._timed(run) for _ in range(_TIMINGS)) for run in passes]

    def _pass(self, kind: type[Network], languages: int, tokens: int) -> Callable[[], None]:
        """Any number of languages take turns with the two's modules."""
        codes = {str(number): _LANGUAGES[number % len(_LANGUAGES)] for number in range(languages)}
        modules = self._modules | {
            ModuleKey(key.kind, code): module
            for code, real in codes.items()
            for key, module in self._modules.items()
            if key.owner == real
        }
        network, random = kind(self._model, modules), np.random.default_rng(0)
        lengths = random.integers(1, 2 * _SENTENCE_TOKENS, (2, languages, max(2, tokens // _SENTENCE_TOKENS)))
        sources, targets = (
            [Sentences(random.integers(SPECIAL_TOKENS, _VOCABULARY, own.sum()), own) for own in side]
            for side in lengths
        )

        def run() -> None:
            batches = {
                code: LanguageBatch(target, [memory], np.ones(len(target)), np.empty(0))
                for code, target, memory in zip(codes, targets, network.encode(list(codes), sources), strict=True)
            }
            torch.stack([loss.total for loss in network.training_losses(batches, 0.1).values()]).sum().backward()
            self._flat.absorb_gradients()

        return run

    def _gradients(self, run: Callable[[], None]) -> list[Tensor]:
        self._flat.clear_gradient()
        run()
        return [torch.cat([p.main_grad.flatten() for p in each.parameters()]) for each in self._modules.values()]  # type: ignore[attr-defined]

    def _timed(self, run: Callable[[], None]) -> float:
        started = time.perf_counter()
        run()
        self._flat.gradient[0].item()  # waits for the device
        return time.perf_counter() - started
