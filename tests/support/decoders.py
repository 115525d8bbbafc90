"""Decoder packs with random weights, and the scores of trained ones that write qab."""

from sacrebleu import corpus_bleu

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.model.keys import all_modules
from m2scale.model.network import Network
from m2scale.model.specs import build_module

SIZES = {"en": 12}


SOURCES = Sentences.of([[4, 5, 6, 7], [8], [9, 10, 11, 4, 4, 5, 6]])


TARGETS = Sentences.of([[5, 5, 6], [7, 8], [9, 10, 11, 4, 6]])


TEXTS = generate(60, seed=9)


def bleu(lines):
    return corpus_bleu(lines, [TEXTS["qab"]]).score


def scores(model, **options):
    """Supervised, and zero-shot."""
    return [bleu(Translator.load(model).translate(TEXTS[code], code, "qab", **options)) for code in ("en", "qaa")]


def network_of(kind, pack=(), **settings):
    sizes = {
        "preset": "tiny",
        "width": 32,
        "heads": 2,
        "feed_forward": 32,
        "dropout": 0,
        "rotary": True,
        "qk_norm": True,
    }
    pack = dict(pack, name="x", kind=kind, base_tokens=SIZES) | ({"target": "en"} if kind == "student" else {})
    model_config = schema.Model.model_validate(sizes | settings | {"pack": pack})
    return Network(
        model_config, {key: build_module(key, model_config, SIZES).eval() for key in all_modules(["en"], model_config)}
    )


def parts(network, sources=SOURCES):
    return network.module("decoder", "en"), network.encode(["en"], [sources])[0], network.target_embeddings("en")
