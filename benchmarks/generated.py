"""Generated text with the lengths and word frequencies of real text, for benchmarks that must run with no corpus."""

from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
from ruamel.yaml import YAML

from data_tools.prepare.pipeline import Preparation
from m2scale.config import load_config
from m2scale.parallel.plan import Plan

_WORDS, _MEDIAN_WORDS, _SPREAD = 30000, 17, 0.5


def language_codes(count: int) -> list[str]:
    """English, and codes that are reserved for private use."""
    return ["en", *(f"q{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(count - 1))]


def write_text(folder: Path, pieces: int = 16000, pairs: int = 12000) -> None:
    """One pair of files and one vocabulary, which stand in for every language."""
    random, letters = np.random.default_rng(0), np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(row[: 3 + n % 5]) for n, row in enumerate(random.choice(letters, (_WORDS, 7)))])
    lengths = np.clip(random.lognormal(np.log(_MEDIAN_WORDS), _SPREAD, pairs), 3, 100)
    for name in ("hub", "other"):
        counts = np.ceil(lengths * random.uniform(0.9, 1.1, pairs)).astype(int)
        drawn = words[(_WORDS ** random.random(counts.sum())).astype(int)]  # by Zipf's law
        (folder / name).write_text("".join(f"{' '.join(row)}.\n" for row in np.split(drawn, counts.cumsum()[:-1])))
    options = {"vocab_size": pieces, "model_type": "bpe", "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(input=folder / "hub", model_prefix=folder / "pieces", **options)


def write_config(folder: Path, name: str, languages: int, settings: dict[str, Any]) -> str:
    """The config of an English-centric run on that text. Its data is prepared."""
    codes = language_codes(languages)
    corpora = [{"files": {"en": "hub", code: "other"}} for code in codes[1:]]
    data = {"train": corpora, "prepared": "prepared", "hold_out": 0}
    vocabulary = {"models": dict.fromkeys(codes, "pieces.model")}
    YAML().dump({"run_dir": name, "data": data, "vocab": vocabulary} | settings, file := folder / f"{name}.yaml")
    Preparation(load_config(str(file))).run()
    return str(file)


def plan_of(config_file: str) -> Plan:
    manifest = Preparation(config := load_config(config_file)).run()
    return Plan(config, manifest.coverage, manifest)
