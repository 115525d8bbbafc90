"""A small model of transformers' M2M-100 class, trained on Tatoeba, that stands in for a pretrained one.

It is imported with random weights and then trained by m2scale, which learns much faster than a transformers loop.
"""

import gzip
import io
import json
import time
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers as hf

from m2scale.artifacts.run_config import load_run_config
from m2scale.config import Config
from m2scale.importing.folder import import_model
from tests.support.runs import run_to_end, train_plainly, write_config

_WIDTH, _PIECES = 128, 4000
_SPANISH_CHARACTERS = "áéíóúñÁÉÍÓÚÑ¿¡"  # so that fine-tuning can spell Spanish too
_LAYERS = {"layers": 3, "attention_heads": 4, "ffn_dim": 256}


def settings(data: Path, partners: list[str], **train: Any) -> dict[str, Any]:
    """A config that trains on the pairs of English with these languages."""
    corpora = [{"file": f"train.en-{code}.tsv.gz", "languages": ["en", code]} for code in partners]
    quiet = {"bleu_sentences": 0, "route_sentences": 0, "log_every": 50, "checkpoint_every": 100_000}
    return {
        "run_dir": ".",
        "data": {"root": str(data), "train": corpora, "hold_out": 0},
        "train": {"batch_tokens": 640, "schedule": "linear", "precision": "fp32"} | quiet | train,
        "cluster": {"device": "cpu"},
    }


def timed_training(config: Config) -> float:
    """Trains on one core, and returns the CPU seconds that the loop took."""
    return train_plainly(config, body=_timed)[0]


def _timed(worker: Any) -> float:
    started = time.process_time()
    run_to_end(worker)
    return time.process_time() - started


def train_stand_in(data: Path, folder: Path) -> float:
    """Writes FOLDER/trained/model. It has a code for Spanish, which it never sees."""
    _write_untrained(data, folder / "original")
    import_model(f"hf:{folder}/original", str(folder / "untrained"), ["en", "de", "fr", "es"])
    train = {"optimizer": "muon", "learning_rate": 0.005, "embedding_rate": 3, "steps": 800, "warmup_steps": 60}
    config = settings(data, ["de", "fr"], init_from=str(folder / "untrained"), **train)
    return timed_training(load_run_config(write_config(folder / "trained", config | {"tasks": {"denoise": "dae"}})))


def _write_untrained(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    files = [gzip.decompress((data / f"train.en-{code}.tsv.gz").read_bytes()).decode() for code in ("de", "fr")]
    lines = [text for file in files for row in file.splitlines()[::2] for text in row.split("\t")[:2]]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*lines, _SPANISH_CHARACTERS]),
        model_writer=(model := io.BytesIO()),
        vocab_size=_PIECES,
        model_type="bpe",
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    (folder / "pieces").write_bytes(model.getvalue())
    names = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).id_to_piece(list(range(3, _PIECES)))
    (folder / "ids").write_text(json.dumps({p: n for n, p in enumerate(["<s>", "<pad>", "</s>", "<unk>", *names])}))
    hf.M2M100Tokenizer(str(folder / "ids"), str(folder / "pieces")).save_pretrained(folder)
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in _LAYERS.items()}
    torch.manual_seed(0)
    config = hf.M2M100Config(vocab_size=_PIECES + 112, d_model=_WIDTH, dropout=0.0, init_std=0.05, **sizes)
    hf.M2M100ForConditionalGeneration(config).save_pretrained(folder)
