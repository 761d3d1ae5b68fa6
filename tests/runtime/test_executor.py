"""Chunk timing, on counted steps: `drive` plays the clock and the network."""

from itertools import cycle

import numpy as np
import pytest

from actuo import ActuoError
from actuo.embodiment import Camera, Embodiment, Part
from actuo.embodiment.adapter import Adapter
from actuo.executor import Executor, History, Pace, hold_after, steps_in

SLIDER = Embodiment(
    "slider", (Part("action", size=1),), (Part("state", size=1),), (Camera("large", optional=True),), fps=50
)


def ramp(observation, horizon=32):
    """Climbs by 1 a step, from the committed actions or else from the state."""
    start = [*observation["state"], *observation.get("committed", np.empty((0, 1)))[:, 0]]
    rest = start[-1] + np.arange(1, horizon - len(start) + 2)
    return {"actions": np.array([*start[1:], *rest], np.float32)[:, None]}


def drive(policy, pace, delays, steps, adapter=None, subtask_delay=0):
    """The robot is at once where it was last sent. Gives each step's action, and the requests."""
    executor, delays = Executor(pace, adapter or Adapter(SLIDER, SLIDER)), iter(delays)
    state, actions, requests, under_way = np.zeros(1), [], [], []

    def deliver(step):
        for request in [request for due, request in under_way if due == step]:
            executor.accept(request, policy(request.observation))
        under_way[:] = [item for item in under_way if item[0] > step]

    for step in range(steps):
        executor.observe({"state": state})
        deliver(step)
        if request := executor.subtask_request(lambda: {"large": np.zeros((2, 2, 3)), "undeclared": 0}):
            requests.append(request)
            under_way.append((step + subtask_delay, request))
        if request := executor.chunk_request():
            requests.append(request)
            under_way.append((step + next(delays), request))
        deliver(step)
        if (action := executor.next_action()) is not None:
            state = action
            actions.append(action.item())
    return actions, requests, executor


def test_history_holds_consecutive_frames_though_the_robot_reuses_its_buffer():
    history, buffer, seen = History(2), np.zeros(1), []
    for step in range(3):
        buffer[0] = step
        history.add({"state": buffer, "prompt": f"step {step}"})
        seen.append(history.observation()["state"].ravel().tolist())
    assert seen == [[0, 0], [0, 1], [1, 2]]
    assert history.observation()["prompt"] == "step 2"


def test_without_delay_each_chunk_runs_its_first_rows_and_nothing_is_committed():
    actions, requests, _ = drive(ramp, Pace(1, 4, max_committed=8), cycle([0]), 12)
    assert actions == list(range(1, 13))
    assert [request.step for request in requests] == [0, 4, 8]
    assert all(request.observation.keys() == {"state", "embodiment"} for request in requests)


@pytest.mark.parametrize("max_committed", [0, 3, 16])
@pytest.mark.parametrize("execute", [1, 8, 20])
def test_at_50_hz_with_jittery_replies_of_100_ms_a_ramp_misses_no_step(execute, max_committed):
    delays = np.random.default_rng(execute).integers(3, 8, 1000)
    actions, _, executor = drive(ramp, Pace(1, execute, max_committed), delays, 500)
    assert actions == list(range(1, 501 - delays[0]))
    assert executor.held == 0


def test_a_slow_first_call_starts_at_row_0_and_is_soon_forgotten():
    actions, requests, _ = drive(ramp, Pace(1, 8, 16), [50] + [5] * 99, 200)
    assert actions == list(range(1, 151))
    assert len(requests[-1].observation["committed"]) == 5


def test_committed_actions_are_those_that_then_run_and_planned_ones_are_the_rest():
    generator = np.random.default_rng(0)

    def erratic(observation):
        committed = observation.get("committed", np.empty((0, 1)))
        return {"actions": np.concatenate([committed, generator.random((16 - len(committed), 1))])}

    actions, requests, _ = drive(erratic, Pace(1, 8, 8), cycle([2]), 60)
    for request in requests[1:-1]:
        committed, planned = request.observation["committed"], request.observation["planned"]
        assert actions[request.executed :][:2] == pytest.approx(committed[:, 0])
        assert len(planned) == 8


def test_running_out_holds_and_the_late_reply_skips_only_what_ran():
    actions, requests, executor = drive(
        lambda seen: ramp(seen, horizon=10), Pace(1, 10, 8), [3, 20] + [3] * 9, 40
    )
    assert actions == [*range(1, 11), *[10] * 17, *range(11, 21)]
    assert executor.held == 17
    assert requests[1].observation["committed"].ravel().tolist() == [8, 9, 10]


