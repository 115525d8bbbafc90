"""Choosing a route for each zero-shot direction, and keeping it with the model."""

import json
import re
import shutil

import pytest
import requests

from data_tools.corpora.sources import Source
from data_tools.corpora.zero_shot_text import zero_shot_text
from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.model_index import Route
from m2scale.evaluation.routes import choose_route
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from tests.support.server import Server
from tests.unit.test_export import run_export

TEXTS = generate(60, seed=4)
COVERAGE = Coverage(["en"], [Direction.parse(name) for name in ("en:qaa", "en:qab", "qaa:en", "qab:en")], [])


def spoilt(count):
    """The references, of which the first `count` are replaced by other sentences."""
    return [*TEXTS["qaa"][:count], *TEXTS["qab"][count:]]


@pytest.mark.parametrize(
    ("direct", "pivoted", "via"), [(30, 5, "en"), (5, 30, None), (10, 10, None), (11, 10, None), (60, 60, None)]
)
def test_the_pivot_is_chosen_only_where_it_is_significantly_better(direct, pivoted, via):
    route = choose_route(spoilt(direct), spoilt(pivoted), tuple(TEXTS["qab"]), "qab", "en")
    assert (route.via, route.pivot_bleu > route.direct_bleu) == (via, pivoted < direct)


def test_a_few_sentences_never_choose_the_pivot():
    assert choose_route(TEXTS["qaa"][:5], TEXTS["qab"][:5], tuple(TEXTS["qab"][:5]), "qab", "en").via is None


def source(folder, name, **texts):
    for code, lines in texts.items():
        (folder / f"{name}.{code}").write_text("".join(f"{line}\n" for line in lines))
    return Source("text", tuple(str(folder / f"{name}.{code}") for code in texts), tuple(texts))


def test_validation_text_is_sampled_evenly_and_without_blanks(tmp_path):
    sources = [source(tmp_path, "valid", qaa=["", *TEXTS["qaa"]], qab=["x", *TEXTS["qab"]], qac=["x", *TEXTS["qac"]])]
    found = zero_shot_text(COVERAGE, sources, 20)
    assert list(found) == [("qaa", "qab"), ("qab", "qaa")]
    assert found["qaa", "qab"] == list(zip(TEXTS["qaa"], TEXTS["qab"], strict=True))[::3]
    assert zero_shot_text(COVERAGE, sources, 0) == zero_shot_text(COVERAGE, sources, 20, ["qaa", "qab"]) == {}


def test_validation_sets_that_share_their_hub_text_are_joined(tmp_path):
    first = source(tmp_path, "first", en=TEXTS["en"][:40], qaa=TEXTS["qaa"][:40])
    second = source(tmp_path, "second", qab=TEXTS["qab"][:9:-1], en=TEXTS["en"][:9:-1])
    apart = source(tmp_path, "apart", en=TEXTS["en"][40:], qab=TEXTS["qab"][40:])
    expected = list(zip(TEXTS["qaa"], TEXTS["qab"], strict=True))[10:40]
    assert zero_shot_text(COVERAGE, [first, second], 100)["qaa", "qab"] == expected
    assert zero_shot_text(COVERAGE, [first, apart], 100) == {}


@pytest.fixture(scope="module")
def routed(model, tmp_path_factory):
    """A model that pivots from qaa to qab, and goes directly the other way."""
    ModelFolder(model).copy_to(folder := str(tmp_path_factory.mktemp("routed")))
    figures = {"hub": "en", "direct_bleu": 10.0, "sentences": 100}
    routes = {
        "qaa:qab": Route(via="en", pivot_bleu=20.0, p_value=0.001, **figures),
        "qab:qaa": Route(via=None, pivot_bleu=9.0, p_value=None, **figures),
    }
    ModelFolder(folder).index.model_copy(update={"routes": routes}).publish(folder)
    return folder


def test_merge_keeps_a_route_only_with_its_hub(cli, model, routed, tmp_path):
    assert cli("merge", model, routed, "--out", tmp_path / "all")[0] == 0
    assert ModelFolder(str(tmp_path / "all")).index.routes == ModelFolder(routed).index.routes
    _, _, err = cli("merge", routed, "--languages=qaa,qab", "--out", tmp_path / "two")
    assert (ModelFolder(str(tmp_path / "two")).index.routes, "now translated directly" in err) == ({}, True)


LINES = TEXTS["qaa"][:12]


def test_auto_takes_the_recorded_route_of_each_target(routed):
    translator = Translator.load(routed)
    direct, pivoted = (translator.translate(LINES, "qaa", "qab", via=via) for via in ("none", "en"))
    assert direct != pivoted
    assert translator.translate(LINES, "qaa", "qab") == pivoted
    assert translator.translate(LINES, "qaa", "qab", via=None) == direct
    assert translator.translate(direct, "qab", "qaa") == translator.translate(direct, "qab", "qaa", via="none")
    both = translator.candidates(LINES, "qaa", ["qab", "en"])
    assert [best.text for best, *_ in both["qab"]] == pivoted
    assert [best.text for best, *_ in both["en"]] == translator.translate(LINES, "qaa", "en", via="none")


