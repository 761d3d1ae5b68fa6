"""`actuo train --high-level`, from the dark store's demonstrations to a served policy."""

import json
import shutil

import numpy as np
import pytest
from servers import serving
from synthetic import run

import actuo
from actuo.envs import find_task
from actuo.grounding import DONE_KEY, TARGET_KEY
from actuo.training.cuts import cut_source
from actuo.training.sources import open_sources

STEPS = ["put the {} in tote A", "put the {} in tote B", "pick up the {}"]
WRIST = "observation.images.wrist"


def test_a_cut_knows_no_name_and_rests_once_its_step_is_done(store):
    [source] = open_sources([str(store)])
    whole = source.training.episodes[0]
    subtasks, boxes = whole.columns["subtask"].tolist(), whole.vectors("box.scene")
    changes = [row for row in range(1, len(whole)) if subtasks[row] != subtasks[row - 1]]
    cuts = cut_source(source, STEPS, "box.scene", source.embodiment.cameras[1:]).training.episodes
    pick, put, next_pick, *_ = cuts
    assert {prompt for cut in cuts for prompt in cut.prompts} <= {s.format("target") for s in STEPS}
    assert pick.vectors(DONE_KEY)[:, 0].tolist() == [0] * changes[0] + [1] * 5
    assert np.array_equal(pick.vectors("action")[: changes[0]], whole.vectors("action")[: changes[0]])
    assert (pick.vectors("action")[changes[0] :] == [0, 0, 0, 0, 0, 0, 1]).all()
    assert (put.vectors("action")[-5:] == 0).all()
    for cut, first in ((pick, 0), (put, 0), (next_pick, changes[1])):
        assert np.allclose(cut.vectors(TARGET_KEY), (boxes[first, :2] + boxes[first, 2:]) / 2)
    assert np.array_equal(next_pick.frame(2)[WRIST], whole.frame(changes[1] + 2)[WRIST])
    assert all(cut.vectors(DONE_KEY)[-1] == 1 for cut in cuts)


def test_a_server_gives_what_the_policy_gives_from_what_a_cell_senses(two_levels):
    with find_task("darkstore", "standard").make() as env:
        sensed = env.reset(seed=0)[0] | env.unwrapped.closeup()
    policy = actuo.load_policy(two_levels)
    robot = policy.embodiments["darkstore-panda"]
    assert robot.observation_keys == ["observation.state", WRIST, "observation.images.large"]
    sensed["prompt"] = policy.metadata["wordings"][0].replace("NAME", "oat milk")
    reply = policy.infer(sensed, seed=1)
    assert reply["actions"].shape == (4, 7)
    assert "oat milk (1 of 1" in reply["subtask"]
    running = np.full((3, 7), 0.01, np.float32)
    continued = policy.infer(sensed | {"subtask": reply["subtask"], "committed": running, "planned": []})
    assert np.array_equal(continued["actions"][:3], running)
    with pytest.raises(actuo.ActuoError, match=r"\[steps, 7\]"):
        policy.infer(sensed | {"committed": np.zeros((1, 8))})
    with serving(policy) as address, actuo.load_policy(address) as remote:
        served = remote.infer(sensed, seed=1)
    assert served["subtask"] == reply["subtask"]
    assert np.allclose(served["actions"], reply["actions"], atol=1e-6)


def test_a_chunk_goes_without_the_close_up_only_if_the_low_level_ignores_it(two_levels, command, tmp_path):
    assert actuo.load_policy(two_levels).metadata["subtask_only"] == ["observation.images.large"]
    run(*command, "--closeup", "scene", "--action-cameras", "scene", "--out", tmp_path / "run")
    shared = actuo.load_policy(tmp_path / "run")
    assert (shared.metadata["subtask_only"], shared.metadata["shrink_to"]) == ([], None)
    assert [camera.key for camera in shared.embodiments["darkstore-panda"].cameras] == [
        "observation.images.scene"
    ]


def test_evaluation_remembers_the_task_and_runs_with_late_replies(two_levels, capsys, monkeypatch):
    monkeypatch.setattr("actuo.envs.darkstore.env.STEPS_PER_PRODUCT", 8)
    options = ("--episodes", 1, "--videos", 0, "--swap-prompts", False, "--latency-ms", 100, "--json")
    wording = actuo.load_policy(two_levels).metadata["wordings"][0]
    monkeypatch.setattr("actuo.envs.darkstore.scene._ORDER_PROMPTS", [wording.replace("the NAME", "{}")])
    run("eval", two_levels, "--env", "darkstore", *options)
    summary = json.loads(capsys.readouterr().out)
    assert (summary["level"], summary["task"], summary["episodes"]) == ("standard", "order-2", 1)


def test_a_repeated_command_keeps_both_levels_and_a_changed_one_spoils_neither(
    two_levels, command, tmp_path, refused
):
    out = shutil.copytree(two_levels, tmp_path / "run")

    def weights():
        return [(out / name / "model.safetensors").read_bytes() for name in (".", "high_level")]

    before = weights()
    run(*command, "--out", out)
    assert "other data or options" in refused(*command, "--out", out, "--high-level-steps", 1)
    assert "another configuration" in refused(*command, "--out", out, "--steps", 4)
    assert weights() == before
    shutil.rmtree(out / "high_level")
    with pytest.raises(actuo.ActuoError, match=r"high_level\.json is missing"):
        actuo.load_policy(out)
    assert "another configuration" in refused(*command, "--out", out, "--exclude", 0)
    run(*command, "--out", out)
    assert weights() == before


@pytest.mark.parametrize(
    "change", [{"region": [0]}, {"phrasebook": {"wordings": [], "separators": []}}, {"turns": 1}]
)
def test_a_damaged_high_level_is_refused(two_levels, tmp_path, change):
    path = shutil.copytree(two_levels, tmp_path / "run") / "high_level/high_level.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(actuo.ActuoError, match=next(iter(change))):
        actuo.load_policy(tmp_path / "run")


def test_a_high_level_that_links_outside_its_policy_is_not_read(two_levels, tmp_path):
    out = shutil.copytree(two_levels, tmp_path / "run", ignore=shutil.ignore_patterns("high_level"))
    (out / "high_level").symlink_to(two_levels / "high_level")
    with pytest.raises(actuo.ActuoError, match="leads outside"):
        actuo.load_policy(out)


def test_mistakes_are_refused_before_anything_is_written(command, store, two_levels, tmp_path, refused):
    out = ("--out", tmp_path / "run")
    assert "every thing has a box" in refused(*command, *out, "--data", store)
    assert "a camera 'top'" in refused(*command, *out, "--subtask-cameras", "top")
    assert "--from" in refused(*command, *out, "--from", two_levels)
    assert "not for pi05" in refused("train", "pi05", *command[2:], *out)
    assert "needs --high-level" in refused("train", "flow", "--data", store, *out, "--closeup", "large")
    assert not (tmp_path / "run").exists()
