import re
from itertools import groupby

import numpy as np
import pytest
from synthetic import run

import actuo
from actuo.data.describe import describe
from actuo.data.image_text import ImageTextFile
from actuo.envs import episode_seed, find_task
from actuo.envs.collect import IMAGE_TEXT
from actuo.envs.darkstore.catalogue import make_catalogue
from actuo.images import fit_image

COLLECT = ("collect", "darkstore", "--level", "standard", "--arm", "ur5e")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("store") / "data"
    run(*COLLECT, "--episodes", 4, "--shelves", 4, "--processes", 2, "--out", out)
    return out


def names_in(texts):
    """By split, the products that the texts name."""
    words = set(re.findall(r"[A-Z][a-z]+ [a-z]+", " ".join(texts)))
    return {split: words & {p.name for p in products} for split, products in make_catalogue().items()}


def test_each_frame_has_the_subtask_and_the_targets_box(folder):
    for episode in actuo.open_dataset(folder).episodes:
        [[name], _, _] = names_in(episode.prompts).values()
        subtasks = [subtask for subtask, _ in groupby(episode.columns["subtask"])]
        assert subtasks[0] == f"pick up the {name}"
        assert subtasks[-1] == f"put the {name} in tote {episode.prompts[0][-1]}"
        product = next(product for product in make_catalogue()["seen"] if product.name == name)
        first = episode.frame(0)
        left, top, right, bottom = (96 * first["box.scene"]).round().astype(int)
        pixels = first["observation.images.scene"][top:bottom, left:right].reshape(-1, 3).astype(float)
        hues = pixels / np.linalg.norm(pixels, axis=1, keepdims=True)
        assert (hues @ product.tint / np.linalg.norm(product.tint) > 0.99).sum() >= 10
        assert episode.columns["box.scene"][-1, 2] < 0.4 < first["box.scene"][2]  # The totes are on the left.


def test_nothing_leaks_between_splits(folder):
    texts = [
        text for e in actuo.open_dataset(folder).episodes for text in (*e.prompts, *e.columns["subtask"])
    ]
    demonstrated = names_in(texts)
    examples = list(ImageTextFile(folder / IMAGE_TEXT))
    pictured = names_in(
        f"{e.prompt}, {e.answer}, {', '.join(box.label for box in e.boxes)}" for e in examples
    )
    in_turn = {product.name for product in make_catalogue()["seen"][:4]}
    assert demonstrated == {"seen": in_turn, "catalogue": set(), "unseen": set()}
    for split in ("seen", "catalogue"):  # They are taken in turn, so enough shelves show them all.
        assert pictured[split] >= {product.name for product in make_catalogue()[split][:6]}
    assert not pictured["unseen"]
    assert sum(map(len, pictured.values())) == len({box.label for e in examples for box in e.boxes})


def test_no_demonstration_starts_as_an_evaluation_does(folder):
    with find_task("darkstore", "standard", arm="ur5e").make() as env:
        starts = [env.reset(seed=episode_seed(0, index))[0]["observation.state"][0] for index in range(4)]
    assert not np.isin(
        starts, [e.columns["observation.state"][0, 0] for e in actuo.open_dataset(folder).episodes]
    ).any()


def test_noise_is_executed_but_not_recorded():
    with find_task("darkstore").make() as env:
        env.reset(seed=1, options={"demonstration": 0})
        errors = []
        for _ in range(8):
            before, action = env.now.target, env.expert_action()
            env.step(action)
            errors.append(np.linalg.norm(env.now.target[:3] - before[:3] - action[:3]))
    assert min(errors) < 0.001 < 0.005 < max(errors)


def test_going_on_in_one_process_gives_what_two_gave_at_once(folder, tmp_path, refused):
    for episodes in (1, 2):
        run(*COLLECT, "--episodes", episodes, "--shelves", 0, "--processes", 1, "--out", tmp_path)
    pairs = list(
        zip(actuo.open_dataset(tmp_path).episodes, actuo.open_dataset(folder).episodes, strict=False)
    )
    assert len(pairs) == 2
    for ours, theirs in pairs:
        np.testing.assert_equal(ours.frame(len(ours) - 1), theirs.frame(len(theirs) - 1))
    for other in (("--seed", 1), ("--split", "unseen"), ("--task", "order")):
        assert "Choose another --out" in refused(*COLLECT, "--episodes", 3, "--out", tmp_path, *other)


def test_repeating_the_command_keeps_the_pictures(folder):
    before = (folder / IMAGE_TEXT).read_bytes()
    run(*COLLECT, "--episodes", 1, "--out", folder)
    assert (folder / IMAGE_TEXT).read_bytes() == before


def test_the_large_camera_is_recorded_on_request(tmp_path):
    run("collect", "darkstore", "--episodes", 1, "--shelves", 0, "--large", "--out", tmp_path)
    dataset = actuo.open_dataset(tmp_path)
    assert [camera.name for camera in describe(dataset).cameras] == ["scene", "wrist", "large"]
    frame = dataset.episodes[0].frame(12)
    shrunk = fit_image(frame["observation.images.large"], 96).astype(float)
    assert np.abs(shrunk - frame["observation.images.scene"]).mean() < 5


def test_evaluation_defaults_to_what_the_data_was_collected_on(folder):
    trained_on = describe(actuo.open_dataset(folder))
    expected = {"level": "standard", "split": "seen", "arm": "ur5e", "task": "pick"}
    assert find_task("darkstore", None, trained_on).options.items() >= expected.items()
    assert find_task("darkstore", "first", trained_on, arm="so101").embodiment.name == "darkstore-so101"
    assert find_task("darkstore").options.items() >= (expected | {"level": "first", "arm": "panda"}).items()
