"""What holds for every format."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from dataset_writers import WRITERS, all_frames, aloha, assert_holds, demos, lerobot_v2, lerobot_v3

from actuo.data.describe import describe
from actuo.data.formats import open_dataset
from actuo.errors import ActuoError


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    def write(name, episodes):
        (tmp_path / name).mkdir()
        return WRITERS[request.param](tmp_path / name / "set", episodes)

    return write


def keys(path):
    return [source.content_key() for e in open_dataset(path).episodes for source in e.cameras.values()]


def snapshot(folder):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


def test_every_format_gives_the_same_episodes_and_is_left_untouched(write, tmp_path):
    path = write("a", demos())
    before = snapshot(tmp_path)
    dataset = open_dataset(path)
    assert_holds(dataset, demos())
    keys(path)
    assert snapshot(tmp_path) == before
    with pytest.raises(ActuoError, match="has 5 frames"):  # Not the next episode's first.
        list(dataset.episodes[0].cameras[dataset.cameras[0]].read(4, 6))


def test_threads_read_single_frames_at_random(write):
    episodes, dataset = demos(), open_dataset(write("a", demos()))
    picks = np.random.default_rng(0).integers(0, (3, 4), (40, 2)).tolist()
    with ThreadPoolExecutor(4) as threads:
        frames = threads.map(lambda p: dataset.episodes[p[0]].frame(p[1])[dataset.cameras[0]], picks)
        np.testing.assert_array_equal(list(frames), [episodes[e].frames[row] for e, row in picks])


def test_content_keys_follow_the_frames_and_not_the_place(write, tmp_path):
    path = write("a", demos())
    original = keys(path)
    assert len(set(original)) == 3
    shutil.copytree(tmp_path / "a", tmp_path / "copy", copy_function=shutil.copy)
    assert keys(tmp_path / "copy" / path.relative_to(tmp_path / "a")) == original

    changed = demos()
    changed[1].frames[3, 0, 0, 0] ^= 1
    shutil.rmtree(tmp_path / "a")
    assert keys(write("a", changed))[1] != original[1]


def test_damage_to_any_file_gives_only_messages(write, tmp_path):
    path, rng, refused = write("a", demos()), np.random.default_rng(0), 0
    files = sorted(file for file in tmp_path.rglob("*") if file.is_file())
    for trial in range(int(os.environ.get("ACTUO_TEST_TRIALS", 12))):
        file = files[rng.integers(len(files))]
        whole = file.read_bytes()
        damaged = bytearray(whole if trial % 3 else whole[: rng.integers(len(whole))])
        for at in rng.integers(len(whole), size=3 if trial % 3 else 0):
            damaged[at] = rng.integers(256)
        file.write_bytes(damaged)
        refused += 1
        with suppress(ActuoError):
            dataset = open_dataset(path)
            describe(dataset)
            for episode in dataset.episodes:
                episode.frame(0)
                for key, source in episode.cameras.items():
                    source.content_key()
                    all_frames(episode, key)
            refused -= 1
        file.write_bytes(whole)
    assert refused > 0
    assert_holds(open_dataset(path), demos())


def test_open_files_are_bounded(tmp_path):
    root = lerobot_v2(tmp_path / "set", demos() * 25)
    before = len(list(os.scandir("/dev/fd")))
    dataset = open_dataset(root)
    assert [episode.frame(0)["episode_index"] for episode in dataset.episodes] == list(range(75))
    assert len(list(os.scandir("/dev/fd"))) - before <= 40


def test_a_lone_dataset_below_the_folder_is_found(tmp_path):
    lerobot_v3(tmp_path / "unzipped" / "first", demos())
    assert_holds(open_dataset(tmp_path), demos())
    aloha(tmp_path / "unzipped" / "second", demos())
    with pytest.raises(ActuoError, match=r"2 datasets \(unzipped/first, unzipped/second\)"):
        open_dataset(tmp_path)


def test_a_folder_of_something_else_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ActuoError, match="not a dataset that Actuo recognises"):
            open_dataset(path)
