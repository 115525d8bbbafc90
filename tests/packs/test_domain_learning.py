"""A pack learns the generated domain `old`."""

import pytest

from m2scale import Translator, UserError
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_extension_config
from tests.support.domains import domain_config, in_the_domain, share_right
from tests.support.runs import saved_digests, train_plainly
from tests.unit.test_export import LINES, exported_lines
from tests.unit.test_text import OLD_MODEL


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