def test_a_delay_longer_than_the_horizon_wastes_no_reply():
    actions, requests, _ = drive(lambda seen: ramp(seen, horizon=8), Pace(1, 4, 7), cycle([12]), 132)
    assert set(np.diff(actions)) == {0, 1}
    assert actions[-1] == 4 * len(requests)


def test_pausing_stands_still_for_every_reply_and_naive_splicing_commits_nothing():
    metadata = {"history": 1, "horizon": 32, "execute": 3, "max_committed": 8}
    assert drive(ramp, Pace.of(metadata, 50, chunking="pause"), cycle([2]), 10)[0] == [1, 2, 3, 3, 3, 4, 5, 6]
    actions, requests, _ = drive(ramp, Pace.of(metadata, 50, chunking="naive"), cycle([2]), 10)
    assert actions == list(range(1, 9))
    assert not any("committed" in request.observation for request in requests)


def test_committed_actions_are_in_the_policys_units():
    def slider(unit):
        return Embodiment(unit, (Part("action", size=1, unit=unit),), (Part("state", size=1, unit=unit),))

    adapter = Adapter(slider("m"), slider("mm"))
    actions, requests, _ = drive(ramp, Pace(1, 4, 8), cycle([2]), 8, adapter)
    assert actions == pytest.approx([1000, 2000, 3000, 4000, 5000, 6000])
    assert requests[1].observation["committed"].ravel().tolist() == [3, 4]


def test_a_hold_keeps_targets_and_stops_motions():
    parts = (
        Part("action", "shift", size=1, mode="delta"),
        Part("action", "turn", start=1, kind="rotation", rotation="quat_wxyz", mode="delta"),
        Part("action", "base", start=5, size=1, mode="velocity"),
        Part("action", "lift", start=6, size=1),
    )
    assert hold_after(parts, np.full(7, 10.0)).tolist() == [0, 1, 0, 0, 0, 0, 10]


def test_a_slow_subtask_is_refreshed_beside_the_actions_and_stalls_none():
    def policy(observation):
        named = observation.get("subtask") or f"past {observation['state'].item():g}"
        return ramp(observation) | {"subtask": named}

    actions, requests, executor = drive(policy, Pace(1, 4, 8, 25), cycle([2]), 100, subtask_delay=18)
    assert actions == list(range(1, 81))
    naming = [request for request in requests if "subtask" not in request.observation]
    assert [request.step for request in naming] == [0, 25, 50, 75]
    assert all(("large" in request.observation) == (request in naming) for request in requests)
    assert not any("undeclared" in request.observation for request in requests)
    assert requests[-1].observation["subtask"] == executor.subtask == "past 55"


def test_after_a_halt_neither_old_frames_nor_a_reply_to_them_is_used():
    executor = Executor(Pace(2, 1), Adapter(SLIDER, SLIDER))
    executor.observe({"state": [0]})
    executor.accept(executor.chunk_request(), {"actions": np.array([[1.0], [2.0]])})
    assert executor.next_action() == 1
    late = executor.chunk_request()
    executor.halt()
    executor.accept(late, {"actions": np.full((9, 1), 7.0)})
    assert executor.next_action() is None
    executor.observe({"state": [5]})
    assert executor.chunk_request().observation["state"].ravel().tolist() == [5, 5]


@pytest.mark.parametrize(
    "actions", [None, [[1.0]], np.zeros(4), np.zeros((4, 2)), np.zeros((0, 1)), np.full((4, 1), np.nan)]
)
def test_a_reply_that_is_no_chunk_is_refused(actions):
    with pytest.raises(ActuoError, match="actions"):
        drive(lambda _: {"actions": actions}, Pace(1, 4), [0], 1)


def test_latency_is_rounded_up_to_steps_but_not_by_rounding_error():
    assert [steps_in(seconds, 50) for seconds in (0, 0.001, 0.14, 0.141)] == [0, 1, 7, 8]


def test_the_chunk_after_a_hold_runs_from_its_first_row():
    holds = iter([False, True, True])

    def policy(observation):
        return ramp(observation) | {"hold": next(holds, False)}

    actions, _, executor = drive(policy, Pace(1, 8, max_committed=8), cycle([3]), 60)
    assert set(np.diff(actions)) == {0, 1}
    assert executor.executed + executor.held == len(actions)
    assert executor.executed == actions[-1]
