"""Trains the SentencePiece model of a language or a group on a bounded, seeded sample of its kept sentences."""

import io
from collections import Counter

import numpy as np
import sentencepiece

from data_tools.prepare.cleaning import Verdict
from data_tools.prepare.more_pieces import with_more_pieces
from data_tools.prepare.parts import text_column
from data_tools.prepare.store import Result, Store
from m2scale import storage
from m2scale.config import schema
from m2scale.data.order import scramble
from m2scale.data.vocabulary import SPECIAL_TOKENS, Vocabulary, normalize
from m2scale.data.word_list import word_list_field
from m2scale.errors import UserError

_FIXED_PIECES = SPECIAL_TOKENS + 256 + 2  # with the bytes, <unk> and the word mark
_MAX_SENTENCE_CHARACTERS = 1000  # of a longer one, the sample takes the start

Text = tuple[str, str, str, list[str]]  # a part, a language, its measures there, and the verdicts of its pairs


def train_vocabulary(store: Store, texts: list[Text], settings: schema.Vocab) -> Result:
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
    return _stored(store, model.getvalue() + word_list_field(sample, settings.words))


def extend_vocabulary(store: Store, file: str, texts: list[Text], settings: schema.Vocab, pieces: int) -> Result:
    return _stored(store, with_more_pieces(store.get(file), sample_of(store, texts, settings), pieces, settings.words))


def import_vocabulary(store: Store, location: str, stamp: str | None) -> Result:
    """`stamp` is not read: as an argument, it makes a changed file a new job."""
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
        new_keys = scramble(store.table(measures)["hash"].to_numpy() + np.uint64(settings.seed))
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
    """SentencePiece fails if the characters alone overfill the vocabulary. Those left out are spelt in bytes."""
    room = (size - _FIXED_PIECES) * 9 // 10
    if len(set("".join(sample))) <= room:
        return sample
    blanks = {ord(character): " " for character, _ in Counter("".join(sample)).most_common()[room:]}
    return [text.translate(blanks) for text in sample]
