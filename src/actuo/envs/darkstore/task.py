"""The dark store as a task for `collect` and `eval`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from actuo.embodiment import Camera, Embodiment, load_embodiment
from actuo.envs import Task
from actuo.envs.darkstore.env import LARGE, DarkStore
from actuo.envs.darkstore.options import Options
from actuo.envs.darkstore.pictures import picture_shelf
from actuo.envs.darkstore.world import store_arm

_REMEMBERED = ("level", "arm", "task")


def darkstore_task(policy: Embodiment | None, given: Mapping[str, Any]) -> Task:
    settings = policy.settings if policy else {}
    remembered = {name: settings[name] for name in _REMEMBERED if name in settings}
    options = Options(**{**remembered, **given})
    base = load_embodiment("darkstore")
    large = Camera(LARGE, "large", optional=True, box=base.cameras[0].box)
    embodiment = replace(
        base, name=f"darkstore-{options.arm}", cameras=(*base.cameras, large), settings=options.named
    )
    return Task(
        "darkstore",
        partial(DarkStore, **vars(options)),
        embodiment,
        options.level,
        options=options.named,
        joint_names=store_arm(options.arm).joints,
        is_costly=True,
        picture_shelf=partial(picture_shelf, options),
    )
