"""Corpora of OPUS and test sets of sacreBLEU, by name, from a local server."""

import copy
import hashlib
import io
import json
import pickle
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from sacrebleu import DATASETS

from data_tools.corpora import opus
from data_tools.corpora.estimates import measure
from data_tools.corpora.held_out import identify, read_test_sets
from data_tools.corpora.listing import list_sources
from data_tools.corpora.readers import read_rows
from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import load_config
from m2scale.errors import UserError
from ray_jobs.workflows.addition_configs import addition_configs
from tests.support.corpora import prepare, stored_pairs
from tests.support.opus import local_opus
from tests.support.runs import write_config

PACKAGING = Path(__file__).parents[1] / "packaging"
EUROPARL = {"opus": "Europarl", "for": ["de"]}


@pytest.fixture
def server(tmp_path, monkeypatch):
    opus._ask.cache_clear()
    with local_opus(tmp_path / "cache", monkeypatch) as server:
        yield server


def lines(code, mark="", count=20):
    return [f"Line {number} in {code}{mark}." for number in range(count)]


def publish(server, corpus, version, *pairs, count=20):
    texts = ({code: lines(code, f" of {version}", count) for code in pair.split("-")} for pair in pairs)
    return [server.publish(corpus, version, each) for each in texts]


def config_of(folder, **data):
    return load_config(write_config(folder, {"run_dir": "run", "data": data}))


def sources_of(folder, split="train", **data):
    return [listed.source for listed in list_sources(config_of(folder, **data), split)]


def first_rows(sources):
    return [dict(zip(source.languages, next(read_rows(source)).texts, strict=True)) for source in sources]


def test_each_language_gets_its_own_side_of_the_latest_version(server, tmp_path):
    publish(server, "Europarl", "v7", "de-en")
    paths = publish(server, "Europarl", "v8", "de-en", "en-fr", "fr-de")
    assert stored_pairs(tmp_path, EUROPARL | {"for": ["de", "fr"]}) == list(
        zip(lines("en", " of v8"), lines("de", " of v8"), strict=True)
    )
    report = json.loads((tmp_path / "run/data/report.json").read_text())
    assert report["corpora"][0]["downloads"] == [server.url + path for path in paths[:2]]
    corpora = [{"opus": "Europarl", "languages": ["de", "fr"], "lines": "3:"}, EUROPARL | {"version": 7}]
    assert first_rows(sources_of(tmp_path, train=corpora)) == [
        {"de": "Line 3 in de of v8.", "fr": "Line 3 in fr of v8."},
        {"en": "Line 0 in en of v7.", "de": "Line 0 in de of v7."},
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "chosen"),
    [
        ("deu_Latn", "de", "de"),
        ("pt-BR", "pt pt_br", "pt_br"),
        ("pt", "pt pt_BR", "pt"),
        ("zh", "ze_zh zh_tw zh_cn", "zh_cn"),
        ("zh-Hant", "zhs zht", "zht"),
        ("zh", "cmn yue", "cmn"),
        ("nb", "nn no", "no"),
        ("ja", "jp", "jp"),
        ("fa", "pes", "pes"),
    ],
)
def test_a_language_is_found_however_opus_spells_it(server, tmp_path, ours, theirs, chosen):
    publish(server, "Talks", "v1", *("-".join(sorted(["en", code])) for code in theirs.split()))
    (row,) = first_rows(sources_of(tmp_path, train=[{"opus": "Talks", "for": ours}]))
    assert row == {"en": "Line 0 in en of v1.", ours: f"Line 0 in {chosen} of v1."}


def test_a_much_larger_spelling_is_pointed_out_and_can_be_chosen(server, tmp_path, caplog):
    publish(server, "Talks", "v1", "en-zh", count=1)
    publish(server, "Talks", "v1", "en-zh_cn", "en-zh_tw")
    sources_of(tmp_path, train=[{"opus": "Talks", "for": "zh"}])
    assert ("en-zh_cn has 20" in caplog.text, "zh_tw" in caplog.text) == (True, False)
    corpus = {"opus": "Talks", "languages": ["zh", "en"], "columns": ["zh_cn", "en"]}
    assert first_rows(sources_of(tmp_path, train=[corpus]))[0]["zh"] == "Line 0 in zh_cn of v1."


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        (EUROPARL | {"opus": "EUROPARL"}, "data.train.0: .* Did you mean 'Europarl'"),
        (EUROPARL | {"version": "v9"}, "no version v9 of Europarl. It has: v7, v8"),
        (EUROPARL | {"for": "fi"}, "has no en-fi. Set 'version' to one that has: v7"),
        (EUROPARL | {"for": "zh-TW"}, "has no en-zh-TW. It pairs en with: de, pt, zh"),
        (EUROPARL | {"for": ["pt", "pt-BR"]}, "would both be OPUS's Europarl v8 en-pt"),
        (EUROPARL | {"for": "en"}, "Take it out of 'for'"),
        (EUROPARL | {"file": "a.tsv"}, "give either"),
        ({"opus": "Europarl"}, "name the pairs"),
        ({"file": "a.tsv", "version": "v1"}, "goes with 'opus'"),
        ({"sacrebleu": "WMT14", "for": "de"}, "Did you mean 'wmt14'"),
        ({"sacrebleu": "wmt14", "languages": ["en", "de", "fi"]}, "no direction with fi .* It has: cs-en, de-en"),
        ({"sacrebleu": "wmt14"}, "name its 'languages'"),
    ],
)
def test_what_does_not_exist_is_refused_before_any_download(server, tmp_path, corpus, message):
    publish(server, "Europarl", "v7", "en-fi")
    publish(server, "Europarl", "v8", "de-en", "en-pt", "en-zh")
    with pytest.raises(UserError, match=message):
        sources_of(tmp_path, train=[corpus])
    assert {path for path, _ in server.requests} <= {"/opusapi"}


