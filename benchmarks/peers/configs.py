"""The peers' configs for the same text, pieces, shape, batch size, dropout and optimizer as ours."""

from pathlib import Path
from typing import Any

import sentencepiece
from ruamel.yaml import YAML

from benchmarks.harness import BATCH_TOKENS, MODEL_SIZE, Bench
from data_tools.corpora.listing import list_sources
from data_tools.corpora.readers import read_rows
from data_tools.prepare.pipeline import Preparation
from m2scale.config import Config
from m2scale.config.presets import with_defaults

_OPTIMIZER = {"optim": "adam", "adam_beta2": 0.98, "learning_rate": 1e-4, "max_grad_norm": 1.0, "label_smoothing": 0.1}
_BATCHES = {"batch_type": "tokens", "batch_size": BATCH_TOKENS, "normalization": "tokens", "train_steps": 100_000}
_DROPOUT = {"dropout": [MODEL_SIZE["dropout"]], "attention_dropout": [MODEL_SIZE["dropout"]]}


def write_pieces(bench: Bench, config: Config) -> None:
    """Write the text of a config's one direction in our pieces, so that no peer tokenizes while it is timed."""
    manifest = Preparation(config).run()
    (direction,) = manifest.coverage.directions
    for split in ("train", "valid"):
        rows = [
            dict(zip(listed.source.languages, row.texts, strict=True))
            for listed in list_sources(config, split)
            for row in read_rows(listed.source)
        ]
        for side, language in zip(("source", "target"), direction, strict=True):
            model = sentencepiece.SentencePieceProcessor(model_proto=manifest.vocabulary(language).model)
            pieces = model.encode([" ".join(row[language].split()) for row in rows], out_type=str)
            (bench.scratch / f"{split}.{side}").write_text("".join(" ".join(row) + "\n" for row in pieces))
            vocabulary = (f"{model.id_to_piece(piece)}\t{len(model) - piece}\n" for piece in range(1, len(model)))
            (bench.scratch / f"vocab.{side}").write_text("".join(vocabulary))
            (bench.scratch / f"{side}.model").write_bytes(model.serialized_model_proto())


def _written(path: Path, settings: dict[str, Any]) -> Path:
    YAML().dump(settings, path)
    return path


def _gpu(bench: Bench) -> dict[str, Any]:
    return {"world_size": 1, "gpu_ranks": [0]} if bench.device == "cuda" else {}


def eole_config(bench: Bench, precision: str, autocast: bool, changes: dict[str, Any] | None = None) -> Path:
    folder = bench.scratch
    settings = {
        "data": {"corpus": {"path_src": f"{folder}/train.source", "path_tgt": f"{folder}/train.target"}},
        "src_vocab": f"{folder}/vocab.source",
        "tgt_vocab": f"{folder}/vocab.target",
        "seed": 1,
        "report_every": 100_000,
        "model": {
            "architecture": "transformer",
            "layers": MODEL_SIZE["encoder_layers"],
            "hidden_size": MODEL_SIZE["width"],
            "transformer_ff": MODEL_SIZE["feed_forward"],
            "heads": MODEL_SIZE["heads"],
            "embeddings": {"word_vec_size": MODEL_SIZE["width"], "position_encoding_type": "SinusoidalInterleaved"},
        },
        "training": {
            **(_OPTIMIZER | _BATCHES | _DROPOUT | _gpu(bench)),
            "model_path": f"{folder}/eole",
            "compute_dtype": precision,
            "use_amp": autocast,
            "self_attn_backend": "pytorch",
            "bucket_size": 29_000,
            "num_workers": 0,
        },
    }
    return _written(folder / f"eole-{precision}-{autocast}.yaml", with_defaults(changes, settings))


def mammoth_config(bench: Bench, precision: str) -> Path:
    folder = bench.scratch
    task = {"src_tgt": "en-de", "path_src": f"{folder}/train.source", "path_tgt": f"{folder}/train.target"}
    settings = {
        **(_OPTIMIZER | _BATCHES | _DROPOUT | {"world_size": 0} | _gpu(bench)),
        "tasks": {"train_en-de": task | {"enc_sharing_group": ["en"], "dec_sharing_group": ["de"], "node_gpu": "0:0"}},
        "src_vocab": {"en": f"{folder}/vocab.source"},
        "tgt_vocab": {"de": f"{folder}/vocab.target"},
        "save_model": f"{folder}/mammoth/model",
        "seed": 1,
        "model_dtype": precision,
        "model_dim": MODEL_SIZE["width"],
        "heads": MODEL_SIZE["heads"],
        "enc_layers": [MODEL_SIZE["encoder_layers"]],
        "dec_layers": [MODEL_SIZE["decoder_layers"]],
        "ff_activation": "gelu",  # it has no ReLU; its default, SwiGLU, has a third matrix
        "ff_mult": 4.0,
        "attn_dropout": MODEL_SIZE["dropout"],
        "ff_dropout": MODEL_SIZE["dropout"],
        # It sizes a batch by the longest of several batches' sentences; this gives about as many real tokens as ours.
        "batch_size": int(2.4 * BATCH_TOKENS),
        "save_checkpoint_steps": 100_000,
        "max_length": 256,
        "report_every": 100_000,
    }
    return _written(folder / f"mammoth-{precision}.yaml", settings)
