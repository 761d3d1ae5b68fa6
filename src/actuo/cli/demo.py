from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from actuo.errors import ActuoError


@dataclass(frozen=True)
class Demo:
    """Record a simulated arm picking groceries, train a policy that picks them by name, and report on it."""

    out: Path | None = None
    """Becomes the policy, and holds the dataset and the report. Repeating the command goes on from there.
    By default runs/demo, or runs/new-products."""
    new_products: bool = False
    """Build the policy that reads labels, and try it on products that no demonstration held. It downloads
    SigLIP (0.8 GB), and takes 15 minutes of one core to build and 35 to try."""
    env: Literal["darkstore", "detour"] = "darkstore"
    """detour compares regression, diffusion and flow on a task with two right answers, in a run each."""
    demonstrations: int | None = None
    """How many to record, in place of the default."""
    steps: int | None = None
    """Of training, in place of the default."""
    episodes: int | None = None
    """Of evaluation: by default 100, and for detour and --new-products 200."""
    seed: int = 0
    """Of the demonstrations, the training and the evaluation."""

    def run(self) -> None:
        from actuo.cli.tables import print_task_results
        from actuo.demo import REPORT, run_detour_demo, run_new_products_demo, run_store_demo

        for name in ("demonstrations", "steps", "episodes"):  # Now, and not after minutes of work.
            if (count := getattr(self, name)) is not None and count < 1:
                raise ActuoError(f"--{name} must be at least 1, not {count}.")
        if self.new_products and self.env != "darkstore":
            raise ActuoError("--new-products is in the dark store. Leave --env out.")
        demo = run_new_products_demo if self.new_products else run_store_demo
        demo = run_detour_demo if self.env == "detour" else demo
        out = self.out or Path("runs/new-products" if self.new_products else "runs/demo")
        results = demo(out, self.episodes, self.seed, self.steps, self.demonstrations)
        print_task_results({name: result.summary for name, result in results.items()})
        print(f"Report: {out / REPORT}")
