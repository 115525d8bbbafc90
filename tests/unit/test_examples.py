"""The example corpora, built from a local server with generated text in the sources' layouts, and the recipes."""

import gzip
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import combinations
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from data_tools.corpora.listing import coverage_of, list_sources
from data_tools.corpora.readers import read_rows
from data_tools.examples import europarl, europarl_v7, fillets, help_pages, published, tatoeba
from data_tools.examples.__main__ import CORPORA, build
from m2scale.config import load_config
from m2scale.errors import UserError
from m2scale.parallel.plan import Plan
from ray_jobs.workflows.sweep import sweep_configs

ROOT = Path(__file__).parents[2]
RECIPES = sorted({*ROOT.glob("recipes/**/*.yaml")} - {*ROOT.glob("recipes/sweeps/*")})
SENTENCES = [f"This is sentence number {number} of many." for number in range(300)]


def text_in(code):
    return "".join(f"{'' if code == 'en' else code + ' '}{sentence}\n" for sentence in SENTENCES).encode()


def tar_of(files, compression):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=f"w:{compression}") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def help_package(code):
    def page(number):
        return (
            f'<p id="par_id1">{code} {number}: <span class="emph">Save</span> &amp; <span class="switchinline">'
            '<span hidden="true" id="MAC1">Command</span><span hidden="true" id="default1">Ctrl</span></span></p>'
            f'<h2 id="hd_id2">Untranslated {number}</h2><p id="par_id3">{code} repeated</p><p>{code} {number} debug</p>'
        ).encode()

    pages = {f"./usr/share/libreoffice/help/{code}/text/shared/{number}.html": page(number) for number in range(200)}
    return package_of(pages)


def package_of(files):
    members = {"debian-binary": b"2.0\n", "control.tar.xz": b"odd", "data.tar.xz": tar_of(files, "xz")}
    return b"!<arch>\n" + b"".join(
        f"{name:48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2) for name, data in members.items()
    )


def fillets_packages():
    """Each level has a line that French lacks, and one with no recording."""
    scripts, sounds = {}, {}
    for level in (f"level{number}" for number in range(40)):
        for code in ("cs", "de", "fr"):
            names = ["a-1", "silent", *(["b"] if code != "fr" else [])]
            line = 'dialogId("{0}", "font_big",\n"Say \\"{0}\\".")\ndialogStr(\n"{1} {2} {0}")\n'
            text = (line.format(name, code, level) for name in names)
            scripts[f"./fillets-ng/script/{level}/dialogs_{code}.lua"] = "".join(text).encode()
        sounds |= {f"./fillets-ng/sound/{level}/cs/{name}.ogg": f"{level} {name}".encode() for name in ("a-1", "b")}
    return {"fillets-ng-data": package_of(scripts), "fillets-ng-data-cs": package_of(sounds)}


def sitting():
    """A heading outside any turn, and five turns. Each ends with a sentence that French lacks."""
    turn = """<Speaker id="{0}">
      <ParallelChunk><en>Speech {0}.</en><fr>Discours {0}.</fr></ParallelChunk>
      <ParallelChunk>
        <en>Tea &amp; cake, <Alignment>
            <DiscourseConnective>however</DiscourseConnective>
          </Alignment>, are late.</en>
        <fr>
          <DiscourseConnective>Pourtant</DiscourseConnective>, on dit <Alignment>
            <DiscourseConnective>qu'</DiscourseConnective>
          </Alignment>ils tardent.</fr>
      </ParallelChunk>
      <ParallelChunk><en>(Applause)</en><fr/></ParallelChunk>
    </Speaker>"""
    heading = "<ParallelChunk><en>Opening</en><fr>Ouverture</fr></ParallelChunk>"
    return f"<DOCUMENT>{heading}{''.join(map(turn.format, range(5)))}</DOCUMENT>"


