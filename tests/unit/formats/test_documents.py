"""What holds for every format: how it is recognised, what is refused, and what the commands do with it."""

import io
import sys

import pytest

from m2scale import Translator
from m2scale.errors import UserError
from m2scale.text.formats import format_of, read_document, require_plain_text
from tests.support.formats import translated

TIMES = b"00:00:01,000 --> 00:00:02,000\n"


@pytest.mark.parametrize("given", ["\ufeffa\r\n\r\nb\r\n", "a\r\rb\r", "a\n\nb"])
def test_plain_text_keeps_its_line_ends(given):
    assert translated(given, "txt", lambda line: " ".join(line.upper().split())) == given.upper()


@pytest.mark.parametrize(
    ("content", "file_format", "cause"),
    [
        (b'<!DOCTYPE x [<!ENTITY a "b">]><xliff>&a;</xliff>', "xliff", "entities"),
        (b'<!DOCTYPE x SYSTEM "x.dtd"><xliff>&a;</xliff>', "xliff", "entities"),
        (b'<!DOCTYPE x [<!ENTITY a "b">]><p>&a;</p>', "html", "entities"),
        (b"<xliff>" + b"<g>" * 300 + b"</g>" * 300 + b"</xliff>", "xliff", "256 deep"),
        (b"<div>" * 300, "html", "256 deep"),
        (b"<tmx/>", "xliff", "root element"),
        (b"<xliff>\n<file></xliff>", "xliff", "line 2"),
        (b'<?xml version="1.0" encoding="klingon"?><xliff/>', "xliff", "unknown encoding"),
        ("<p>é</p>".encode("cp1252"), "html", "--encoding"),
        ("# title".encode("utf-16-le"), "md", "--encoding"),
        (b"just words", "srt", "line 1 starts no cue"),
        (b"1" * 800, "srt", "line 1 starts no cue"),
        (b"1\n" + TIMES + b"a\n\n2\n00:00:03,000 to 00:00:04,000\nb\n", "srt", "line 5 starts no cue"),
        (TIMES + b"a", "vtt", "WEBVTT"),
        (b"just words", "po", "line 1"),
        (b'msgid "a"\nmsgstr "b\n', "po", "line 2"),
        (b'\nmsgid "a"\n', "po", "line 2 starts an entry that has no msgstr"),
        (b'msgid "a"\nmsgid "b"\nmsgstr ""', "po", "line 2"),
        (b"", "docx", "not a format"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(content, file_format, cause):
    with pytest.raises(UserError, match=cause):
        read_document(content, file_format, "file")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.MD", "markdown"), ("a.vtt.xz", "vtt"), ("a.pot.gz", "po"), ("news.de", None), ("dev.arb", None), ("po", None)],
)
def test_a_format_is_known_by_its_extension(name, expected):
    assert format_of(name) == expected


@pytest.mark.parametrize(("name", "kind"), [("en.json", "JSON"), ("a.yml.gz", "YAML"), ("A.DOCX", "an office")])
def test_another_structured_format_is_refused_by_name(name, kind):
    with pytest.raises(UserError, match=f"{name} is {kind}"):
        format_of(name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n  "a": "b"', "is JSON"),
        ('[{"a": "b"}]', "is JSON"),
        ("\n<?xml version='1.0'?>", "is XML"),
        ("<!doctype HTML>", "--format html"),
        ("WEBVTT", "--format vtt"),
        (f"1\n{TIMES.decode()}", "--format srt"),
    ],
)
def test_structured_text_with_no_extension_is_refused_by_its_start(text, cause):
    with pytest.raises(UserError, match=cause):
        list(require_plain_text([None, *text.split("\n")], "The input"))


@pytest.mark.parametrize("first", ["{name} runs", '{"so" he said}', "[laughs]", "<b>Bold</b> text", "1", "WEBVTTs"])
def test_plain_lines_pass(first):
    assert list(require_plain_text([first, None, "{"], "The input")) == [first, None, "{"]


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "m2scale.text.formats.markdown", raising=False)
    monkeypatch.setitem(sys.modules, "pyromark", None)
    with pytest.raises(UserError, match=r"needs pyromark.*requirements-files\.txt"):
        read_document(b"a", "md", "file")


def test_the_command_takes_a_format_from_the_name_or_the_option(cli, model, tmp_path, monkeypatch):
    def run(*options):
        return cli("translate", model, "--from=en", "--to=qaa", *options)

    title, text = Translator.load(model).translate(["dog sees fox", "old <b>cat</b> 42"], "en", "qaa")
    (page := tmp_path / "page.HTML").write_text('<h1 id="dog">dog sees fox</h1><p>old <b>cat</b> 42</p>')
    assert run("-i", page)[:2] == (0, f'<h1 id="dog">{title}</h1><p>{text}</p>')

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"## dog sees fox\r\n")))
    assert run("--format=markdown")[:2] == (0, f"## {title}\r\n")

    for name in ("strings.json", "strings"):
        (tmp_path / name).write_text('{\n"a": "dog"\n}\n')
        status, out, err = run("-i", tmp_path / name)
        assert (status, out, "JSON" in err) == (2, "", True)
        assert run("-i", tmp_path / name, "--format=text")[1].count("\n") == 3
