"""Drops the pairs whose sides a multilingual sentence encoder finds unrelated."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from data_tools.corpora.listing import ListedSource
from data_tools.prepare.cleaning import Verdict, count_verdicts
from data_tools.prepare.parts import text_column
from data_tools.prepare.progress import Part
from data_tools.prepare.sentence_encoder import SentenceEncoder
from data_tools.prepare.store import Result, Runner, Store
from m2scale.data.views import languages_of
from m2scale.data.vocabulary import normalize

log = logging.getLogger(__name__)

CHUNK_ROWS = 5000  # the most that a killed worker loses
_SUSPICIOUS_SHARE = 0.25


class SimilarityFilter:
    """All rows are scored, so that a new threshold, or a change to another rule, embeds nothing again."""

    def __init__(self, encoder: SentenceEncoder, threshold: float, store: Store, training: list[Part]) -> None:
        self._encoder, self._threshold, self._store = encoder, threshold, store
        languages = {code for part in training for view in part.text_pairs for code in languages_of(view)}
        self._unknown = {code for code in languages if not encoder.knows(code)}
        known = ((p, [v for v in p.text_pairs if self._unknown.isdisjoint(languages_of(v))]) for p in training)
        self._work = [(part, views) for part, views in known if views]
        self._counts: dict[tuple[ListedSource, str], Counter[str]] = defaultdict(Counter)

    def run(self, runner: Runner, encoder_runner: Runner) -> None:
        """Replace the parts' verdicts."""
        sizes = self._store.run(runner, count_rows, [(part.text,) for part, _ in self._work])
        chunks = [
            [(part.text, start, CHUNK_ROWS, views, self._encoder) for start in range(0, size["rows"], CHUNK_ROWS)]
            for (part, views), size in zip(self._work, sizes, strict=True)
        ]
        log.info("Comparing the meanings of %s rows.", f"{sum(size['rows'] for size in sizes):,}")
        scored = iter(self._store.run(encoder_runner, score_similarity, [call for calls in chunks for call in calls]))
        scores = [[next(scored)["files"][0] for _ in calls] for calls in chunks]
        pairs = [(part, view, files) for (part, views), files in zip(self._work, scores, strict=True) for view in views]
        calls = [(part.verdicts[view], files, view, self._threshold) for part, view, files in pairs]
        for (part, view, _), result in zip(pairs, self._store.run(runner, drop_unrelated, calls), strict=True):
            part.verdicts[view] = result["files"][0]
            self._counts[part.listed, view].update(result["verdicts"])

    def verdicts(self) -> dict[str, Counter[str]]:
        """The number of rows with each verdict, for each pair that was filtered."""
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for (_, view), counts in self._counts.items():
            totals[view].update(counts)
        return totals

    def warnings(self) -> Iterator[str]:
        if self._unknown:
            yield (
                f"The model card of {self._encoder.name} does not list {', '.join(sorted(self._unknown))}, so "
                "data.clean.min_similarity keeps all those pairs. To filter them too, change data.clean.encoder."
            )
        for (listed, view), counts in self._counts.items():
            dropped = counts[Verdict.unrelated.name]
            if dropped > _SUSPICIOUS_SHARE * (rows := dropped + counts[Verdict.kept.name]):
                yield (
                    f"data.train.{listed.corpus}: data.clean.min_similarity drops {dropped:,} of {rows:,} "
                    f"{view.replace(':', '-')} pairs. If those in dropped.jsonl are good translations, the encoder "
                    "is weak in that language or script. Then lower the threshold, or change data.clean.encoder."
                )


def count_rows(store: Store, part: str) -> Result:
    return {"files": [], "rows": len(store.table(part))}


def score_similarity(
    store: Store, part: str, start: int, rows: int, views: list[str], encoder: SentenceEncoder
) -> Result:
    """Write the cosine of each of these pairs of languages, for some rows of a part."""
    table, languages = store.table(part).slice(start, rows), sorted({c for v in views for c in languages_of(v)})
    texts = [normalize(text) for code in languages for text in table[text_column(code)].to_pylist()]
    vectors = dict(zip(languages, np.split(encoder.embed(texts), len(languages)), strict=True))
    cosines = {view: np.einsum("ij,ij->i", *(vectors[code] for code in languages_of(view))) for view in views}
    return {"files": [store.put_table("similarities", cosines)]}


def drop_unrelated(store: Store, verdicts: str, scores: list[str], view: str, threshold: float) -> Result:
    verdict = store.table(verdicts)["verdict"].to_numpy().copy()
    cosines = np.concatenate([store.table(file)[view].to_numpy() for file in scores])
    verdict[(verdict == Verdict.kept) & (cosines < threshold)] = Verdict.unrelated
    return {"files": [store.put_table("verdicts", {"verdict": verdict})], "verdicts": count_verdicts(verdict)}
