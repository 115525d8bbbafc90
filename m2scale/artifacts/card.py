"""README.md in a model folder: its languages, data, settings and scores."""

import io
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML

from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import Config
from m2scale.errors import listing
from m2scale.languages.direction import Direction
from m2scale.model.keys import all_modules
from m2scale.model.specs import spec_for

log = logging.getLogger(__name__)

CARD = "README.md"
_MAX_LISTED_DIRECTIONS = 100
_HISTORY = "\n## Training"  # where a card's account of its trainings starts
_OUR_OWN = (
    "It translates between any two of its languages. A direction that is not listed as supervised was never trained "
    "on real pairs, and is usually weaker."
)
_IMPORTED = (
    "Its weights come from the model that is named below, under `imported`, and that model's licence applies to them. "
    "The directions listed as supervised are those that it can be asked for. A language under `added` also "
    "translates to and from the others."
)


def describe(folder: ModelFolder) -> dict[str, Any]:
    index, sizes = folder.index, {code: len(folder.vocabulary(code)) for code in folder.languages}
    imported, directions = index.shape.imported, index.coverage.directions
    added = [str(pair) for pair in directions if index.shape.added.keys() & set(pair)]
    count = len(sizes) - len(index.shape.added)
    has_many = imported and len(directions) - len(added) == count * (count - 1) > _MAX_LISTED_DIRECTIONS
    return {
        "languages": folder.languages,
        "hubs": index.coverage.hubs,
        "supervised": ["all imported" if added else "all", *added] if has_many else list(map(str, directions)),
        "synthetic": list(map(str, index.coverage.synthetic)),
        "routes": {name: route.model_dump() for name, route in index.routes.items()},
        "domains": folder.domains,
        "decoders": folder.decoders,
        "sources": folder.sources,
        "method": index.method,
        "vocabularies": sizes,
        "parameters": sum(spec_for(key, index.shape, sizes).parameters for key in all_modules(sizes, index.shape)),
        "shape": index.shape.model_dump(exclude={"preset", "domain_tags", "pack", "imported"}),
        "step": index.step,
        "max_tokens": index.max_tokens,
    } | ({"imported": imported.model_dump(exclude={"languages"})} if imported else {})


def training_section(config: Config, report: Mapping[str, Any], metrics: Mapping[str, float]) -> str:
    """The card's section on one training. It omits folders, hosts and URL queries, since models get shared."""
    corpora = [
        {"files": list(map(storage.file_name, corpus.locations)), "rows": counts["kept"]}
        for corpus, counts in zip(config.data.train, report["corpora"], strict=True)
    ]
    wanted = {"seed": True, "method": True, "tasks": True, "loss": True, "train": True}
    settings = config.model_dump(mode="json", include=wanted, exclude={"train": {"init_from"}})
    scores = {name: round(value, 3) for name, value in metrics.items() if name.startswith("valid_")}
    parts = {"Data": corpora, "Settings": settings, "Validation scores (BLEU is greedy, on a sample)": scores or None}
    blocks = "".join(f"\n### {title}\n\n{_block(value)}" for title, value in parts.items())
    pack = f"the {config.model.pack.title}, for " if config.model.pack else ""
    return f"{_HISTORY} of {pack}{', '.join(report['languages'])}\n{blocks}"


def write_card(location: str, sources: Sequence[ModelFolder], section: str = "") -> None:
    """Write a model's card, with the training sections of the models that it was made from."""
    cards = [storage.join(source.location, CARD) for source in sources]
    earlier = [storage.read_bytes(card).decode(errors="replace") for card in cards if storage.exists(card)]
    history = dict.fromkeys(_HISTORY + part for card in earlier for part in card.split(_HISTORY)[1:])
    folder = ModelFolder(location)
    source = next(filter(folder.can_encode, folder.languages), folder.languages[0])
    target = next(filter(folder.can_generate, reversed(folder.languages)), folder.languages[-1])
    facts = {name: value for name, value in describe(folder).items() if name != "routes"}
    text = (
        f"# An m2scale translation model\n\n{_IMPORTED if folder.model_config.imported else _OUR_OWN}\n\n"
        f"    m2scale translate THIS_FOLDER --from {source} --to {target}\n\n## Model\n\n{_block(facts)}"
    )
    if routes := "".join(f"    {name}: {route}\n" for name, route in folder.index.routes.items()):
        text += f"\n## Default routes, chosen on validation text\n\n{routes}"
    storage.write_bytes(storage.join(folder.location, CARD), "".join([text, *history, section]).encode())
    if languages := folder.unfiltered_word_lists():
        log.warning(
            "Training sentences can be read from this model's word lists for %s. To pass it on without them, run: "
            "m2scale merge %s --no-word-lists --out NEW_FOLDER",
            listing(languages),
            folder.location,
        )


def validation_bleu(location: str) -> dict[Direction, float]:
    """The latest validation BLEU that a model's card records for each direction. Those of packs are left out."""
    if not storage.exists(card := storage.join(location, CARD)):
        return {}
    trainings = storage.read_bytes(card).decode(errors="replace").split(_HISTORY)[1:]
    return {
        Direction(source, target): float(score)
        for training in trainings
        if not training.startswith(" of the ")
        for source, target, score in re.findall(r"valid_bleu/([\w-]+):([\w-]+)'?:\s+(\d+\.\d+)", training)
    }


def _block(value: Any) -> str:
    """YAML, indented as code, so that no file name is read as markup."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(value, text)
    return "".join(f"    {line}\n" for line in text.getvalue().splitlines() if line != "...")
