"""Tasks on which policies are run. Each is a Gymnasium environment whose observations are dicts.

An environment reports through `info`: `is_success`; and, if it can,

- `score`: the episode's so far. Without it the score is the return;
- `outcome`: a word on how it ended;
- `position`, `joints` and `joint_targets`: the robot's, for plots;
- `limit_violations`: an arm's so far;
- `other_prompt`, on reset: an instruction that asks for something else in the same scene, and
  `other_success`: whether that has been done.

When its expert is recorded, `reset` gets the option `demonstration`, the episode's number, and `info` may
hold `labels`, which are recorded beside the observation.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from actuo.embodiment import Embodiment, load_embodiment
from actuo.envs import detour
from actuo.errors import ActuoError

if TYPE_CHECKING:
    from actuo.data.image_text import Example

# Before any task imports pygame, which otherwise greets on standard output.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

gymnasium.register("actuo/DarkStore-v0", "actuo.envs.darkstore.env:DarkStore")


@dataclass(frozen=True)
class Task:
    """Worker processes are sent a copy, so it holds no lambda."""

    name: str
    make: Callable[[], gymnasium.Env]
    embodiment: Embodiment
    level: str | None = None
    draw_scene: Callable[[Any], None] | None = None  # Draws on matplotlib axes what paths go through.
    options: Mapping[str, str] = field(default_factory=dict)  # The task's own, with defaults filled in.
    joint_names: tuple[str, ...] = ()
    is_costly: bool = False  # Whether its episodes are worth sharing among processes.
    # Saves pictures of the products on shelf `index`, from a seed, in a folder, and describes them.
    picture_shelf: "Callable[[int, int, Path], list[Example]] | None" = None

    def expert(self, env: gymnasium.Env) -> Callable[[], np.ndarray]:
        """Gives the scripted expert's next action in `env`. Unlike a policy, it sees all of the scene."""
        if not hasattr(env.unwrapped, "expert_action"):
            raise ActuoError(f"{self.name} has no scripted expert; detour and darkstore have one.")
        return env.unwrapped.expert_action


def find_task(name: str, level: str | None = None, policy: Embodiment | None = None, **options: Any) -> Task:
    """`detour`, `pusht`, `darkstore` or a Gymnasium id. An option that is None takes its default.

    `policy` lets a task skip images that nobody looks at, and default to what the policy was trained on.
    """
    options = {option: value for option, value in options.items() if value is not None}
    if name in ("darkstore", "actuo/DarkStore-v0"):
        from actuo.envs.darkstore.task import darkstore_task

        return darkstore_task(policy, options if level is None else options | {"level": level})
    for option in options:
        raise ActuoError(f"--{option.replace('_', '-')} is for darkstore, not {name}. Leave it out.")
    if name == "detour":
        level = level or detour.LEVELS[0]
        if level not in detour.LEVELS:
            raise ActuoError(f"detour has the levels {', '.join(detour.LEVELS)}, not {level!r}.")
        return Task(name, partial(detour.Detour, level), load_embodiment(name), level, detour.draw_scene)
    if level is not None:
        raise ActuoError(f"{name} has no levels. Leave --level out.")
    if name == "pusht":
        try:
            from actuo.envs.pusht import PushT
        except ModuleNotFoundError:
            raise
        except ImportError as error:  # gym-pusht's OpenCV needs libraries that servers often lack.
            raise ActuoError(
                f"Push-T cannot load: {error}. On Debian, install libgl1 libglib2.0-0."
            ) from error

        cameras = load_embodiment("pusht-pixels").cameras if policy and policy.cameras else ()
        embodiment = replace(load_embodiment("pusht-state"), name=name, cameras=cameras, view=None)
        return Task(name, partial(PushT, images=bool(cameras)), embodiment, is_costly=True)
    from actuo.envs.registered import describe_registered, make_registered

    return Task(name, partial(make_registered, name, policy), describe_registered(name, policy))


def episode_seed(seed: int, index: int, stream: int = 0) -> int:
    """Depends on its arguments alone, and differs between streams, so that no two uses share a start."""
    if seed < 0:
        raise ActuoError(f"--seed must be from 0 up, not {seed}.")
    return int(np.random.SeedSequence(seed, spawn_key=(index, stream)).generate_state(1)[0])
