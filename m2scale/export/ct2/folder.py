"""Writes a CTranslate2 export: a folder for each direction, with its SentencePiece files."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from m2scale import storage
from m2scale.artifacts.card import CARD
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.vocabulary import Vocabulary
from m2scale.errors import UserError, listing
from m2scale.export.ct2.limits import obstacle
from m2scale.export.ct2.prompt import Prompt
from m2scale.export.ct2.spec import transformer_spec
from m2scale.export.ct2.vocabulary import SpecialNames, sentencepiece_file, token_names
from m2scale.inference.loaded import load_module
from m2scale.languages.direction import Direction
from m2scale.model.keys import translating_modules
from m2scale.model.network import Network

log = logging.getLogger(__name__)

PROMPT = "prompt.json"
_WEIGHTS = "model.bin"
_LONGEST_INPUT = 1024  # CTranslate2 cuts a source to this many tokens by default


def folder_name(direction: Direction) -> str:
    return f"{direction.source}-{direction.target}"


def export_directions(model: ModelFolder, directions: Sequence[Direction], precision: str, out: str) -> None:
    """Nothing is written unless every direction can be exported exactly."""
    storage.require_empty(out)
    prompts = checked_prompts(model, directions)
    if any(prompt.source_suffix or prompt.target_prefix for prompt in prompts.values()):
        log.warning("This model needs a language code that CTranslate2 cannot add. See %s in each folder.", PROMPT)
    for direction, prompt in prompts.items():
        write_direction(model, direction, prompt, precision, storage.join(out, folder_name(direction)))


def checked_prompts(model: ModelFolder, directions: Sequence[Direction]) -> dict[Direction, Prompt]:
    """Each direction's prompt. Refuses what cannot be exported, and warns of what an export leaves out."""
    _require_exportable(model, directions)
    prompts = {direction: Prompt.of(model, direction) for direction in directions}
    if model.domains and not model.domain:
        log.warning("The export has no domain. Export each by itself, with --domain %s.", " or ".join(model.domains))
    if pivots := [f"{pair} (through {hub})" for pair in prompts if (hub := model.default_pivot(*pair))]:
        log.warning(
            "An export translates directly, but these scored better through a hub, which translate therefore uses: %s. "
            "For that route, export both of its steps and run one after the other.",
            listing(pivots),
        )
    return prompts


def _require_exportable(model: ModelFolder, directions: Sequence[Direction]) -> None:
    if reason := obstacle(model.model_config):
        raise UserError(f"CTranslate2 cannot run this model: {reason}")
    names: dict[str, Direction] = {}
    for direction in directions:
        model.require_language(direction.source)
        model.require_direction(direction)
        if (other := names.setdefault(folder_name(direction), direction)) != direction:
            raise UserError(f"{other} and {direction} would both be in {folder_name(other)}/. Export them one by one.")
    if (pack := model.model_config.pack) and pack.traits.role == "decoder" and not pack.traits.exportable:
        raise UserError(
            f"The {pack.title} is of kind {pack.kind}, and CTranslate2 runs only an ordinary left-to-right decoder. "
            "Leave --decoder out."
        )


def write_direction(model: ModelFolder, direction: Direction, prompt: Prompt, precision: str, out: str) -> None:
    keys = {key for key in translating_modules(*direction, model.model_config) if not key.is_overlay}
    network = Network(model.model_config, {key: load_module(model, key) for key in keys})
    source, target = map(model.vocabulary, direction)
    positions = max(_LONGEST_INPUT, 3 * model.index.max_tokens + 16)  # past our own search's limit
    spec = transformer_spec(network, direction, target, prompt, positions)
    storage.write_json(storage.join(out, PROMPT), added := _name_tokens(spec, source, target, prompt))
    spec.validate()
    spec.optimize("int8" if precision == "int8" else None)
    storage.write_bytes(storage.join(out, "source.spm"), sentencepiece_file(source))
    storage.write_bytes(storage.join(out, "target.spm"), sentencepiece_file(target, added["target_prefix"]))
    if storage.exists(card := storage.join(model.location, CARD)):
        storage.copy(card, storage.join(out, "MODEL.md"))
    with tempfile.TemporaryDirectory() as staging:
        spec.save(staging)
        # The weights come last, since CTranslate2 takes any folder that has them for a model.
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == _WEIGHTS):
            storage.copy(str(file), storage.join(out, file.name))


def _name_tokens(spec: Any, source: Vocabulary, target: Vocabulary, prompt: Prompt) -> dict[str, list[str]]:
    """Gives the spec its vocabularies and special tokens. Returns the tokens that a caller must add."""
    special, config = SpecialNames.unused_by(source, target), spec.config
    source_names = token_names(source, special, [*prompt.before_source, *prompt.source_suffix])
    target_names = token_names(target, special, [prompt.decoder_start, *prompt.target_prefix])
    spec.register_source_vocabulary(source_names)
    spec.register_target_vocabulary(target_names)
    config.bos_token = source_names[prompt.before_source[0]] if prompt.before_source else special.start
    config.eos_token, config.unk_token = special.end, special.unknown
    config.add_source_bos, config.add_source_eos = bool(prompt.before_source), not prompt.source_suffix
    config.decoder_start_token = target_names[prompt.decoder_start]
    return {
        "source_suffix": [source_names[token] for token in prompt.source_suffix],
        "target_prefix": [target_names[token] for token in prompt.target_prefix],
    }