def test_a_run_keeps_its_version_and_needs_neither_the_server_nor_the_cache_again(server, tmp_path):
    publish(server, "Europarl", "v7", "de-en")
    first, _ = prepare(tmp_path, [EUROPARL])
    publish(server, "Europarl", "v8", "de-en")
    shutil.rmtree(tmp_path / "cache")
    opus._ask.cache_clear()
    server.requests.clear()
    assert (prepare(tmp_path, [EUROPARL])[0], server.requests) == (first, [])
    assert stored_pairs(tmp_path / "new", EUROPARL)[0][0] == "Line 0 in en of v8."


def test_a_stored_pin_still_chooses_its_version(server, tmp_path):
    shutil.copytree(PACKAGING / "pins", tmp_path / "run/data/pins")
    (source,) = sources_of(tmp_path, train=[EUROPARL])
    assert source.files == ("https://object.pouta.csc.fi/OPUS-Europarl/v7/moses/de-en.txt.zip",)
    assert (source.columns, server.requests) == (("en", "de"), [])


def test_a_machine_with_another_cache_fetches_what_it_reads(server, tmp_path, monkeypatch):
    publish(server, "Europarl", "v8", "de-en")
    rows = first_rows(sources := sources_of(tmp_path, train=[EUROPARL]))
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("M2SCALE_CACHE", str(tmp_path / "worker"))
    assert first_rows(pickle.loads(pickle.dumps(sources))) == rows


def test_without_the_api_a_new_run_uses_what_this_machine_has(server, tmp_path, caplog):
    publish(server, "Europarl", "v8", "de-en")
    server.statuses = [502]
    with pytest.raises(UserError, match=r"Cannot use the OPUS API .* 502"):
        sources_of(tmp_path, train=[EUROPARL])
    rows = first_rows(sources_of(tmp_path, train=[EUROPARL]))
    opus._ask.cache_clear()
    server.statuses = [502] * 9
    assert first_rows(sources_of(tmp_path, train=[EUROPARL])) == rows
    assert "earlier reply" in caplog.text


@pytest.mark.parametrize(
    "damage", [lambda _: b"<html>Log in</html>", lambda content: content.replace(b"7 in", b"8 in")]
)
def test_a_damaged_zip_is_not_kept(server, tmp_path, damage):
    (path,) = publish(server, "Europarl", "v8", "de-en")
    intact, server.files[path] = server.files[path], damage(server.files[path])
    with pytest.raises(UserError, match="not kept"):
        prepare(tmp_path, [EUROPARL])
    server.files[path] = intact
    assert len(stored_pairs(tmp_path, EUROPARL)) == 20


def test_init_and_plan_size_a_run_without_downloading(server, cli, tmp_path):
    publish(server, "Europarl", "v8", "de-en", "en-fr", count=3000)
    assert cli("init", "opus:Europarl", "--out", file := tmp_path / "a.yaml")[0] == 2
    assert "Europarl v8 de-en: 3,000 pairs" in cli("init", "opus:Europarl", "--for=de,fr", "--out", file)[2]
    assert load_config(str(file)).data.train[0].version == "v8"
    assert json.loads(cli("plan", file, "--json")[1])["chosen"]["model.preset"] == "small"
    assert {path for path, _ in server.requests} == {"/opusapi"}
    (source,) = sources_of(tmp_path, train=[EUROPARL | {"lines": "::3"}])
    listed, counted = measure(source), measure(source.downloaded())
    assert (listed.rows, listed.tokens) == (counted.rows, pytest.approx(counted.tokens, rel=0.5))


def test_the_tutorials_configs_hold_out_their_test_pairs(server, tmp_path):
    publish(server, "Tatoeba", "v1", "de-en", "en-fr", "de-fr", "en-es", "de-es", count=400)
    texts = re.findall(r"(?s)```yaml\n(.*?)```", (PACKAGING.parents[1] / "docs/real-text.md").read_text())
    for text, pair in zip(texts, [("de", "fr"), ("de", "es")], strict=True):
        (tmp_path / "a.yaml").write_text(text)
        preparation = Preparation(load_config(str(tmp_path / "a.yaml"), ["vocab.size=300"]))
        (corpus,) = write_report(preparation, preparation.run())["corpora"]
        assert [part.listed.source.languages for part in preparation.of("test")] == [pair]
        assert corpus["dropped"]["overlap"] > 0


