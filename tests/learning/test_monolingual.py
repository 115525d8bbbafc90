"""A generated language, qad, is learnt from its own text, with few pairs or none. A representor learns from pairs."""

import random
from statistics import fmean

import pytest
from sacrebleu import corpus_bleu

from data_tools.prepare.lexicon import Words, both_ways
from data_tools.toy_languages import generate, lexicon_of
from m2scale import Translator
from m2scale.artifacts.merge import merge_models
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from ray_jobs.workflows.addition_configs import addition_configs
from tests.support.runs import SMALL, make_config, train_plainly, write_config

ENGLISH = lexicon_of("en")
# One word in five is a loan, as names and numbers are.
QAD = {
    word: word if number % 5 == 0 else other
    for kind, own in ENGLISH.items()
    for number, (word, other) in enumerate(zip(own, lexicon_of("qac")[kind], strict=True))
}


def english(count, seed):
    """As in real text, each word has company that it prefers."""
    draw = random.Random(seed)

    def after(word, kind):
        liked = random.Random(f"{word} {kind}").sample(ENGLISH[kind], len(ENGLISH[kind]))
        return draw.choices(liked, [0.6**rank for rank in range(len(liked))])[0]

    def sentence():
        words = [draw.choice(ENGLISH["number"])]
        for kind in ("adjective", "noun", "verb", "adjective", "noun"):
            words.append(after(words[-1], kind))
        return " ".join(words[draw.randrange(3) :])

    return [sentence() for _ in range(count)]


def in_qad(lines):
    return [" ".join(map(QAD.get, line.split())) for line in lines]


TEST = english(60, seed=9)


def config_file(folder, method, steps, pairs=0, **settings):
    texts = {
        "en": english(8000, 1),
        "qad": in_qad(english(8000, 2)),
        "valid.en": english(30, 3),
        "valid.qad": in_qad(english(30, 4)),
    }
    texts |= {"pairs.en": english(pairs, 5), "pairs.qad": in_qad(english(pairs, 5))}
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines))
    train, valid = ([{"files": {code: prefix + code}} for code in ("en", "qad")] for prefix in ("", "valid."))
    paired = [{"files": {code: f"pairs.{code}" for code in ("en", "qad")}}]
    own = {
        "data": {"train": train + paired, "valid": []} if pairs else {"train": train, "valid": valid},
        "tasks": {"monolingual": method, "lexicon_batches": steps * 2 // 3, "stand_ins": 0},
        "model": {},
        "train": SMALL["train"]
        | {"steps": steps, "batch_tokens": 250, "schedule": "linear", "log_every": 50, "warmup_steps": 10},
    }
    return write_config(folder, SMALL | own | settings)


def added(base, folder, method, steps, pairs=0):
    config = load_run_config(config_file(folder, method, steps, pairs), [f"train.init_from={base}"])
    child = addition_configs(config, ModelFolder(base))["qad"]
    (events,) = train_plainly(child)
    merge_models([ModelFolder(base), ModelFolder(child.run_dir)], str(folder / "merged"), {})
    return folder / "merged", events[-1].metrics


def scores(model):
    translate = Translator.load(model).translate
    out, back = translate(in_qad(TEST), "qad", "en"), translate(TEST, "en", "qad")
    return corpus_bleu(out, [TEST]).score, corpus_bleu(back, [in_qad(TEST)]).score


def test_a_lexicon_is_induced_from_sentences_that_share_nothing_but_habits():
    there, back = both_ways(Words.of(english(8000, 1)), Words.of(in_qad(english(8000, 2))))
    assert sum(there[word] == other and back[other] == word for word, other in QAD.items()) >= 0.9 * len(QAD)


def test_a_language_with_no_pair_is_added_and_chosen_by_round_trips(fluent_model, tmp_path):
    model, metrics = added(fluent_model, tmp_path, "unsupervised", 120)
    assert min(scores(model)) > 75
    assert {"valid_loss/en:qad:online", "valid_loss/qad:en:online", "loss/critic"} < set(metrics)
    through_english = Translator.load(fluent_model).translate(TEST, "en", "qab")
    assert corpus_bleu(Translator.load(model).translate(in_qad(TEST), "qad", "qab"), [through_english]).score > 60


def test_a_run_needs_no_parallel_text_at_all(tmp_path):
    config = load_run_config(config_file(tmp_path, "unsupervised", 150, model=SMALL["model"] | {"dropout": 0}))
    train_plainly(config)
    assert min(scores(config.run_dir)) > 60
    assert not any("classifier" in name for name in ModelFolder(config.run_dir).index.modules)


@pytest.fixture(scope="module")
def control(fluent_model, tmp_path_factory):
    """The mean score from the same pairs, text and number of steps, with no round trips."""
    return fmean(scores(added(fluent_model, tmp_path_factory.mktemp("control"), "none", 120, pairs=40)[0]))


@pytest.mark.parametrize("method", ["dual", "autoencoder", "backtranslation"])
def test_round_trips_teach_what_a_few_pairs_leave_out(fluent_model, control, tmp_path, method):
    found = scores(added(fluent_model, tmp_path, method, 120, pairs=40)[0])
    assert min(found) > 60
    assert fmean(found) > control + 5


@pytest.mark.parametrize("groups", ["{}", "{all: {languages: [en, qaa]}}"])
def test_a_representor_learns_both_ways(tmp_path, groups):
    train = "train={steps: 200, batch_tokens: 300, schedule: linear, warmup_steps: 20, log_every: 100}"
    model = f"model={{representor: true, width: 64, dropout: 0, groups: {groups}}}"
    config, texts = (
        make_config(tmp_path, train, model, "tasks.denoise=none", languages=["qaa"], pairs=2000),
        generate(60, 9),
    )
    (events,) = train_plainly(config)
    for source, target in (("en", "qaa"), ("qaa", "en")):
        assert (
            corpus_bleu(Translator.load(config.run_dir).translate(texts[source], source, target), [texts[target]]).score
            > 70
        )
    assert not any(name.startswith("encoder") for name in ModelFolder(config.run_dir).index.modules)
    assert ("loss/discriminator" in events[-1].metrics) == (groups != "{}")
