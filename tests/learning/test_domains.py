"""In the generated domain `old`, qaa and qab each have other words for some things."""

import json

import pytest

from data_tools.toy_languages import generate, write_corpora
from m2scale import Translator, UserError
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_extension_config, load_run_config
from ray_jobs.workflows.changes import measure_changes
from tests.support.runs import SMALL, saved_digests, train_plainly, write_config
from tests.unit.test_export import LINES, exported_lines
from tests.unit.test_text import OLD_MODEL

GENERAL = generate(60, seed=9)


def in_the_domain(count, seed):
    texts = generate(count, seed)
    for code, ending in (("qaa", "xý"), ("qab", "wö")):
        texts[code] = [" ".join(word + ending * (word[0] in "kb") for word in line.split()) for line in texts[code]]
    return texts


def domain_config(folder, languages=("qaa", "qab"), **model):
    data = write_corpora(folder, list(languages), 2000, in_the_domain)
    train = SMALL["train"] | {"steps": 120, "batch_tokens": 300, "schedule": "linear", "warmup_steps": 10}
    return write_config(folder, SMALL | {"data": data, "model": model, "train": train, "vocab": {}})


def share_right(model, source, target, texts, **options):
    found = Translator.load(model).translate(texts[source], source, target, **options)
    return sum(map(str.__eq__, found, texts[target])) / len(found)


@pytest.fixture(scope="module")
def extended(fluent_model, tmp_path_factory):
    config = load_extension_config(
        fluent_model, domain_config(tmp_path_factory.mktemp("old"), pack={"name": "old"}), ["train.steps=200"]
    )
    train_plainly(config)
    return config.run_dir


def test_a_pack_learns_its_domain_zero_shot_too(extended):
    texts = in_the_domain(60, seed=9)
    assert share_right(extended, "en", "qab", texts) < 0.3
    assert share_right(extended, "en", "qab", texts, domain="old") > 0.8
    assert share_right(extended, "qaa", "qab", texts, domain="old") > 0.5


def test_without_its_domain_nothing_changes(extended, fluent_model):
    new, old = ModelFolder(extended), ModelFolder(fluent_model)
    assert (new.index.modules, new.index.vocabularies) == (old.index.modules, old.index.vocabularies)
    assert Translator.load(extended).translate(LINES, "qaa", "en") == Translator.load(fluent_model).translate(
        LINES, "qaa", "en"
    )
    with pytest.raises(UserError, match="Did you mean 'old'"):
        Translator.load(extended).translate(LINES, "qaa", "en", domain="olde")


def test_new_pieces_shorten_the_domains_text_and_old_ones_keep_their_numbers(extended):
    general, own = (ModelFolder(extended).view(name).vocabulary("qab") for name in (None, "old"))
    lines = in_the_domain(60, seed=9)["qab"]
    assert own.spellings[: len(general)] == general.spellings
    assert sum(map(len, own.piece_ids(lines))) < 0.7 * sum(map(len, general.piece_ids(lines)))
    assert [own.decode(own.encode(line)) for line in lines] == lines


def test_a_domain_exports(cli, extended, tmp_path):
    assert cli("export", extended, "--out", tmp_path, "--domain=old")[0] == 0
    assert exported_lines(tmp_path) == Translator.load(extended).translate(LINES, "qaa", "qab", domain="old")


