"""A first vocabulary, model and number of steps for some corpora."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import Any

from data_tools.corpora import archives
from data_tools.corpora.lines import DECOMPRESSORS, content_name
from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from m2scale.errors import UserError
from m2scale.languages.length import letters

_SAMPLED_ROWS = 20_000
_LETTERS_PER_TOKEN = 4
_LETTERS_PER_BYTE = {False: 0.9, True: 2.5}  # by whether the file is compressed
_TMX_TEXT_SHARE = 0.5
_PASSES = 12
_MIN_STEPS, _MAX_STEPS = 1000, 100_000

# From this many tokens in the median pair. The first is the shape of recipes/short, and the last the published one.
_TIERS: dict[int, tuple[dict[str, Any], int, float]] = {  # the model, the tokens of a batch, the peak rate
    0: ({"preset": "small", "feed_forward": 256, "encoder_layers": 1, "bridge": {"layers": 1}}, 640, 0.005),
    2_000_000: ({"preset": "small"}, 2048, 0.004),
    10_000_000: ({"preset": "base"}, 4096, 0.002),
}


def tokens_per_pair(sources: Iterable[Source]) -> int:
    """About how many tokens one side of the median pair of languages has."""
    tokens = Counter[frozenset[str]]()
    for source in sources:
        if len(source.languages) > 1:
            tokens[frozenset(source.languages)] += _letters_per_side(source) // _LETTERS_PER_TOKEN
    return int(median(tokens.values()))


def _letters_per_side(source: Source) -> int:
    """Counted in a small corpus, and estimated from the size of a large one."""
    rows = []
    with suppress(UserError):  # the user needs the config to mend it, by `encoding` or `columns`; `prepare` names it
        for row in islice(read_rows(source), _SAMPLED_ROWS):
            rows.append(row)
    total = sum(letters(text) for row in rows for text in row.texts)
    if len(rows) == _SAMPLED_ROWS:
        endings = (content_name(file).rpartition(".")[2] for file in source.files)
        dense = (source.format == "parquet" or ending in DECOMPRESSORS for ending in endings)
        sizes = map(archives.size, source.files)
        estimate = sum(size * _LETTERS_PER_BYTE[each] for size, each in zip(sizes, dense, strict=True))
        total = max(total, int(estimate * (_TMX_TEXT_SHARE if source.format == "tmx" else 1)))
    return total // len(source.languages)


def sizes_for(tokens: int) -> dict[str, dict[str, Any]]:
    """The config's sections. A vocabulary grows with the square root of its text, so that pieces stay frequent."""
    model, batch_tokens, rate = _TIERS[max(least for least in _TIERS if tokens >= least)]
    steps = min(max(round(_PASSES * tokens / batch_tokens, -2), _MIN_STEPS), _MAX_STEPS)
    return {
        "vocab": {"size": int(min(max(round(4 * math.sqrt(tokens), -3), 1000), 32_000))},
        "model": model | {"tie_output": True},
        "train": {
            "steps": int(steps),
            "batch_tokens": batch_tokens,
            "learning_rate": rate,
            "warmup_steps": int(min(steps * 0.05, 2000)),
            "schedule": "linear",
            "checkpoint_every": int(min(steps // 5, 1000)),
        },
    }
