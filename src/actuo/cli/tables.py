"""Results as text for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)  # Names are users' text.
    console.width = console.width if console.is_terminal else 400
    console.print(table)


def print_task_results(summaries: Mapping[str, Mapping[str, Any]]) -> None:
    runs = dict(summaries)
    runs |= {
        f"{name}, prompts swapped": s["swapped_prompts"] for name, s in runs.items() if s["swapped_prompts"]
    }
    rows = [
        (
            name,
            str(summary["episodes"]),
            "{:.1%} ({:.1%} to {:.1%})".format(summary["success_rate"], *summary["success_interval"]),
            f"{summary['score']:.3f} ± {summary['score_margin']:.3f}",
            ", ".join(f"{outcome} {count}" for outcome, count in summary["outcomes"].items()),
        )
        for name, summary in runs.items()
    ]
    columns = 5 if any(row[4] for row in rows) else 4
    header = ("Policy", "Episodes", "Success (95%)", "Score", "Outcomes")
    print_table(header[:columns], [row[:columns] for row in rows])


def print_errors(summary: Mapping[str, Any]) -> None:
    from actuo.evaluation.reports import LABELS

    print(f"Mean absolute error over whole chunks, on {summary['episodes']} held-out episodes:")
    rows = [*summary["dimensions"], {"name": "all", "unit": None, "error": summary["error"]}]
    print_table(
        ("Dimension", *(LABELS[name] for name in summary["error"])),
        [
            (
                row["name"] + (f" ({row['unit']})" if row["unit"] else ""),
                *(f"{e:.4g}" for e in row["error"].values()),
            )
            for row in rows
        ],
    )
