"""Trained through the command, and used as a robot would."""

import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from servers import serving
from vla import toy

import actuo
from actuo import ActuoError
from actuo.checkpoint import load_checkpoint
from actuo.evaluation.open_loop import evaluate_on_data
from actuo.interface import ASK_KEY
from actuo.remote.client import RemotePolicy

CASES = [(side, holding, goal) for side in toy.BOXES for holding in (False, True) for goal in ("up", "down")]


@pytest.fixture(scope="module")
def pi05(pi05_run):
    return actuo.load_policy(pi05_run)


@pytest.fixture(scope="module")
def rt2(rt2_run):
    return actuo.load_policy(rt2_run)


def test_pi05_decodes_the_box_and_the_subtask_and_then_acts(pi05):
    assert (pi05.metadata["subtasks"], pi05.metadata["task_as_subtask"]) == (True, [])
    replies = pi05.infer_batch([toy.observation(*case) for case in CASES], [0] * len(CASES))
    for case, reply in zip(CASES, replies, strict=True):
        truth = toy.frame(*case)
        assert reply["subtask"] == truth["subtask"]
        assert reply["boxes"][0]["box"] == pytest.approx(truth["box"], abs=0.1)
        assert reply["actions"][0] == pytest.approx(truth["action"], abs=0.5)


def test_a_server_gives_the_boxes_of_a_large_frame_as_they_are_here(pi05):
    observation = toy.observation() | {
        "observation.images.top": toy.picture("left").repeat(8, 0).repeat(8, 1)
    }
    with serving(pi05) as address, RemotePolicy(address) as remote:
        [here], [there] = (policy.infer(observation)["boxes"] for policy in (pi05, remote))
    assert there["box"] == pytest.approx(here["box"])


def test_the_camera_has_learned_from_boxes_to_point(pi05_run, pi05):
    backbone = load_checkpoint(pi05_run)[1].backbone
    for side, column in (("left", 0), ("right", 3)):
        seen = pi05.prepare(toy.observation(side) | {"subtask": "reach"}).observation
        logits = backbone.read_and_point(seen.images[:, -1], seen.camera_mask, seen.prompt)[1]
        assert logits.flatten().softmax(0).view(4, 4)[1:3, column].sum() > 0.9


def test_with_the_subtask_fixed_the_task_changes_nothing_and_the_subtask_does(pi05):
    def actions(goal, subtask):
        reply = pi05.infer(toy.observation(holding=True, goal=goal) | {"subtask": subtask}, seed=0)
        assert reply["subtask"] == subtask
        assert "boxes" not in reply  # Nothing was decoded.
        return reply["actions"]

    assert np.array_equal(actions("up", "carry down"), actions("down", "carry down"))
    assert actions("up", "carry down")[0, 1] < -0.5 < 0.5 < actions("up", "carry up")[0, 1]
    decoded = pi05.infer(toy.observation(holding=True), seed=0)["actions"]
    assert np.array_equal(decoded, actions("up", "carry up"))


def test_a_subtask_that_is_done_makes_the_robot_wait(pi05):
    reply = pi05.infer(toy.observation(holding=True) | {"subtask": "reach"}, seed=0)
    assert np.abs(reply["actions"][0]).max() < 0.5


def test_evaluation_scores_subtasks_against_the_labels(pi05, tmp_path):
    def mislabelled(frame):
        label = "let go" if frame["subtask"] == "carry down" else frame["subtask"].upper()
        return frame | {"action": frame["action"] * 0.9, "subtask": label}

    data = actuo.open_dataset(toy.record(tmp_path / "new", change=mislabelled))
    assert evaluate_on_data(pi05, data).summary["subtask_accuracy"] == 0.75


def test_requests_in_one_batch_do_not_affect_each_other(pi05):
    committed = {"committed": np.float32([[0, 1]])}
    observations = [toy.observation(), toy.observation("right") | {"subtask": "a longer one"} | committed]
    for observation, together in zip(observations, pi05.infer_batch(observations, [1, 1]), strict=True):
        alone = pi05.infer(observation, seed=1)
        assert together["subtask"] == alone["subtask"]
        np.testing.assert_allclose(together["actions"], alone["actions"], atol=1e-4)