def sgm(code, pair):
    return f'<doc docid="{pair}" genre="news">\n<seg id="1">{code}  &amp; {pair}</seg>\n</doc>\n'


def xml(pair):
    def side(tag, code, translator=""):
        return f'<{tag} lang="{code}" translator="{translator}"><p><seg id="1">{code}{translator}</seg></p></{tag}>'

    sides = side("src", pair[:2]) + side("ref", pair[3:], "A") + side("ref", pair[3:], "B")
    return f'<dataset><doc id="story" origlang="{pair[:2]}">{sides}</doc></dataset>'


@pytest.fixture
def mirror(server, tmp_path, monkeypatch):
    """Serves generated text under the file names that the real set has, and gives sacreBLEU that address and sum."""

    def serve(name):
        dataset, files = copy.copy(DATASETS[name]), {}
        for pair, paths in dataset.langpairs.items():
            for path, code in zip([paths["path"]] if isinstance(paths, dict) else paths, pair.split("-"), strict=False):
                files[path] = xml(pair) if path.endswith(".xml") else sgm(code, "all" if name == "wmt13" else pair)
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as tar:
            for path, text in files.items():
                (member := tarfile.TarInfo(path)).size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        server.files["/test.tgz"] = content.getvalue()
        dataset.data, dataset.md5 = [f"{server.url}/test.tgz"], [hashlib.md5(content.getvalue()).hexdigest()]
        dataset._outdir, dataset._rawdir = str(tmp_path / "sacrebleu"), str(tmp_path / "sacrebleu/raw")
        monkeypatch.setitem(DATASETS, name, dataset)
        return dataset

    return serve


def held_out(folder, name, split="test"):
    train = [{"files": {"en": "a", "deu": "b", "fi": "c"}}]
    return sources_of(folder, split, train=train, **{split: [{"sacrebleu": name}]})


def test_each_direction_has_the_text_that_sacrebleu_gives_it(mirror, server, tmp_path):
    dataset, sources = mirror("wmt19"), held_out(tmp_path, "wmt19")
    tests = {str(pair): text for pair, text in read_test_sets(sources, ["en", "deu", "fi"]).items()}
    assert (sorted(tests), len(server.requests)) == (["deu:en", "en:deu", "en:fi", "fi:en"], 1)
    assert tests["deu:en"].sources == list(dataset.source("de-en")) == ["de &amp; de-en"]
    assert tests["deu:en"].references == [line.strip() for (line,) in dataset.references("de-en")]
    assert (tests["en:deu"].references, tests["en:deu"].documents[0][-5:]) == (["de &amp; en-de"], "en-de")
    assert identify(sources, None)[0] == "wmt19"


def test_a_set_in_xml_has_its_official_reference(mirror, tmp_path):
    mirror("wmt21/B")
    assert first_rows(held_out(tmp_path, "wmt21/B")) == [{"deu": "de", "en": "enB"}]
    mirror("wmt21/AB")
    with pytest.raises(UserError, match="several references"):
        first_rows(held_out(tmp_path, "wmt21/AB"))


def test_validation_reads_a_text_of_both_directions_once(mirror, tmp_path):
    mirror("wmt13")
    assert len(sources := held_out(tmp_path, "wmt13", "valid")) == 1
    assert sorted(map(str, read_test_sets(sources, ["en", "deu"]))) == ["deu:en", "en:deu"]


def test_a_wrong_sum_is_refused_and_sacrebleus_own_download_is_used(mirror, server, tmp_path):
    dataset, sources = mirror("wmt14"), held_out(tmp_path, "wmt14")
    dataset.maybe_download()
    server.files["/test.tgz"] += b"changed"
    (tmp_path / "sacrebleu").rename(tmp_path / "aside")
    with pytest.raises(UserError, match="MD5"):
        first_rows(sources)
    (tmp_path / "aside").rename(tmp_path / "sacrebleu")
    assert first_rows(sources)[0] == {"deu": "de &amp; de-en", "en": "en &amp; de-en"}


def test_each_added_language_gets_only_its_own_pairs(server, tmp_path):
    publish(server, "Europarl", "v8", "de-en", "en-fr")
    config = config_of(tmp_path, train=[EUROPARL | {"for": ["de", "fr"]}], test=[{"sacrebleu": "wmt14"}])
    child = addition_configs(config, ModelFolder(str(PACKAGING / "format-3/run/model")))["fr"]
    assert [listed.source for listed in list_sources(child, "train")] == [list_sources(config, "train")[1].source]
    assert [listed.source.languages for listed in list_sources(child, "test")] == [("en", "fr"), ("fr", "en")]
