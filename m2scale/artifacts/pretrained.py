"""A Hugging Face translation model, named hf:NAME or hf:FOLDER: which directions it has, and how each is asked for."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import UserError, suggestion
from m2scale.languages.codes import nearest_code, plain_language
from m2scale.languages.direction import Direction
from m2scale.media.hub import Snapshot, file_digest, import_transformers

_FAMILIES = {"marian": "Marian", "m2m_100": "M2M-100 and NLLB", "mbart": "mBART", "t5": "T5"}
_LANGUAGE_TOKEN = re.compile(r"__([a-z]{2,3})__|>>([\w-]+)<<|([a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3})")
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")


class Prompt(NamedTuple):
    """How a model is told the direction."""

    prefix: str = ""  # before each source
    codes: tuple[str, str] | None = None  # for its tokenizer
    token: int | None = None  # the target's, where its decoder writes that first


class Pretrained:
    """Reads the config and the tokenizer. The weights load only when they are asked for, and no code of theirs runs."""

    def __init__(self, location: str) -> None:
        transformers = import_transformers(location, "teachers")
        self.location = storage.model_name(location)
        self._snapshot = Snapshot.resolve(self.location)
        self.config = self._snapshot.load(transformers.AutoConfig)
        if self.config.model_type not in _FAMILIES:
            known = ", ".join(_FAMILIES.values())
            raise UserError(f"{location} is a {self.config.model_type:.40} model. These can be used: {known}.")
        self.tokenizer = self._snapshot.load_tokenizer()

    def load_weights(self, dtype: Any) -> Any:
        from transformers import AutoModelForSeq2SeqLM

        return self._snapshot.load_weights(AutoModelForSeq2SeqLM, dtype)

    @property
    def digest(self) -> str:
        """A hash of the hub's commit, or of all the files in a folder."""
        version = self._snapshot.commit or " ".join(map(file_digest, self._snapshot.files()))
        return storage.digest(version.encode())

    def has_direction(self, pair: Direction) -> bool:
        with suppress(UserError):
            return bool(self.prompt(pair))
        return False

    def require_direction(self, pair: Direction) -> None:
        self.prompt(pair)

    def prompt(self, pair: Direction) -> Prompt:
        match self.config.model_type:
            case "t5":
                return self._task_prompt(pair)
            case "marian":
                return self._marian_prompt(pair)
        source, target = map(self._code, pair)
        return Prompt(codes=(source, target), token=self._language_tokens[target])

    def _task_prompt(self, pair: Direction) -> Prompt:
        tasks = getattr(self.config, "task_specific_params", None) or {}
        prefixes = {
            ":".join(m.groups()): own["prefix"] for name, own in tasks.items() if (m := _T5_TASK.fullmatch(name))
        }
        if (name := ":".join(map(plain_language, pair))) not in prefixes:
            raise UserError(f"{self.location} does not translate {pair}. It has: {', '.join(prefixes) or 'none'}.")
        return Prompt(prefixes[name])

    def _marian_prompt(self, pair: Direction) -> Prompt:
        """A side that it names by two letters is one language. Any other, such as ROMANCE or mul, may be many."""
        sides = self.tokenizer.source_lang or "", self.tokenizer.target_lang or ""
        for language, side in zip(pair, map(plain_language, sides), strict=True):
            if len(side) == 2 and side != plain_language(language):
                raise UserError(f"{self.location} does not translate {pair}. It has: {':'.join(sides)}.")
        return Prompt(f">>{self._code(pair.target)}<< " if self._language_tokens else "")

    def _code(self, language: str) -> str:
        if code := nearest_code(language, self._language_tokens):
            return code
        raise UserError(f"{self.location} has no language '{language}'. {suggestion(language, self._language_tokens)}")

    @cached_property
    def _language_tokens(self) -> dict[str, int]:
        found = ((_LANGUAGE_TOKEN.fullmatch(piece), token) for piece, token in self.tokenizer.get_vocab().items())
        tokens = {match[match.lastindex or 0]: token for match, token in found if match}
        return dict(sorted((getattr(self.tokenizer, "lang_code_to_id", None) or tokens).items()))


def open_model(name: str, tracking_uri: str | None = None) -> ModelFolder | Pretrained:
    """For work that only writes or scores text."""
    return Pretrained(name) if name.startswith(storage.HUGGING_FACE) else ModelFolder(name, tracking_uri)
