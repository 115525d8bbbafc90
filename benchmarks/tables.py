"""Writes the results between the markers in docs/performance.md."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

Results = dict[str, Any]


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _speed(figures: Results | None) -> str:
    return f"{figures['median']:,.0f} ({figures['low']:,.0f}–{figures['high']:,.0f})" if figures else ""


def _comparison(columns: Results, ratios: dict[str, str]) -> str:
    """A row for each contender and a column for each setting; then the ratios."""
    named = {name: figures for column in columns.values() for name, figures in column["figures"].items()}
    rows = [
        [name if name.startswith(("m2scale", "matrix")) else f"{name} ({figures['version']})"]
        + [_speed(column["figures"].get(name)) for column in columns.values()]
        for name, figures in named.items()
    ]
    rows += [
        [f"**{title}**", *(f"**{column[key]:.2f}**" for column in columns.values())] for key, title in ratios.items()
    ]
    return _table(["", *columns], rows)


def _speeds(figures: Results, ratios: dict[str, float], unit: str = "target tokens") -> str:
    rows = [[name, _speed(entry)] for name, entry in figures.items()]
    return _table(["", f"{unit} a second"], rows + [[f"**{name}**", f"**{x:.2f}**"] for name, x in ratios.items()])


def _race(results: Results, ratio: float) -> str:
    rows = [[name, f"{'' if x['reached'] else 'ended at '}{x['seconds']}", x["bleu"]] for name, x in results.items()]
    bound = "" if sum(x["reached"] for x in results.values()) > 1 else "over "
    return _table(["", "seconds", "BLEU"], [*rows, ["**best of eole / m2scale**", f"**{bound}{ratio:.2f}**", ""]])


def _memory(peaks: dict[str, int]) -> str:
    return (
        "\n\nThe largest process has " + " and ".join(f"{mb} MB for {int(n):,} lines" for n, mb in peaks.items()) + "."
    )


def _by_column(columns: Results) -> str:
    def cell(value: Any) -> str:
        return (
            ", ".join(f"{cell(part)} {name}" for name, part in value.items())
            if isinstance(value, dict)
            else f"{value:,.10g}"
        )

    keys = next(iter(columns.values()))
    rows = (
        [key.replace("_", " ").replace(" mb", ", MB"), *(cell(column[key]) for column in columns.values())]
        for key in keys
    )
    return _table(["", *(f"{int(name):,}" if name.isdecimal() else name for name in columns)], rows)


_SECTIONS: dict[str, Callable[[Results], str]] = {
    "training": lambda r: _comparison(
        r["training"], {"vs_fastest_peer": "m2scale / fastest peer", "share_of_limit": "m2scale / matrix products"}
    ),
    "decoding": lambda r: _comparison(
        r["decoding"],
        {
            "best_vs_best": "best / best",
            "fp32_vs_fp32": "fp32 / fp32",
            "same_output_in_fp32": "share of equal outputs in fp32",
        },
    ),
    "stack": lambda r: _speeds(r["stack"], {"ratio": r["stack_vs_bare"]}),
    "workers": lambda r: (
        _speeds(r["scaling"], {"2 workers / 1": r["two_workers"], "2 unconnected / 1": r["two_cores"]})
        if r["two_workers"]
        else "It needs two cores."
    ),
    "memory": lambda r: _table(
        ["step", *r["peak_memory_mb_by_step"]], [["peak, MB", *r["peak_memory_mb_by_step"].values()]]
    ),
    "starting": lambda r: _table(
        ["", "seconds"],
        [[name, f"{x['median']:.1f} ({x['low']:.1f}–{x['high']:.1f})"] for name, x in r["starting"].items()],
    ),
    "learning": lambda r: _race(r["learning"], r["sooner_than_eole"]),
    "learning-europarl": lambda r: _race(r["learning_europarl"], r["sooner_than_eole_europarl"]),
    "preparing": lambda r: f"{_by_column(r['preparing'])}\n\n{_by_column(r['start_up'])}",
    "languages": lambda r: (
        f"{_by_column(r['languages'])}\n\n"
        f"`plan` for 1,000 languages on 256 workers takes {r['plan_1000_languages_seconds']} seconds."
    ),
    "adding": lambda r: _by_column(r["adding"]),
    "backtranslating": lambda r: (
        _speeds(
            r["backtranslating"],
            {"2 actors / 1": r["two_actors"], "1 actor / Translator": r["actor_vs_translator"]},
            "lines",
        )
        + _memory(r["backtranslating_memory_mb"])
    ),
    "translating": lambda r: (
        _speeds(r["serving"], {"ratio": r["many_clients"]}, "requests") + _memory(r["translating_memory_mb"])
    ),
}


def rewrite_tables(page: Path, results: Results) -> None:
    text = page.read_text()
    for name, hardware in results["hardware"].items():
        section = f"{_SECTIONS[name](results)}\n\n`make bench ARGS={name}`, on {hardware}."
        start = text.index(marker := f"<!-- {name} -->\n") + len(marker)
        text = f"{text[:start]}{section}\n{text[text.index('<!-- end -->', start) :]}"
    page.write_text(text)
