"""Whole runs on the wall clock. They wait for events, and assert nothing about how long those take."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import active_children
from pathlib import Path

import numpy as np
import pytest
from robots import PanTilt, Scripted, sweep
from servers import serving
from synthetic import ACTUO, run
from websockets.sync.server import serve

import actuo
from actuo import ActuoError
from actuo.remote import wire
from actuo.remote.client import RemotePolicy
from actuo.runtime import Reading
from actuo.runtime.inference import Lanes, PolicyEnded, call_aside, in_own_process
from actuo.runtime.plant import ControlledRobot
from actuo.runtime.session import Programme, Session


def session_of(robot, policy, **options):
    [embodiment] = policy.embodiments.values()
    return Session(ControlledRobot(robot, embodiment), Lanes(policy, policy), Programme(rest_s=0, **options))


def run_steps(robot, policy, each_step, **options):
    """Calls `each_step` with the session before every step, on the run's own thread."""
    session, look = session_of(robot, policy, **options), robot.look
    robot.look = lambda: (each_step(session), look())[1]
    return session.run()


def assert_smooth_to_the_end(robot, start=(0, 0)):
    """From the set-points themselves, with rest before and after."""
    positions = [start] * 3 + [command.position for command in robot.commands]
    series = np.array(positions + positions[-1:] * 3)
    for limit in (robot.body.velocity, robot.body.acceleration, robot.body.jerk):
        series = np.diff(series, axis=0) * robot.settings.rate
        assert (np.abs(series) <= limit).all()
    assert robot.calls == ["connect", "close"]


def test_episodes_start_from_home_and_are_recorded_as_they_ran(tmp_path):
    robot, policy = PanTilt(start=(0.3, -0.2)), Scripted(sweep)
    summary = session_of(
        robot, policy, episodes=2, seconds=0.4, prompt="sweep", record=tmp_path / "data"
    ).run()
    assert (summary["episodes"], summary["recorded_episodes"], summary["limit_violations"]) == (2, 2, 0)
    assert summary["actions"] + summary["held"] == 40
    assert summary["ticks"]["count"] == len(robot.commands)
    assert_smooth_to_the_end(robot, (0.3, -0.2))
    homing = [command.velocity for command in robot.commands if command.position[1] < 0]
    assert np.abs(homing).max() <= 0.25 * 4
    data = actuo.open_dataset(tmp_path / "data")
    for episode in data.episodes:
        assert len(episode) == 20
        assert episode.frame(0)["state"] == pytest.approx([0, 0], abs=1e-6)
        assert episode.frame(0)["action"] == pytest.approx([0.2, 0.2])
        assert episode.frame(7)["prompt"] == "sweep"
        assert episode.frame(7)["observation.images.top"].shape == (16, 16, 3)
    assert robot.position[0] > 0


def test_missed_steps_are_told_and_so_is_the_recording_that_they_shorten(tmp_path, caplog):
    summary = run_steps(
        PanTilt(), Scripted(sweep), lambda _: time.sleep(0.06), seconds=0.2, record=tmp_path / "data"
    )
    assert summary["steps"]["missed"] >= 9
    assert "Many steps were missed" in caplog.text
    assert re.search(r"episode 0 took [\d.]+ s but plays in 0.2 s. Train with --exclude 0", caplog.text)


def test_a_hold_before_any_command_moves_nothing_and_the_episode_still_ends():
    robot = PanTilt()
    policy = Scripted(lambda _: {"actions": np.full((16, 2), 20, np.float32), "hold": True})
    summary = session_of(robot, policy, seconds=0.4).run()
    assert summary["episodes"] == 1
    assert not np.any([command.position for command in robot.commands])
    assert not any("committed" in observation for observation in policy.seen)


def test_a_robot_that_cannot_get_home_never_starts_its_episode(monkeypatch):
    monkeypatch.setattr("actuo.runtime.plant._HOMING_SLACK_S", 0)
    robot, policy = PanTilt(), Scripted(sweep)
    robot.read = lambda: Reading([0.9, 0.0])
    with pytest.raises(ActuoError, match="does not reach its home"):
        session_of(robot, policy).run()
    assert len(policy.seen) == 1
    robot.home = (90, 0)
    with pytest.raises(ActuoError, match="`home` must lie between"):
        session_of(robot, policy)


