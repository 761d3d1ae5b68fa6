"""The scripted expert. It has no memory, so it carries on from wherever noise or a late reply leaves it.

Actions are the environment's, but with lengths in the full-size cell. A move is x, y, z and yaw.
"""

from dataclasses import replace

import numpy as np

from actuo.envs.darkstore.scene import Request
from actuo.envs.darkstore.situation import OPEN_GAP, Situation

_MOVE, _TILT, _GRIP = [0, 1, 2, 5], [3, 4], 6  # Columns of an action.
_GAIN, _TILT_GAIN = 0.7, 0.3  # The share of the way to its goal that the target covers in a step,
_MAX_MOVE, _MAX_RISE, _MAX_TURN = 0.05, 0.035, 0.24  # within these.
_MAX_YAW = np.pi / 2 + 0.1  # Beyond it, the grasp half a turn away keeps the wrist from its stop.
_CARRY_HEIGHT = 0.105  # A carried product clears the others, and the totes' walls.
_CLEAR_HEIGHT = 0.065  # Below it, fingers that move sideways may hit something.
_FUNNEL = 2.5  # The hand stays this many times as high above its grasp as it is wide of it.
_TURN_REACH, _GRASP_REACH, _RELEASE_REACH = 0.16, 0.009, 0.03
_DROP_PLACES = np.array([[0, 0], [0, 0.075], [0, -0.075], [0, 0.04], [0, -0.04]])  # From the tote's centre.
_FOLLOWING = 0.6  # The expert's model of the arm: the share of its lag that the hand makes up in a step,
_FINGER_STEP = 0.03  # and how far the fingers open or close.


def next_product(now: Situation, request: Request) -> int:
    """The one in the hand if it is wanted, or else the first that is not yet packed."""
    if now.held in request.products:
        return now.held
    waiting = (p for p in request.products if now.tote_of(p) != request.tote)
    return next(waiting, request.products[-1])


def is_carrying(now: Situation, product: int) -> bool:
    return now.gripping and now.held == product


def decide(now: Situation, request: Request) -> np.ndarray:
    product, action = next_product(now, request), np.zeros(7)
    action[_TILT] = -_TILT_GAIN * now.tilt
    if is_carrying(now, product):
        goal = np.array([*_drop_place(now, request.tote, product), _CARRY_HEIGHT, 0])
        action[_MOVE], action[_GRIP] = _towards(now, goal, 1), _apart(now.hand, goal) > _RELEASE_REACH
    elif now.tote_of(product) != request.tote:
        action[_MOVE], action[_GRIP] = _pick(now, product)
    return action


def plan(now: Situation, request: Request, committed: np.ndarray, steps: int) -> np.ndarray:
    """[steps, 7]: the `committed` actions, then those that the expert expects to give after them."""
    actions = list(committed[:steps])
    for step in range(steps):
        if step == len(actions):
            actions.append(decide(now, request))
        now = _imagine(now, actions[step], next_product(now, request))
    return np.stack(actions)


def disturb(action: np.ndarray, now: Situation, strength: float, random: np.random.Generator) -> np.ndarray:
    """What is executed in a demonstration, which so shows how to recover. `action` is what is recorded."""
    low, high = (0.005, 0.005, 0.003, 0.01, 0.01, 0.08, 0), (0.016, 0.016, 0.008, 0.02, 0.02, 0.2, 0)
    spread = low if now.target[2] < _CLEAR_HEIGHT else high
    action = action + strength * random.normal(0, spread) * (random.random() < 0.4)
    if now.target[2] < 0.09 and not now.gripping and random.random() < 0.015 * strength:
        action[_GRIP] = 1  # Too early.
    return action


def _pick(now: Situation, product: int) -> tuple[np.ndarray, bool]:
    """The move, and whether to grip."""
    x, y, z, yaw = now.products[product]
    yaw += np.pi * round((now.target[3] - yaw) / np.pi)
    grasp = np.array([x, y, max(z, now.lowest), yaw - np.pi * np.sign(yaw) * (abs(yaw) > _MAX_YAW)])
    wide = max(_apart(pose, grasp) + 0.03 * abs(pose[3] - grasp[3]) for pose in (now.hand, now.target))
    off, width = max(wide, now.hand[2] - grasp[2]), now.widths[product]
    # Let the fingers close, unless they have passed the product or are not round it.
    if now.gripping and now.held is None and now.gap > width - 0.012 and off < 3 * _GRASP_REACH:
        return _towards(now, grasp, 0), True
    height = _FUNNEL * max(wide - 0.6 * _GRASP_REACH, 0)
    if now.gap < width + 0.015:  # Wait above it for the fingers to open.
        height = max(height, 0.045)
    goal = np.array([x, y, min(grasp[2] + height, _CARRY_HEIGHT), grasp[3]])
    move = _towards(now, goal, np.clip(wide / 0.02 - 1, 0, 1))
    # It turns only once the wrist camera shows how the product lies, or a policy could not tell why.
    move[3] *= np.clip(2 - 2 * _apart(now.hand, grasp) / _TURN_REACH, 0, 1)
    return move, off < _GRASP_REACH and not now.gripping


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.hypot(*(first[:2] - second[:2])))


def _drop_place(now: Situation, tote: int, product: int) -> np.ndarray:
    places = now.totes[tote] + _DROP_PLACES
    others = np.delete(now.products[:, :2], product, axis=0)
    room = np.linalg.norm(places[:, None] - others, axis=2).min(axis=1)
    return places[room.clip(max=0.06).argmax()]


def _towards(now: Situation, goal: np.ndarray, caution: float) -> np.ndarray:
    """With a `caution` of 1, a hand that is low rises before it moves sideways."""
    move = _GAIN * (goal - now.target)
    move[:2] *= _MAX_MOVE / max(np.hypot(*move[:2]), _MAX_MOVE)
    move[2:] = move[2:].clip((-_MAX_RISE, -_MAX_TURN), (_MAX_RISE, _MAX_TURN))
    lowness = np.clip((_CLEAR_HEIGHT + 0.015 - now.target[2]) / 0.04, 0, 1)
    move[[0, 1, 3]] *= 1 - caution * lowness
    return move


def _imagine(now: Situation, action: np.ndarray, product: int) -> Situation:
    """One step on, roughly. Since plans are made often, only their first few steps have to be right."""
    target, grip = now.target + action[_MOVE], bool(action[_GRIP] > 0.5)
    hand = now.hand + _FOLLOWING * ((now.target + target) / 2 - now.hand)
    products, held = now.products.copy(), now.held if grip else None
    gap = float(np.clip(now.gap + (-_FINGER_STEP if grip else _FINGER_STEP), 0, OPEN_GAP))
    is_round_it = np.linalg.norm(now.hand[:3] - products[product, :3]) < 0.03
    if held is not None:
        products[held] += hand - now.hand
        gap = now.gap
    elif grip and gap <= now.widths[product] and is_round_it:
        held, gap = product, now.widths[product]
    arm = replace(now, hand=hand, target=target, tilt=now.tilt + action[_TILT], gap=gap, gripping=grip)
    return replace(arm, products=products, held=held)
