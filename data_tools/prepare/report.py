"""What a preparation kept and dropped."""

import shutil
from collections import Counter, defaultdict
from typing import Any

from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.progress import Part
from m2scale import storage
from m2scale.data.prepared import Manifest
from m2scale.data.views import view_name
from m2scale.errors import redact_all


def write_report(preparation: Preparation, manifest: Manifest) -> dict[str, Any]:
    """Write report.json and dropped.jsonl to the run's data folder, and return the report."""
    config, parts = preparation.config, preparation.of("train")
    folder = storage.join(config.run_dir, "data")
    by_corpus, pieces, words = defaultdict(list), Counter[str](), Counter[str]()
    for part in parts:
        by_corpus[part.listed.corpus].append(part)
        for language, result in part.encoded.items():
            pieces[language] += result.get("pieces", 0)
            words[language] += result.get("words", 0)
    dropped_parts = [part.indexed["files"][0] for part in preparation.parts if part.indexed]
    report = {
        "corpora": [
            {"name": " ".join(corpus.locations)} | _opus_files(by_corpus[number]) | _corpus_counts(by_corpus[number])
            for number, corpus in enumerate(config.data.train)
        ],
        "directions": {str(pair): _size(manifest, *pair) for pair in manifest.coverage.directions},
        "languages": {
            code: {"vocabulary": entry.size, "pieces_per_word": round(pieces[code] / max(1, words[code]), 2)}
            for code, entry in manifest.vocabularies.items()
        },
        "warnings": preparation.warnings,
        "dropped_file": storage.join(folder, "dropped.jsonl"),
        "dropped_digest": storage.digest(" ".join(dropped_parts).encode()),
    }
    report = redact_all(report)
    report_file, dropped_file = storage.join(folder, "report.json"), storage.join(folder, "dropped.jsonl")
    if not (storage.exists(report_file) and storage.exists(dropped_file) and storage.read_json(report_file) == report):
        with storage.open_write(dropped_file) as combined:
            for name in dropped_parts:
                with storage.open_read(storage.join(manifest.store, name)) as dropped:
                    shutil.copyfileobj(dropped, combined)
        storage.write_json(report_file, report)
    return report


def _opus_files(parts: list[Part]) -> dict[str, list[str]]:
    """The addresses that a corpus from OPUS was read from, which say its version."""
    files = {part.listed.source.files[0] for part in parts if part.listed.source.format == "opus"}
    return {"downloads": sorted(files)} if files else {}


def _corpus_counts(parts: list[Part]) -> dict[str, Any]:
    """A row of a multi-way corpus is kept if any of its pairs is; `dropped_by_pair` has the rest."""
    by_pair: dict[str, Counter[str]] = defaultdict(Counter)
    for part in parts:
        for view, counts in part.indexed["dropped_by_view"].items():
            by_pair[view].update(counts)
    return {
        "kept": sum(part.indexed["kept"] for part in parts),
        "dropped": dict(sum((Counter(part.indexed["dropped"]) for part in parts), Counter())),
        "dropped_by_pair": {view: dict(counts) for view, counts in by_pair.items() if counts},
    }


def _size(manifest: Manifest, source: str, target: str) -> dict[str, int]:
    shards = manifest.train[view_name(source, target)]
    return {
        "rows": sum(shard.rows for shard in shards),
        "source_tokens": sum(shard.tokens[source] for shard in shards),
        "target_tokens": sum(shard.tokens[target] for shard in shards),
    }
