import json
import os
import subprocess

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from servers import serving
from synthetic import ACTUO, random_episodes, run, write_zarr

import actuo
from actuo.embodiment import load_embodiment
from actuo.envs import episode_seed, find_task
from actuo.envs.pusht import PushT
from actuo.evaluation.closed_loop import evaluate_on_task
from actuo.interface import Policy
from actuo.parallel import simulators


def test_the_expert_always_arrives_and_takes_both_sides():
    summary = evaluate_on_task(None, "detour", episodes=200, videos=0).summary
    assert summary["success_rate"] == 1
    assert 80 <= summary["outcomes"]["left"] <= 120


@pytest.mark.parametrize("level", ["free", "told"])
def test_detour_is_a_proper_environment_in_which_the_straight_line_collides(level):
    env = find_task("detour", level).make()
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    outcomes = [env.step(np.array([0, 0.55]))[4]["outcome"] for _ in range(4)]
    assert outcomes[-1] == "collision"


def test_episodes_depend_on_seed_and_index_alone(told):
    policy = actuo.load_policy(told / "deaf")

    def paths(**options):
        rollouts = evaluate_on_task(policy, "detour", videos=0, **options).rollouts
        return np.array([rollout.path[:4] for rollout in rollouts])

    expected = paths(episodes=12, batch_size=1)
    assert len(np.unique(expected[:, 0], axis=0)) == 12
    for batch_size, episodes in ((4, 12), (5, 12), (32, 7)):
        np.testing.assert_allclose(
            paths(episodes=episodes, batch_size=batch_size), expected[:episodes], atol=1e-5
        )
    assert not np.isin(paths(episodes=12, seed=1)[:, 0], expected[:, 0]).any()
    demonstrated = [e.columns["observation.state"][0] for e in actuo.open_dataset(told / "data").episodes]
    assert not np.isin(expected[:, 0].astype(np.float32), demonstrated).any()


def test_swapped_prompts_show_whether_a_policy_listens(told):
    listens, deaf = (
        evaluate_on_task(
            actuo.load_policy(told / name), "detour", level="told", episodes=40, videos=0
        ).summary
        for name in ("listens", "deaf")
    )
    assert listens["success_rate"] >= 0.9
    assert listens["swapped_prompts"]["success_rate"] <= 0.05
    assert 0 < deaf["success_rate"] == deaf["swapped_prompts"]["success_rate"] < 0.8


def test_a_policy_for_another_robot_is_refused_before_it_moves(told, refused):
    assert "does not fit pusht" in refused("eval", told / "deaf", "--env", "pusht")
    assert "'prompt'" in refused("eval", told / "listens", "--env", "detour")
    assert "not detour, pusht, darkstore or a Gymnasium id" in refused(
        "eval", told / "deaf", "--env", "push-t"
    )
    assert "no scripted expert" in refused("eval", "expert", "--env", "pusht")
    for other in (("--level", "free"), ("--level", "told", "--seed", 1)):
        assert "another --level or --seed" in refused(
            "collect", "detour", "--episodes", 41, "--out", told / "data", *other
        )
    assert "either --env" in refused("eval", told / "deaf")


def test_late_replies_stop_the_robot_only_if_it_pauses_for_them(told):
    policy = actuo.load_policy(told / "deaf")
    results = {
        chunking: evaluate_on_task(
            policy, "detour", episodes=30, videos=0, latency_ms=250, chunking=chunking
        ).summary
        for chunking in ("realtime", "naive", "pause")
    }
    assert results["realtime"]["latency_steps"] == 3
    assert results["realtime"]["held_share"] == results["naive"]["held_share"] == 0
    assert results["pause"]["held_share"] > 0.2
    assert results["realtime"]["success_rate"] >= 0.9


def test_late_results_are_the_same_in_several_processes_and_over_a_socket(told):
    def paths(policy, **options):
        result = evaluate_on_task(policy, "detour", episodes=5, videos=0, latency_ms=200, **options)
        return np.concatenate([rollout.path for rollout in result.rollouts])

    policy = actuo.load_policy(told / "deaf")
    expected = paths(policy, batch_size=3)
    np.testing.assert_array_equal(paths(policy, batch_size=3, processes=2), expected)
    with serving(policy) as address, actuo.load_policy(address) as remote:
        np.testing.assert_allclose(paths(remote, batch_size=1), expected, atol=1e-4)
        np.testing.assert_array_equal(paths(remote, batch_size=3), expected)


def test_the_experts_plans_come_late_too():
    def summary(**options):
        return evaluate_on_task(None, "detour", episodes=5, videos=0, latency_ms=200, **options).summary

    assert (summary()["success_rate"], summary()["held_share"]) == (1, 0)
    assert summary(chunking="pause")["held_share"] == pytest.approx(2 / 3, abs=0.02)


