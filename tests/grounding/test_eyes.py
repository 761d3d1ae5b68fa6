"""Crops, and the networks that find and turn them."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from actuo import ActuoError
from actuo.data.image_text import ImageTextFile, read_picture
from actuo.envs.darkstore.catalogue import make_catalogue
from actuo.envs.darkstore.labels import draw_label
from actuo.grounding.crops import squares_around, upright
from actuo.grounding.finder import Finder, overview
from actuo.training.high_level import Pictures, fit_network, labelled_boxes
from actuo.training.sources import open_texts


@pytest.fixture(scope="module")
def labelled(store):
    return labelled_boxes(open_texts([str(store / "image_text/examples.jsonl")]))


@pytest.mark.parametrize("size", [(112, 160), (64, 64)])
def test_a_crop_undoes_a_clockwise_turn_in_a_picture_of_any_shape(size):
    flag = Image.new("RGB", (600, 300))
    ImageDraw.Draw(flag).rectangle((350, 100, 400, 150), "red")  # The top left quarter of its box.
    picture = np.array(flag.rotate(-130, center=(400, 150)))
    squares = squares_around(picture, np.array([[350 / 600, 100 / 300, 450 / 600, 200 / 300]]))
    red, (rows, columns) = upright(squares, torch.tensor([math.radians(130)]), size)[0, 0] / 255, size
    assert red[2 : rows // 2 - 2, 2 : columns // 2 - 2].mean() > 0.97
    assert red.mean() == pytest.approx(0.25, abs=0.02)


def test_the_stores_turns_bring_its_labels_upright(labelled):
    """Upright, a crop is more like the label as it was drawn than when it is upside down."""
    products, leads = {p.name: p for split in make_catalogue().values() for p in split}, []
    for path, things in labelled.items():
        squares = squares_around(read_picture(path), np.array([box[1:] for box in things]))
        crops = upright(squares, torch.tensor([*things.values()]).deg2rad(), (16, 32))
        for box, crop in zip(things, crops.numpy(), strict=True):
            drawn = np.array(Image.fromarray(draw_label(products[box.label])).resize((24, 16))).mean(
                axis=(1, 2)
            )
            rows = crop[:, :, 10:22].mean(axis=(0, 2))
            leads.append(np.corrcoef(drawn, rows)[0, 1] - np.corrcoef(drawn, rows[::-1])[0, 1])
    assert np.mean(np.array(leads) > 0) > 0.75


def test_the_finder_learns_to_find_each_product_on_other_shelves(labelled):
    torch.manual_seed(0)
    paths, finder = [*labelled], Finder()
    seen = Pictures(
        {path: labelled[path] for path in paths[4:]}, np.random.default_rng(0), torch.device("cpu")
    )
    fit_network("", finder, 120, lambda: finder.loss(*seen.overviews(2)))
    for path in paths[:4]:
        with torch.no_grad():
            found = finder.find(overview(read_picture(path)))
        true = np.array([box[1:] for box in labelled[path]])
        assert len(found) == len(true)
        assert np.abs(true[:, None] - found).max(axis=2).min(axis=1).max() < 0.06


@pytest.mark.parametrize(("turn", "read"), [(-90, (-90,)), (12.5, (12.5,)), (None, ())])
def test_a_box_may_say_how_its_label_is_turned(store, tmp_path, turn, read):
    assert write_box(store, tmp_path, turn)[0].turns == read


@pytest.mark.parametrize("turn", ["90", 400, True, float("nan")])
def test_a_turn_that_is_no_angle_is_refused(store, tmp_path, turn):
    with pytest.raises(ActuoError, match=r"line 1: .*degrees"):
        write_box(store, tmp_path, turn)


def write_box(store, folder, turn):
    box = {"label": "tea", "box": [0, 0, 1, 1], "turn": turn}
    example = {"image": str(store / "image_text/000000.jpg"), "prompt": "find the tea", "boxes": [box]}
    (folder / "boxes.jsonl").write_text(json.dumps(example))
    return ImageTextFile(folder / "boxes.jsonl")