def write_sources(folder):
    for code in ("en", "de", "fr", "cs"):
        for split in ("train", "val", "test_2016_flickr"):
            (folder / f"{split}.{code}.gz").write_bytes(gzip.compress(text_in(code)))
        package = f"libreoffice-help-{help_pages.PACKAGES[code]}_{help_pages.VERSION}_all.deb"
        (folder / package).write_bytes(help_package(code))
    for name, content in fillets_packages().items():
        (folder / f"{name}_{fillets.VERSION}_all.deb").write_bytes(content)
    for name in ("src.eng", *(f"ref.{code}" for code in published.NTREX_LANGUAGES.split())):
        (folder / f"newstest2019-{name}.txt").write_bytes(b"One.\r\nTwo.\r\n")
    for code, name in tatoeba.LANGUAGES.items():
        with zipfile.ZipFile(folder / f"{name}-eng.zip", "w") as archive:
            rows = (f"{text}\t{start} {text}\tCC-BY 2.0\n" for text in SENTENCES for start in (code, "second"))
            archive.writestr(f"{name}.txt", "".join(rows))
            archive.writestr("_about.txt", "About.")
    for code in europarl_v7.LANGUAGES:
        sides = {f"europarl-v7.{code}-en.{side}": text_in(side) for side in ("en", code)}
        (folder / f"{code}-en.tgz").write_bytes(tar_of(sides, "gz"))
    for day in (day for split in europarl.SPLITS.values() for day in split.days.split()):
        (folder / f"ep-{day}.xml").write_text(sitting())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    write_sources(folder := tmp_path_factory.mktemp("sources"))
    with (
        pytest.MonkeyPatch.context() as patch,
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http,
    ):
        patch.setenv("M2SCALE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(tatoeba, "HELD_OUT", 10)
        for name, value in {"PAIRS": 50, "HELD_OUT": 10, "RESERVED": 5}.items():
            patch.setattr(europarl_v7, name, value)
        for name, split in europarl.SPLITS.items():
            patch.setitem(europarl.SPLITS, name, split._replace(rows=5))
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.fixture(scope="module")
def corpora(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    for name in CORPORA:
        build(name, folder, server)
    return folder


def lines(file):
    return gzip.decompress(file.read_bytes()).decode().splitlines()


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: str(recipe.relative_to(ROOT)))
def test_every_recipe_names_its_source_and_finds_its_files_there(recipe, corpora):
    root, text = YAML(typ="safe").load(recipe)["data"]["root"], recipe.read_text()
    if root == CORPORA["multi30k"][1]:
        name = "multi30k"
    elif (folder := (recipe.parent / root).resolve()) == ROOT.resolve() / "runs/stamps":
        assert "python -m data_tools.stamps corpora/multi30k runs/stamps" in text
        return
    else:
        name = folder.name
        assert folder.parent == ROOT.resolve() / "corpora"
        assert f"python -m data_tools.examples {name}\n" in text
    config = load_config(str(recipe), [f"data.root={corpora / name}", "train.init_from=null"])
    sources = [listed.source for split in ("train", "valid", "test") for listed in list_sources(config, split)]
    assert sources
    assert all(next(read_rows(source)).malformed is None for source in sources if source.lines == ":")


@pytest.mark.parametrize(("name", "codes"), [("tatoeba", tatoeba.LANGUAGES), ("europarl-v7", europarl_v7.LANGUAGES)])
def test_no_sentence_is_in_two_parts_and_all_stay_aligned(corpora, name, codes):
    folder = corpora / name
    parts = [lines(folder / f"{split}.en.gz") for split in ("valid", "test")]
    for code in codes:
        assert lines(folder / f"test.{code}.gz") == [f"{code} {english}" for english in parts[1]]
        pairs = [line.split("\t") for line in lines(folder / f"train.en-{code}.tsv.gz")]
        assert all(translation == f"{code} {english}" for english, translation in pairs)
        parts.append([english for english, _ in pairs])
        parts += [[line.removeprefix(f"{code} ") for line in lines(file)] for file in folder.glob(f"mono.{code}.gz")]
    assert all(set(first).isdisjoint(second) for first, second in combinations(parts, 2))
    assert sum(map(len, parts)) == {"tatoeba": 300, "europarl-v7": 20 + 3 * 50}[name]


def test_europarl_keeps_whole_turns_in_order_without_their_annotations(corpora):
    train, test = ([*map(json.loads, lines(corpora / f"europarl/{split}.jsonl.gz"))] for split in ("train", "test"))
    assert [record["document"] for record in train] == [f"01-01-15/{turn}" for turn in (0, 0, 1, 1, 2)]
    assert [record["document"] for record in test] == [*["00-11-13/0"] * 2, *["00-11-15/2"] * 2, "00-11-17/4"]
    assert [record["translation"] for record in train[:2]] == [
        {"en": "Speech 0.", "fr": "Discours 0."},
        {"en": "Tea & cake, however, are late.", "fr": "Pourtant, on dit qu'ils tardent."},
    ]


def test_help_keeps_new_translated_paragraphs_with_their_markup(corpora):
    records = [json.loads(line) for file in corpora.glob("help/*") for line in lines(file)]
    assert sum("repeated" in record["translation"]["en"] for record in records) == 1
    assert not any(word in str(records) for word in ("Untranslated", "debug", "Command"))
    record = json.loads(lines(corpora / "help/valid.jsonl.gz")[-1])
    number = record["document"].removeprefix("shared/")
    assert record["translation"]["cs"] == f"cs {number}: Save & Ctrl"
    assert record["markup"]["cs"] == f"cs {number}: <b>Save</b> &amp; Ctrl"


def test_fillets_has_each_recording_with_its_text_and_no_level_in_two_parts(corpora):
    levels = []
    for split in ("train", "valid", "test"):
        header, *rows = (line.split("\t") for line in (corpora / f"fillets/{split}.tsv").read_text().splitlines())
        assert header == ["cs-speech", "cs", "en", "de", "fr"]
        for clip, *texts in rows:
            line = (corpora / "fillets" / clip).read_text()
            assert texts == [f"cs {line}", 'Say "a-1".', f"de {line}", f"fr {line}"]
            levels.append(line)
    assert len(levels) == len(set(levels)) == 40


def test_a_failed_build_leaves_nothing_and_a_finished_one_is_kept(server, corpora, tmp_path):
    for name in CORPORA:
        with pytest.raises(UserError, match="--source"):
            build(name, tmp_path / "out", f"{server}/moved")
    (tmp_path / "libreoffice-help-en-us_1_all.deb").write_text("<html>Not a package.</html>")
    with pytest.raises(UserError, match="not a Debian package"):
        build("help", tmp_path / "out", str(tmp_path))
    assert not list((tmp_path / "out").iterdir())
    with pytest.raises(UserError, match="exists already"):
        build("tatoeba", corpora, server)


def test_a_variant_of_a_sweep_keeps_the_shared_settings_that_it_does_not_name(tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        f"config: {ROOT / 'recipes/short/multi30k.yaml'}\nrun_dir: runs\n"
        "settings: {train: {steps: 70, batch_tokens: 300}, train.warmup_steps: 7}\n"
        "variants: {shared: null, own: {train: {batch_tokens: 200, warmup_steps: 5}, seeds: [2]}}\n"
    )
    _, configs = sweep_configs(str(tmp_path / "sweep.yaml"), [])
    found = {name: (c.train.steps, c.train.batch_tokens, c.train.warmup_steps) for name, c in configs.items()}
    assert found == {"shared-seed1": (70, 300, 7), "own-seed2": (70, 200, 5)}


def test_every_variant_of_the_europarl_sweep_fits_four_workers(tmp_path):
    _, configs = sweep_configs(str(ROOT / "recipes/sweeps/europarl.yaml"), [f"run_dir={tmp_path}"])
    for config in configs.values():
        plan = Plan(config, coverage_of(config, list_sources(config, "train", must_exist=False)))
        assert all(plan.place([""] * 4).slots)


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("multi30k", "val.fr.gz", b"", r"val\.fr\.gz has 0"),
        ("europarl", "ep-01-01-15.xml", b"<DOCUMENT><Speaker>", r"ep-01-01-15\.xml is damaged or cut short"),
        ("tatoeba", "fra-eng.zip", b"Go.,Va !,CC-BY 2.0\n", "not tab-separated"),
        ("tatoeba", "fra-eng.zip", b"Go.\tVa !\tCC\nHi.\tSalut.\tCC\nA\ttab.\tUn.\tCC\n", "line 3: .* columns"),
    ],
)
def test_a_download_in_another_form_builds_no_corpus(tmp_path, name, file, content, message):
    write_sources(tmp_path)
    (tmp_path / file).write_bytes(content)
    if name == "tatoeba":
        with zipfile.ZipFile(tmp_path / file, "w") as archive:
            archive.writestr("fra.txt", content)
    with pytest.raises(UserError, match=message):
        build(name, tmp_path / "out", str(tmp_path))
