import json
import sys

import numpy as np
import pytest
import torch
import transformers as hf

from m2scale.artifacts.pretrained import Pretrained
from m2scale.config.schema import Generation
from m2scale.data.vocabulary import normalize
from m2scale.inference.generate import generate
from m2scale.inference.teacher import Teacher
from tests.support.teachers import write_teacher, write_trained_teacher
from tests.unit.test_text import TEXTS

pytestmark = pytest.mark.integration

LINES = TEXTS["en"][:5]
# As each family's own documentation asks for English into German: a prefix, the tokenizer's codes, generate()'s key.
WAYS = {
    "marian": ("", {}, None),
    "marian, many targets": (">>deu<< ", {}, None),
    "m2m-100": ("", {"src_lang": "en", "tgt_lang": "de"}, ("forced_bos_token_id", "__de__")),
    "nllb": ("", {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"}, ("forced_bos_token_id", "deu_Latn")),
    "mbart-50": ("", {"src_lang": "en_XX", "tgt_lang": "de_DE"}, ("forced_bos_token_id", "de_DE")),
    "mbart-25": ("", {"src_lang": "en_XX", "tgt_lang": "de_DE"}, ("decoder_start_token_id", "de_DE")),
    "t5": ("to de: ", {}, None),
}


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return write_teacher("t5", tmp_path_factory.mktemp("t5"))


@pytest.mark.parametrize("family", WAYS)
def test_a_teacher_writes_and_scores_as_transformers_does(tmp_path, family):
    teacher, (prefix, codes, opening) = (
        Teacher(Pretrained(write_teacher(family, tmp_path)), "cpu", "fp32"),
        WAYS[family],
    )
    tokenizer, network = (
        hf.AutoTokenizer.from_pretrained(tmp_path, **codes),
        hf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path),
    )
    options = {opening[0]: tokenizer.convert_tokens_to_ids(opening[1])} if opening else {}

    def plainly(line, beam):
        inputs = tokenizer(prefix + line, return_tensors="pt")
        (tokens,) = network.generate(
            **inputs,
            **options,
            num_beams=beam,
            forced_eos_token_id=tokenizer.eos_token_id,
            max_new_tokens=3 * inputs.input_ids.numel() + 10,
        )
        return normalize(
            tokenizer.decode([t for t in tokens.tolist() if t not in options.values()], skip_special_tokens=True)
        )

    expected = [plainly(line, 1) for line in LINES]
    assert len(set(expected)) > 1
    assert teacher.translate(LINES, "en", ["de"], beam=1)["de"] == expected
    assert teacher.translate(LINES[:1], "en", ["de"], beam=3)["de"] == [plainly(LINES[0], 3)]

    inputs = tokenizer(prefix + LINES[0], text_target=LINES[1], return_tensors="pt")
    log_probs = network(**inputs).logits[0].log_softmax(1).gather(1, inputs.labels.T)[:, 0]
    chosen = log_probs[~torch.isin(inputs.labels[0], torch.tensor(list(options.values()), dtype=torch.int64))]
    assert teacher.score(LINES[:3], LINES[1:4], "en", "de")[0] == pytest.approx(chosen.mean().item(), abs=1e-3)


def test_a_teachers_draws_do_not_depend_on_the_batch(tmp_path):
    lines, targets = TEXTS["en"][:5], TEXTS["qaa"][:5]
    name = write_trained_teacher(tmp_path, list(zip(lines, targets, strict=True)), 15)  # it has learnt to stop
    teacher, how = Teacher(Pretrained(name), "cpu", "fp32"), Generation(method="top-k")
    together = generate(teacher, lines, list("abcde"), "en", ["de"], how)["de"]
    alone, other_seed = (generate(teacher, lines[2:3], [key], "en", ["de"], how)["de"][0] for key in "cx")
    assert "" != alone.text == together[2].text != other_seed.text
    assert np.isclose(alone.score, together[2].score, atol=1e-3)


def test_evaluate_and_score_take_a_teacher(cli, t5, tmp_path):
    written = Teacher(Pretrained(t5), "cpu", "fp32").translate(LINES, "en", ["de"], beam=1)["de"]
    for code, lines in (("en", LINES), ("de", written)):
        (tmp_path / code).write_text("\n".join(lines) + "\n")
    files = [f"{code}={tmp_path / code}" for code in ("en", "de")]
    scores = json.loads(cli("evaluate", t5, *files, "--beam=1", "--against", t5, "--json")[1])["directions"]
    assert (list(scores), round(scores["en:de"]["chrf"]), scores["en:de"]["p_value"]) == (["en:de"], 100, 1)
    assert len(cli("score", t5, *files)[1].split()) == len(LINES)
    status, _, message = cli("evaluate", t5, *files, "--directions=de:en")
    assert (status, "does not translate de:en. It has: en:de, en:fr" in message) == (2, True)


def test_no_code_of_a_model_runs(cli, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    status, _, message = cli("backtranslate", f"hf:{tmp_path}", "--directions=en:de", "--out", tmp_path / "out")
    assert (status, "Cannot load" in message, (tmp_path / "ran").exists()) == (2, True, False)


def test_without_transformers_the_message_has_the_install_command(cli, t5, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, _, message = cli("backtranslate", t5, "--directions=en:de", "--out", tmp_path / "out")
    assert (status, "pip install '.[teachers]'" in message) == (2, True)
