"""LeRobot's SO-101 driver, down to the bytes on its serial line. See lerobot_device.py."""

import json
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from robots import Scripted
from servers import serving

import actuo
from actuo.control import delta_pose_action, load_arm
from actuo.control.kinematics import Kinematics
from actuo.embodiment import Camera, Embodiment, Part

MOTORS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
NAMES = tuple(f"{motor}.pos" for motor in MOTORS)
COUNTS_PER_DEGREE, MIDDLE = (
    4095 / 360,
    2048,
)  # Each servo is calibrated from 1024 to 3072, and starts at 2148.
SLOW = "rate = 50\ncamera_timeout = 5\n"
CAMERA = '[lerobot.cameras.top]\ntype = "grey"\nwidth = 32\nheight = 24\nfps = 30\n'

# As inferred from a LeRobot dataset: names, and no units.
NATIVE = Embodiment(
    "so101",
    (Part("action", dimensions=NAMES),),
    (Part("observation.state", dimensions=NAMES),),
    (Camera("observation.images.top"),),
    fps=10,
    widths={"action": 6, "observation.state": 6},
)


def declared(key):
    return Part(key, "arm", 0, 5, unit="rad"), Part(key, "hand", 5, 1, kind="gripper", open=0, closed=1)


RADIANS = Embodiment("radians", declared("action"), declared("state"), fps=10, widths={"state": 6})
HAND = (Part("state", "hand", 0, 3, kind="position", unit="m"),)
CARTESIAN = Embodiment("cartesian", delta_pose_action(), HAND, fps=10, widths={"state": 3})


@pytest.fixture(scope="module")
def runs(run_peer, tmp_path_factory):
    """Each case's result, and under `seen` its policy's observations."""
    folder = tmp_path_factory.mktemp("robot")
    plain, native = f"{SLOW}[lerobot]\nDRIVER", [20, -10, 0, 5, 500, 25]
    cases = {
        "degrees": (NATIVE, native, plain + CAMERA, "--record", folder / "data"),
        "percent": (NATIVE, native, f"{plain}use_degrees = false\n{CAMERA}"),
        "radians": (RADIANS, [0.2, -0.1, 0, 0, 0, 0.25], plain),
        "cartesian": (CARTESIAN, [0, 0, 0.001, 0, 0, 0, 1], f'arm = "so101"\n{plain}'),
        "dry": (NATIVE, native, plain + CAMERA, "--dry-run", "--seconds", 0.3),
        "stale": (
            NATIVE,
            native,
            f"{plain}{CAMERA}frames = 60".replace("= 5\n", "= 0.5\n"),
            "--patience-s",
            1,
            "--seconds",
            99,
        ),
        "wrong unit": (RADIANS, [0] * 6, f"{plain}use_degrees = false"),
        "other names": (replace(NATIVE, action=(Part("action", size=6),)), native, plain + CAMERA),
        "uncalibrated": (NATIVE, native, '[lerobot]\ntype = "so101_follower"\nport = ""\nid = "none"'),
        "own unit": (RADIANS, [0] * 6, f'unit = "rad"\n{plain}'),
        "misspelt": (NATIVE, native, f"{plain}use_degree = true"),
    }
    policies, listed = {}, {}
    with ExitStack() as stack:
        for name, (embodiment, action, robot, *options) in cases.items():
            policies[name] = Scripted(lambda _, action=action: np.tile(action, (16, 1)), embodiment)
            address = stack.enter_context(serving(policies[name]))
            policies[name].seen.clear()
            listed[name] = {"robot": robot, "arguments": [address, "--seconds", "3", *map(str, options)]}
        (folder / "cases.json").write_text(json.dumps(listed))
        run_peer("lerobot_device.py", folder)
    results = json.loads((folder / "results.json").read_text())
    return {name: results[name] | {"seen": policies[name].seen} for name in cases} | {"folder": folder}


def test_a_policy_from_lerobots_data_acts_in_the_drivers_units_within_the_calibrated_range(runs):
    run = runs["degrees"]
    assert run["seen"][0]["observation.state"] == pytest.approx(
        [100 / COUNTS_PER_DEGREE] * 5 + [54.88], abs=0.01
    )
    assert run["seen"][0]["observation.images.top"].shape == (24, 32, 3)
    goals = np.array(run["goals"])
    assert goals[0] == pytest.approx([2148] * 6, abs=1)
    assert goals[-1, :4] == pytest.approx(MIDDLE + COUNTS_PER_DEGREE * np.array([20, -10, 0, 5]), abs=1)
    assert goals[-1, 5] == pytest.approx(1024 + 2048 / 4, abs=1)
    assert 3000 < goals[:, 4].max() <= 3072
    assert np.abs(np.diff(goals[:, :5], axis=0)).max() * 50 <= 2048 / 1.5
    assert run["events"]["joint_limit"] > 0 == run["limit_violations"]
    assert run["torque"] == [1] * 6
    recorded = actuo.open_dataset(runs["folder"] / "data").episodes[0].frame(5)
    assert recorded["action"] == pytest.approx([20, -10, 0, 5, 500, 25])


def test_shares_of_the_range_and_declared_radians_reach_the_same_servos(runs):
    assert runs["percent"]["goals"][-1][:2] == pytest.approx([MIDDLE + 204.8, MIDDLE - 102.4], abs=1)
    expected = [*(MIDDLE + COUNTS_PER_DEGREE * np.degrees([0.2, -0.1, 0, 0, 0])), 1024 + 0.75 * 2048]
    assert runs["radians"]["goals"][-1] == pytest.approx(expected, abs=1)


def test_with_its_model_the_arm_goes_home_and_follows_the_tool(runs):
    arm = load_arm("so101")
    end = np.radians((np.array(runs["cartesian"]["goals"][-1][:5]) - MIDDLE) / COUNTS_PER_DEGREE)
    rise = Kinematics(arm).pose(end).position - Kinematics(arm).pose(arm.home).position
    assert rise == pytest.approx([0, 0, 0.001 * runs["cartesian"]["actions"]], abs=0.003)


def test_a_dry_run_and_each_refusal_send_no_goal(runs):
    assert runs["dry"]["actions"] > 0
    for name, message in {
        "dry": "",
        "wrong unit": "arm is in rad, and the joints are in percent",
        "other names": "--embodiment",
        "uncalibrated": "lerobot-calibrate",
        "own unit": "Leave `unit` out",
        "misspelt": "use_degree",
    }.items():
        assert message in runs[name].get("error", "")
        assert runs[name]["goals"] == []


def test_a_stale_camera_ends_with_the_arm_at_rest(runs):
    assert "Nothing" in runs["stale"]["error"]
    assert runs["stale"]["goals"][-1] == runs["stale"]["goals"][-5]
