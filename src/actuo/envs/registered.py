"""Any environment that Gymnasium knows by id. It declares no meanings, so only its shapes can be checked."""

from dataclasses import replace

import gymnasium
from gymnasium import spaces

from actuo.embodiment import Embodiment
from actuo.errors import ActuoError


def make_registered(name: str, policy: Embodiment | None) -> gymnasium.Env:
    """A lone array is given to the policy under its one key; a dict keeps its own keys."""
    try:
        env = gymnasium.make(name, disable_env_checker=True)
        if "rgb_array" in env.metadata.get("render_modes", ()) and env.render_mode != "rgb_array":
            env.close()
            env = gymnasium.make(name, render_mode="rgb_array", disable_env_checker=True)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise ActuoError(
            f"{name!r} is not detour, pusht, darkstore or a Gymnasium id. "
            f"Write package:Id if a package registers it. {error}"
        ) from error
    if isinstance(env.observation_space, spaces.Dict):
        return env
    keys = policy.observation_keys if policy else []
    if len(keys) != 1:
        raise ActuoError(f"{name} observes one array, but the policy needs {sorted(keys)}.")
    [key] = keys
    space = spaces.Dict({key: env.observation_space})
    return gymnasium.wrappers.TransformObservation(env, lambda observed: {key: observed}, space)


def describe_registered(name: str, policy: Embodiment | None) -> Embodiment:
    """The policy's own embodiment, once the environment is seen to have its keys and sizes."""
    if policy is None:
        raise ActuoError(f"{name} has no scripted expert; detour and darkstore have one.")
    with make_registered(name, policy) as env:
        observed, actions, spec = env.observation_space, env.action_space, env.spec
    assert isinstance(observed, spaces.Dict)
    if spec is None or spec.max_episode_steps is None:
        raise ActuoError(f"{name} might never end an episode. Register it with `max_episode_steps`.")
    if not isinstance(actions, spaces.Box) or actions.shape != (len(policy.action_names),):
        raise ActuoError(f"{name} takes {actions}, but the policy gives {policy.action_names}.")
    optional = {camera.key for camera in policy.cameras if camera.optional}
    for key in policy.observation_keys:
        if key not in observed.spaces and key not in optional:
            raise ActuoError(f"{name} observes {list(observed.spaces)}, but the policy needs {key!r}.")
    for part in policy.state:
        if (size := spaces.flatdim(observed[part.key])) != policy.widths[part.key]:
            raise ActuoError(f"{name} has {size} numbers in {part.key!r}, not {policy.widths[part.key]}.")
    return replace(policy, name=name)