def test_the_first_stage_has_no_expert_and_acts_by_fast(pi05_run):
    [first] = pi05_run.glob("training/stage*")
    parts = [
        {name.split(".")[0] for name in load_file(run / "model.safetensors")} for run in (first, pi05_run)
    ]
    assert parts == [{"backbone"}, {"backbone", "expert"}]
    reply = actuo.load_policy(first).infer(toy.observation() | {"subtask": "reach"})
    assert reply["actions"].shape == (2, 2)
    assert reply["actions"][0, 0] < -0.5


def test_rt2_acts_and_the_same_checkpoint_answers_questions(rt2):
    for case in CASES:
        reply = rt2.infer(toy.observation(*case))
        assert reply["actions"][0] == pytest.approx(toy.frame(*case)["action"], abs=0.1)
        assert reply["terminate"] is False
    assert rt2.ask(toy.picture("left", (0, 0, 255)), "what  colour?")["answer"] == "blue"
    assert rt2.ask(toy.picture("left", (0, 255, 0)) / 255, "What colour?")["answer"] == "green"
    [found] = rt2.ask(toy.picture("right", (0, 255, 0)), "Find it")["boxes"]
    assert found == {"label": "it", "box": pytest.approx(toy.BOXES["right"], abs=0.1)}


def test_a_server_gives_subtasks_and_answers(pi05, rt2):
    with serving(pi05) as address, actuo.load_policy(address) as remote:
        assert remote.infer(toy.observation(holding=True))["subtask"] == "carry up"
        with pytest.raises(ActuoError, match="image-text examples"):
            remote.ask(toy.picture("left"), "What colour?")
    with serving(rt2) as address, actuo.load_policy(address) as remote:
        assert remote.ask(toy.picture("left", (0, 0, 255)), "What colour?")["answer"] == "blue"


def test_any_text_has_tokens(pi05):
    reply = pi05.infer(toy.observation() | {"prompt": "把茶放进 🧺 <eos> \ud800"})
    assert np.isfinite(reply["actions"]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": "x" * 600}, "at most 512"),
        ({"subtask": "x" * 600}, "at most 512"),
        ({"prompt": ""}, "give the observation a 'prompt'"),
        ({"subtask": 3}, "'subtask' must be one string"),
        ({ASK_KEY: {}}, "cannot answer"),
    ],
)
def test_bad_requests_are_refused(pi05, change, message):
    with pytest.raises(ActuoError, match=message):
        pi05.infer(toy.observation() | change)


@pytest.mark.parametrize(
    ("image", "question", "message"),
    [
        (toy.picture("left"), " ", "some text"),
        (toy.picture("left"), "x" * 600, "at most 512"),
        (np.stack([toy.picture("left")] * 2), "What?", "Send one"),
        ("picture.png", "What?", "must hold numbers"),
    ],
)
def test_bad_questions_are_refused(rt2, image, question, message):
    with pytest.raises(ActuoError, match=message):
        rt2.ask(image, question)


def test_a_damaged_folder_is_named_and_never_loads(pi05_run, rt2_run, tmp_path):
    def refusal(damage):
        copy = shutil.copytree(
            pi05_run, tmp_path / damage.__name__, ignore=shutil.ignore_patterns("training")
        )
        damage(copy, load_file(pi05_run / "model.safetensors"))
        with pytest.raises(ActuoError) as error:
            actuo.load_policy(copy)
        return str(error.value)

    def missing(copy, tensors):
        del tensors["expert.output.bias"]
        save_file(tensors, copy / "model.safetensors")

    def extra(copy, tensors):
        save_file(tensors | {"spare": tensors["expert.output.bias"].clone()}, copy / "model.safetensors")

    def truncated(copy, _):
        (copy / "model.safetensors").write_bytes((pi05_run / "model.safetensors").read_bytes()[:-9])

    def wordless(copy, _):
        shutil.rmtree(copy / "vocabulary")

    def mixed_up(copy, _):
        shutil.copytree(rt2_run / "vocabulary", copy / "vocabulary", dirs_exist_ok=True)

    assert "expert.output.bias" in refusal(missing)
    assert "spare" in refusal(extra)
    assert "truncated" in refusal(truncated)
    assert "vocabulary.json is missing" in refusal(wordless)
    assert "another policy" in refusal(mixed_up)
