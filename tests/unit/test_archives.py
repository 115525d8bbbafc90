"""Corpora as they are published: in archives, and as WMT's SGML."""

import gzip
import http.server
import io
import json
import tarfile
import threading
import zipfile
from functools import partial

import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from data_tools.corpora import archives
from data_tools.corpora.discovery import find_corpora
from data_tools.corpora.lines import read_lines
from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source, find_files, templates
from m2scale.config.schema import Corpus
from m2scale.errors import UserError
from tests.support.corpora import stored_pairs

PAIRS = [("Tea & cake.", "Tee & Kuchen."), ("It is < 3 km.", "Es sind < 3 km."), ("Good night.", "Gute Nacht.")]
ENGLISH, GERMAN = ("".join(f"{line}\n" for line in side) for side in zip(*PAIRS, strict=True))
TSV = "en\tde\n" + "".join(f"{en}\t{de}\n" for en, de in PAIRS)


def pack(path, files):
    files = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return
    with tarfile.open(path, "w:" + {".tar": "", ".tgz": "gz"}.get(path.suffix, path.suffix[1:])) as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))


def rows_of(root, **corpus):
    sources = [own for each in templates(Corpus(**corpus), str(root), "key") for own in find_files(each, "key")]
    return [tuple(row.texts) for source in sources for row in read_rows(source)]


@pytest.mark.parametrize("name", ["a.zip", "a.ZIP", "a.tar", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz"])
def test_files_are_read_in_place_and_a_cut_archive_is_refused(tmp_path, name):
    pack(tmp_path / name, {"./text/b.en": ENGLISH, "./text/b.de.gz": gzip.compress(GERMAN.encode())})
    files = {"en": f"{name}/text/b.en", "de": f"{name}/text/b.de.gz"}
    assert rows_of(tmp_path, files=files) == PAIRS
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[:1550] if name == "a.tar" else whole[:-6])
    with pytest.raises(UserError, match="damaged or cut short"):
        rows_of(tmp_path, files=files)


def test_a_changed_byte_in_a_zip_is_noticed(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.en", ENGLISH)
    path.write_bytes(path.read_bytes().replace(b"cake", b"bake"))
    with pytest.raises(UserError, match="damaged"):
        list(read_lines(str(path)))


def test_prepare_reads_an_archive_of_one_file_by_its_own_name_and_notices_a_new_one(tmp_path):
    pack(tmp_path / "a.en.zip", {"a.en": ENGLISH, "README": "About.", "__MACOSX/._a.en": "\0"})
    pack(tmp_path / "b.tgz", {"b.de": GERMAN, "b.fr": ""})
    corpus = {"files": {"en": "a.en.zip", "de": "b.tgz/b.de"}}
    assert stored_pairs(tmp_path, corpus) == PAIRS
    pack(tmp_path / "b.tgz", {"b.de": GERMAN.replace("Nacht", "Reise")})
    assert stored_pairs(tmp_path, corpus)[2] == ("Good night.", "Gute Reise.")


def test_wildcards_and_templates_reach_into_archives(tmp_path):
    pack(tmp_path / "1.zip", {"t/A.de-en.en": ENGLISH, "t/A.de-en.de": GERMAN, "t/._A.de-en.de": "", "B.de-en.de": ""})
    pack(tmp_path / "2.zip", {"t\\C.en-de.en": "Yes.", "t\\C.en-de.de": "Ja."})
    files = {"en": "*.zip/t/*.{pair}.en", "{lang}": "*.zip/t/*.{pair}.{lang}"}
    assert sorted(rows_of(tmp_path, files=files, **{"for": ["de"]})) == sorted([*PAIRS, ("Yes.", "Ja.")])


@pytest.mark.parametrize("file", ["a.tsv.zip", "b.tar/p.tsv", "b.tar/p.parquet"])
def test_other_formats_in_an_archive(tmp_path, file):
    parquet.write_table(pa.Table.from_pylist([{"en": en, "de": de} for en, de in PAIRS]), table := io.BytesIO())
    pack(tmp_path / "a.tsv.zip", {"pairs": TSV})
    pack(tmp_path / "b.tar", {"p.tsv": TSV, "p.parquet": table.getvalue()})
    assert rows_of(tmp_path, file=file, languages=["en", "de"]) == PAIRS


def test_a_folder_may_be_named_like_an_archive(tmp_path):
    (tmp_path / "a.zip").mkdir()
    (tmp_path / "a.zip/p.tsv").write_text(TSV)
    assert rows_of(tmp_path, file="a.zip/*.tsv", languages=["en", "de"]) == PAIRS


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        ({"files": {"en": "a.zip"}}, r"archive of 3 files: a.de, a.en, b.zip. Name one of them, as in .*a.zip/a.de"),
        ({"files": {"en": "a.zip/a.eng"}}, r"no file .*a.eng.*has: a.de, a.en"),
        ({"files": {"en": "a.zip/b.zip"}}, "another archive"),
        ({"file": "a.zip"}, "Name a file in it"),
    ],
)
def test_a_wrong_name_is_refused_with_the_archives_files(tmp_path, corpus, message):
    pack(tmp_path / "a.zip", {"a.en": ENGLISH, "a.de": GERMAN, "b.zip": ""})
    with pytest.raises(UserError, match=message):
        rows_of(tmp_path, **corpus)


