"""Which subtask follows which. The levels' networks are scripted, so that each case can be set up."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import actuo
from actuo.embodiment.adapter import Adapter
from actuo.executor import Executor, Pace
from actuo.grounding import TARGET_KEY
from actuo.grounding.phrasebook import Phrasebook, Phrasing

ORDER, LARGE = "pack the tea and the jam", "observation.images.large"
SENSED = {
    "observation.state": np.array([0.4, 0, 0.1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0], np.float32),
    "observation.images.wrist": np.zeros((96, 96, 3), np.uint8),
    LARGE: np.zeros((8, 8, 3), np.uint8),
    "prompt": ORDER,
}


@pytest.fixture
def cell(two_levels, monkeypatch):
    """`shelf` has what the high level sees, and `done` what the low level has carried out."""
    policy = actuo.load_policy(two_levels)
    shelf = {"tea": np.array([0.1, 0.2, 0.3, 0.4]), "jam": np.array([0.5, 0.5, 0.7, 0.9])}
    cell = SimpleNamespace(policy=policy, shelf=shelf, done=set(), told=[], grip=1)
    book = Phrasebook((Phrasing("pack the ", "", ("pick up the {}", "stow the {}")),), (" and the ",))

    def act(observation, **_):
        cell.told.append((observation["prompt"], observation[TARGET_KEY][0].tolist()))
        return {"actions": np.tile([*[0.01] * 6, cell.grip, observation["prompt"] in cell.done], (4, 1))}

    monkeypatch.setattr(policy._planner, "book", book)
    monkeypatch.setattr(policy._low, "prepare", act)
    monkeypatch.setattr(policy._low, "infer_prepared", list)
    monkeypatch.setattr(
        policy._planner.high, "candidates", lambda _: np.array([*shelf.values()]).reshape(-1, 4)
    )
    monkeypatch.setattr(policy._planner.high, "choose", lambda picture, boxes, name: shelf.get(name))
    return cell


def after(cell, last, *done, **changes):
    cell.done = {f"{step} the target" for step in done}
    return cell.policy.infer(SENSED | {"last_subtask": last} | changes)


def said(reply):
    """Without the mark of its instruction."""
    return re.sub(r", job \w+", "", reply["subtask"])


@pytest.fixture
def stowing(cell):
    return after(cell, after(cell, None)["subtask"], "pick up")["subtask"]


def test_an_order_goes_step_by_step_and_then_rests(cell):
    first = after(cell, None)
    assert said(first) == "pick up the tea (1 of 2, at 0.200 0.300)"
    assert first["boxes"] == [{"label": "tea", "box": [0.1, 0.2, 0.3, 0.4]}]
    assert cell.told == [("pick up the target", [0.2, 0.3])]
    del cell.shelf["tea"]  # The arm hides it.
    assert after(cell, first["subtask"])["subtask"] == first["subtask"]
    stow = after(cell, first["subtask"], "pick up")
    assert said(stow) == "stow the tea (1 of 2, at 0.200 0.300)"
    second = after(cell, stow["subtask"], "stow")
    assert said(second) == "pick up the jam (2 of 2, at 0.600 0.700)"
    del cell.shelf["jam"]
    end = after(cell, after(cell, second["subtask"], "pick up")["subtask"], "stow")
    retyped = after(cell, end["subtask"], "stow", prompt=ORDER.title())
    for reply in (end, retyped, after(cell, None, subtask=end["subtask"])):
        assert (said(reply), reply["subtask_done"], reply["hold"]) == (
            "finished with jam (2 of 2)",
            False,
            True,
        )
        assert not reply["actions"][:, :6].any()


def test_a_thing_that_is_still_in_its_place_is_picked_again(cell, stowing):
    assert said(after(cell, stowing, "stow")) == "pick up the tea (1 of 2, at 0.200 0.300)"


def test_the_robot_waits_for_a_thing_that_is_not_there_and_says_so(cell, stowing):
    jam, _ = cell.shelf.pop("jam"), cell.shelf.pop("tea")
    missing = after(cell, stowing, "stow")
    assert (said(missing), missing["hold"]) == ("cannot find jam (2 of 2)", True)
    cell.shelf["jam"] = jam
    assert said(after(cell, missing["subtask"])).startswith("pick up the jam (2 of 2")
    assert said(after(cell, missing["subtask"], prompt="pack the jam")).startswith("pick up the jam (1 of 1")


def test_what_is_already_in_the_hand_is_never_taken_for_the_target(cell):
    hindered = after(cell, None, "pick up")
    assert (said(hindered), hindered["hold"]) == ("cannot begin with tea (1 of 2)", True)
    assert said(after(cell, hindered["subtask"])).startswith("pick up the tea")


@pytest.mark.parametrize("prompt", ["pack the jam", "pack the tea and the oil"])
def test_the_instruction_cannot_change_while_a_thing_is_under_way(cell, stowing, prompt):
    with pytest.raises(actuo.ActuoError, match="another instruction"):
        after(cell, stowing, prompt=prompt)


def test_a_given_subtask_is_obeyed_even_when_it_is_done(cell):
    given = "pick up the jam (2 of 2, at 0.250 0.750)"
    reply = after(cell, None, "pick up", subtask=given, prompt=None, **{LARGE: None})
    assert (reply["subtask"], reply["subtask_done"], cell.told[-1][1]) == (given, True, [0.25, 0.75])
    assert after(cell, None, subtask="stow the jam")["subtask"] == "stow the jam (1 of 1, at 0.600 0.700)"
    asked = [SENSED | {"subtask": subtask} for subtask in (given, "stow the jam", None)]
    assert [cell.policy.prepare(each).is_slow for each in asked] == [False, True, True]


def test_a_faulty_request_spoils_no_other(cell):
    faults = {
        LARGE: {LARGE: None},
        "worded": {"prompt": "dance"},
        "no subtask like": {"last_subtask": "dance"},
        "damaged": {"last_subtask": "stow the tea (3 of 2, at 0.200 0.300)"},
    }
    requests = [cell.policy.prepare(SENSED | fault) for fault in (*faults.values(), {})]
    *errors, reply = cell.policy.infer_prepared(requests)
    for error, cause in zip(errors, faults, strict=True):
        assert cause in str(error)
    assert reply["subtask"].startswith("pick up the tea")


def test_the_executor_asks_as_soon_as_a_step_is_done_and_holds_its_own_last_command(cell):
    robot = cell.policy.embodiments["darkstore-panda"]
    executor, subtasks = Executor(Pace.of(cell.policy.metadata, 10), Adapter(robot, robot)), []
    for step in range(8):
        if step == 2:
            cell.done = {"pick up the target"}
        if step == 4:
            cell.done, cell.grip = {"stow the target"}, 0.25
            cell.shelf.clear()
        cell.grip += 0.5 * (step == 6)
        executor.observe(SENSED)
        for ask in (executor.subtask_request, executor.chunk_request):
            if request := ask():
                executor.accept(request, cell.policy.infer(request.observation))
        subtasks.append(executor.subtask.split()[0])
        action = executor.next_action()
    assert subtasks == ["pick"] * 3 + ["stow"] * 2 + ["cannot"] * 3
    assert action.tolist() == [0] * 6 + [0.25]
    assert executor.label == executor.subtask.partition(" (")[0] != executor.subtask


def test_only_requests_for_a_subtask_carry_the_large_picture(cell):
    robot = cell.policy.embodiments["darkstore-panda"]
    executor = Executor(Pace.of(cell.policy.metadata, 10), Adapter(robot, robot))
    executor.observe(SENSED)
    carried = []
    for ask in (executor.subtask_request, executor.chunk_request):
        request = ask()
        executor.accept(request, cell.policy.infer(request.observation))
        carried.append("observation.images.large" in request.observation)
    assert carried == [True, False]
