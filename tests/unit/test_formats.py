"""A file comes back as it was, but for its text. Here to translate is to write in capitals."""

import re

import polib
import pytest

from m2scale import Translator
from m2scale.errors import UserError
from m2scale.text.formats import read_document
from m2scale.text.items import OWN_TAG


def shouted(text, file_format, encoding="utf-8"):
    document = read_document(text.encode(encoding), file_format, "file", encoding)
    return document.write([line.strip().upper() for line in document.lines], "de").decode(
        encoding if file_format == "html" else "utf-8"
    )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("<p class='a'>one <b>two</b>\n three</p>\r\n", "<p class='a'>ONE <b>TWO</b> THREE</p>\r\n"),
        ("<!DOCTYPE html><title>a &amp; b</title><!-- c -->", "<!DOCTYPE html><title>A &amp; B</title><!-- c -->"),
        ("<p>use <code>ls</code><br>now<script>a<b</script>", "<p>USE <code>ls</code><br>NOW<script>a<b</script>"),
        ('<ul><li>a<li translate="no">b<li>c</ul>', '<ul><li>A<li translate="no">b<li>C</ul>'),
        ("<p>&lt;img src=x&gt;</p>", "<p>&lt;IMG SRC=X&gt;</p>"),
        ("a <i>b</i>\nc\n", "A <i>B</i>\nC\n"),
        ('<meta charset="windows-1252"><p>&eacute;</p>', '<meta charset="windows-1252"><p>&#201;</p>'),
        ("\ufeff<p>a</p>", "\ufeff<p>A</p>"),
    ],
)
def test_html(given, expected):
    assert shouted(given, "html") == expected


def test_xliff_1_gets_targets_with_their_inline_elements():
    given = (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2"><file source-language="en"><body>'
        '<trans-unit id="1"><source>a <g id="1">b</g> <ph id="2">%s</ph> &amp; c</source></trans-unit>'
        '<trans-unit id="2"><source>d</source><target>done</target></trans-unit>'
        '<trans-unit id="3" translate="no"><source>e</source></trans-unit></body></file></xliff>'
    )
    found = shouted(given, "xliff")
    assert re.findall("<target>(.*?)</target>", found) == ['A <g id="1">B</g> <ph id="2">%s</ph> &amp; C', "done"]
    assert 'target-language="de"' in found


def test_xliff_2():
    given = (
        '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en"><file id="f"><unit id="1">'
        '<segment><source>a <pc id="1">b</pc><ph id="2"/></source></segment></unit></file></xliff>'
    )
    assert '<target>A <pc id="1">B</pc><ph id="2"/></target>' in shouted(given, "xliff")


def test_subtitles_keep_their_times_speakers_and_line_ends():
    given = "7\n00:00:01,000 --> 00:00:02,500\n- yes\n- no\n\n9\n00:00:03,000 --> 00:00:04,000\nab cd\nef gh\n\n"
    given = given.replace("\n", "\r\n")
    assert shouted("\ufeff" + given, "srt") == shouted(given, "srt", "utf-16") == given.upper()


def test_a_catalogue_gets_its_missing_messages_and_plurals():
    given = (
        'msgid ""\nmsgstr "Plural-Forms: nplurals=3; plural=n;\\n"\n\n#. note\nmsgid " a\\nb\\n"\nmsgstr ""\n\n'
        'msgid "c"\nmsgstr "done"\n\nmsgid "d"\nmsgid_plural "ds"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    )
    first, second, third = polib.pofile(shouted(given, "po"))
    assert (first.comment, first.msgstr, second.msgstr) == ("note", " A\nB\n", "done")
    assert third.msgstr_plural == {0: "D", 1: "DS", 2: "DS"}


@pytest.mark.parametrize(
    ("content", "file_format", "cause"),
    [
        (b'<!DOCTYPE x [<!ENTITY a "b">]><xliff>&a;</xliff>', "xliff", "entities"),
        (b'<!DOCTYPE x [<!ENTITY a "b">]><p>&a;</p>', "html", "entities"),
        (b"<xliff>" + b"<g>" * 300 + b"</g>" * 300 + b"</xliff>", "xliff", "depth"),
        (b"<div>" * 300, "html", "256 deep"),
        (b"<tmx/>", "xliff", "root element"),
        ("<p>é</p>".encode("cp1252"), "html", "--encoding"),
        (b"just words", "srt", "no cue"),
        (b"just words", "po", "line 1"),
        (b"", "docx", "not a format"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(content, file_format, cause):
    with pytest.raises(UserError, match=cause):
        read_document(content, file_format, "file")


def test_the_command_knows_a_format_by_its_extension(cli, model, tmp_path):
    (page := tmp_path / "page.HTML").write_text('<h1 id="dog">dog sees fox</h1><p>old <b>cat</b> 42</p>')
    status, out, _ = cli("translate", model, "--from=en", "--to=qaa", "-i", page)
    title, text = Translator.load(model).translate(["dog sees fox", "old <b>cat</b> 42"], "en", "qaa")
    assert (status, out, OWN_TAG in out) == (0, f'<h1 id="dog">{title}</h1><p>{text}</p>', False)