def test_links_are_not_followed_and_the_number_of_files_is_limited(tmp_path, monkeypatch):
    (tmp_path / "outside").write_text("text")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        (link := tarfile.TarInfo("a.en")).type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")
        archive.addfile(link)
    with pytest.raises(UserError, match=r"has no file a\.en"):
        list(read_lines(f"{tmp_path}/a.tar/a.en"))
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    pack(tmp_path / "b.tgz", dict.fromkeys("abc", ""))
    with pytest.raises(UserError, match="over 2 files"):
        list(read_lines(f"{tmp_path}/b.tgz/a"))


def test_an_archive_at_a_signed_web_address(tmp_path, monkeypatch):
    monkeypatch.setenv("M2SCALE_CACHE", str(tmp_path / "cache"))
    pack(tmp_path / "a.zip", {"a.en": ENGLISH, "a.de": GERMAN})
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        files = {code: f"http://127.0.0.1:{server.server_port}/a.zip/*.{code}?key=a/b" for code in ("en", "de")}
        assert rows_of(tmp_path, files=files) == PAIRS
        server.shutdown()
    assert len([file for file in (tmp_path / "cache/files").iterdir() if file.suffix != ".lock"]) == 1


def test_init_looks_into_archives(tmp_path):
    pack(
        tmp_path / "de-en.txt.zip", dict.fromkeys(["Books.de-en.de", "Books.de-en.en", "Books.de-en.xml", "README"], "")
    )
    pack(tmp_path / "sets.tgz", dict.fromkeys(["newstest2015-ende-src.en.sgm", "newstest2015-ende-ref.de.sgm"], ""))
    for name, text in {"news.en": ENGLISH, "news.de": GERMAN, "more.tsv": TSV}.items():
        pack(tmp_path / f"{name}.zip", {name: text})
    (tmp_path / "broken.zip").write_text("")
    corpora, left_out = find_corpora(tmp_path)
    assert corpora["train"] == [
        {"file": "more.tsv.zip", "languages": ["en", "de"]},
        {"files": {code: f"de-en.txt.zip/Books.de-en.{code}" for code in ("de", "en")}},
        {"files": {"de": "news.de.zip", "en": "news.en.zip"}},
    ]
    sides = {"de": "sets.tgz/newstest2015-ende-ref.de.sgm", "en": "sets.tgz/newstest2015-ende-src.en.sgm"}
    assert (corpora["test"], left_out) == ([{"files": sides}], ["broken.zip", "de-en.txt.zip/Books.de-en.xml"])


def sgm(documents, system="ref"):
    def segments(lines):
        return "".join(f'<seg id="{number}">{line}</seg>\r\n' for number, line in enumerate(lines, start=1))

    body = "".join(
        f'<doc sysid="{system}" docid="{name}">\n<p>\n{segments(own)}</p>\n</doc>\n' for name, own in documents
    )
    return f'<refset setid="a" srclang="any">\n{body}</refset>\n'


def test_sgm_gives_its_segments_and_their_documents(tmp_path):
    english, german = ENGLISH.splitlines(), GERMAN.splitlines()
    (tmp_path / "a.en.sgm").write_text(sgm([("x", [" Tea &amp;\ncake. ", english[1]]), ("y", english[2:])]))
    second_reference = sgm([("x", ["a", "b"]), ("y", ["c"])], "other")
    pack(tmp_path / "a.zip", {"a.de.sgm": sgm([("x", german[:2]), ("y", german[2:])]) + second_reference})
    (tmp_path / "a.de").write_text(GERMAN)
    for other in ("a.zip", "a.de"):
        rows = list(read_rows(Source("text", (str(tmp_path / "a.en.sgm"), str(tmp_path / other)), ("en", "de"))))
        assert ([tuple(row.texts) for row in rows], [row.document for row in rows]) == (PAIRS, ["x", "x", "y"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.sgm", sgm([("y", ["c"]), ("x", ["a"])]), "not in the same order"),
        ("b.sgm", sgm([("x", ["a", "b"])]), "not in the same order"),
        ("b.sgm", sgm([("x", ["a"])]), "as many lines"),
        ("b.sgm", '<seg id="1">a\n<seg id="2">b</seg>', "line 2"),
        ("b.sgm", '<seg id="1">a', "cut short"),
        ("b.sgm", "a\nb\n", "no <seg>"),
        ("b.de", sgm([("x", ["a"])]), r"end its name with \.sgm"),
    ],
)
def test_sgm_that_cannot_be_paired_is_refused(tmp_path, name, text, message):
    (tmp_path / "a.sgm").write_text(sgm([("x", ["a"]), ("y", ["c"])]))
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        rows_of(tmp_path, files={"en": "a.sgm", "de": name})


def test_evaluate_scores_the_text_of_sgm_and_not_its_markup(cli, model, tmp_path):
    def scores(ending):
        files = (f"{code}={tmp_path / code}{ending}" for code in ("en", "qaa"))
        return json.loads(cli("evaluate", model, *files, "--directions=en:qaa", "--json")[1])["directions"]["en:qaa"]

    for code, lines in {"en": ["dog sees fox", "old cat"], "qaa": ["kaka tinu nana", "maka kuku"]}.items():
        (tmp_path / code).write_text("\n".join(lines))
        (tmp_path / f"{code}.sgm").write_text(sgm([("x", lines)]))
    assert scores(".sgm")["chrf"] == scores("")["chrf"] < 90
