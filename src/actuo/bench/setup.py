"""What the cases of one run share: the options, a scratch folder, and the way to each side's process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actuo.errors import ActuoError

if TYPE_CHECKING:
    from actuo.bench.footage import Footage

Job = Mapping[str, Any]  # `do` names a function of the side's module, and the rest are its arguments.
Result = dict[str, Any]

_DEFAULT_PEER = Path(".venv-peers/bin/python")


def find_peer(python: str | None) -> str | None:
    if python is None:
        return str(_DEFAULT_PEER) if _DEFAULT_PEER.exists() else None
    if python != "none" and not shutil.which(python):
        raise ActuoError(f"--peer {python} is no program. Give a Python that has LeRobot, or `none`.")
    return None if python == "none" else python


@dataclass(eq=False)
class Setup:
    scratch: Path
    data: tuple[str, ...]
    peer: str | None  # A Python that has LeRobot.
    history: int
    policy: str | None
    sequences: int = 300
    peer_versions: dict[str, str] = field(default_factory=dict)  # Known once the peer has run.

    @cached_property
    def footage(self) -> list["Footage"]:
        from actuo.bench import footage

        if self.data:
            return [footage.open_footage(location) for location in self.data]
        return [footage.make_up(self.new_folder(), *size) for size in footage.MADE_UP]

    def new_folder(self) -> Path:
        """A path in the scratch folder that does not exist yet."""
        return Path(tempfile.mkdtemp(dir=self.scratch), "data")

    def run_actuo(
        self, job: Job, variables: Mapping[str, str] | None = None, side: str = "actuo_side"
    ) -> Result:
        """In a fresh process, so that nothing is left open or remembered from the measurement before."""
        return self._run(sys.executable, side, [job], variables or {})["results"][0]

    def run_lerobot(self, jobs: Sequence[Job], side: str = "lerobot_side") -> list[Result]:
        """Each job's result, which is empty where there is no peer. One process runs them all."""
        if self.peer is None:
            return [{} for _ in jobs]
        variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(self.scratch / "hub")}
        reply = self._run(self.peer, side, jobs, variables)
        self.peer_versions = reply["versions"]
        return reply["results"]

    def _run(self, python: str, side: str, jobs: Sequence[Job], variables: Mapping[str, str]) -> Result:
        reply = self.new_folder()  # Not standard output, to which codecs print.
        process = subprocess.run(
            [python, "-P", Path(__file__).with_name("jobs.py"), side, json.dumps(jobs, default=str), reply],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if process.returncode or not reply.exists():
            reason = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
            advice = " To measure Actuo alone, give --peer none." if python == self.peer else ""
            raise ActuoError(f"The measurement under {python} failed: {reason[:600].rstrip('.')}.{advice}")
        return json.loads(reply.read_bytes())
