"""Downloads, prepared files and model folders are checked before use, and secrets stay secret."""

import gzip
import http.server
import json
import os
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from m2scale.data.prepared import read_table
from m2scale.errors import UserError, redact
from tests.support.corpora import prepare, stored_pairs
from tests.support.runs import small_config_file
from tests.support.trees import snapshot

PAIRS = [(f"Sentence number {n}.", f"Satz Nummer {n}.") for n in range(300)]
TSV = "".join(f"{en}\t{de}\n" for en, de in PAIRS).encode()


@contextmanager
def serving(content):
    """A server of signed URLs, which refuses HEAD. It sends only `server.sent` bytes."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: server.sent])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sent = len(content)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def as_parquet():
    parquet.write_table(
        pa.Table.from_pylist([{"en": en, "de": de} for en, de in PAIRS]), sink := pa.BufferOutputStream()
    )
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("name", "content"), [("a.tsv", TSV), ("a.tsv.gz", gzip.compress(TSV)), ("a.parquet", as_parquet())], ids=range(3)
)
def test_a_cut_download_is_refused_and_not_kept_and_a_signature_is_never_shown(tmp_path, monkeypatch, name, content):
    monkeypatch.setenv("M2SCALE_CACHE", str(tmp_path / "cache"))
    with serving(content) as server:
        corpus = {"file": f"http://127.0.0.1:{server.server_port}/{name}?sig=s3cret", "languages": ["en", "de"]}
        server.sent = len(content) // 2
        with pytest.raises(UserError, match=f"{name}.* cut short") as refusal:
            prepare(tmp_path, [corpus])
        server.sent = len(content)
        assert stored_pairs(tmp_path, corpus) == PAIRS
    assert b"s3cret" not in b"".join([str(refusal.value).encode(), *snapshot(tmp_path / "run").values()])


@pytest.mark.integration
def test_a_damaged_prepared_file_is_named_and_made_again(cli, tmp_path):
    config = small_config_file(tmp_path)
    cli("prepare", config)
    file = next((tmp_path / "run/data/tokens").iterdir())
    whole = file.read_bytes()
    file.write_bytes(whole[:200])
    with pytest.raises(UserError, match=file.name):
        read_table(f"{tmp_path}/run/data", f"tokens/{file.name}")
    assert f"{file} is damaged" in cli("prepare", config)[2]
    assert file.read_bytes() == whole


def test_a_corpus_edited_to_the_same_size_and_time_is_read_again(tmp_path):
    (file := tmp_path / "a.tsv").write_bytes(TSV)
    corpus, before = {"file": "a.tsv", "languages": ["en", "de"]}, file.stat()
    stored_pairs(tmp_path, corpus)
    file.write_bytes(TSV.replace(b"Satz", b"Sitz"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stored_pairs(tmp_path, corpus)[0][1] == "Sitz Nummer 0."


def test_a_users_vocabulary_that_loses_characters_is_named_and_an_empty_one_refused(tmp_path):
    (tmp_path / "a.tsv").write_bytes(TSV)
    options = {"vocab_size": 30, "hard_vocab_limit": False, "minloglevel": 2, "model_prefix": tmp_path / "own"}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=(de for _, de in PAIRS), **options)
    arguments = tmp_path, [{"file": "a.tsv", "languages": ["en", "de"]}], f"vocab.models.de={tmp_path}/own.model"
    assert "no byte fallback" in prepare(*arguments)[1]["warnings"][0]
    (tmp_path / "own.model").write_bytes(b"")
    with pytest.raises(UserError, match="not a SentencePiece model"):
        prepare(*arguments)


def rename_bridge(name):
    return lambda index: index["modules"]["bridge"].update(name=name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (rename_bridge("../outside.txt"), "modules.bridge.name"),
        (rename_bridge("/dev/zero"), "modules.bridge.name"),
        (rename_bridge("modules/zeros"), "modules/zeros is missing"),
        (lambda index: index.update(max_tokens=0), "max_tokens"),
        (lambda index: index["modules"].pop("decoder.en"), "no module decoder.en"),
        (lambda index: index["modules"].update(bridge=index["vocabularies"]["en"]), "does not hold tensors"),
        (lambda index: index["vocabularies"].update(en=index["modules"]["bridge"]), "not a SentencePiece model"),
        (lambda index: index["shape"].update(width=65536), "does not have the shape"),
    ],
)
def test_a_strangers_model_is_refused_by_name(cli, model, tmp_path, change, message):
    folder = shutil.copytree(model, tmp_path / "theirs/model")
    (folder / "modules/zeros").symlink_to("/dev/zero")
    (tmp_path / "in").write_text("kata")
    change(index := json.loads((folder / "model.json").read_text()))
    (folder / "model.json").write_text(json.dumps(index))
    status, _, err = cli("translate", folder, "--from=qaa", "--to=en", "-i", tmp_path / "in")
    assert (status, message in err) == (2, True), err


def test_a_refused_merge_writes_nothing(cli, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "theirs/model")
    last = max((folder / "modules").iterdir())
    shutil.copy(last, folder.parent / "outside.txt")
    index = (folder / "model.json").read_text()
    for spoil in (
        lambda: (folder / "model.json").write_text(index.replace(f"modules/{last.name}", "../outside.txt")),
        lambda: ((folder / "model.json").write_text(index), last.write_text("damaged")),
    ):
        spoil()
        assert cli("merge", folder, "--out", tmp_path / "ours/merged")[0] == 2
        assert not Path(tmp_path / "ours").exists()


@given(secret=st.text("xyz:@/%#!1", min_size=1).map("{}Q".format), after=st.sampled_from(["", ".", "', more", ": no"]))
def test_redaction_hides_any_password_or_query_and_keeps_the_rest(secret, after):
    assert redact(f"at postgresql://ann:{secret}@db/runs{after}") == f"at postgresql://ann:***@db/runs{after}"
    assert redact(f"at https://files/a.tsv?key={secret}{after}") == f"at https://files/a.tsv?***{after}"
    assert redact(f"at http://127.0.0.1:5000/a{after}") == f"at http://127.0.0.1:5000/a{after}"
