"""Runs, ranked, with the settings in which they differ."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from statistics import fmean
from typing import Any

from m2scale.artifacts.checkpoint import PRESENT_ONLY_IF_SET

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
    r"run_dir|model_digest|variant|chosen_settings|data\.prepared|test_set.*"
    r"|(mlflow|tracking|synthetic|ray|m2scale|warning)\..*"
)
_SUMMARY_CHARACTERS, _VALUE_CHARACTERS = 60, 28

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
    intervals: dict[str, tuple[float, float]]  # 95% confidence intervals, for the scores that have one
    warning: str | None  # that its model hardly uses its source

    def figure(self, column: str) -> str:
        """A score as text, with half the width of its interval."""
        if (score := self.scores[column]) is None:
            return ""
        interval = self.intervals.get(column)
        return f"{score:.2f}" + (f" ±{(interval[1] - interval[0]) / 2:.2f}" if interval else "")


def rank(runs: list[Run], test_set: str | None = None) -> list[Ranked]:
    """Tested runs first, grouped by test set, and by zero-shot BLEU. Then the others, by their validation scores."""
    tables = defaultdict(list)
    for run in runs:
        if run["settings"].get("job") != "backtranslate":
            tables[_scores(run, test_set)[1]].append(run)
    ranked = [run for table in tables.values() for run in _describe(table, test_set)]
    sizes = Counter(run.scored_on for run in ranked)

    def order(run: Ranked) -> tuple[Any, ...]:
        group = run.scored_on is None, run.scored_on == "validation", -sizes[run.scored_on], run.scored_on or ""
        bleu = (1.0 if run.scores[name] is None else -(run.scores[name] or 0) for name in ("zero-shot", "supervised"))
        return *group, *bleu, run.scores["validation loss"] or float("inf")

    return sorted(ranked, key=order)


def leaders_overlap(table: Sequence[Ranked]) -> bool:
    """Whether the intervals of the first two runs overlap, in the score that ranks them."""
    column = "supervised" if table[0].scores["zero-shot"] is None else "zero-shot"
    intervals = [run.intervals[column] for run in table[:2] if column in run.intervals]
    return len(intervals) == 2 and intervals[0][0] <= intervals[1][1]


def _describe(table: list[Run], test_set: str | None) -> Iterator[Ranked]:
    """Runs that were scored on the same text, each with the settings that differ among these runs alone."""
    values = defaultdict[str, Counter[str]](Counter)
    unset = {key: "None" for run in table for key in run["settings"] if PRESENT_ONLY_IF_SET.match(key)}
    for run in table:
        for key, value in (unset | run["settings"]).items():
            if not _NOT_A_SETTING.fullmatch(key):
                values[key][value] += 1
    for run in table:
        differences = {key: value for key, value in sorted((unset | run["settings"]).items()) if len(values[key]) > 1}
        scores, scored_on, bleu = _scores(run, test_set)
        summary, tested = _summary(differences, values, len(table)), _test_metrics(run, test_set)
        intervals = {
            title: (tested[f"{key}_low"], tested[f"{key}_high"])
            for title, key in COLUMNS.items()
            if f"{key}_low" in tested and f"{key}_high" in tested
        }
        identity, warning = (run["id"], run["name"], run["status"]), run["settings"].get("warning.training")
        yield Ranked(*identity, scores, scored_on, differences, summary, run["minutes"], bleu, intervals, warning)


def _test_metrics(run: Run, test_set: str | None) -> dict[str, float]:
    settings = run["settings"]
    digest, main_digest = (settings.get(f"test_set.{name}") for name in (test_set, settings.get("test_set")))
    prefix = "test/" if not test_set or (digest and digest == main_digest) else f"test/{test_set}/"
    return {key.removeprefix(prefix): value for key, value in run["metrics"].items() if key.startswith(prefix)}


def _scores(run: Run, test_set: str | None) -> tuple[dict[str, float | None], str | None, dict[str, float]]:
    metrics, tested = run["metrics"], _test_metrics(run, test_set)
    loss = metrics.get("model/valid_loss", metrics.get("valid_loss"))  # an unfinished run has only its latest
    scores = {title: tested.get(key) for title, key in COLUMNS.items()} | {"validation loss": loss}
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
    return scores, None if loss is None else "validation", bleu


def _summary(differences: dict[str, str], values: Mapping[str, Counter[str]], runs: int) -> str:
    """The settings that most set a run apart.

    Synthetic data comes first. Then come the keys with many values, as the likeliest to be swept.
    """
    unusual = [(key, value) for key, value in differences.items() if 2 * values[key][value] <= runs]
    unusual.sort(
        key=lambda item: (item[0] != "data.synthetic", item[0].startswith("data."), -len(values[item[0]]), item[0])
    )
    shown: list[str] = []
    for key, value in unusual:
        text = f"{key}={_distinctive_part(value, list(values[key]))}"
        if shown and len(" ".join([*shown, text])) > _SUMMARY_CHARACTERS:
            return f"{' '.join(shown)} +{len(unusual) - len(shown)}"
        shown.append(text)
    return " ".join(shown)


def _distinctive_part(value: str, values: list[str]) -> str:
    """A long value, such as a list of corpora, is shown from the word in which the runs' values start to differ."""
    if len(value) > _VALUE_CHARACTERS:
        shared = commonprefix(values)  # noqa: RUF071
        if start := max(map(shared.rfind, " /}")) + 1:
            value = f"…{value[start:]}"
    return " ".join(value.split())[:_VALUE_CHARACTERS]
