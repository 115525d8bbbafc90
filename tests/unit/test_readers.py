"""Files as people save them give the clean pairs, or a message that names the cause."""

import bz2
import gzip
import http.server
import json
import lzma
import re
import threading
import tracemalloc
from functools import partial
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError
from m2scale.text.lines import MAX_LINE_CHARACTERS
from tests.support.corpora import prepare, stored_pairs

PAIRS = [
    ("Snow fell on the café.", "Schnee fiel aufs Café."),
    ('"Not now', '"Jetzt nicht'),
    ("None", "NaN"),
    ("Tickets are €9 – or less.", "Karten kosten 9 € – höchstens."),
    ("Tom & Ann <3 swim, daily.", "Tom & Ann <3 schwimmen, täglich."),
]
FILES = {"files": {"en": "a.en", "de": "a.de"}}
RECORDS = [{"translation": {"de": de, "en": en}} for en, de in PAIRS]


def write_sides(folder, pairs=PAIRS, encode=str.encode, suffix=""):
    for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        (folder / f"a.{language}{suffix}").write_bytes(encode("".join(f"{line}\n" for line in lines)))
    return {"files": {"en": f"a.en{suffix}", "de": f"a.de{suffix}"}}


def tmx(units, prologue=""):
    def variant(code, text):
        return f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>'

    body = "".join(f"<tu>{variant('DE-at', de)}{variant('en_US', en)}</tu>\n" for en, de in units)
    return f'{prologue}<tmx version="1.4"><header/><body>{body}</body></tmx>'


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd}


@pytest.mark.parametrize(
    "encode",
    [str.encode, lambda text: text.replace("\n", "\r\n")[:-2].encode("utf-8-sig")]
    + [lambda text, mark=mark: text.replace(" ", mark, 1).encode() for mark in "\r\u2028\u2029\x85\f\v\x1c\t\xa0"],
)
def test_only_a_line_feed_ends_a_line(tmp_path, encode):
    assert stored_pairs(tmp_path, write_sides(tmp_path, encode=encode)) == PAIRS


@given(st.lists(st.tuples(*[st.text(st.characters(codec="utf-8", exclude_characters="\n"))] * 2), max_size=8))
def test_pairs_stay_aligned_whatever_the_lines_hold(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("aligned")
    pairs = [PAIRS[0], *((f"{n} {en}", f"{de} {n}") for n, (en, de) in enumerate(texts)), PAIRS[1]]
    stored = stored_pairs(folder, write_sides(folder, pairs), "data.clean={max_ratio: null, max_tokens: 4000}")
    assert stored == [tuple(normalize(side.replace("▁", " ")) for side in pair) for pair in pairs]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_read_and_cut_ones_refused(tmp_path, suffix):
    corpus = write_sides(tmp_path, encode=lambda text: COMPRESSORS[suffix](text.encode()), suffix=suffix)
    assert stored_pairs(tmp_path, corpus) == PAIRS
    damaged = tmp_path / f"a.de{suffix}"
    damaged.write_bytes(damaged.read_bytes()[:-9])
    with pytest.raises(UserError, match=f"a.de{suffix} is damaged"):
        prepare(tmp_path, [corpus])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_never_guessed(tmp_path, encoding):
    corpus = write_sides(tmp_path, encode=lambda text: text.encode(encoding))
    with pytest.raises(UserError, match=r"a\.en, line 1: .*'encoding'"):
        prepare(tmp_path, [corpus])
    assert stored_pairs(tmp_path, corpus | {"encoding": encoding}) == PAIRS


def test_a_bad_byte_is_found_on_its_own_line(tmp_path):
    (tmp_path / "a.en").write_bytes(b"fine\n" * 30_000)
    (tmp_path / "a.de").write_bytes(b"gut\n" * 20_000 + b"b\xf6se\n" + b"gut\n" * 9_999)
    with pytest.raises(UserError, match=r"a\.de, line 20001"):
        prepare(tmp_path, [FILES])


def test_uneven_files_are_refused_even_past_the_chosen_lines(tmp_path):
    write_sides(tmp_path)
    (tmp_path / "a.de").write_text("eins\nzwei\ndrei\n")
    with pytest.raises(UserError, match=r"a\.en has 5, but .*a\.de has 3"):
        prepare(tmp_path, [FILES | {"lines": ":2"}])
    assert not (tmp_path / "run/data/manifest.json").exists()


def test_blank_lines_after_the_end_and_stray_nuls_change_nothing(tmp_path):
    write_sides(tmp_path)
    (tmp_path / "a.de").write_text((tmp_path / "a.de").read_text().replace("\n", "\0\n") + "\n  \n")
    assert stored_pairs(tmp_path, FILES) == PAIRS


def test_carriage_returns_alone_are_refused(tmp_path):
    with pytest.raises(UserError, match="CR alone"):
        prepare(tmp_path, [write_sides(tmp_path, encode=lambda text: text.replace("\n", "\r").encode())])


@pytest.mark.parametrize("name", ["a.tsv", "a.jsonl", "a.tmx"])
def test_an_endless_line_is_refused_in_bounded_memory(tmp_path, name):
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(b"<tmx><body><tu>") + gzip.compress(b"a" * 10**7) * 100)
    tracemalloc.start()
    with pytest.raises(UserError, match=r"over [18],000,000"):
        prepare(tmp_path, [{"file": f"{name}.gz", "languages": ["en", "de"]}])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * MAX_LINE_CHARACTERS


