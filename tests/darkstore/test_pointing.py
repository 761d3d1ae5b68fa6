import numpy as np
import pytest
import torch
from synthetic import run

import actuo
from actuo.embodiment import Camera, Embodiment, Part
from actuo.nn.pointing import pointing_errors

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (40, 60, 230)}


def test_the_error_is_zero_where_the_expected_position_is_the_point():
    # Cell centres are at 1/8, 3/8... across, and at 1/4 and 3/4 down.
    shares = torch.tensor([[0, 0.75, 0.25, 0], [0, 0, 0, 0]]).clamp(min=1e-12).log()[None, None]
    assert pointing_errors(shares, torch.tensor([[[7 / 16, 0.25]]])).item() == pytest.approx(0, abs=1e-6)
    uniform = pointing_errors(torch.zeros(1, 1, 2, 4), torch.tensor([[[1.0, 1.0]]]))
    assert uniform.item() == pytest.approx(np.log(8))


def squares(random):
    """A wide picture of three squares with one of them named, and that one's box."""
    picture, boxes = np.full((24, 32, 3), 128, np.uint8), {}
    for cell, (name, colour) in zip(random.permutation(12), COLOURS.items(), strict=False):
        top, left = 8 * (cell // 4), 8 * (cell % 4)
        picture[top + 1 : top + 7, left + 1 : left + 7] = colour
        boxes[name] = np.float32([left / 32, top / 24, (left + 8) / 32, (top + 8) / 24])
    name = str(random.choice(list(COLOURS)))
    return {"image": picture, "prompt": f"touch the {name} one"}, boxes[name]


def test_with_boxes_a_tiny_policy_soon_finds_what_is_named(tmp_path):
    random, robot = (
        np.random.default_rng(0),
        Embodiment("finger", (Part("action", size=2),), cameras=(Camera("image", box="box"),)),
    )
    with actuo.Recorder(tmp_path / "data", 10, robot) as recorder:
        for _ in range(400):
            observation, box = squares(random)
            recorder.add(observation | {"box": box, "action": box[:2]})
        recorder.save_episode()
    options = ("--preset", "tiny", "--image-size", 32, "--horizon", 1, "--steps", 300)
    run("train", "regression", "--data", tmp_path / "data", "--out", tmp_path / "run", *options)
    observations, boxes = zip(*(squares(random) for _ in range(40)), strict=True)
    replies = actuo.load_policy(tmp_path / "run").infer_batch(observations, range(40))
    errors = [np.abs(reply["actions"][0] - box[:2]).max() for reply, box in zip(replies, boxes, strict=True)]
    assert np.mean(np.array(errors) < 0.125) >= 0.9
