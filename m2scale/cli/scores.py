"""Test scores as tables on stdout."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from m2scale.cli.tables import print_table
from m2scale.languages.direction import Direction

_MAX_MATRIX = 12  # languages; more would not fit a terminal
_TITLES = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "ter": "TER"}


def _bootstrap_row(name: str, score: dict[str, Any]) -> list[str]:
    formats = {"other_bleu": ".1f", "bleu_difference": "+.2f", "p_value": ".3f"}
    other = [format(score[key], spec) for key, spec in formats.items() if key in score]
    return [name, f"{score['bleu']:.1f}", "{:.1f} to {:.1f}".format(*score["bleu_interval"]), *other]


def _route_row(name: str, score: dict[str, Any]) -> list[str]:
    pivot = f"{score['pivot_bleu']:.1f}" if "pivot_bleu" in score else ""
    return [name, f"{score['direct_bleu']:.1f}", pivot, f"via {score['via']}" if score["via"] else "direct"]


def print_scores(result: dict[str, Any]) -> None:
    directions = result["directions"]
    languages = sorted({code for name in directions for code in Direction.parse(name)})
    titles = {metric: title for metric, title in _TITLES.items() if all(metric in s for s in directions.values())}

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
    if routes := [_route_row(name, s) for name, s in directions.items() if "pivot_bleu" in s or s["via"]]:
        print_table("BLEU by route", ["", "direct", "through the hub", "scored above"], routes, None)
    if any("bleu_interval" in score for score in directions.values()):
        intervals = (_bootstrap_row(name, score) for name, score in directions.items())
        headers = ["", "BLEU", "95% interval", *(["other model", "difference", "p"] if "comparison" in result else [])]
        print_table("Bootstrap", headers, intervals, None)
    _print_lengths(list(directions.values()))
    means = {"supervised": "supervised_bleu", "zero-shot": "zero_shot_bleu", "through the hub": "pivot_bleu"}
    if any(score["via"] for score in directions.values()):
        means["by the routes above"] = "routed_bleu"
    known = [f"{result[key]:.1f} {name}" for name, key in means.items() if result[key] is not None]
    print("Mean BLEU:", ", ".join(known))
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
    if "comparison" in result:
        print(f"\n{result['comparison']['verdict']}")


def print_addition(result: dict[str, Any]) -> None:
    report = result["report"]
    if report["new_directions"]:
        print_scores(report["new_directions"])
    changed = ", ".join(report["changed_old_modules"])
    print(f"Of the old modules, {changed} changed." if changed else "Every old module is unchanged, byte for byte.")
    if before := report.get("old_directions_before"):
        after = report["old_directions_after"]["directions"]
        rows = ([name, f"{s['bleu']:.1f}", f"{after[name]['bleu']:.1f}"] for name, s in before["directions"].items())
        print_table("BLEU of the old directions", ["", "before", "after"], rows)
    print(f"Added {', '.join(result['languages'])}.\nModel: {result['model']}\nMLflow run: {result['mlflow_run_id']}")


def print_changes(changes: list[dict[str, Any]]) -> None:
    for change in changes:
        rows = (
            [name, f"{bleu['before']:.1f}", f"{bleu['after']:.1f}", f"{bleu['after'] - bleu['before']:+.1f}"]
            for name, bleu in change["directions"].items()
        )
        print_table(f"BLEU on {change['corpus']}", ["", "before", "after", "change"], rows)


def _print_lengths(scores: list[dict[str, Any]]) -> None:
    bands = defaultdict(list)
    for band, each in sorted((item for score in scores for item in score["by_length"].items()), key=lambda i: i[0]):
        bands[band].append(each)
    rows = []
    for band, parts in bands.items():
        rows.append([band, sum(part["rows"] for part in parts), f"{fmean(part['bleu'] for part in parts):.1f}"])
    if bands:
        print_table("Mean BLEU by the source's length", ["words", "rows", "BLEU"], rows)
