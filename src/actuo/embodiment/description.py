"""A whole robot: its parts and cameras, and the rules that tie them together."""

from dataclasses import dataclass, field
from typing import Literal

from actuo.embodiment.parts import MAX_KEY_WIDTH, Part, total_size
from actuo.errors import ActuoError


@dataclass(frozen=True)
class Camera:
    key: str
    name: str = ""  # Pairs a policy's camera with a robot's. Defaults to the key.
    optional: bool = False
    # The key of the target's box in this camera: x0, y0, x1, y1 as shares of the frame, or zeros for none.
    box: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.key)


@dataclass(frozen=True)
class View:
    """A planar pose in the state, an object's or a mobile base's, from which a model sees the rest."""

    position: str  # The names of two state parts: x and y,
    heading: str  # and the angle from x towards y.
    origin: tuple[float, ...] = (0.0, 0.0)  # The middle of the workspace.
    goal: tuple[float, ...] = ()  # x, y and heading, where the task is always to bring the pose there.
    near: tuple[float, ...] = ()  # A distance and an angle, within which the model sees the error magnified.
    # The pose's own axis about which it is symmetric, and so is the whole scene once the pose is at its goal.
    mirror: Literal["x", "y"] | None = None
    hindsight: bool = False  # Whether each demonstration is moved, as a whole, to end exactly at the goal.

    def covers(self, part: Part, state: tuple[Part, ...]) -> bool:
        """Whether the part is a position in the view's plane."""
        unit = next(own.unit for own in state if own.name == self.position)
        return (part.kind, part.size, part.unit, part.frame) == ("position", 2, unit, "base")


@dataclass(frozen=True)
class Conventions:
    """Those of a model that was trained elsewhere. It sees numbers as they are, whatever their kind."""

    relative: tuple[int, ...] = ()  # Action columns that it gives as offsets from the same of the state.
    aloha: bool = False  # Whether it sees ALOHA's joints and grippers as openpi's `adapt_to_pi` has them.
    # The rest are what an openpi checkpoint may not say.
    state_in_prompt: bool = True
    horizon: int | None = None
    statistics: str | None = None  # The folder under `assets`.

    def check(self, state: int, action: int) -> None:
        """Against the numbers that a robot has of each."""
        if not all(0 <= column < min(state, action) for column in self.relative):
            raise ActuoError(f"`relative` needs columns that the state ({state}) and action ({action}) have.")
        if self.aloha and (state, action) != (14, 14):
            raise ActuoError(f"`aloha` needs a state and an action of 14 numbers, not {state} and {action}.")


