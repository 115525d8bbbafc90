"""A vocabulary as CTranslate2's users expect it: a SentencePiece file, and a name for each token."""

import tempfile
import unicodedata
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

import sentencepiece
from sentencepiece import sentencepiece_model_pb2 as proto

from m2scale.data.vocabulary import END, START, Vocabulary, normalize

_LAST_DECOMPOSABLE = 0x2FA1D


class SpecialNames(NamedTuple):
    """The source and the target must call these tokens the same."""

    start: str = "<s>"
    end: str = "</s>"
    unknown: str = "<unk>"

    @classmethod
    def unused_by(cls, *vocabularies: Vocabulary) -> "SpecialNames":
        """The usual names. One that text could yield, as HTML's <s> may, gets a space, which no piece has."""
        return cls(*(f"{name} token" if any(_can_yield(v, name) for v in vocabularies) else name for name in cls()))


def token_names(vocabulary: Vocabulary, special: SpecialNames, in_prompt: Collection[int]) -> list[str]:
    """The name of each token, in order. It is its piece, if text can spell that or the prompt has it."""
    names = _text_pieces(vocabulary) | {token: vocabulary.spellings[token] for token in in_prompt}
    names |= {START: special.start, END: special.end, vocabulary.unknown_id: special.unknown}
    return [names.get(token, f"<unused {token}>") for token in range(len(vocabulary))]


def sentencepiece_file(vocabulary: Vocabulary, silent: Collection[str] = ()) -> bytes:
    """The SentencePiece model with no word list, sample sentences or file names, and with `normalize` built in.

    It decodes the tokens named in `silent` to nothing, even those that are not among its pieces.
    """
    parsed = proto.ModelProto.FromString(vocabulary.model)
    parsed.DiscardUnknownFields()
    add_controls(parsed, silent)
    if "self_test_data" in parsed.DESCRIPTOR.fields_by_name:  # to SentencePiece 0.2.3 it is an unknown field
        parsed.ClearField("self_test_data")
    for field in ("input", "model_prefix"):
        parsed.trainer_spec.ClearField(field)
    parsed.normalizer_spec.ClearField("normalization_rule_tsv")
    if not parsed.normalizer_spec.precompiled_charsmap:
        parsed.normalizer_spec.name, parsed.normalizer_spec.precompiled_charsmap = "user_defined", _compiled_rules()
        parsed.normalizer_spec.remove_extra_whitespaces = True
    if not (decoding := parsed.denormalizer_spec).precompiled_charsmap:  # byte pieces could spell a line break
        decoding.name, decoding.precompiled_charsmap = "user_defined", _compiled_rules()
        decoding.add_dummy_prefix, decoding.escape_whitespaces, decoding.remove_extra_whitespaces = False, False, True
    return parsed.SerializeToString()


def add_controls(parsed: Any, names: Collection[str]) -> None:
    """Add the control symbols that a parsed model lacks. No text spells them, and they decode to nothing."""
    for name in sorted(set(names) - {each.piece for each in parsed.pieces}):
        parsed.pieces.add(piece=name, type=proto.ModelProto.SentencePiece.CONTROL)


def _can_yield(vocabulary: Vocabulary, name: str) -> bool:
    """SentencePiece gives a text's pieces, and each run of unknown characters as it is written."""
    pieces = set(_text_pieces(vocabulary).values())
    return name in pieces or (not vocabulary.has_byte_fallback and pieces.isdisjoint(name))


def _text_pieces(vocabulary: Vocabulary) -> dict[int, str]:
    special = {END, *vocabulary.banned_ids}
    return {token: piece for token, piece in enumerate(vocabulary.spellings) if token not in special}


@cache
def _compiled_rules() -> bytes:
    def in_hex(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as file:
        file.writelines(f"{in_hex(old)}\t{in_hex(new)}\n" for old, new in _normalization_rules().items())
        file.flush()
        sentencepiece.set_min_log_level(2)
        compiled = sentencepiece.SentencePieceNormalizer(rule_tsv=file.name).serialized_model_proto()
    return proto.ModelProto.FromString(compiled).normalizer_spec.precompiled_charsmap


def _normalization_rules() -> dict[str, str]:
    """`normalize` as replacements. They leave normal text alone, since every part of an NFC text is in NFC.

    A table cannot sort every run of combining marks, so it covers a character's full and partial decompositions.
    """
    rules = {"\ufeff": ""}
    for character in map(chr, range(1, _LAST_DECOMPOSABLE + 1)):
        if character.isspace() and character != " ":
            rules[character] = " "
        elif (parts := unicodedata.normalize("NFD", character)) != character:
            forms = {
                character,
                parts,
                *(normalize(parts[:n] + parts[n + 1 :]) + parts[n] for n in range(1, len(parts))),
            }
            rules |= {form: normalize(form) for form in forms if normalize(form) != form}
    return rules