@pytest.mark.needs_kind("simultaneous")
def test_a_model_with_no_routes_is_direct_and_waiting_never_pivots(model, routed):
    plain, translator = Translator.load(model), Translator.load(routed)
    assert plain.translate(LINES, "qaa", "qab") == translator.translate(LINES, "qaa", "qab", via="none")
    assert translator.translate(LINES, "qaa", "qab", wait=2) == plain.translate(LINES, "qaa", "qab", wait=2)


@pytest.fixture
def files(tmp_path):
    test = source(tmp_path, "test", qaa=TEXTS["qaa"][:25], qab=TEXTS["qab"][:25])
    return [f"{code}={file}" for code, file in zip(test.languages, test.files, strict=True)]


def test_evaluate_scores_what_translate_writes_and_zero_shot_bleu_stays_direct(cli, routed, files, tmp_path):
    results = {}
    for via in ("auto", "none"):
        options = [f"--via={via}", "--tokenizer=char", "--no-ter", "--out", tmp_path / via, "--json"]
        results[via] = json.loads(cli("evaluate", routed, *files, *options)[1])
        written = cli("translate", routed, "--from=qaa", "--to=qab", f"--via={via}", "-i", tmp_path / "test.qaa")[1]
        assert (tmp_path / via / "qaa.qab.txt").read_text() == written
    auto, direct = (results[via]["directions"]["qaa:qab"] for via in ("auto", "none"))
    assert (auto["via"], direct["via"]) == ("en", None)
    assert auto["bleu"] == auto["pivot_bleu"] != auto["direct_bleu"] == direct["bleu"]
    assert results["auto"]["zero_shot_bleu"] == results["none"]["zero_shot_bleu"] != results["auto"]["routed_bleu"]
    assert re.search(r"qaa:qab +[\d.]+ +[\d.]+ +via en", cli("evaluate", routed, *files, "--no-ter", "--beam=1")[1])


def test_info_and_the_card_show_both_routes(cli, routed, tmp_path):
    assert re.search(
        r"qaa:qab +10.0 +20.0 +0.001 +100 +via en\s+qab:qaa +10.0 +9.0 +100 +direct", cli("info", routed)[1]
    )
    assert json.loads(cli("info", routed, "--json")[1])["routes"]["qaa:qab"]["via"] == "en"
    cli("merge", routed, "--out", tmp_path)
    assert "qaa:qab: through en (BLEU 10.0 directly, 20.0 through en)" in (tmp_path / "README.md").read_text()


def test_choose_routes_records_the_scores_of_evaluate_and_changes_no_weights(cli, model, files, tmp_path):
    ModelFolder(model).copy_to(copy := str(tmp_path / "model"))
    assert cli("choose-routes", copy, *files)[0] == 0
    route = ModelFolder(copy).index.routes["qab:qaa"]
    scores = json.loads(cli("evaluate", model, *files, "--no-ter", "--json")[1])["directions"]["qab:qaa"]
    assert (route.direct_bleu, route.pivot_bleu) == (round(scores["bleu"], 2), round(scores["pivot_bleu"], 2))
    assert ModelFolder(copy).digest == ModelFolder(model).digest
    status, _, err = cli("choose-routes", copy, files[0], files[1].replace("qab=", "en="))
    assert (status, "no text for a zero-shot direction" in err) == (2, True)


@pytest.mark.integration
def test_an_export_takes_the_same_routes_while_it_has_the_hub(cli, routed, tmp_path):
    assert cli("export", routed, "--out", tmp_path)[0] == 0
    translator, text = Translator.load(routed), "\n".join(LINES)

    def exported(*options):
        return run_export(tmp_path, "--from=qaa", "--to=qab", *options, text=text).stdout.splitlines()

    direct = translator.translate(LINES, "qaa", "qab", via="none")
    assert exported() == translator.translate(LINES, "qaa", "qab") != direct
    assert exported("--via=none") == direct
    shutil.rmtree(tmp_path / "languages/en")
    assert exported() == direct


@pytest.mark.parametrize("default", ["auto", "none"])
def test_a_server_takes_the_route_of_the_request_and_otherwise_its_own(routed, default):
    translator = Translator.load(routed)
    server = Server(translator, via=default).start()

    def post(via):
        return requests.post(f"{server.url}/translate", json={"q": LINES, "source": "qaa", "target": "qab", "via": via})

    try:
        for via in (None, "auto", "none", "en"):
            assert post(via).json()["translatedText"] == translator.translate(LINES, "qaa", "qab", via=via or default)
        assert post("fr").status_code == 400
    finally:
        server.stop()
