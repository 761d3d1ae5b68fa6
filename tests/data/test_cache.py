"""The frame cache: the same bytes whatever its state, within its budget, beside other jobs and faults."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from data.noise_stores import EPISODE_BYTES, LENGTH, SIZE, Noise, assert_right, decoded_by, store_of
from dataset_writers import CAMERA, demos, lerobot_v2, lerobot_v3, replay_buffer, rlds, robomimic

from actuo import ActuoError, open_dataset
from actuo.data import cache, frame_store
from actuo.data.dataset import Episode
from actuo.data.frame_store import FrameStore
from actuo.data.stored import key_of
from actuo.images import fit_image


def job(code):
    """Another process, which has the names of `noise_stores`."""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    start = "import os, pathlib, signal; from actuo.data import frame_store; from noise_stores import *"
    command = [sys.executable, "-c", f"{start}\n{code}"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=variables, text=True, **pipes)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTUO_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ACTUO_CACHE_GB", raising=False)
    return cache.cache_folder()


@pytest.fixture
def room_for(monkeypatch):
    return lambda episodes: monkeypatch.setenv("ACTUO_CACHE_GB", str(episodes * EPISODE_BYTES / 1e9))


def stored_episodes(folder):
    return sum(entry.stat().st_size for entry in folder.glob("*.frames*")) / EPISODE_BYTES


@pytest.mark.parametrize("write", [lerobot_v2, lerobot_v3, rlds, robomimic, replay_buffer])
def test_cached_and_streamed_frames_are_what_inference_sees(write, tmp_path, room_for, monkeypatch):
    monkeypatch.setattr(frame_store, "PIECE_BYTES", 3 * SIZE * SIZE * 3)
    dataset = open_dataset(write(tmp_path / "data", demos()))
    expected = np.stack([fit_image(frame, SIZE) for demo in demos() for frame in demo.frames])
    rows = np.random.default_rng(0).integers(len(expected) - 1, size=(50, 1)) + np.arange(2)
    for episodes in (0, 0.7, 5):
        room_for(episodes)
        store = FrameStore(dataset.episodes, dataset.cameras[0], SIZE)
        assert store.streams == (episodes < 5)
        np.testing.assert_array_equal(store.take(rows), expected[rows])


def test_each_frame_is_decoded_once():
    reads, ready = [], []
    for _ in range(2):
        assert_right(store_of([0, 1, 2, 1], reads.append, advance=ready.append), [0, 1, 2, 1])
    assert len(reads) == 3 * LENGTH
    assert sum(ready) == 2 * 4 * LENGTH


def test_an_episode_without_the_camera_is_black():
    episodes = [Episode(0, 3, dict, {}), Episode(1, LENGTH, dict, {"top": Noise(1, int)})]
    lit = FrameStore(episodes, "top", SIZE).take(np.arange(5)).any(axis=(1, 2, 3))
    assert lit.tolist() == [False, False, False, True, True]


def test_another_size_or_way_of_resizing_gets_entries_of_its_own(monkeypatch):
    assert [decoded_by([0]), decoded_by([0], size=20), decoded_by([0])] == [[0], [0], []]
    monkeypatch.setattr(frame_store, "fit_image", lambda frame, size: fit_image(frame[::-1], size))
    monkeypatch.setattr(frame_store, "_method", frame_store._method.__wrapped__)
    assert decoded_by([0]) == [0]


def test_entries_follow_the_content_and_not_the_path(tmp_path, folder):
    def frames_of(root):
        return FrameStore(open_dataset(root).episodes, CAMERA, SIZE).take(np.arange(5))

    frames_of(lerobot_v2(tmp_path / "a", demos()))
    entries = set(folder.glob("*.frames"))
    frames_of(shutil.copytree(tmp_path / "a", tmp_path / "copy"))
    assert set(folder.glob("*.frames")) == entries
    expected = [fit_image(frame, SIZE) for frame in demos(seed=1)[0].frames]
    np.testing.assert_array_equal(frames_of(lerobot_v2(tmp_path / "a", demos(seed=1))), expected)


def test_a_source_that_changes_while_it_is_read_is_not_cached(folder):
    source = Noise(0, lambda _: setattr(source, "seed", 1))
    with pytest.raises(ActuoError, match="changed while it was read"):
        FrameStore([Episode(0, LENGTH, dict, {"top": source})], "top", SIZE)
    assert stored_episodes(folder) == 0


@pytest.mark.parametrize("episodes", [0, 5])
def test_a_truncated_video_is_named_before_training(tmp_path, room_for, episodes):
    room_for(episodes)
    root = lerobot_v2(tmp_path / "data", demos())
    video = sorted(root.rglob("*.mp4"))[-1]
    os.truncate(video, video.stat().st_size // 2)
    with pytest.raises(ActuoError, match=video.name):
        FrameStore(open_dataset(root).episodes, CAMERA, SIZE)


def test_data_beyond_the_budget_streams_and_says_so_once(folder, room_for, caplog):
    room_for(2.5)
    stores = [store_of(range(5)), store_of(range(5, 8))]
    assert_right(stores[0], range(5))
    assert_right(stores[1], range(5, 8))
    assert stored_episodes(folder) == 2
    assert caplog.text.count("do not all fit") == 1


def test_the_longest_unused_entries_go_first(folder, room_for):
    room_for(3)
    for seed in (0, 1, 2, 0, 3):
        decoded_by([seed])
        for entry in folder.glob("*.frames"):  # A minute passes.
            os.utime(entry, (0, entry.stat().st_mtime - 60))
    assert stored_episodes(folder) == 3
    assert [decoded_by([0, 2, 3]), decoded_by([1])] == [[], [1]]


def test_a_running_job_keeps_its_entries_until_it_dies(folder, room_for):
    room_for(2)
    with job("store = store_of([0, 1]); print(flush=True); input()") as other:
        other.stdout.readline()
        theirs = set(folder.glob("*.frames"))
        assert_right(store_of([2, 3]), [2, 3])
        assert set(folder.glob("*.frames")) == theirs
        assert not store_of([0, 1]).streams  # Sharing them takes no room.
        other.kill()
    assert not store_of([2, 3]).streams
    assert stored_episodes(folder) == 2


def test_eviction_deletes_nothing_but_its_own_files(folder, room_for, tmp_path):
    decoded_by([0, 1])
    name = cache.entry_name("0" * 32, 99999)
    foreign = [folder / "notes.frames", folder / "a.lease", folder / name / "file", folder.parent / name]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    room_for(0.1)
    assert decoded_by([2]) == []
    assert [path.read_text() for path in foreign] == ["mine"] * 4
    assert {path.name for path in folder.glob("*.frames")} == {"notes.frames", name}


def test_concurrent_jobs_share_the_decoding():
    code = """
