"""Ranked runs as one HTML page that needs no other file. All text from the runs is escaped."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from html import escape

from matplotlib import colormaps
from matplotlib.figure import Figure

from m2scale.evaluation.ranking import COLUMNS, Ranked
from m2scale.languages.direction import Direction

DETAILED_RUNS = 20  # the best ones get curves, a heat map and a plot
_CURVES = {
    "loss": "Training loss",
    "valid_loss": "Validation loss",
    "valid_zero_shot_bleu": "Zero-shot validation BLEU",
}
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: right; vertical-align: top; }
th:first-child, .settings { text-align: left; }
.settings { font-size: 12px; overflow-wrap: anywhere; }
.run { display: flex; flex-wrap: wrap; gap: 2rem; align-items: center; overflow-x: auto; }
.run img { width: 40rem; }
img { max-width: 100%; }
"""

Curve = Sequence[tuple[int, float]]


def render(runs: list[Ranked], curve: Callable[[str, str], Curve], plot: Callable[[str], bytes | None]) -> str:
    """`curve` gives a run's metric by step, and `plot` the PNG of its shared space."""
    best = runs[:DETAILED_RUNS]
    top = max((score for run in best for score in run.bleu.values()), default=0) or 1
    sections = "".join(
        f'<h2>{escape(run.name)}</h2><div class="run">'
        f"{_heat_map(run.bleu, top)}{_image(plot(run.run_id), 't-SNE')}</div>"
        for run in best
        if run.bleu
    )
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>m2scale runs</title><style>{_STYLE}</style>'
        f"<h1>Runs, best first</h1>{_ranking(runs)}<h2>Curves</h2>{_image(_curves(best, curve), 'Curves')}"
        f"<p>Heat maps show test BLEU from row to column, all on one scale.</p>{sections}</html>"
    )


def _row(title: str, cells: Iterable[str]) -> str:
    return f"<tr><th>{escape(title)}</th>{''.join(cells)}</tr>"


def _ranking(runs: list[Ranked]) -> str:
    rows = [_row("run", (f"<th>{title}</th>" for title in (*COLUMNS, "minutes", "scored on", "settings that differ")))]
    for run in runs:
        figures = [f"<td>{run.figure(column)}</td>" for column in COLUMNS]
        figures.append("<td></td>" if run.minutes is None else f"<td>{run.minutes:.2f}</td>")
        settings = escape(", ".join(f"{key}={value:.60}" for key, value in run.differences.items()))
        settings += f"<p><b>Warning:</b> {escape(run.warning)}</p>" if run.warning else ""
        cells = [*figures, f"<td>{escape(run.scored_on or '')}</td>", f'<td class="settings">{settings}</td>']
        rows.append(_row(run.name, cells))
    return f"<table>{''.join(rows)}</table>"


def _heat_map(bleu: dict[str, float], top: float) -> str:
    def cell(direction: Direction) -> str:
        if (score := bleu.get(str(direction))) is None:
            return "<td></td>"
        return f'<td style="background: hsl(210 70% {97 - 42 * score / top:.0f}%)">{score:.1f}</td>'

    languages = sorted({code for direction in bleu for code in Direction.parse(direction)})
    rows = [_row(source, (cell(Direction(source, target)) for target in languages)) for source in languages]
    return f"<table>{_row('', (f'<th>{escape(code)}</th>' for code in languages))}{''.join(rows)}</table>"


def _curves(runs: list[Ranked], curve: Callable[[str, str], Curve]) -> bytes:
    figure = Figure(figsize=(13, 4.5), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, len(_CURVES)), _CURVES.items(), strict=True):
        axes.set(title=title, xlabel="step")
        for number, run in enumerate(runs):
            points = curve(run.run_id, metric)
            steps, values = [step for step, _ in points], [value for _, value in points]
            axes.plot(steps, values, color=colormaps["tab20"](number), marker="." if len(points) < 30 else "")
    for text in figure.legend(axes.lines, [run.name[:40] for run in runs], loc="outside right upper").get_texts():
        text.set_parse_math(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return image.getvalue()


def _image(png: bytes | None, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png).decode()}">' if png else ""
