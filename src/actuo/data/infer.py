"""Works out from a dataset's keys what is action, state and camera. It guesses no units or rotation forms."""

import json
import logging
import math
import re
from collections.abc import Iterable
from textwrap import indent

from actuo.data.checks.records import why_columns_are_lost
from actuo.data.dataset import Dataset, Episode
from actuo.embodiment import Camera, Embodiment, Part
from actuo.errors import ActuoError

# Keys are compared as words, so `observation.state` and `observation/state` are alike.
_OBSERVATION = {"observation", "observations", "obs"}
_ACTION = {"action", "actions"}
_WHOLE_STATE = (["state"], ["states"], ["qpos"], ["proprio"], ["robot", "state"], ["agent", "pos"])
_JOINTS = {"joint", "joints", "qpos"}
_TOOL = {"cartesian", "eef", "ee", "tcp", "end", "effector", "tool", "pose", "world"}
_BODY = (
    _JOINTS | (_TOOL - {"end", "world"}) | {"state", "states", "proprio", "robot", "gripper", "arm", "hand"}
)
_RATES = {"vel", "velocity", "velocities", "qvel", "torque", "torques", "effort", "force", "wrench"}
_MODES = _RATES | {"pos", "position", "positions", "delta", "abs", "absolute", "rel", "relative"}
_ROTATION_FORMS = {"quat", "quaternion", "euler", "rpy", "axis", "angle", "rotvec", "6d"}
_NOT_SENSED = _ACTION | {"next", "goal", "target", "cmd", "command", "commanded", "desired", "demo", "camera"}
_NOT_ROBOT = {"object", "objects", "obj", "env", "environment", "sim", "scene", "privileged"}
_NOT_VECTORS = {"image", "depth", "segmentation", "cloud", "pointcloud", "pcd", "intrinsics", "extrinsics"}
_BOOKKEEPING = {"timestamp", "embedding", "terminate", "terminal", "mask", "pad", "annotation"}
_PER_STEP = {"index", "reward", "rewards", "done", "dones", "discount", "is"}  # But `index` is a finger too.

logger = logging.getLogger(__name__)


def infer_embodiment(dataset: Dataset, sample: Episode) -> Embodiment:
    """Raises, with the TOML that settles it, where the keys allow several readings or have lost data."""
    keys = _Keys(dataset, sample)
    action, rivals = keys.action()
    state = keys.state()
    unused = [key for key in keys.sizes if key not in action + state + rivals]
    if not action:
        guesses = [key for key in unused if key not in dataset.privileged]
        raise keys.unsettled("has no key named as an action", guesses[:1], state, "action", guesses[1:])
    if rivals:
        cause = f"stores its action in more than one form ({', '.join(action + rivals)})"
        raise keys.unsettled(cause, action, state, "action", rivals)
    hidden = [key for key in unused if key in dataset.privileged]
    if not state and not keys.cameras:
        guesses = hidden + [key for key in unused if key not in hidden]
        cause = "has no camera, and no key that is plainly the robot's own state"
        raise keys.unsettled(cause, action, guesses[:1], "state", guesses[1:])
    keys.check_whole(action, state)
    if not keys.cameras and (observed := [key for key in hidden if _words(key)[0] in _OBSERVATION]):
        logger.warning(
            "%s has no camera, and %s is left out as privileged, so a policy sees only the robot. To use it, "
            "pass these lines as a TOML file with --embodiment:\n\n%s",
            *(dataset.path, ", ".join(observed), keys.toml(action, state + observed)),
        )
    name = dataset.robot or dataset.name or dataset.path.stem
    return Embodiment(name, tuple(map(keys.part, action)), tuple(map(keys.part, state)), keys.cameras)


