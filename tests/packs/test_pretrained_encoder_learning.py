"""A pretrained encoder's text reaches a language that its pack never met."""

from sacrebleu import corpus_bleu

from data_tools.toy_languages import generate, lexicon_of
from m2scale import Translator
from tests.support.media import WORDS, save_bilingual_bert
from tests.support.packs import extend


def test_a_pretrained_encoder_brings_a_language_that_the_model_never_saw(fluent_model, tmp_path):
    texts, test = generate(1000, seed=3), generate(40, seed=9)
    (tmp_path / "en").write_text("\n".join(texts["en"]))
    data = {"train": [{"files": {"mul": "en", "en": "en"}}], "valid": []}
    encoder = save_bilingual_bert(tmp_path / "bert")
    model = extend(
        fluent_model,
        tmp_path,
        "pretrained",
        150,
        "tasks.directions=hub",
        data=data,
        name="mul",
        layers=1,
        encoder=encoder,
    )
    foreign = dict(zip(WORDS, (word for own in lexicon_of("qac").values() for word in own), strict=True))
    lines = [" ".join(map(foreign.get, line.split())) for line in test["en"]]
    *written, blank, number = Translator.load(model).translate([*lines, "", "12"], "mul", "qab")
    assert corpus_bleu(written, [test["qab"]]).score > 75
    assert (blank, number) == ("", "12")
    ((best,),) = Translator.load(model).candidates([f"{lines[0]} %s"], "mul", ["qab"])["qab"]
    assert best.warnings == ("'%s' was not kept.",)
