"""One model for several robots."""

import json

import numpy as np
import pytest
from synthetic import random_episodes, run, write_zarr

import actuo
from actuo import ActuoError
from actuo.data.describe import describe
from actuo.data.table import Table


def test_one_flow_model_answers_for_three_real_robots(real_data, tmp_path, capsys):
    paths = [real_data(name) for name in ("cr5_v21", "gr1_v20", "bridge_rlds")]
    few = [f"0:{index}" for index in range(3, 16)]  # Decoding them all would only take longer.
    options = ("--steps", 5, "--batch-size", 12, "--image-size", 32, "--exclude", *few)
    run("train", "flow", "--data", *paths, "--out", tmp_path / "run", *options)
    policy = actuo.load_policy(tmp_path / "run")
    assert len(policy.metadata["embodiments"]) == 3
    for dataset in map(actuo.open_dataset, paths):
        recorded = Table(dataset.episodes, describe(dataset)).actions
        chunk = policy.infer({"prompt": "go on"} | dataset.episodes[0].frame(3))["actions"]
        assert chunk.shape == (16, recorded.shape[1])
        assert ((recorded.min(axis=0) - 1e-6 <= chunk) & (chunk <= recorded.max(axis=0) + 1e-6)).all()
    capsys.readouterr()
    run("eval", tmp_path / "run", "--data", paths[2], "--json")
    assert "swapped_prompt" in json.loads(capsys.readouterr().out)["error"]


def test_robots_with_the_same_keys_are_told_apart_by_their_tag(tmp_path):
    """Their states look alike; one's action follows the state and the other's opposes it."""
    paths = []
    for name, gain in (("follower", 1), ("opposer", -1000)):
        episodes = random_episodes(count=300, frames=1, state=1)
        paths.append(
            write_zarr(tmp_path / f"{name}.zarr", [e | {"action": gain * e["state"]} for e in episodes])
        )
    options = ("--steps", 150, "--batch-size", 32, "--horizon", 1, "--weights", 2, 1)
    run("train", "regression", "--data", *paths, "--out", tmp_path / "run", *options)
    policy = actuo.load_policy(tmp_path / "run")
    with pytest.raises(ActuoError, match="Set its 'embodiment' to one of follower, opposer"):
        policy.infer({"state": [0.8]})
    with pytest.raises(ActuoError, match=r"robots. As follower, opposer: The observation has no 'state'"):
        policy.infer({})
    assert policy.infer({"state": [0.8], "embodiment": "follower"})["actions"].item() == pytest.approx(
        0.8, rel=0.1
    )
    opposer = actuo.load_policy(tmp_path / "run", embodiment="opposer")
    assert opposer.infer({"state": np.float32(0.8)})["actions"].item() == pytest.approx(-800, rel=0.1)


def test_datasets_of_one_robot_share_pooled_statistics(tmp_path):
    paths = [
        write_zarr(tmp_path / day / "arm.zarr", random_episodes(offset=offset))
        for day, offset in (("a", 0), ("b", 9))
    ]
    run("train", "flow", "--data", *paths, "--out", tmp_path / "run", "--steps", 1)
    [codec] = json.loads((tmp_path / "run" / "policy.json").read_text())["codecs"]
    assert codec["actions"]["mean"] == pytest.approx([5, 5], abs=0.1)


def test_a_misspelt_camera_never_gets_another_robots_actions(tmp_path):
    robots = {"one": ("top",), "two": ("top", "wrist")}
    paths = [
        write_zarr(tmp_path / f"{name}.zarr", random_episodes(cameras=keys)) for name, keys in robots.items()
    ]
    run("train", "flow", "--data", *paths, "--out", tmp_path / "run", "--steps", 1, "--image-size", 32)
    policy, frame = actuo.load_policy(tmp_path / "run"), actuo.open_dataset(paths[1]).episodes[0].frame(0)
    frame["wirst"] = frame.pop("wrist")
    with pytest.raises(ActuoError, match="Set its 'embodiment'"):
        policy.infer(frame)
    with pytest.raises(ActuoError, match="no 'wrist'"):
        policy.infer(frame | {"embodiment": "two"})
