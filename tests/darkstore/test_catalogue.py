import numpy as np
import pytest

from actuo.envs.darkstore.catalogue import COLOURS, SHAPES, make_catalogue
from actuo.envs.darkstore.labels import draw_label
from actuo.envs.darkstore.scene import draw_scene

CATALOGUE = make_catalogue()


def test_thousands_of_products_are_distinct_and_follow_from_the_seed():
    products = [product for split in CATALOGUE.values() for product in split]
    for measure in ("name", "size", "mass", "friction"):
        assert len({getattr(product, measure) for product in products}) == len(products) >= 3000
    assert len({draw_label(product).tobytes() for product in products[::30]}) == len(products[::30])
    assert make_catalogue.__wrapped__(0) == CATALOGUE != make_catalogue(1)
    for split in CATALOGUE.values():
        assert len({product.look for product in split}) == len(COLOURS) * len(SHAPES)


def test_unseen_products_have_brands_and_some_words_of_their_own():
    known, unseen = CATALOGUE["seen"] + CATALOGUE["catalogue"], CATALOGUE["unseen"]
    assert not {product.brand for product in known} & {product.brand for product in unseen}
    words = {product.word for product in known}
    assert 0.15 < np.mean([product.word not in words for product in unseen]) < 0.35


@pytest.mark.parametrize("split", CATALOGUE)
def test_a_scene_holds_only_its_split_and_its_instruction_names_one_product(split):
    stock, twinned = set(CATALOGUE[split]), []
    for seed in range(40):
        first, standard = (
            draw_scene(np.random.default_rng(seed), level, "pick", CATALOGUE[split])
            for level in ("first", "standard")
        )
        assert len({product.colour for product in first.products}) == len(first.products) == 3
        assert len({product.look for product in standard.products}) <= len(standard.products) - 2 in (3, 4)
        for scene in (first, standard):
            assert stock.issuperset(scene.products)
            assert scene.request.products != scene.other_request.products
            for request in (scene.request, scene.other_request):
                named = [place for place, name in enumerate(scene.names) if f"the {name} " in request.prompt]
                assert tuple(named) == request.products
                assert request.prompt.endswith(f"tote {'AB'[request.tote]}")
        target = standard.products[standard.request.products[0]]
        twinned.append([product.look for product in standard.products].count(target.look) > 1)
    assert 0.5 < np.mean(twinned) < 1


def test_orders_have_two_to_four_products():
    def sizes(level, task):
        scenes = (
            draw_scene(np.random.default_rng(seed), level, task, CATALOGUE["seen"]) for seed in range(30)
        )
        return {len(scene.request.products) for scene in scenes}

    assert sizes("standard", "order") == {2, 3, 4}
    assert sizes("standard", "order-3") == {3}
    assert sizes("first", "order") == {2, 3}
