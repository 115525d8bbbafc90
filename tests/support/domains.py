"""In the generated domain `old`, qaa and qab each have other words for some things."""

from data_tools.toy_languages import generate, write_corpora
from m2scale import Translator
from tests.support.runs import SMALL, write_config

GENERAL = generate(60, seed=9)


def in_the_domain(count, seed):
    texts = generate(count, seed)
    for code, ending in (("qaa", "xý"), ("qab", "wö")):
        texts[code] = [" ".join(word + ending * (word[0] in "kb") for word in line.split()) for line in texts[code]]
    return texts


def domain_config(folder, languages=("qaa", "qab"), **model):
    data = write_corpora(folder, list(languages), 2000, in_the_domain)
    train = SMALL["train"] | {"steps": 120, "batch_tokens": 300, "schedule": "linear", "warmup_steps": 10}
    return write_config(folder, SMALL | {"data": data, "model": model, "train": train, "vocab": {}})


def share_right(model, source, target, texts, **options):
    found = Translator.load(model).translate(texts[source], source, target, **options)
    return sum(map(str.__eq__, found, texts[target])) / len(found)
