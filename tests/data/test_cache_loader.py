"""Batches over the cache: shards, mixtures, prefetching and memory."""

import ctypes
import gc
import os
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from dataset_writers import Demo, demos, lerobot_v2

from actuo import ActuoError, open_dataset
from actuo.batch import Shapes
from actuo.codec import Codec
from actuo.data.dataset import Episode
from actuo.data.describe import describe
from actuo.data.frames import ArrayFrames
from actuo.data.table import Table
from actuo.embodiment import Camera, Embodiment, Part
from actuo.parallel import map_ahead
from actuo.training.loader import Loader, Samples

CPU = torch.device("cpu")
ROBOT = Embodiment("arm", (Part("action", size=2),), cameras=(Camera("top"),), widths={"action": 2})


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTUO_CACHE", str(tmp_path / "cache"))


def samples_of(episodes, robot=ROBOT, size=16, history=2):
    table = Table(episodes, robot)
    return Samples(table, Codec.fit(table, robot, Shapes(3, 2, 1, history, 4, size), "standard"))


def flat_episodes(count, length, size=16):
    """Each frame is one grey level, so the source takes no memory."""
    columns = {"action": np.random.default_rng(0).random((length, 2))}
    levels = np.broadcast_to(np.arange(length, dtype=np.uint8)[:, None, None, None], (length, size, size, 3))
    cameras = [ArrayFrames(levels, 0, "flat", stored_key=lambda n=n: str(n)) for n in range(count)]
    return [Episode(n, length, lambda: columns, {"top": camera}) for n, camera in enumerate(cameras)]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_ranks_read_disjoint_shards_that_cover_each_epoch(ranks):
    datasets = [samples_of(flat_episodes(4, 24)), samples_of(flat_episodes(2, 24))]
    loaders = [Loader(datasets, [2, 1], 12, 5, rank, ranks) for rank in range(ranks)]
    orders = []
    for epoch in range(2):  # Of 12 steps, each with 8 and 4 samples.
        drawn = [loader.rows(step) for step in range(12 * epoch, 12 * epoch + 12) for loader in loaders]
        assert {sum(map(len, rows)) for rows in drawn} == {12 // ranks}
        for number, dataset in enumerate(datasets):
            order = np.concatenate([rows[number] for rows in drawn]).tolist()
            assert sorted(order) == list(range(len(dataset.table)))
            assert order not in orders
            orders.append(order)


@pytest.mark.parametrize("weights", [(1, 1, 1), (0.7, 0.299, 0.001), (1e-3, 5, 95)])
def test_mixture_weights_hold_at_every_step_whatever_the_sizes(weights):
    datasets = [samples_of(flat_episodes(count, 7)) for count in (1, 9, 3)]
    loaders = [Loader(datasets, weights, 8, 0, rank, 2) for rank in range(2)]
    counts = [[list(map(len, loader.rows(step))) for loader in loaders] for step in range(300)]
    expected = 8 * np.arange(1, 301)[:, None] * np.divide(weights, sum(weights))
    assert np.abs(np.sum(counts, axis=1).cumsum(axis=0) - expected).max() < 2


def test_batches_are_the_same_cached_streamed_prefetched_and_resumed(tmp_path, monkeypatch):
    episodes = flat_episodes(3, 20)
    cached = Loader([samples_of(episodes)], [1], 8, seed=3)
    monkeypatch.setenv("ACTUO_CACHE_GB", "0")
    streamed = Loader([samples_of(episodes)], [1], 8, seed=3)
    batches = list(streamed.batches(range(5, 15), CPU))
    assert len(batches) == 10
    for step, batch in enumerate(batches, 5):
        expected = cached.batch(step)
        assert torch.equal(batch.actions, expected.actions)
        assert torch.equal(batch.observation.images, expected.observation.images)
        assert batch.observation.images[:, -1, 0, 0, 0, 0].tolist() == (cached.rows(step)[0] % 20).tolist()


def test_prefetching_is_bounded_and_passes_on_a_fault_in_order():
    begun, threads = [], threading.active_count()

    def work(number):
        begun.append(number)
        if number == 2:
            raise ActuoError("damaged")
        return number

    results = map_ahead(work, range(10**9), threads=2, ahead=3)
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(ActuoError, match="damaged"):
        next(results)
    assert max(begun) <= 5
    assert threading.active_count() <= threads


def usage():
    """Resident megabytes, open files and mappings."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    files, maps = list(Path("/proc/self/fd").iterdir()), Path("/proc/self/maps").read_text().splitlines()
    return np.array([pages * os.sysconf("SC_PAGE_SIZE") / 1e6, len(files), len(maps)])


def growth(samples, settled, total, batch_size=100):
    """Of `usage`, between two counts of samples drawn."""
    with closing(
        Loader([samples], [1], batch_size, 0).batches(range(total // batch_size + 9), CPU)
    ) as batches:
        readings = [usage() for _, _ in zip(range(total // batch_size), batches, strict=False)]
    return np.median(readings[-5:], axis=0) - np.max(readings[: settled // batch_size], axis=0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_levels_off_over_50000_samples_under_a_small_budget(monkeypatch):
    monkeypatch.setenv("ACTUO_CACHE_GB", "0.06")  # Of 0.15 GB.
    samples = samples_of(flat_episodes(200, 250, size=32), size=32, history=1)
    assert samples.streams
    assert np.all(growth(samples, 2_000, 50_000) < [10, 3, 30])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_streaming_many_videos_keeps_few_of_them_open(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTUO_CACHE_GB", "0")
    values = np.random.default_rng(0).random((100, 4, 5), dtype=np.float32)
    episodes = [Demo(v[:, :3], v[:, 3:], np.zeros((4, 16, 16, 3), np.uint8), "go") for v in values]
    dataset = open_dataset(lerobot_v2(tmp_path / "data", episodes))
    before = usage()
    samples = samples_of(dataset.episodes, describe(dataset))
    # Decoders come and go, which moves the heap by tens of megabytes. Keeping them would cost a gigabyte.
    assert growth(samples, 200, 1000, batch_size=20)[0] < 100
    assert (usage() - before)[1] < 70  # The readers keep a few dozen handles.


def test_seeking_leaks_nothing(tmp_path):
    """A leak of a few bytes a seek pins the heap between freed frames, and so costs kilobytes a sample."""
    if not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc's account of the heap")
    libc.mallinfo2.restype = type(
        "Heap", (ctypes.Structure,), {"_fields_": [("counts", ctypes.c_size_t * 10)]}
    )
    [camera] = open_dataset(lerobot_v2(tmp_path / "data", demos()[:1])).episodes[0].cameras.values()

    def bytes_in_use_after(seeks):
        for _ in range(seeks):
            list(camera.read(0, 1))
        gc.collect()
        return libc.mallinfo2().counts[7]

    before = bytes_in_use_after(50)
    assert bytes_in_use_after(1000) - before < 40 * 1000