import time
reads = []
print(flush=True); input()
assert_right(store_of(range(24), lambda seed: (reads.append(seed), time.sleep(0.01))), range(24))
print(len(reads))"""
    with job("frame_store.map_on_cores = map" + code) as first, job(code) as second:
        for each in (first, second):
            each.stdout.readline()
        for each in (first, second):
            print(file=each.stdin, flush=True)
        counts = [int(each.communicate()[0]) for each in (first, second)]
    assert sum(counts) == 24 * LENGTH
    assert min(counts) > 0


def test_a_suspended_job_holds_up_no_other(monkeypatch, folder):
    monkeypatch.setattr(cache, "PATIENCE_S", 0.1)
    with job("store_of([0], lambda _: (print(flush=True), input()))") as other:
        other.stdout.readline()
        assert_right(store_of(range(3)), range(3))
        other.kill()


def test_a_kill_in_the_middle_of_a_write_leaves_nothing_wrong(folder, room_for):
    half = "lambda path, data: (path.write_text('half'), os.kill(os.getpid(), signal.SIGKILL))"
    with job(f"store_of([0]); pathlib.Path.write_bytes = {half}; store_of([1, 2])") as other:
        assert other.wait() == -signal.SIGKILL
    assert list(folder.glob("*.partial"))
    assert decoded_by([0, 1]) == [1]
    assert stored_episodes(folder) == 2
    assert len(list(folder.glob("*.lease"))) == 1
    assert_right(store_of(range(3)), range(3))


def test_truncated_and_deleted_entries_are_decoded_again(folder, caplog):
    store = store_of(range(3))
    cut, gone, _ = folder.glob("*.frames")
    os.truncate(cut, EPISODE_BYTES // 2)
    gone.unlink()
    assert_right(store, range(3))
    assert caplog.text.count("have gone") == 1
    assert len(decoded_by(range(3))) == 2
    assert stored_episodes(folder) == 3


def test_a_disk_that_fills_up_only_slows_the_job(folder):
    decoded_by([0])
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    with job(f"{limit}; assert_right(store_of(range(9)), range(9))") as other:
        said = other.communicate()[1]
    assert other.returncode == 0, said
    assert said.count("Cannot write to the cache") == 1
    assert stored_episodes(folder) == 1


def test_a_cache_that_cannot_be_written_is_still_read(folder, caplog):
    decoded_by([0])
    (folder / "admission.lock").unlink(missing_ok=True)
    (folder / "admission.lock").mkdir()  # Unlike permissions, this stops root too.
    reads = []
    assert_right(store_of([0, 1], reads.append), [0, 1])
    assert set(reads) == {1}
    assert caplog.text.count("Cannot write to the cache") == 1


@pytest.mark.parametrize(("budget", "kept_free", "expected"), [("", 0, 3), ("1", 2, 4), ("1", 7, 0)])
def test_the_budget_respects_free_space(folder, monkeypatch, budget, kept_free, expected):
    def usage(_):
        return SimpleNamespace(free=round((6 - stored_episodes(folder)) * EPISODE_BYTES))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(cache, "KEPT_FREE_BYTES", kept_free * EPISODE_BYTES)
    monkeypatch.setenv("ACTUO_CACHE_GB", budget)
    assert [len(decoded_by(range(9))), len(decoded_by(range(9)))] == [expected, 0]


@pytest.mark.parametrize("budget", ["-1", "10GB", "nan", "inf"])
def test_a_budget_that_is_no_size_is_refused(monkeypatch, budget):
    monkeypatch.setenv("ACTUO_CACHE_GB", budget)
    with pytest.raises(ActuoError, match="ACTUO_CACHE_GB must be a number"):
        store_of([0])


def test_a_cache_inside_the_dataset_is_refused(tmp_path):
    cache.check_cache_is_outside(tmp_path / "data")
    with pytest.raises(ActuoError, match="inside the dataset"):
        cache.check_cache_is_outside(tmp_path)


def test_a_new_folder_is_for_its_owner_alone(folder):
    store_of([0])
    assert folder.stat().st_mode & 0o777 == 0o700
    shutil.rmtree(folder)
    with cache.Cache().claim(cache.entry_name(key_of(0), 1), wait=False):
        assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o750)
    store_of([0])
    assert folder.stat().st_mode & 0o777 == 0o750
