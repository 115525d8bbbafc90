"""Writes an export: the graphs, a folder for each language, and the part of m2scale that needs no PyTorch."""

import json
import logging
import tempfile
from collections.abc import Iterator
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from onnxruntime.quantization import quantize_dynamic

import m2scale
from m2scale import storage
from m2scale.artifacts.card import CARD
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.word_list import without_unfiltered_list
from m2scale.errors import UserError, listing
from m2scale.export import modules
from m2scale.export.runtime import FORMAT, INDEX, LANGUAGE_INDEX
from m2scale.inference.loaded import load_module
from m2scale.languages.direction import Direction
from m2scale.model.causal_decoder import CausalDecoder
from m2scale.model.keys import BRIDGE, all_modules, key_of

log = logging.getLogger(__name__)

_SOURCES = (
    "errors.py data/sentences.py data/vocabulary.py data/word_list.py export/__init__.py export/command.py "
    "export/runtime.py languages/codes.py search/batching.py search/beam.py search/stepper.py storage/local_output.py "
    "text/**/*.py"
)
_REQUIREMENTS = ("babel", "langcodes", "numpy", "onnxruntime", "regex", "sentencepiece", "sentencex", "unicode-rbnf")
_FILE_REQUIREMENTS = ("pyromark", "turbohtml")  # for Markdown and HTML
_SCRIPT = '''"""Translates with the model in this folder. See --help."""

from pathlib import Path

from m2scale.export.command import main

main(Path(__file__).resolve().parent)
'''
_LARGEST_FILE = 2**31 - 2**20  # a protocol buffer's


def export_model(model: ModelFolder, languages: list[str], precision: str, out: str) -> None:
    """Write an export to `out`. Every module is checked first, and the index is written last."""
    storage.require_empty(out)
    if model.model_config.imported:
        raise UserError("An imported model cannot be exported to ONNX. Use --format ctranslate2.")
    if model.model_config.representor:
        raise UserError("A representor cannot be exported.")
    for language in languages:
        model.require_language(language)
        _require_exportable(model, language)
    if model.domains and not model.domain:
        log.warning("The export has no domain. Export each by itself, with --domain %s.", " or ".join(model.domains))
    if model.decoders:
        log.warning("The export has only the ordinary decoder, and not %s.", " or ".join(model.decoders))
    if unfiltered := sorted(set(model.unfiltered_word_lists()) & set(languages)):
        log.warning(
            "The export leaves out the word lists of %s, from which training sentences can be read. "
            "It does not correct typos in those languages.",
            listing(unfiltered),
        )
    if model.sources:
        log.warning("The export cannot translate from %s.", " or ".join(model.sources))
    pivots = {Direction.parse(name): route.via for name, route in model.index.routes.items() if route.via}
    if cut := [str(pair) for pair, hub in pivots.items() if hub not in languages and set(pair) <= set(languages)]:
        log.warning("The export lacks the hub that these go through, so it translates them directly: %s.", listing(cut))
    model_config, base = model.model_config, _base_digest(model)
    graphs = {"ranking": modules.ranking_graph()}
    if model_config.bridge.kind != "none":
        graphs["bridge"] = modules.encoder_graph(load_module(model, BRIDGE))
    for name, graph in graphs.items():
        storage.write_bytes(storage.join(out, f"{name}.onnx"), _serialize(graph, precision))
    for language in languages:
        folder, vocabulary = storage.join(out, "languages", language), model.vocabulary(language)
        files = {f"{name}.onnx": _serialize(graph, precision) for name, graph in _graphs(model, language)}
        for name, content in (files | {"vocabulary.model": without_unfiltered_list(vocabulary.model)}).items():
            storage.write_bytes(storage.join(folder, name), content)
        routes = {str(pair): hub for pair, hub in pivots.items() if language in pair}
        language_index = {"base": base, "tag": model.tag(vocabulary), "pivots": routes}
        storage.write_json(storage.join(folder, LANGUAGE_INDEX), language_index)
    for name, content in _runtime_files(model):
        storage.write_bytes(storage.join(out, name), content)
    index = {"format": FORMAT, "base": base, "domain": model.domain or None, "precision": precision}
    limits = {"max_tokens": model.index.max_tokens, "stand_ins": model.index.stand_ins}
    bridge = {"bridge": "bridge" in graphs, "fixed": bool(model_config.bridge.fixed_length)}
    storage.write_json(storage.join(out, INDEX), index | limits | bridge)


def _require_exportable(model: ModelFolder, language: str) -> None:
    for key in (key for key in all_modules([language], model.model_config) if not key.pack):
        module = load_module(model, key)
        if key.kind == "decoder" and type(module) is not CausalDecoder:
            raise UserError(f"{key} is a {type(module).__name__}, which cannot be exported. Leave {language} out.")
        if sum(each.nbytes for each in module.parameters()) > _LARGEST_FILE:
            raise UserError(f"{key} is over 2 GB, the limit for an ONNX file.")


def _base_digest(model: ModelFolder) -> str:
    """A hash of the modules that all the languages were trained against: the bridge, or else the hubs."""
    model_config = model.model_config
    keys = [key for key in all_modules(model.languages, model_config) if not key.owner]
    files = map(model.module_file, keys or all_modules(model.index.coverage.hubs, model_config))
    return storage.digest(json.dumps([model.domain, *(file.digest for file in files)]).encode())


def _graphs(model: ModelFolder, language: str) -> Iterator[tuple[str, Any]]:
    kinds = "embedding", "encoder", "decoder"
    embedding, encoder, decoder = (load_module(model, key_of(kind, language, model.model_config)) for kind in kinds)
    projection = embedding.weight if decoder.projection is None else decoder.projection
    yield "embedding", modules.embedding_graph(embedding, language)
    yield "encoder", modules.encoder_graph(encoder)
    if encoder.adapter:
        yield "adapter", modules.adapter_graph(encoder.adapter)
    yield "reader", modules.reader_graph(decoder)
    yield "decoder", modules.decoder_graph(decoder, projection.numpy(), model.vocabulary(language))


def _serialize(graph: Any, precision: str) -> bytes:
    if precision == "fp32":
        return graph.SerializeToString()
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        logging.disable(logging.WARNING)  # it advises steps that are for other kinds of model
        try:
            # 7 bits, since without VNNI a CPU's 8-bit products overflow.
            quantize_dynamic(graph, file.name, ["MatMul"], per_channel=True, reduce_range=True)
        finally:
            logging.disable(logging.NOTSET)
        return Path(file.name).read_bytes()


def _runtime_files(model: ModelFolder) -> Iterator[tuple[str, bytes]]:
    package = Path(m2scale.__file__).parent
    files = sorted({file for pattern in _SOURCES.split() for file in package.glob(pattern)})
    yield from ((f"m2scale/{file.relative_to(package)}", file.read_bytes()) for file in files)
    yield from ((f"m2scale/{part}__init__.py", b"") for part in ("", "data/", "languages/", "search/", "storage/"))
    yield "translate.py", _SCRIPT.encode()
    declared = [line.partition(";")[0].replace("[data]", "").strip() for line in requires("m2scale") or []]
    for name, packages in (("requirements.txt", _REQUIREMENTS), ("requirements-files.txt", _FILE_REQUIREMENTS)):
        wanted = sorted({line for line in declared if line.partition(">")[0] in packages})
        yield name, "".join(f"{line}\n" for line in wanted).encode()
    if storage.exists(card := storage.join(model.location, CARD)):
        yield "MODEL.md", storage.read_bytes(card)
