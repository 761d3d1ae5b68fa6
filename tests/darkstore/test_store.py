import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from synthetic import ACTUO, run

from actuo.control.cameras import INSTALL_EGL
from actuo.envs import find_task
from actuo.envs.darkstore import expert
from actuo.envs.darkstore.env import LARGE, DarkStore
from actuo.envs.darkstore.packages import label_sheet
from actuo.envs.darkstore.scene import Request
from actuo.errors import ActuoError
from actuo.evaluation.closed_loop import evaluate_on_task

ARMS = ("panda", "ur5e", "so101")
OPEN = np.zeros(7, np.float32)


def play(env, act):
    """The last `info` of an episode that has been reset."""
    while True:
        *_, terminated, truncated, info = env.step(act())
        if terminated or truncated:
            return info


def serving(env, products, tote):
    """The expert, given another request than the scene's."""
    return lambda: expert.decide(env.now, Request(products, tote, ""))


@pytest.fixture
def store():
    with DarkStore(images=False) as env:
        env.reset(seed=3)
        yield env


def test_it_is_a_proper_environment_that_shows_only_what_a_robot_senses():
    with gymnasium.make(
        "actuo/DarkStore-v0", level="standard", split="unseen", arm="ur5e", task="order"
    ) as env:
        check_env(env.unwrapped, skip_render_check=True)
        observation, info = env.reset(seed=0)
    assert observation.keys() == {*find_task("darkstore").embodiment.observation_keys, "prompt"} - {LARGE}
    assert "labels" not in info


def test_the_state_is_the_same_wherever_the_products_are(store):
    before = store.step(OPEN)[0]["observation.state"]
    store.reset(seed=3)
    store.world.data.qpos[-7:-5] += 0.2
    np.testing.assert_array_equal(store.step(OPEN)[0]["observation.state"], before)


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize(("task", "latency_ms"), [("pick", 0), ("order-2", 200)])
def test_the_expert_succeeds_within_the_limits(arm, task, latency_ms):
    options = {"arm": arm, "split": "unseen", "task": task}
    result = evaluate_on_task(
        None, "darkstore", level="standard", options=options, episodes=2, videos=0, latency_ms=latency_ms
    )
    assert (result.summary["outcomes"], result.summary["limit_violations"]) == ({"success": 2}, 0)


def test_the_full_control_rate_gives_the_same_motion(store):
    with DarkStore(images=False, tick_hz=1000) as full:
        full.reset(seed=3)
        for _ in range(20):
            action = store.expert_action()
            for env in (store, full):
                env.step(action)
            np.testing.assert_allclose(full.now.hand[:3], store.now.hand[:3], atol=0.004)
        assert full.now.held is not None
        assert play(full, full.expert_action)["is_success"]


def test_the_expert_rights_a_tilted_hand(store):
    store.step(np.array([0, 0, 0, 0.15, -0.15, 0, 0]))
    assert play(store, store.expert_action)["is_success"]
    assert store.world.robot.tool_pose.rotation[2, 2] < -np.cos(0.02)


def test_a_grasp_holds_by_friction_alone(store):
    store.world.model.geom_friction[:] = 1e-4
    assert not play(store, store.expert_action)["is_success"]
    assert mujoco.mjtEq.mjEQ_WELD not in store.world.model.eq_type


def test_the_wrong_product_fails_and_may_be_the_other_prompts(store):
    request, other = store.scene.request, store.scene.other_request
    [third] = {0, 1, 2} - {*request.products, *other.products}
    for products, tote, expected in (
        (other.products, request.tote, ("wrong product", True)),
        ((third,), request.tote, ("wrong product", False)),
        (other.products, 1 - request.tote, ("wrong product", False)),
        (request.products, 1 - request.tote, ("wrong tote", False)),
    ):
        store.reset(seed=3)
        info = play(store, serving(store, products, tote))
        assert (info["is_success"], info["outcome"], info["other_success"]) == (False, *expected)


def test_failures_are_classed(store):
    assert play(store, lambda: OPEN)["outcome"] == "time-out"
    store.reset(seed=3)
    assert play(store, lambda: np.eye(7)[6])["outcome"] == "missed grasp"
    store.reset(seed=3)
    while store.now.products[:, 2].max() < 0.06:
        store.step(store.expert_action())
    assert play(store, lambda: OPEN)["outcome"] == "drop"


