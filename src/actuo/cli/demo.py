from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Demo:
    """Record demonstrations of a small task, train three policies on them, and write a report."""

    out: Path = Path("runs/demo")
    """Receives the dataset, a run per family and the report."""
    episodes: int = 200
    """Of evaluation, for each policy."""
    steps: int | None = None
    """Of training, for each policy, in place of the default."""
    seed: int = 0
    """Of the demonstrations, the training and the evaluation."""

    def run(self) -> None:
        from actuo.cli.tables import print_task_results
        from actuo.demo import REPORT, run_demo

        results = run_demo(self.out, self.episodes, self.seed, self.steps)
        print_task_results({family: result.summary for family, result in results.items()})
        print(f"Report: {self.out / REPORT}")
