"""Long generated lines with names to copy: the default method learns them, and a fixed bridge does not."""

import random
import re
from statistics import fmean

from data_tools import toy_languages
from m2scale.config import load_config
from m2scale.config.schema import Generation
from m2scale.evaluation.bleu import bleu_for
from m2scale.inference.generate import generate, load_for_generation
from m2scale.training.events import Notice
from tests.support.runs import SMALL, make_config, train_plainly, write_config

MAX_CLAUSES = 5


def generate_long(count, seed):
    """Lines of up to five sentences, each after a made-up name that is the same in every language."""
    draw, clauses = random.Random(seed), toy_languages.generate(MAX_CLAUSES * count, seed)
    texts = {language: [] for language in clauses}
    for first in range(0, MAX_CLAUSES * count, MAX_CLAUSES):
        names = ["".join(draw.choices("FHJQWXZ0123456789", k=3)) for _ in range(draw.randint(1, MAX_CLAUSES))]
        for language, lines in clauses.items():
            texts[language].append(" ".join(f"{name}: {lines[first + n]};" for n, name in enumerate(names)))
    return texts


TEXT = generate_long(100, seed=1)
SETTINGS = [
    "model={width: 64, heads: 4, feed_forward: 128, decoder_layers: 2, dropout: 0, tie_output: true}",
    "train={steps: 400, batch_tokens: 400, learning_rate: 0.005, warmup_steps: 40, schedule: linear, log_every: 100}",
]


def train(folder, *overrides):
    """BLEU from qaa to en, the share of names that arrive, and the run's warnings."""
    data = toy_languages.write_corpora(folder, ["qaa"], 4000, generate_long)
    config = load_config(write_config(folder, SMALL | {"data": data}), [*SETTINGS, *overrides])
    warnings = [event.text for event in train_plainly(config)[0] if isinstance(event, Notice)]
    model = load_for_generation(
        config.run_dir, "cpu", "fp32"
    )  # by itself, since Translator puts back a name with digits
    written = [each.text for each in generate(model, TEXT["qaa"], TEXT["qaa"], "qaa", ["en"], Generation())["en"]]
    names = [
        name in line for line, wanted in zip(written, TEXT["en"], strict=True) for name in re.findall(r"\w+:", wanted)
    ]
    return bleu_for("en").corpus_score(written, [TEXT["en"]]).score, fmean(names), warnings


def test_the_default_method_translates_them_and_copies_their_names(tmp_path):
    bleu, names, warnings = train(tmp_path)
    assert bleu > 70
    assert names > 0.8
    assert warnings == []


def test_the_fixed_method_does_not(tmp_path):
    bleu, names, _ = train(tmp_path, "method=fixed")
    assert bleu < 35
    assert names < 0.4


def test_a_run_that_cannot_use_its_source_says_so(tmp_path):
    config = make_config(tmp_path, "train.steps=100", "train.optimizer=adamw", languages=["qaa"])
    side = tmp_path / "train.en-qaa.qaa"
    side.write_text("".join(reversed(side.read_text().splitlines(keepends=True))))
    (warning,) = (event.text for event in train_plainly(config)[0] if isinstance(event, Notice))
    assert "hardly uses its source in en:qaa, qaa:en" in warning
    assert "train.optimizer=muon" in warning
