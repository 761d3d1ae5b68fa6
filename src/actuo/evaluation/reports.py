"""The HTML reports of both kinds of evaluation."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from actuo.evaluation.tables import LABELS, difference_rows, error_rows, task_rows
from actuo.report import BLUE, GREY, ORANGE, RED, data_uri, figure_uri, new_figure, write_page

if TYPE_CHECKING:  # Either kind of evaluation works without the other's libraries.
    from actuo.envs import Task
    from actuo.evaluation.closed_loop import TaskResult
    from actuo.evaluation.episode import Rollout
    from actuo.evaluation.open_loop import DataResult, Replay

Curves = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # Steps and values, by name.

_COLOURS = {"policy": BLUE, "swapped_prompt": RED, "mean_action": GREY, "repeated_action": ORANGE}
_PLOTTED_CHUNKS = 64  # More would run together.
_PLOTTED_DIMENSIONS = 32


def write_task_report(
    path: Path, title: str, results: Mapping[str, "TaskResult"], curves: Curves | None = None
) -> None:
    """`results` holds one or more policies' runs on the same starts, by name. `curves` are of training."""
    summaries = {name: result.summary for name, result in results.items()}
    runs = [
        {
            "name": name,
            "summary": result.summary,
            "rollouts": result.rollouts,
            "videos": [(r, data_uri("video/mp4", r.video)) for r in result.rollouts if r.video],
            "traces": [(r, _plot_joints(r, result.task)) for r in result.rollouts if "joints" in r.traces],
            "options": result.task.options,
        }
        for name, result in results.items()
    ]
    has_paths = all(result.task.draw_scene for result in results.values())
    plot_title, plot = ("Paths", _plot_paths(results)) if has_paths else ("Scores", _plot_scores(results))
    write_page(
        path,
        "closed_loop.html",
        title=title,
        runs=runs,
        table=task_rows(summaries),
        differences=difference_rows(summaries),
        plot_title=plot_title,
        plot=plot,
        curves=_plot_curves(curves) if curves else None,
    )


def write_data_report(path: Path, title: str, results: Mapping[str, "DataResult"]) -> None:
    """`results` holds one or more policies' replays of the same episodes, by name."""
    summaries = {name: result.summary for name, result in results.items()}
    runs = [
        {
            "name": name,
            "summary": result.summary,
            "step_plot": _plot_error_by_step(result.summary["error_by_step"]),
            "episode_plots": [(r.index, _plot_replay(r, result.robot.action_names)) for r in result.replays],
        }
        for name, result in results.items()
    ]
    tables = {"table": error_rows(summaries), "differences": difference_rows(summaries)}
    write_page(path, "open_loop.html", title=title, runs=runs, labels=LABELS, **tables)


def _plot_paths(results: Mapping[str, "TaskResult"]) -> str:
    with new_figure(3.0 * len(results) + 0.3, 3.9) as figure:
        panels = figure.subplots(1, len(results), squeeze=False, sharey=True)[0]
        for axes, (name, result) in zip(panels, results.items(), strict=True):
            assert result.task.draw_scene
            result.task.draw_scene(axes)
            for rollout in result.rollouts[:200]:
                axes.plot(
                    *np.transpose(rollout.path), color=BLUE if rollout.success else RED, lw=0.6, alpha=0.35
                )
            axes.set(title=f"{name}: {result.summary['success_rate']:.1%}", aspect="equal")
            axes.label_outer()
        figure.supxlabel("Blue paths succeeded; red ones failed.", fontsize=9)
        return figure_uri(figure)


