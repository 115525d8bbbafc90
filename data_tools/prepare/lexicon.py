"""Induces a lexicon from two languages' monolingual text.

Word vectors are rotated onto each other, starting from the words that both spell alike (Artetxe et al. 2017). With
little text that is weak, so the result is then deciphered: EM makes one language's pairs of neighbours explain the
other's (Ravi and Knight 2011).
"""

import json
from collections import Counter
from typing import NamedTuple

import numpy as np

from data_tools.prepare.store import Result, Store
from data_tools.prepare.vocabulary import Text, sample_of
from m2scale.config import schema
from m2scale.data.lexicon import WORD
from m2scale.errors import UserError

WORDS = 2000  # the commonest of each language. The work grows with the cube of this.
_DIMENSIONS, _CSLS_K, _ROTATIONS, _EM_STEPS = 100, 10, 10, 20
_START = ""  # stands before each sentence


class Words(NamedTuple):
    spellings: list[str]  # each word's commonest casing
    counts: np.ndarray
    followers: np.ndarray  # [distance - 1, word, later word]: counts

    @classmethod
    def of(cls, lines: list[str]) -> "Words":
        rows = [[_START, *WORD.findall(line)] for line in lines]
        counts = Counter(word.lower() for row in rows for word in row).most_common(WORDS)
        ranks = {word: rank for rank, (word, _) in enumerate(counts)}
        usual = {word.lower(): word for word, _ in reversed(Counter(w for row in rows for w in row[2:]).most_common())}
        ids = np.array([ranks.get(word.lower(), -1) for row in rows for word in row])
        owners, size = np.repeat(np.arange(len(rows)), list(map(len, rows))), len(ranks)
        followers = np.zeros((3, size, size), np.float32)
        for distance in range(1, 9):  # all from 3 on are counted together
            first, second = ids[:-distance], ids[distance:]
            near = (owners[:-distance] == owners[distance:]) & (first >= 0) & (second >= 0)
            np.add.at(followers[min(distance, 3) - 1], (first[near], second[near]), distance**-0.5)
        return cls([usual.get(word, word) for word in ranks], np.array([n for _, n in counts], np.float32), followers)

    def vectors(self) -> np.ndarray:
        from sklearn.utils.extmath import randomized_svd

        near, anywhere = self.followers[:2].sum(0), self.followers.sum(0)
        profiles = np.hstack([_association(each) for each in (near, near.T, anywhere + anywhere.T)])
        left, values, _ = randomized_svd(_unit(profiles), _DIMENSIONS, random_state=0)
        vectors = _unit(left * values**0.5)
        return _unit(vectors - vectors.mean(0))


def induce_lexicon(store: Store, hub_texts: list[Text], other_texts: list[Text]) -> Result:
    hub, other = (Words.of(sample_of(store, texts, schema.Vocab())) for texts in (hub_texts, other_texts))
    codes = hub_texts[0][1], other_texts[0][1]
    if min(len(hub.spellings), len(other.spellings)) <= _CSLS_K:
        raise UserError(f"{' or '.join(codes)} has too few words to induce a lexicon from. Add monolingual text.")
    lexicons = dict(zip(codes, both_ways(hub, other), strict=True))
    return {"files": [store.put("lexicons", ".json", json.dumps(lexicons).encode())]}


def both_ways(hub: Words, other: Words) -> list[dict[str, str]]:
    similarity = _spelling_similarity(other, hub)
    scores = _deciphered(other, hub, _rotated(other, hub, similarity), similarity)
    return [
        {word.lower(): to.spellings[best] for word, best in zip(source.spellings, each.argmax(1), strict=True) if word}
        for source, to, each in ((hub, other, scores.T), (other, hub, scores))
    ]


def _spelling_similarity(ours: Words, theirs: Words) -> np.ndarray:
    """[our words, their words]: the cosine of their character n-grams, from 0 to 1."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(2, 3), strip_accents="unicode", dtype=np.float32)
    grams = vectorizer.fit_transform([f"<{word}>" for word in ours.spellings + theirs.spellings])
    cosines = (grams[: len(ours.spellings)] @ grams[len(ours.spellings) :].T).toarray()
    return cosines * (cosines > 0.3)


def _rotated(ours: Words, theirs: Words, similarity: np.ndarray) -> np.ndarray:
    """Similarities [our words, their words], after alternating a Procrustes rotation with matching."""
    first, second = ours.vectors(), theirs.vectors()
    rarities = [np.log(each.counts / each.counts.sum()) for each in (ours, theirs)]
    prior = 0.3 * similarity - 0.05 * np.abs(rarities[0][:, None] - rarities[1])
    rows, columns = np.nonzero(similarity > 0.999)
    for _ in range(_ROTATIONS):
        left, _, right = np.linalg.svd(first[rows].T @ second[columns], full_matrices=False)
        cosines = first @ left @ right @ second.T
        # CSLS: a word that is near to many counts for less.
        hubness = [np.partition(each, -_CSLS_K, 1)[:, -_CSLS_K:].mean(1) for each in (cosines, cosines.T)]
        scores = 2 * cosines - hubness[0][:, None] - hubness[1] + prior
        best = scores.argmax(1)
        mutual = np.flatnonzero(scores.argmax(0)[best] == np.arange(len(best)))
        rows = mutual[np.argsort(-scores[mutual, best[mutual]])][: WORDS // 3]
        columns = best[rows]
    return scores


def _deciphered(ours: Words, theirs: Words, scores: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """How often each of our words is expected to stand for each of theirs."""
    from scipy.sparse import csr_array

    seen, known = (each.followers[0] + each.followers[1] / 2 for each in (ours, theirs))
    known = (known + 0.05 * theirs.followers[0].T) / known.sum()
    known += 0.02 * np.outer(known.sum(1), known.sum(0))
    rows, columns = seen.nonzero()
    counts = np.exp(6 * (scores - scores.max(1, keepdims=True))) * ours.counts[:, None]
    for _ in range(_EM_STEPS):
        channel = counts / counts.sum(0)  # the chance of our word, given theirs
        before, after = channel @ known.T, channel @ known
        expected = (channel @ before.T)[rows, columns]
        ratios = csr_array((seen[rows, columns] / expected, (rows, columns)), seen.shape)
        counts = channel * (ratios @ before + ratios.T @ after) + 2 * similarity**2 + 1e-4
    return counts


def _association(counts: np.ndarray) -> np.ndarray:
    """Like positive pointwise mutual information, but smooth at zero."""
    usual = counts.sum(0) ** 0.75 + 1e-9
    return np.log1p(counts / (counts.sum(1, keepdims=True) + 1e-9) / (usual / usual.sum()) / 2)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
