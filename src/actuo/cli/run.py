import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, fields
from pathlib import Path

from actuo.cli.options import PacedOptions


@dataclass(frozen=True, kw_only=True)
class Run(PacedOptions):
    """Run a policy on a robot, simulated or real, on the wall clock."""

    robot: str
    """panda, ur5e, so101 or an MJCF or URDF file, in MuJoCo; darkstore, detour or pusht; a robot's TOML file,
    as for LeRobot's drivers; or your own driver, as FILE.py:CLASS."""
    prompt: str | None = None
    """The instruction."""
    episodes: int = 1
    """How many to run. Each starts from home."""
    seconds: float | None = None
    """The length of each episode. By default it lasts until Ctrl-C, or until a simulated task ends it."""
    rest_s: float = 5
    """The wait at home between episodes, in which to reset the scene."""
    home: bool = True
    """Move gently to the home pose before each episode."""
    dry_run: bool = False
    """Read the robot and call the policy, but send no command."""
    record: Path | None = None
    """A folder in which to save the episodes, as a LeRobot dataset."""
    patience_s: float = 30
    """End the run once the policy or a sensor has been silent for so long."""
    seed: int = 0
    """Decides a simulated task's scenes."""
    json: bool = False
    """Print one JSON object and nothing else."""

    def run(self) -> None:
        from actuo.cli import tables
        from actuo.interface import is_address
        from actuo.runtime.opening import run_policy
        from actuo.runtime.session import Programme

        programme = Programme(**{field.name: getattr(self, field.name) for field in fields(Programme)})
        is_remote = is_address(self.policy)
        with redirect_stdout(sys.stderr):  # Drivers print what they like.
            summary = run_policy(self.load, is_remote, self.robot, programme, self.seed)
        print(json.dumps(summary)) if self.json else tables.print_run(summary)
