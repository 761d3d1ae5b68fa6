"""Draws an episode: what lies where, what is asked for, and how it is lit and seen.

Lengths are metres in the full-size cell. The arm stands at the origin and faces +x, with z up.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from actuo.envs.darkstore.catalogue import Product
from actuo.envs.darkstore.options import ORDER_SIZES

TOTE_NAMES = ("A", "B")
TOTE_HALF_SIZE = np.array([0.08, 0.13])  # Inside.
TOTE_HEIGHT = 0.05
_TOTE_CENTRES = np.array([[0.3, 0.145], [0.3, -0.145]])
_SHELF = np.array([[0.47, -0.2], [0.67, 0.2]])  # The corners between which products' centres lie.
_HAND_START = np.array([0.36, 0.0, 0.17])
_CAMERA, _CAMERA_AIM = np.array([0.58, -0.25, 1.1]), np.array([0.48, 0.0, 0.0])
_PROMPTS = (
    "put {} in tote {}",
    "place {} into tote {}",
    "move {} to tote {}",
    "pack {} in tote {}",
    "grab {} and drop it in tote {}",
    "I need {} in tote {}",
)
_ORDER_PROMPTS = ("pack {} in tote {}", "put {} into tote {}", "fill this order: {}, in tote {}")


@dataclass(frozen=True)
class Level:
    counts: tuple[int, ...]
    look_alikes: int  # Pairs of products that share colour and shape.
    spacing: float  # Between centres. An open hand fits round any product at 0.115.
    yaw: float  # How far a product may be turned, either way.
    variety: float  # Of light, floor, camera pose and totes' places; 0 for none.


LEVELS = {"first": Level((3,), 0, 0.14, np.pi / 4, 0), "standard": Level((5, 6), 2, 0.118, np.pi, 1)}


@dataclass(frozen=True)
class Request:
    products: tuple[int, ...]  # Places in the scene's products, in the order named.
    tote: int
    prompt: str


@dataclass(frozen=True)
class Scene:
    products: tuple[Product, ...]
    names: tuple[str, ...]  # What instructions call them.
    places: np.ndarray  # [products, 2]
    yaws: np.ndarray  # [products]: of the long side, along which the label reads.
    totes: np.ndarray  # [totes, 2]
    hand: np.ndarray  # [3]
    request: Request
    other_request: Request  # Differs in one product, unless the first takes them all.
    camera: np.ndarray  # [3]
    camera_aim: np.ndarray  # [3]
    light_direction: np.ndarray  # [3]
    light_colour: np.ndarray  # [3]
    floor_colour: np.ndarray  # [3]


def draw_scene(
    random: np.random.Generator,
    level_name: str,
    task: str,
    stock: Sequence[Product],
    fillers: Sequence[Product] = (),
    featured: Sequence[Product] = (),
) -> Scene:
    """Takes the `featured` products, then from `stock`, and from `fillers` where that has no more to give.

    Products are asked for in that order too, and otherwise by chance, so a look-alike gives nothing away.
    """
    level = LEVELS[level_name]
    products = _choose_products(random, level, [featured, stock, fillers])
    random.shuffle(products)
    names = tuple(product.name if level.look_alikes else product.look for product in products)
    ranks = [(p not in featured, bool(fillers) and p not in stock) for p in products]
    ranked = sorted(range(len(products)), key=ranks.__getitem__)
    size = random.choice([size for size in ORDER_SIZES[task] if size <= len(products)])
    tote, wording = int(random.integers(len(TOTE_NAMES))), random.random()
    other = [*ranked[size : size + 1], *ranked[1:size]]
    variety = level.variety
    return Scene(
        tuple(products),
        names,
        places=_scatter(random, len(products), level.spacing),
        yaws=random.uniform(-level.yaw, level.yaw, len(products)),
        totes=_TOTE_CENTRES + variety * random.uniform(-0.008, 0.008, (2, 2)),
        hand=_HAND_START + random.uniform(-1, 1, 3) * (0.02, 0.06, 0.015),
        request=_request(ranked[:size], names, tote, wording),
        other_request=_request(other, names, tote, wording),
        camera=_CAMERA + variety * random.uniform(-0.04, 0.04, 3),
        camera_aim=_CAMERA_AIM + variety * random.uniform(-0.01, 0.01, 3),
        light_direction=np.array([-0.3, 0.2, -1]) + variety * random.uniform(-0.5, 0.5, 3) * (1, 1, 0),
        light_colour=0.55 + variety * (random.uniform(-0.2, 0.1) + random.uniform(-0.04, 0.04, 3)),
        floor_colour=0.6 + variety * (random.uniform(-0.15, 0.15) + random.uniform(-0.03, 0.03, 3)),
    )


def _choose_products(
    random: np.random.Generator, level: Level, sources: Sequence[Sequence[Product]]
) -> list[Product]:
    """Without look-alikes no two share a colour. No two ever share a name."""
    count, chosen = int(random.choice(level.counts)), list[Product]()

    def add_one(look: str | None) -> bool:
        taken = {product.name if level.look_alikes else product.colour for product in chosen}
        for source in sources:
            for place in random.permutation(len(source)):
                product = source[place]
                mark = product.name if level.look_alikes else product.colour
                if mark not in taken and look in (None, product.look):
                    chosen.append(product)
                    return True
        return False

    while len(chosen) < count - level.look_alikes:
        add_one(None)
    for place in random.permutation(len(chosen))[: level.look_alikes]:
        if not add_one(chosen[place].look):
            add_one(None)
    return chosen


def _scatter(random: np.random.Generator, count: int, spacing: float) -> np.ndarray:
    while True:  # The first few can leave no room for the last.
        places = np.empty((0, 2))
        for place in random.uniform(_SHELF[0], _SHELF[1], (40, 2)):
            if (np.linalg.norm(places - place, axis=1) >= spacing).all():
                places = np.vstack([places, place])
            if len(places) == count:
                return random.permutation(places)  # Later ones tend to the edges.


def _request(products: Sequence[int], names: Sequence[str], tote: int, wording: float) -> Request:
    quoted = [f'"{name}"' if re.search(r",|\b(and|tote)\b", name, re.IGNORECASE) else name for name in names]
    *others, last = (f"the {quoted[place]}" for place in products)
    prompts = _ORDER_PROMPTS if others else _PROMPTS
    listed = f"{', '.join(others)} and {last}" if others else last
    prompt = prompts[int(wording * len(prompts))].format(listed, TOTE_NAMES[tote])
    return Request(tuple(products), tote, prompt)
