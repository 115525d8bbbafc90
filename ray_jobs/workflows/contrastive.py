"""Scores a contrastive test."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from data_tools.corpora.held_out import identify
from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import UserError
from m2scale.evaluation.publish import Destination
from m2scale.evaluation.scoring import Scoring
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction
from m2scale.pack_kind import kind_for_option
from m2scale.packs.document.contrastive import contrastive_accuracy
from ray_jobs.runtime.preflight import require_persistent


def contrastive_job(scoring: Scoring, prefix: str, directions: Sequence[Direction], out: str | None) -> dict[str, Any]:
    """Score a contrastive test set. Without a document-level decoder, the sentences are scored out of context."""
    if len(directions) != 1:
        raise UserError("A contrastive test has one direction. Name it, as in --directions en:fr.")
    require_persistent({"--out": out})
    folder, options, (pair,) = ModelFolder(scoring.model), scoring.options, directions
    if options.documents or options.decoder:
        options = replace(options, decoder=kind_for_option("documents").choose_decoder(folder, options))
    loaded = LoadedModel(folder, scoring.device, scoring.precision, max_languages=2)
    model = loaded.view(options.domain, options.decoder)
    model.folder.require_direction(pair)
    names = [f"{part}.{code}" for part in ("prev", "current") for code in pair]
    source = Source("text", tuple(storage.absolute(f"{prefix}.{name}") for name in names), tuple(names))
    rows = [row.texts for row in read_rows(source)]
    if not rows or len(rows) % 2:
        raise UserError(f"{source.files[0]} has {len(rows)} lines, but a contrastive test's come in pairs.")
    sides = list(map(list, zip(*rows, strict=True)))
    previous, current = (sides[0], sides[1]), (sides[2], sides[3])
    metrics = {"contrastive_accuracy": contrastive_accuracy(model, pair, previous, current)}
    name, digest = identify([source], None)
    test_set = "-".join(filter(None, [name, options.domain, options.decoder])), scoring.variant_digest(digest)
    files = {"scores.json": json.dumps(metrics).encode()}
    Destination(out and storage.absolute(out)).publish(folder, test_set, metrics, files)
    return metrics | {"pairs": len(rows) // 2}
