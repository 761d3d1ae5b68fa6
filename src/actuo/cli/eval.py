import json
import os
import re
import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actuo.cli.options import PacedOptions
from actuo.cli.store_options import StoreOptions
from actuo.errors import ActuoError


@dataclass(frozen=True, kw_only=True)
class Eval(StoreOptions, PacedOptions):
    """Measure a policy on a task (--env) or on held-out episodes (--data), and write a report."""

    env: str | None = None
    """detour, pusht, darkstore or a Gymnasium id."""
    data: str | None = None
    """A dataset. Episodes that the policy was trained on are left out."""
    exclude: tuple[int, ...] = ()
    """Episodes of --data to leave out, besides those excluded from training."""
    episodes: int = 100
    """How many to run, or with --data the most to replay."""
    seed: int = 0
    """With an episode's index, decides its start and the policy's noise."""
    latency_ms: float = 0
    """Each reply comes this late, in simulated time, rounded up to whole steps."""
    processes: int | None = None
    """Processes that simulate. By default one per core for pusht and darkstore, and otherwise one."""
    batch_size: int = 32
    """Observations per call of the policy."""
    videos: int = 4
    """How many episodes to film."""
    report: Path | None = None
    """The HTML file to write. By default it goes under `reports` in the run's folder."""
    json: bool = False
    """Print one JSON object and nothing else."""

    def run(self) -> None:
        from actuo.cli import tables

        if (self.env is None) == (self.data is None):
            raise ActuoError("Give either --env ENV or --data DATA.")
        with redirect_stdout(sys.stderr):  # Environments print what they like.
            summary = self._on_task(self.env) if self.env is not None else self._on_data(str(self.data))
        if self.json:
            print(json.dumps(summary))
        else:
            tables.print_task_results({self.policy: summary}) if self.env else tables.print_errors(summary)
            print(f"Report: {summary['report']}")

    def _on_task(self, env: str) -> dict[str, Any]:
        from actuo.evaluation.closed_loop import evaluate_on_task
        from actuo.evaluation.reports import write_task_report

        with nullcontext() if self.policy == "expert" else self.load() as policy:
            late = [f"{self.latency_ms:g}ms", self.chunking] if self.latency_ms else []
            words = [env, self.level, self.split, self.arm, self.task, *late]
            report = self._report_path("-".join(filter(None, words)))
            result = evaluate_on_task(
                policy,
                env,
                level=self.level,
                options=self.choices(),
                episodes=self.episodes,
                seed=self.seed,
                batch_size=self.batch_size,
                videos=self.videos,
                execute=self.execute,
                latency_ms=self.latency_ms,
                chunking=self.chunking,
                subtask_period_s=self.subtask_period_s,
                processes=self.processes,
            )
        write_task_report(report, f"{self.policy} on {env}", {self.policy: result})
        return result.summary | {"report": str(report)}

    def _on_data(self, data: str) -> dict[str, Any]:
        from actuo.data.formats import open_dataset
        from actuo.evaluation.open_loop import evaluate_on_data
        from actuo.evaluation.reports import write_data_report

        for name in ("level", *self.choices(), "execute", "latency_ms"):
            if getattr(self, name):
                raise ActuoError(f"--{name.replace('_', '-')} goes with --env, not with --data.")
        dataset = open_dataset(data).without(self.exclude)
        with self.load() as policy:
            report = self._report_path(f"data-{dataset.name}", dataset.path)
            result = evaluate_on_data(
                policy, dataset, episodes=self.episodes, seed=self.seed, batch_size=self.batch_size
            )
        write_data_report(report, f"{self.policy} on {data}", result)
        return result.summary | {"report": str(report)}

    def _report_path(self, subject: str, dataset: Path | None = None) -> Path:
        from actuo.report import check_page_path

        run = Path(self.policy).expanduser()
        inside = run.is_dir() and os.access(run, os.W_OK)
        name = re.sub(r"[^\w.-]+", "-", subject if inside else f"{self.policy}-{subject}").strip(".-")
        path = self.report or (run if inside else Path()) / "reports" / f"{name}-seed{self.seed}.html"
        check_page_path(path, dataset)
        return path
