"""Which products a split puts on the shelf."""

from functools import lru_cache
from pathlib import Path

from actuo.envs.darkstore.catalogue import Product, make_catalogue
from actuo.envs.darkstore.options import OWN
from actuo.envs.darkstore.own_products import read_products

Products = tuple[Product, ...]


@lru_cache(maxsize=8)  # An evaluation makes dozens of environments.
def stock_of(split: str, products: str | Path | None) -> tuple[Products, Products]:
    """The split's products, and others that fill the shelf where a user has too few."""
    catalogue = make_catalogue()
    own = read_products(products) if products else ()
    return (own, catalogue["seen"]) if split == OWN else (catalogue[split], ())
