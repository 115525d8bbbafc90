"""A first vocabulary, model, sampling temperature and number of steps for some corpora."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice, permutations
from statistics import fmean
from typing import Any, NamedTuple

from data_tools.corpora import archives
from data_tools.corpora.lines import DECOMPRESSORS, content_name
from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from m2scale.config import schema
from m2scale.errors import UserError
from m2scale.languages.coverage import choose_coverage
from m2scale.languages.length import letters

_SAMPLED_ROWS = 20_000
_LETTERS_PER_TOKEN = 4
_LETTERS_PER_BYTE = {False: 0.9, True: 2.5}  # by whether the file is compressed
_TMX_TEXT_SHARE = 0.5
_EPOCHS = 12  # for a direction of the mean size
_MIN_EPOCHS, _MAX_EPOCHS = 2.5, 40  # well inside 1 to 60, since tokens are only estimated before there is a vocabulary
_MIN_STEPS, _MAX_STEPS = 1000, 100_000
_TEMPERATURES = (None, 5, 3, 2, 1.5, 1.2, 1)  # from equal shares for all tasks to shares that follow their rows

# From this many tokens in the mean pair. The first is the shape of recipes/short, and the last the published one.
_TIERS: dict[int, tuple[dict[str, Any], int, float]] = {  # the model, the tokens of a batch, the peak rate
    0: ({"preset": "small", "feed_forward": 256, "encoder_layers": 1, "bridge": {"layers": 1}}, 640, 0.005),
    2_000_000: ({"preset": "small"}, 2048, 0.004),
    10_000_000: ({"preset": "base"}, 4096, 0.002),
}


class CorpusSize(NamedTuple):
    languages: tuple[str, ...]
    rows: int
    tokens: int  # of one side, with each row's end token


def measure(source: Source) -> CorpusSize:
    """Counted in a small corpus, and estimated from the first rows and the file sizes of a large one."""
    sample = []
    with suppress(UserError):  # the user needs the config to mend it, by `encoding` or `columns`; `prepare` names it
        for row in islice(read_rows(source), _SAMPLED_ROWS):
            sample.append(row)
    total, scale = sum(letters(text) for row in sample for text in row.texts), 1.0
    if len(sample) == _SAMPLED_ROWS and total:
        endings = (content_name(file).rpartition(".")[2] for file in source.files)
        dense = (source.format == "parquet" or ending in DECOMPRESSORS for ending in endings)
        sizes = map(archives.size, source.files)
        estimate = sum(size * _LETTERS_PER_BYTE[each] for size, each in zip(sizes, dense, strict=True))
        scale = max(1, estimate * (_TMX_TEXT_SHARE if source.format == "tmx" else 1) / total)
    tokens = total / len(source.languages) / _LETTERS_PER_TOKEN + len(sample)
    return CorpusSize(source.languages, round(scale * len(sample)), round(scale * tokens))


class Sizing:
    """The settings for training on these corpora with the default tasks: each pair with the hub, and denoising."""

    def __init__(self, corpora: Sequence[CorpusSize]) -> None:
        self.coverage = choose_coverage(schema.Tasks(), [corpus.languages for corpus in corpora])
        rows, tokens = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        for corpus in corpora:
            for task in (*permutations(corpus.languages, 2), *((code, code) for code in corpus.languages)):
                rows[task] += max(1, corpus.rows)
                tokens[task] += max(1, corpus.tokens)
        tasks = [*self.coverage.directions, *((code, code) for code in self.coverage.denoised)]
        self._rows = {task: rows[task] for task in tasks}
        self._tokens = {pair: tokens[pair] for pair in self.coverage.directions}
        self.mean_tokens = round(fmean(self._tokens.values()))

    def settings(self) -> dict[str, dict[str, Any]]:
        """The config's sections. A vocabulary grows with the square root of its text, so that pieces stay frequent."""
        model, batch_tokens, rate = _TIERS[max(least for least in _TIERS if self.mean_tokens >= least)]
        temperature = self._temperature(batch_tokens)
        fewest, most = self._step_range(temperature, batch_tokens)
        wanted = min(_EPOCHS * self.mean_tokens / batch_tokens, _MAX_STEPS, most)
        steps = int(round(max(wanted, fewest, _MIN_STEPS), -2))
        return {
            "vocab": {"size": int(min(max(round(4 * math.sqrt(self.mean_tokens), -3), 1000), 32_000))},
            **({"tasks": {"temperature": temperature}} if temperature else {}),
            "model": model | {"tie_output": True},
            "train": {
                "steps": steps,
                "batch_tokens": batch_tokens,
                "learning_rate": rate,
                "warmup_steps": min(steps // 20, 2000),
                "schedule": "linear",
                "checkpoint_every": min(steps // 5, 1000),
            },
        }

    def _temperature(self, batch_tokens: int) -> float | None:
        """The highest that keeps all epochs in range, since it gives the small corpora the most batches."""
        ranges: Mapping[float | None, tuple[float, float]] = {
            temperature: self._step_range(temperature, batch_tokens) for temperature in _TEMPERATURES
        }
        for least_steps in (_MIN_STEPS, 0):  # with very little text, even the shortest run has too many epochs
            for temperature, (fewest, most) in ranges.items():
                if max(fewest, least_steps) <= most:
                    return temperature
        return min(ranges, key=lambda temperature: ranges[temperature][0] / ranges[temperature][1])

    def _step_range(self, temperature: float | None, batch_tokens: int) -> tuple[float, float]:
        """The fewest steps that give every direction enough epochs, and the most that give none too many."""
        weights = {task: rows ** (1 / temperature) if temperature else 1 for task, rows in self._rows.items()}
        tokens_per_weight = batch_tokens / fmean(weights.values())  # a step has as many batches as there are tasks
        epoch_steps = [tokens / (weights[pair] * tokens_per_weight) for pair, tokens in self._tokens.items()]
        return _MIN_EPOCHS * max(epoch_steps), _MAX_EPOCHS * min(epoch_steps)
