from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from actuo.errors import ActuoError


@dataclass(frozen=True)
class Demo:
    """Record a simulated arm picking groceries, train a policy that picks them by name, and report on it."""

    out: Path = Path("runs/demo")
    """Becomes the policy, and holds the dataset and the report. Repeating the command goes on from there."""
    env: Literal["darkstore", "detour"] = "darkstore"
    """detour compares regression, diffusion and flow on a task with two right answers, in a run each."""
    demonstrations: int | None = None
    """How many to record, in place of the default."""
    steps: int | None = None
    """Of training, in place of the default."""
    episodes: int | None = None
    """Of evaluation: by default 100, and for detour 200."""
    seed: int = 0
    """Of the demonstrations, the training and the evaluation."""

    def run(self) -> None:
        from actuo.cli.tables import print_task_results
        from actuo.demo import REPORT, run_detour_demo, run_store_demo

        for name in ("demonstrations", "steps", "episodes"):  # Now, and not after minutes of work.
            if (count := getattr(self, name)) is not None and count < 1:
                raise ActuoError(f"--{name} must be at least 1, not {count}.")
        out, demo = self.out.expanduser(), run_store_demo if self.env == "darkstore" else run_detour_demo
        results = demo(out, self.episodes, self.seed, self.steps, self.demonstrations)
        print_task_results({name: result.summary for name, result in results.items()})
        print(f"Report: {out / REPORT}")
