"""Writes the model folder of a Hugging Face model, and keeps it only if the two agree."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from m2scale import storage
from m2scale.artifacts.card import write_card
from m2scale.artifacts.model_folder import ModelFolder, write_tensors, write_vocabulary
from m2scale.artifacts.model_index import ModelIndex
from m2scale.artifacts.pretrained import FAMILIES, Pretrained
from m2scale.config import schema
from m2scale.config.imported import LanguageTokens
from m2scale.config.loading import checked
from m2scale.errors import UserError
from m2scale.importing.comparison import Comparison, choose_samples, compare, run_original
from m2scale.importing.languages import Prompting, choose_languages
from m2scale.importing.pieces import Pieces, Segmenters
from m2scale.importing.weights import architecture_of, is_tied, modules_of, sizes_of
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.codes import plain_language
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import directions_among
from m2scale.media.hub import Snapshot
from m2scale.model.keys import key_of
from m2scale.storage.stored_file import remove_stored
from m2scale.text.lines import split_lines

_IMPORTABLE = {kind: name for kind, name in FAMILIES.items() if kind != "t5"}
_GROUP = "all"
_MAX_TOKENS = 256  # in a sentence; these models learnt from single sentences


def import_model(
    name: str, out: str, languages: Sequence[str] = (), texts: Sequence[str] = ()
) -> tuple[ModelIndex, Comparison]:
    """`languages` keeps only those, and the pieces of their scripts. `texts` are files, and keep only their pieces."""
    if not name.startswith(storage.HUGGING_FACE):
        raise UserError(f"Name the model as hf:NAME or hf:FOLDER, as in hf:{name}.")
    storage.require_empty(out)
    model = Pretrained(name, _IMPORTABLE)
    sizes, prompts = sizes_of(model.config, model.location), choose_languages(model, languages)
    directions = [p for p in directions_among(prompts) if prompts[p.source].is_source and prompts[p.target].is_target]
    segmenters = Segmenters(model)
    kept = segmenters.in_scripts_of(prompts) if languages else set(segmenters.text_pieces)
    if texts:
        kept = segmenters.used_by(_lines(texts))
    samples = choose_samples(model, directions, kept)
    if texts:
        kept |= segmenters.used_by(sample.text for sample in samples)
    special = [[*each.before_source, *each.after_source, *each.before_target] for each in prompts.values()]
    pieces = segmenters.keep(kept, chain.from_iterable(special))

    network = model.load_weights(torch.float32)
    if max(pieces.rows) >= model.config.vocab_size:
        raise UserError(f"The tokenizer of {model.location} has more tokens than its weights. Save both again.")
    state = dict(network.state_dict())
    architecture = architecture_of(model.config, state, model.location)
    references = [run_original(model, network, sample, prompts[sample.pair.target]) for sample in samples]
    imported = _provenance(model.snapshot) | architecture | {"languages": _language_tokens(prompts, pieces)}
    settings = {"tie_output": is_tied(state), "bridge": {"kind": "none"}, "imported": imported}
    groups = {_GROUP: {"languages": sorted(prompts)}}
    model_config = checked(schema.Model, sizes | settings | {"groups": groups}, model.location)
    hubs = [code for code in prompts if plain_language(code) == "en"][:1] or [directions[0].source]
    del network, model, segmenters
    gc.collect()
    try:
        modules = {}
        for kind, weights in modules_of(state, architecture, pieces.rows):
            key = str(key_of(kind, directions[0].source, model_config))
            modules[key] = write_tensors(out, f"modules/{key}", weights)
            weights.clear()
        state.clear()
        models = {
            code: pieces.source_model if each.is_source else pieces.target_model for code, each in prompts.items()
        }
        files = {content: write_vocabulary(out, _GROUP, content) for content in set(models.values())}
        index = ModelIndex(
            method="imported",
            shape=model_config,
            coverage=Coverage(hubs, sorted(directions), []),
            max_tokens=min(_MAX_TOKENS, architecture["max_positions"] // 2),
            step=0,
            vocabularies={code: files[models[code]] for code in sorted(models)},
            modules=modules,
        )
        # The index is written last, so a folder that has not passed the comparison is never a model.
        comparison = compare(
            LoadedModel(ModelFolder.unpublished(out, index), "cpu", "fp32", 2), references, pieces, prompts
        )
    except BaseException:
        for part in ("modules", "vocab"):
            remove_stored(out, part, [])
            storage.remove_if_empty(storage.join(out, part))
        raise
    index.publish(out)
    write_card(out, [])
    return index, comparison


def _lines(files: Sequence[str]) -> Iterator[str]:
    for location in files:
        if not storage.exists(location) or not storage.size(location):
            raise UserError(f"--text: {location} is missing or empty.")
        with storage.open_read(location) as file:
            yield from split_lines(file, location, "utf-8", "Save it as plain text in UTF-8.")


def _language_tokens(prompts: Mapping[str, Prompting], pieces: Pieces) -> dict[str, LanguageTokens]:
    tokens = pieces.tokens()
    return {
        code: LanguageTokens(
            before_source=[tokens[row] for row in each.before_source],
            after_source=[tokens[row] for row in each.after_source],
            before_target=[tokens[row] for row in each.before_target],
            is_source=each.is_source,
            is_target=each.is_target,
        )
        for code, each in sorted(prompts.items())
    }


def _provenance(snapshot: Snapshot) -> dict[str, Any]:
    """A folder is known by its last name alone, since a model is passed on."""
    source = storage.HUGGING_FACE + Path(snapshot.path).name if snapshot.is_folder else snapshot.name
    return {"source": source, "revision": snapshot.revision(), "licence": _licence(snapshot)}


def _licence(snapshot: Snapshot) -> str | None:
    """As the model's own card states it."""
    from huggingface_hub.repocard import metadata_load
    from transformers.utils import cached_file
    from yaml import YAMLError

    with suppress(OSError, ValueError, YAMLError):
        if card := cached_file(snapshot.path, "README.md", revision=snapshot.commit):
            facts = metadata_load(card) or {}
            licence = facts.get("license_name") or facts.get("license") or []
            return " ".join(map(str, licence if isinstance(licence, list) else [licence]))[:200] or None
    return None
