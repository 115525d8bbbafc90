"""The corpora of a config, as sources with known languages."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from data_tools.corpora.opus import OpusSource
from data_tools.corpora.public import public_sources
from data_tools.corpora.readers import codes_in, with_languages
from data_tools.corpora.sources import Source, find_files, templates
from m2scale.config import Config
from m2scale.config.pack import PICTURE
from m2scale.data.prepared import store_of
from m2scale.errors import UserError, suggestion
from m2scale.languages.codes import find_code, in_several_scripts
from m2scale.languages.coverage import Coverage, choose_coverage, source_coverage, target_coverage
from m2scale.languages.direction import Direction


@dataclass(frozen=True)
class ListedSource:
    """A source, and the entry of the config that it comes from."""

    split: str
    corpus: int
    source: Source


def list_sources(config: Config, split: str, must_exist: bool = True) -> list[ListedSource]:
    """A split's sources. Without `must_exist`, a file is opened only if the config does not name its languages."""
    listed, pack = [], config.model.pack
    speech = [pack.name] if pack and pack.traits.medium == "speech" else []
    for number, corpus in enumerate(getattr(config.data, split)):
        key = f"data.{split}.{number}"
        if corpus.opus or corpus.sacrebleu:
            try:
                found = public_sources(corpus, split, store_of(config), partial(_text_languages, config))
            except UserError as error:
                raise UserError(f"{key}: {error}") from None
            listed += [ListedSource(split, number, source) for source in found]
            continue
        for template in templates(corpus, config.data.root, key):
            sources = find_files(template, key) if must_exist or not template.languages else [template]
            listed += [ListedSource(split, number, with_media(with_languages(each), speech)) for each in sources]
    return listed


def _text_languages(config: Config) -> list[str]:
    sources = (listed.source for listed in list_sources(config, "train", must_exist=False))
    return sorted({code for source in sources for code in source.languages if code != source.media})


def validates_on_training_files(config: Config) -> bool:
    """Whether data.valid takes rows from the files of data.train, as `init` has it do."""
    train, valid = (
        {file for listed in list_sources(config, split) for file in listed.source.files} for split in ("train", "valid")
    )
    return bool(train & valid)


def with_media(source: Source, speech_languages: Collection[str]) -> Source:
    """The source, with `media` set to its column of recordings or pictures."""
    media = [code for code in source.languages if code in (*speech_languages, PICTURE)]
    if len(media) > 1:
        raise UserError(f"{source.files[0]} has files for both {' and '.join(media)}. A corpus takes one of them.")
    return replace(source, media=media[0]) if media else source


def coverage_of(config: Config, training: list[ListedSource]) -> Coverage:
    real = {listed.source.natural_languages for listed in training if listed.source.format != "synthetic"}
    synthetic = {listed.source.languages for listed in training if listed.source.format == "synthetic"}
    if not real:
        raise UserError("data.train has only synthetic data, on which a model forgets. Add the real corpora too.")
    if (pack := config.model.pack) and pack.is_source:
        coverage = source_coverage(pack, config.tasks, real)
    elif pack and pack.target:
        coverage = target_coverage(pack.target, config.tasks, real, synthetic)
    else:
        coverage = replace(choose_coverage(config.tasks, real), synthetic=sorted(map(Direction._make, synthetic)))
    if (imported := config.model.imported) and not isinstance(config.tasks.directions, list):
        # A corpus serves both ways, but a model such as Marian has only one.
        one_way = [p for p in coverage.directions if imported.translates(*p) or not imported.translates(*p.reverse)]
        coverage = replace(coverage, directions=one_way)
    if pack and (new := set(coverage.languages) - {*pack.base_tokens, pack.feature_column}):
        raise UserError(f"data.train has {min(new)}, which the model lacks. Add it first, with add-language.")
    if pack and pack.feature_column == PICTURE and not any(listed.source.media for listed in training):
        raise UserError(
            f"No corpus in data.train has pictures. Name their column '{PICTURE}', as if it were a language."
        )
    named = {"vocab.models": list(config.vocab.models)}
    if not config.train.init_from:  # a starting model's groups can have more languages than this run
        named["model.groups"] = [code for group in config.model.groups.values() for code in group.languages]
        named["model.adapters"] = list(config.model.adapters)
    for key, languages in named.items():
        if code := min(set(languages) - set(coverage.languages), default=None):
            raise UserError(f"{key} names '{code}', which no task uses. {suggestion(code, coverage.languages)}")
    return coverage


def mixed_scripts(sources: list[ListedSource]) -> list[str]:
    """A warning for each language that files serve in several scripts, as zh_CN and zh_TW both serve zh."""
    serving = defaultdict(set)
    for source in {listed.source for listed in sources}:
        if source.media or source.format in ("text", "synthetic", "sacrebleu"):
            continue
        codes = source.standard_codes if isinstance(source, OpusSource) else codes_in(source)
        for language in source.languages:
            serving[language].add(find_code(language, codes) or language)
    return [
        f"{language} gets text in different scripts, from {' and '.join(group)}. Give each its own name in 'languages'."
        for language, codes in sorted(serving.items())
        for group in in_several_scripts(codes)
    ]
