import json
import resource
import signal
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest

from actuo import ActuoError, Recorder, open_dataset
from actuo.cli import main
from actuo.data.convert import convert
from actuo.data.dataset import Dataset, Episode, FrameSource
from actuo.data.recording import folder
from actuo.embodiment import Camera, Embodiment, Part, join_parts
from actuo.schema import from_plain

LENGTH = 4


class Noise(FrameSource):
    location = "noise"

    def __init__(self, seed, readable=LENGTH):
        self.pixels = np.random.default_rng(seed).integers(256, size=(LENGTH, 9, 14, 3), dtype=np.uint8)
        self.readable = readable

    def read(self, start, stop):
        yield from self.pixels[start : min(stop, self.readable)]
        if stop > self.readable:
            raise ActuoError("The video is truncated.")

    def content_key(self):
        return self.pixels.tobytes().hex()


def text(*values):
    return np.array(values, dtype=object)


def episode(index, split="train", cameras=None, **extra):
    random = np.random.default_rng(index)
    columns = {
        "actions": random.normal(size=(LENGTH, 3)),
        "obs/joints": random.normal(size=(LENGTH, 4)).astype(np.float32),
        "prompt": text(*[f"task {index}"] * LENGTH),
    }
    cameras = {"obs/top": Noise(index)} if cameras is None else cameras
    return Episode(index, LENGTH, lambda: columns | extra, cameras, split)


@pytest.fixture
def dataset(tmp_path):
    return lambda *episodes, fps=10: Dataset(tmp_path / "source", "test", episodes, fps=fps, robot="arm")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def stored_embodiment(path):
    return from_plain(
        Embodiment, json.loads((path / "meta" / "actuo_embodiment.json").read_text()), "embodiment"
    )


def pictures(episode, key):
    return np.stack(list(episode.cameras[key].read(0, len(episode))))


def test_everything_is_kept_across_a_rollover(dataset, out, monkeypatch):
    monkeypatch.setattr(folder, "_FILES_PER_CHUNK", 2)
    extra = {
        "done": np.arange(LENGTH) == 3,
        "pose": np.arange(LENGTH * 6, dtype=np.int16).reshape(-1, 2, 3),
        "note": text("é", "", "a\nb", "c"),
        "force": np.array([1, np.nan, 3, np.inf]),
    }
    subtasks = text("reach", "reach", "grasp", "")
    source = dataset(
        episode(0, **extra),
        episode(1, "val", **extra),
        episode(2, subtask=subtasks, **extra),
        episode(5, "test", **extra),
        episode(7, **extra),
    )
    convert(source, out, lossless=True)
    copy = open_dataset(out)
    assert (copy.format, copy.fps, copy.robot) == ("lerobot-v3.0", 10, "arm")
    for old, new in zip([source.episodes[i] for i in (0, 2, 4, 3, 1)], copy.episodes, strict=True):
        assert (new.split, new.prompts) == (old.split, old.prompts)
        np.testing.assert_array_equal(new.columns["action"], old.columns["actions"], strict=True)
        np.testing.assert_array_equal(pictures(new, "observation.images.top"), pictures(old, "obs/top"))
        for key, values in extra.items():
            np.testing.assert_array_equal(new.columns[key], values, strict=True)
    assert copy.episodes[1].columns["subtask"].tolist() == subtasks.tolist()
    assert json.loads((out / "meta" / "stats.json").read_text())["force"]["mean"] == [2]


def test_parts_are_joined_under_the_keys_that_lerobot_trains_on(dataset, out):
    source = dataset(episode(0, action=np.arange(LENGTH), task=text(*"abcd")))
    declared = Embodiment(
        "arm",
        action=(Part("actions", "move", start=1, dimensions=("y", "z")), Part("action", "grip", size=1)),
        state=(Part("obs/joints", size=4),),
        cameras=(Camera("obs/top"),),
    )
    convert(source, out, declared)
    copy, stored = open_dataset(out), stored_embodiment(out)
    old, new = source.episodes[0], copy.episodes[0]
    for before, after in ((declared.action, stored.action), (declared.state, stored.state)):
        assert [part.name for part in after] == [part.name for part in before]
        expected = join_parts(before, {part.key: old.vectors(part.key) for part in before})
        np.testing.assert_array_equal(join_parts(after, {p.key: new.vectors(p.key) for p in after}), expected)
    assert stored.widths == {"action": 3, "observation.state": 4}
    assert stored.cameras == (Camera("observation.images.top", "obs/top"),)
    assert copy.dimension_names["action"] == ("y", "z", "grip")
    for key, kept in {"actions": "actions", "action": "source.action", "task": "source.task"}.items():
        np.testing.assert_array_equal(new.columns[kept], old.columns[key])


def test_what_differs_between_episodes_is_widened_marked_or_named(dataset, out, caplog):
    both = {"obs/top": Noise(0), "top": Noise(1)}
    source = dataset(
        episode(0, reward=np.ones(LENGTH, int), rare=np.ones(LENGTH), ragged=np.ones((LENGTH, 2))),
        episode(1, cameras=both, reward=np.full(LENGTH, 0.5), ragged=np.ones((LENGTH, 3))),
    )
    convert(source, out, lossless=True)
    first, second = open_dataset(out).episodes
    assert second.columns["reward"].tolist() == [0.5] * LENGTH
    assert "'rare' is left out" in caplog.text
    assert "'ragged' is left out" in caplog.text
    key = "observation.images.top_"
    assert [e.columns[f"present.{key}"].all() for e in (first, second)] == [False, True]
    assert not pictures(first, key).any()
    np.testing.assert_array_equal(pictures(second, key), both["top"].pixels)


