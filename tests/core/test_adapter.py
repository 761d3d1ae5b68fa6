from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from actuo import ActuoError
from actuo.embodiment import Camera, Embodiment, Part, load_embodiment
from actuo.embodiment.adapter import Adapter


def arm(key, unit, rotation, open, closed):
    def parts(key):
        return (
            Part(key, "hand", dimensions=("x", "y", "z"), kind="position", unit=unit),
            Part(key, "wrist", start=3, kind="rotation", rotation=rotation),
            Part(key, "fingers", start=6, size=1, kind="gripper", open=open, closed=closed),
        )

    return Embodiment(f"{key} arm", parts("action"), parts(key), (Camera(f"{key} image", "top"),), fps=10)


POLICY = arm("state", "m", "euler_xyz", open=0, closed=1)
ROBOT = arm("pose", "mm", "axis_angle", open=80, closed=0)
TURN = Rotation.from_euler("xyz", [0.3, -0.8, 1.9])
IN_POLICY_TERMS = [0.1, 0.2, 0.3, *TURN.as_euler("xyz"), 0.25]
IN_ROBOT_TERMS = [100, 200, 300, *TURN.as_rotvec(), 60]


def test_units_rotation_forms_and_gripper_ranges_convert_both_ways():
    adapter = Adapter(POLICY, ROBOT)
    seen = adapter.observation({"pose": IN_ROBOT_TERMS, "pose image": "picture", "true object pose": 1})
    assert seen.keys() == {"state", "state image"}
    np.testing.assert_allclose(seen["state"], IN_POLICY_TERMS, atol=1e-6)
    np.testing.assert_allclose(adapter.actions(np.array([IN_POLICY_TERMS])), [IN_ROBOT_TERMS], atol=1e-4)


def test_dimensions_listed_in_another_order_are_matched_by_name():
    turned = replace(POLICY.action[0], dimensions=("z", "x", "y"))
    adapter = Adapter(POLICY, replace(POLICY, action=(turned, *POLICY.action[1:])))
    assert adapter.actions(np.array([IN_POLICY_TERMS]))[0, :3] == pytest.approx([0.3, 0.1, 0.2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unit": "px"}, "unit of hand is m on one side, and px"),
        ({"unit": None}, "not stated"),
        ({"unit": "deg"}, "unit of hand"),
        ({"mode": "delta"}, "mode of hand"),
        ({"name": "base"}, "gives the actions"),
    ],
)
def test_an_action_that_cannot_be_converted_is_refused_at_once(change, message):
    with pytest.raises(ActuoError, match=message):
        Adapter(POLICY, replace(ROBOT, action=(replace(ROBOT.action[0], **change), *ROBOT.action[1:])))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"fps": 30}, "10 Hz"), ({"cameras": ()}, "camera 'top'"), ({"state": ()}, "state hand")],
)
def test_a_robot_without_what_the_policy_needs_is_refused(change, message):
    with pytest.raises(ActuoError, match=message):
        Adapter(POLICY, replace(ROBOT, **change))


def test_the_blocks_pose_never_reaches_a_pixel_policy():
    pixels = replace(load_embodiment("pusht-pixels"), widths={"state": 5})
    adapter = Adapter(pixels, replace(load_embodiment("pusht-state"), cameras=pixels.cameras, view=None))
    assert adapter.observation({"state": [1, 2, 3, 4, 5], "img": 0})["state"].tolist() == [1, 2, 0, 0, 0]


def test_plain_values_are_matched_by_name_too():
    def joints(*names):
        return Embodiment("arm", (Part("action", dimensions=names),), (Part("state", dimensions=names),))

    adapter = Adapter(joints("pan", "lift"), joints("lift", "pan"))
    assert adapter.observation({"state": [1, 2]})["state"].tolist() == [2, 1]
    assert adapter.actions(np.array([[1, 2]])).tolist() == [[2, 1]]
