import pytest

from m2scale.text.formats import read_document
from tests.support.formats import lines_in, translated

TIMES = "00:00:01,000 --> 00:00:02,500\n"


@pytest.mark.parametrize(
    "given",
    [
        f"7\n{TIMES}- yes\n- no\n\n9\n{TIMES}ab cd\nef gh\n\n".replace("\n", "\r\n"),
        f"\ufeff{TIMES}no number\n\n\n{TIMES}nor here",
        f"1\n{TIMES}no blank line\n2\n0:0:3.5-->0:0:4.5 X1:40\nblank\n\ninside\n\n3\n{TIMES}\n4\n{TIMES}1984\n",
        "",
    ],
)
def test_only_the_text_of_cues_changes(given):
    assert translated(given, "srt") == given.upper()


def test_another_encoding_is_written_as_utf_8():
    document = read_document(f"{TIMES}é".encode("utf-16"), "srt", "file", "utf-16")
    assert document.write(["č"], "cs") == f"{TIMES}č".encode()


@pytest.mark.parametrize(
    ("cue", "lines", "expected"),
    [
        ("<i>- who?</i>\n<i>- a cat.</i>", ["who?", "a cat."], "<i>- WHO?</i>\n<i>- A CAT.</i>"),
        ("<i>- who?\n- a cat.</i>", ["who?", "a cat."], "<i>- WHO?\n- A CAT.</i>"),
        ("{\\an8}- who?\n–a cat.", ["who?", "a cat."], "{\\an8}- WHO?\n–A CAT."),
        ("- who? - a cat.", ["who?", "a cat."], "- WHO? - A CAT."),
        ("it fell to\n-7 at night", ["it fell to -7 at night"], "IT FELL TO\n-7 AT NIGHT"),
        ("-how many?\n-7 cats", ["how many?", "7 cats"], "-HOW MANY?\n-7 CATS"),
        ("♪ we sing it\nall day ♪", ["we sing it all day"], "♪ WE SING IT\nALL DAY ♪"),
        ("[door slams]\nwho is it?", ["door slams", "who is it?"], "[DOOR SLAMS]\nWHO IS IT?"),
        ("(sighs) no. [thud]", ["sighs", "no.", "thud"], "(SIGHS) NO. [THUD]"),
        ("what the [bleep] is it", ["what the <1>bleep</1> is it"], "WHAT THE [BLEEP] IS IT"),
        ("hello\nMAN 2: go", ["hello", "MAN 2", "go"], "HELLO\nMAN 2: GO"),
        ("<i>we go</i>\n<i>on so</i>", ["we go on so"], "<i>WE GO</i>\n<i>ON SO</i>"),
        ("{\\an8}<i>we go</i>\n<i>on so</i>", ["we go on so"], "{\\an8}<i>WE GO</i>\n<i>ON SO</i>"),
        ('a <font color="red">b</font> c', ["a <1>b</1> c"], 'A <font color="red">B</font> C'),
        ("我们走\n回家", ["我们走回家"], "我们走\n回家"),
    ],
)
def test_speakers_sounds_and_styles_stay(cue, lines, expected):
    assert (lines_in(TIMES + cue, "srt"), translated(TIMES + cue, "srt")) == (lines, TIMES + expected)


@pytest.mark.parametrize(
    ("translation", "rows"),
    [
        ("wir gehen morgen früh nach Hause", "wir gehen morgen\nfrüh nach Hause"),
        ("wenn es geht, gehen wir nach Hause", "wenn es geht,\ngehen wir nach Hause"),
        ("天亮以后，我们就一起回家去。", "天亮以后，\n我们就一起回家去。"),
        ("我们明天回家", "我们明\n天回家"),
        ("vraiment non ?", "vraiment\nnon ?"),
        ("ja", "ja"),
    ],
)
def test_a_cue_keeps_its_number_of_rows(translation, rows):
    assert translated(f"{TIMES}one row\nand another\n", "srt", [translation]) == f"{TIMES}{rows}\n"


def test_webvtt():
    template = (
        "WEBVTT a title\nLanguage: {}\n\nSTYLE\n::cue {{ color: red }}\n\nNOTE a note\nof two lines\n\n"
        "an id\n00:01.000 --> 00:03.000 align:start\n<v Ann Lee>{}</v>\n<v.loud Bo>{}\n\n"
        "00:03.000 --> 00:04.000\n{} <00:03.500><c.red>{}</c>\n"
    )
    given = template.format("en", "a &amp; b", "c", "d", "e")
    assert lines_in(given, "vtt") == ["a & b", "c", "d <1/><2>e</2>"]
    assert translated(given, "vtt") == template.format("de", "A &amp; B", "C", "D", "E")
    assert translated("WEBVTT\n\n00:01.000 --> 00:02.000\na", "vtt", ["b --> <c"]).endswith("\nb --&gt; &lt;c")
