"""Runs, ranked, with the settings in which they differ."""

import re
from dataclasses import dataclass
from typing import Any

COLUMNS = {
    "zero-shot": "test/zero_shot_bleu",
    "supervised": "test/supervised_bleu",
    "pivot": "test/pivot_bleu",
    "wrong language": "test/wrong_language",
    "cosine": "test/cosine",
    "retrieval": "test/retrieval",
    "validation loss": "valid_loss",
}
_BLEU = "test/bleu/"
_NOT_A_SETTING = re.compile(r"run_dir|model_digest|variant|data\.prepared|(mlflow|tracking|synthetic)\..*")


@dataclass(frozen=True)
class Ranked:
    run_id: str
    name: str
    status: str
    scores: dict[str, float | None]
    differences: dict[str, str]
    minutes: float | None
    bleu: dict[str, float]  # by direction


def rank(runs: list[dict[str, Any]]) -> list[Ranked]:
    """By zero-shot BLEU, and where that is missing by validation loss."""
    keys = sorted({key for run in runs for key in run["settings"] if not _NOT_A_SETTING.fullmatch(key)})
    varying = [key for key in keys if len({run["settings"][key] for run in runs if key in run["settings"]}) > 1]

    def order(run: dict[str, Any]) -> tuple[float, float]:
        return -run["metrics"].get(COLUMNS["zero-shot"], -1.0), run["metrics"].get("valid_loss", float("inf"))

    return [
        Ranked(
            run["id"],
            run["name"],
            run["status"],
            {title: run["metrics"].get(key) for title, key in COLUMNS.items()},
            {key: run["settings"][key] for key in varying if key in run["settings"]},
            run["minutes"],
            {
                key.removeprefix(_BLEU).replace(".", ":"): value
                for key, value in run["metrics"].items()
                if key.startswith(_BLEU)
            },
        )
        for run in sorted(runs, key=order)
    ]
