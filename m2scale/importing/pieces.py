"""Rebuilds a Hugging Face tokenizer as SentencePiece models, and says which embedding row each token takes.

The rows are reordered to fit the pieces, so the result is an ordinary vocabulary that needs no table of ids.
"""

import base64
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import regex
from sentencepiece import SentencePieceProcessor
from sentencepiece import sentencepiece_model_pb2 as proto

from m2scale.artifacts.pretrained import Pretrained
from m2scale.data.vocabulary import END, SPECIAL_TOKENS, normalize
from m2scale.errors import UserError, listing
from m2scale.languages.codes import script_of

NO_ROW = -1  # for a token that the original lacks

_Piece = proto.ModelProto.SentencePiece
_TEXT_TYPES = (_Piece.NORMAL, _Piece.USER_DEFINED, _Piece.BYTE)
_LAST_MERGE = -1e9  # BPE also merges into unused pieces, and then splits them again
_MIXED_SCRIPTS = {"Hans": "Hani", "Hant": "Hani", "Jpan": "Hani Hira Kana", "Kore": "Hang Hani"}
_IN_EVERY_LANGUAGE = ("Latn", "Zyyy", "Zinh")  # for names and addresses; digits and punctuation; accents


@dataclass(frozen=True)
class Pieces:
    source_model: bytes
    target_model: bytes  # only Marian's differs
    rows: list[int]  # for each of our tokens, transformers' id

    def tokens(self) -> dict[int, int]:
        """Our token for each of transformers' ids that is kept."""
        return {row: token for token, row in enumerate(self.rows) if row != NO_ROW}


class Segmenters:
    """A tokenizer's SentencePiece models, for the source and for the target, and its ids."""

    def __init__(self, model: Pretrained) -> None:
        self._tokenizer = tokenizer = model.tokenizer
        self._ids: dict[str, int] = tokenizer.get_vocab()
        special = {*tokenizer.all_special_ids, *model.language_tokens.values()}
        added = tokenizer.added_tokens_decoder
        if plain := [each.content for token, each in added.items() if not each.special and token not in special]:
            raise UserError(f"{model.location} has added tokens, which cannot be imported: {listing(plain, 3):.100}.")
        special |= added.keys()
        self.text_pieces = [
            p for p in sorted(self._ids, key=self._ids.__getitem__) if p and self._ids[p] not in special
        ]
        if getattr(tokenizer, "separate_vocabs", False):
            raise UserError(f"{model.location} has a vocabulary for each side. Only a joint one can be imported.")
        if hasattr(tokenizer, "spm_source"):
            self._models = [_parsed(tokenizer.spm_source), _parsed(tokenizer.spm_target)]
        elif hasattr(tokenizer, "sp_model"):
            self._models = [_parsed(tokenizer.sp_model)]
        else:
            self._models = [_rebuilt(model)]

    def used_by(self, lines: Iterable[str]) -> set[str]:
        """The pieces that keep the segmentation of these lines as it is, and every single character."""
        processors = [SentencePieceProcessor(model_proto=each.SerializeToString()) for each in self._models]
        used: set[str] = set()
        for line in map(normalize, lines):
            used.update(piece for processor in processors for piece in processor.encode(line, out_type=str))
        used |= {p.piece for each in self._models for p in each.pieces if p.type == _Piece.BYTE}
        return used | {piece for piece in self.text_pieces if len(piece) == 1}

    def in_scripts_of(self, languages: Iterable[str]) -> set[str]:
        """The pieces that are written in these languages' scripts, and every single character."""
        pattern = script_pattern(languages)
        return {piece for piece in self.text_pieces if len(piece) == 1 or pattern.fullmatch(piece)}

    def keep(self, pieces: Collection[str], special_ids: Iterable[int]) -> Pieces:
        """A vocabulary of those pieces and special tokens. The special ones become pieces that no text can spell."""
        tokenizer, kept = self._tokenizer, [piece for piece in self.text_pieces if piece in pieces]
        special = sorted(set(special_ids) - {tokenizer.eos_token_id, tokenizer.unk_token_id})
        steps = self._merge_steps(kept)
        rows = [NO_ROW] * SPECIAL_TOKENS + [tokenizer.unk_token_id, *special]
        rows += [self._ids.get(piece, NO_ROW) for piece in (*kept, *steps)]
        rows[END] = tokenizer.eos_token_id
        controls = tokenizer.convert_ids_to_tokens(special)
        models = [_with_pieces(each, controls, [*kept, *steps], self._ids) for each in self._models]
        return Pieces(models[0], models[-1], rows)

    def _merge_steps(self, kept: list[str]) -> list[str]:
        """The other pieces that BPE may pass through on its way to a kept one."""
        merged = [each for each in self._models if each.trainer_spec.model_type == proto.TrainerSpec.BPE]
        others = {p.piece for each in merged for p in each.pieces if p.type == _Piece.NORMAL} - set(kept)
        parts = (piece[start:end] for piece in kept for end in range(len(piece) + 1) for start in range(end - 1))
        return sorted(others.intersection(parts)) if others else []


