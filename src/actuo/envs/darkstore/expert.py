"""The scripted expert. It has no memory, so it carries on from wherever noise or a late reply leaves it.

Lengths are metres in the full-size cell, and a step is a tenth of a second. A move is x, y, z and yaw.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from actuo.envs.darkstore.scene import Request
from actuo.envs.darkstore.situation import OPEN_GAP, Situation

Command = tuple[np.ndarray, bool]  # A move of the controller's target, and whether to grip.

_GAIN = 0.7  # The share of the way to its goal that the target covers in a step,
_MAX_MOVE, _MAX_RISE, _MAX_TURN = 0.05, 0.035, 0.3  # within these.
_MAX_YAW = np.pi / 2 + 0.1  # Beyond it, the grasp half a turn away keeps the wrist from its stop.
_CARRY_HEIGHT = 0.105  # A carried product clears the others, and the totes' walls.
_CLEAR_HEIGHT = 0.065  # Below it, fingers that move sideways may hit something.
_FUNNEL = 2.5  # The hand stays this many times as high above its grasp as it is wide of it.
_GRASP_REACH, _GRASP_DEPTH, _RELEASE_REACH = 0.009, 0.009, 0.03
_DROP_PLACES = np.array([[0, 0], [0, 0.075], [0, -0.075], [0, 0.04], [0, -0.04]])  # From the tote's centre.
_FOLLOWING = 0.6  # The expert's model of the arm: the share of its lag that the hand makes up in a step,
_FINGER_STEP = 0.02  # and how far the fingers open or close.


def next_product(now: Situation, request: Request) -> int:
    """The one in the hand if it is wanted, or else the first that is not yet packed."""
    if now.held in request.products:
        return now.held
    waiting = (p for p in request.products if now.tote_of(p) != request.tote)
    return next(waiting, request.products[-1])


def is_carrying(now: Situation, product: int) -> bool:
    return now.gripping and now.held == product


def decide(now: Situation, request: Request) -> Command:
    product = next_product(now, request)
    if is_carrying(now, product):
        goal = np.array([*_drop_place(now, request.tote, product), _CARRY_HEIGHT, 0])
        return _towards(now, goal, 1), bool(_apart(now.hand, goal) > _RELEASE_REACH)
    if now.tote_of(product) == request.tote:
        return np.zeros(4), False
    grasp = _grasp(now, product)
    wide = max(_apart(pose, grasp) + 0.03 * abs(pose[3] - grasp[3]) for pose in (now.hand, now.target))
    if now.gripping:  # Let the fingers close, unless they have passed the product or are not round it.
        closing = now.held is None and now.gap > now.widths[product] - 0.012 and wide < 3 * _GRASP_REACH
        if closing and now.hand[2] < grasp[2] + 3 * _GRASP_DEPTH:
            return _towards(now, grasp, 0), True
    height = _FUNNEL * max(wide - 0.6 * _GRASP_REACH, 0)
    if now.gap < now.widths[product] + 0.015:  # Wait above it for the fingers to open.
        height = max(height, 0.045)
    goal = np.array([*grasp[:2], min(grasp[2] + height, _CARRY_HEIGHT), grasp[3]])
    arrived = wide < _GRASP_REACH and now.hand[2] < grasp[2] + _GRASP_DEPTH
    return _towards(now, goal, np.clip(wide / 0.02 - 1, 0, 1)), bool(arrived and not now.gripping)


def plan(now: Situation, request: Request, committed: Sequence[Command], steps: int) -> list[Command]:
    """The `committed` commands, then those that the expert expects to give after them."""
    commands = list(committed[:steps])
    for step in range(steps):
        if step == len(commands):
            commands.append(decide(now, request))
        now = _imagine(now, commands[step], next_product(now, request))
    return commands


def disturb(command: Command, now: Situation, strength: float, random: np.random.Generator) -> Command:
    """What is executed in a demonstration, which so shows how to recover. `command` is what is recorded."""
    move, grip = command
    is_low = now.target[2] < _CLEAR_HEIGHT
    if random.random() < 0.4:
        spread = (0.005, 0.005, 0.003, 0.06) if is_low else (0.016, 0.016, 0.008, 0.12)
        move = move + strength * random.normal(0, spread)
    if now.target[2] < 0.09 and not now.gripping and random.random() < 0.015 * strength:
        grip = True  # Too early.
    return move, grip


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.hypot(*(first[:2] - second[:2])))


def _grasp(now: Situation, product: int) -> np.ndarray:
    x, y, z, yaw = now.products[product]
    yaw += np.pi * round((now.target[3] - yaw) / np.pi)
    return np.array([x, y, max(z, now.lowest), yaw - np.pi * np.sign(yaw) * (abs(yaw) > _MAX_YAW)])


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


def _imagine(now: Situation, command: Command, product: int) -> Situation:
    """One step on, roughly. Since plans are made often, only their first few steps have to be right."""
    move, grip = command
    target = now.target + move
    hand = now.hand + _FOLLOWING * ((now.target + target) / 2 - now.hand)
    products, held = now.products.copy(), now.held if grip else None
    gap = float(np.clip(now.gap + (-_FINGER_STEP if grip else _FINGER_STEP), 0, OPEN_GAP))
    if held is not None:
        products[held] += hand - now.hand
        gap = now.gap
    elif grip and gap <= now.widths[product] and np.linalg.norm(hand[:3] - products[product, :3]) < 0.02:
        held, gap = product, now.widths[product]
    return replace(now, hand=hand, target=target, gap=gap, gripping=grip, products=products, held=held)
