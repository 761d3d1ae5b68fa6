"""A run that a released version left half done must go on as it would have. Never regenerate `stored`."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import actuo
from actuo import ActuoError
from actuo.nn.vit import siglip_layers
from actuo.recipes import Choices, make_plan
from actuo.training.sources import open_sources
from actuo.training.trainer import Machine, train

STORED = Path(__file__).parent / "stored" / "v1"
RECORDED = STORED.with_name("v0.2.0")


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


def test_a_pi05_run_ends_with_the_weights_that_its_own_version_reached(tmp_path):
    out, sources = shutil.copytree(RECORDED / "run", tmp_path / "run"), open_sources([str(RECORDED / "data")])
    plan = make_plan(
        "pi05", sources, Choices(steps=8, batch_size=4, image_size=32, horizon=2, method="joint")
    )
    backbone = plan.model.backbone
    language = replace(backbone.language, width=8, depth=1, mlp=8, heads=2, key_heads=1, head_size=4)
    vision = replace(backbone.vision, transformer=siglip_layers(8, 1, 8, 2), stem=(8, 8, 8))
    backbone = replace(backbone, vision=vision, language=language)
    model = replace(plan.model, backbone=backbone, expert=replace(language, norm="adaptive"))
    train(replace(plan, model=model), sources, out, Machine(4, "cpu", "float32"))
    weights, expected = load_file(out / "model.safetensors"), load_file(RECORDED / "finished.safetensors")
    # Biases that no softmax feels are moved by rounding errors alone.
    names = [name for name in expected if not name.endswith(("heatmaps.bias", "qkv.bias"))]
    torch.testing.assert_close(
        *({n: each[n] for n in names} for each in (weights, expected)), atol=1e-4, rtol=0
    )


def test_a_recording_opens_and_can_be_added_to(tmp_path):
    path = shutil.copytree(RECORDED / "data", tmp_path / "data")
    keys = ("state", "action", "box", "top", "prompt", "subtask")
    frame = {key: actuo.open_dataset(path).episodes[1].frame(4)[key] for key in keys}
    with actuo.Recorder(path) as recorder:
        recorder.add(frame)
        assert recorder.save_episode() == 2
    dataset = actuo.open_dataset(path)
    assert (dataset.fps, [len(episode) for episode in dataset.episodes]) == (10, [6, 6, 1])
    for read in (dataset.episodes[1].frame(4), dataset.episodes[2].frame(0)):
        assert (read["action"].tolist(), read["prompt"], read["subtask"]) == ([0.5, 0.5], "go right", "lift")
        np.testing.assert_allclose(read["top"], 180, atol=3)
