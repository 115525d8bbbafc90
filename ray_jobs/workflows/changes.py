"""Scores a model before and after fine-tuning, to show its gains and what it has forgotten."""

import logging
from itertools import groupby
from typing import Any

from data_tools.corpora.listing import list_sources
from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import starting_model
from m2scale.config import Config
from m2scale.errors import listing
from m2scale.evaluation.scoring import Scoring
from m2scale.inference.options import DecodeOptions
from m2scale.languages.direction import directions_among
from m2scale.text.pivot import DIRECT
from ray_jobs.workflows.evaluate import evaluate_job

log = logging.getLogger(__name__)


def measure_changes(config: Config) -> list[dict[str, Any]]:
    """BLEU before and after on each corpus of data.test, or else of data.valid."""
    pack = config.model.pack
    if pack and pack.is_source:  # it changes no direction that the model had
        return []
    plain, packed = DecodeOptions(), DecodeOptions(domain=pack.name if pack else None)
    if pack and pack.traits.role == "decoder":  # it takes no routes, so neither does its baseline
        plain = DecodeOptions(via=DIRECT)
        packed = DecodeOptions(via=DIRECT, decoder=pack.name, documents=pack.traits.option == "documents")
    base, trained = starting_model(config), ModelFolder(config.run_dir).view(packed.domain, packed.decoder)
    listed, changes = list_sources(config, "test") or list_sources(config, "valid"), []
    for number, group in groupby(listed, lambda each: each.corpus):
        sources = [each.source for each in group]
        pairs = sorted({pair for source in sources for pair in directions_among(source.natural_languages)})
        if pairs := [pair for pair in pairs if base.has_direction(pair) and trained.has_direction(pair)]:
            log.info("Scoring %s before and after.", name := storage.file_name(sources[0].files[0]))
            before, after = (
                evaluate_job(scoring, sources, pairs, tracked=False, cluster=config.cluster)["directions"]
                for scoring in (Scoring(base.location, plain), Scoring(trained.location, packed))
            )
            scores = {pair: {"before": before[pair]["bleu"], "after": after[pair]["bleu"]} for pair in before}
            changes.append({"corpus": name, "number": number, "directions": scores})
    scored = {code for each in listed for code in each.source.languages}
    if not pack and (unscored := sorted(set(base.languages) - scored)):
        log.warning("Nothing shows what was forgotten of %s. Add general text to data.test.", listing(unscored))
    return changes
