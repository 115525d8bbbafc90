"""A language's SentencePiece vocabulary, and the one normal form of text."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import regex
import sentencepiece

from m2scale.data.word_list import words_in

# Our special tokens come first and SentencePiece's ids follow, so that any model that a user brings will do,
# and no text can spell one of them.
PAD, START, END, MASK = range(4)
SPECIAL_TOKENS = 4
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_LONGEST_ALPHABET = 64
_TAG_BYTES = range(0x0E, 0x1C)


def normalize(text: str) -> str:
    """NFC, with each run of white space as one space and no byte-order marks or NULs."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\0", "")).split())


class Vocabulary:
    def __init__(self, model: bytes) -> None:
        self.model = model
        self._pieces = sentencepiece.SentencePieceProcessor()
        try:
            self._pieces.LoadFromSerializedProto(model)
        except RuntimeError:
            raise ValueError("not a SentencePiece model") from None

    def __len__(self) -> int:
        return SPECIAL_TOKENS + self._pieces.get_piece_size()

    def piece_ids(self, lines: list[str]) -> list[list[int]]:
        """SentencePiece's own ids for normalised lines. A token is its piece's id plus SPECIAL_TOKENS."""
        return self._pieces.encode(lines, num_threads=1)

    def encode(self, line: str) -> list[int]:
        return [piece + SPECIAL_TOKENS for piece in self._pieces.encode(normalize(line))]

    def decode(self, tokens: Sequence[int]) -> str:
        """The text, always on one line: byte pieces could spell a line break."""
        return normalize(self._pieces.decode([token - SPECIAL_TOKENS for token in tokens if token >= SPECIAL_TOKENS]))

    def spelling_tokens(self, piece: str) -> list[int]:
        """This vocabulary's tokens for a piece of another vocabulary."""
        tokens = self.encode(piece.removeprefix("▁"))
        return tokens[1:] if len(tokens) > 1 and piece[0] != "▁" and self.spellings[tokens[0]] == "▁" else tokens

    def domain_tag(self, number: int) -> list[int]:
        """The tokens of a domain's tag: byte pieces of control characters, which no cleaned text contains."""
        rest, digit = divmod(number, len(_TAG_BYTES))
        last = self._pieces.piece_to_id(f"<0x{_TAG_BYTES[digit]:02X}>") + SPECIAL_TOKENS
        return [*self.domain_tag(rest - 1), last] if rest else [last]

    @cached_property
    def spellings(self) -> list[str]:
        """Each token's piece. Special tokens get names that no piece can have, since pieces hold no space."""
        pieces = self._pieces.id_to_piece(list(range(len(self) - SPECIAL_TOKENS)))
        return [f"special {token}" for token in range(SPECIAL_TOKENS)] + pieces

    @cached_property
    def word_ranks(self) -> dict[str, int]:
        """Each word's rank by frequency. It is empty unless the vocabulary has a word list."""
        return {word: rank for rank, word in enumerate(words_in(self.model))}

    @cached_property
    def sorted_words(self) -> tuple[list[str], list[str]]:
        """The word list in alphabetical order, and likewise with each word spelt backwards."""
        return sorted(self.word_ranks), sorted(word[::-1] for word in self.word_ranks)

    @cached_property
    def alphabet(self) -> str:
        """The commonest lower-case letters."""
        counts = Counter("".join(self.spellings[SPECIAL_TOKENS:]).lower())
        return "".join([letter for letter, _ in counts.most_common() if letter.isalpha()][:_LONGEST_ALPHABET])

    @property
    def has_byte_fallback(self) -> bool:
        return self._pieces.is_byte(self._pieces.piece_to_id("<0x00>"))

    @cached_property
    def word_starts(self) -> np.ndarray:
        return np.array([piece.startswith("▁") for piece in self.spellings])

    @cached_property
    def word_breaks(self) -> np.ndarray:
        """Whether each token begins a word. In a script with no spaces, every one does."""
        return self.word_starts | [bool(regex.match(f"[{UNSPACED}]", piece)) for piece in self.spellings]

    @cached_property
    def is_alphabetic(self) -> np.ndarray:
        """Whether each token holds nothing but letters and a word mark."""
        return np.array([piece == "▁" or piece.removeprefix("▁").isalpha() for piece in self.spellings])

    @cached_property
    def non_space_bytes(self) -> np.ndarray:
        """Each token's length in UTF-8 bytes, without spaces. Their running sum is a token's offset in a text."""
        sizes = [len(piece.replace("▁", "").encode()) for piece in self.spellings[SPECIAL_TOKENS:]]
        return np.array([0] * SPECIAL_TOKENS + [1 if self._pieces.is_byte(n) else size for n, size in enumerate(sizes)])

    @cached_property
    def halves(self) -> np.ndarray:
        """[tokens, 2]: the two tokens that split each piece most evenly, or PAD twice if there are none."""
        tokens = {piece: token for token, piece in enumerate(self.spellings)}
        halves = np.zeros((len(self), 2), np.int64)
        for piece, token in tokens.items():
            cuts = sorted(range(1, len(piece)), key=lambda cut: abs(2 * cut - len(piece)))
            if cut := next((cut for cut in cuts if piece[:cut] in tokens and piece[cut:] in tokens), 0):
                halves[token] = tokens[piece[:cut]], tokens[piece[cut:]]
        return halves

    @property
    def unknown_id(self) -> int:
        """The token of a character that no piece spells."""
        return self._pieces.unk_id() + SPECIAL_TOKENS

    @cached_property
    def banned_ids(self) -> list[int]:
        """The tokens that the search must never generate."""
        special = self._pieces.unk_id(), self._pieces.bos_id(), self._pieces.eos_id(), self._pieces.pad_id()
        controls = np.flatnonzero(self._pieces.is_control(list(range(len(self) - SPECIAL_TOKENS))))  # as language codes
        pieces = dict.fromkeys([*special, *controls.tolist()])
        return [PAD, START, MASK, *(piece + SPECIAL_TOKENS for piece in pieces if piece >= 0)]
