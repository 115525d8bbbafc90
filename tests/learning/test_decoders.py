"""Each decoder learns to write qab from English, and then does so from qaa, which has another word order."""

import functools
import json

import numpy as np
import pytest
import torch
from sacrebleu import corpus_bleu

from data_tools.synthetic.backtranslation import recipe_for
from data_tools.toy_languages import generate, write_corpora
from m2scale import Translator, UserError
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_extension_config
from m2scale.config.schema import Generation, SyntheticData
from m2scale.inference.generate import generate as generate_rows
from m2scale.languages.direction import Direction
from m2scale.packs.simultaneous.policy import average_lagging
from m2scale.search.beam import Search
from tests.support.packs import extend, pack_config_file, simultaneous_states
from tests.support.runs import make_plan

TEXTS = generate(60, seed=9)
PARALLEL = "ctc", "masked", "blocks", "fertility"
STEPS = {"simultaneous": 150, "agreement": 150, "asynchronous": 150, "synchronous": 300}


def bleu(lines):
    return corpus_bleu(lines, [TEXTS["qab"]]).score


def scores(model, **options):
    """Supervised, and zero-shot."""
    return [bleu(Translator.load(model).translate(TEXTS[code], code, "qab", **options)) for code in ("en", "qaa")]


@pytest.fixture(scope="module")
def extended(fluent_model, tmp_path_factory):
    @functools.cache
    def with_pack(kind, **pack):
        folder = tmp_path_factory.mktemp(kind)
        if kind not in PARALLEL:
            return extend(fluent_model, folder, kind, STEPS.get(kind, 200), **pack)
        # As in their recipes, these practise qaa's word order on the model's own translations. No pair has qaa and qab.
        data = write_corpora(folder, ["qaa", "qab"], 3000) | {"valid": []}
        only_qab = "tasks.directions=hub", "train.freeze=[decoder.en.*, decoder.qaa.*]"
        return extend(fluent_model, folder, kind, 150, *only_qab, data=data, **pack)

    return with_pack


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in (*PARALLEL, "reversed", "reranked", "agreement", "asynchronous", "synchronous")),
        ("fertility", {"copies": "translations"}),
    ],
)
def test_a_decoder_learns_zero_shot_too(extended, kind, settings):
    supervised, zero_shot = scores(extended(kind, **settings), decoder=kind)
    assert supervised > 85
    assert zero_shot > 75


@pytest.mark.parametrize("kind", ["agreement", "asynchronous", "synchronous"])
@torch.inference_mode()
def test_the_half_that_writes_from_the_right_has_learnt_too(extended, kind):
    """The other half starts as the ordinary decoder, and would score well with no training at all."""
    model = Translator.load(extended(kind)).router.model.view(decoder=kind)
    memory, generator = (
        model.memory(list(map(model.vocabulary("en").encode, TEXTS["en"])), "en"),
        model.generator("qab"),
    )
    arguments = memory, np.full(60, 12), Search(1), generator.embeddings
    decoder = generator.decoder
    found = decoder._search(*arguments)[1::2] if kind == "synchronous" else decoder.backwards.generate(*arguments)
    assert bleu([model.vocabulary("qab").decode(best.tokens[::-1]) for best, *_ in found]) > 60


def test_reranking_scores_the_ordinary_beams_list_again(extended):
    ordinary, reranked = (
        Translator.load(extended("reranked")).candidates(TEXTS["qaa"], "qaa", ["qab"], n_best=4, decoder=name)["qab"]
        for name in (None, "reranked")
    )
    assert [sorted(text for text, _ in own) for own in ordinary] == [
        sorted(text for text, _ in own) for own in reranked
    ]
    assert [[text for text, _ in own] for own in ordinary] != [[text for text, _ in own] for own in reranked]


def test_the_delay_token_waits_for_the_words_that_matter(extended):
    """qab starts with its verb, so a fixed lag is too short for some sentences and needless for others."""
    model = extended("simultaneous")

    def lag(wait):
        speeches = simultaneous_states(Translator.load(model), TEXTS["en"], "en", "qab", wait)
        return np.mean([average_lagging(each.delays, each.read, each.read) for each in speeches])

    supervised, zero_shot = scores(model, wait="adaptive")
    assert supervised > max(90, scores(model, wait=3)[0] + 5)
    assert zero_shot > 70
    assert lag("adaptive") < 0.75 * lag(99)


