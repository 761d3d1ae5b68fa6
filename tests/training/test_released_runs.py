"""A run that a released version left half done must go on as it would have. Never regenerate `stored`."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import actuo
from actuo import ActuoError
from actuo.recipes import Choices, make_plan
from actuo.training.sources import open_sources
from actuo.training.trainer import Machine, train

STORED = Path(__file__).parent / "stored" / "v1"


@pytest.fixture
def resume(tmp_path):
    """Today's default preset, made as small as the stored run's was."""
    shutil.copytree(STORED / "run", tmp_path / "run")
    sources = open_sources([str(STORED / "arm.zarr")])
    plan = make_plan("flow", sources, Choices(steps=8, batch_size=4, image_size=32, horizon=4))
    network = replace(plan.model.network, width=12, depth=1)
    vision = replace(plan.model.vision, widths=(4,), keypoints=2)
    plan = replace(plan, model=replace(plan.model, network=network, vision=vision))

    def resume(**changes):
        train(replace(plan, **changes), sources, tmp_path / "run", Machine(4, "cpu", "float32"))

    return resume


def test_it_ends_with_the_weights_that_its_own_version_reached(resume, tmp_path):
    for _ in range(2):  # Its record still serves once today's version has saved.
        resume()
    weights = load_file(tmp_path / "run" / "model.safetensors")
    # The heatmaps' bias has no effect, so Adam moves it by rounding errors alone.
    del weights["encoder.cameras.0.heatmaps.bias"]
    expected = load_file(STORED / "finished.safetensors")
    torch.testing.assert_close(weights, {name: expected[name] for name in weights}, atol=1e-5, rtol=0)
    assert actuo.load_policy(tmp_path / "run").metadata["horizon"] == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"least_action": 8}, "least_action was 0, now 8"), ({"execute": 2}, "execute was 4, now 2")],
)
def test_other_options_are_refused_even_if_they_are_newer_than_the_run(resume, changes, message):
    with pytest.raises(ActuoError, match=message):
        resume(**changes)
