"""Pictures of products with text: captions, questions and boxes. No `unseen` product is in any."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from actuo.data.image_text import Box, Example
from actuo.envs.darkstore.catalogue import Product
from actuo.envs.darkstore.options import OWN, Options
from actuo.envs.darkstore.scene import Scene, draw_scene
from actuo.envs.darkstore.stock import stock_of
from actuo.envs.darkstore.world import LARGE_SIZE, World

_FEATURED = 3  # Products a shelf, taken in turn, so that enough shelves show every one.
_QUALITY = 90


def picture_shelf(options: Options, index: int, seed: int, folder: Path) -> list[Example]:
    """The shelf as the scene camera shows it, and a close picture of each product on it."""
    splits = [*["catalogue"] * options.catalogue, "seen", *[OWN] * bool(options.products)]
    turn, which = divmod(index, len(splits))
    stock, fillers = stock_of(splits[which], options.products)
    featured = [stock[(_FEATURED * turn + place) % len(stock)] for place in range(_FEATURED)]
    scene = draw_scene(np.random.default_rng(seed), options.level, "pick", stock, fillers, featured)
    with closing(World(options.arm)) as world:
        world.reset(scene)
        picture = Image.fromarray(world.cameras.take("scene", LARGE_SIZE))
        boxes = np.array([world.box(place) for place in range(len(scene.products))])
        turns = [_turn(world, place) for place in range(len(scene.products))]
    path = folder / f"{index:06d}.jpg"
    picture.save(path, quality=_QUALITY)
    examples = list(_about_shelf(path, scene, boxes, turns))
    for place, (product, box) in enumerate(zip(scene.products, boxes * LARGE_SIZE, strict=True)):
        centre, reach = (box[:2] + box[2:]) / 2, 0.55 * (box[2:] - box[:2]).max()
        left, top, right, bottom = np.concatenate([centre - reach, centre + reach]).round().tolist()
        path = folder / f"{index:06d}-{place}.jpg"
        picture.crop((left, top, right, bottom)).save(path, quality=_QUALITY)
        examples += _about_product(path, product)
    return examples


def _turn(world: World, product: int) -> float:
    """Degrees clockwise, in the picture, of the direction in which its label reads."""
    start, end = world.project(product, np.array([[-0.01, 0, 0], [0.01, 0, 0]]))
    return float(np.degrees(np.arctan2(*(end - start)[::-1])))


def _about_shelf(path: Path, scene: Scene, edges: np.ndarray, turns: Sequence[float]) -> Iterator[Example]:
    boxes = [Box(name, *box) for name, box in zip(scene.names, edges.tolist(), strict=True)]
    for box, turn in zip(boxes, turns, strict=True):
        yield Example(path, f"find the {box.label}", boxes=(box,), turns=(turn,))
    yield Example(path, "find every product", boxes=tuple(sorted(boxes, key=lambda box: box.left)))
    yield Example(path, "how many products are there?", str(len(boxes)))


def _about_product(path: Path, product: Product) -> Sequence[Example]:
    article = "an" if product.colour[0] in "aeiou" else "a"
    answers = {
        "describe the picture": f"{article} {product.look} of {product.name}",
        "what product is this?": product.name,
        "what brand is it?": product.brand,
        "what colour is it?": product.colour,
        "how is it packed?": product.shape,
    }
    return [Example(path, prompt, answer) for prompt, answer in answers.items() if answer]
