import gzip
import json

from m2scale.config import load_config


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
