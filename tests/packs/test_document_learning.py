"""Generated documents, whose second sentence cannot be translated into qab without the first."""

import functools
import gc
import json
import random

import numpy as np
import pytest

from data_tools.toy_languages import generate, lexicon_of
from m2scale import Translator, UserError
from m2scale.inference.options import DecodeOptions
from m2scale.text.source import Sentence
from tests.support.packs import extend

LEXICONS = {code: lexicon_of(code) for code in ("en", "qaa", "qab")}
PRONOUNS = LEXICONS["qab"]["number"][1:3]  # one for each gender. English and qaa have just "one".


def sentences(subject, verb, thing):
    return {
        "en": f"{subject['en']} {verb['en']} {thing['en']}",
        "qaa": f"{subject['qaa']} {thing['qaa']} {verb['qaa']}",
        "qab": f"{verb['qab']} {subject['qab']} {thing['qab']}",
    }


def streamed(translator, lines, **options):
    return translator.router.translator("en", ["qab"], DecodeOptions(documents=True, **options)).stream(lines, "qab")


def word(kind, number):
    return {code: own[kind][number] for code, own in LEXICONS.items()}


def with_pronoun(draw):
    """The pronoun has the gender of the nouns before.

    It stands beside a noun, as the numbers do in the base model's text. What the frozen encoders make of a sentence
    outside their grammar is an accident of the seed, and differs between the languages.
    """
    gender, verbs = draw.randrange(2), [word("verb", draw.randrange(10)) for _ in range(2)]
    subject, thing = (word("noun", 2 * draw.randrange(8) + gender) for _ in range(2))
    noun, other = (word("noun", draw.randrange(16)) for _ in range(2))
    phrase = {code: f"{word('number', 0)[code]} {noun[code]}" for code in ("en", "qaa")}
    phrase["qab"] = f"{noun['qab']} {PRONOUNS[gender]}"
    return sentences(subject, verbs[0], thing), sentences(phrase, verbs[1], other)


def with_choice(draw, choice=None):
    """The subject has two translations, and a document keeps to one."""
    noun, choice = draw.randrange(4), draw.randrange(2) if choice is None else choice
    subject = word("noun", noun) | {"qab": LEXICONS["qab"]["noun"][noun + 4 * choice]}
    return [sentences(subject, word("verb", draw.randrange(10)), word("noun", draw.randrange(8, 16))) for _ in range(2)]


def write_documents(folder, name, documents):
    for code in LEXICONS:
        text = "\n\n".join("\n".join(sentence[code] for sentence in document) for document in documents)
        (folder / f"{name}.{code}").write_text(f"{text}\n")
    return {"files": {code: f"{name}.{code}" for code in ("en", "qab")}, "documents": "blank-lines"}


@pytest.fixture(scope="module")
def extended(fluent_model, tmp_path_factory):
    @functools.cache
    def with_pack(kind):
        folder, draw, make = (
            tmp_path_factory.mktemp(kind),
            random.Random(1),
            with_choice if kind == "cache" else with_pronoun,
        )
        corpora = [
            write_documents(folder, name, [make(draw) for _ in range(n)]) for name, n in (("a", 1500), ("b", 20))
        ]
        data = {"train": corpora[:1], "valid": corpora[1:], "clean": {"duplicates": False}}
        settings = {} if kind == "causal" else {"context": 1}
        # The base model has no dropout, and without any a pack overfits the one source language that it sees.
        overrides = "tasks.denoise=none", f"model.dropout={0.25 if kind == 'cascaded' else 0.1}"
        return extend(fluent_model, folder, kind, 40 if kind == "causal" else 150, *overrides, data=data, **settings)

    return with_pack


TEST = [with_pronoun(random.Random(1000 + n)) for n in range(200)]


def right_pronouns(translations):
    wanted = [second["qab"].split()[2] for _, second in TEST]
    return np.mean([set(line.split()) & {*PRONOUNS} == {own} for line, own in zip(translations, wanted, strict=True)])


@pytest.mark.parametrize("kind", ["concatenation", "cascaded", "two-pass"])
@pytest.mark.parametrize("source", ["en", "qaa"])
def test_a_pronoun_follows_the_sentence_before_and_not_a_shuffled_one(extended, kind, source):
    def accuracy(firsts):
        documents = [[first[source], second[source]] for first, (_, second) in zip(firsts, TEST, strict=True)]
        return right_pronouns(
            line for _, line in Translator.load(extended(kind)).translate_documents(documents, source, "qab")
        )

    firsts = [first for first, _ in TEST]
    assert accuracy(firsts) >= 0.9
    assert 0.35 < accuracy(firsts[1:] + firsts[:1]) < 0.65


