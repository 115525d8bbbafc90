"""Results as tables on stdout."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from m2scale.evaluation.ranking import Ranked

_MAX_ROWS = 40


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


def drop_reasons(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items())


def print_report(report: dict[str, Any]) -> None:
    corpora = ((each["name"][:70], each["kept"], drop_reasons(each["dropped"]) or "0") for each in report["corpora"])
    print_table("Corpora", ["files", "kept", "dropped"], corpora)
    directions = ((name, *size.values()) for name, size in report["directions"].items())
    print_table("Directions", ["", "rows", "source tokens", "target tokens"], directions)
    languages = ((code, *figures.values()) for code, figures in report["languages"].items())
    print_table("Languages", ["", "vocabulary", "pieces per word"], languages)
    if any(corpus["dropped_by_pair"] for corpus in report["corpora"]):
        print(f"Each dropped row is in {report['dropped_file']}")


def print_plan(plan: dict[str, Any]) -> None:
    from m2scale.config.automatic import as_overrides

    def row(rank: int, worker: dict[str, Any]) -> list[object]:
        languages, bar = worker["languages"], "█" * round(8 * worker["load"])
        held = " ".join(languages[:8]) + (f" and {len(languages) - 8} more" if len(languages) > 8 else "")
        parameters, memory = f"{worker['parameters'] / 1e6:.1f}M", f"{worker['memory_bytes'] / 2**30:.1f} GB"
        return [f"{rank}: {held}", worker["slots"], parameters, memory, f"{bar} {worker['load']:.2f}"]

    headers = ["worker and its languages", "batches a step", "parameters", "memory", "load"]
    workers = (row(rank, worker) for rank, worker in enumerate(plan["workers"]))
    print_table("Placement (memory and load are estimates)", headers, workers)
    tasks = ((name, task["batches_per_step"], task["epochs"] or "?") for name, task in plan["tasks"].items())
    print_table("Tasks (x:x is denoising)", ["", "batches a step", "epochs"], tasks)
    replicated = plan["replicated"]
    print(f"Parameters: {plan['parameters'] / 1e6:.1f}M, of which {plan['trained_parameters'] / 1e6:.1f}M are trained.")
    print(f"Replicated: {', '.join(replicated[:12]) or 'nothing'}{' …' if len(replicated) > 12 else ''}")
    print(f"Traffic: {plan['sync_bytes_per_step'] / 1e6:.1f} MB of fp32 gradients reduced per step.")
    print(f"A checkpoint: {plan['checkpoint_bytes'] / 1e6:,.1f} MB.")
    if stage := plan.get("complete_pairs"):
        _print_completion(stage)
    if reason := plan.get("ctranslate2_obstacle"):
        print(f"The model cannot be exported to CTranslate2: {reason}")
    if plan["chosen"]:
        print(f"Chosen for this data and these workers: {as_overrides(plan['chosen'])}")
    print(plan["estimate"])
    for warning in plan["warnings"]:
        print(f"Warning: {warning}")
    if not plan["prepared"]:
        print("The data is not prepared yet, so this assumes full vocabularies and corpora of equal size.")
        print("Run m2scale prepare first to see the epochs, the exact choices and a better estimate of the time.")


def _print_completion(stage: dict[str, Any]) -> None:
    rounds = f"{stage['rounds']} rounds of " if stage["rounds"] > 1 else ""
    sentences = f"Generating {stage['generated_sentences']:,} sentences, and t" if stage["generated_sentences"] else "T"
    memory = max(worker["memory_bytes"] for worker in stage["workers"])
    print(
        f"Then it completes the pairs of {len(stage['directions']):,} directions, in {rounds}{stage['steps']:,} steps "
        f"of {stage['batches_per_step']:,} batches.\n"
        f"  Cost: {sentences}raining for {stage['training_cost']:.2f} times the work of the first stage.\n"
        f"  Traffic: {stage['sync_bytes_per_step'] / 1e6:.1f} MB per step. Memory: {memory / 2**30:.1f} GB a worker."
    )


def print_ranking(runs: Sequence["Ranked"]) -> None:
    """Print one table for each test set, since scores on different text cannot be compared."""
    from m2scale.evaluation.ranking import leaders_overlap

    titles = {"validation": "Not tested: these are validation scores, greedy and on a sample", None: "Not scored"}
    if not runs:
        print("There are no runs.")
    for scored_on, group in groupby(runs, lambda run: run.scored_on):
        ranked = list(group)
        columns = [name for name in ranked[0].scores if any(run.scores[name] is not None for run in ranked)]
        rows = (
            [
                f"{run.name:.30}" + ("" if run.status == "FINISHED" else f" ({run.status.lower()})"),
                *map(run.figure, columns),
                run.summary,
            ]
            for run in ranked
        )
        title = titles.get(scored_on, f"Runs tested on {scored_on}, best first")
        print_table(title, ["run", *columns, "settings that differ (--json has all)"], rows, limit=None)
        for run in ranked:
            if run.warning:
                print(f"Warning of {run.name}: {run.warning}")
        if any(run.intervals for run in ranked):
            print("± gives the 95% confidence interval over the test sentences.")
        if leaders_overlap(ranked):
            print("The first two runs' intervals overlap. To test their difference, use evaluate --against.")
