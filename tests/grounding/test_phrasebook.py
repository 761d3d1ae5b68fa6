"""Instructions, as the dark store words them and as people type them."""

import numpy as np
import pytest

from actuo import ActuoError
from actuo.envs.darkstore.catalogue import make_catalogue
from actuo.envs.darkstore.scene import TOTE_NAMES, draw_scene
from actuo.grounding.phrasebook import Job, Phrasebook, find_steps, split_subtask

PICK, TO_A, TO_B = "pick up the {}", "put the {} in tote A", "put the {} in tote B"


def requests(split, task, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        scene = draw_scene(random, "standard", task, make_catalogue()[split])
        steps = (PICK, f"put the {{}} in tote {TOTE_NAMES[scene.request.tote]}")
        yield scene.request.prompt, [scene.names[place] for place in scene.request.products], steps


@pytest.fixture(scope="module")
def book():
    shown = [*requests("seen", "pick", 80), *requests("seen", "order-3", 40)]
    return Phrasebook.fit((prompt, [(s, n) for n in names for s in steps]) for prompt, names, steps in shown)


@pytest.mark.parametrize("task", ["pick", "order-2", "order-4"])
def test_new_names_and_orders_of_other_lengths_are_understood(book, task):
    for prompt, names, steps in requests("unseen", task, 30):
        assert book.parse(prompt) == Job(tuple(names), steps)


@pytest.mark.parametrize(
    ("prompt", "names"),
    [
        ("  Put the  Oat Milk in Tote b.\n", ["Oat Milk"]),
        ("put the oat\u00a0milk in tote B!", ["oat milk"]),
        ("put the cafe\u0301 in tote B", ["café"]),
        (
            'pack the "salt and pepper" and the 7,5% (dry) cider in tote B',
            ["salt and pepper", "7,5% (dry) cider"],
        ),
        ("pack the tea, the jam, and the oil in tote B", ["tea", "jam", "oil"]),
        ("put the “tea, green” in tote B", ["tea, green"]),
        ("pack the tuna in oil and the beans 12 oz. in tote B", ["tuna in oil", "beans 12 oz"]),
    ],
)
def test_typing_habits_change_nothing(book, prompt, names):
    assert book.parse(prompt) == Job(tuple(names), (PICK, TO_B))


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        "fetch the tea",
        "put the tea in tote C",
        "do not put the tea in tote A",
    ],
)
def test_a_wording_that_was_never_shown_is_refused(book, prompt):
    with pytest.raises(ActuoError, match="put the NAME in tote A"):
        book.parse(prompt)


@pytest.mark.parametrize(
    "listed",
    [
        "tea and milk",
        "tea, milk and the jam",
        "tea in tote B and the milk",
        "tea in tote C, the milk",
        "tea in tote B. Put the milk",
        "tea in tote B; put the milk",
    ],
)
def test_a_name_that_may_be_several_is_refused(book, listed):
    with pytest.raises(ActuoError, match="more than one name"):
        book.parse(f"put the {listed} in tote A")


def test_an_empty_name_is_refused(book):
    with pytest.raises(ActuoError, match="where a name belongs"):
        book.parse("put the , in tote A")


def test_a_long_instruction_is_refused(book):
    with pytest.raises(ActuoError, match="512 characters"):
        book.parse("put the " + "tea and the " * 10**5 + "jam in tote A")


def test_steps_are_learned_from_the_subtasks_that_hold_a_known_name():
    steps = find_steps(["pick up the green tea", "put the Tea in tote A", "wave"], {"tea", "Green Tea"})
    assert steps == [TO_A, PICK]
    assert split_subtask("put the oat milk in tote A", steps) == (TO_A, "oat milk")
    assert split_subtask("wave", steps) is None


def test_a_name_within_another_is_told_apart():
    book = Phrasebook.fit([("pack the green tea and the tea", [(PICK, "tea"), (PICK, "green tea")])])
    assert book.parse("pack the jam and the oil") == Job(("jam", "oil"), (PICK,))


def test_demonstrations_that_fit_no_one_list_of_steps_are_refused():
    with pytest.raises(ActuoError, match="the same steps"):
        Phrasebook.fit([("tea to A, jam to B", [(TO_A, "tea"), (TO_B, "jam")])])
    with pytest.raises(ActuoError, match="names 'tea'"):
        Phrasebook.fit([("tidy up", [(PICK, "tea")])])