def test_packs_merge_and_two_workers_resume_one_exactly(cli, extended, fluent_model, tmp_path):
    def train(name, *settings):
        file = domain_config(tmp_path / name, ["qaa"], pack={"name": "second", "rank": 4, "pieces": 0}, dropout=0.1)
        config = load_extension_config(fluent_model, file, ["train.schedule=inverse_sqrt", *settings])
        train_plainly(config, workers=2)
        return config.run_dir

    train("resumed", "train.steps=2")
    second = train("whole", "train.steps=4")
    assert saved_digests(second) == saved_digests(train("resumed", "train.steps=4"))
    assert cli("merge", extended, second, "--out", tmp_path / "both")[0] == 0
    both = Translator.load(tmp_path / "both")
    for domain, origin in (("old", extended), ("second", second)):
        assert both.translate(LINES, "qaa", "en", domain=domain) == Translator.load(origin).translate(
            LINES, "qaa", "en", domain=domain
        )
    with pytest.raises(UserError, match="The domain second has no language 'qab'"):
        both.translate(LINES, "qaa", "qab", domain="second")
    assert cli("merge", extended, "--languages=en,qab", "--out", tmp_path / "cut")[0] == 0
    assert sorted(ModelFolder(str(tmp_path / "cut")).index.packs["old"].vocabularies) == ["en", "qab"]


@pytest.mark.parametrize("kind", ["run/model", "sel", "none"])
def test_a_model_of_format_1_takes_a_pack(kind, tmp_path):
    config = load_extension_config(
        str(OLD_MODEL.parents[1] / kind), domain_config(tmp_path, pack={"name": "old", "pieces": 0}), ["train.steps=20"]
    )
    train_plainly(config)
    texts, translator = in_the_domain(20, seed=9), Translator.load(config.run_dir)
    before, after = (
        sum(translator.score(texts["en"], texts["qab"], "en", "qab", domain=name)) for name in (None, "old")
    )
    assert after > before


@pytest.mark.parametrize(
    ("languages", "model", "cause"),
    [
        (["qaa"], {}, "names nothing to add"),
        (["qaa"], {"pack": {"name": "old"}}, "already has"),
        (["qac"], {"pack": {"name": "new"}}, "add-language"),
    ],
)
def test_what_extend_cannot_do_is_refused(cli, extended, tmp_path, languages, model, cause):
    status, _, message = cli("extend", extended, domain_config(tmp_path, languages, **model))
    assert (status, cause in message, (tmp_path / "run").exists()) == (2, True, False)


def test_fine_tuning_keeps_the_other_languages_and_reports_what_was_forgotten(fluent_model, tmp_path):
    general = write_corpora(tmp_path / "general", ["qaa", "qab"], 1)["test"][0]["files"]
    tests = [
        {"files": {"en": "test.en", "qaa": "test.qaa"}},
        {"files": {c: f"general/{f}" for c, f in general.items()}},
    ]
    settings = [f"train.init_from={fluent_model}", "train.steps=60", f"data.test={json.dumps(tests)}"]
    config = load_run_config(domain_config(tmp_path, ["qaa"]), settings)
    train_plainly(config)
    tuned, base = ModelFolder(config.run_dir), ModelFolder(fluent_model)
    assert (tuned.languages, tuned.index.modules["decoder.qab"]) == (base.languages, base.index.modules["decoder.qab"])
    own, other = (change["directions"] for change in measure_changes(config))
    assert own["en:qaa"]["after"] > own["en:qaa"]["before"] + 20
    assert other["en:qaa"]["after"] < other["en:qaa"]["before"] - 20
    assert other["qab:en"]["after"] > 20


def test_a_corpus_tag_chooses_between_two_translations(fluent_model, tmp_path):
    general = write_corpora(tmp_path / "general", ["qab"], 2000)["train"][0]["files"]
    own = {"files": {code: f"train.en-qab.{code}" for code in ("en", "qab")}, "domain": "old"}
    corpora = [own, {"files": {code: f"general/{file}" for code, file in general.items()}}]
    settings = [
        f"train.init_from={fluent_model}",
        f"data.train={json.dumps(corpora)}",
        "data.valid=[]",
        "train.steps=450",
    ]
    config = load_run_config(
        domain_config(tmp_path, ["qab"]), [*settings, "tasks={directions: [en:qab], denoise: none}"]
    )
    train_plainly(config)
    assert share_right(config.run_dir, "en", "qab", in_the_domain(60, seed=9), domain="old") > 0.7
    assert share_right(config.run_dir, "en", "qab", GENERAL) > 0.7
