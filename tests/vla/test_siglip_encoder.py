"""SigLIP's towers as the compact models' encoders."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from vla import toy

import actuo
from actuo.checkpoint import load_checkpoint
from actuo.hub import locate
from actuo.nn import siglip


@pytest.fixture
def small_siglip(tmp_path):
    """SigLIP's own tokeniser and layout, with few and random weights."""
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"text_config": layers, "vision_config": layers | {"image_size": 16, "patch_size": 4}}
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "siglip"}))
    tokeniser = locate("google/siglip-base-patch16-224", "model", ["tokenizer.json"]) / "tokenizer.json"
    (tmp_path / "tokenizer.json").write_bytes(tokeniser.read_bytes())
    torch.manual_seed(0)
    model = siglip.Siglip(siglip.read_siglip_config(tmp_path))
    save_file(toy.as_stored(model, siglip._keys(model.config)), tmp_path / "model.safetensors")
    return tmp_path, model


def test_the_towers_stay_as_pretrained_and_the_policy_holds_all_it_needs(train, small_siglip):
    folder, original = small_siglip
    run = train("flow", "--vision-weights", folder)
    for file in folder.iterdir():
        file.unlink()
    encoder = load_checkpoint(train("flow", "--from", run))[1].encoder
    torch.testing.assert_close(
        encoder.vision_tower.state_dict(), original.vision.state_dict(), atol=0, rtol=0
    )
    torch.testing.assert_close(
        encoder.text.text_tower.state_dict(), original.text.state_dict(), atol=0, rtol=0
    )
    policy = actuo.load_policy(run)
    changes = [{}, {"prompt": "Move it UP!"}, {"prompt": "move it down"}, toy.observation("right")]
    plain, respelt, *others = (policy.infer(toy.observation() | c, seed=0)["actions"] for c in changes)
    assert np.array_equal(plain, respelt)
    assert not any(np.array_equal(plain, other) for other in others)
