"""Splits the config of an addition into one training for each new language."""

from typing import Any

from data_tools.corpora.listing import ListedSource, list_sources
from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import with_left_out
from m2scale.config import Config, schema
from m2scale.config.imported import Imported
from m2scale.config.loading import checked
from m2scale.data.prepared import store_of
from m2scale.data.vocabulary import END, START
from m2scale.errors import UserError, suggestion
from m2scale.languages.coverage import BLOCK_LANGUAGES
from m2scale.languages.direction import Direction
from m2scale.model.keys import BRIDGE, all_modules


def addition_configs(config: Config, base: ModelFolder, must_exist: bool = True) -> dict[str, Config]:
    """A training for each language that the base lacks. It sees only that language's corpora."""
    if config.model.pack:
        raise UserError("model.pack is for extend. add-language takes a config without it.")
    sources = [listed for split in ("train", "valid", "test") for listed in list_sources(config, split, must_exist)]
    training = [listed.source.languages for listed in sources if listed.split == "train"]
    new = sorted({code for languages in training for code in languages} - set(base.languages))
    if not new:
        raise UserError(f"The model already has every language of data.train: {', '.join(base.languages)}.")
    addition, configs = config.addition, {}
    if addition.train_bridge and (len(new) > 1 or config.model.bridge.kind == "none"):
        raise UserError(f"addition.train_bridge needs a bridge, and takes one new language, not {', '.join(new)}.")
    if code := min(set(addition.related) - set(new), default=None):
        raise UserError(f"addition.related names '{code}', which is not being added. {suggestion(code, new)}")
    for language in new:
        known = {code for languages in training if language in languages for code in languages} & set(base.languages)
        partners = sorted(known if config.tasks.directions == "all" else known & {*base.index.coverage.hubs} or known)
        directions = [str(each) for code in partners for each in _directions_with(base, code, language)]
        if config.tasks.monolingual == "unsupervised" and not partners:
            partners = sorted({languages[0] for languages in training if len(languages) == 1} & set(base.languages))
        if not partners:
            raise UserError(
                f"No corpus pairs {language} with a language of the model: {', '.join(base.languages)}. With no pairs, "
                "add monolingual text in one of those, and set tasks.monolingual to unsupervised."
            )
        alone = [(code,) for code in partners if config.tasks.monolingual != "none"]
        used = [each for each in sources if language in each.source.languages or each.source.languages in alone]
        settings = config.model_dump()
        settings["run_dir"] = storage.join(config.run_dir, "languages", language)
        settings["data"] |= {"prepared": store_of(config), "train": [], "valid": [], "test": []}
        for listed in used:
            corpus, entries = _as_corpus(listed, config), settings["data"][listed.split]
            if not (corpus.sacrebleu and corpus in entries):  # one entry has both directions
                entries.append(corpus)
        settings["tasks"] |= {"hub": partners, "directions": directions or "hub"}
        settings["vocab"]["models"] = {code: path for code, path in config.vocab.models.items() if code == language}
        frozen = set(all_modules(partners, config.model)) - ({BRIDGE} if addition.train_bridge else set())
        settings["train"] |= {"freeze": sorted(map(str, frozen)), "keep_languages": False}
        settings["model"]["adapters"] |= {language: addition.adapter} if addition.adapter else {}
        settings["addition"]["related"] = {code: other for code, other in addition.related.items() if code == language}
        settings["train"]["route_sentences"] = 0  # the routes are compared once all the languages are merged
        settings["backtranslate"]["rounds"] = 0
        settings["complete_pairs"]["partners"] = _completion_partners(config, base, language, partners)
        settings["cluster"]["address"] = None  # it joins the parent's cluster
        settings["tracking"] |= {"name": language, "registered": None}
        if imported := config.model.imported:
            _add_to_import(settings, imported, language, partners)
        configs[language] = with_left_out(checked(Config, settings, f"Adding {language}"), config.automatic.left_out)
    return configs


def _directions_with(base: ModelFolder, old: str, new: str) -> list[Direction]:
    """A model that was trained in one direction may have only the old language's encoder, or only its decoder."""
    usable = {Direction(old, new): base.can_encode(old), Direction(new, old): base.can_generate(old)}
    return [pair for pair, is_usable in usable.items() if is_usable]


def _add_to_import(settings: dict[str, Any], imported: Imported, language: str, partners: list[str]) -> None:
    """Give the language its own tokens and its change to the layers, and only the directions that the model has."""
    relative = settings["addition"]["related"].setdefault(language, partners[0])
    model, others = settings["model"]["imported"], [imported.languages[code] for code in partners]
    # Its vocabulary's start token is its language code, and stands wherever the relative has one.
    places = imported.languages[relative].model_dump(exclude={"is_source", "is_target"})
    tokens = {place: [END if token == END else START for token in found] for place, found in places.items()}
    roles = {"is_source": any(each.is_target for each in others), "is_target": any(each.is_source for each in others)}
    model["languages"][language], model["added"][language] = tokens | roles, settings["addition"]["rank"]


def _completion_partners(config: Config, base: ModelFolder, language: str, hubs: list[str]) -> list[str]:
    """The old languages with which a new one's pairs are completed: its relative, and others spread over the model."""
    for code in (named := config.complete_pairs.partners):
        base.require_language(code)
    if named or not config.complete_pairs.rounds:
        return named
    supervised = set(base.index.coverage.directions)
    able = [code for code in base.languages if code not in hubs and any((hub, code) in supervised for hub in hubs)]
    relative = [code for code in able if code == config.addition.related.get(language)]
    others = [code for code in able if code not in relative]
    count = min(len(others), BLOCK_LANGUAGES - 1 - len(relative))
    return sorted([*relative, *(others[n * len(others) // count] for n in range(count))])


def _as_corpus(listed: ListedSource, config: Config) -> schema.Corpus:
    """The config's entry, narrowed to the files of this one source."""
    source = listed.source
    entry = getattr(config.data, listed.split)[listed.corpus].model_copy(update={"documents": source.documents or None})
    if entry.opus or entry.sacrebleu:
        languages = list(source.languages) if entry.opus else sorted(source.languages)
        columns = entry.columns and [entry.columns[entry.languages.index(code)] for code in languages]
        return entry.model_copy(update={"each": None, "languages": languages, "columns": columns})
    if source.format == "text":
        return entry.model_copy(update={"each": None, "files": dict(zip(source.languages, source.files, strict=True))})
    return entry.model_copy(update={"each": None, "file": source.files[0], "languages": list(source.languages)})
