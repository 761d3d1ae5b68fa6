"""Adapters and frozen parts."""

import copy
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from synthetic import random_episodes, run, write_zarr
from torch import nn

import actuo
from actuo.nn import lora


@pytest.fixture
def tune(pi05, tmp_path):
    return lambda *options: (*pi05, "--steps", 2, "--batch-size", 4, "--out", tmp_path / "run", *options)


@pytest.fixture
def base(pi05):
    return load_file(pi05[-1] / "model.safetensors")


def test_adapters_start_as_the_layer_and_merge_into_what_they_compute():
    torch.manual_seed(0)
    plain, ids = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 5)), torch.arange(9)
    layers = copy.deepcopy(plain)
    adapted = nn.Sequential(lora.AdaptedEmbedding(layers[0], 2), lora.AdaptedLinear(layers[1], 2))
    assert torch.equal(adapted(ids), plain(ids))
    for layer in adapted:
        nn.init.normal_(layer.lora_up)
    state = adapted.state_dict()
    sources = lora.merged_names(state)
    plain.load_state_dict({name: lora.merge(*map(state.get, sources[name])) for name in sources})
    torch.testing.assert_close(plain(ids), adapted(ids))
    torch.testing.assert_close(plain[0].weight, adapted[0].weight)


@pytest.mark.parametrize(("precision", "stored"), [("float32", torch.float32), ("bf16", torch.bfloat16)])
def test_lora_leaves_the_base_and_publishes_an_ordinary_policy(tune, base, pi05, tmp_path, precision, stored):
    run(*tune("--lora", 2, "--precision", precision, "--learning-rate", 1e-5))
    state = load_file(tmp_path / "run" / "training" / "state.safetensors")
    policy, layer = load_file(tmp_path / "run" / "model.safetensors"), "backbone.language.blocks.0.up"
    frozen = state[f"model.{layer}.lora_base"]
    torch.testing.assert_close(frozen, base[f"{layer}.weight"].to(stored), atol=0, rtol=0)
    assert [name for name in state if name.endswith(f"{layer}.lora_base")] == [f"model.{layer}.lora_base"]
    assert policy.keys() == base.keys()
    change = policy[f"{layer}.weight"] - frozen.float()
    assert 1e-8 < change.abs().median() < 1e-4  # bf16 would have rounded it away.
    assert torch.linalg.matrix_rank(change, rtol=0.02) == 2
    frame = actuo.open_dataset(pi05[3]).episodes[0].frame(0)
    assert np.isfinite(actuo.load_policy(tmp_path / "run").infer(frame | {"prompt": "tidy"})["actions"]).all()


def test_adapters_are_never_merged_twice_or_onto_another_base(tune, tmp_path, refused):
    run(*tune("--lora", 2))
    weights = tmp_path / "run" / "model.safetensors"
    published = weights.read_bytes()
    shutil.copytree(tmp_path / "run", tmp_path / "other")
    for merged in ("run", "other"):
        assert "from was" in refused(*tune("--lora", 2, "--from", tmp_path / merged))
    weights.unlink()
    run(*tune("--lora", 2))
    assert weights.read_bytes() == published


def test_a_new_expert_trains_in_full_beside_adapters(tune, pi05, tmp_path):
    run(*tune("--lora", 2, "--from", pi05[-1] / "training" / "stage-1", "--method", "insulated"))
    state = load_file(tmp_path / "run" / "training" / "state.safetensors")
    assert "exp_avg.expert.transformer.blocks.0.up.weight" in state
    assert "exp_avg.backbone.language.blocks.0.up.lora_up" in state


@pytest.mark.parametrize("options", [(), ("--lora", 2)])
def test_frozen_parts_stay_exactly_as_they_were(tune, base, tmp_path, options):
    run(*tune("--freeze", "vision", "language.blocks.1", *options))
    policy = load_file(tmp_path / "run" / "model.safetensors")
    changed = [name for name in base if not torch.equal(policy[name], base[name])]
    assert "backbone.language.blocks.0.up.weight" in changed
    assert not [name for name in changed if ".vision." in name or ".language.blocks.1." in name]


def test_mistakes_get_one_message(tune, pi05, tmp_path, refused):
    assert "vision" in refused(*tune("--freeze", "visoin"))
    assert "nothing to train" in refused(*tune("--freeze", "backbone", "expert"))
    assert "from 1 to" in refused(*tune("--lora", -1))
    assert "at most 4" in refused(*tune("--accumulate", 5))
    data = write_zarr(tmp_path / "arm.zarr", random_episodes())
    assert "pretrained" in refused("train", "flow", "--data", data, "--out", tmp_path / "run", "--lora", 4)
    assert "weights random" in refused(
        "train", "flow", "--data", data, "--out", tmp_path / "run", "--freeze", "network.input"
    )
    from_scratch = (*pi05[:-2], "--out", tmp_path / "run")
    assert "pretrained" in refused(*from_scratch, "--lora", 4)
    assert "weights random" in refused(*from_scratch, "--freeze", "vision")
    assert "weights random" in refused(*from_scratch, "--method", "stages", "--freeze", "expert")
    assert not (tmp_path / "run").exists()
