"""docs/extending.md, applied to a copy of the source."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

_TRAIN_AND_TRANSLATE = """
import json, sys
from pathlib import Path
from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.training.events import Record
from tests.support.packs import extend
from tests.support.runs import make_config, train_plainly

quick = ["train={steps: 50, batch_tokens: 400}", "model.dropout=0", "tasks.denoise=none"]
config = make_config(Path("work"), "loss.quiet=0.5", *quick, languages=["qaa"])
quiet = [event.metrics["loss/quiet"] for event in train_plainly(config)[0] if isinstance(event, Record)]
text, written = generate(50, seed=9), []
for steps in (1, 150):
    translator = Translator.load(extend(sys.argv[1], Path(f"pack-{steps}"), "backwards", steps))
    written.append(translator.translate(text["en"], "en", "qab", decoder="backwards"))
glossary = {text["en"][0].split()[-1]: "zebra"}
with_term = translator.translate(text["en"][:1], "en", "qab", decoder="backwards", glossary=glossary)
print(json.dumps([quiet, *written, text["qab"], with_term]))
"""


def apply_page(page, folder):
    """Returns the existing files that it changes."""
    for name, code in re.findall(r"(?s)```python\n# (\S+)\n(.*?)```", page):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(code)
    hunks = re.findall(r"--- (\S+)\n((?:[ +].*\n)+)", page)
    for name, hunk in hunks:
        lines, source = hunk.splitlines(keepends=True), (folder / name).read_text()
        before, after = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" ", " +"))
        assert source.count(before) == 1, before
        (folder / name).write_text(source.replace(before, after))
    return {name for name, _ in hunks}


def test_a_toy_term_and_a_toy_pack_train_and_translate(fluent_model, tmp_path):
    shutil.copytree(ROOT / "m2scale", tmp_path / "m2scale")
    shutil.copytree(ROOT / "tests/support", tmp_path / "tests/support")
    changed = apply_page((ROOT / "docs/extending.md").read_text(), tmp_path)
    assert changed == {"m2scale/config/training.py", "m2scale/tasks/choice.py", "m2scale/pack_kind.py"}

    output = subprocess.check_output(
        [sys.executable, "-c", _TRAIN_AND_TRANSLATE, fluent_model], cwd=tmp_path, text=True
    )
    quiet, untrained, trained, references, (with_term,) = json.loads(output.splitlines()[-1])
    assert quiet[-1] < 0.7 * quiet[0]
    assert sum(map(str.__eq__, untrained, references)) < 5
    assert sum(map(str.__eq__, trained, references)) >= 25
    assert "zebra" in with_term.split()
