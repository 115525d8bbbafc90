"""A Hugging Face translation model, named hf:NAME or hf:FOLDER: which directions it has, and how each is asked for."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import UserError, suggestion
from m2scale.languages.codes import nearest_code, plain_language
from m2scale.languages.direction import Direction
from m2scale.languages.families import is_one_language, may_cover
from m2scale.media.hub import Snapshot, file_digest, import_transformers

FAMILIES = {"marian": "Marian", "m2m_100": "M2M-100 and NLLB", "mbart": "mBART", "t5": "T5"}
_LANGUAGE_TOKEN = re.compile(r"__([a-z]{2,3})__|>>([\w-]+)<<|([a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3})")
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")
_MEANINGS = {"pob": "pt_BR", "zh_CN": "zh_Hans"}  # of OPUS's and mBART's codes
_MBART_REGION = re.compile(r"_[A-Z]{2}$")  # it names no variety, as in ar_AR and en_XX
# Every mBART has the codes of all its languages, so only its name tells which directions it was trained on.
_MBART_DIRECTIONS = {
    "many-to-one": ("", "en"),
    "one-to-many": ("en", ""),
    "mbart-large-en-ro": ("en", "ro"),
}
_MBART_DENOISERS = ("hf:facebook/mbart-large-50", "hf:facebook/mbart-large-cc25")


class Prompt(NamedTuple):
    """What tells a model the direction to translate in."""

    prefix: str = ""  # text that goes before each source
    codes: tuple[str, str] | None = None  # the tokenizer's src_lang and tgt_lang
    token: int | None = None  # the target's language token, if the decoder starts with it


class Pretrained:
    """A translation model's config and tokenizer. Its weights are read only by `load_weights`."""

    def __init__(self, location: str, families: Mapping[str, str] = FAMILIES) -> None:
        transformers = import_transformers(location, "teachers")
        self.location = storage.model_name(location)
        if self.location in _MBART_DENOISERS:
            raise UserError(f"{location} was only trained to denoise. Choose an mBART that is fine-tuned to translate.")
        self.snapshot = Snapshot.resolve(self.location)
        self.config = self.snapshot.load(transformers.AutoConfig)
        if self.config.model_type not in families:
            known = ", ".join(families.values())
            raise UserError(f"{location} is a {self.config.model_type:.40} model. These can be used: {known}.")
        self.tokenizer = self.snapshot.load_tokenizer()

    def load_weights(self, dtype: Any) -> Any:
        from transformers import AutoModelForSeq2SeqLM

        return self.snapshot.load_weights(AutoModelForSeq2SeqLM, dtype)

    @property
    def digest(self) -> str:
        """A hash of the hub's commit, or of all the files in a folder."""
        version = self.snapshot.commit or " ".join(map(file_digest, self.snapshot.files()))
        return storage.digest(version.encode())

    @property
    def sides(self) -> tuple[str, str]:
        """The language or group that it translates from, and that which it translates into. Empty means any."""
        if self.config.model_type == "marian":
            return self.tokenizer.source_lang or "", self.tokenizer.target_lang or ""
        name = Path(self.snapshot.path).name.lower().replace("_", "-") if self.config.model_type == "mbart" else ""
        return next((sides for mark, sides in _MBART_DIRECTIONS.items() if mark in name), ("", ""))

    def has_direction(self, pair: Direction) -> bool:
        with suppress(UserError):
            return bool(self.prompt(pair))
        return False

    def require_direction(self, pair: Direction) -> None:
        self.prompt(pair)

    def prompt(self, pair: Direction) -> Prompt:
        """How to ask the model for a direction. Raises UserError if it lacks that direction."""
        match self.config.model_type:
            case "t5":
                return self._t5_prompt(pair)
            case "marian":
                return self._marian_prompt(pair)
            case "mbart":
                self._require_sides(pair, self.sides)
        source, target = map(self.code, pair)
        return Prompt(codes=(source, target), token=self.language_tokens[target])

    def _t5_prompt(self, pair: Direction) -> Prompt:
        tasks = getattr(self.config, "task_specific_params", None) or {}
        prefixes = {m.groups(): task["prefix"] for name, task in tasks.items() if (m := _T5_TASK.fullmatch(name))}
        for (source, target), prefix in prefixes.items():
            if plain_language(source) == plain_language(pair.source) and nearest_code(pair.target, [target]):
                return Prompt(prefix)
        raise self._lacks(pair, ", ".join(map(":".join, prefixes)) or "none")

    def _marian_prompt(self, pair: Direction) -> Prompt:
        """Its tokenizer names each side: a language, several such as ces_slk, or a group such as gmw or ROMANCE."""
        source, target = self.sides
        self._require_sides(pair, (source, target))
        if self.language_tokens:
            return Prompt(f">>{self.code(pair.target)}<< ")
        if is_one_language(target) and not nearest_code(pair.target, [target]):  # no token can ask for that variety
            raise self._lacks(pair, f"{source}:{target}")
        return Prompt()

    def _require_sides(self, pair: Direction, sides: tuple[str, str]) -> None:
        if not all(map(may_cover, sides, pair)):
            raise self._lacks(pair, ":".join(side or "any" for side in sides))

    def _lacks(self, pair: Direction, directions: str) -> UserError:
        return UserError(f"{self.location} does not translate {pair}. It has: {directions}.")

    def code(self, language: str) -> str:
        """The model's own code for one of ours."""
        if code := nearest_code(language, self.meanings):
            return self.meanings[code]
        raise UserError(f"{self.location} has no language '{language}'. {suggestion(language, self.language_tokens)}")

    @cached_property
    def meanings(self) -> dict[str, str]:
        """The model's own codes, by the standard code that each stands for."""
        codes = {_MEANINGS.get(code, code): code for code in self.language_tokens}
        if self.config.model_type == "mbart":
            return {_MBART_REGION.sub("", meaning): code for meaning, code in codes.items()}
        return codes

    @cached_property
    def language_tokens(self) -> dict[str, int]:
        found = ((_LANGUAGE_TOKEN.fullmatch(piece), token) for piece, token in self.tokenizer.get_vocab().items())
        tokens = {match[match.lastindex or 0]: token for match, token in found if match}
        return dict(sorted((getattr(self.tokenizer, "lang_code_to_id", None) or tokens).items()))


def open_model(name: str, tracking_uri: str | None = None) -> ModelFolder | Pretrained:
    """Opens one of our models or a Hugging Face one, for work that only translates or scores text."""
    return Pretrained(name) if name.startswith(storage.HUGGING_FACE) else ModelFolder(name, tracking_uri)
