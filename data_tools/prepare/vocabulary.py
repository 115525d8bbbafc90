"""Trains the SentencePiece model of a language or a group on a bounded, seeded sample of its kept sentences."""

import io
from collections import Counter

import numpy as np
import sentencepiece
from sentencepiece import sentencepiece_model_pb2 as proto

from data_tools.prepare.cleaning import Verdict
from data_tools.prepare.parts import text_column
from data_tools.prepare.store import Result, Store
from data_tools.prepare.vocabulary_extension import add_pieces
from m2scale import storage
from m2scale.config import schema
from m2scale.data.order import hash64
from m2scale.data.vocabulary import SPECIAL_TOKENS, Vocabulary, normalize
from m2scale.data.word_list import without_unfiltered_list, word_list_field, words_in
from m2scale.errors import UserError

_FIXED_PIECES = SPECIAL_TOKENS + 256 + 2  # with the bytes, <unk> and the word mark
_MAX_SENTENCE_CHARACTERS = 1000  # of a longer one, the sample takes the start

Text = tuple[str, str, str, list[str]]  # a part, a language, its measures there, and the verdicts of its pairs


def min_sentences(texts: list[Text]) -> int:
    """The sentences that a piece or a word must occur in. What only one or two rows of a corpus hold may be private."""
    return 2 * len({language for _, language, _, _ in texts}) + 1


def train_vocabulary(store: Store, texts: list[Text], settings: schema.Vocab, min_sentences: int) -> Result:
    model, sample = io.BytesIO(), sample_of(store, texts, settings)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_without_rare_characters(sample, settings.size)),
        model_writer=model,
        model_type=settings.kind,
        vocab_size=settings.size - SPECIAL_TOKENS,
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=0.9999,
        normalization_rule_name="identity",  # text is NFC already; the default, NFKC, rewrites Chinese and Thai
        bos_id=-1,
        eos_id=-1,
        num_threads=1,  # the result depends on the thread count
        minloglevel=2,
    )
    pieces = _without_rare_pieces(model.getvalue(), sample, min_sentences)
    return _stored(store, pieces + word_list_field(sample, settings.words, min_sentences))


def extend_vocabulary(
    store: Store, file: str, texts: list[Text], settings: schema.Vocab, pieces: int, min_sentences: int
) -> Result:
    model, sample = store.get(file), sample_of(store, texts, settings)
    words = word_list_field(sample, settings.words, min_sentences, words_in(without_unfiltered_list(model)))
    return _stored(store, add_pieces(model, sample, pieces) + words)


def import_vocabulary(store: Store, location: str, stamp: str | None) -> Result:
    """Store a user's SentencePiece model. `stamp` is not read: it only makes a changed file a new job."""
    try:
        return _stored(store, storage.read_bytes(location))
    except (OSError, ValueError) as error:
        raise UserError(f"vocab.models: {location} is not a SentencePiece model that can be read: {error}") from None


def _stored(store: Store, model: bytes) -> Result:
    vocabulary = Vocabulary(model)
    return {"files": [store.put("vocab", ".model", model)], "digest": storage.digest(model), "size": len(vocabulary)}


def sample_of(store: Store, texts: list[Text], settings: schema.Vocab) -> list[str]:
    """The distinct sentences with the smallest seeded hashes. That does not depend on how the text is cut up."""
    keys, places = np.empty(0, np.uint64), np.empty((0, 2), np.int64)
    for number, (_, _, measures, verdicts) in enumerate(texts):
        kept = np.any([store.table(file)["verdict"].to_numpy() == Verdict.kept for file in verdicts], axis=0)
        new_keys = hash64(store.table(measures)["hash"].to_numpy() + np.uint64(settings.seed))
        rows = np.flatnonzero(kept & (new_keys < keys[-1]) if len(keys) == settings.sample else kept)
        keys, first = np.unique(np.concatenate([keys, new_keys[rows]]), return_index=True)
        places = np.concatenate([places, np.column_stack([np.full(len(rows), number), rows])])[first[: settings.sample]]
        keys = keys[: settings.sample]
    sample = []
    for number, (part, language, _, _) in enumerate(texts):
        chosen = store.table(part)[text_column(language)].take(places[places[:, 0] == number, 1])
        sample += [normalize(text[:_MAX_SENTENCE_CHARACTERS]) for text in chosen.to_pylist()]
    return sorted(sample)


def _without_rare_characters(sample: list[str], size: int) -> list[str]:
    """The sample without the characters that would overfill the vocabulary. Those are then spelt in bytes."""
    room = (size - _FIXED_PIECES) * 9 // 10
    if len(set("".join(sample))) <= room:
        return sample
    blanks = {ord(character): " " for character, _ in Counter("".join(sample)).most_common()[room:]}
    return [text.translate(blanks) for text in sample]


def _without_rare_pieces(model: bytes, sample: list[str], min_sentences: int) -> bytes:
    """Drop the pieces that occur in too few sentences, such as a name seen once.

    A piece that contains a rare one is rare too, so every piece that stays can still be reached by merging.
    """
    parsed, text = proto.ModelProto.FromString(model), "".join(f" {line}\n" for line in sample).encode()

    def is_common(piece: str) -> bool:
        spelling, start = piece.replace("▁", " ").encode(), 0
        for _ in range(min_sentences):
            if (found := text.find(spelling, start)) < 0:
                return False
            start = text.index(b"\n", found)
        return True

    kept = [p for p in parsed.pieces if p.type != p.NORMAL or len(p.piece) == 1 or is_common(p.piece)]
    del parsed.pieces[:]
    parsed.pieces.extend(kept)
    return parsed.SerializeToString()