def test_a_bare_openpi_server_runs_only_once_a_file_declares_its_robot(tmp_path, refused, capsys):
    def converse(connection):
        connection.send(wire.pack({}))
        for message in connection:
            connection.send(wire.pack({"actions": sweep(wire.unpack(message))}))

    part = 'key = "{}", size = 2, unit = "deg", mode = "absolute"'.format
    (tmp_path / "arm.toml").write_text(f"fps = 50\nstate = [{{{part('state')}}}]\naction = [{{{part('a')}}}]")
    with serve(converse, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        command = ("run", f"ws://127.0.0.1:{server.socket.getsockname()[1]}", "--robot", "robots:PanTilt")
        assert "does not state its keys, rate, units, action mode" in refused(*command)
        run(*command, "--embodiment", tmp_path / "arm.toml", "--seconds", 0.1)
    assert "Limit violations  0" in capsys.readouterr().out


def test_a_server_that_stops_reading_blocks_neither_a_call_nor_closing():
    finished, big = threading.Event(), {"image": np.zeros(30 << 20, np.uint8)}

    def freeze(connection):
        with connection.protocol_mutex:  # Without it, the connection's thread can take in nothing.
            connection.protocol.send_binary(bytes(wire.pack({})))
            connection.send_data()
            finished.wait()

    with serve(freeze, "127.0.0.1", 0, max_size=None) as server, ExitStack() as stack:
        stack.callback(finished.set)
        threading.Thread(target=server.serve_forever).start()
        address = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        with pytest.raises(ActuoError, match="no reply within 2 s"):
            RemotePolicy(address, timeout_s=2).infer(big)
        with RemotePolicy(address, timeout_s=600) as policy:
            call = call_aside(policy, big)
            assert not wait([call], 1).done
        assert "lost" in str(call.exception(60))


def test_a_silently_lost_connection_is_opened_again(monkeypatch):
    monkeypatch.setattr("actuo.remote.client._PING_AFTER_S", 0.05)
    monkeypatch.setattr("actuo.remote.client._PONG_S", 1)
    finished, connections = threading.Event(), []

    def converse(connection):
        connections.append(connection)
        connection.send(wire.pack(Scripted(sweep).metadata))
        connection.recv()
        if len(connections) == 1:
            with connection.protocol_mutex:
                finished.wait()
        else:
            connection.send(wire.pack({"answered": True}))

    with serve(converse, "127.0.0.1", 0) as server, ExitStack() as stack:
        stack.callback(finished.set)
        threading.Thread(target=server.serve_forever).start()
        with RemotePolicy(f"ws://127.0.0.1:{server.socket.getsockname()[1]}") as policy:
            assert policy.infer({}) == {"answered": True}


def test_a_dry_run_calls_the_policy_and_writes_nothing():
    robot, policy = PanTilt(start=(0.3, 0)), Scripted(sweep)
    summary = session_of(robot, policy, seconds=0.2, dry_run=True).run()
    assert summary["actions"] > 0
    assert robot.commands == []
    assert policy.seen[-1]["state"] == pytest.approx(np.degrees([0.3, 0]))


@pytest.mark.parametrize("reply", [np.zeros((16, 3)), np.full((16, 2), np.nan), {}])
def test_a_policy_whose_first_reply_is_useless_is_refused_before_homing(reply):
    robot = PanTilt(start=(0.3, 0))
    with pytest.raises(ActuoError, match="actions"):
        session_of(robot, Scripted(lambda _: reply)).run()
    assert all(command.position.tolist() == [0.3, 0] for command in robot.commands)
    assert robot.calls == ["connect", "close"]


def test_a_frozen_camera_stops_the_robot_which_resumes_without_a_jump(tmp_path):
    robot, frozen_at = PanTilt(), []

    def each_step(session):
        if not frozen_at and robot.position[0] > 0.03:
            robot.is_frozen = True
            frozen_at.append(robot.position[0])
        elif robot.is_frozen and not robot.commands[-1].velocity.any():
            robot.is_frozen = False
        elif frozen_at and robot.position[0] > frozen_at[0] + 0.06:
            session.stopping.set()

    summary = run_steps(robot, Scripted(sweep), each_step, record=tmp_path / "data")
    assert summary["events"]["stale_camera"] == 1
    assert summary["recorded_episodes"] == 2
    assert_smooth_to_the_end(robot)


def test_a_lost_server_leaves_the_robot_holding_until_it_is_back(caplog):
    robot, held_at = PanTilt(), []
    with ExitStack() as server:
        address = server.enter_context(serving(Scripted(sweep)))

        def each_step(session):
            if not held_at and robot.position[0] > 0.03:
                server.close()
            if not held_at and "watchdog" in caplog.text and "will be made again" in caplog.text:
                held_at.append(robot.position[0])
                server.enter_context(serving(Scripted(sweep), port=int(address.rpartition(":")[2])))
            elif held_at and robot.position[0] > held_at[0] + 0.03:
                session.stopping.set()

        with actuo.load_policy(address) as policy:
            summary = run_steps(robot, policy, each_step)
    assert summary["calls"]["failed"] >= 1
    assert_smooth_to_the_end(robot)


def test_a_policy_that_falls_silent_ends_the_run_where_its_last_action_led(tmp_path):
    release = threading.Event()

    def script(_):
        if len(policy.seen) > 2:
            release.wait()
        return np.full((16, 2), 10.0)

    robot, policy = PanTilt(), Scripted(script)
    with pytest.raises(ActuoError, match="no reply for 1 s"):
        session_of(robot, policy, patience_s=1, record=tmp_path / "data").run()
    release.set()
    assert 0 < robot.position[0] <= np.radians(10) + 1e-6
    assert_smooth_to_the_end(robot)
    assert (actuo.open_dataset(tmp_path / "data").episodes[0].columns["action"] == 10).all()


def test_actions_go_on_while_a_subtask_is_being_decoded():
    robot, decoded = PanTilt(), threading.Event()

    def script(observation):
        is_refresh = "subtask" not in observation and any("subtask" in seen for seen in policy.seen)
        if is_refresh:
            decoded.wait()
        return {"actions": sweep(observation), "subtask": "second" if is_refresh else "first"}

    def each_step(session):
        if sum(seen.get("subtask") == "first" for seen in policy.seen) >= 6:
            decoded.set()
        if any(seen.get("subtask") == "second" for seen in policy.seen):
            session.stopping.set()

    policy = Scripted(script, subtasks=True)
    run_steps(robot, policy, each_step, subtask_period_s=0.02)
    assert [seen.get("subtask") for seen in policy.seen[:3]] == [None, None, "first"]


@pytest.mark.parametrize("call", ["read", "write", "look"])
def test_a_failing_driver_ends_the_run_with_a_message_and_is_closed(call):
    robot = PanTilt()
    working = getattr(robot, call)

    def failing(*arguments):
        if robot.position[0] > 0.01:
            raise OSError("cable pulled")
        return working(*arguments)

    setattr(robot, call, failing)
    with pytest.raises(ActuoError, match=f"`{call}` failed: OSError: cable pulled"):
        session_of(robot, Scripted(sweep)).run()
    assert robot.calls == ["connect", "close"]


def test_joints_that_give_no_readings_stop_the_robot_and_then_the_run():
    robot = PanTilt()
    robot.settings, read = replace(robot.settings, camera_timeout=0.4), robot.read
    robot.read = lambda: None if robot.position[0] > 0.01 else read()
    with pytest.raises(ActuoError, match="from the joints for 1 s"):
        session_of(robot, Scripted(sweep), patience_s=1).run()
    assert_smooth_to_the_end(robot)


def test_a_second_ctrl_c_does_not_cut_the_braking_short():
    robot, presses = PanTilt(), []
    robot.body, write = robot.body.replace(acceleration=1), robot.write

    def pressing(command):
        write(command)
        if len(presses) < 8 and (presses or command.velocity[0] > 0.2):
            presses.append(signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))

    robot.write, session = pressing, session_of(robot, Scripted(lambda _: np.full((16, 2), 50.0)))
    with suppress(KeyboardInterrupt):
        session.run()
    assert len(presses) > 1
    assert_smooth_to_the_end(robot)


