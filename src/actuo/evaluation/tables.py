"""Summaries as tables of text, the same in the terminal and in the report."""

from collections.abc import Mapping, Sequence

from actuo.evaluation.differences import Summary, differences

Rows = list[dict[str, str]]  # Each row's cells, by heading.

LABELS = {
    "policy": "Policy",
    "swapped_prompt": "Policy, other prompt",
    "mean_action": "Mean action",
    "repeated_action": "Last action repeated",
}


def task_rows(summaries: Mapping[str, Summary]) -> Rows:
    swapped = {f"{name}, prompts swapped": s["swapped_prompts"] for name, s in summaries.items()}
    return _filled(
        [_task_row(name, summary) for name, summary in {**summaries, **swapped}.items() if summary]
    )


def error_rows(summaries: Mapping[str, Summary]) -> Rows:
    """A row for each dimension. Several policies stand beside the baselines of the first."""
    first = next(iter(summaries.values()))
    columns = {LABELS[key]: (first, key) for key in first["error"]}
    if len(summaries) > 1:
        columns = {name: (summary, "policy") for name, summary in summaries.items()}
        columns |= {LABELS[key]: (first, key) for key in ("mean_action", "repeated_action")}
    names = [row["name"] + (f" ({row['unit']})" if row["unit"] else "") for row in first["dimensions"]]
    rows = [{"Dimension": name} for name in (*names, "all")]
    for heading, (summary, key) in columns.items():
        for row, source in zip(rows, (*summary["dimensions"], summary), strict=True):
            row[heading] = f"{source['error'][key]:.4g}"
    return rows


def difference_rows(summaries: Mapping[str, Summary]) -> Rows:
    return [_difference_row(difference) for difference in differences(summaries)]


def _task_row(name: str, summary: Summary) -> dict[str, str]:
    margin = summary["score_margin"] if summary["episodes"] > 1 else None
    return {
        "Policy": name,
        "Episodes": str(summary["episodes"]),
        "Success (95%)": _share(summary, "success"),
        "Score": f"{summary['score']:.3f}" + _cell(" ± {:.3f}", margin),
        "Outcomes": ", ".join(f"{outcome} {count}" for outcome, count in summary["outcomes"].items()),
        "Limit violations": _cell("{}", summary["limit_violations"]),
        "Followed (95%)": _share(summary, "followed"),
        "Request": _cell("{:.1f} ms", summary.get("request_ms")),
        "Subtask": _cell("{:.1f} ms", summary.get("subtask_ms")),
    }


def _difference_row(row: Summary) -> dict[str, str]:
    names = {"Policy": row["policy"], "Against": row["against"]}
    test = {"Gained": str(row["gained"]), "Lost": str(row["lost"]), "p": f"{row['p_value']:.2g}"}
    if "error" in row:
        return (
            names | {"Error (95%)": f"{row['error']:+.4g}" + _cell(" ± {:.2g}", row["error_margin"])} | test
        )
    points = (100 * share for share in (row["success_rate"], *row["success_interval"]))
    success = {"Success, in points (95%)": "{:+.1f} ({:+.1f} to {:+.1f})".format(*points)}
    return (
        names | success | test | {"Score": f"{row['score']:+.3f}" + _cell(" ± {:.3f}", row["score_margin"])}
    )


def _share(summary: Summary, name: str) -> str:
    if summary.get(f"{name}_rate") is None:
        return ""
    return "{:.1%} ({:.1%} to {:.1%})".format(summary[f"{name}_rate"], *summary[f"{name}_interval"])


def _cell(form: str, value: float | None) -> str:
    return "" if value is None else form.format(value)


def _filled(rows: Sequence[Mapping[str, str]]) -> Rows:
    """Without the columns that are empty throughout."""
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return [{heading: row[heading] for heading in headings} for row in rows]
