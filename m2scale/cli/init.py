"""The init command."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from m2scale.errors import UserError

_TEMPLATE = """\
# Written by `m2scale init`. Check the corpora, then: m2scale train {name}
run_dir: runs/first
data:
  root: {root}
{corpora}\
# Sized for about {tokens:,} tokens a pair of languages.
{sizes}\
complete_pairs: {{rounds: 1}}    # a second stage, for the directions that have no pairs
cluster: {{workers: 1}}    # one for each GPU, if there are any
"""


def init(
    folder: Annotated[Path, Argument(help="A folder of corpus files, such as OPUS downloads.")],
    out: Annotated[Path, Option(help="The config to write.")] = Path("config.yaml"),
) -> None:
    """Write a first config for the corpora in a folder."""
    from data_tools.corpora.discovery import find_corpora
    from data_tools.corpora.sizing import sizes_for, tokens_per_pair
    from data_tools.corpora.sources import templates
    from m2scale import storage
    from m2scale.config.schema import Corpus

    folder, out = folder.expanduser(), out.expanduser()
    if os.path.lexists(out):
        raise UserError(f"{out} exists already. Choose another --out.")
    corpora, skipped = find_corpora(folder)
    if not any(len(entry.get("files") or entry["languages"]) > 1 for entry in corpora["train"]):
        raise UserError(f"Found no parallel text in {folder}. Name files like news.de-en.de and news.de-en.en.")
    lines = []
    for split in ("train", "valid", "test"):
        entries = [f"    - {json.dumps(entry, ensure_ascii=False)}\n" for entry in corpora[split]]
        lines += [f"  {split}:\n", *entries] if entries else [f"  # {split}: none was found; it takes the same form\n"]
    root = json.dumps(os.path.relpath(folder, out.parent), ensure_ascii=False)
    training = [Corpus.model_validate(entry) for entry in corpora["train"]]
    tokens = tokens_per_pair(source for corpus in training for source in templates(corpus, str(folder), "data.train"))
    sizes = "".join(f"{key}: {json.dumps(value)}\n" for key, value in sizes_for(tokens).items()).replace('"', "")
    text = _TEMPLATE.format(name=out.name, root=root, corpora="".join(lines), tokens=tokens, sizes=sizes)
    storage.write_bytes(str(out), text.encode())
    if skipped:
        print(f"Left out {len(skipped)} files that do not look like corpora: {', '.join(skipped[:5])}", file=sys.stderr)
    print(out)
