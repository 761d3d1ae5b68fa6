"""A view's goal: the error from it is magnified, and demonstrations are moved onto it and mirrored."""

import json
from dataclasses import replace

import numpy as np
import pytest
from synthetic import random_episodes, run, write_zarr

from actuo import ActuoError
from actuo.checkpoint import load_checkpoint
from actuo.codec import geometry
from actuo.codec.view import mirrored, moved_to_goal
from actuo.embodiment import Camera, load_embodiment
from actuo.embodiment.files import embodiment_toml
from actuo.envs import find_task
from actuo.recipes import Choices, make_plan
from actuo.training.mixture import open_batches
from actuo.training.plan import fit_manifest
from actuo.training.sources import open_sources
from actuo.training.symmetry import as_learned

PUSHT = load_embodiment("pusht-state")
PUSH = np.array([180.0, 330, 250, 240, 0.6]), np.linspace([190, 325], [255, 300], 10)  # A state, and actions.


@pytest.fixture
def data(tmp_path):
    return write_zarr(tmp_path / "pusht.zarr", random_episodes(count=2, state=5))


def test_the_error_is_magnified_near_the_goal_and_levels_off_beyond():
    step = 12 / 2**0.5  # Along the block's own x, by the distance of `near`.
    poses = [[256, 256, np.pi / 4], [256 + step, 256 + step, np.pi / 4], [256, 256, np.pi / 4 - 0.015]]
    state = np.array([[0, 0, *pose] for pose in [*poses, [100, 400, np.pi / 4]]])
    features = geometry.state_features(PUSHT, state)
    assert features.shape[1] == geometry.state_width(PUSHT)
    expected = [[0, 0, 0], [np.tanh(1), 0, 0], [0, 0, -0.1], [np.tanh(-step / 12), 1, 0]]
    np.testing.assert_allclose(features[:, 6:], expected, atol=1e-3)


def play(state, actions):
    """The last state and reward."""
    env = find_task("pusht").make()
    env.reset(seed=0)
    scene = env.unwrapped
    scene.block.angle = state[4]  # First, since turning moves the block's origin.
    scene.agent.position, scene.block.position = state[:2].tolist(), state[2:4].tolist()
    steps = [env.step(action) for action in actions]
    return steps[-1][0]["state"], steps[-1][1]


def test_a_push_that_is_moved_in_hindsight_ends_on_the_goal_in_the_simulator():
    start, actions = PUSH
    end, reward = play(start, actions)
    start, actions = (
        moved_to_goal(PUSHT, PUSHT.state, start, end),
        moved_to_goal(PUSHT, PUSHT.action, actions, end),
    )
    moved_end, its_reward = play(start, actions)
    np.testing.assert_allclose(moved_end[2:], PUSHT.view.goal, atol=0.05)
    assert reward < 0.9 < 0.99 < its_reward


def test_every_episode_that_is_learned_ends_on_the_goal(data):
    [source] = open_sources([str(data)], ["pusht-state"])
    given, learned = source.training.state.copy(), as_learned(source.training, source.embodiment)
    np.testing.assert_allclose(learned.state[learned.ends - 1, 2:], [PUSHT.view.goal] * 4, atol=1e-3)
    np.testing.assert_array_equal(source.training.state, given)


def test_the_mirror_image_of_a_push_is_what_the_simulator_does():
    start, actions = PUSH
    end, reward = play(start, actions)
    image, its_reward = play(mirrored(PUSHT, PUSHT.state, start), mirrored(PUSHT, PUSHT.action, actions))
    assert np.abs(end - start)[2:].min() > 0.05  # The block has moved and turned.
    np.testing.assert_allclose(image, mirrored(PUSHT, PUSHT.state, end), atol=0.05)
    assert its_reward == pytest.approx(reward, abs=0.01)
    assert reward > 0.05


def test_an_epoch_holds_each_frame_and_its_mirror_image(data):
    sources = open_sources([str(data)], ["pusht-state"])
    plan = make_plan("flow", sources, Choices(batch_size=48))
    manifest = fit_manifest(plan, sources)
    batch = open_batches(plan, manifest, sources)[0].batch(0)
    centre, scale = manifest.codecs[0].actions.centre_and_scale("standard")
    first = batch.actions[:, 0].numpy() * scale + centre
    ordered, flipped = (rows[rows[:, 0].argsort()] for rows in (first, first * (-1, 1)))
    np.testing.assert_allclose(ordered, flipped, atol=1e-3)
    kept = manifest.codecs[0].actions  # Replies are clipped to this range.
    np.testing.assert_allclose(first.clip(kept.min, kept.max), first, atol=1e-3)
    assert kept.min[0] == pytest.approx(-kept.max[0], abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"goal": ()}, "x, y and a heading"), ({"near": (12.0, 0.0)}, "both above 0"), ({}, "not 'top'")],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(ActuoError, match=message):
        replace(PUSHT, view=replace(PUSHT.view, **changes), cameras=(Camera("top"),))


def test_a_run_older_than_the_goal_goes_on_without_it(data, tmp_path):
    old = replace(PUSHT, view=replace(PUSHT.view, goal=(), near=(), mirror=None, hindsight=False))
    (tmp_path / "old.toml").write_text(embodiment_toml(old))
    command = ("train", "flow", "--data", data, "--out", tmp_path / "run", "--steps", 2, "--embodiment")
    run(*command, tmp_path / "old.toml")
    path = tmp_path / "run" / "training" / "configuration.json"
    record = json.loads(path.read_text())
    for name in ("goal", "near", "mirror", "hindsight"):
        del record["data"][0]["embodiment"]["view"][name]
    path.write_text(json.dumps(record))
    (tmp_path / "run" / "model.safetensors").unlink()
    run(*command, "pusht-state")
    assert load_checkpoint(tmp_path / "run")[0].codecs[0].embodiment.view == old.view
