"""What each recipe and preset makes of the data that it is given."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from vla import toy

import actuo
from actuo import ActuoError
from actuo.checkpoint import load_checkpoint
from actuo.embodiment import Camera, Part
from actuo.nn.backbone import PALIGEMMA
from actuo.nn.expert import GEMMA_300M
from actuo.nn.pretrained import Pretrained
from actuo.recipes import Choices, make_stages
from actuo.recipes.vla_presets import expert_for
from actuo.training.mixture import open_batches
from actuo.training.plan import fit_manifest
from actuo.training.sources import open_sources, open_texts

WRIST = "observation.images.wrist"


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    """Of a wider robot, with a second camera."""
    cameras = (*toy.ROBOT.cameras, Camera(WRIST, "wrist"))
    robot = replace(toy.ROBOT, name="wide", action=(Part("action", size=3),), cameras=cameras)

    def widened(frame):
        del frame["subtask"]
        return frame | {
            "action": np.float32([*frame["action"], frame["state"][0]]),
            WRIST: toy.picture("left"),
        }

    return toy.record(tmp_path_factory.mktemp("wide") / "data", robot, widened)


@pytest.fixture(scope="module")
def small_smolvlm(tmp_path_factory):
    return toy.write_small_smolvlm(tmp_path_factory.mktemp("smolvlm"))


def test_without_labels_the_task_is_the_subtask_and_the_policy_says_so(train, unlabelled, caplog):
    policy = actuo.load_policy(train("pi05", data=[unlabelled]))
    assert "each task is its own subtask" in caplog.text
    assert (policy.metadata["subtasks"], policy.metadata["task_as_subtask"]) == (False, ["wide"])
    assert policy.infer(toy.observation() | {WRIST: toy.picture("left")})["subtask"] == "move it up"


def test_a_batch_mixes_robots_subtasks_and_image_text_by_weight(demonstrations, unlabelled, questions):
    data, weights = [str(path) for path in (demonstrations, questions, unlabelled)], (3, 2, 1)
    sources, texts = open_sources(data, weights=weights, held_out=0), open_texts(data, weights)
    choices = Choices(batch_size=8, image_size=32, text_image_size=64, weights=weights, target="toy")
    first, second = make_stages("pi05", sources, choices, None, texts)
    assert [len(stage.sources) for stage in (first, second)] == [2, 1]
    assert (first.plan.model.expert, second.plan.model.flow_weight, second.texts) == (None, 10, texts)

    manifest = fit_manifest(first.plan, sources, None, texts)
    batch, vocabulary = open_batches(first.plan, manifest, sources, texts)[0].batch(0), manifest.vocabulary
    assert batch.observation.action_mask.sum(1).tolist() == [2] * 6 + [3] * 2
    prompts = [vocabulary.decode(row - 1) for row in batch.observation.prompt]
    assert all(" 0 joint-delta " in prompt and "move it" not in prompt for prompt in prompts[:6])
    assert all(" 1 joint-absolute move it " in prompt for prompt in prompts[6:])
    for tokens, actions, real, mask in zip(
        batch.tokens, batch.actions, batch.step_mask, batch.observation.action_mask, strict=True
    ):
        chunk, _ = manifest.language.read_chunk(tokens, manifest.shapes.horizon, int(mask.sum()))
        assert np.abs(chunk - actions[:, mask].numpy())[real].max() < 0.15
    assert batch.image_text.observation.images.shape == (4, 1, 1, 64, 64, 3)
    assert batch.subtasks.observation.images.shape == (2, 1, 2, 64, 64, 3)
    said = {vocabulary.read_answer(row - 1)[0] for row in batch.subtasks.answer}
    assert said <= {"reach", "carry up", "carry down"}


def test_rt2s_flag_is_set_at_an_episodes_last_frame(demonstrations):
    sources = open_sources([str(demonstrations)], held_out=0)
    [stage] = make_stages("rt2", sources, Choices(batch_size=48, image_size=32))
    manifest = fit_manifest(stage.plan, sources)
    loader = open_batches(stage.plan, manifest, sources)[0]
    flags = [manifest.language.read_chunk(row, 1, 2)[1] for row in loader.batch(0).tokens]
    assert sorted(loader.rows(0)[0][flags]) == [11, 23, 35, 47]


def test_the_levels_may_use_different_cameras(train, tmp_path):
    robot = replace(toy.ROBOT, cameras=(*toy.ROBOT.cameras, Camera(WRIST, "wrist")))
    data = toy.record(tmp_path / "data", robot, lambda frame: frame | {WRIST: toy.picture("left")})
    options = ("--subtask-cameras", "top", "--action-cameras", WRIST, "--text-image-size", 64)
    policy = actuo.load_policy(train("pi05", "--method", "insulated", *options, data=[data]))
    policy.warm_up()
    acting = {"state": np.zeros(1), WRIST: toy.picture("left"), "prompt": "move it up"}
    assert policy.infer(acting | {"subtask": "reach"})["actions"].shape == (8, 2)
    with pytest.raises(ActuoError, match=r"no 'observation\.images\.top'"):
        policy.infer(acting)
    request = policy.prepare(toy.observation() | acting)
    assert request.observation.camera_mask.tolist() == [[False, True]]
    assert request.planning.observation.camera_mask.tolist() == [[True, False]]
    assert (request.observation.images.shape[3], request.planning.observation.images.shape[3]) == (32, 64)


def test_frames_may_be_shrunk_only_where_one_size_serves(train, rt2_run):
    runs = rt2_run, train("rt2", "--text-image-size", 64)
    assert [actuo.load_policy(run).metadata["shrink_to"] for run in runs] == [32, None]


def test_fine_tuning_keeps_the_vocabulary_and_the_weights(train, pi05_run, unlabelled):
    tuned = train("pi05", "--from", pi05_run, "--learning-rate", 1e-9, data=[unlabelled])
    for name in ("tokenizer.json", "fast/tokenizer.json"):
        assert (tuned / "vocabulary" / name).read_bytes() == (pi05_run / "vocabulary" / name).read_bytes()
    before, after = (load_file(run / "model.safetensors") for run in (pi05_run, tuned))
    resized = {name for name in before if before[name].shape != after[name].shape}
    outermost = {"expert.input.weight", "expert.output.weight", "expert.output.bias"}
    assert resized == outermost | {"backbone.pointers.outputs"}
    torch.testing.assert_close(*({n: each[n] for n in before.keys() - resized} for each in (before, after)))


def test_fine_tuning_refuses_what_would_lose_the_parent(refused, demonstrations, pi05_run, tmp_path):
    command = ("train", "pi05", "--data", demonstrations, "--from", pi05_run, "--out", tmp_path / "run")
    for method in ("stages", "fast"):
        assert "throw away the expert" in refused(*command, "--method", method)
    assert "stays one" in refused(*command, "--preset", "smol")


@pytest.mark.parametrize(("recipe", "mixed"), [("rt2", False), ("pi05", True)])
def test_a_robot_needs_no_camera(train, demonstrations, tmp_path, recipe, mixed):
    blind = toy.record(tmp_path / "blind", replace(toy.ROBOT, name="blind", cameras=()))
    policy = actuo.load_policy(train(recipe, data=[blind, demonstrations][: 1 + mixed]))
    policy.warm_up()
    assert np.isfinite(policy.infer(toy.observation() | {"embodiment": "blind"})["actions"]).all()


def test_the_released_fast_vocabulary_can_be_used(train, real_data):
    run = train("pi05", "--fast", real_data("fast_vocabulary"))
    fast = load_checkpoint(run)[0].vocabulary.fast
    assert (len(fast), fast.min_token) == (2048, -354)


@pytest.mark.parametrize("recipe", ["rt2", "pi05"])
def test_a_pretrained_backbone_is_tuned_and_then_needed_no_more(train, small_smolvlm, recipe):
    run = train(
        recipe,
        "--preset",
        "smol",
        "--backbone",
        small_smolvlm,
        "--lora",
        2,
        "--freeze",
        "vision",
        "--horizon",
        2,
    )
    manifest, model = load_checkpoint(run)
    original = Pretrained(small_smolvlm).backbone().state_dict()
    changed = {n.split(".")[0] for n, t in model.backbone.state_dict().items() if not t.equal(original[n])}
    assert "language" in changed
    assert "vision" not in changed
    assert str(small_smolvlm) not in (run / "policy.json").read_text()
    assert recipe == "rt2" or manifest.model.insulated
    assert actuo.load_policy(run).infer(toy.observation())["actions"].shape == (2, 2)
    asked = manifest.language.asking(np.zeros((1, 16, 16, 3), np.uint8), ["Why?"])
    length = model.read_prefix(asked).real.shape[1]
    assert length == len(manifest.vocabulary.prompt("Why?", picture_tokens=1))


def test_the_papers_expert_follows_from_paligemma():
    assert expert_for(PALIGEMMA.language) == GEMMA_300M


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rt2", "--method", "flow"], "--method is not for rt2"),
        (["flow", "--preset", "smol"], "for rt2 and pi05"),
        (["pi05", "--history", 2], "--history is not for pi05"),
        (["pi05", "--backbone", "some/where"], "take a --backbone"),
        (["pi05", "--image-size", 40], "multiple of 32"),
        (["pi05", "--steps", 1], "Each of the two stages"),
        (["pi05", "--target", "tov"], "no robot 'tov'"),
        (["pi05", "--method", "flow", "--target", "toy"], "for --method stages"),
        (["pi05", "--freeze", "vision"], "keep its weights random"),
        (["pi05", "--subtask-cameras", "tpo"], "camera 'tpo'"),
    ],
)
def test_mistakes_get_one_message_before_anything_is_written(
    refused, demonstrations, tmp_path, arguments, message
):
    assert message in refused("train", *arguments, "--data", demonstrations, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_image_text_that_cannot_be_learned_is_refused(refused, demonstrations, questions, tmp_path):
    out = ("--out", tmp_path / "run")
    assert "only rt2, pi05" in refused("train", "flow", "--data", demonstrations, questions, *out)
    assert "of demonstrations" in refused("train", "rt2", "--data", questions, *out)
    line = {"image": str(questions.parent / "blue-left.png"), "prompt": "Why?", "answer": "So."}
    boxes = [{"label": "a", "box": [0, 0, 1, 1]}] * 50
    for long in ({"answer": "so " * 300}, {"prompt": "a " * 600}, {"boxes": boxes}):
        (tmp_path / "long.jsonl").write_text("\n" + json.dumps(line | long))
        assert "long.jsonl, line 2" in refused(
            "train", "pi05", "--data", demonstrations, tmp_path / "long.jsonl", *out
        )


def test_fast_alone_has_no_expert_and_decodes_its_chunks(train):
    folder = train("pi05", "--method", "fast", "--horizon", 3)
    assert not [name for name in load_file(folder / "model.safetensors") if name.startswith("expert.")]
    assert actuo.load_policy(folder).infer(toy.observation())["actions"].shape == (3, 2)


@pytest.mark.parametrize(("settings", "warned"), [({}, True), ({"arm": "other"}, False)])
def test_robots_are_called_twins_only_if_their_settings_agree_too(
    demonstrations, tmp_path, caplog, settings, warned
):
    other = toy.record(tmp_path / "data", replace(toy.ROBOT, name="other", settings=settings))
    open_sources([str(demonstrations), str(other)])
    assert ("differ only in name" in caplog.text) == warned