def test_a_subtask_is_named_once_a_period_and_held_between():
    class Announcer(Policy):
        metadata = {"history": 1, "horizon": 4, "execute": 2, "subtasks": True}  # noqa: RUF012
        embodiments = {"detour": load_embodiment("detour")}  # noqa: RUF012
        named = 0

        def infer(self, observation, **_):
            self.named += "subtask" not in observation
            return {"actions": np.tile([0.0, -0.5], (4, 1)), "subtask": f"number {self.named}"}

    options = {"episodes": 1, "videos": 0, "latency_ms": 100, "subtask_period_s": 3}
    [rollout] = evaluate_on_task(Announcer(), "detour", **options).rollouts
    assert rollout.subtasks == [(0, "number 1"), (29, "number 2"), (59, "number 3")]
    assert rollout.held == 0


@pytest.mark.parametrize(
    "options",
    [("--latency-ms", -1), ("--latency-ms", "nan"), ("--subtask-period-s", 0), ("--processes", 0)],
)
def test_impossible_timing_is_refused(refused, options):
    assert options[0] in refused("eval", "expert", "--env", "detour", *options)


def test_pusht_is_gym_pusht_under_the_demonstrations_keys():
    ours, theirs = find_task("pusht").make(), gymnasium.make("gym_pusht/PushT-v0", obs_type="state")
    seed = episode_seed(0, 3)
    seen, state = ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0]
    rewards, truncated = [], False
    while not truncated:
        np.testing.assert_allclose(seen["state"], state, atol=1e-4)
        action = (256 + (256 - 0.8 * len(rewards)) * np.exp(0.2j * len(rewards))[None].view(float)).astype(
            np.float32
        )
        seen, _, _, truncated, info = ours.step(action)
        state, reward, *_ = theirs.step(action)
        rewards.append(reward)
    assert len(rewards) == 300
    assert info["score"] == max(rewards) > rewards[-1]


def test_pushts_pictures_are_gym_pushts_to_the_last_pixel():
    sizes = {"visualization_width": 288, "visualization_height": 288}
    ours, theirs = PushT(images=True), gymnasium.make("gym_pusht/PushT-v0", obs_type="pixels", **sizes)
    for seed in range(3):
        np.testing.assert_array_equal(
            ours.reset(seed=seed)[0]["img"], theirs.reset(seed=seed)[0], strict=True
        )
        for action in np.random.default_rng(seed).uniform(0, 512, (5, 2)).astype(np.float32):
            np.testing.assert_array_equal(ours.step(action)[0]["img"], theirs.step(action)[0])
            np.testing.assert_array_equal(ours.render(), theirs.render())


def on_pusht(data, folder, embodiment):
    """The command that evaluates a barely trained policy."""
    options = ("--embodiment", embodiment, "--steps", 2, "--batch-size", 4, "--exclude", *range(4, 206))
    run("train", "diffusion", "--data", data, "--out", folder, *options)
    return "eval", folder, "--env", "pusht", "--episodes", "1", "--videos", "0", "--execute", "16", "--json"


def test_pusht_trains_and_evaluates_with_json_alone_on_standard_output(real_data, tmp_path):
    command = on_pusht(real_data("pusht.zarr"), tmp_path, "pusht-state")
    summary = json.loads(subprocess.check_output([*ACTUO, *command]))
    assert (summary["episodes"], summary["success_rate"], summary["success_interval"][0]) == (1, 0, 0)
    assert 0 <= summary["score"] < 1


def test_pusht_does_so_from_pixels_too(real_data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("actuo.envs.pusht._MAX_STEPS", 20)
    run(*on_pusht(real_data("pusht.zarr"), tmp_path, "pusht-pixels"))
    summary = json.loads(capsys.readouterr().out)
    assert (summary["episodes"], summary["success_rate"]) == (1, 0)
    assert 0 <= summary["score"] < 1


def test_any_gymnasium_id_scores_by_its_return(tmp_path, refused):
    data = write_zarr(
        tmp_path / "arm.zarr", [e | {"action": 0 * e["action"]} for e in random_episodes(action=1)]
    )
    run("train", "regression", "--data", data, "--out", tmp_path / "run", "--steps", 1)
    summary = evaluate_on_task(
        actuo.load_policy(tmp_path / "run"), "Pendulum-v1", episodes=1, videos=0
    ).summary
    env = gymnasium.make("Pendulum-v1")
    env.reset(seed=episode_seed(0, 0))
    assert summary["score"] == pytest.approx(sum(env.step(np.zeros(1, np.float32))[1] for _ in range(200)))
    assert "takes Discrete(2)" in refused("eval", tmp_path / "run", "--env", "CartPole-v1")


def test_a_simulator_that_dies_is_named_with_what_to_lower():
    with pytest.raises(actuo.ActuoError, match="Lower --size"), simulators(1, int, "--size") as submit:
        submit(os._exit).result()
