"""What training does to a batch, so that a model copes with real text."""

import re

import numpy as np
import pytest

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.sentences import Sentences
from m2scale.tasks.task import Batch, Task
from m2scale.tasks.transforms.stand_ins import StandIns
from m2scale.tasks.transforms.tag import DomainTag
from m2scale.tasks.transforms.typos import SplitPieces, Typos
from m2scale.text.basic_spans import STAND_INS
from tests.support.runs import make_config, saved_digests, train_plainly
from tests.unit.test_text import TEXTS


@pytest.fixture
def changed(model):
    """The tokens of the sources, and the text of both sides, after a transform."""
    vocabulary = ModelFolder(model).vocabulary

    def apply(transform, sources=TEXTS["en"], targets=TEXTS["qaa"]):
        sides = [Sentences.of(list(map(vocabulary(c).encode, t))) for c, t in (("en", sources), ("qaa", targets))]
        batch = Batch(Task("en", "qaa"), *sides, corpora=np.arange(len(sources)) % 3)
        batch = transform(batch, np.random.default_rng(0), vocabulary)
        texts = [list(map(vocabulary(c).decode, s.rows())) for c, s in (("en", batch.source), ("qaa", batch.target))]
        return batch.source.rows(), *texts

    return apply


def test_typos_change_their_share_of_the_sources_words(changed):
    _, sources, targets = changed(Typos(0.3))
    pairs = list(zip(" ".join(sources).split(), " ".join(TEXTS["en"]).split(), strict=True))
    assert np.mean([new != old for new, old in pairs if len(old) > 3]) == pytest.approx(0.3, abs=0.08)
    assert all(new == old for new, old in pairs if len(old) <= 3)
    assert targets == TEXTS["qaa"]


def test_split_pieces_spell_the_same_text_in_more_tokens(changed):
    (whole, _, _), (split, sources, _) = changed(SplitPieces(0)), changed(SplitPieces(0.5))
    assert sources == TEXTS["en"]
    assert sum(map(len, split)) > 1.3 * sum(map(len, whole))


def test_a_placeholder_of_both_sides_becomes_the_same_stand_in(changed):
    _, (source,), (target,) = changed(StandIns(1), ["{name} sees %s"], ["%s {name} kaka"])
    first, second = re.findall(f"[{STAND_INS}]", source)
    assert (first != second, target) == (True, f"{second} {first} kaka")


def test_each_row_gets_the_tag_of_its_corpus(changed):
    _, sources, _ = changed(DomainTag((None, 0, 20), untagged_share=0))
    assert sources[:3] == [tag + line for tag, line in zip(["", "\x0e ", "\x0e\x14 "], TEXTS["en"], strict=False)]


@pytest.mark.integration
def test_training_with_every_aid_to_robustness_resumes_exactly(tmp_path):
    aids = ["tasks={typos: 0.2, split_pieces: 0.1, adversarial: 0.2}", "loss.stability=1"]
    whole, resumed = (make_config(tmp_path / name, *aids) for name in ("whole", "resumed"))
    (events,) = train_plainly(whole)
    train_plainly(make_config(tmp_path / "resumed", *aids, "train.steps=3"))
    train_plainly(resumed)
    assert saved_digests(whole.run_dir) == saved_digests(resumed.run_dir)
    assert [event.metrics["loss/stability"] for event in events if hasattr(event, "metrics")][-1] > 0