def test_a_product_held_over_the_tote_is_not_delivered(store):
    while store.now.tote_of(store.scene.request.products[0]) is None:
        store.step(store.expert_action())
    assert play(store, lambda: np.eye(7)[6])["outcome"] == "time-out"


def test_an_order_with_a_wrong_product_in_it_fails():
    with DarkStore(images=False, task="order-2") as env:
        env.reset(seed=0)
        wanted, tote = env.scene.request.products, env.scene.request.tote
        [stray] = {0, 1, 2} - set(wanted)
        assert play(env, serving(env, (wanted[0], stray, wanted[1]), tote))["outcome"] == "wrong product"


@pytest.mark.parametrize("arm", ARMS)
def test_the_large_image_shows_every_label_whole_and_48_pixels_across(arm):
    with DarkStore(level="standard", arm=arm, images=False) as env:
        for seed in range(12):
            env.reset(seed=seed)
            for place, product in enumerate(env.scene.products):
                corners = env.world.project(place, label_sheet(product)[[0, -1]].reshape(4, 3))
                assert 0 < corners.min() < corners.max() < 1
                assert 1024 * np.linalg.norm(corners[[1, 2]] - corners[0], axis=1).min() >= 48


def test_a_box_holds_the_pixels_that_its_product_covers(store):
    world, picture = store.world, store.closeup()[LARGE]
    for place in range(3):
        world.model.geom_group[world.model.geom_bodyid == world.model.body(f"product {place}").id] = 5
        before, picture = picture, store.closeup()[LARGE]
        rows, columns = np.nonzero((picture != before).any(axis=2))
        covered = np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / 1024
        slack = (covered - world.box(place)) * (1, 1, -1, -1)
        assert -0.004 < slack.min() <= slack.max() < 0.035


def test_environments_that_share_a_process_keep_their_own_pictures():
    with DarkStore() as first, DarkStore() as second:
        first.reset(seed=0)
        alone = first.closeup()[LARGE]
        second.reset(seed=1)
        assert (second.closeup()[LARGE] != alone).any()
        np.testing.assert_array_equal(first.closeup()[LARGE], alone)


def test_eval_echoes_the_options(tmp_path, capsys):
    options = {"level": "standard", "split": "catalogue", "arm": "so101", "task": "pick"}
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    run(
        "eval",
        "expert",
        "--env",
        "darkstore",
        *flags,
        "--episodes",
        1,
        "--json",
        "--report",
        tmp_path / "r.html",
    )
    assert json.loads(capsys.readouterr().out).items() >= options.items()


def test_mistakes_are_named(store, refused, tmp_path):
    collect = ("collect", "darkstore", "--episodes", 1, "--out", tmp_path / "data")
    assert "one of panda, ur5e, so101" in refused(*collect, "--arm", "ur5")
    assert "--level standard" in refused(*collect, "--task", "order-4")
    assert "needs --products" in refused(*collect, "--split", "own")
    assert "is for darkstore" in refused("collect", "detour", *collect[2:], "--arm", "panda")
    assert not (tmp_path / "data").exists()
    for action in (np.zeros(6), np.full(7, np.nan)):
        with pytest.raises(ActuoError, match="seven finite numbers"):
            store.step(action)


def test_without_opengl_the_message_gives_the_command_that_make_runs(tmp_path):
    variables = {**os.environ, "__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none"), "MUJOCO_GL": ""}
    command = [*ACTUO, "collect", "darkstore", "--episodes", "1", "--out", tmp_path / "data"]
    process = subprocess.run(command, env=variables, capture_output=True, text=True)
    [line] = process.stderr.splitlines()
    assert line.endswith(INSTALL_EGL)
    assert INSTALL_EGL.partition(" install ")[2] in (Path(__file__).parents[2] / "Makefile").read_text()


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_triton_loads_after_drawing():
    program = "from actuo.control.cameras import gl_context; gl_context(); import triton"
    subprocess.run([sys.executable, "-c", program], check=True)
