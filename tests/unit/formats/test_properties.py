"""Any file, however odd, keeps its structure. Files are drawn as rows of fragments of each format's syntax."""

import re
from collections import Counter

import pyromark
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from pyromark import Options

from m2scale.text.formats.catalogue import parse, string_lines
from tests.support import engines
from tests.support.formats import translated

WORDS = ["dog", "two cats", " ", " ", "é", "狗", ". ", ", "]
FRAGMENTS = {
    "html": "<p> </p> <b> </b> <a_href='x'> </a> <br> <li> <code> </code> <i_translate=no> </i> <!--_c_--> "
    "<?php_$a->b_?> &amp; <script> </script> <title>dog</title> <div> </div> <img_src=x> \n \r\n",
    "markdown": "\n \n\n \r\n #_ -_ 1._ >_ * ** ` ``` [ ] ](u) [r] [r][] \n\n[r]:_u\n ! \\* \\ <b> </b> <kbd> </kbd> "
    "<div> | \n|-|-|\n ____ __\n ~~ &amp; $ [^1] \n[^1]:_ ::: :_ {#x} \t <http://a.b> [[ ]]",
    "srt": "\n \r\n \n\n2\n00:00:03,000_-->_00:00:04,000\n -_ - <i> </i> {\\an8} ♪ [ ] ( ) MAN:_",
    "vtt": "\n \r\n \n\nid\n00:03.000_-->_00:04.000\n \n\nNOTE_ -_ <v_A> </v> <c.a> </c> <00:03.500> &amp; ♪ [ ]",
    "text": "a\na a\r\na a\n\na a\r\n\r\na \t",
}
STARTS = {"srt": "1\n00:00:01,000 --> 00:00:02,000\n", "vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\n"}


def files(file_format, separator=""):
    fragments = [each.replace("_", " ") for each in FRAGMENTS[file_format].split(" ")]
    body = st.lists(st.sampled_from(WORDS) | st.sampled_from(fragments), min_size=5, max_size=30).map(separator.join)
    return body.map(lambda text: STARTS.get(file_format, "") + text)


def copied(line):
    """Through the whole text pipeline, around an engine that writes what it reads."""
    return engines.translated(line, engines.ScriptedEngine()).text


def reworded(line):
    return line.replace("dog", "Hund").replace("cats", "Katzen")


@pytest.mark.parametrize("file_format", FRAGMENTS)
@given(data=st.data())
def test_a_file_whose_text_is_copied_comes_back_byte_for_byte(file_format, data):
    text = data.draw(files(file_format))
    assert translated(text, file_format, str) == text


@pytest.mark.parametrize("file_format", FRAGMENTS)
@given(data=st.data())
def test_so_it_does_from_the_whole_pipeline(file_format, data):
    """Here the fragments stand apart, since the pipeline puts a space between two sentences that have none."""
    text = data.draw(files(file_format, " "))
    assert translated(text, file_format, copied) == text


@pytest.mark.parametrize("file_format", ["html", "srt", "vtt"])
@given(data=st.data())
def test_new_words_change_nothing_else(file_format, data):
    def skeleton(text):
        return re.sub(r"\s|</?i>" if file_format == "srt" else r"\s|</?c(\.a)?>", "", reworded(text))

    text = data.draw(files(file_format))
    assert skeleton(translated(text, file_format, reworded)) == skeleton(text)


@given(files("markdown"))
def test_new_words_leave_markdowns_structure(text):
    def structure(text):
        options = Options.ENABLE_TABLES | Options.ENABLE_STRIKETHROUGH | Options.ENABLE_FOOTNOTES
        return Counter(re.findall(r"<\w+", pyromark.html(text, options=options)))

    assert structure(translated(text, "markdown", reworded)) == structure(text)


INLINE = st.recursive(
    st.sampled_from([*WORDS, "&lt;", "\n", "<x id='1'/>", "<bx id='2'/>", "<ex id='2'/>", "<ph id='3'>a</ph>"]),
    lambda inner: st.lists(inner, max_size=5).map("".join) | inner.map("<g id='4'>{}</g>".format),
)


@given(source=INLINE, space=st.sampled_from(["default", "preserve"]), random=st.randoms(use_true_random=False))
def test_an_xliff_target_has_its_sources_elements_whatever_a_model_does_with_them(source, space, random):
    def jumbled(line):
        parts = re.split("(<[^<>]*>)", line)
        return "".join(random.sample(parts, random.randint(len(parts) - 1, len(parts))))

    def source_and_target(translate):
        unit = f"<trans-unit xml:space='{space}'><source>{source}</source></trans-unit>"
        return etree.fromstring(translated(f"<xliff><file>{unit}</file></xliff>", "xliff", translate))[0][0]

    def content(element):
        return etree.tostring(element, encoding=str).partition(">")[2].rpartition("<")[0]

    assert len(set(map(content, source_and_target(copied)))) == 1
    first, second = (Counter(inner.tag for inner in each.iterdescendants()) for each in source_and_target(jumbled))
    assert first == second


@given(st.text(st.characters(codec="utf-8")))
def test_any_string_survives_a_catalogues_escapes(text):
    (entry,) = parse([*string_lines("msgid", text), 'msgstr ""'], "utf-8")
    assert entry.strings["msgid"] == text


IN_MESSAGES = [*WORDS, "\n", "\t", " %s ", " %d ", " {0} ", '"', "\\", "\x1b[1m", "\a", "<b>", "</b>"]


@given(st.lists(st.lists(st.sampled_from(IN_MESSAGES), min_size=1).map("".join) | st.just("_Open"), max_size=4))
def test_a_catalogue_whose_text_is_copied_has_each_msgid_as_its_msgstr(messages):
    given = "".join("\n".join([*string_lines("msgid", message), 'msgstr ""', ""]) for message in messages)
    _, *entries = parse(translated(given, "po", copied).split("\n"), "utf-8")
    assert [(entry.strings["msgid"], entry.strings["msgstr"]) for entry in entries] == [(m, m) for m in messages]
