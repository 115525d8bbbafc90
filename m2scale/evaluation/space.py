"""How well the languages share one space, from the mean-pooled memories of parallel sentences."""

import io
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
import torch

from m2scale.data.sentences import Sentences
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction

MAX_SENTENCES = 5000  # retrieval compares every sentence with every other
_BATCH_SENTENCES, _PLOTTED_SENTENCES = 128, 150


@torch.inference_mode()
def sentence_vectors(model: LoadedModel, language: str, lines: list[str]) -> np.ndarray:
    """Each line's mean-pooled encoding, normalised to unit length: [lines, width]."""
    vocabulary, limit, vectors = model.vocabulary(language), model.folder.index.max_tokens, []
    for first in range(0, len(lines), _BATCH_SENTENCES):
        text = Sentences.of([vocabulary.encode(line)[:limit] for line in lines[first : first + _BATCH_SENTENCES]])
        (memory,) = model.network(language).encode([language], [text])
        vectors.append(np.add.reduceat(memory.real_states().float().cpu().numpy(), memory.layout.starts))
    sums = np.concatenate(vectors)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def compare_spaces(vectors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Cosine and retrieval accuracy for each pair of languages. The unrelated cosine reveals a collapsed space."""
    pairs = {}
    for first, second in combinations(vectors, 2):
        cosines = vectors[first] @ vectors[second].T
        count = len(cosines)
        pairs[str(Direction(first, second))] = {
            "cosine": float(cosines.trace() / count),
            "unrelated_cosine": float((cosines.sum() - cosines.trace()) / max(1, count * (count - 1))),
            "retrieval": float(np.mean([cosines.argmax(axis) == np.arange(count) for axis in (0, 1)])),
        }
    names = ("cosine", "unrelated_cosine", "retrieval")
    return {name: fmean(pair[name] for pair in pairs.values()) for name in names} | {"pairs": pairs}


def plot_space(vectors: dict[str, np.ndarray]) -> bytes:
    """A PNG of one t-SNE map, coloured by language and by sentence."""
    from matplotlib.figure import Figure  # both are slow to import
    from sklearn.manifold import TSNE

    shown = np.stack([each[:_PLOTTED_SENTENCES] for each in vectors.values()])
    flat = shown.reshape(-1, shown.shape[2])
    points = TSNE(perplexity=min(30, len(flat) - 1), random_state=0).fit_transform(flat).reshape(len(shown), -1, 2)
    figure = Figure(figsize=(10, 5), layout="constrained")
    by_language, by_sentence = figure.subplots(1, 2)
    for language, xy in zip(vectors, points, strict=True):
        by_language.scatter(*xy.T, s=12, alpha=0.7, label=language)
        by_sentence.scatter(*xy.T, s=12, c=np.arange(len(xy)) % 20, cmap="tab20")
    by_language.legend()
    by_language.set(title="By language", xticks=[], yticks=[])
    by_sentence.set(title="By sentence", xticks=[], yticks=[])
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return image.getvalue()