@dataclass(frozen=True)
class Embodiment:
    name: str
    action: tuple[Part, ...]
    state: tuple[Part, ...] = ()
    cameras: tuple[Camera, ...] = ()
    fps: float | None = None
    history: int = 1  # Frames that a compact policy sees: 2 where one frame hides how things move.
    view: View | None = None
    labels: tuple[Part, ...] = ()  # Known only in training: never inputs, but the model learns to tell them.
    # How a simulated task was set up for the demonstrations, such as its level. Evaluation defaults to it.
    settings: dict[str, str] = field(default_factory=dict, compare=False)
    widths: dict[str, int] = field(default_factory=dict)  # Each key's whole width, filled in from the data.
    conventions: Conventions | None = None

    def __post_init__(self) -> None:
        if not self.action or not (self.state or self.cameras):
            raise ActuoError(f"Embodiment {self.name!r} needs an [[action]], and a [[state]] or [[cameras]].")
        if (self.fps is not None and self.fps <= 0) or self.history < 1:
            raise ActuoError(f"Embodiment {self.name!r} needs a positive `fps` and `history`.")
        for group in (self.action, self.state, self.cameras, self.labels):
            names = [item.name for item in group]
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ActuoError(f"Two entries are called {repeated[0]!r}: give each its own `name`.")
        if not all(0 <= width <= MAX_KEY_WIDTH for width in self.widths.values()):
            raise ActuoError(f"Embodiment {self.name!r} has a key of over {MAX_KEY_WIDTH:,} numbers.")
        _check_column_order(self.action)
        _check_column_order(self.state)
        for part in self.state:
            if part.relative_to:
                raise ActuoError(f"State part {part.name!r} has `relative_to`, which is for actions only.")
        for part in self.action:
            self.anchor(part)
        if self.conventions:
            self.conventions.check(total_size(self.state), len(self.action_names))
        if self.view:
            self._check_view(self.view)

    def _check_view(self, view: View) -> None:
        found = {(part.name, part.kind, part.size) for part in self.state if not part.is_difference}
        if not {(view.position, "position", 2), (view.heading, "angle", 1)} <= found or len(view.origin) != 2:
            raise ActuoError(
                '[view] needs `position` to name a state part of kind "position" and size 2, `heading` '
                'to name one of kind "angle" and size 1, and `origin` to be two numbers.'
            )
        if len(view.goal) != (3 if view.near or view.mirror or view.hindsight else 0):
            raise ActuoError(
                "[view]'s `goal` is x, y and a heading. It goes with `near`, `mirror` or `hindsight`."
            )
        if view.near and not (len(view.near) == 2 and min(view.near) > 0):
            raise ActuoError("[view]'s `near` is a distance and an angle, both above 0.")
        others = [part for part in self.state if part.name != view.heading] + list(self.action)
        odd = [camera.name for camera in self.cameras] + [part.name for part in self.labels]
        odd += [part.name for part in others if not view.covers(part, self.state)]
        if (view.mirror or view.hindsight) and odd:
            raise ActuoError(
                f"[view] can mirror or move only its heading and positions in its plane, not {odd[0]!r}. "
                "Leave out `mirror` and `hindsight`."
            )

    def anchor(self, action: Part) -> Part | None:
        """The state part that `action` is relative to, if any."""
        if action.relative_to is None:
            return None
        anchor = next((part for part in self.state if part.name == action.relative_to), None)
        prefix = f"Action {action.name!r} is relative to {action.relative_to!r}"
        if anchor is None:
            raise ActuoError(f"{prefix}, which is not a state part ({[part.name for part in self.state]}).")
        if action.mode != "absolute" or anchor.mode != "absolute":
            raise ActuoError(f'{prefix}, so both need mode = "absolute": a delta is relative already.')
        shared = ("kind",) if action.rotation else ("kind", "size", "unit", "open", "closed")
        for entry in shared:
            if getattr(action, entry) != getattr(anchor, entry):
                raise ActuoError(f"{prefix}, so both need the same `{entry}`.")
        return anchor

    def differs_in_rate(self, fps: float | None) -> bool:
        """By over 1%, so that 29.97 passes for 30. An unknown rate differs from none."""
        return bool(self.fps and fps and abs(self.fps / fps - 1) > 0.01)

    @property
    def parts(self) -> tuple[Part, ...]:
        """All that is read from a dataset's columns."""
        return self.state + self.action + self.labels

    @property
    def observation_keys(self) -> list[str]:
        return list(dict.fromkeys([part.key for part in self.state] + [c.key for c in self.cameras]))

    @property
    def action_names(self) -> list[str]:
        return [name for part in self.action for name in part.dimensions]

    @property
    def control_mode(self) -> str:
        """The space and mode of the first action that is no gripper, such as `joint-velocity`."""
        lead = next((part for part in self.action if part.kind != "gripper"), self.action[0])
        return f"{'cartesian' if lead.kind in ('position', 'rotation') else 'joint'}-{lead.mode}"


def _check_column_order(parts: tuple[Part, ...]) -> None:
    """A joined vector follows the parts' order, so any other order would permute the source's columns."""
    ends: dict[str, int] = {}
    for part in parts:
        if part.start < ends.get(part.key, 0):
            raise ActuoError(
                f"Part {part.name!r} starts at column {part.start} of {part.key!r}, before the end of the "
                f"part above it. List parts in column order, here with `start = {ends[part.key]}` or later."
            )
        ends[part.key] = part.columns.stop
