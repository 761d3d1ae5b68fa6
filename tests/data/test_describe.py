from pathlib import Path

import numpy as np
import pytest

from actuo.data.dataset import Dataset, Episode
from actuo.data.describe import describe
from actuo.data.formats import open_dataset
from actuo.data.frames import ArrayFrames
from actuo.data.table import Table
from actuo.embodiment import Camera, Embodiment, Part, load_embodiment
from actuo.errors import ActuoError


def dataset_of(keys, camera=True, **facts):
    columns = {key: np.full((4, 3), number, dtype=float) for number, key in enumerate(keys.split())}
    cameras = {'caméra "1"': ArrayFrames(np.zeros((4, 8, 8, 3), np.uint8), 0, "here")} if camera else {}
    return Dataset(Path("set"), "test", [Episode(0, 4, lambda: columns, cameras)], **facts)


def keys_of(parts):
    return " ".join(part.key for part in parts)


def settled(dataset, message, tmp_path):
    """The embodiment that the lines in `message` give, once saved as they stand."""
    (tmp_path / "robot.toml").write_text(message.partition("\n\n")[2], encoding="utf-8")
    embodiment = describe(dataset, load_embodiment(tmp_path / "robot.toml"))
    assert len(Table(dataset.episodes, embodiment)) == dataset.frames
    return embodiment


@pytest.mark.parametrize(
    ("action", "state", "ignored"),
    [
        ("action", "observation.state", "action.joints observation.state.joints next.reward action_is_pad"),
        ("actions", "state", "timestamp index"),
        (
            "actions",
            "obs/eef_pos obs/gripper_qpos",
            "actions_abs obs/joint_pos_cos obs/eef_vel_lin robot_states",
        ),
        ("actions", "obs/ee_pos obs/gripper_states obs/joint_states", "states robot_states dones rewards"),
        ("action base_action", "observations/qpos", "observations/qvel observations/effort"),
        ("action", "robot_eef_pose robot_joint", "robot_joint_vel stage robot0_demo_start_pose"),
        ("action", "observation.state.arm observation.state.gripper", "observation.environment_state"),
        (
            "action",
            "observation/joint_pos",
            "observation/object_pose observation/last_action observation/goal_pose",
        ),
        ("action/gripper action/rotation_delta action/world_vector", "", "action/terminate_episode"),
        ("action.left.joints action.right.eef_pose", "states.left.joints states.right.joints", ""),
        ("action.eef_pos action.eef_quat action.gripper", "observation.state", ""),
        ("action.thumb action.index", "observation.state.index observation.state.velocity", "task_index"),
        ("actions", "obs/robot0_eef_pos", "obs/robot0_eye_in_hand_segmentation"),
        ("action.arm_position action.base_velocity", "observation.state", ""),
        ("action.joint_1 action.joint_2", "observation.state", "annotation.human.action.task_description"),
    ],
)
def test_plain_keys_are_inferred(action, state, ignored):
    embodiment = describe(dataset_of(f"{ignored} {action} {state}"))
    assert (keys_of(embodiment.action), keys_of(embodiment.state)) == (action, state)


@pytest.mark.parametrize(
    ("keys", "cause", "action", "other"),
    [
        (
            "action.joints action.eef_pose action.gripper",
            "more than one form",
            "action.joints action.gripper",
            1,
        ),
        ("action.joint_position action.joint_velocity", "more than one form", "action.joint_position", 1),
        ("action.eef_quat action.eef_euler", "more than one form", "action.eef_quat", 1),
        ("action/actions action/rel_actions_world", "more than one form", "action/actions", 1),
        ("index moteurs_é cmd observation.state", "no key named as an action", "moteurs_é", 2),
    ],
)
def test_an_ambiguous_action_gets_the_lines_that_settle_it(tmp_path, keys, cause, action, other):
    dataset = dataset_of(keys)
    with pytest.raises(ActuoError, match=cause) as caught:
        describe(dataset)
    assert f'# or key = "{keys.split()[other]}" with size = 3' in str(caught.value)
    embodiment = settled(dataset, str(caught.value), tmp_path)
    assert keys_of(embodiment.action) == action
    assert [camera.key for camera in embodiment.cameras] == ['caméra "1"']


def test_a_simulators_state_is_used_only_when_asked_for(real_data, tmp_path):
    dataset = open_dataset(real_data("robosuite_lift"))
    with pytest.raises(
        ActuoError, match="no camera, and no key that is plainly the robot's own state"
    ) as caught:
        describe(dataset)
    assert settled(dataset, str(caught.value), tmp_path).widths == {"states": 32, "actions": 7}


def test_damaged_joints_stop_inference(real_data, tmp_path):
    dataset = open_dataset(real_data("droid_v30"))
    with pytest.raises(ActuoError, match=r"'action\.joint_position' has one number a frame") as caught:
        describe(dataset)
    assert settled(dataset, str(caught.value), tmp_path).widths == {
        "observation.state.cartesian_position": 6,
        "observation.state.gripper_position": 1,
        "action.gripper_position": 1,
    }
    assert len(settled(dataset, str(caught.value).replace("\n# ", "\n"), tmp_path).widths) == 5


def test_a_policy_that_would_see_only_the_robot_is_reported(tmp_path, caplog):
    dataset = dataset_of("actions obs/eef_pos obs/object states", False, privileged=("states", "obs/object"))
    assert keys_of(describe(dataset).state) == "obs/eef_pos"
    assert keys_of(settled(dataset, caplog.messages[0], tmp_path).state) == "obs/eef_pos obs/object"


def test_nothing_to_learn_from():
    with pytest.raises(ActuoError, match=r"no other key could be one\. Its keys: observation\.state"):
        describe(dataset_of("observation.state"))


@pytest.mark.parametrize(("names", "used"), [("abc", True), ("ab", False), ("aab", False)])
def test_declared_names_are_used_where_they_fit(names, used):
    embodiment = describe(dataset_of("action", dimension_names={"action": tuple(names)}))
    assert embodiment.action_names == (list(names) if used else ["action_0", "action_1", "action_2"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": (Part("actoin", size=3),)}, "nearest name is 'action'"),
        ({"action": (Part("action", start=2, size=2),)}, "needs 4 columns"),
        ({"cameras": (Camera("wrist"),)}, "no frames for camera 'wrist'.*optional = true"),
        ({"fps": 30.0}, "Set `fps = 10`"),
    ],
)
def test_a_declared_embodiment_is_checked(changes, message):
    entries = {"action": (Part("action", size=3),), "state": (Part("state", size=3),)} | changes
    with pytest.raises(ActuoError, match=message):
        describe(dataset_of("action state", fps=10.0), Embodiment("arm", **entries))
