"""One language's name does not gather text in two scripts from one file."""

import json

import pytest

from m2scale import UserError
from tests.support.corpora import prepare, stored_texts

UNITS = [{"en": "The book is here.", "zh-Hans": "书在这里。"}, {"en": "The car is there.", "zh-Hant": "車在那裡。"}]


def write(folder, kind, units):
    variants = ("".join(f'<tuv xml:lang="{c}"><seg>{text}</seg></tuv>' for c, text in unit.items()) for unit in units)
    tmx = f"<tmx><body>{''.join(f'<tu>{each}</tu>' for each in variants)}</body></tmx>"
    (folder / f"a.{kind}").write_text(tmx if kind == "tmx" else "\n".join(map(json.dumps, units)))


@pytest.mark.parametrize("kind", ["tmx", "jsonl"])
def test_a_late_record_in_another_script_is_refused_until_one_is_named(tmp_path, kind):
    write(tmp_path, kind, [UNITS[0]] * 2000 + UNITS[1:])
    with pytest.raises(
        UserError, match="record 2001: zh would get text in different scripts, from zh-Hans and zh-Hant"
    ):
        prepare(tmp_path, [{"file": f"a.{kind}", "languages": ["en", "zh"]}])
    manifest, _ = prepare(tmp_path, [{"file": f"a.{kind}", "languages": ["en", "zh-Hant"]}])
    assert stored_texts(manifest, "en:zh-Hant", "zh-Hant") == ["車在那裡。"]


def test_where_every_unit_has_both_the_languages_usual_script_is_read(tmp_path):
    write(tmp_path, "tmx", [{"zh-Hant": "書在這裡。"} | UNITS[0]])
    manifest, _ = prepare(tmp_path, [{"file": "a.tmx", "languages": ["en", "zh"]}])
    assert stored_texts(manifest, "en:zh", "zh") == ["书在这里。"]
