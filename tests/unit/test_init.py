import gzip
import json

import pytest

from data_tools.toy_languages import generate
from m2scale.config import load_config
from m2scale.data.prepared import Manifest
from tests.support.trees import write_files


@pytest.mark.integration
def test_a_folder_of_downloads_gets_a_config_that_prepares(cli, tmp_path):
    files = {
        "opus/Books.de-en.de": "Ein Buch.",
        "opus/Books.de-en.en": "A book.",
        "opus/Books.de-en.ids": "1",
        "opus/README": "About.",
        "my news: 1.en-no.tsv": "A boat.\tEn båt.",
        "newsdev2020.de.gz": "Ein Haus.",
        "newsdev2020.en.gz": "A house.",
        "test/de.txt": "Ein Baum.",
        "test/en.txt": "A tree.",
    }
    for name, text in files.items():
        (tmp_path / "corpora" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "corpora" / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    status, _, err = cli("init", tmp_path / "corpora", "--out", tmp_path / "config.yaml")
    assert (status, "Books.de-en.ids" in err) == (0, True)
    data = load_config(str(tmp_path / "config.yaml")).data
    assert (len(data.train), data.valid[0].files["de"], data.test[0].files["en"]) == (
        2,
        "newsdev2020.de.gz",
        "test/en.txt",
    )
    assert list(json.loads(cli("prepare", tmp_path / "config.yaml", "--json")[1])["languages"]) == ["de", "en", "no"]
    assert cli("init", tmp_path / "corpora", "--out", tmp_path / "config.yaml")[0] == 2


def found_in(cli, folder, files):
    write_files(folder / "corpus", files)
    status, _, err = cli("init", folder / "corpus", "--out", folder / "config.yaml")
    assert status == 0
    return load_config(str(folder / "config.yaml")), err


def languages_by_split(data):
    return [[list(each.files or each.languages) for each in split] for split in (data.train, data.valid, data.test)]


def test_flores_names_and_words_that_only_look_like_splits_or_codes(cli, tmp_path):
    names = ["train.{}", "latest/developers.{}", "eng_Latn-hin_Deva/train.{}", "dev/{}.dev", "devtest/{}.devtest"]
    files = {name.format(code): "text" for name in names for code in ("eng_Latn", "hin_Deva")}
    config, err = found_in(cli, tmp_path, files | {"en-de.txt": "A.\tB.", "notes.abc": "x"})
    pair = ["eng_Latn", "hin_Deva"]
    assert languages_by_split(config.data) == [[pair, pair, pair], [pair], [pair]]
    assert "en-de.txt, notes.abc" in err


def test_two_scripts_stay_two_languages_and_two_regions_become_one(cli, tmp_path):
    config, _ = found_in(cli, tmp_path, {"a.tsv": "en-US\tzh_CN\na\t书\n", "b.tsv": "en-GB\tzh_TW\na\t書\n"})
    assert languages_by_split(config.data)[0] == [["en", "zh_CN"], ["en", "zh_TW"]]


def test_more_text_gets_a_larger_vocabulary_and_more_steps(cli, tmp_path):
    def sized(rows):
        text = ("Some words of a sentence. " * 4 + "\n") * rows
        return found_in(cli, tmp_path / str(rows), {"a.en": text, "a.de": text})[0]

    small, large = sized(1), sized(100_000)
    assert (small.vocab.size, small.train.steps, small.model.encoder_layers) == (1000, 1000, 1)
    assert small.complete_pairs.rounds == large.complete_pairs.rounds == 1
    assert (large.vocab.size, large.model.encoder_layers) == (6000, 2)
    assert large.train.steps > 10_000


def test_corpora_that_differ_a_hundredfold_get_sound_epochs_and_validation_text(cli, tmp_path):
    texts, files = generate(22_000, seed=3), {}
    for code, rows in (("qaa", slice(0, 21_780)), ("qab", slice(21_780, None))):
        files |= {f"train.en-{code}.{side}": "\n".join(texts[side][rows]) for side in ("en", code)}
    config, err = found_in(cli, tmp_path, files)
    assert ("held out" in err, config.tasks.temperature is not None) == (True, True)
    report = json.loads(cli("prepare", tmp_path / "config.yaml", "--json")[1])
    plan = json.loads(cli("plan", tmp_path / "config.yaml", "--json")[1])
    assert all(1 <= plan["tasks"][name]["epochs"] <= 60 for name in ("en:qaa", "qaa:en", "en:qab", "qab:en"))
    assert plan["warnings"] == []
    valid = Manifest.load(config.run_dir).valid
    large, small = (sum(shard.rows for shard in valid[view]) for view in ("en:qaa", "en:qab"))
    assert (450 < large < 600, small) == (True, 11)
    left_out = [corpus["dropped"]["overlap"] for corpus in report["corpora"]]
    assert min(left_out[0] - large, left_out[1] - small) >= 0


def test_only_a_pair_without_validation_files_gives_up_rows(cli, tmp_path):
    names = ("a.en", "a.de", "b.en", "b.fr", "dev.en", "dev.de")
    config, _ = found_in(cli, tmp_path, dict.fromkeys(names, "Text.\n" * 400))
    assert [(each.files["en"], each.lines) for each in config.data.valid] == [("dev.en", ":"), ("b.en", "10::20")]
    assert config.tasks.temperature is None
