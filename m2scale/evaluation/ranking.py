"""Runs, ranked, with the settings in which they differ."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

COLUMNS = {
    "zero-shot": "zero_shot_bleu",
    "supervised": "supervised_bleu",
    "pivot": "pivot_bleu",
    "wrong language": "wrong_language",
    "cosine": "cosine",
    "retrieval": "retrieval",
    "validation loss": "valid_loss",
}
_NOT_A_SETTING = re.compile(
    r"run_dir|model_digest|variant|data\.prepared|test_set.*|(mlflow|tracking|synthetic|ray|m2scale)\..*"
)
_SUMMARY_CHARACTERS = 60

Run = dict[str, Any]


@dataclass(frozen=True)
class Ranked:
    run_id: str
    name: str
    status: str
    scores: dict[str, float | None]
    scored_on: str | None  # a test set's name, or "validation"
    differences: dict[str, str]
    summary: str  # the differences that most set it apart, on one short line
    minutes: float | None
    bleu: dict[str, float]  # by direction


def rank(runs: list[Run], test_set: str | None = None) -> list[Ranked]:
    """Tested runs first, grouped by test set, and by zero-shot BLEU. Then the others, by their validation scores."""
    runs = [run for run in runs if run["settings"].get("job") != "backtranslate"]
    values = Counter((k, v) for run in runs for k, v in run["settings"].items() if not _NOT_A_SETTING.fullmatch(k))
    variants = Counter(key for key, _ in values)
    ranked = []
    for run in runs:
        differences = {key: run["settings"][key] for key in sorted(run["settings"]) if variants[key] > 1}
        scores, scored_on, bleu = _scores(run, test_set)
        summary = _summary(differences, values, variants, len(runs))
        identity = run["id"], run["name"], run["status"]
        ranked.append(Ranked(*identity, scores, scored_on, differences, summary, run["minutes"], bleu))
    sizes = Counter(run.scored_on for run in ranked)

    def order(run: Ranked) -> tuple[Any, ...]:
        group = run.scored_on is None, run.scored_on == "validation", -sizes[run.scored_on], run.scored_on or ""
        bleu = (1.0 if run.scores[name] is None else -(run.scores[name] or 0) for name in ("zero-shot", "supervised"))
        return *group, *bleu, run.scores["validation loss"] or float("inf")

    return sorted(ranked, key=order)


def _scores(run: Run, test_set: str | None) -> tuple[dict[str, float | None], str | None, dict[str, float]]:
    metrics, prefix = run["metrics"], f"test/{test_set}/" if test_set else "test/"
    tested = {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}
    scores = {title: tested.get(key) for title, key in COLUMNS.items()} | {"validation loss": metrics.get("valid_loss")}
    bleu = {  # of direct translation, as the means are
        key.removeprefix("bleu/").replace(".", ":"): tested.get(f"direct_{key}", score)
        for key, score in tested.items()
        if key.startswith("bleu/")
    }
    if scores["supervised"] is not None or scores["zero-shot"] is not None:
        return scores, test_set or run["settings"].get("test_set", "test"), bleu
    trained = [
        score
        for key, score in metrics.items()
        if key.startswith("valid_bleu/") and key.replace("valid_bleu/", "valid_loss/") in metrics
    ]
    scores |= {"zero-shot": metrics.get("valid_zero_shot_bleu"), "supervised": fmean(trained) if trained else None}
    return scores, "validation" if "valid_loss" in metrics else None, bleu


def _summary(differences: dict[str, str], values: Counter[tuple[str, str]], variants: Counter[str], runs: int) -> str:
    """The settings that most set a run apart. Keys with many values come first, as the likeliest to be swept."""
    unusual = [item for item in differences.items() if 2 * values[item] <= runs]
    unusual.sort(key=lambda item: (item[0].startswith("data."), -variants[item[0]], item[0]))
    shown: list[str] = []
    for key, value in unusual:
        text = f"{key}={' '.join(value.split()):.24}"
        if shown and len(" ".join([*shown, text])) > _SUMMARY_CHARACTERS:
            return f"{' '.join(shown)} +{len(unusual) - len(shown)}"
        shown.append(text)
    return " ".join(shown)
