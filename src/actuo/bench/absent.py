"""How often a two-level policy takes another product for one that is not on the shelf."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from actuo.bench.figures import Figure
from actuo.bench.setup import Setup
from actuo.envs import find_task
from actuo.envs.darkstore.catalogue import Product, make_catalogue
from actuo.errors import ActuoError
from actuo.loading import load_policy
from actuo.progress import progress

_SHELVES = 200
_PRESENT = "on the shelf"
# By whether a product on the shelf has the same brand, and whether one has the same goods.
_ABSENT = {
    (False, True): "absent, beside its goods of another brand",
    (True, False): "absent, beside other goods of its brand",
    (False, False): "absent, beside neither",
}


def absent(setup: Setup) -> Iterator[Figure]:
    if not (setup.policy and "high_level" in (policy := load_policy(setup.policy)).metadata):
        raise ActuoError("`absent` needs a two-level --policy, as `actuo demo --new-products` builds.")
    taken: Counter[str] = Counter()
    task = find_task("darkstore", "standard", split="unseen")
    with task.make() as env, progress("Asking", _SHELVES) as advance:
        store: Any = env.unwrapped
        for seed in range(_SHELVES):
            sensed = env.reset(seed=seed)[0] | store.closeup()
            for kind, product in asked_for(store.scene.products, np.random.default_rng(seed)).items():
                reply = policy.infer(sensed | {"prompt": f"put the {product.name} in tote A"}, seed=0)
                taken[kind] += not reply["hold"]
            advance(1)
    for kind, count in taken.items():
        yield Figure(
            "absent", kind, "goes for a product, %", 100 * count / _SHELVES, note=f"{_SHELVES} shelves"
        )


def asked_for(shelf: Sequence[Product], generator: np.random.Generator) -> dict[str, Product]:
    """One product of each kind."""
    brands, goods = {product.brand for product in shelf}, {product.word for product in shelf}
    pools = {_PRESENT: shelf} | {
        kind: [
            each
            for each in make_catalogue()["unseen"]
            if (each.brand in brands, each.word in goods) == shared
        ]
        for shared, kind in _ABSENT.items()
    }
    return {kind: pool[int(generator.integers(len(pool)))] for kind, pool in pools.items()}
