import codecs

import pytest

from tests.support.formats import lines_in, translated


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("<p class='a'>one <b>two</b>\n three</p>\r\n", "<p class='a'>ONE <b>TWO</b> THREE</p>\r\n"),
        ("<!DOCTYPE html><title>a &amp; b</title><!-- c -->", "<!DOCTYPE html><title>A &amp; B</title><!-- c -->"),
        ("<p>use <code>ls</code><br>now<script>a<b</script>", "<p>USE <code>ls</code><br>NOW<script>a<b</script>"),
        ("<p>&lt;img src=x&gt;</p>", "<p>&lt;IMG SRC=X&gt;</p>"),
        ("<p>&nbsp;a &brand; b&#32;</p>", "<p>&nbsp;A &brand; B&#32;</p>"),
        ("a <i>b</i>\r\nc\n", "A <i>B</i>\r\nC\n"),
        ("<p>é😀\r\n<P TITLE = x>b</P ><a href", "<p>É😀\r\n<P TITLE = x>B</P ><a href"),
        ("<p>a <a href", "<p>A <a href"),
        ("<noscript><p>a</p><img src=x></noscript>", "<noscript><p>A</p><img src=x></noscript>"),
        ("<a href=x><div>a</div><div>b</div></a>", "<a href=x><div>A</div><div>B</div></a>"),
        ('<?xml version="1.0"?><script src="a"/><p>b</p>', '<?xml version="1.0"?><script src="a"/><p>B</p>'),
    ],
)
def test_only_the_text_changes(given, expected):
    assert translated(given, "html") == expected


@pytest.mark.parametrize(
    "template",
    [
        '<ul><li>{}<li translate="no">b<li>{}</ul>',
        '<ul><li translate="no">Acme<ul><li>inner</li></ul> tail</li><li>{}</li></ul>{}',
        '<p class="notranslate">Acme<div>{}</div><p>{}',
        '<div translate="no">a<p translate="yes">{}</p>b<span translate="">{}</span>c</div>',
        "<table><tr><td translate=NO>a<table><tr><td>b</table>c<td>{}<tr><td>{}</table>",
        "<p>{} <code>unclosed</p><p>{}</p>",
        "<p>{}</p><pre>a <b>b</b></pre><textarea>c</textarea><svg><text>d</text></svg><p>{}</p>",
        '<p lang="de">{} <i lang="fr">bon mot</i> {}</p>',
    ],
)
def test_protected_text_stays_and_protection_ends_with_its_element(template):
    assert translated(template.format("one", "two"), "html") == template.format("ONE", "TWO")


@pytest.mark.parametrize(
    "code",
    [
        "<?php echo $user->name; ?>",
        "<?php echo $identity ?>",
        '<?= $a > 1 ? "</p>" : "many" ?>',
        "<% if a > b %>",
        "{% if a > b and c %}",
        "{{ a && b }}",
        "<![CDATA[ a > b ]]>",
    ],
)
def test_code_in_a_page_is_copied(code):
    template = f'<p title="{code}" {code}>[a] {code} [b]</p>{code}'
    assert translated(template, "html") == template.replace("[a]", "[A]").replace("[b]", "[B]")


def test_php_may_be_left_open():
    assert translated("<p>a</p><?php echo $a->b;", "html") == "<p>A</p><?php echo $a->b;"


@pytest.mark.parametrize("name", ["label", "button", "acronym", "my-badge", "output"])
def test_a_sentence_goes_on_through_a_phrasing_element(name):
    assert lines_in(f"<p>We saw <{name}>a cat</{name}> there.</p>", "html") == ["We saw <1>a cat</1> there."]


@pytest.mark.parametrize(
    ("given", "lines"),
    [
        ("<p>Press <svg><path d='m'/></svg> twice.</p>", ["Press <1/> twice."]),
        ("<p><span><b>All of it.</b></span></p>", ["All of it."]),
        ("<nav><a href=a>Cats</a> <a href=b><b>Birds</b></a> | <a href=c>Fish</a></nav>", ["Cats", "Birds", "Fish"]),
        ("<p>Go to: <a>Cats</a> · <a>Birds</a> · <a>Fish</a></p>", ["Go to:", "Cats", "Birds", "Fish"]),
        ("<div><button>Yes</button><button>No</button></div>", ["Yes", "No"]),
        ("<p>See <a>cats</a>, <a>birds</a>, <a>fish</a>.</p>", ["See <1>cats</1>, <2>birds</2>, <3>fish</3>."]),
        ("<p>It is<a>[1]</a><a>[2]</a><a>[3]</a> so.", ["It is<1>[1]</1><2>[2]</2><3>[3]</3> so."]),
        ("<p>One.<br>two<br><br>three<br>Four<br>five</p>", ["One.", "two", "three", "Four<1/>five"]),
    ],
)
def test_what_is_one_sentence(given, lines):
    assert lines_in(given, "html") == lines


@pytest.mark.parametrize(
    ("given", "target", "expected"),
    [
        ("<html lang=en class=a>", "deu_Latn", '<html lang="de" class=a>'),
        ("<html xml:lang='en-GB' LANG='en'>", "pt_BR", "<html xml:lang='pt-BR' LANG='pt-BR'>"),
        ('<html lang="en"><body lang="en">', "ar", '<html lang="ar" dir="rtl"><body lang="ar" dir="rtl">'),
        ('<html lang="he" dir="rtl">', "en", '<html lang="en" dir="ltr">'),
        ('<html lang="{{ locale }}" data-lang="en">', "de", '<html lang="{{ locale }}" data-lang="en">'),
        ('<div lang="en" translate="no">a</div>', "de", '<div lang="en" translate="no">a</div>'),
    ],
)
def test_the_page_names_its_new_language(given, target, expected):
    assert translated(given, "html", target=target) == expected


@pytest.mark.parametrize(
    ("mark", "charset", "encoding", "new"),
    [
        (codecs.BOM_UTF8, "iso-8859-1", "utf-8", "ÉČ"),
        (codecs.BOM_UTF16_BE, "utf-16", "utf-16-be", "ÉČ"),
        (b"", "iso-8859-1", "cp1252", "É&#268;"),
        (b"", "windows-1252", "utf-8", "&#201;&#268;"),
        (b"", "UTF-8", "utf-8", "ÉČ"),
    ],
)
def test_a_page_keeps_its_encoding(mark, charset, encoding, new):
    def page(text):
        return mark + f'<meta charset="{charset}"><script>"ü"</script><p>{text}</p>'.encode(encoding)

    assert translated(page("é&#269;"), "html") == page(new)


def test_tags_move_with_their_words_and_a_broken_order_is_mended():
    given = "<p>the <b>red</b> <i>car</i> here</p>"
    assert translated(given, "html", ["la <2>auto</2> <1>roja</1>"]) == "<p>la <i>auto</i> <b>roja</b></p>"
    assert translated(given, "html", ["a <1>b<2>c</1>d</2>"]) == "<p>a <b>b</b>c<i>d</i></p>"
    assert translated(given, "html", ["a <1>b</1> <77/>"]) == "<p>a <b>b</b> <i></i></p>"
