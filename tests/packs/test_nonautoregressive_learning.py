"""Each decoder learns to write qab from English, and then does so from qaa, which has another word order."""

import functools

import pytest

from data_tools.toy_languages import write_corpora
from m2scale import Translator, UserError
from m2scale.artifacts.run_config import load_extension_config
from m2scale.packs.nonautoregressive.phrase_table import look_up
from m2scale.search.beam import Search
from tests.support.decoders import TEXTS, bleu, scores
from tests.support.packs import extend, pack_config_file
from tests.support.runs import make_plan


@pytest.fixture(scope="module")
def extended(fluent_model, tmp_path_factory):
    @functools.cache
    def with_pack(kind, **pack):
        # As in their recipes, they practise qaa's word order on the model's own translations. No pair has qaa and qab.
        data = write_corpora(folder := tmp_path_factory.mktemp(kind), ["qaa", "qab"], 3000) | {"valid": []}
        only_qab = "tasks.directions=hub", "train.freeze=[decoder.en.*, decoder.qaa.*]"
        return extend(fluent_model, folder, kind, 150, *only_qab, data=data, **pack)

    return with_pack


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ctc", {}),
        ("masked", {"decoder_layers": 3}),
        ("blocks", {}),
        ("fertility", {}),
        ("fertility", {"copies": "translations"}),
        ("fertility", {"copies": "phrases"}),
    ],
)
def test_a_decoder_learns_zero_shot_too(extended, kind, settings):
    supervised, zero_shot = scores(extended(kind, **settings), decoder=kind)
    assert supervised > 85
    assert zero_shot > 75


def test_a_pack_stores_a_phrase_table_for_each_source_and_its_decoder_reads_it(extended):
    """No pair has qaa and qab, so that table is composed through English."""
    model = Translator.load(extended("fertility", copies="phrases")).router.model.view(decoder="fertility")
    tables, decode = model.generator("qab").decoder.phrases.by_language, model.vocabulary("qab").decode
    for code in ("en", "qaa"):
        rows = list(map(model.vocabulary(code).encode, TEXTS[code]))
        looked_up = [decode([t for _, phrase in look_up(tables[code], row) for t in phrase]) for row in rows]
        right = [
            word in line.split() for text, line in zip(looked_up, TEXTS["qab"], strict=True) for word in text.split()
        ]
        assert sum(right) > 0.9 * sum(len(line.split()) for line in TEXTS["qab"])
    with_tables = model.search(rows, "qaa", ["qab"], Search(1))
    tables.clear()
    without = model.search(rows, "qaa", ["qab"], Search(1))
    assert without != with_tables
    assert bleu([decode(best.tokens) for (best,) in without[0]]) > 60


def test_a_parallel_decoder_keeps_terms_and_spans_and_refuses_the_rest(extended):
    translator, line = Translator.load(extended("ctc")), "old dog sees red fox {name}"
    (found,) = translator.translate([line], "en", "qab", decoder="ctc", glossary={"dog": "zebra"})
    assert {"zebra", "{name}"} < set(found.split())
    for target, options, cause in [
        ("qab", {"beam": 4}, "has no beam"),
        ("qab", {"no_repeat": 2}, "cannot avoid repeats"),
        ("qaa", {}, "not trained to write qaa"),
    ]:
        with pytest.raises(UserError, match=cause):
            translator.translate([], "en", target, decoder="ctc", **options)


def test_only_the_pack_is_trained_and_two_merge_into_an_unchanged_model(cli, extended, fluent_model, tmp_path):
    plan = make_plan(load_extension_config(fluent_model, pack_config_file(tmp_path, "ctc", 1)))
    assert list(map(str, plan.trained)) == ["decoder.qab.ctc"]
    assert cli("merge", extended("ctc"), extended("masked"), "--out", tmp_path / "both")[0] == 0
    both = Translator.load(tmp_path / "both")
    assert (both.decoders, both.domains) == (["ctc", "masked"], [])
    for decoder, origin in ((None, fluent_model), ("ctc", extended("ctc")), ("masked", extended("masked"))):
        options = {"source": "qaa", "targets": ["qab"], "decoder": decoder}
        assert both.candidates(TEXTS["qaa"], **options) == Translator.load(origin).candidates(TEXTS["qaa"], **options)
