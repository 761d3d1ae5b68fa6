"""Benchmarks. A case is a function from a `Setup` to `Figure`s; to add one, list it in `CASES`."""

import logging
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

import actuo
from actuo.bench.figures import Figure
from actuo.bench.setup import Setup, find_peer
from actuo.errors import ActuoError, choices_hint
from actuo.parallel import cores

logger = logging.getLogger(__name__)

# By name, so that each case imports what it needs only when it runs.
CASES = {
    "warm": "actuo.bench.loading:warm",
    "first-pass": "actuo.bench.loading:first_pass",
    "streaming": "actuo.bench.loading:streaming",
    "recording": "actuo.bench.recording:recording",
    "scaling": "actuo.bench.scaling:scaling",
    "episodes": "actuo.bench.extremes:episodes",
    "inference": "actuo.bench.inference:inference",
    "inference-large": "actuo.bench.inference:large",
    "frames": "actuo.bench.extremes:frames",
    "commands": "actuo.bench.commands:commands",
    "overhead": "actuo.bench.serving:overhead",
    "fleet": "actuo.bench.serving:fleet",
    "soak": "actuo.bench.serving_soak:soak",
    "fast": "actuo.bench.tokens:fast",
    "absent": "actuo.bench.absent:absent",
    "tracking": "actuo.bench.control:tracking",
    "tick": "actuo.bench.control_tick:tick",
    "hostile": "actuo.bench.control_hostile:hostile",
    "pi05": "actuo.bench.engine:pi05",
    "diffusion": "actuo.bench.engine:diffusion",
    "decoding": "actuo.bench.engine:decoding",
    "running": "actuo.bench.running:running",
    "collect": "actuo.bench.commands:collection",
    "train-diffusion": "actuo.bench.training:diffusion",
    "train-pi05": "actuo.bench.training:pi05",
    "train-lora": "actuo.bench.training:lora",
    "startup": "actuo.bench.commands:startup",
}
# Each takes minutes, or gigabytes of memory, so it runs only when it is named.
LONG = (
    "scaling",
    "inference-large",
    "soak",
    "absent",
    "hostile",
    "pi05",
    "train-diffusion",
    "train-pi05",
    "train-lora",
)


def run_cases(
    names: Sequence[str],
    data: Sequence[str],
    peer: str | None,
    history: int,
    policy: str | None,
    sequences: int,
) -> tuple[dict[str, object], list[Figure]]:
    """A description of the machine, and the figures of the named cases, or else of all but the long ones."""
    for name in (name for name in names if name not in CASES):
        raise ActuoError(f"There is no case {name!r}. {choices_hint(name, CASES)}")
    if not 1 <= history <= 64:
        raise ActuoError(f"--history must be from 1 to 64, not {history}.")
    if sequences < 1:
        raise ActuoError(f"--sequences must be at least 1, not {sequences}.")
    figures: list[Figure] = []
    with tempfile.TemporaryDirectory(prefix="actuo-bench-") as scratch:
        setup = Setup(Path(scratch), tuple(data), find_peer(peer), history, policy, sequences)
        for name in dict.fromkeys(names) or (name for name in CASES if name not in LONG):
            logger.info("Measuring %s.", name)
            figures += resolve_name(CASES[name])(setup)
    machine = {
        "platform": f"{platform.system()} {platform.machine()}",
        "cores": cores(),
        "python": platform.python_version(),
        "actuo": actuo.__version__,
    }
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        machine |= {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    return machine | setup.peer_versions, figures
