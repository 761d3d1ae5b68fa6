"""Which subtask follows which. The levels' networks are scripted, so that each case can be set up."""

from types import SimpleNamespace

import numpy as np
import pytest

import actuo
from actuo.embodiment.adapter import Adapter
from actuo.executor import Executor, Pace
from actuo.grounding import TARGET_KEY
from actuo.grounding.phrasebook import Phrasebook, Wording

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
    cell = SimpleNamespace(policy=policy, shelf=shelf, done=set(), told=[])
    book = Phrasebook((Wording("pack the ", "", ("pick up the {}", "stow the {}")),), (" and the ",))

    def act(observation, **_):
        cell.told.append((observation["prompt"], observation[TARGET_KEY][0].tolist()))
        return {"actions": np.tile([*[0.01] * 6, 1, observation["prompt"] in cell.done], (4, 1))}

    monkeypatch.setattr(policy, "_book", book)
    monkeypatch.setattr(policy._low, "prepare", act)
    monkeypatch.setattr(policy._low, "infer_prepared", list)
    monkeypatch.setattr(policy._high, "candidates", lambda _: np.array([*shelf.values()]).reshape(-1, 4))
    monkeypatch.setattr(policy._high, "choose", lambda picture, boxes, name: shelf.get(name))
    return cell


def after(cell, last, *done, **changes):
    cell.done = {f"{step} the target" for step in done}
    return cell.policy.infer(SENSED | {"last_subtask": last} | changes)


def test_an_order_goes_step_by_step_and_then_rests(cell):
    first = after(cell, None)
    assert first["subtask"] == "pick up the tea (1 of 2, at 0.200 0.300)"
    assert first["boxes"] == [{"label": "tea", "box": [0.1, 0.2, 0.3, 0.4]}]
    assert cell.told == [("pick up the target", [0.2, 0.3])]
    del cell.shelf["tea"]  # The arm hides it.
    assert after(cell, first["subtask"])["subtask"] == first["subtask"]
    stow = after(cell, first["subtask"], "pick up")["subtask"]
    assert stow == "stow the tea (1 of 2, at 0.200 0.300)"
    second = after(cell, stow, "stow")["subtask"]
    assert second == "pick up the jam (2 of 2, at 0.600 0.700)"
    del cell.shelf["jam"]
    end = after(cell, after(cell, second, "pick up")["subtask"], "stow")
    for reply in (end, after(cell, end["subtask"], "stow"), after(cell, None, subtask=end["subtask"])):
        assert (reply["subtask"], reply["subtask_done"]) == (f"finished: {ORDER}", False)
        assert not reply["actions"][:, :6].any()


def test_a_thing_that_is_still_in_its_place_is_picked_again(cell):
    again = after(cell, "stow the tea (1 of 2, at 0.200 0.300)", "stow")
    assert again["subtask"] == "pick up the tea (1 of 2, at 0.200 0.300)"


def test_the_robot_waits_for_a_thing_that_is_not_there_and_says_so(cell):
    jam, _ = cell.shelf.pop("jam"), cell.shelf.pop("tea")
    missing = after(cell, "stow the tea (1 of 2, at 0.200 0.300)", "stow")
    assert missing["subtask"] == "cannot find jam (2 of 2)"
    assert not missing["actions"][:, :6].any()
    cell.shelf["jam"] = jam
    assert after(cell, missing["subtask"])["subtask"].startswith("pick up the jam (2 of 2")


@pytest.mark.parametrize("last", ["stow the tea (1 of 2, at 0.200 0.300)", f"finished: {ORDER}"])
def test_a_new_instruction_starts_afresh(cell, last):
    assert after(cell, last, prompt="pack the jam")["subtask"].startswith("pick up the jam (1 of 1")


def test_a_given_subtask_is_obeyed_even_when_it_is_done(cell):
    given = "pick up the jam (2 of 2, at 0.250 0.750)"
    reply = after(cell, None, "pick up", subtask=given, prompt=None, **{LARGE: None})
    assert (reply["subtask"], reply["subtask_done"], cell.told[-1][1]) == (given, True, [0.25, 0.75])
    assert after(cell, None, subtask="stow the jam")["subtask"] == "stow the jam (1 of 1, at 0.600 0.700)"


def test_a_faulty_request_spoils_no_other(cell):
    faults = [{LARGE: None}, {"prompt": "dance"}, {"subtask": "dance"}, {"committed": np.zeros((1, 8))}, {}]
    *errors, reply = cell.policy.infer_prepared([cell.policy.prepare(SENSED | fault) for fault in faults])
    for error, cause in zip(errors, (LARGE, "worded", "no subtask like", "[steps, 7]"), strict=True):
        assert cause in str(error)
    assert reply["subtask"].startswith("pick up the tea")


def test_the_executor_asks_for_the_next_subtask_as_soon_as_one_is_done(cell):
    robot = cell.policy.embodiments["darkstore-panda"]
    executor, subtasks = Executor(Pace.of(cell.policy.metadata, 10), Adapter(robot, robot)), []
    for step in range(4):
        cell.done = {"pick up the target"} if step >= 2 else set()
        executor.observe(SENSED)
        for ask in (executor.subtask_request, executor.chunk_request):
            if request := ask():
                executor.accept(request, cell.policy.infer(request.observation))
        subtasks.append(executor.subtask.split()[0])
        executor.next_action()
    assert subtasks == ["pick", "pick", "pick", "stow"]
