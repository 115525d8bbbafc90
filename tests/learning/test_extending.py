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
from m2scale import Translator, UserError
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.export.folder import export_model
from m2scale.training.events import Record
from tests.support.runs import make_config, train_plainly

toys = ["loss.quiet=0.05", "model.backwards=true"]
quick = ["train={steps: 400, batch_tokens: 400, schedule: linear}", "model.dropout=0", "tasks.denoise=none"]
config = make_config(Path("work"), *toys, *quick, languages=["qaa"])
quiet = [event.metrics["loss/quiet"] for event in train_plainly(config)[0] if isinstance(event, Record)]
translator, text = Translator.load(config.run_dir), generate(50, seed=9)
with_term = translator.translate(text["qaa"][:1], "qaa", "en", glossary={text["qaa"][0].split()[0]: "zebra"})
try:
    export_model(ModelFolder(config.run_dir), ["en", "qaa"], "fp32", "export")
except UserError as error:
    refusal = str(error)
print(json.dumps([quiet, translator.translate(text["qaa"], "qaa", "en"), text["en"], with_term, refusal]))
"""


def apply_page(page, folder):
    """Returns the existing files that it changes."""
    for name, code in re.findall(r"(?s)```python\n# (\S+)\n(.*?)```", page):
        (folder / name).write_text(code)
    hunks = re.findall(r"--- (\S+)\n((?:[ +].*\n)+)", page)
    for name, hunk in hunks:
        lines, source = hunk.splitlines(keepends=True), (folder / name).read_text()
        before, after = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" ", " +"))
        assert source.count(before) == 1, before
        (folder / name).write_text(source.replace(before, after))
    return {name for name, _ in hunks}


def test_a_toy_term_and_a_toy_decoder_train_and_translate(tmp_path):
    shutil.copytree(ROOT / "m2scale", tmp_path / "m2scale")
    shutil.copytree(ROOT / "tests/support", tmp_path / "tests/support")
    changed = apply_page((ROOT / "docs/extending.md").read_text(), tmp_path)
    assert changed == {"m2scale/config/schema.py", "m2scale/tasks/choice.py", "m2scale/model/specs.py"}

    output = subprocess.check_output([sys.executable, "-c", _TRAIN_AND_TRANSLATE], cwd=tmp_path, text=True)
    quiet, translations, references, (with_term,), refusal = json.loads(output.splitlines()[-1])
    assert quiet[-1] < 0.7 * quiet[0]
    assert sum(map(str.__eq__, translations, references)) >= 25
    assert "zebra" in with_term.split()
    assert "decoder.en is a BackwardsDecoder, which cannot be exported" in refusal
