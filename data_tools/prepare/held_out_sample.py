"""Holds training rows out for validation, as data.hold_out asks."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from data_tools.corpora.listing import ListedSource
from data_tools.corpora.validation_sample import held_out_rows
from data_tools.prepare.cleaning import Verdict
from data_tools.prepare.progress import Part
from data_tools.prepare.store import Result, Run, Store
from m2scale.config.pack import PICTURE
from m2scale.data.order import hash64
from m2scale.data.views import languages_of

_LARGEST_LOSS = 0.25  # of a view's rows, with those that share a sentence with the sample
_ROWS_WORTH_KEEPING = 100  # a smaller view may lose more, but never all


class HeldOutSample:
    """Up to `limit` kept rows of each of these pairs: those whose hub sentence has the smallest hash.

    So the sample does not depend on the seed or on the order of the rows, and all the pairs of a multi-way corpus give
    up the same rows.
    """

    def __init__(self, training: list[Part], views: Collection[str], limit: int, hubs: list[str], run: Run) -> None:
        self._run, self._by_view = run, defaultdict[str, list[Part]](list)
        for part in training:
            for view in part.views:
                self._by_view[view].append(part)

        def key_measures(part: Part) -> str:
            return part.measures[min(set(part.languages) - {PICTURE}, key=lambda code: (code not in hubs, code))]

        sampled = sorted(views) if limit else []
        calls = [([(key_measures(p), p.verdicts[view]) for p in self._by_view[view]], limit) for view in sampled]
        self._views, self._rows = set[str](), defaultdict[str, set[int]](set)  # rows by their part's text
        for view, result in zip(sampled, run(choose_rows, calls), strict=True):
            for part, rows in zip(self._by_view[view], result["rows"], strict=True):
                self._rows[part.text].update(rows)
                self._views.update([view] if rows else [])
        self._training = training

    def parts(self, corpus: int) -> list[Part]:
        """The sample as validation parts, one for each source that has rows in it. `corpus` is their number."""
        by_source = defaultdict(list)
        for part in self._training:
            if self._rows[part.text] and self._views & set(part.views):
                by_source[part.listed].append(part)
        calls = [([(part.text, sorted(self._rows[part.text])) for part in parts],) for parts in by_source.values()]
        sample = []
        for (first, *_), result in zip(by_source.values(), self._run(copy_rows, calls), strict=True):
            views = [view for view in first.views if view in self._views]
            listed = ListedSource("valid", corpus, first.listed.source)
            sample.append(Part(listed, result["files"][0], views, first.languages))
        return sample

    def remove_from_training(self, sample: list[Part]) -> str | None:
        """Drop the rows of the measured `sample`, and those that share a sentence with one.

        If that would cost too much of the text, it changes nothing and returns a warning.
        """
        if not sample:
            return None
        calls = []
        for view, parts in self._by_view.items():
            sides = [[each.measures[code] for each in sample if code in each.measures] for code in languages_of(view)]
            calls.append(([(p.measures_of(view), p.verdicts[view], sorted(self._rows[p.text])) for p in parts], sides))
        results = dict(zip(self._by_view, self._run(drop_rows, calls), strict=True))
        for view, result in results.items():
            before, lost = result["before"], result["lost"]
            if lost == before > 0 or (lost > _LARGEST_LOSS * before and before >= _ROWS_WORTH_KEEPING):
                return (
                    f"No rows are held out for validation: sentences repeat so often that {view.replace(':', '-')} "
                    f"would lose {lost:,} of its {before:,} rows. Add data.valid."
                )
        for view, result in results.items():
            for part, file in zip(self._by_view[view], result["files"], strict=True):
                part.verdicts[view] = file
        return None


def choose_rows(store: Store, parts: list[tuple[str, str]], limit: int) -> Result:
    """The rows of each part that one pair holds out. A part is the measures that order its rows, and its verdicts."""
    total, keys, rows = 0, [], []
    for measures, verdicts in parts:
        kept = np.flatnonzero(store.table(verdicts)["verdict"].to_numpy() == Verdict.kept)
        hashes = hash64(store.table(measures)["hash"].to_numpy()[kept])
        smallest = np.argsort(hashes, kind="stable")[:limit]
        total += len(kept)
        keys.append(hashes[smallest])
        rows.append(kept[smallest])
    is_chosen = np.zeros(sum(map(len, keys)), bool)
    is_chosen[np.argsort(np.concatenate(keys), kind="stable")[: held_out_rows(total, limit)]] = True
    by_part = np.split(is_chosen, np.cumsum([len(each) for each in rows])[:-1])
    return {"files": [], "rows": [each[chosen].tolist() for each, chosen in zip(rows, by_part, strict=True)]}


def copy_rows(store: Store, parts: list[tuple[str, list[int]]]) -> Result:
    """One part of text, with these rows of some parts of one source."""
    table = pa.concat_tables(store.table(text).take(rows) for text, rows in parts)
    return {"files": [store.put_table("text", {name: table[name].combine_chunks() for name in table.column_names})]}


def drop_rows(store: Store, parts: list[tuple[list[str], str, list[int]]], sample: list[list[str]]) -> Result:
    """New verdicts for a view's parts, each given as its measures, its verdicts and its rows in the sample.

    `sample` has the measures of the held-out sentences: [side][file].
    """
    known = [[store.table(file)["hash"].to_numpy() for file in files] for files in sample]
    hashes = [np.concatenate([np.empty(0, np.uint64), *side]) for side in known]
    files, before, lost = [], 0, 0
    for measures, verdicts, rows in parts:
        verdict = store.table(verdicts)["verdict"].to_numpy().copy()
        kept, sides = verdict == Verdict.kept, (store.table(file)["hash"].to_numpy() for file in measures)
        shared = kept & np.any([np.isin(side, held) for side, held in zip(sides, hashes, strict=True)], axis=0)
        verdict[shared] = Verdict.overlap
        verdict[[row for row in rows if shared[row]]] = Verdict.held_out
        before, lost = before + int(kept.sum()), lost + int(shared.sum())
        files.append(store.put_table("verdicts", {"verdict": verdict}))
    return {"files": files, "before": before, "lost": lost}