@pytest.mark.needs_kind("causal")
def test_a_sentence_model_with_the_same_text_guesses(extended):
    lines = [second["en"] for _, second in TEST]
    assert (
        0.35
        < right_pronouns(Translator.load(extended("causal")).translate(lines, "en", "qab", decoder="causal"))
        < 0.65
    )


@pytest.mark.parametrize("source", ["en", "qaa"])
def test_the_cache_repeats_a_choice_of_word(cli, extended, tmp_path, source):
    right, wrong = ([with_choice(random.Random(n), (n + flip) % 2) for n in range(200)] for flip in (0, 1))

    def accuracy(before, *options):
        parts = {
            "prev": [first for first, _ in before for _ in range(2)],
            "current": [own[1] for pair in zip(right, wrong, strict=True) for own in pair],
        }
        for part, rows in parts.items():
            for code in (source, "qab"):
                (tmp_path / f"choice.{part}.{code}").write_text("".join(f"{row[code]}\n" for row in rows))
        test = "--contrastive", tmp_path / "choice", f"--directions={source}:qab", "--json"
        return json.loads(cli("evaluate", extended("cache"), *test, *options)[1])["contrastive_accuracy"]

    assert accuracy(right, "--documents") >= 0.9
    assert 0.35 < accuracy(random.Random(1).sample(right, 200), "--documents") < 0.7
    assert 0.35 < accuracy(right) < 0.65


@pytest.mark.parametrize("kind", ["concatenation", "two-pass"])
def test_a_document_is_the_same_however_it_is_cut_or_accompanied(extended, kind):
    translator, lines = Translator.load(extended(kind)), [own["en"] for pair in TEST[:4] for own in pair]
    (alone,) = translator.translate_documents([lines], "en", "qab")
    assert translator.translate_documents([lines[:3], lines, []], "en", "qab")[1:] == [alone, []]
    paused = streamed(translator, (each for line in lines for each in (line, None)))
    assert [best.text for some in paused for best, *_ in some] == alone


def test_memory_does_not_grow_with_a_documents_length(extended):
    """Each chunk has 40 sentences, and the next needs only the last of them."""
    lines, held = (each for seed in range(8) for each in (*generate(40, seed)["en"], None)), []
    for _ in streamed(Translator.load(extended("cascaded")), lines, beam=1):
        gc.collect()
        held.append(sum(type(each) is Sentence for each in gc.get_objects()))
    assert len(held) >= 8
    assert max(held) - min(held) <= 1


def test_the_commands_take_documents(cli, extended, tmp_path):
    model, wanted = extended("concatenation"), [[own["qab"] for own in pair] for pair in TEST[:20]]
    write_documents(tmp_path, "test", TEST[:20])
    command = "translate", model, "--from=en", "--to=qab", "--documents", "-i"
    written = Translator.load(model).translate_documents(
        [[own["en"] for own in pair] for pair in TEST[:20]], "en", "qab"
    )
    assert cli(*command, tmp_path / "test.en")[1] == "\n\n".join(map("\n".join, written)) + "\n"
    for (first, second), own in list(zip(TEST, written, strict=False))[:4]:
        (tmp_path / "page.html").write_text(f"<p>{first['en']}</p>\n\n<p>{second['en']}</p>")
        assert f"<p>{own[1]}</p>" in cli(*command, tmp_path / "page.html")[1]
    files = [f"{code}={tmp_path}/test.{code}" for code in ("en", "qab")]
    score = ("evaluate", model, *files, "--directions=en:qab", "--documents", "--json", "--out", tmp_path / "out")
    assert json.loads(cli(*score)[1])["supervised_bleu"] is not None
    assert (tmp_path / "out/en.qab.txt").read_text().splitlines() == [line for own in written for line in own]
    assert np.mean([own == right for own, right in zip(written, wanted, strict=True)]) >= 0.9


def test_what_documents_cannot_have_is_refused(extended, fluent_model, tmp_path):
    for model, options, cause in [
        (fluent_model, {}, "no decoder that reads documents"),
        (extended("cascaded"), {"via": "qaa"}, "cannot have a pivot"),
    ]:
        with pytest.raises(UserError, match=cause):
            Translator.load(model).translate_documents([["cat"]], "en", "qab", **options)
    with pytest.raises(UserError, match="letter by letter"):
        Translator.load(extended("cascaded")).translate_documents(["cat sees dog"], "en", "qab")
    with pytest.raises(UserError, match="Give the corpora 'documents'"):
        extend(fluent_model, tmp_path, "cache", 1)


@pytest.mark.needs_kind("causal")
def test_a_decoder_of_sentences_is_refused(extended):
    with pytest.raises(UserError, match="does not read documents"):
        Translator.load(extended("causal")).translate_documents([["cat"]], "en", "qab", decoder="causal")
