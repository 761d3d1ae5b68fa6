import json
import os
import re
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actuo.cli.options import PacedOptions
from actuo.cli.store_options import StoreOptions
from actuo.errors import ActuoError

if TYPE_CHECKING:
    from actuo.interface import Policy

Summaries = dict[str, dict[str, Any]]  # By policy.

_SETTINGS = ("episodes", "seed", "batch_size")
_TASK_SETTINGS = ("level", "processes", "execute", "latency_ms", "chunking", "subtask_period_s")
_NAME_BYTES = 200  # File systems take 255.


@dataclass(frozen=True, kw_only=True)
class Eval(StoreOptions, PacedOptions):
    """Measure a policy on a task (--env) or on held-out episodes (--data), and write a report."""

    env: str | None = None
    """detour, pusht, darkstore or a Gymnasium id."""
    data: str | None = None
    """A dataset. Episodes that the policy was trained on are left out."""
    against: tuple[str, ...] = ()
    """Other policies, to compare with it on the same starts or episodes. Every option applies to all."""
    exclude: tuple[int, ...] = ()
    """Episodes of --data to leave out, besides those excluded from training."""
    episodes: int = 100
    """How many to run, or with --data the most to replay."""
    seed: int = 0
    """With an episode's index, decides its start and the policy's noise."""
    latency_ms: float = 0
    """Each reply comes this late, in simulated time, rounded up to whole steps."""
    swap_prompts: bool | None = None
    """Run the starts again with another instruction, at twice the time. By default on, unless --against."""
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
        from actuo.cli.tables import print_errors, print_task_results
        from actuo.evaluation.differences import differences

        self._check()
        with redirect_stdout(sys.stderr):  # Environments print what they like.
            summaries, report = self._on_task() if self.data is None else self._on_data()
        if self.json:
            first, *others = ({"policy": name, **summary} for name, summary in summaries.items())
            compared = {"against": others, "differences": differences(summaries)} if others else {}
            print(json.dumps(first | compared | {"report": str(report)}))
        else:
            (print_task_results if self.data is None else print_errors)(summaries)
            print(f"Report: {report}")

    def _check(self) -> None:
        if (self.env is None) == (self.data is None):
            raise ActuoError("Give either --env ENV or --data DATA.")
        if len({self.policy, *self.against}) <= len(self.against):
            raise ActuoError("A policy is named twice. Give --against other policies, once each.")
        if self.exclude and self.data is None:
            raise ActuoError("--exclude goes with --data, not with --env.")
        for name in (*self.choices(), *_TASK_SETTINGS, "swap_prompts") if self.env is None else ():
            if getattr(self, name) != getattr(Eval, name):
                raise ActuoError(f"--{name.replace('_', '-')} goes with --env, not with --data.")

    def _on_task(self) -> tuple[Summaries, Path]:
        from actuo.evaluation.closed_loop import evaluate_on_task
        from actuo.evaluation.comparison import compare_on_task
        from actuo.evaluation.reports import write_task_report

        env = str(self.env)
        settings = {name: getattr(self, name) for name in (*_SETTINGS, *_TASK_SETTINGS, "videos")}
        settings["options"] = self.choices()
        settings["swap_prompts"] = not self.against if self.swap_prompts is None else self.swap_prompts
        late = [f"{self.latency_ms:g}ms", self.chunking] if self.latency_ms else []
        report = self._report_path([env, self.level, self.split, self.arm, self.task, *late])
        with ExitStack() as stack:
            names = (self.policy, *self.against)
            policies = {name: None if name == "expert" else self._open(name, stack) for name in names}
            if self.against:
                results = compare_on_task(policies, env, **settings)
            else:
                results = {self.policy: evaluate_on_task(policies[self.policy], env, **settings)}
        write_task_report(report, f"{', '.join(results)} on {env}", results)
        return {name: result.summary for name, result in results.items()}, report

    def _on_data(self) -> tuple[Summaries, Path]:
        from actuo.data.formats import open_dataset
        from actuo.evaluation.open_loop import compare_on_data
        from actuo.evaluation.reports import write_data_report

        dataset = open_dataset(str(self.data)).without(self.exclude)
        report = self._report_path(["data", dataset.name], dataset.path)
        with ExitStack() as stack:
            policies = {name: self._open(name, stack) for name in (self.policy, *self.against)}
            results = compare_on_data(policies, dataset, **{name: getattr(self, name) for name in _SETTINGS})
        write_data_report(report, f"{', '.join(results)} on {self.data}", results)
        return {name: result.summary for name, result in results.items()}, report

    def _open(self, name: str, stack: ExitStack) -> "Policy":
        from actuo.evaluation.differences import naming

        with naming(name, (self.policy, *self.against)):
            return stack.enter_context(replace(self, policy=name).load())

    def _report_path(self, subject: list[str | None], dataset: Path | None = None) -> Path:
        from actuo.report import check_page_path

        run = Path(self.policy).expanduser()
        inside = run.is_dir() and os.access(run, os.W_OK)
        rivals = ["against", *(Path(name).name for name in self.against)] if self.against else []
        words = "-".join(filter(None, [None if inside else self.policy, *subject, *rivals]))
        name = re.sub(r"[^\w.-]+", "-", words).strip(".-").encode()[:_NAME_BYTES].decode(errors="ignore")
        path = self.report or (run if inside else Path()) / "reports" / f"{name}-seed{self.seed}.html"
        # The folder may be someone else's work, and its links lead anywhere.
        if inside and not self.report and not path.parent.resolve().is_relative_to(run.resolve()):
            raise ActuoError(f"{path.parent} is a link that leads out of the run. Give --report FILE.")
        check_page_path(path, dataset)
        return path