class _Keys:
    def __init__(self, dataset: Dataset, sample: Episode) -> None:
        self._dataset = dataset
        self._sample = sample
        numeric = {key: values for key, values in sample.columns.items() if values.dtype.kind in "biuf"}
        sizes = {key: math.prod(values.shape[1:]) for key, values in numeric.items()}
        # An unusable key still counts: choosing it says what is wrong, where skipping it would hide that.
        sizes |= dict.fromkeys(sample.left_out, 1)
        self.sizes = {key: size for key, size in sizes.items() if size and not _is_bookkeeping(key)}
        self.cameras = tuple(
            Camera(key, optional=not all(key in episode.cameras for episode in dataset.episodes))
            for key in dataset.cameras
            if not _has(key, {"depth", "segmentation", "goal", "next"})
        )

    def action(self) -> tuple[list[str], list[str]]:
        """The keys of one whole action, and those that say the same in another form."""
        named = [key for key in self.sizes if _has(key, _ACTION) and not _has(key, _OBSERVATION | {"next"})]
        if whole := [key for key in named if len(_words(key)) == 1]:
            # Mobile ALOHA drives its wheels through a second key.
            return whole[:1] + [key for key in named if key == "base_action"], whole[1:]
        chosen: list[str] = []
        for key in named:
            if not any(_same_command(key, other) for other in chosen):
                chosen.append(key)
        return chosen, [key for key in named if key not in chosen]

    def state(self) -> list[str]:
        keys = [key for key in self.sizes if key not in self._dataset.privileged]
        observed = [key for key in keys if _words(key)[0] in _OBSERVATION]
        for whole in _WHOLE_STATE:
            for key in observed + keys:
                if _words(key) == whole and observed and whole != ["state"]:
                    continue  # Beside a group of observations, such a key is a simulator's or a summary.
                if _words(key)[key in observed :] == whole:
                    return [key]
        keys = [key for key in observed or keys if not _has(key, _NOT_SENSED | _NOT_ROBOT | _NOT_VECTORS)]
        if declared := [key for key in keys if _words(key)[key in observed :][:1] in (["state"], ["states"])]:
            return declared
        return [key for key in keys if _has(key, _BODY) and not _has(key, _RATES | {"sin", "cos"})]

    def part(self, key: str) -> Part:
        size = self._sample.vectors(key).shape[1]
        names = self._dataset.dimension_names.get(key, ())
        return Part(key, size=size, dimensions=names if len(set(names)) == len(names) == size else ())

    def check_whole(self, action: list[str], state: list[str]) -> None:
        """What is left of a damaged column would train without complaint, to a meaningless policy."""
        causes = [f"{key!r} {cause}." for key in action + state if (cause := self._damage(key))]
        if causes:
            raise ActuoError(
                f"{self._dataset.path} has lost columns. {' '.join(causes)} Convert it again from its "
                "source. Or save these lines as robot.toml, and pass --embodiment robot.toml. They leave out "
                f"what is damaged; remove the # before an entry that is right as stored:\n\n"
                + self.toml(action, state)
            )

    def toml(self, action: list[str], state: list[str]) -> str:
        blocks = [self._block("action", key) for key in action] + [self._block("state", key) for key in state]
        for camera in self.cameras:
            blocks.append(f"[[cameras]]\nkey = {_quoted(camera.key)}" + "\noptional = true" * camera.optional)
        return "\n".join(blocks)

    def unsettled(
        self, cause: str, action: list[str], state: list[str], table: str, others: list[str]
    ) -> ActuoError:
        if not action or not (state or self.cameras):
            found = ", ".join(self._sample.columns) or "none"
            return ActuoError(
                f"{self._dataset.path} {cause}, and no other key could be one. Its keys: {found}."
            )
        usable = [key for key in others if key not in self._sample.left_out]
        options = "".join(f"\n# or key = {_quoted(key)} with size = {self.sizes[key]}" for key in usable)
        return ActuoError(
            f"{self._dataset.path} {cause}. Check the [[{table}]] in these lines, save them as robot.toml, "
            f"and pass --embodiment robot.toml:\n\n{self.toml(action, state)}"
            + (f"\n# Other choices for [[{table}]]:{options}" if options else "")
        )

    def _block(self, table: str, key: str) -> str:
        block = f"[[{table}]]\nkey = {_quoted(key)}\nsize = {self.part(key).size}"
        return indent(block, "# ") if self._damage(key) else block

    def _damage(self, key: str) -> str | None:
        return why_columns_are_lost(self._dataset, self._sample, key)


def _same_command(first: str, second: str) -> bool:
    """Whether two parts of an action look like two forms of one command, of which a robot takes only one."""
    a, b = set(_words(first)) - _ACTION, set(_words(second)) - _ACTION
    if not a or not b:  # One of them is the whole action.
        return True
    if a & {"left", "right"} != b & {"left", "right"} or _digits(first) != _digits(second):
        return False
    arm = "gripper" not in a | b
    forms = _MODES | _ROTATION_FORMS
    # A position and a rotation of one tool differ only in such words, yet belong together.
    complementary = bool(a & _ROTATION_FORMS) != bool(b & _ROTATION_FORMS)
    return bool(arm and ((a & _JOINTS and b & _TOOL) or (a & _TOOL and b & _JOINTS))) or (
        a - forms == b - forms and not complementary
    )


def _is_bookkeeping(key: str) -> bool:
    return _has(key, _BOOKKEEPING) or (_has(key, _PER_STEP) and not _has(key, _ACTION | _BODY))


def _words(key: str) -> list[str]:
    return re.findall(r"6d|[a-z]+|\d+", key.lower()) or [key]


def _digits(key: str) -> list[str]:
    return [word for word in _words(key) if word.isdigit()]


def _has(key: str, words: Iterable[str]) -> bool:
    return not set(_words(key)).isdisjoint(words)


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)  # TOML's strings escape as JSON's do.
