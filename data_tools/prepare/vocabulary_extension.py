"""Adds the pieces that a domain's text needs to a vocabulary. Every old piece keeps its number."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise

from sentencepiece import sentencepiece_model_pb2 as proto

from m2scale.data.vocabulary import Vocabulary

_MIN_COUNT = 8  # a rarer piece would not be learnt
_LONGEST_PIECE = 16

Pair = tuple[str, str]


def add_pieces(model: bytes, lines: list[str], count: int) -> bytes:
    """Add up to `count` pieces: first the characters that are spelt in bytes, and then BPE merges."""
    parsed = proto.ModelProto.FromString(model)
    parsed.DiscardUnknownFields()
    scores = {piece.piece: piece.score for piece in parsed.pieces}
    lowest, is_bpe = min(scores.values()), parsed.trainer_spec.model_type == proto.TrainerSpec.BPE

    def add(piece: str, score: float) -> None:
        scores[piece] = lowest - len(scores) if is_bpe else score  # BPE merges in the order of the scores
        parsed.pieces.add(piece=piece, score=scores[piece])

    limit = len(scores) + count
    used = [character for character, n in Counter("".join(lines).replace(" ", "")).most_common() if n >= _MIN_COUNT]
    for character in [each for each in used if each not in scores and each.isprintable()][:count]:
        add(character, lowest)
    merges = (pair for pair in _merges(Vocabulary(parsed.SerializeToString()), lines) if "".join(pair) not in scores)
    for first, second in islice(merges, limit - len(scores)):
        add(first + second, scores[first] + scores[second] + 1)
    return parsed.SerializeToString()


def _merges(vocabulary: Vocabulary, lines: list[str]) -> Iterator[Pair]:
    """Yield BPE merges: each time, the commonest adjacent pair of alphabetic pieces within a word."""
    counts = Counter(word for line in lines for word in dict.fromkeys(line.split()))  # by sentences
    words = {word: [vocabulary.spellings[token] for token in vocabulary.encode(word)] for word in counts}
    pairs, holders = Counter[Pair](), defaultdict[Pair, set[str]](set)

    def count(word: str, sign: int) -> None:
        for pair in pairwise(words[word]):
            if (joined := "".join(pair)).removeprefix("▁").isalpha() and len(joined) <= _LONGEST_PIECE:
                pairs[pair] += sign * counts[word]
                holders[pair].add(word)

    for word in words:
        count(word, 1)
    while pairs and pairs[best := max(pairs, key=pairs.__getitem__)] >= _MIN_COUNT:
        yield best
        for word in sorted(holders.pop(best)):
            count(word, -1)
            words[word] = list(_merged(words[word], best))
            count(word, 1)


def _merged(pieces: list[str], pair: Pair) -> Iterator[str]:
    place = 0
    while place < len(pieces):
        taken = 2 if tuple(pieces[place : place + 2]) == pair else 1
        yield "".join(pieces[place : place + taken])
        place += taken
