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
    from actuo.evaluation.tables import difference_rows, task_rows

    _print_tables(task_rows(summaries), difference_rows(summaries))


def print_errors(summaries: Mapping[str, Mapping[str, Any]]) -> None:
    from actuo.evaluation.tables import difference_rows, error_rows

    first = next(iter(summaries.values()))
    print(f"Mean absolute error over {first['horizon']} steps, on {first['episodes']} held-out episodes:")
    _print_tables(error_rows(summaries), difference_rows(summaries))
    for name, summary in summaries.items():
        if summary["subtask_accuracy"] is not None:
            print(f"Subtasks that {name} decoded word for word: {summary['subtask_accuracy']:.1%}")


def _print_tables(*tables: Sequence[Mapping[str, str]]) -> None:
    for number, rows in enumerate(filter(None, tables)):
        print(end="\n" if number else "")
        print_table(list(rows[0]), [list(row.values()) for row in rows])


def print_run(summary: Mapping[str, Any]) -> None:
    def spread(times: Mapping[str, float]) -> str:
        return ", ".join(f"{name} {value:g} ms" for name, value in times.items())

    calls = summary["calls"]
    rows = {
        "Episodes": f"{summary['episodes']}, {summary['recorded_episodes']} recorded"
        + (f", {summary['successes']} succeeded" if "successes" in summary else ""),
        "Actions": f"{summary['actions']}, and {summary['held']} steps spent waiting for the policy",
        "Policy calls": f"{calls['count']}, and {calls['failed']} failed; {spread(calls['ms'])}",
    }
    for name in ("steps", "ticks"):
        if beats := summary.get(name):
            counts = "{count} at {rate:g} Hz, and {missed} missed".format_map(beats)
            rows[name.title()] = f"{counts}; late by {spread(beats['late_ms'])}"
    rows["Safety events"] = (
        ", ".join(f"{name} {count}" for name, count in summary["events"].items()) or "none"
    )
    rows["Limit violations"] = str(summary["limit_violations"])
    for name, text in rows.items():
        print(f"{name:<18}{text}")
