"""Where each language's vocabulary comes from: the run so far, the starting model, the user, or its own text."""

import logging
from collections import defaultdict
from contextlib import suppress
from statistics import fmean

from data_tools.corpora.estimates import estimated_tokens
from data_tools.prepare.cleaning import Verdict
from data_tools.prepare.progress import Part
from data_tools.prepare.store import Result, Run, Runner, Store, run_in_threads
from data_tools.prepare.vocabulary import Text, extend_vocabulary, import_vocabulary, min_sentences, train_vocabulary
from m2scale import storage
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.model_index import INDEX
from m2scale.artifacts.run_config import starting_model, trains_a_vocabulary
from m2scale.config import Config
from m2scale.config.automatic import with_choices
from m2scale.data.prepared import Manifest, VocabularyEntry, read_hashed
from m2scale.data.views import is_real_pair
from m2scale.data.vocabulary import Vocabulary
from m2scale.errors import DamagedFileError, UserError, listing, suggestion
from m2scale.languages.coverage import Coverage
from m2scale.model.keys import key_of
from m2scale.parallel.sizing import vocabulary_size

log = logging.getLogger(__name__)


def with_vocabulary_size(config: Config, coverage: Coverage, parts: list[Part], run: Run) -> Config:
    """The config, with vocab.size chosen from the kept rows of the training `parts`, if it was left out."""
    if "vocab.size" not in config.automatic.pending or not trains_a_vocabulary(config, coverage):
        return config
    by_view = defaultdict(list)
    for part in parts:
        for view, verdicts in part.verdicts.items():
            if is_real_pair(view) or (config.tasks.monolingual != "none" and part.real_languages):
                by_view[view].append((part.measures_of(view), verdicts))
    counts = run(count_kept_letters, [(files,) for files in by_view.values()])
    tokens = fmean(estimated_tokens(count["letters"], count["rows"]) for count in counts)
    return with_choices(config, {"vocab.size": vocabulary_size(tokens, config.model)})


def count_kept_letters(store: Store, parts: list[tuple[list[str], str]]) -> Result:
    """The kept rows of a view, and their letters on its mean side. Each part is its measures and its verdicts."""
    rows, letters = 0, 0.0
    for measures, verdicts in parts:
        kept = store.table(verdicts)["verdict"].to_numpy() == Verdict.kept
        rows += int(kept.sum())
        letters += fmean(store.table(side)["letters"].to_numpy()[kept].sum() for side in measures)
    return {"files": [], "rows": rows, "letters": letters}


