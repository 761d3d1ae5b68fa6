"""LeRobot itself loads what the recorder and `convert` write."""

import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from actuo import Recorder, open_dataset
from actuo.data.convert import convert
from actuo.embodiment import Camera, Embodiment, Part, load_embodiment

LENGTHS = (9, 1, 6)
SIZES = {"small": (96, 96), "odd": (45, 67), "large": (240, 320), "large_odd": (241, 321)}
CAMERAS = [f"observation.images.{name}" for name in SIZES]
ARM = Embodiment(
    "arm", action=(Part("action", dimensions=("x", "y")),), cameras=tuple(Camera(key) for key in CAMERAS)
)


def picture(size, step):
    rows, columns = np.indices(size)
    waves = [np.sin(rows / 9 + step), np.cos(columns / 13 - step), np.sin((rows + columns) / 17 + step)]
    return (128 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)


def make_frame(step):
    random = np.random.default_rng(step)
    return {
        "action": random.normal(size=2).astype(np.float32),
        "observation.state": random.normal(size=3),
        "pose": random.normal(size=(4, 4)).astype(np.float32),
        "depth": random.integers(60_000, size=(3, 5, 1), dtype=np.uint16),
        "next.reward": step / 7,
        "next.done": step % 2 == 0,
        "count": np.array([2**40 + step]),
        "note": f"café {step}",
        "prompt": ("pack the tea", "", "range le thé\n")[step // 4 % 3],
        "subtask": ("reach", "grasp", "", "reach")[step // 2 % 4],
        **{key: picture(size, step) for key, size in zip(CAMERAS, SIZES.values(), strict=True)},
    }


FRAMES = [make_frame(step) for step in range(sum(LENGTHS))]
EPISODES = [FRAMES[a:b] for a, b in itertools.pairwise(np.cumsum([0, *LENGTHS]))]


def record(path, episodes, **options):
    for episode in episodes:  # Reopened each time, so that continuing is covered too.
        with Recorder(path, fps=29.97, embodiment=ARM, **options) as recorder:
            for frame in episode:
                recorder.add(frame)
            recorder.save_episode()
    return path


def crash_states(folder):
    """Copies of a recording as a kill would leave it before each rename of its second save."""
    root = record(folder / "live", EPISODES[1:2])
    states, rename = [], Path.replace

    def copy_then_rename(path, target):
        states.append(shutil.copytree(root, folder / f"crash-{len(states)}"))
        return rename(path, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_rename)
        record(root, EPISODES[:1])
    return states


def read_back(root):
    with np.load(f"{root}.npz") as arrays:
        return json.loads(Path(f"{root}.json").read_text()) | dict(arrays)


def decoded(root, key):
    return np.stack([f for e in open_dataset(root).episodes for f in e.cameras[key].read(0, len(e))])


@pytest.fixture(scope="module")
def folder(run_peer, tmp_path_factory):
    """Holds all of the recordings, read in one run since LeRobot is slow to start."""
    folder = tmp_path_factory.mktemp("recordings")
    roots = [record(folder / "default", EPISODES), record(folder / "exact", EPISODES, lossless=True)]
    run_peer("lerobot_dump.py", *roots, *crash_states(folder))
    return folder


def test_tables_and_text_are_equal(folder):
    seen = read_back(folder / "default")
    assert (seen["episodes"], seen["fps"], seen["robot"]) == (3, 29.97, "arm")
    for key in FRAMES[0].keys() - {*CAMERAS, "prompt", "subtask"}:
        expected = np.array([frame[key] for frame in FRAMES])
        np.testing.assert_array_equal(seen[key], expected[:, 0] if key == "count" else expected, key)
    assert seen["tasks"] == [frame["prompt"] for frame in FRAMES]
    assert seen["subtasks"] == [frame["subtask"] for frame in FRAMES]
    assert seen["episode_index"].tolist() == np.repeat(range(3), LENGTHS).tolist()
    assert seen["names"]["action"] == ["x", "y"]
    np.testing.assert_array_equal(seen["last_chunks"][:, 1], seen["action"][[11, 12, 13, 14, 15, 15]])
    np.testing.assert_allclose(seen["stats"]["action"]["q99"], np.quantile(seen["action"], 0.99, axis=0))
    assert np.shape(seen["stats"][CAMERAS[0]]["mean"]) == (3, 1, 1)


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
@pytest.mark.parametrize("key", CAMERAS)
def test_frames_are_equal(folder, backend, key):
    given = np.stack([frame[key] for frame in FRAMES])
    seen = read_back(folder / "default")
    assert seen["backend"] == "torchcodec"
    frames = seen[f"{backend}/{key}"]
    np.testing.assert_array_equal(frames, decoded(folder / "default", key))
    assert np.abs(frames.astype(int) - given).mean(axis=(1, 2, 3)).max() < 5  # Neighbours differ by 50.
    np.testing.assert_array_equal(read_back(folder / "exact")[f"{backend}/{key}"], given)


def test_a_recording_opens_at_every_moment_of_a_save(folder):
    states = [path for path in folder.glob("crash-*") if path.is_dir()]
    assert len(states) > 8
    for state in states:
        seen = read_back(state)
        assert seen["tasks"] == [frame["prompt"] for frame in EPISODES[1]]
        np.testing.assert_array_equal(seen["action"], [frame["action"] for frame in EPISODES[1]])


def test_converted_real_data_has_the_keys_that_lerobot_trains_on(run_peer, real_data, tmp_path):
    sources = {name: open_dataset(real_data(name)) for name in ("pusht.zarr", "bridge_rlds")}
    sources = {name: replace(data, episodes=list(data.episodes)[:2]) for name, data in sources.items()}
    convert(sources["pusht.zarr"], tmp_path / "pusht", load_embodiment("pusht-pixels"), lossless=True)
    convert(sources["bridge_rlds"], tmp_path / "bridge", fps=5)
    run_peer("lerobot_dump.py", tmp_path / "pusht", tmp_path / "bridge")

    seen, episodes = read_back(tmp_path / "pusht"), sources["pusht.zarr"].episodes
    assert seen["policy"] == {
        "action": ["ACTION", [2]],
        "observation.state": ["STATE", [2]],
        "observation.images.img": ["VISUAL", [3, 96, 96]],
    }
    np.testing.assert_array_equal(seen["action"], np.concatenate([e.columns["action"] for e in episodes]))
    np.testing.assert_array_equal(seen["torchcodec/observation.images.img"][-1], episodes[1].frame(-1)["img"])
    seen, episodes = read_back(tmp_path / "bridge"), sources["bridge_rlds"].episodes
    assert seen["policy"]["action"] == ["ACTION", [7]]
    assert seen["tasks"] == [prompt for episode in episodes for prompt in episode.prompts]
