import json
from dataclasses import dataclass
from typing import Annotated

from tyro.conf import FlagCreatePairsOff, Positional, arg

from actuo.cli.tables import print_table


@dataclass(frozen=True)
class Bench:
    """Measure Actuo's speed on this machine, beside LeRobot's where that is installed."""

    cases: Annotated[Positional[tuple[str, ...]], arg(metavar="CASE")] = ()
    """Data: warm, first-pass, streaming, recording, scaling*, episodes, collect, fast. Policies:
    inference, inference-large*, frames, diffusion, decoding, pi05*. Training: train-diffusion*, train-pi05*,
    train-lora*. Server: overhead, fleet, soak*. Control: tracking, tick, hostile*, running. And commands,
    startup, absent*. By default all but the long ones (*)."""
    data: Annotated[tuple[str, ...], arg(metavar="DATA")] = ()
    """Datasets with a camera; LeRobot reads only v3.0. By default, made-up video at 96x96 and 640x480.
    With --policy, `inference` shows it the first frame."""
    peer: Annotated[str | None, arg(metavar="PYTHON")] = None
    """A Python that has LeRobot, or `none`. By default .venv-peers/bin/python if `make peers` built it."""
    history: int = 2
    """Frames in each training sample."""
    policy: str | None = None
    """A run folder for `inference` and `fleet`, in place of the presets with random weights; or the
    two-level policy for `absent`."""
    sequences: int = 300
    """Target sequences for `hostile`."""
    json: FlagCreatePairsOff[bool] = False
    """Print the results as one JSON object."""

    def run(self) -> None:
        from actuo.bench import run_cases
        from actuo.bench.figures import HEADER

        machine, figures = run_cases(
            self.cases, self.data, self.peer, self.history, self.policy, self.sequences
        )
        if self.json:
            print(json.dumps({"machine": machine, "figures": [figure.plain() for figure in figures]}))
        else:
            print(", ".join(f"{name} {value}" for name, value in machine.items()))
            print_table(HEADER, [figure.row() for figure in figures])
