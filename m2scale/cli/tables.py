"""Results as tables on stdout."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from m2scale.languages.direction import Direction

if TYPE_CHECKING:
    from m2scale.evaluation.ranking import Ranked

_MAX_ROWS = 40
_MAX_MATRIX = 12  # languages; more would not fit a terminal


def print_table(
    title: str, headers: Sequence[str], rows: Iterable[Sequence[object]], limit: int | None = _MAX_ROWS
) -> None:
    """Cells are plain text, never markup. The first column is a name, and the others are figures."""
    rows = list(rows)
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for place, header in enumerate(headers):
        table.add_column(Text(header), justify="right" if place else "left", overflow="fold")
    for row in rows[:limit]:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 160
    console.print(table)
    if limit and len(rows) > limit:
        print(f"… and {len(rows) - limit} more; --json has them all.\n")


def print_report(report: dict[str, Any]) -> None:
    def reasons(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in counts.items()) or "0"

    corpora = ((corpus["name"][:70], corpus["kept"], reasons(corpus["dropped"])) for corpus in report["corpora"])
    print_table("Corpora", ["files", "kept", "dropped"], corpora)
    directions = ((name, *size.values()) for name, size in report["directions"].items())
    print_table("Directions", ["", "rows", "source tokens", "target tokens"], directions)
    languages = ((code, *figures.values()) for code, figures in report["languages"].items())
    print_table("Languages", ["", "vocabulary", "pieces per word"], languages)
    if any(corpus["dropped_by_pair"] for corpus in report["corpora"]):
        print(f"Each dropped row is in {report['dropped_file']}")


def print_plan(plan: dict[str, Any]) -> None:
    def row(rank: int, worker: dict[str, Any]) -> list[object]:
        languages, bar = worker["languages"], "█" * round(8 * worker["load"])
        held = " ".join(languages[:8]) + (f" and {len(languages) - 8} more" if len(languages) > 8 else "")
        memory = f"{worker['memory_bytes'] / 2**30:.1f} GB"
        return [
            f"{rank}: {held}",
            worker["slots"],
            f"{worker['parameters'] / 1e6:.1f}M",
            memory,
            f"{bar} {worker['load']:.2f}",
        ]

    headers = ["worker and its languages", "batches a step", "parameters", "memory", "load"]
    print_table(
        "Placement (memory and load are estimates)", headers, (row(*item) for item in enumerate(plan["workers"]))
    )
    tasks = ((name, task["batches_per_step"], task["epochs"] or "?") for name, task in plan["tasks"].items())
    print_table("Tasks (x:x is denoising)", ["", "batches a step", "epochs"], tasks)
    replicated = plan["replicated"]
    print(f"Parameters: {plan['parameters'] / 1e6:.1f}M, of which {plan['trained_parameters'] / 1e6:.1f}M are trained.")
    print(f"Replicated: {', '.join(replicated[:12]) or 'nothing'}{' …' if len(replicated) > 12 else ''}")
    print(f"Traffic: {plan['sync_bytes_per_step'] / 1e6:.1f} MB of fp32 gradients reduced per step.")
    print(f"A checkpoint: {plan['checkpoint_bytes'] / 1e6:,.1f} MB.")
    for warning in plan["warnings"]:
        print(f"Warning: {warning}")
    if not plan["prepared"]:
        print("The data is not prepared yet, so this assumes full vocabularies and corpora of equal size.")


def _bootstrap_row(direction: tuple[str, dict[str, Any]]) -> list[str]:
    name, score = direction
    other = [f"{score['other_bleu']:.1f}", f"{score['p_value']:.3f}"] if "p_value" in score else ["", ""]
    return [name, f"{score['bleu']:.1f}", "{:.1f} to {:.1f}".format(*score["bleu_interval"]), *other]


def print_scores(result: dict[str, Any]) -> None:
    directions = result["directions"]
    languages = sorted({code for name in directions for code in Direction.parse(name)})

    def cell(name: str, metric: str) -> str:
        score = directions.get(name)
        return f"{score[metric]:.1f}{'*' if score['zero_shot'] else ' '}" if score else ""

    if len(languages) > _MAX_MATRIX:
        rows = ([name, cell(name, "bleu"), cell(name, "chrf")] for name in directions)
        print_table("Scores (* is zero-shot)", ["", "BLEU", "chrF"], rows, limit=None)
    else:
        for metric, title in (("bleu", "BLEU"), ("chrf", "chrF")):
            matrix = ([a, *(cell(str(Direction(a, b)), metric) for b in languages)] for a in languages)
            print_table(f"{title} from row to column (* is zero-shot)", ["", *languages], matrix)
    if any("bleu_interval" in score for score in directions.values()):
        print_table(
            "Bootstrap", ["", "BLEU", "95% interval", "other model", "p"], map(_bootstrap_row, directions.items()), None
        )
    means = {"supervised": "supervised_bleu", "zero-shot": "zero_shot_bleu", "through the hub": "pivot_bleu"}
    print(
        "Mean BLEU:", ", ".join(f"{result[key]:.1f} {name}" for name, key in means.items() if result[key] is not None)
    )
    if result["wrong_language"] is not None:
        print(f"Output in the wrong language: {result['wrong_language']:.1%}")
    for title, key in (("BLEU", "bleu_signature"), ("chrF", "chrf_signature")):
        for signature in sorted({score[key] for score in directions.values()}):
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


def print_ranking(runs: Sequence["Ranked"]) -> None:
    """One table for each test set, since scores on different text do not compare. A run takes one line."""
    titles = {"validation": "Not tested: these are validation scores, greedy and on a sample", None: "Not scored"}
    if not runs:
        print("There are no runs.")
    for scored_on, group in groupby(runs, lambda run: run.scored_on):
        own = list(group)
        columns = [name for name in own[0].scores if any(run.scores[name] is not None for run in own)]
        rows = (
            [
                f"{run.name:.30}" + ("" if run.status == "FINISHED" else f" ({run.status.lower()})"),
                *("" if run.scores[name] is None else f"{run.scores[name]:.2f}" for name in columns),
                run.summary,
            ]
            for run in own
        )
        title = titles.get(scored_on, f"Runs tested on {scored_on}, best first")
        print_table(title, ["run", *columns, "settings that differ (--json has all)"], rows, limit=None)
