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


def _print_filled(rows: Sequence[Mapping[str, str]]) -> None:
    """Each row's cells by heading. Columns that are empty throughout are left out."""
    header = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    print_table(header, [[row[heading] for heading in header] for row in rows])


def print_task_results(summaries: Mapping[str, Mapping[str, Any]]) -> None:
    runs = dict(summaries)
    runs |= {
        f"{name}, prompts swapped": s["swapped_prompts"] for name, s in runs.items() if s["swapped_prompts"]
    }
    rows = [
        {
            "Policy": name,
            "Episodes": str(summary["episodes"]),
            "Success (95%)": _share(summary, "success"),
            "Score": f"{summary['score']:.3f} ± {summary['score_margin']:.3f}",
            "Outcomes": ", ".join(f"{outcome} {count}" for outcome, count in summary["outcomes"].items()),
            "Limit violations": ""
            if summary["limit_violations"] is None
            else str(summary["limit_violations"]),
            "Followed (95%)": _share(summary, "followed"),
            "Request": _milliseconds(summary.get("request_ms")),
            "Subtask": _milliseconds(summary.get("subtask_ms")),
        }
        for name, summary in runs.items()
    ]
    _print_filled(rows)


def print_task_differences(differences: Sequence[Mapping[str, Any]]) -> None:
    rows = [
        {
            "Policy": row["policy"],
            "Against": row["against"],
            "Success, in points (95%)": "{:+.1f} ({:+.1f} to {:+.1f})".format(
                *(100 * share for share in (row["success_rate"], *row["success_interval"]))
            ),
            "Gained": str(row["gained"]),
            "Lost": str(row["lost"]),
            "p": f"{row['p_value']:.2g}",
            "Score": f"{row['score']:+.3f} ± {row['score_margin']:.3f}",
        }
        for row in differences
    ]
    print()
    _print_filled(rows)


def _milliseconds(value: float | None) -> str:
    return "" if value is None else f"{value:.1f} ms"


def _share(summary: Mapping[str, Any], name: str) -> str:
    if summary.get(f"{name}_rate") is None:
        return ""
    return "{:.1%} ({:.1%} to {:.1%})".format(summary[f"{name}_rate"], *summary[f"{name}_interval"])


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
    if summary["subtask_accuracy"] is not None:
        print(f"Subtasks decoded word for word: {summary['subtask_accuracy']:.1%}")
