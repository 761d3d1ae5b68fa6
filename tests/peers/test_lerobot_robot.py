"""LeRobot's drivers for one arm, two, and a mobile base, down to the bytes. See lerobot_device.py."""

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
# Each servo is calibrated from 1024 to 3072, and starts at 2148.
COUNTS_PER_DEGREE, MIDDLE = 4095 / 360, 2048
SLOW = "rate = 50\ncamera_timeout = 5\n"
CAMERA = '[lerobot.cameras.top]\ntype = "grey"\nwidth = 32\nheight = 24\nfps = 30\n'

DRIVER = SLOW + '[lerobot]\ncalibration_dir = "FOLDER"\n'
TWO_ARMS = (
    'type = "bi_so_follower"\nid = "two"\nleft_arm_config.port = "PORT"\nright_arm_config.port = "RIGHT"\n'
)
MOBILE = """type = "lekiwi"\nid = "mobile"\nport = "PORT"\ncameras = {}
[passthrough]
"x.vel" = {velocity = 0.1}
"y.vel" = {velocity = 0.1}
"theta.vel" = {velocity = 30}
"""


def inferred(names, *cameras):
    """As from a LeRobot dataset: names, and no units."""
    action, state = (Part(key, dimensions=tuple(names)) for key in ("action", "observation.state"))
    return Embodiment(
        "own", (action,), (state,), cameras, 10, widths={p.key: p.size for p in (action, state)}
    )


NATIVE = inferred(NAMES, Camera("observation.images.top"))
BOTH = inferred([f"{side}_{name}" for side in ("left", "right") for name in NAMES])
ROLLING = inferred([*(f"arm_{name}" for name in NAMES), "x.vel", "y.vel", "theta.vel"])


def declared(key):
    return Part(key, "arm", 0, 5, unit="rad"), Part(key, "hand", 5, 1, kind="gripper", open=0, closed=1)


RADIANS = Embodiment("radians", declared("action"), declared("state"), fps=10, widths={"state": 6})
HAND = (Part("state", "hand", 0, 3, kind="position", unit="m"),)
CARTESIAN = Embodiment("cartesian", delta_pose_action(), HAND, fps=10, widths={"state": 3})


@pytest.fixture(scope="module")
def runs(run_peer, tmp_path_factory):
    """Each case's result, and under `seen` its policy's observations."""
    folder = tmp_path_factory.mktemp("robot")
    plain, native = DRIVER + 'type = "so101_follower"\nport = "PORT"\nid = "one"\n', [20, -10, 0, 5, 500, 25]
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
        "two arms": (BOTH, [*native, -20, 10, 0, 0, 0, 75], DRIVER + TWO_ARMS),
        "mobile": (ROLLING, [*native, 5, 0, 0], DRIVER + MOBILE),
        "parked": (RADIANS, [0.2, 0, 0, 0, 0, 0], DRIVER + MOBILE),
        "no base limits": (ROLLING, [0] * 9, DRIVER + MOBILE.partition("[")[0]),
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


def test_each_of_two_arms_gets_its_own_joints_and_gripper(runs):
    run = runs["two arms"]
    for side, degrees, opening in (("goals", [20, -10], 0.25), ("right", [-20, 10], 0.75)):
        assert run[side][-1][:2] == pytest.approx(MIDDLE + COUNTS_PER_DEGREE * np.array(degrees), abs=1)
        assert run[side][-1][5] == pytest.approx(1024 + 2048 * opening, abs=1)
    assert run["seen"][-1]["observation.state"][[0, 5, 6, 11]] == pytest.approx([20, 25, -20, 75], abs=0.2)
    assert run["torque"] == [1] * 6


def test_a_base_keeps_to_its_speed_limit_and_brakes_to_rest(runs):
    run = runs["mobile"]
    speeds = np.array(run["speeds"])
    assert 0.08 < max(seen["observation.state"][6] for seen in run["seen"]) <= 0.1
    assert np.abs(np.diff(speeds, axis=0)).max() < np.abs(speeds).max() / 5
    assert not speeds[-2:].any()  # The last is the driver's own, on disconnecting.
    assert run["goals"][-1][0] == pytest.approx(MIDDLE + 20 * COUNTS_PER_DEGREE, abs=1)


def test_a_policy_for_the_arm_alone_leaves_the_base_still(runs):
    run = runs["parked"]
    assert run["goals"][-1][0] == pytest.approx(MIDDLE + np.degrees(0.2) * COUNTS_PER_DEGREE, abs=1)
    assert not np.any(run["speeds"])


def test_a_dry_run_and_each_refusal_send_no_goal(runs):
    assert runs["dry"]["actions"] > 0
    for name, message in {
        "dry": "",
        "wrong unit": "arm is in rad, and the joints are in percent",
        "other names": "--embodiment",
        "uncalibrated": "lerobot-calibrate",
        "no base limits": '[passthrough."x.vel"]',
        "own unit": "Leave `unit` out",
        "misspelt": "use_degree",
    }.items():
        assert message in runs[name].get("error", "")
        assert runs[name]["goals"] == []


def test_a_stale_camera_ends_with_the_arm_at_rest(runs):
    assert "Nothing" in runs["stale"]["error"]
    assert runs["stale"]["goals"][-1] == runs["stale"]["goals"][-5]