def _plot_scores(results: Mapping[str, "TaskResult"]) -> str:
    with new_figure(7.2, 1.2 * len(results) + 1.4) as figure:
        panels = figure.subplots(len(results), squeeze=False, sharex=True, sharey=True)[:, 0]
        for axes, (name, result) in zip(panels, results.items(), strict=True):
            ranked = sorted(result.rollouts, key=lambda rollout: rollout.score)
            colours = [BLUE if rollout.success else ORANGE for rollout in ranked]
            axes.scatter(range(1, len(ranked) + 1), [rollout.score for rollout in ranked], s=9, c=colours)
            axes.set(title=name, ylabel="Score")
        panels[-1].set(xlabel="Episodes, worst first (blue ones succeeded)")
        return figure_uri(figure)


def _plot_joints(rollout: "Rollout", task: "Task") -> str:
    measured = np.array(rollout.traces["joints"])
    seconds = np.arange(len(measured)) / (task.embodiment.fps or 1)
    names = task.joint_names or [f"Joint {i}" for i in range(measured.shape[1])]
    rows = math.ceil(len(names) / 4)
    with new_figure(9, 1.3 * rows + 0.6) as figure:
        for column, name in enumerate(names):
            axes: Any = figure.add_subplot(rows, 4, column + 1, title=name)
            if targets := rollout.traces.get("joint_targets"):
                axes.plot(seconds, np.array(targets)[:, column], color=ORANGE, lw=2.2, label="Commanded")
            axes.plot(seconds, measured[:, column], color=BLUE, lw=1, label="Measured")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
        figure.supxlabel("Seconds" if task.embodiment.fps else "Step", fontsize=9)
        return figure_uri(figure)


def _plot_curves(curves: Curves) -> str:
    columns = min(len(curves), 3)
    rows = math.ceil(len(curves) / columns)
    with new_figure(3 * columns, 2.2 * rows) as figure:
        for place, (name, (steps, values)) in enumerate(curves.items(), 1):
            axes: Any = figure.add_subplot(rows, columns, place, title=name, xlabel="Step")
            axes.plot(steps, values, color=BLUE, lw=1)
        return figure_uri(figure)


def _plot_error_by_step(errors: Mapping[str, list[float]]) -> str:
    with new_figure(6, 2.8) as figure:
        axes = figure.subplots()
        for name, values in errors.items():
            axes.plot(values, ".-", color=_COLOURS[name], label=LABELS[name])
        axes.set(xlabel="Step of the chunk", ylabel="Error over all dimensions", ylim=(0, None))
        axes.legend()
        return figure_uri(figure)


def _plot_replay(replay: "Replay", names: list[str]) -> str:
    """The start of a long episode, and the first dimensions of a wide action."""
    chunks = replay.predicted[:: replay.predicted.shape[1]][:_PLOTTED_CHUNKS]
    count, horizon, size = chunks.shape
    recorded, shown = replay.recorded[: count * horizon], names[:_PLOTTED_DIMENSIONS]
    # All chunks are one line, with a gap after each.
    steps = horizon * np.arange(count)[:, None] + np.append(np.arange(horizon), np.nan)
    steps = np.where(steps < len(recorded), steps, np.nan).ravel()
    predicted = np.pad(chunks, ((0, 0), (0, 1), (0, 0))).reshape(-1, size)
    columns = 1 if len(shown) < 3 else 2 if len(shown) < 17 else 4
    rows = math.ceil(len(shown) / columns)
    with new_figure(9, 1.35 * rows + 0.6) as figure:
        for column, name in enumerate(shown):
            axes: Any = figure.add_subplot(rows, columns, column + 1, title=name)
            axes.plot(recorded[:, column], color=GREY, lw=1.6)
            axes.plot(steps, predicted[:, column], ".-", color=BLUE, lw=1, ms=4, markevery=horizon + 1)
        labels = ["Recorded", "Predicted chunks, each starting at a dot"]
        figure.legend(axes.lines, labels, loc="outside upper center", ncols=2)
        caption = "Frame" + (f", of {len(replay.recorded):,}" if len(recorded) < len(replay.recorded) else "")
        caption += f" (the first {len(shown)} of {size} dimensions)" if len(shown) < size else ""
        figure.supxlabel(caption, fontsize=9)
        return figure_uri(figure)
