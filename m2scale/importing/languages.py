"""Which languages an import has, and the special tokens that transformers puts around the text of each."""

from collections.abc import Sequence
from typing import NamedTuple

from m2scale.artifacts.pretrained import Pretrained
from m2scale.config.values import require_code
from m2scale.errors import UserError, listing
from m2scale.languages.codes import nearest_code, plain_language
from m2scale.languages.direction import Direction
from m2scale.languages.families import is_one_language, may_cover


class Prompting(NamedTuple):
    """A language's special tokens, by transformers' ids."""

    before_source: list[int]
    after_source: list[int]
    before_target: list[int]
    is_source: bool
    is_target: bool


def choose_languages(model: Pretrained, wanted: Sequence[str]) -> dict[str, Prompting]:
    """The wanted languages, or all that the model has."""
    try:
        wanted = list(dict.fromkeys(map(require_code, wanted)))
    except ValueError as error:
        raise UserError(f"--languages: {error}.") from None
    if len(wanted) == 1:
        raise UserError("--languages needs at least two, as in en,de.")
    if model.config.model_type == "marian":
        return _marian_languages(model, wanted)
    sources, targets = model.sides
    codes = {language: model.code(language) for language in wanted} or _all_languages(model)
    found = {
        language: _prompting(model, code, may_cover(sources, language), may_cover(targets, language))
        for language, code in codes.items()
    }
    usable = {language: each for language, each in found.items() if each.is_source or each.is_target}
    has_both = any(each.is_source for each in usable.values()) and any(each.is_target for each in usable.values())
    if not has_both or len(usable) < max(2, len(wanted)):
        raise UserError(
            f"{model.location} translates {sources or 'any'}:{targets or 'any'}, which does not fit the languages "
            f"{listing(list(codes)) or 'that its tokenizer names'}."
        )
    return usable


def _all_languages(model: Pretrained) -> dict[str, str]:
    """The model's code for each language. A language has its shortest name if that would choose it, as de does
    deu_Latn, and otherwise its full one, such as zho_Hant."""
    names = {}
    for meaning, code in model.meanings.items():
        short = plain_language(meaning)
        is_short = nearest_code(short, model.meanings) == meaning and (short == meaning or "_" in meaning)
        names[short if is_short else meaning] = code
    return names


def _prompting(model: Pretrained, code: str, is_source: bool, is_target: bool) -> Prompting:
    tokenizer, token = model.tokenizer, model.language_tokens[code]
    tokenizer.src_lang = code
    empty = tokenizer("").input_ids
    end = empty.index(tokenizer.eos_token_id)
    starts_with_code = type(tokenizer).__name__ == "MBartTokenizer"  # mBART-25; all others write it second
    start = [] if starts_with_code else [_decoder_start(model)]
    return Prompting(empty[:end], empty[end:], [*start, token], is_source, is_target)


def _marian_languages(model: Pretrained, wanted: list[str]) -> dict[str, Prompting]:
    """Marian names its target in the source, where our encoders never see it. So an import has one target."""
    source_side, target_side = model.sides
    if not wanted and not (
        is_one_language(source_side) and is_one_language(target_side) and source_side != target_side
    ):
        raise UserError(
            f"{model.location} translates {source_side or 'any'}:{target_side or 'any'}. Name the source languages "
            "and then one target, as in --languages fr,es,en."
        )
    *sources, target = wanted or [source_side, target_side]
    if len(targets := [code for code in wanted if may_cover(target_side, code)]) == 1:
        sources, target = [code for code in wanted if code != targets[0]], targets[0]
    for source in sources:
        if not may_cover(source_side, source):
            raise UserError(
                f"{model.location} does not translate from {source}. An import of a Marian model has one target, "
                "which comes last in --languages."
            )
        model.require_direction(Direction(source, target))
    before = [model.language_tokens[model.code(target)]] if model.language_tokens else []
    tokens = before, [model.tokenizer.eos_token_id], [_decoder_start(model)]
    return {code: Prompting(*tokens, code != target, code == target) for code in (*sources, target)}


def _decoder_start(model: Pretrained) -> int:
    start = getattr(model.config, "decoder_start_token_id", None)
    return model.tokenizer.eos_token_id if start is None else start
