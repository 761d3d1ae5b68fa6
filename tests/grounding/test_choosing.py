"""Which label is taken for a name. The reader is scripted, with cosines such as SigLIP gives."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from actuo.bench.absent import asked_for
from actuo.envs.darkstore.catalogue import make_catalogue
from actuo.grounding.high_level import load_high_level

BOXES = np.array([[0.1, 0.1, 0.3, 0.3], [0.5, 0.5, 0.7, 0.7]])


@pytest.fixture
def choose():
    """Gives the number of the box that is chosen, where the second has the given cosine with each text."""
    high = load_high_level(Path(__file__).parents[1] / "core/stored/v1-two-level")
    high.description = replace(high.description, least_match=0.1)
    picture = np.zeros((64, 64, 3), np.uint8)
    picture[26:, 26:] = 255

    def chosen(name, cosines):
        def match(squares, names, quarters):
            is_second = squares.float().mean(dim=(1, 2, 3)) > 128
            return is_second[:, None] * torch.tensor([cosines[text] for text in names])

        high.match = match
        box = high.choose(picture, BOXES, name)
        return None if box is None else BOXES.tolist().index(box.tolist())

    return chosen


@pytest.mark.parametrize(
    ("cosines", "expected"),
    [
        ({"Osgan tuna": 0.17}, 1),
        ({"Osgan tuna": 0.09}, None),
        ({"Osgan tuna": 0.11, "Osgan": 0.07, "tuna": 0.06}, 1),  # Hard to read.
        ({"Osgan tuna": 0.11, "Osgan": 0.01, "tuna": 0.10}, None),  # Another brand's tuna.
        ({"Osgan tuna": 0.12, "Osgan": 0.13, "tuna": 0.02}, None),  # Osgan's beans.
        ({"Oddly oat milk": 0.11, "Oddly": 0.07, "oat milk": 0.08}, 1),
        ({"tuna": 0.11}, 1),
    ],
)
def test_a_fair_match_counts_only_if_both_halves_of_the_name_are_there(choose, cosines, expected):
    assert choose(next(iter(cosines)), cosines) == expected


def test_the_bench_asks_for_one_product_that_is_there_and_three_that_are_not():
    shelf = make_catalogue()["unseen"][:6]
    for seed in range(20):
        present, same_goods, same_brand, other = asked_for(shelf, np.random.default_rng(seed)).values()
        assert present in shelf
        assert not {same_goods.name, same_brand.name, other.name} & {product.name for product in shelf}
        assert same_goods.word in {product.word for product in shelf}
        assert same_brand.brand in {product.brand for product in shelf}


def test_the_bench_needs_two_levels(refused):
    assert "needs a two-level --policy" in refused("bench", "absent")