@pytest.mark.parametrize(
    ("header", "row", "languages"),
    [
        ("", "{0}\t{1}\n", ["en", "de"]),
        ("\ufeffDE\tEN\r\n", "{1}\t{0}\r\n\r\n", ["en", "de"]),
        ("", "{0}\t{1}\t\n", ["en", "de"]),
        ("Export of 3 May\t\n# checked\n\nde\ten\n", "{1}\t{0}\n", ["en", "de"]),
        ("de-CH\ten-GB\n", "{1}\t{0}\n", None),
        ("id\tde\tscore\ten\n", "7\t{1}\t0.5\t{0}\n", ["en", "de"]),
    ],
)
def test_tsv(tmp_path, header, row, languages):
    (tmp_path / "a.tsv").write_bytes((header + "".join(row.format(*pair) for pair in PAIRS)).encode())
    assert stored_pairs(tmp_path, {"file": "a.tsv", "languages": languages}) == PAIRS


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("a.tsv", ["\t".join(pair) for pair in PAIRS], ["a\tb\tc", "no tab"]),
        ("a.jsonl", list(map(json.dumps, RECORDS)), ['{"translation": {"en": "cut', '{"en": "\\ud800", "de": "x"}']),
    ],
)
def test_a_malformed_row_is_dropped_and_reported(tmp_path, name, good, bad):
    (tmp_path / name).write_text("\n".join([*good[:2], *bad, *good[2:]]))
    assert stored_pairs(tmp_path, {"file": name, "languages": ["en", "de"]}) == PAIRS
    dropped = map(json.loads, (tmp_path / "run/data/dropped.jsonl").read_text().splitlines())
    assert [(row["line"], row["reason"]) for row in dropped] == [(3, "malformed"), (4, "malformed")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", "one,eins\ntwo,zwei\n", "not tab-separated"),
        ("a.tsv", '"de"\t"en"\n"eins"\t"one"\n', "no quoting"),
        ("a.tsv", "en\tfr\none\tun\n", "but has: en, fr"),
        ("a.jsonl", '{"translation": {"en": "one", "fr": "un"}}\n', "but has: en, fr"),
        ("a.jsonl", json.dumps(RECORDS), "not JSON Lines"),
        ("a.tmx", "<tmx><body>", "not well-formed"),
        ("a.parquet", "text", "not Parquet"),
        ("a.csv", "one,eins\n", "Set 'format'"),
        ("a.tsv", "", "no rows for de-en"),
    ],
)
def test_a_file_in_the_wrong_form_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=re.escape(message)):
        prepare(tmp_path, [{"file": name, "languages": ["en", "de"]}])


@pytest.mark.parametrize("languages", [["en", "de"], None])
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.tmx"])
def test_formats_that_name_their_languages(tmp_path, name, languages):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    parquet.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    marked = '<bpt i="1">&lt;i&gt;</bpt><hi>Snow</hi><ept i="1">&lt;/i&gt;</ept> fe<ph>&lt;wbr/&gt;</ph>ll on the café.'
    units = [(marked, PAIRS[0][1]), *((escape(en), escape(de)) for en, de in PAIRS[1:])]
    prologue = '<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    (tmp_path / "a.tmx").write_bytes(tmx(units, prologue).encode("utf-16"))
    assert stored_pairs(tmp_path, {"file": name, "languages": languages}) == PAIRS


def test_a_tmx_keeps_its_placeholders(tmp_path):
    en, de = (
        '<ph>%s</ph> put <ph x="7">&lt;img/&gt;</ph> in <ph x="9"/>.',
        'In <ph x="9"/> legte <ph>%s</ph> <ph x="7"/>.',
    )
    (tmp_path / "a.tmx").write_text(tmx([(en, de)]))
    # They are numbered as they first come, and this file has German first.
    assert stored_pairs(tmp_path, {"file": "a.tmx"}) == [("%s put {1} in {0}.", "In {0} legte %s {1}.")]


def test_a_spreadsheets_doubled_quotes_are_single_and_a_writers_quotes_stay(tmp_path):
    (tmp_path / "a.tsv").write_text('"He said ""no""."\tEr sagte nein.\n"Yes."\tJa.\n"A" or "B"\tA oder B\n')
    pairs = stored_pairs(tmp_path, {"file": "a.tsv", "languages": ["en", "de"]})
    assert [en for en, _ in pairs] == ['He said "no".', '"Yes."', '"A" or "B"']


def test_tmx_never_resolves_an_entity(tmp_path):
    (tmp_path / "private").write_text("secret")
    (tmp_path / "a.tmx").write_text(
        tmx([("&e;", "x")], f'<!DOCTYPE tmx [<!ENTITY e SYSTEM "file://{tmp_path}/private">]>')
    )
    with pytest.raises(UserError, match="entities"):
        prepare(tmp_path, [{"file": "a.tmx"}])


