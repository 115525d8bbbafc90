"""Test scores as tables on stdout."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from m2scale.cli.tables import print_table
from m2scale.languages.direction import Direction

_MAX_MATRIX = 12  # languages; more would not fit a terminal
_TITLES = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "ter": "TER"}


def _bootstrap_row(direction: tuple[str, dict[str, Any]]) -> list[str]:
    name, score = direction
    other = [f"{score['other_bleu']:.1f}", f"{score['p_value']:.3f}"] if "p_value" in score else ["", ""]
    return [name, f"{score['bleu']:.1f}", "{:.1f} to {:.1f}".format(*score["bleu_interval"]), *other]


def _route_row(direction: tuple[str, dict[str, Any]]) -> list[str]:
    name, score = direction
    pivot = f"{score['pivot_bleu']:.1f}" if "pivot_bleu" in score else ""
    return [name, f"{score['direct_bleu']:.1f}", pivot, f"via {score['via']}" if score["via"] else "direct"]


def print_scores(result: dict[str, Any]) -> None:
    directions = result["directions"]
    languages = sorted({code for name in directions for code in Direction.parse(name)})
    titles = {metric: title for metric, title in _TITLES.items() if all(metric in own for own in directions.values())}

    def cell(name: str, metric: str) -> str:
        score = directions.get(name)
        return f"{score[metric]:.1f}{'*' if score['zero_shot'] else ' '}" if score else ""

    if len(languages) > _MAX_MATRIX:
        rows = ([name, *(cell(name, metric) for metric in titles)] for name in directions)
        print_table("Scores (* is zero-shot)", ["", *titles.values()], rows, limit=None)
    else:
        for metric, title in titles.items():
            matrix = ([a, *(cell(str(Direction(a, b)), metric) for b in languages)] for a in languages)
            print_table(f"{title} from row to column (* is zero-shot)", ["", *languages], matrix)
    if both := [item for item in directions.items() if "pivot_bleu" in item[1] or item[1]["via"]]:
        print_table("BLEU by route", ["", "direct", "through the hub", "scored above"], map(_route_row, both), None)
    if any("bleu_interval" in score for score in directions.values()):
        print_table(
            "Bootstrap", ["", "BLEU", "95% interval", "other model", "p"], map(_bootstrap_row, directions.items()), None
        )
    _print_lengths(list(directions.values()))
    means = {"supervised": "supervised_bleu", "zero-shot": "zero_shot_bleu", "through the hub": "pivot_bleu"}
    if any(score["via"] for score in directions.values()):
        means["by the routes above"] = "routed_bleu"
    print(
        "Mean BLEU:", ", ".join(f"{result[key]:.1f} {name}" for name, key in means.items() if result[key] is not None)
    )
    if "average_lagging" in result:
        print(f"Average lagging: {result['average_lagging']:.2f} words")
    if "term_consistency" in result:
        print(f"Term consistency: {result['term_consistency']:.1%}")
    if result["wrong_language"] is not None:
        print(f"Output in the wrong language: {result['wrong_language']:.1%}")
    for title, shares in (("Kept from the source", result["kept"]), ("Case-blind BLEU left", result["noise"])):
        if shares:
            print(f"{title}:", ", ".join(f"{share:.1%} {name.replace('_', ' ')}" for name, share in shares.items()))
    for metric, title in titles.items():
        for signature in sorted({score[f"{metric}_signature"] for score in directions.values()}):
            print(f"{title} signature: {signature}")


def print_addition(result: dict[str, Any]) -> None:
    report = result["report"]
    if report["new_directions"]:
        print_scores(report["new_directions"])
    changed = ", ".join(report["changed_old_modules"])
    print(f"Of the old modules, {changed} changed." if changed else "Every old module is unchanged, byte for byte.")
    if before := report.get("old_directions_before"):
        after = report["old_directions_after"]["directions"]
        rows = (
            [name, f"{old['bleu']:.1f}", f"{after[name]['bleu']:.1f}"] for name, old in before["directions"].items()
        )
        print_table("BLEU of the old directions", ["", "before", "after"], rows)
    print(f"Added {', '.join(result['languages'])}.\nModel: {result['model']}\nMLflow run: {result['mlflow_run_id']}")


def print_changes(changes: list[dict[str, Any]]) -> None:
    for change in changes:
        rows = (
            [name, f"{own['before']:.1f}", f"{own['after']:.1f}", f"{own['after'] - own['before']:+.1f}"]
            for name, own in change["directions"].items()
        )
        print_table(f"BLEU on {change['corpus']}", ["", "before", "after", "change"], rows)


def _print_lengths(scores: list[dict[str, Any]]) -> None:
    bands = defaultdict(list)
    for band, own in sorted((item for score in scores for item in score["by_length"].items()), key=lambda i: i[0]):
        bands[band].append(own)
    rows = ([band, sum(b["rows"] for b in own), f"{fmean(b['bleu'] for b in own):.1f}"] for band, own in bands.items())
    if bands:
        print_table("Mean BLEU by the source's length", ["words", "rows", "BLEU"], rows)
