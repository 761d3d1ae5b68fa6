"""What `infer` makes of the observations that people really send."""

import subprocess
import sys
from itertools import permutations

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from synthetic import random_episodes, run, write_zarr

import actuo
from actuo import ActuoError
from actuo.checkpoint import load_checkpoint
from actuo.codec.text import tokenise
from actuo.data.table import Table
from actuo.images import as_uint8, fit_image, resized
from actuo.training.samples import Samples


@pytest.fixture(scope="module")
def policy(camera_run):
    return actuo.load_policy(camera_run[0])


@pytest.fixture
def frame(camera_run):
    return actuo.open_dataset(camera_run[1]).episodes[1].frame(5)


def actions(policy, observation):
    return policy.infer(observation, seed=0)["actions"]


def test_a_reply_has_the_documented_form(policy, frame):
    chunk = actions(policy, frame)
    assert (chunk.shape, chunk.dtype) == ((16, 2), np.float32)
    assert [policy.metadata[key] for key in ("history", "horizon", "execute")] == [1, 16, 4]
    assert policy.metadata["embodiment"]["name"] == "arm"


def test_seed_or_noise_decides_the_chunk_and_nothing_is_remembered(policy, frame):
    first = actions(policy, frame)
    assert not np.array_equal(policy.infer(frame)["actions"], policy.infer(frame)["actions"])
    assert np.array_equal(actions(policy, frame), first)
    noise = np.random.default_rng(0).standard_normal((16, 2), dtype=np.float32)
    assert np.array_equal(policy.infer(frame, noise=noise)["actions"], first)
    for bad in ({"noise": noise[:8]}, {"noise": noise * np.nan}, {"seed": -1}, {"seed": "1"}):
        with pytest.raises(ActuoError, match=next(iter(bad))):
            policy.infer(frame, **bad)


def test_a_reply_does_not_depend_on_its_batch_mates(policy, frame):
    together = policy.infer_batch([frame | {"state": frame["state"] + 1}, frame], [5, 0])
    np.testing.assert_allclose(together[1]["actions"], actions(policy, frame), atol=1e-5)


def test_inference_prepares_an_observation_exactly_as_training_does(camera_run, frame):
    [codec] = load_checkpoint(camera_run[0])[0].codecs
    table = Table(actuo.open_dataset(camera_run[1]).episodes, codec.embodiment)
    trained = Samples(table, codec).batch(np.array([12 + 5]), np.random.default_rng(0)).observation
    torch.testing.assert_close(vars(codec.encode(codec.read(frame))), vars(trained), atol=0, rtol=0)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda image: image.transpose(2, 0, 1),
        lambda image: image.transpose(2, 0, 1).copy(),
        lambda image: image[..., ::-1].copy()[..., ::-1],
        lambda image: image / 255,
        lambda image: image.astype(np.float32),
        lambda image: image.astype(np.int64),
        lambda image: torch.from_numpy(image).permute(2, 0, 1) / 255,
        lambda image: image[None],
        lambda image: image.tolist(),
        lambda image: np.pad(image, ((4, 4), (0, 0), (0, 0))),
    ],
    ids=["CHW", "planes", "BGR view", "0-1", "0-255", "int64", "tensor", "history axis", "lists", "padded"],
)
def test_every_usual_form_of_an_image_gives_the_same_actions(policy, frame, rewrite):
    assert np.array_equal(actions(policy, frame | {"top": rewrite(frame["top"])}), actions(policy, frame))


def test_cameras_go_by_name_and_unknown_keys_are_ignored(policy, frame):
    reordered = dict(reversed(frame.items())) | {"battery": object()}
    assert np.array_equal(actions(policy, reordered), actions(policy, frame))
    swapped = frame | {"top": frame["wrist"], "wrist": frame["top"]}
    assert not np.array_equal(actions(policy, swapped), actions(policy, frame))


def test_another_resolution_gives_nearly_the_same_picture(real_data):
    image = actuo.open_dataset(real_data("cr5_v21")).episodes[0].frame(50)["observation.images.top"]
    expected = np.asarray(ImageOps.pad(Image.fromarray(image), (96, 96), Image.Resampling.BILINEAR)).astype(
        int
    )
    for size in ((640, 480), (320, 240), (1280, 960)):
        other = np.asarray(Image.fromarray(image).resize(size))
        assert np.abs(fit_image(other, 96) - expected).mean() < 1


