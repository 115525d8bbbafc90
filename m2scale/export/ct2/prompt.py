"""The special tokens around a direction's text, divided into those that CTranslate2 adds and those that it cannot."""

from typing import NamedTuple

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.vocabulary import END, START
from m2scale.errors import UserError
from m2scale.languages.direction import Direction


class Prompt(NamedTuple):
    """CTranslate2 can add one token before a source, the end token after it, and one token to start the decoder."""

    before_source: list[int]  # a domain's tag or a language code, or nothing
    source_suffix: list[int]  # the caller appends these; if there are none, CTranslate2 appends the end token
    decoder_start: int
    target_prefix: list[int]  # the caller passes these

    @classmethod
    def of(cls, model: ModelFolder, direction: Direction) -> "Prompt":
        before, after, (start, *prefix) = model.tag(model.vocabulary(direction.source)), [END], [START]
        if len(before) > 1:
            raise UserError(
                f"The tag of the domain {model.domain} is two tokens long, and CTranslate2 adds only one to a source. "
                "Train with it among the first 14 of model.domain_tags, or as a pack."
            )
        if imported := model.model_config.imported:
            source, target = (imported.languages[language] for language in direction)
            before, after, (start, *prefix) = source.before_source, source.after_source, target.before_target
            if model.model_config.pack_target:  # its vocabulary has no language codes
                start, prefix = START, []
            if len(before) > 1:
                raise UserError(f"{len(before)} tokens come before a source in {direction}, and CTranslate2 adds one.")
        return cls(before, [] if after == [END] else after, start, prefix)
