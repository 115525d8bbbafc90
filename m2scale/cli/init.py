"""The init command."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from m2scale.errors import UserError

_TEMPLATE = """\
# Written by `m2scale init`. Check the corpora, then: m2scale train {name}
run_dir: runs/first
data:
  root: {root}
{corpora}\
# Sized for about {tokens:,} tokens in the mean pair of languages.
{sizes}\
complete_pairs: {{rounds: 1}}    # a second stage, for the directions that have no pairs
cluster: {{workers: 1}}    # one for each GPU, if there are any
"""
_HELD_OUT = (
    "    # Held out from the training corpora. data.clean.overlap, which is on, keeps these rows out of training.\n"
)


def init(
    folder: Annotated[Path, Argument(help="A folder of corpus files, such as OPUS downloads.")],
    out: Annotated[Path, Option(help="The config to write.")] = Path("config.yaml"),
) -> None:
    """Write a first config for the corpora in a folder."""
    from data_tools.corpora.discovery import find_corpora
    from data_tools.corpora.sizing import Sizing, measure
    from data_tools.corpora.sources import templates
    from data_tools.corpora.validation_sample import held_out_lines
    from m2scale import storage
    from m2scale.config.schema import Corpus
    from m2scale.languages.direction import directions_among

    folder, out = folder.expanduser(), out.expanduser()
    if os.path.lexists(out):
        raise UserError(f"{out} exists already. Choose another --out.")
    corpora, skipped = find_corpora(folder)
    if not any(len(_languages(entry)) > 1 for entry in corpora["train"]):
        raise UserError(f"Found no parallel text in {folder}. Name files like news.de-en.de and news.de-en.en.")
    training = (templates(Corpus.model_validate(entry), str(folder), "data.train")[0] for entry in corpora["train"])
    sizes = list(map(measure, training))
    sizing = Sizing(sizes)
    validated = {pair for entry in corpora["valid"] for pair in directions_among(_languages(entry))}
    slices = held_out_lines(sizes, set(sizing.coverage.directions) - validated)
    held_out = [corpora["train"][place] | {"lines": lines} for place, lines in slices.items()]
    splits = {split: _entries(corpora[split]) for split in ("train", "valid", "test")}
    splits["valid"] += _HELD_OUT + _entries(held_out) if held_out else ""
    text = _TEMPLATE.format(
        name=out.name,
        root=json.dumps(os.path.relpath(folder, out.parent), ensure_ascii=False),
        corpora="".join(
            f"  {split}:\n{entries}" if entries else f"  # {split}: none was found; it takes the same form\n"
            for split, entries in splits.items()
        ),
        tokens=sizing.mean_tokens,
        sizes="".join(f"{key}: {json.dumps(value)}\n" for key, value in sizing.settings().items()).replace('"', ""),
    )
    storage.write_bytes(str(out), text.encode())
    if skipped:
        print(f"Left out {len(skipped)} files that do not look like corpora: {', '.join(skipped[:5])}", file=sys.stderr)
    if held_out:
        print("Some training rows are held out, for the pairs that have no validation files.", file=sys.stderr)
    print(out)


def _languages(entry: dict[str, Any]) -> list[str]:
    return list(entry.get("files") or entry["languages"])


def _entries(entries: list[dict[str, Any]]) -> str:
    return "".join(f"    - {json.dumps(entry, ensure_ascii=False)}\n" for entry in entries)
