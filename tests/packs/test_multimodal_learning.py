"""The source says "cat" for any of four nouns, and only the colour of a generated picture tells which."""

import functools
import json

import numpy as np
import pytest
from sacrebleu import corpus_bleu

from data_tools.toy_languages import generate, lexicon_of
from m2scale import Translator, UserError
from m2scale.artifacts.run_config import load_extension_config
from tests.support.media import COLOURS, picture_of
from tests.support.packs import extend, pack_config_file
from tests.support.runs import train_plainly

NOUNS = {code: dict(zip(lexicon_of("en")["noun"], lexicon_of(code)["noun"], strict=True)) for code in ("qaa", "qab")}


def write_pictured(folder, name, count, seed):
    texts, draw, rows = generate(4 * count, seed), np.random.default_rng(seed), []
    for english, qaa, qab in zip(texts["en"], texts["qaa"], texts["qab"], strict=True):
        nouns = [word for word in english.split() if word in (*COLOURS, "cat")]
        if len(nouns) == 1 and nouns != ["cat"] and len(rows) < count:
            picture_of(nouns[0], draw).save(file := folder / f"{name}-{len(rows)}.png")
            masked = {
                "en": english.replace(nouns[0], "cat"),
                "qaa": qaa.replace(NOUNS["qaa"][nouns[0]], NOUNS["qaa"]["cat"]),
            }
            rows.append({"picture": str(file), "noun": nouns[0], "unmasked": english, "qab": qab} | masked)
    (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return {key: [row[key] for row in rows] for key in rows[0]}


@pytest.fixture(scope="module")
def pictured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    write_pictured(folder, "train", 600, seed=3)
    return folder, write_pictured(folder, "test", 80, seed=9)


def data_in(folder, source="en"):
    corpus = {"languages": ["picture", "en", "qab"], "columns": ["picture", source, "qab"]}
    train, valid = ([corpus | {"file": f"{name}.jsonl"}] for name in ("train", "test"))
    return {"root": str(folder), "prepared": str(folder / "prepared"), "train": train, "valid": valid}


@pytest.fixture(scope="module")
def extended(fluent_model, pictured, tmp_path_factory):
    @functools.cache
    def with_pack(kind):
        return extend(
            fluent_model, tmp_path_factory.mktemp(kind), kind, 150, "tasks.denoise=none", data=data_in(pictured[0])
        )

    return with_pack


@pytest.mark.parametrize("kind", ["picture-tokens", "double-attention", "latent"])
@pytest.mark.parametrize("source", ["en", "qaa"])
def test_the_right_picture_restores_a_masked_noun(extended, pictured, kind, source):
    rows, translator = pictured[1], Translator.load(extended(kind))

    def restored(pictures):
        lines = translator.translate(rows[source], source, "qab", pictures=pictures)
        return np.mean([NOUNS["qab"][noun] in line.split() for noun, line in zip(rows["noun"], lines, strict=True)])

    assert restored(rows["picture"]) > 0.85
    assert restored(rows["picture"][1:] + rows["picture"][:1]) < 0.45


@pytest.mark.parametrize("kind", ["picture-tokens", "double-attention", "latent"])
def test_text_alone_is_still_translated(extended, pictured, kind):
    rows = pictured[1]
    lines = Translator.load(extended(kind)).translate(rows["unmasked"], "en", "qab", decoder=kind)
    assert corpus_bleu(lines, [rows["qab"]]).score > 50


def test_imagination_learns_its_pictures_and_needs_none_later(fluent_model, pictured, tmp_path):
    folder, rows = pictured
    file = pack_config_file(tmp_path, "imagination", 100, data_in(folder, "unmasked"))
    config = load_extension_config(fluent_model, file, ["tasks.denoise=none"])
    losses = [event.metrics["loss/picture"] for event in train_plainly(config)[0] if hasattr(event, "metrics")]
    assert losses[-1] < 0.5 * losses[0]
    lines = Translator.load(config.run_dir).translate(rows["unmasked"], "en", "qab", decoder="imagination")
    assert corpus_bleu(lines, [rows["qab"]]).score > 90


def test_the_command_takes_a_list_of_pictures(cli, extended, pictured, tmp_path):
    (folder, rows), model = pictured, extended("picture-tokens")
    (tmp_path / "lines").write_text("\n".join(rows["en"][:3]))
    command = "translate", model, "--from=en", "--to=qab", "-i", tmp_path / "lines", "--pictures", folder / "list"
    (folder / "list").write_text("test-0.png\n\ntest-2.png\n")
    pictures = [rows["picture"][0], None, rows["picture"][2]]
    assert cli(*command)[1].splitlines() == Translator.load(model).translate(
        rows["en"][:3], "en", "qab", pictures=pictures
    )
    for listed, cause in [
        ("test-0.png\n", "fewer lines"),
        ("\n\n\ntest-0.png", "more lines"),
        ("\n\nlist", "list is damaged"),
    ]:
        (folder / "list").write_text(listed)
        status, _, err = cli(*command)
        assert (status, cause in err) == (2, True)
    with pytest.raises(UserError, match="3 lines but 1 pictures"):
        Translator.load(model).translate(rows["en"][:3], "en", "qab", pictures=[None])