def script_pattern(languages: Iterable[str]) -> regex.Pattern[str]:
    """Matches text in these languages' scripts. If one of those is unknown, it matches any text."""
    scripts = [_MIXED_SCRIPTS.get(script := script_of(code) or "", script) for code in languages]
    names = [*_IN_EVERY_LANGUAGE, *(name for script in scripts for name in script.split(" "))]
    try:
        return regex.compile("[" + "".join(rf"\p{{Script={name}}}" for name in dict.fromkeys(names)) + "]+")
    except regex.error:
        return regex.compile(".+", regex.DOTALL)


def _parsed(processor: Any) -> Any:
    return proto.ModelProto.FromString(processor.serialized_model_proto())


def _rebuilt(model: Pretrained) -> Any:
    """From the description that the tokenizers library keeps, since a saved model often has no other."""
    backend = getattr(model.tokenizer, "backend_tokenizer", None)
    description: Any = json.loads(backend.to_str()) if backend else {"model": {"type": None}}
    segmenter, result = description["model"], proto.ModelProto()
    if segmenter["type"] == "Unigram":
        result.trainer_spec.model_type, scores = proto.TrainerSpec.UNIGRAM, dict(segmenter["vocab"])
    elif segmenter["type"] == "BPE":
        merges = ["".join(pair) for pair in segmenter["merges"]]
        result.trainer_spec.model_type = proto.TrainerSpec.BPE
        scores = {piece: -len(merges) for piece in segmenter["vocab"] if len(piece) == 1}
        scores |= {piece: -rank for rank, piece in reversed(list(enumerate(merges)))}
    else:
        raise UserError(f"The {type(model.tokenizer).__name__} of {model.location} cannot be imported.")
    scores.pop(model.tokenizer.unk_token, None)
    result.pieces.add(piece=model.tokenizer.unk_token, type=_Piece.UNKNOWN)
    for piece, score in scores.items():
        result.pieces.add(piece=piece, score=score)
    normalizer = description["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("type") == "Precompiled":
            result.normalizer_spec.precompiled_charsmap = base64.b64decode(step["precompiled_charsmap"])
    return result


def _with_pieces(original: Any, controls: list[str], pieces: list[str], ids: Mapping[str, int]) -> bytes:
    """A piece that the original does not segment into, or that has no id, is unused: it is only ever decoded."""
    own, result = {each.piece: each for each in original.pieces if each.type in _TEXT_TYPES}, proto.ModelProto()
    result.normalizer_spec.CopyFrom(original.normalizer_spec)
    result.trainer_spec.CopyFrom(original.trainer_spec)
    result.trainer_spec.unk_piece = "<unk>"
    result.pieces.add(piece="<unk>", type=_Piece.UNKNOWN)
    for name in controls:
        result.pieces.add(piece=name, type=_Piece.CONTROL)
    for piece in pieces:
        if piece in own:
            result.pieces.add(
                piece=piece, score=own[piece].score, type=own[piece].type if piece in ids else _Piece.UNUSED
            )
        else:
            result.pieces.add(piece=piece, score=_LAST_MERGE, type=_Piece.UNUSED)
    return result.SerializeToString()
