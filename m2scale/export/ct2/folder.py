"""Writes a CTranslate2 export: a folder for each direction, with its SentencePiece files."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from m2scale import storage
from m2scale.artifacts.card import CARD
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import UserError, listing
from m2scale.export.ct2.limits import obstacle
from m2scale.export.ct2.spec import transformer_spec
from m2scale.export.ct2.vocabulary import sentencepiece_file
from m2scale.inference.loaded import load_module
from m2scale.languages.direction import Direction
from m2scale.model.keys import translating_modules
from m2scale.model.network import Network

log = logging.getLogger(__name__)

_WEIGHTS = "model.bin"
_LONGEST_INPUT = 1024  # CTranslate2 cuts a source to this many tokens by default


def folder_name(direction: Direction) -> str:
    return f"{direction.source}-{direction.target}"


def export_directions(model: ModelFolder, directions: Sequence[Direction], precision: str, out: str) -> None:
    """Nothing is written unless every direction can be exported exactly."""
    storage.require_empty(out)
    directions = list(dict.fromkeys(directions))
    _require_exportable(model, directions)
    if model.domains and not model.domain:
        log.warning("The export has no domain. Export each by itself, with --domain %s.", " or ".join(model.domains))
    if pivots := [f"{pair} (through {hub})" for pair in directions if (hub := model.default_pivot(*pair))]:
        log.warning(
            "An export translates directly, but these scored better through a hub, which translate therefore uses: %s. "
            "For that route, export both of its steps and run one after the other.",
            listing(pivots),
        )
    for direction in directions:
        _write_direction(model, direction, precision, storage.join(out, folder_name(direction)))


def _require_exportable(model: ModelFolder, directions: Sequence[Direction]) -> None:
    if reason := obstacle(model.model_config):
        raise UserError(f"CTranslate2 cannot run this model: {reason} The ONNX export takes it as it is.")
    names: dict[str, Direction] = {}
    for direction in directions:
        model.require_language(direction.source)
        model.require_target(direction.target)
        if (other := names.setdefault(folder_name(direction), direction)) != direction:
            raise UserError(f"{other} and {direction} would both be in {folder_name(other)}/. Export them one by one.")
        if len(model.tag(model.vocabulary(direction.source))) > 1:
            raise UserError(
                f"The tag of the domain {model.domain} is two tokens long, and CTranslate2 adds only one to a source. "
                "Train with it among the first 14 of model.domain_tags, or as a pack."
            )
    if (pack := model.model_config.pack) and pack.traits.role == "decoder" and not pack.traits.exportable:
        raise UserError(
            f"The {pack.title} is of kind {pack.kind}, and CTranslate2 runs only an ordinary left-to-right decoder. "
            "Leave --decoder out."
        )


def _write_direction(model: ModelFolder, direction: Direction, precision: str, out: str) -> None:
    keys = {key for key in translating_modules(*direction, model.model_config) if not key.is_overlay}
    network = Network(model.model_config, {key: load_module(model, key) for key in keys})
    source, target = map(model.vocabulary, direction)
    positions = max(_LONGEST_INPUT, 3 * model.index.max_tokens + 16)  # past our own search's limit
    spec = transformer_spec(network, direction, source, target, model.tag(source), positions)
    spec.validate()
    spec.optimize("int8" if precision == "int8" else None)
    storage.write_bytes(storage.join(out, "source.spm"), sentencepiece_file(source))
    storage.write_bytes(storage.join(out, "target.spm"), sentencepiece_file(target))
    if storage.exists(card := storage.join(model.location, CARD)):
        storage.copy(card, storage.join(out, "MODEL.md"))
    with tempfile.TemporaryDirectory() as staging:
        spec.save(staging)
        # The weights come last, since CTranslate2 takes any folder that has them for a model.
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == _WEIGHTS):
            storage.copy(str(file), storage.join(out, file.name))