@pytest.mark.parametrize("wait", [2, "adaptive"])
def test_no_unread_word_leaks_into_a_pack_that_waits(extended, wait):
    lines = [line for line in TEXTS["en"] if len(line.split()) > 5]
    changed = [" ".join([*line.split()[:4], "five brave queen"]) for line in lines]
    speeches = simultaneous_states(Translator.load(extended("simultaneous")), lines + changed, "en", "qab", wait)
    early = [[word for word, delay in zip(s.words, s.delays, strict=True) if delay <= 4] for s in speeches]
    assert early[: len(lines)] == early[len(lines) :]
    assert sum(map(len, early)) > len(early)


def test_a_parallel_decoder_keeps_terms_and_spans_and_refuses_the_rest(extended):
    translator, line = Translator.load(extended("ctc")), "old dog sees red fox {name}"
    (found,) = translator.translate([line], "en", "qab", decoder="ctc", glossary={"dog": "zebra"})
    assert {"zebra", "{name}"} < set(found.split())
    for target, options, cause in [
        ("qab", {"beam": 4}, "has no beam"),
        ("qab", {"wait": 3}, "cannot wait"),
        ("qaa", {}, "not trained to write qaa"),
    ]:
        with pytest.raises(UserError, match=cause):
            translator.translate([], "en", target, decoder="ctc", **options)


def test_every_command_takes_a_decoder(cli, extended, tmp_path):
    model = extended("ctc")
    translator = Translator.load(model)
    # Both decoders get almost every sentence right, but they part on a jumble.
    texts = TEXTS | {"qaa": [" ".join(" ".join(TEXTS["qaa"]).split()[6::-1]), *TEXTS["qaa"][1:]]}
    wanted = translator.translate(texts["qaa"], "qaa", "qab", decoder="ctc")
    assert wanted != translator.translate(texts["qaa"], "qaa", "qab")
    for code in ("qaa", "qab"):
        (tmp_path / code).write_text("\n".join(texts[code]))
    written = cli("translate", model, "--from=qaa", "--to=qab", "--decoder=ctc", "-i", tmp_path / "qaa")[1]
    assert written.splitlines() == wanted
    files = (f"{code}={tmp_path / code}" for code in ("qaa", "qab"))
    result = json.loads(cli("evaluate", model, *files, "--directions=qaa:qab", "--decoder=ctc", "--json")[1])
    assert (result["zero_shot_bleu"], result["beam"]) == (pytest.approx(bleu(wanted)), 1)

    settings = SyntheticData(generation=Generation(decoder="ctc"))
    how = recipe_for(ModelFolder(model), [Direction("qab", "qaa")], False, settings).generation
    made = generate_rows(translator.router.model, texts["qaa"], texts["qaa"], "qaa", ["qab"], how)["qab"]
    assert [each.text for each in made] == wanted
    sampling = f"qaa={tmp_path / 'qaa'}", "--decoder=ctc", "--method=nucleus", "--out", tmp_path / "out"
    assert "cannot sample" in cli("backtranslate", model, *sampling)[2]


def test_only_the_pack_is_trained_and_two_merge_into_an_unchanged_model(cli, extended, fluent_model, tmp_path):
    plan = make_plan(load_extension_config(fluent_model, pack_config_file(tmp_path, "ctc", 1)))
    assert list(map(str, plan.trained)) == ["decoder.qab.ctc"]
    assert cli("merge", extended("ctc"), extended("reversed"), "--out", tmp_path / "both")[0] == 0
    both = Translator.load(tmp_path / "both")
    assert (both.decoders, both.domains) == (["ctc", "reversed"], [])
    for decoder, origin in ((None, fluent_model), ("ctc", extended("ctc")), ("reversed", extended("reversed"))):
        options = {"source": "qaa", "targets": ["qab"], "decoder": decoder}
        assert both.candidates(TEXTS["qaa"], **options) == Translator.load(origin).candidates(TEXTS["qaa"], **options)
