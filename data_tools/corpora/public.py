"""Expands a config's entry that names a public corpus into its pairs. Nothing is downloaded until one is read."""

from collections.abc import Callable
from itertools import combinations

from data_tools.corpora.opus import opus_source
from data_tools.corpora.sacrebleu_sets import sacrebleu_sources
from data_tools.corpora.sources import Source
from m2scale.config import schema
from m2scale.errors import UserError


def public_sources(corpus: schema.Corpus, split: str, store: str, trained: Callable[[], list[str]]) -> list[Source]:
    """`store` is the folder of prepared data. `trained` gives the languages for a test set that names none."""
    named = corpus.languages or ["en", "{lang}"]
    groups = [[code.replace("{lang}", language) for code in named] for language in corpus.each or ()]
    groups = groups or ([corpus.languages] if corpus.languages else [])
    if twice := next((code for group in groups for code in group if group.count(code) > 1), None):
        raise UserError(f"'for' has {twice}, with which the others are paired. Take it out of 'for'.")
    if corpus.opus:
        return _opus_sources(corpus, corpus.opus, groups, store)
    if not groups and split == "train":
        raise UserError("to train on a set of sacreBLEU's, name its 'languages'.")
    assert corpus.sacrebleu is not None
    sources = (
        sacrebleu_sources(corpus.sacrebleu, group, bool(groups), corpus.lines, split == "test")
        for group in groups or [trained()]
    )
    return list(dict.fromkeys(source for found in sources for source in found))


def _opus_sources(corpus: schema.Corpus, name: str, groups: list[list[str]], store: str) -> list[Source]:
    own = dict(zip(corpus.languages or (), map(str, corpus.columns or ()), strict=False))
    by_url: dict[str, Source] = {}
    for pair in dict.fromkeys(pair for group in groups for pair in combinations(group, 2)):
        source = opus_source(name, corpus.version, pair, [own[code] for code in pair if own], corpus.lines, store)
        if (other := by_url.setdefault(source.entry.url, source)) is not source:
            raise UserError(f"{'-'.join(other.languages)} and {'-'.join(pair)} would both be OPUS's {source.entry}.")
    return list(by_url.values())
