"""How late the control loop of `actuo run` is while a local policy computes without a break."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

from actuo.bench.figures import Figure
from actuo.bench.setup import Setup
from actuo.bench.untrained import untrained
from actuo.control import load_arm
from actuo.embodiment import Embodiment, Part
from actuo.loading import load_policy
from actuo.runtime.inference import Lanes, in_own_process
from actuo.runtime.opening import open_robot
from actuo.runtime.plant import ControlledRobot
from actuo.runtime.session import Programme, Session

_ROBOT = Embodiment(
    "panda", (Part("action", size=7, unit="rad"),), (Part("state", size=7, unit="rad"),), fps=50
)


def running(setup: Setup) -> Iterator[Figure]:
    """The policy's own process is what `actuo run` uses. A thread shows what that is worth."""
    # It stays near home, since actions are kept within the range of its data.
    source = untrained(setup.new_folder(), "flow", _ROBOT, near=load_arm("panda").home)
    load = partial(load_policy, source, device="cpu")
    policy = load()
    for place, opening in (
        ("own process", in_own_process(load)),
        ("thread", nullcontext(Lanes(policy, policy))),
    ):
        with opening as lanes:
            plant = ControlledRobot(open_robot("panda"), lanes.chunks.embodiments[_ROBOT.name])
            summary = Session(plant, lanes, Programme(seconds=10, execute=1)).run()
        subject, ticks, steps = f"panda, policy in {place}", summary["ticks"], summary["steps"]
        for name, value in ticks["late_ms"].items():
            yield Figure("running", subject, f"1 kHz tick's lateness {name}, ms", value)
        yield Figure("running", subject, "ticks missed", ticks["missed"], note=f"{ticks['count']} made")
        note = f"of {steps['count']}; a call takes {summary['calls']['ms']['median']:g} ms"
        yield Figure(
            "running", subject, "50 Hz steps missed or held", steps["missed"] + summary["held"], note=note
        )
