"""The client fits large frames to the model's size before it sends them."""

import numpy as np
import pytest
from servers import serving
from synthetic import random_episodes, run, write_zarr

from actuo import ActuoError, load_policy, open_dataset
from actuo.remote import wire
from actuo.remote.client import RemotePolicy

PICTURE = np.random.default_rng(0).integers(256, size=(181, 322, 3), dtype=np.uint8)


def test_frames_too_large_for_a_message_give_exactly_the_local_reply(policy, frame, monkeypatch):
    with serving(policy) as address, RemotePolicy(address) as remote:
        monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", PICTURE.nbytes)
        for picture in (PICTURE, PICTURE[None], PICTURE.transpose(2, 0, 1) / 255, PICTURE[..., :1]):
            observation = frame | {"top": picture}
            here, there = (each.infer(observation, seed=0)["actions"] for each in (policy, remote))
            np.testing.assert_array_equal(there, here)
            assert observation["top"] is picture


def test_a_camera_of_another_robot_may_hold_anything(tmp_path):
    paths = [write_zarr(tmp_path / f"{key}.zarr", random_episodes(cameras=(key,))) for key in ("top", "side")]
    run("train", "flow", "--data", *paths, "--out", tmp_path / "run", "--steps", 1, "--image-size", 32)
    frame = open_dataset(paths[0]).episodes[0].frame(0) | {"side": np.zeros((200, 200, 4), np.uint8)}
    with serving(load_policy(tmp_path / "run")) as address, RemotePolicy(address, "top") as remote:
        assert remote.infer(frame)["actions"].shape == (16, 2)


@pytest.mark.parametrize(
    "picture",
    [np.stack([PICTURE] * 2), PICTURE.reshape(181, -1), PICTURE[..., :2], PICTURE - 0.5, PICTURE > 9],
    ids=["history", "flat", "channels", "range", "booleans"],
)
def test_bad_frames_get_the_local_message(policy, frame, picture):
    with pytest.raises(ActuoError) as here:
        policy.infer(frame | {"top": picture})
    with serving(policy) as address, RemotePolicy(address) as remote, pytest.raises(ActuoError) as there:
        remote.infer(frame | {"top": picture})
    assert str(there.value) == str(here.value)
