"""A teacher is asked for the right language, and a direction or variety that it lacks is refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB

from m2scale import UserError
from m2scale.artifacts.pretrained import Pretrained
from m2scale.languages.codes import nearest_code
from m2scale.languages.direction import Direction
from tests.support.hub import local_hub
from tests.support.teachers import write_marian_without_weights, write_teacher

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")
OURS_AND_NLLBS = """
    de>deu_Latn pt-BR>por_Latn zh>zho_Hans zh_TW>zho_Hant ar>arb_Arab no>nob_Latn nn>nno_Latn sr-Latn>None
    fa>pes_Arab fas>pes_Arab fa-IR>pes_Arab fa-AF>prs_Arab prs>prs_Arab ps>pbt_Arab qu>quy_Latn ff>fuv_Latn
    az>azj_Latn az-Arab>azb_Arab ak>aka_Latn tw>twi_Latn ms>zsm_Latn tl>tgl_Latn ku>kmr_Latn sw>swh_Latn
    swc>None sat>sat_Beng ks>kas_Arab
"""


@pytest.mark.parametrize(("ours", "theirs"), [case.split(">") for case in OURS_AND_NLLBS.split()])
def test_our_codes_map_to_nllbs(ours, theirs):
    assert str(nearest_code(ours, NLLB)) == str(nearest_code(ours, NLLB[::-1])) == theirs


@given(st.sampled_from(NLLB))
def test_a_code_without_its_script_is_never_served_by_another_language(code):
    assert nearest_code(code[:3], NLLB)[:3] == code[:3]


@pytest.mark.parametrize(("ours", "theirs"), [("fa", "prs_Arab"), ("prs", "fa"), ("pt-PT", "pt_BR"), ("zh_TW", "zh")])
def test_another_variety_does_not_serve(ours, theirs):
    assert nearest_code(ours, [theirs]) is None


def served(model, directions):
    return [name for name in directions.split() if model.has_direction(Direction.parse(name))]


@pytest.mark.parametrize(
    ("sides", "codes", "has", "lacks"),
    [
        ("en ceb", "", "en:ceb", "en:de de:ceb"),
        ("ceb en", "", "ceb:en ceb:en-GB", "de:en"),
        ("eng zho", "", "en:zh", "de:zh en:zh_TW"),
        ("en sh", "hrv bos_Latn srp_Cyrl srp_Latn", "en:hr en:bs en:sr en:sr-Latn", "en:sl"),
        ("sh en", "", "hr:en bs:en sr:en", "sl:en"),
        ("sr en", "", "sr:en", "hr:en"),
        ("en ces_slk", "ces slk", "en:cs en:sk", "en:pl"),
        ("ces_slk en", "", "cs:en sk:en", "pl:en"),
        ("de+nl en", "", "de:en nl:en", "fr:en"),
        ("ROMANCE en", "", "fr:en la:en lij:en", "de:en ko:en fr:de"),
        ("gem en", "", "de:en nb:en", "fr:en"),
        ("mul en", "", "de:en ko:en", "de:fr"),
    ],
)
def test_a_marian_model_has_the_directions_that_its_sides_name(tmp_path, sides, codes, has, lacks):
    model = Pretrained(write_marian_without_weights(tmp_path, *sides.split(), codes.split()))
    assert served(model, f"{has} {lacks}") == has.split()


def test_a_marian_model_is_asked_for_the_variety(tmp_path):
    model = Pretrained(write_marian_without_weights(tmp_path, "en", "pt", ["pob", "por"]))
    prefixes = [model.prompt(Direction("en", code)).prefix for code in ("pt", "pt-PT", "pt-BR")]
    assert prefixes == [">>por<< ", ">>por<< ", ">>pob<< "]


@pytest.mark.parametrize(
    ("name", "has"),
    [
        ("mbart-large-50-many-to-many-mmt", "en:de-AT de:en de:ar-EG en:zh-SG"),
        ("mbart-large-50-many-to-one-mmt", "de:en"),
        ("mbart-large-50-one-to-many-mmt", "en:de-AT en:zh-SG"),
    ],
)
def test_an_mbart_has_the_directions_that_its_name_gives(tmp_path, name, has):
    model = Pretrained(write_teacher("mbart-50", tmp_path / name))
    assert served(model, "en:de-AT de:en de:ar-EG en:zh-SG en:zh_TW") == has.split()


def test_an_mbart_that_only_denoises_is_refused(tmp_path, monkeypatch):
    with local_hub(tmp_path, monkeypatch) as hub, pytest.raises(UserError, match="only trained to denoise"):
        Pretrained("hf:facebook/mbart-large-50")
    assert hub.requests == []
