"""Statistics, and the meaning of actions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from synthetic import fit_codec

import actuo
from actuo import rotations
from actuo.batch import Shapes
from actuo.codec import Codec, geometry
from actuo.codec.statistics import STANDARD_BOUND
from actuo.data.dataset import Episode
from actuo.data.describe import describe
from actuo.data.table import Table
from actuo.embodiment import Embodiment, Part, load_embodiment
from actuo.training.samples import Samples

SCALINGS = ("standard", "range", "quantile")


def robot(relative=False, **part):
    action = Part("action", relative_to="state" if relative else None, **part)
    return Embodiment("test", (action,), (Part("state", **part),))


def episode(actions, state=None):
    actions = np.asarray(actions, dtype=np.float32).reshape(len(actions), -1)
    return {"action": actions, "state": actions if state is None else np.reshape(state, actions.shape)}


def round_trip(codec, chunk, state):
    encoded = codec.encode_actions(chunk[None], state[None]).numpy()
    return encoded[0], codec.decode_actions(encoded, state[None])[0]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_constant_and_a_rare_close_round_trip(scaling):
    actions = np.stack([np.full(1000, 0.7), np.arange(1000) >= 995], axis=1).astype(np.float32)
    codec = fit_codec(robot(size=2), [episode(actions)], scaling)
    encoded, decoded = round_trip(codec, actions[993:997], actions[993])
    assert np.abs(encoded).max() <= STANDARD_BOUND + 1e-4
    np.testing.assert_allclose(decoded, actions[993:997], atol=1e-6)
    wobbly = codec.encode(codec.read({"state": [0.701, 0.0]})).state
    assert abs(wobbly[0, 0, 0]) < 0.002
    # Whatever the model says, a dimension that never moved in the data does not move.
    assert codec.decode_actions(np.full((1, 3, 16), 5.0), actions[:1])[0, :, 0] == pytest.approx(0.7)


def test_quantiles_are_pooled_over_frames_not_averaged_over_episodes():
    ramp = np.linspace(0, 1, 100)
    codec = fit_codec(robot(size=1), [episode(ramp)] * 9 + [episode(ramp + 10)])
    assert codec.actions.q99[0] == pytest.approx(10.9, abs=0.01)
    assert codec.state.mean[0] == pytest.approx(1.5)


def test_statistics_are_fitted_after_actions_are_made_relative():
    state = np.linspace(100, 200, 101)
    codec = fit_codec(robot(relative=True, size=1), [episode(state + 1, state)], horizon=3)
    assert (codec.actions.min[0], codec.actions.max[0]) == pytest.approx((1, 3))


def test_statistics_of_relative_rotations_are_scipys_over_every_chunk():
    """There are enough chunks for several blocks, which end within episodes."""
    angles = np.random.default_rng(0).uniform(-3, 3, (3, 2, 500, 3)).astype(np.float32)
    embodiment = robot(relative=True, kind="rotation", rotation="euler_xyz")
    codec = fit_codec(embodiment, [episode(*pair) for pair in angles], horizon=80)
    turns = []
    for actions, state in ((Rotation.from_euler("xyz", each) for each in pair) for pair in angles):
        turns += [(actions[ahead:] * state[: 500 - ahead].inv()).as_rotvec() for ahead in range(80)]
    turns = np.concatenate(turns)
    expected = [turns.mean(axis=0), turns.std(axis=0), *np.quantile(turns, [0, 1, 0.01, 0.99], axis=0)]
    np.testing.assert_allclose(list(vars(codec.actions).values()), expected, atol=1e-9)


def test_fitting_decodes_no_frame(real_data, monkeypatch):
    dataset = actuo.open_dataset(real_data("cr5_v21"))
    embodiment = describe(dataset)
    monkeypatch.setattr(type(dataset.episodes[0].cameras[dataset.cameras[0]]), "read", None)
    codec = Codec.fit(Table(dataset.episodes, embodiment), embodiment, Shapes(6, 7, 1, 1, 16, 96), "standard")
    actions = np.concatenate([e.columns["action"] for e in dataset.episodes])
    np.testing.assert_allclose(codec.actions.std, actions.std(axis=0), rtol=1e-3)


def test_a_relative_chunk_is_anchored_to_the_state_that_made_it():
    targets = geometry.actions_from_features(
        robot(relative=True, size=1), np.array([[[0.1], [0.2], [0.3]]]), np.array([[1.0]]), np.zeros(1)
    )
    assert targets.ravel() == pytest.approx([1.1, 1.2, 1.3])


@pytest.mark.parametrize(("unit", "factor"), [("rad", 1), ("deg", 180 / np.pi)])
def test_yaw_across_the_seam_is_a_small_turn(unit, factor):
    embodiment = robot(relative=True, size=1, kind="angle", unit=unit)
    state = np.array([[3.13 * factor]])
    features = geometry.action_features(embodiment, np.array([[[-3.13 * factor]]]), state)
    assert features.item() == pytest.approx(0.0232, abs=1e-4)
    assert geometry.actions_from_features(embodiment, features, state, np.zeros(1)).item() == pytest.approx(
        3.1532 * factor, rel=1e-4
    )
    either_side = geometry.state_features(embodiment, np.array([[np.pi], [-np.pi]]) * factor)
    np.testing.assert_allclose(either_side[0], either_side[1], atol=1e-12)


def test_a_quaternion_and_its_negative_are_one_rotation():
    embodiment = robot(relative=True, kind="rotation", rotation="quat_xyzw")
    q = Rotation.random(5, rng=0).as_quat()
    assert np.abs(geometry.action_features(embodiment, -q[:, None], q)).max() < 1e-9
    np.testing.assert_allclose(
        geometry.state_features(embodiment, q), geometry.state_features(embodiment, -q)
    )


def test_rotations_are_composed_never_subtracted():
    state, target = Rotation.random(20, rng=1), Rotation.random(20, rng=2)
    embodiment = robot(relative=True, kind="rotation", rotation="euler_xyz")
    features = geometry.action_features(embodiment, target.as_euler("xyz")[:, None], state.as_euler("xyz"))
    np.testing.assert_allclose(features[:, 0], (target * state.inv()).as_rotvec(), atol=1e-9)


@pytest.mark.parametrize("form", rotations.WIDTHS)
@pytest.mark.parametrize("relative", [False, True])
def test_a_gripper_rolling_through_straight_down_decodes_without_a_jump(form, relative):
    turns = Rotation.from_euler("xyz", [[np.pi + roll, 0.1, 0.2] for roll in np.linspace(-0.3, 0.3, 12)])
    values = rotations.from_matrix(turns.as_matrix(), form).astype(np.float32)
    codec = fit_codec(robot(relative, kind="rotation", rotation=form), [episode(values)], horizon=12)
    _, decoded = round_trip(codec, values, values[0])
    np.testing.assert_allclose(rotations.to_matrix(decoded, form), turns.as_matrix(), atol=1e-4)
    assert np.abs(np.diff(decoded, axis=0)).max() < 0.1


def test_a_chunk_stops_at_its_episodes_end_and_history_at_its_start():
    episodes = [Episode(i, 3, lambda: episode([0, 1, 2]), {}) for i in range(2)]
    table = Table(episodes, replace(robot(size=1), widths={"state": 1, "action": 1}))
    future, real = table.future(np.array([1, 3]), 3)
    assert (future.tolist(), real.tolist()) == ([[1, 2, 2], [3, 4, 5]], [[True, True, False], [True] * 3])
    assert table.past(np.array([3, 4]), 2).tolist() == [[3, 3], [3, 4]]


@pytest.mark.parametrize("relative", [True, False])
def test_from_the_blocks_view_a_push_looks_the_same_wherever_the_block_lies(relative):
    pusht = load_embodiment("pusht-state")
    pusht = pusht if relative else replace(pusht, action=(replace(pusht.action[0], relative_to=None),))
    # The pusher is 10 ahead of the block and aims 5 to the left of that, with the block at two poses.
    state = np.array([[110, 100, 100, 100, 0], [256, 266, 256, 256, np.pi / 2]])
    actions = np.array([[[110.0, 105]], [[251, 266]]])
    seen = geometry.state_features(pusht, state)[:, :6]
    np.testing.assert_allclose(seen, [[10, 0, -156, -156, 1, 0], [10, 0, 0, 0, 0, 1]], atol=1e-9)
    features = geometry.action_features(pusht, actions, state)
    np.testing.assert_allclose(features, [[[0 if relative else 10, 5]]] * 2, atol=1e-9)
    np.testing.assert_allclose(geometry.actions_from_features(pusht, features, state, np.zeros(2)), actions)


def test_slow_motion_over_a_wide_range_is_not_lost_to_scaling():
    position = 1000 * np.sin(np.arange(7000) / 1000)  # A step moves at most a thousandth of the range.
    codec = fit_codec(robot(size=1), [episode(position)], history=2)
    forwards, backwards = (codec.encode(codec.read({"state": [[x], [0]]})).state[0, :, 0] for x in (-1, 1))
    assert forwards[1] == backwards[1]
    assert backwards[0] - forwards[0] > 2


def test_at_rest_a_target_stays_and_a_velocity_is_zero():
    parts = (Part("action", "lift", size=1), Part("action", "base", start=1, size=1, mode="velocity"))
    actions = np.array([[1, -1], [2, 5], [3, 4]], dtype=np.float32)
    codec = fit_codec(replace(robot(size=2), action=parts), [episode(actions)])
    rest = codec.rest_after(codec.encode_actions(actions[None], actions[:1])[:, -1])
    assert codec.decode_actions(rest[None].numpy(), actions[:1]).ravel() == pytest.approx([3, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("part", "values"),
    [
        ({"size": 1, "kind": "angle", "unit": "deg"}, np.linspace(170, 300, 20)),
        ({"kind": "rotation", "rotation": "axis_angle"}, np.linspace([3.0, 0, 0], [3.4, 0.1, 0], 20)),
        ({"kind": "rotation", "rotation": "euler_xyz"}, np.linspace([3.0, 0, 0], [3.4, 0.1, 0], 20)),
        (
            {"kind": "rotation", "rotation": "quat_wxyz"},
            [[-np.cos(a), np.sin(a), 0, 0] for a in np.arange(20) / 30],
        ),
    ],
)
def test_absolute_angles_come_back_as_the_data_writes_them(part, values):
    codec, actions = fit_codec(robot(**part), [episode(values)]), episode(values)["action"]
    for start in range(18):
        chunk = actions[start : start + 3]
        np.testing.assert_allclose(round_trip(codec, chunk, chunk[0])[1], chunk, atol=1e-3)


def test_training_slows_a_quarter_of_the_samples_and_leaves_the_newest_frame():
    position = np.sin(np.arange(2000) / 10)
    codec = fit_codec(robot(size=1), [episode(position)], history=2)
    table, rows = (
        Table([Episode(0, 2000, lambda: episode(position), {})], codec.embodiment),
        np.arange(1, 2000),
    )
    drawn = Samples(table, codec).batch(rows, np.random.default_rng(0)).observation.state[..., 0]
    exact = torch.cat(
        [codec.encode(codec.read({"state": position[r - 1 : r + 1]})).state[..., 0] for r in rows]
    )
    assert torch.equal(drawn[:, 1], exact[:, 1])
    speed = drawn[:, 0] / exact[:, 0]
    assert 0 <= speed.min() < 0.01
    assert speed.max() == 1
    assert (speed < 1).float().mean().item() == pytest.approx(0.25, abs=0.03)