def choose_vocabularies(
    config: Config, languages: list[str], texts: list[Text], store: Store, runner: Runner, warnings: list[str]
) -> dict[str, VocabularyEntry]:
    """Each language's vocabulary, trained or imported. Languages that share an embedding share one."""
    settings, owners = config.vocab, {code: key_of("embedding", code, config.model).owner for code in languages}
    if config.model.imported:
        owners = _owners_in_imported_model(config, languages)
    by_owner = defaultdict(list)
    for text in texts:
        by_owner[owners[text[1]]].append(text)
    inherited = _inherited(config, languages, warnings)
    resumed = {code: location for code, location in _of_resumed_run(config).items() if code in languages}
    locations = {owners[code]: location for code, location in (inherited | resumed | settings.models).items()}
    trained = sorted(set(owners.values()) - set(locations))
    if only_synthetic := set(trained) - set(by_owner):
        raise UserError(
            f"data.train has only synthetic {min(only_synthetic)} text. Add real text, or set train.init_from."
        )

    shared_settings = settings.model_copy(update={"models": {}})
    calls: list[tuple] = [(by_owner[owner], shared_settings, min_sentences(by_owner[owner])) for owner in trained]
    results = store.run(runner, train_vocabulary, calls)
    made = {code: result["size"] for code, result in zip(trained, results, strict=True)}
    if small := listing([f"{code} ({size})" for code, size in made.items() if size < settings.size]):
        log.info("The text is too small for %d pieces, so these vocabularies shrank: %s.", settings.size, small)
    imports = [(file, storage.stamp(file)) for file in locations.values()]
    results += store.run(run_in_threads, import_vocabulary, imports)
    if (pack := config.model.pack) and pack.new_pieces and not resumed:
        calls = [
            (r["files"][0], by_owner[owner], shared_settings, pack.pieces, min_sentences(by_owner[owner]))
            for owner, r in zip(locations, results, strict=True)
        ]
        results = store.run(runner, extend_vocabulary, calls)
    entries = {
        owner: VocabularyEntry(file=result["files"][0], digest=result["digest"], size=result["size"])
        for owner, result in zip([*trained, *locations], results, strict=True)
    }

    for code, location in settings.models.items():
        if not Vocabulary(store.get(entries[owners[code]].file)).has_byte_fallback:
            warnings.append(
                f"vocab.models.{code}: {location} has no byte fallback, so each character that it lacks is lost, and "
                "is written as ⁇. Train it with byte_fallback=true, or leave it out."
            )
    sizes = {code: entries[owners[code]].size for code in inherited}
    is_size_given = "size" in settings.model_fields_set and "vocab.size" not in config.automatic.left_out
    if is_size_given and inherited and not trained and set(sizes.values()) - {settings.size}:
        kept = listing([f"{code} ({size})" for code, size in sizes.items()])
        warnings.append(f"vocab.size is not used: the weights of train.init_from need their own vocabularies: {kept}.")
    for owner, entry in entries.items():
        if config.domain_tags and not Vocabulary(store.get(entry.file)).has_byte_fallback:
            raise UserError(f"A corpus's 'domain' needs vocabularies with byte fallback, which that of {owner} lacks.")
    return {code: entries[owner] for code, owner in owners.items()}


def _owners_in_imported_model(config: Config, languages: list[str]) -> dict[str, str]:
    """Marian's two sides share an embedding but segment differently, so each file is an owner of its own."""
    base = starting_model(config)
    own = {*config.model.added, config.model.pack_target}
    if new := sorted(set(languages) - {*base.languages, *own}):
        hint = f"{suggestion(new[0], base.languages)} To add a language, use add-language."
        raise UserError(f"The imported model has no language '{new[0]}'. {hint}")
    return {code: code if code in own else base.index.vocabularies[code].digest for code in languages}


def _of_resumed_run(config: Config) -> dict[str, str]:
    """The vocabularies that a resumed run was trained with, since training them again might give others."""
    checkpoint = Checkpoints(config.run_dir).newest()
    if not checkpoint or any(key.startswith("vocab.") for key in checkpoint.changed_settings(config)):
        return {}
    with suppress(DamagedFileError):
        if (manifest := Manifest.load(config.run_dir)) and manifest.fingerprints()["vocab"] == checkpoint.data["vocab"]:
            files = {code: storage.join(manifest.store, entry.file) for code, entry in manifest.vocabularies.items()}
            if all(map(read_hashed, files.values())):
                return files
    if not storage.exists(storage.join(config.run_dir, "model", INDEX)):
        return {}
    model = ModelFolder(config.run_dir).with_pack(config.model.pack.name if config.model.pack else None)
    return {code: storage.join(model.location, file.name) for code, file in model.index.vocabularies.items()}


def _inherited(config: Config, languages: list[str], warnings: list[str]) -> dict[str, str]:
    if not config.train.init_from:
        return {}
    base = starting_model(config)
    inherited = [code for code in base.index.vocabularies if code in languages and code != config.model.pack_target]
    if both := set(inherited) & set(config.vocab.models):
        raise UserError(
            f"vocab.models names {min(both)}, but its weights in train.init_from need their own vocabulary."
        )
    if base.index.packs and not config.model.pack and config.train.keep_languages:
        warnings.append(
            f"The result will not have the packs {listing(list(base.index.packs))}, which fit only the weights "
            "of train.init_from. Extend the result to get them again."
        )
    for code in inherited:
        base.vocabulary(code)  # names a damaged file
    return {code: storage.join(base.location, base.index.vocabularies[code].name) for code in inherited}