DRIVER = """
import json, sys
from robots import PanTilt

class Telling(PanTilt):
    told = False

    def write(self, command):
        super().write(command)
        if command.velocity[0] > 0.05 and not self.told:
            self.told = True
            print("moving", flush=True)

    def close(self):
        assert "torch" not in sys.modules
        print("commands", json.dumps([command.position.tolist() for command in self.commands]))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_command_smoothly_and_it_never_imports_torch(tmp_path, number):
    (tmp_path / "driver.py").write_text(DRIVER)
    with serving(Scripted(sweep)) as address:
        command = [*ACTUO, "run", address, "--robot", f"{tmp_path}/driver.py:Telling", "--json"]
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=variables, **pipes) as process:
            assert "moving\n" in process.stderr
            process.send_signal(number)
            out, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    assert json.loads(out)["limit_violations"] == 0
    positions = np.array(json.loads(errors.partition("commands ")[2].splitlines()[0]))
    assert positions[-1, 0] == positions[-2, 0] > 0
    assert np.abs(np.diff(positions, 2, axis=0)).max() * 200**2 <= 40


def test_a_local_policy_answers_from_another_process_and_its_end_is_told(camera_run):
    frame = actuo.open_dataset(camera_run[1]).episodes[0].frame(0)
    frame["top"] = frame["top"].repeat(10, axis=0).repeat(10, axis=1)  # It travels as a part of its own.
    with in_own_process(partial(actuo.load_policy, camera_run[0])) as lanes:
        expected = actuo.load_policy(camera_run[0]).infer(frame, seed=3)["actions"]
        for lane in (lanes.chunks, lanes.subtasks):
            np.testing.assert_allclose(lane.infer(frame, seed=3)["actions"], expected, atol=1e-5)
        with pytest.raises(ActuoError, match="noise must be"):
            lanes.chunks.infer(frame, noise=np.zeros(10_000))  # A message that ends with such a part.
        with pytest.raises(ActuoError, match="no 'top'"):
            lanes.chunks.infer({})
        [process] = active_children()
        process.kill()
        with pytest.raises(PolicyEnded):
            lanes.chunks.infer(frame)


def test_options_that_cannot_work_are_refused(refused, tmp_path):
    def message(*options):
        return refused("run", tmp_path / "absent", "--robot", *options)

    assert "--seconds" in message("panda", "--seconds", 0)
    assert "dry run" in message("panda", "--dry-run", "--record", tmp_path)
    assert "panda, ur5e, so101, darkstore" in message("pando")
    assert "has no class 'Arm'" in message("robots:Arm")
    assert "subclass of actuo.runtime.Robot" in message("collections:Counter")