@pytest.mark.parametrize("gap", [None, 2.0])
def test_resizing_does_not_depend_on_the_layout_in_memory(gap):
    frame = np.random.default_rng(0).integers(256, size=(123, 211, 3), dtype=np.uint8)
    expected = Image.fromarray(frame).resize((30, 17), Image.Resampling.BILINEAR, reducing_gap=gap)
    for order in permutations(range(3)):
        for flipped in ((), 0, 1, 2):
            stored = np.flip(frame, flipped).transpose(order).copy()
            view = np.flip(stored.transpose(np.argsort(order)), flipped)
            np.testing.assert_array_equal(resized(view, 17, 30, gap), expected)


def test_a_dark_frame_in_0_255_is_not_taken_for_0_1():
    assert as_uint8(np.array([0.0, 3.0]), "image").tolist() == [0, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": [0.5]}, r"shape \[1\]; send \[3\]"),
        ({"state": 0.5}, r"send \[3\]"),
        ({"state": np.zeros((2, 3))}, "sees one frame"),
        ({"state": [0, np.nan, 0]}, "nan for state_1"),
        ({"state": [0, 1e300, 0]}, "inf for state_1"),
        ({"state": ["a", "b", "c"]}, "must hold numbers"),
        ({"state": [[0, 1], [2]]}, "must hold numbers"),
        ({"top": None}, "must hold numbers"),
        ({"top": np.zeros((24, 32))}, "send"),
        ({"top": np.zeros((24, 32, 4), np.uint8)}, "Send RGB"),
        ({"top": np.zeros((0, 32, 3), np.uint8)}, "Send RGB"),
        ({"top": np.full((24, 32, 3), -0.5)}, "spans -0.5"),
        ({"top": np.full((24, 32, 3), np.nan)}, "spans nan"),
        ({"top": np.full((24, 32, 3), 4000, np.uint16)}, "spans 4000"),
        ({"top": np.full((24, 32, 3), 1.5)}, "neither 0-1 nor"),
        ({"embodiment": "other"}, "drives arm"),
    ],
)
def test_bad_observations_are_refused_by_name(policy, frame, change, message):
    with pytest.raises(ActuoError, match=message):
        policy.infer(frame | change)


def test_a_misspelt_camera_is_named(policy, frame):
    frame["wirst"] = frame.pop("wrist")
    with pytest.raises(ActuoError, match=r"no 'wrist'.*'wirst'"):
        policy.infer(frame)


def test_two_frames_and_an_optional_camera(tmp_path):
    key = "observation.images.wrist"
    data = write_zarr(tmp_path / "data.zarr", random_episodes(cameras=(key,)))
    (tmp_path / "arm.toml").write_text(
        f'history = 2\ncameras = [{{key = "{key}", optional = true}}]\n'
        'state = [{key = "state", size = 2}]\naction = [{key = "action", size = 2}]'
    )
    options = ("--embodiment", tmp_path / "arm.toml", "--steps", 2, "--image-size", 32)
    run("train", "regression", "--data", data, "--out", tmp_path / "run", *options)
    policy, state, images = actuo.load_policy(tmp_path / "run"), np.ones((2, 3)), np.ones((2, 8, 8, 3))
    blind = actions(policy, {"state": state})
    assert not np.array_equal(actions(policy, {"state": state, key: images}), blind)
    assert np.array_equal(actions(policy, {"state": state[:, :2]}), blind)  # The third column is unused.
    for observation in ({"state": state[0, :2]}, {"state": state[0]}, {"state": state, key: images[0]}):
        with pytest.raises(ActuoError, match="stack the last 2 on a leading axis, oldest first"):
            policy.infer(observation)
    with pytest.raises(ActuoError, match=r"'observation\.image\.wrist' but not the camera"):
        policy.infer({"state": state, "observation.image.wrist": images})


def test_prompts_differ_by_words_alone_and_are_never_cut():
    tokens = tokenise(["Café  au lait\n", "cafe\u0301 au lait", "café au"])
    assert tokens[0].tolist() == tokens[1].tolist() != tokens[2].tolist()
    with pytest.raises(ActuoError, match="over 512 bytes"):
        tokenise(["a" * 513])


def test_the_robots_side_imports_none_of_the_extras():
    code = (
        "import sys, actuo.remote.client, actuo.executor, actuo.embodiment.adapter, actuo.loading;"
        "print(*{'torch', 'av', 'zarr', 'pyarrow', 'PIL'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
