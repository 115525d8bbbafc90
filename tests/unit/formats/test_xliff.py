import re
from pathlib import Path

import pytest
from lxml import etree

from m2scale.errors import UserError
from m2scale.text.formats import read_document
from m2scale.text.messages import Message
from tests.support.formats import lines_in, shout, translated

# OASIS's schemas, as Debian's php-symfony-translation ships them.
SCHEMAS = Path("/usr/share/php/Symfony/Component/Translation/Resources/schemas")
REVIEW = 'state="needs-review-translation" state-qualifier="leveraged-mt"'


def version_1(units, attributes=""):
    return (
        "<?xml version='1.0'?>\r\n<xliff version='1.2' xmlns='urn:oasis:names:tc:xliff:document:1.2'>"
        f"<file original='a' datatype='plaintext' source-language='en'{attributes}><body>{units}</body></file></xliff>"
    )


def version_2(segments, attributes=""):
    return (
        f'<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en"{attributes}>'
        f'<file id="f"><unit id="u">{segments}</unit></file></xliff>'
    )


def targets(text):
    return re.findall("<target[^>]*>(.*?)</target>", text, re.DOTALL)


def test_a_target_is_added_for_review_and_all_else_is_copied():
    others = (
        "<!-- c --><trans-unit id='2'><source>d&#x41;</source><target >done</target></trans-unit>"
        "<group translate='no'><trans-unit id='3'><source><![CDATA[e]]></source></trans-unit></group>"
        "<trans-unit id='4'><source>f</source><target state='final'/></trans-unit>"
    )
    source = "<trans-unit id='1'>\r\n  <source>a <g id='1'>b</g> <ph id='2'>%s</ph> &amp; c</source>"
    target = f"\r\n  <target {REVIEW}>A <g id='1'>B</g> <ph id='2'>%s</ph> &amp; C</target>"
    rest = "<alt-trans><source>x</source><target>y</target></alt-trans></trans-unit>" + others
    assert translated(version_1(source + rest), "xliff") == version_1(source + target + rest, ' target-language="de"')


@pytest.mark.parametrize("target", ["<target/>", "<target> </target>", '<target state="new">a cat</target>'])
def test_an_unfinished_target_is_filled(target):
    found = translated(version_1(f"<trans-unit id='1'><source>a cat</source>{target}</trans-unit>"), "xliff")
    assert f"</source><target {REVIEW}>A CAT</target></trans-unit>" in found


def test_version_2_marks_the_segment():
    given = '<segment><source>a <pc id="1">b</pc><ph id="2"/></source></segment>'
    expected = (
        '<segment state="translated" subState="m2scale:needs-review"><source>a <pc id="1">b</pc><ph id="2"/></source>'
        '<target>A <pc id="1">B</pc><ph id="2"/></target></segment>'
    )
    assert translated(version_2(given), "xliff") == version_2(expected, ' trgLang="de"')


SEGMENTED = (
    "<trans-unit id='1'><source>One. Two.</source>"
    "<seg-source><mrk mtype='seg' mid='1'>One.</mrk> <mrk mtype='seg' mid='2'>Two.</mrk></seg-source>"
    "<target><mrk mtype='seg' mid='1'>{}</mrk> <mrk mtype='seg' mid='2'/></target></trans-unit>"
)


@pytest.mark.parametrize(("first", "expected"), [("", "ONE."), ("Eins.", "Eins.")])
def test_empty_segments_are_filled_and_finished_ones_stay(first, expected):
    found = translated(version_1(SEGMENTED.format(first)), "xliff")
    assert f"<target {REVIEW}><mrk mtype='seg' mid='1'>{expected}</mrk> <mrk mtype='seg' mid='2'>TWO.</mrk>" in found


def test_preserved_white_space_stays():
    given = version_1("<trans-unit id='1' xml:space='preserve'><source> a\nb\n\n\tc   d\n</source></trans-unit>")
    lines = read_document(given.encode(), "xliff", "file").lines
    assert (lines, {type(line) for line in lines}) == (["a\nb\n\n\tc", "d"], {Message})
    assert targets(translated(given, "xliff")) == [" A\nB\n\n\tC   D\n"]
    assert lines_in(given.replace("preserve", "default"), "xliff") == ["a b c d"]


PROTECTED = (
    '<segment><source>we <sm id="m" translate="no"/>Blue Cat<em startRef="m"/> and <mrk id="k" translate="no">Co</mrk>'
    '</source></segment><segment><source>see <sm id="n" translate="no"/>Big</source></segment>'
    '<segment><source>Bird<em startRef="n"/> fly</source></segment>'
)