def test_globs_and_templates_pair_files_by_name(tmp_path):
    for stem, pairs in {"books.de-en": PAIRS[:2], "news.de-en": PAIRS[2:3], "talks.en-de": PAIRS[3:]}.items():
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            (tmp_path / f"{stem}.{language}").write_text("\n".join(lines))
    corpus = {"for": ["de"], "files": {"en": "*.{pair}.en", "{lang}": "*.{pair}.{lang}"}}
    assert sorted(stored_pairs(tmp_path, corpus)) == sorted(PAIRS)
    (tmp_path / "news.de-en.de").rename(tmp_path / "other.de-en.de")
    with pytest.raises(UserError, match="to go with"):
        prepare(tmp_path, [corpus])


def test_corpora_on_a_web_server(tmp_path):
    corpus = write_sides(tmp_path, encode=lambda text: gzip.compress(text.encode()), suffix=".gz")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"data.root=http://127.0.0.1:{server.server_port}"
        assert stored_pairs(tmp_path / "elsewhere", corpus, root) == PAIRS
        with pytest.raises(UserError, match="there is no file"):
            prepare(tmp_path / "elsewhere", [FILES], root)
        server.shutdown()


def test_columns_pick_the_text_among_others(tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"1.07\t{de}\t{en}\tweb\n" for en, de in PAIRS))
    corpus = {"file": "a.tsv", "languages": ["en", "de"]}
    with pytest.raises(UserError, match="'columns'"):
        prepare(tmp_path, [corpus])
    assert stored_pairs(tmp_path, corpus | {"columns": [3, 2]}) == PAIRS


@pytest.mark.parametrize("side", [0, 1])
def test_a_spreadsheets_cell_with_line_breaks_is_read_whole(tmp_path, side):
    broken, whole = ["One.", "Eins."], ["One.", "Eins."]
    broken[side], whole[side] = '"A ""b"".\n\nC.\nD."', 'A "b". C. D.'
    (tmp_path / "a.tsv").write_text("".join("\t".join(row) + "\n" for row in [*PAIRS[:2], broken, *PAIRS[2:]]))
    assert stored_pairs(tmp_path, {"file": "a.tsv", "languages": ["en", "de"]}) == [*PAIRS[:2], (*whole,), *PAIRS[2:]]


@pytest.mark.parametrize(("value", "languages"), [(7, "de en"), ("row-7", "de en"), ("Salju turun.", "de en id")])
def test_a_column_called_id_is_a_language_only_if_it_holds_text(tmp_path, value, languages):
    (tmp_path / "a.jsonl").write_text(json.dumps({"id": value, "en": "Snow.", "de": "Schnee.", "url": "a.org"}))
    (tmp_path / "a.tsv").write_text(f"id\ten\tde\n{value}\tSnow.\tSchnee.\n")
    for name in ("a.jsonl", "a.tsv"):
        assert list(prepare(tmp_path, [{"file": name}])[0].vocabularies) == languages.split()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ("one<ph>&lt;BR /&gt;</ph>two", "one two"),
        ('one<ph type="lb"/>two<ph>\\line </ph>three', "one two three"),
        ("o<bpt>&lt;b&gt;</bpt>n<ept>&lt;/b&gt;</ept>e", "one"),
        ("o&#x1F;n\x01e&#11;two &amp;#1;", "one two &#1;"),
    ],
)
def test_a_tmxs_breaks_and_control_characters(tmp_path, marked, plain, encoding):
    units = [(f"{marked} {n}", f"eins zwei {n}") for n in range(300)]  # enough to cross the pieces that it is read in
    (tmp_path / "a.tmx").write_text(tmx(units), encoding)
    assert [en for en, _ in stored_pairs(tmp_path, {"file": "a.tmx"})] == [f"{plain} {n}" for n in range(300)]


def test_a_tmx_in_an_encoding_with_several_bytes(tmp_path):
    (tmp_path / "a.tmx").write_text(
        tmx([("Snow.", "雪です。")], '<?xml version="1.0" encoding="Shift_JIS"?>'), "shift_jis"
    )
    assert stored_pairs(tmp_path, {"file": "a.tmx"}) == [("Snow.", "雪です。")]


def test_an_empty_shard_is_reported_and_the_others_are_read(tmp_path):
    records = [{"en": en, "de": de} for en, de in PAIRS]
    (tmp_path / "a.jsonl").write_text("")
    parquet.write_table(table := pa.Table.from_pylist(records), tmp_path / "a.parquet")
    parquet.write_table(table.slice(0, 0), tmp_path / "b.parquet")
    _, report = prepare(tmp_path, [{"file": name, "languages": ["en", "de"]} for name in ("*.parquet", "a.jsonl")])
    assert [corpus["kept"] for corpus in report["corpora"]] == [len(PAIRS), 0]
    assert [warning.rpartition("/")[2] for warning in report["warnings"]] == [
        "b.parquet has no rows.",
        "a.jsonl has no rows.",
    ]
