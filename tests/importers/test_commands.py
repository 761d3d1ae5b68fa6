"""An imported policy in eval, serve, run and train."""

import json

import numpy as np
import pytest
import torch
from peer_cases import CASES, ENVIRONMENT, STATE, noise, observation, our_actions
from servers import serving
from synthetic import run

import actuo
from actuo import ActuoError
from actuo.embodiment.declaring import require_declared
from actuo.importers import open_checkpoint

DECLARED = """
fps = 10
[[state]]
name = "pusher"
key = "observation.state"
size = 2
kind = "position"
unit = "px"
[[action]]
name = "target"
key = "action"
size = 2
kind = "position"
unit = "px"
mode = "absolute"
"""


def write_dataset(path, name):
    """With the case's keys, and actions from 10 to 11."""
    case = CASES[name]
    with actuo.Recorder(path, fps=10, lossless=True) as recorder:
        for episode in range(2):
            frames, actions = observation(case, 4, episode), np.abs(noise((4, case.action), episode)) % 1 + 10
            for step, action in enumerate(actions):
                frame = {key: values if key == "prompt" else values[step] for key, values in frames.items()}
                recorder.add(frame | {"action": action})
            recorder.save_episode()
    return path


def test_a_pusht_checkpoint_is_evaluated_on_pusht(recorded, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("actuo.envs.pusht._MAX_STEPS", 10)
    options = ["--episodes", 1, "--sampling-steps", 2, "--report", tmp_path / "report.html", "--json"]
    run("eval", recorded("pusht-v0.3"), "--env", "pusht", *options)
    assert json.loads(capsys.readouterr().out)["episodes"] == 1


def test_a_server_gives_the_same_actions(recorded):
    policy, case = actuo.load_policy(recorded("aloha")), CASES["aloha"]
    with serving(policy) as address, actuo.load_policy(address) as remote:
        np.testing.assert_allclose(our_actions(remote, case), our_actions(policy, case), atol=1e-5)
        assert remote.metadata["undeclared"] == []


def test_a_chunk_that_begins_in_the_past_continues_the_running_one(recorded):
    policy, sent = actuo.load_policy(recorded("two-cameras")), observation(CASES["two-cameras"], 2)
    running, free = (policy.infer(sent, seed=seed)["actions"] for seed in (1, 2))
    guided = policy.infer(sent | {"committed": running[:2], "planned": running[2:]}, seed=2)["actions"]
    assert np.array_equal(guided[:2], running[:2])
    assert np.abs(guided - running)[2].sum() < np.abs(free - running)[2].sum() / 2


def test_nothing_moves_until_the_meanings_are_declared(recorded, refused, tmp_path, capsys):
    folder, file = recorded("pusht-v0.3"), tmp_path / "pusht.toml"
    assert "rate, units, action mode" in refused("run", folder, "--robot", "pusht")
    file.write_text(DECLARED)
    options = ["--embodiment", file, "--sampling-steps", 2, "--seconds", 0.3, "--json"]
    run("run", folder, "--robot", "pusht", *options)
    assert json.loads(capsys.readouterr().out)


def test_a_file_declares_a_served_policy_and_changes_no_action(recorded, tmp_path):
    policy, file = actuo.load_policy(recorded("keypoints")), tmp_path / "arm.toml"
    with pytest.raises(ActuoError) as refusal:
        require_declared(policy)
    starter = str(refusal.value).partition("Start from:")[2].replace("fps = ?", "fps = 30")
    file.write_text(starter.replace("unit = ?", "unit = 'deg'\nkind = 'angle'").replace("?", "'delta'"))
    with serving(policy) as address, actuo.load_policy(address, embodiment=file) as remote:
        require_declared(remote)
        assert remote.embodiments["lerobot"].control_mode == "joint-delta"
        assert np.allclose(our_actions(remote, CASES["keypoints"]), our_actions(policy, CASES["keypoints"]))


def test_a_built_in_embodiment_describes_a_server_of_openpis_own(recorded):
    policy = actuo.load_policy(recorded("libero"))
    policy.metadata.pop("embodiments")
    policy.warm_up = lambda *_: None
    with serving(policy) as address:
        with actuo.load_policy(address) as remote, pytest.raises(ActuoError, match="keys, rate"):
            require_declared(remote)
        with actuo.load_policy(address, embodiment="libero") as remote:
            require_declared(remote)
            assert remote.embodiments["libero"].fps == 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DECLARED.replace('mode = "absolute"', ""), "give the action 'target' a `mode`"),
        (DECLARED.replace("size = 2", "size = 3"), "gives 2 numbers, not 3"),
        (DECLARED.replace(STATE, ENVIRONMENT), "also sees column 0 of 'observation.state'"),
        (DECLARED + "[[cameras]]\nkey = 'top'", "no camera 'top'"),
    ],
)
def test_a_file_must_describe_the_policy(recorded, tmp_path, text, message):
    (tmp_path / "robot.toml").write_text(text)
    with pytest.raises(ActuoError, match=message):
        actuo.load_policy(recorded("pusht-v0.3"), embodiment=tmp_path / "robot.toml")


@pytest.mark.parametrize(("recipe", "name"), [("diffusion", "resized"), ("pi05", "pi05-relative")])
def test_fine_tuning_keeps_the_weights_and_takes_the_new_range(recorded, tmp_path, recipe, name):
    data, out = write_dataset(tmp_path / "data", name), tmp_path / "run"
    options = ["--steps", 2, "--batch-size", 2, "--learning-rate", 1e-6]
    run("train", recipe, "--data", data, "--out", out, "--from", recorded(name), *options)
    (parent, before), (child, after) = open_checkpoint(recorded(name)), open_checkpoint(out)
    torch.testing.assert_close(after.state_dict(), before.state_dict(), atol=1e-4, rtol=0)
    assert child.shapes.frame == parent.shapes.frame.for_training()
    assert child.codecs[0].embodiment.conventions == parent.codecs[0].embodiment.conventions
    actions = our_actions(actuo.load_policy(out), CASES[name])
    assert 10 <= actions[..., 2].min() <= actions[..., 2].max() <= 11


def test_a_base_model_without_statistics_can_only_be_fine_tuned(copied, edit, tmp_path):
    folder, data = copied("pi05"), write_dataset(tmp_path / "data", "pi05")
    for path in folder.glob("policy_*.json"):
        edit(path, lambda entries: [step.pop("state_file", None) for step in entries["steps"]])
    with pytest.raises(ActuoError, match="fine-tune it first"):
        actuo.load_policy(folder)
    run(
        "train",
        "pi05",
        "--data",
        data,
        "--out",
        tmp_path / "run",
        "--from",
        folder,
        "--steps",
        1,
        "--batch-size",
        1,
    )
    assert actuo.load_policy(tmp_path / "run").metadata["horizon"] == 6