def test_protected_spans_stay_even_across_segments():
    assert targets(translated(version_2(PROTECTED), "xliff")) == [
        'WE <sm id="m" translate="no"/>Blue Cat<em startRef="m"/> AND <mrk id="k" translate="no">Co</mrk>',
        'SEE <sm id="n" translate="no"/>Big',
        'Bird<em startRef="n"/> FLY',
    ]


def test_overlapping_codes_keep_their_order():
    source = 'a <sc id="1"/>b <sc id="2"/>c<ec startRef="1"/> d<ec startRef="2"/> e'
    given = version_2(f"<segment><source>{source}</source></segment>")
    assert lines_in(given, "xliff") == ["a <1>b <2/>c</1> d<3/> e"]
    assert targets(translated(given, "xliff", ["a <3/>b <1>c<2/> d</1> f"])) == [source.replace(" e", " f")]


@pytest.mark.parametrize(
    ("code", "tag"),
    [("deu_Latn", "de"), ("pt_BR", "pt-BR"), ("zho_Hant", "zh-Hant"), ("arb_Arab", "ar"), ("qaa", "qaa")],
)
def test_the_target_language_is_a_bcp_47_tag(code, tag):
    assert f'target-language="{tag}"' in translated(version_1(""), "xliff", target=code)


def test_a_file_for_another_language_is_refused():
    for given in (version_1("", " target-language='de-DE'"), version_2("", ' trgLang="de"')):
        with pytest.raises(UserError, match=r"into de.*fr mixed"):
            read_document(given.encode(), "xliff", "file", target="fr")
        with pytest.raises(UserError, match=r"into de.*fr mixed"):
            read_document(given.encode(), "xliff", "file").write([], "fr")
        assert translated(given, "xliff", target="deu_Latn") == given
    with pytest.raises(UserError, match="zh-TW"):
        translated(version_2("", ' trgLang="zh-TW"'), "xliff", target="zho_Hans")
    assert "target-language='fr'" in translated(version_1("", " target-language='en'"), "xliff", target="fr")


@pytest.mark.parametrize(("encoding", "new"), [("utf-16", "ÉČ"), ("iso-8859-1", "É&#268;"), ("utf-8-sig", "ÉČ")])
def test_the_encoding_and_a_prefix_stay(encoding, new):
    start = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?><x:xliff xmlns:x="u" version="1.2">'
    template = start + '<x:file target-language="de"><x:trans-unit><x:source>é&#269;</x:source>{}'
    template += "</x:trans-unit></x:file></x:xliff>"
    expected = template.format(f"<x:target {REVIEW}>{new}</x:target>")
    assert translated(template.format("").encode(encoding), "xliff") == expected.encode(encoding)


class _Beside(etree.Resolver):
    def resolve(self, url, public_id, context):
        return self.resolve_filename(str(SCHEMAS / "xml.xsd"), context) if url.endswith("/xml.xsd") else None


UNITS_1 = SEGMENTED.format("") + (
    "<trans-unit id='2' xml:space='preserve'><source>a <g id='1'>b\n<x id='2'/>c</g> <bpt id='3'>&lt;b></bpt>d"
    "<ept id='3'>&lt;/b></ept> <mrk mtype='protected'>e</mrk></source><note>n</note></trans-unit>"
)
UNITS_2 = PROTECTED + (
    '<ignorable><source> </source></ignorable><segment state="initial"><source xml:space="preserve">a <pc id="1">b'
    '<cp hex="0001"/></pc> <sc id="2"/>c<ec startRef="2"/> d</source><target xml:space="preserve"/></segment>'
)


@pytest.mark.skipif(not SCHEMAS.exists(), reason="needs Debian's php-symfony-translation, for XLIFF's schemas")
@pytest.mark.parametrize(("given", "schema"), [(version_1(UNITS_1), "1.2-strict"), (version_2(UNITS_2), "2.0")])
@pytest.mark.parametrize("translate", [shout, lambda line: " ".join(line.split()[::-1]) + " <&\x01"])
def test_the_output_is_valid_against_the_schema(given, schema, translate):
    (parser := etree.XMLParser(no_network=True)).resolvers.add(_Beside())
    validator = etree.XMLSchema(etree.parse(SCHEMAS / f"xliff-core-{schema}.xsd", parser))
    found = translated(given, "xliff", translate, target="por_Latn_BR")
    validator.assertValid(etree.fromstring(found.encode()))
    assert len(targets(found)) == found.count("</source>") - found.count("<ignorable>")
    assert not validator.validate(etree.fromstring(found.replace('state="', 'state="un').encode()))
