"""Demonstrations as an embodiment's `view` has them learned: moved onto its goal, and mirrored about it."""

import numpy as np

from actuo.codec.view import mirrored, moved_to_goal
from actuo.data.table import Table
from actuo.embodiment import Embodiment


def as_learned(table: Table, robot: Embodiment) -> Table:
    """Statistics must be fitted to this too, since actions are clipped to their range."""
    view = robot.view
    if not (view and (view.mirror or view.hindsight)):
        return table
    learned = Table([*table.episodes] * (2 if view.mirror else 1), robot)
    last = table.state[np.repeat(table.ends - 1, table.ends - table.starts)]
    for parts, given, out in (
        (robot.state, table.state, learned.state),
        (robot.action, table.actions, learned.actions),
    ):
        values = moved_to_goal(robot, parts, given, last) if view.hindsight else given
        out[:] = np.concatenate([values, mirrored(robot, parts, values)]) if view.mirror else values
    return learned
