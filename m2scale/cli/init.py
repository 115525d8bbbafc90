"""The init command."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from m2scale.errors import UserError

_OPUS = "opus:"
_START = """\
# Written by `m2scale init`. Check the corpora, then: m2scale train {name}
run_dir: runs/first
data:
"""
_FOLDER_SETTINGS = """\
  root: {root}
{corpora}\
# Sized for about {rows:,} rows, on one {device}. Delete these sections, and each run chooses them from the
# prepared data and its workers, by the same rules.
{sizes}\
"""
_OPUS_SETTINGS = """\
  train:
{corpus}\
# Training holds out some rows for validation, and chooses a model and a schedule for the rest.
"""
_END = """\
complete_pairs: {{rounds: 1}}    # a second stage, for the directions that have no pairs
cluster: {{workers: 1}}    # one for each GPU, if there are any
"""
_HELD_OUT = (
    "    # Held out from the training corpora. data.clean.overlap, which is on, keeps these rows out of training.\n"
)


def init(
    source: Annotated[str, Argument(help="A folder of corpus files, or opus:NAME for a corpus of OPUS.")],
    each: Annotated[
        str | None, Option("--for", help="With opus:NAME, the languages to pair with English, as in de,fr.")
    ] = None,
    out: Annotated[Path, Option(help="The config to write.")] = Path("config.yaml"),
) -> None:
    """Write a first config for the corpora in a folder, or for a public corpus."""
    from m2scale import storage

    if os.path.lexists(out := out.expanduser()):
        raise UserError(f"{out} exists already. Choose another --out.")
    if source.startswith(_OPUS) != bool(each):
        raise UserError("opus:NAME and --for go together, as in: m2scale init opus:Europarl --for de,fr")
    text = _for_opus(source.removeprefix(_OPUS), each, out) if each else _for_folder(Path(source).expanduser(), out)
    storage.write_bytes(str(out), text.encode())
    print(out)


def _for_opus(name: str, languages: str, out: Path) -> str:
    """It names today's version, so that the config gives the same data anywhere."""
    from data_tools.corpora.listing import list_sources
    from data_tools.corpora.opus import OpusSource
    from m2scale.config import Config
    from m2scale.config.loading import checked

    corpus = {"opus": name, "for": languages.replace(",", " ").split()}
    config = checked(Config, {"run_dir": str(out.parent / "runs/first"), "data": {"train": [corpus]}}, _OPUS + name)
    entries = [each.source.entry for each in list_sources(config, "train") if isinstance(each.source, OpusSource)]
    for entry in entries:
        pairs = f"{entry.alignment_pairs:,} pairs, " if entry.alignment_pairs else ""
        print(f"{entry}: {pairs}{entry.size / 1000:,.1f} MB to download.", file=sys.stderr)
    pinned = _entries([corpus | {"version": entries[0].version}])
    return (_START + _OPUS_SETTINGS + _END).format(name=out.name, corpus=pinned)


def _for_folder(folder: Path, out: Path) -> str:
    from data_tools.corpora.discovery import find_corpora
    from data_tools.corpora.estimates import estimate_settings, measure
    from data_tools.corpora.listing import ListedSource, coverage_of
    from data_tools.corpora.sources import templates
    from data_tools.corpora.validation_sample import held_out_lines
    from m2scale.config import Config
    from m2scale.config.automatic import KEYS, chosen_settings, nest, with_pending
    from m2scale.languages.direction import directions_among
    from ray_jobs.runtime.gpus import may_have_gpus

    corpora, skipped = find_corpora(folder)
    if not any(len(_languages(entry)) > 1 for entry in corpora["train"]):
        raise UserError(f"Found no parallel text in {folder}. Name files like news.de-en.de and news.de-en.en.")
    config = Config.model_validate({"run_dir": "runs/first", "data": corpora})
    sources = [templates(corpus, str(folder), "data.train")[0] for corpus in config.data.train]
    training = [ListedSource("train", place, source) for place, source in enumerate(sources)]
    coverage, sizes = coverage_of(config, training), list(map(measure, sources))
    validated = {pair for entry in corpora["valid"] for pair in directions_among(_languages(entry))}
    slices = held_out_lines(sizes, set(coverage.directions) - validated)
    held_out = [corpora["train"][place] | {"lines": lines} for place, lines in slices.items()]
    data = corpora | {"valid": corpora["valid"] + held_out}
    config = with_pending(Config.model_validate({"run_dir": config.run_dir, "data": data}), frozenset(KEYS))
    chosen = chosen_settings(
        estimate_settings(config, coverage, list(zip(training, sizes, strict=True)), may_have_gpus())
    )
    splits = {split: _entries(corpora[split]) for split in ("train", "valid", "test")}
    splits["valid"] += _HELD_OUT + _entries(held_out) if held_out else ""
    text = (_START + _FOLDER_SETTINGS + _END).format(
        name=out.name,
        root=json.dumps(os.path.relpath(folder, out.parent), ensure_ascii=False),
        corpora="".join(
            f"  {split}:\n{entries}" if entries else f"  # {split}: none was found; it takes the same form\n"
            for split, entries in splits.items()
        ),
        rows=sum(size.rows for size in sizes),
        device="GPU" if may_have_gpus() else "CPU",
        sizes="".join(f"{key}: {json.dumps(value)}\n" for key, value in nest(chosen).items()).replace('"', ""),
    )
    if skipped:
        print(f"Left out {len(skipped)} files that do not look like corpora: {', '.join(skipped[:5])}", file=sys.stderr)
    if held_out:
        print("Some training rows are held out, for the pairs that have no validation files.", file=sys.stderr)
    return text


def _languages(entry: dict[str, Any]) -> list[str]:
    return list(entry.get("files") or entry["languages"])


def _entries(entries: list[dict[str, Any]]) -> str:
    return "".join(f"    - {json.dumps(entry, ensure_ascii=False)}\n" for entry in entries)