@pytest.mark.parametrize(
    ("stated", "given", "message"), [(None, None, "--fps"), (10, 30, "not resampled"), (None, 0, "must be")]
)
def test_the_rate_is_never_guessed_or_overridden(dataset, out, stated, given, message):
    with pytest.raises(ActuoError, match=message):
        convert(dataset(episode(0), fps=stated), out, fps=given)
    assert not out.exists()
    convert(dataset(episode(0), fps=None), out, fps=12.5)
    assert open_dataset(out).fps == 12.5


def test_the_output_is_new_and_outside_the_source(dataset, out, tmp_path):
    source = dataset(episode(0))
    source.path.mkdir()
    (tmp_path / "link").symlink_to(source.path)
    for inside in (source.path, source.path / "copy", tmp_path / "link" / "copy"):
        with pytest.raises(ActuoError, match="inside the dataset"):
            convert(source, inside)
    assert not any(source.path.iterdir())
    convert(source, out)
    with pytest.raises(ActuoError, match="never overwritten"):
        convert(source, out)
    with Recorder(out) as recorder:
        assert recorder.episodes == 1


def test_a_failed_conversion_leaves_no_dataset(dataset, out):
    with pytest.raises(ActuoError, match=r"episode 1\. The video is truncated"):
        convert(dataset(episode(0), episode(1, cameras={"obs/top": Noise(1, readable=2)})), out)
    assert [path.name for path in out.rglob("*") if path.is_file()] in ([], ["lock"])


def test_a_damaged_episode_can_be_excluded_as_its_message_says(dataset, out, tmp_path):
    convert(dataset(episode(0), episode(1), episode(2)), tmp_path / "first")
    sorted((tmp_path / "first" / "data").rglob("*.parquet"))[1].unlink()
    command = ["convert", str(tmp_path / "first"), "--out", str(out)]
    for more, message in {
        "": "--exclude 1",
        "--exclude 7": "no episode 7",
        "--exclude 0 1 2": "leaves no",
    }.items():
        with pytest.raises(SystemExit, match=message):
            main([*command, *more.split()])
    main([*command, "--exclude", "1"])
    assert [each.prompts[0] for each in open_dataset(out).episodes] == ["task 0", "task 2"]


def test_a_disk_that_refuses_writes_leaves_no_dataset(dataset, out):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, before[1]))
    try:
        with pytest.raises(ActuoError, match=r"out: File too large\. Nothing was converted"):
            convert(dataset(episode(0)), out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not (out / "meta").exists()


DIE_AFTER_ONE_EPISODE = """
import os, sys
from actuo import Recorder, cli
save = Recorder.save_episode
Recorder.save_episode = lambda *args: (save(*args), os.kill(os.getpid(), 9))
cli.main(sys.argv[1:])
"""


def test_a_killed_command_leaves_no_dataset_and_can_be_run_again(dataset, out, tmp_path, capsys):
    convert(dataset(episode(0), episode(1)), tmp_path / "first")
    before = {path: path.read_bytes() for path in (tmp_path / "first").rglob("*") if path.is_file()}
    command = ["convert", str(tmp_path / "first"), "--out", str(out), "--lossless"]
    assert (
        subprocess.run([sys.executable, "-c", DIE_AFTER_ONE_EPISODE, *command]).returncode == -signal.SIGKILL
    )
    with pytest.raises(ActuoError):
        open_dataset(out)
    main(command)
    assert "2 episodes" in capsys.readouterr().out
    np.testing.assert_equal(*(open_dataset(path).episodes[1].frame(2) for path in (out, tmp_path / "first")))
    assert before == {path: path.read_bytes() for path in (tmp_path / "first").rglob("*") if path.is_file()}


def test_lost_columns_block_no_conversion(dataset, out, caplog):
    source = replace(dataset(episode(0, actions=np.ones(LENGTH))), declared_widths={"actions": 7})
    convert(source, out)
    assert "'actions' stores 1 of the 7" in caplog.text
    assert open_dataset(out).episodes[0].columns["actions"].tolist() == [1] * LENGTH


def test_tables_are_not_held(dataset, out):
    loaded, held = [], []

    def load():
        held.append(sum(reference() is not None for reference in loaded))
        values = np.ones((LENGTH, 2))
        loaded.append(weakref.ref(values))
        return {"action": values, "state": values}

    convert(dataset(*(Episode(index, LENGTH, load, {}) for index in range(12))), out)
    assert max(held) < 6


@pytest.mark.parametrize("name", ["cr5_v21", "pusht_scripted_v30", "bridge_rlds"])
def test_real_data_keeps_its_values(real_data, out, name):
    source = open_dataset(real_data(name))
    source = replace(source, episodes=[source.episodes[1]])
    convert(source, out, fps=source.fps or 5)
    old, new = source.episodes[0], open_dataset(out).episodes[0]
    assert new.prompts == old.prompts
    for key in old.columns.keys() - {"index", "episode_index", "task_index", "timestamp"}:
        assert any(np.array_equal(old.columns[key], values) for values in new.columns.values()), key
    if name == "cr5_v21":  # Its clock drifts, which LeRobot's reader would refuse.
        np.testing.assert_array_equal(new.columns["source.timestamp"], old.columns["timestamp"])
    for old_camera, new_camera in zip(old.cameras.values(), new.cameras.values(), strict=True):
        [a], [b] = old_camera.read(7, 8), new_camera.read(7, 8)
        assert np.abs(a.astype(int) - b).mean() < 3
