"""How often the chunks of zarr and HDF5 are unpacked, and that keeping them never changes a frame."""

import io
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image

from actuo.data import frames
from actuo.data.formats import open_dataset
from actuo.data.frame_store import FrameStore
from actuo.data.pool import RecentArrays
from actuo.errors import ActuoError

LENGTH, CHUNK, SHAPE = 25, 10, (8, 12, 3)
FRAME_BYTES = 8 * 12 * 3


def noise(seed=0):
    return np.random.default_rng(seed).integers(1, 256, (LENGTH, *SHAPE), np.uint8)


def write_zarr(folder, cameras, ends=(LENGTH,), name="set.zarr", **options):
    path = folder / name
    with (
        zarr.storage.ZipStore(path, mode="w")
        if path.suffix == ".zip"
        else zarr.storage.LocalStore(path) as store
    ):
        root = zarr.open_group(store, mode="w")
        root.create_array("data/action", data=np.ones((LENGTH, 2)))
        root.create_array("meta/episode_ends", data=np.array(ends))
        for key, values in cameras.items():
            root.create_array(f"data/{key}", data=values, **{"chunks": (CHUNK, *SHAPE)} | options)
    return path


def write_hdf5(folder, cameras, **options):
    with h5py.File(folder / "episode.hdf5", "w") as file:
        file["action"] = np.ones((LENGTH, 2))
        for key, values in cameras.items():
            packing = {"chunks": (CHUNK, *values.shape[1:]), "compression": "gzip"} | options
            file.create_dataset(key, data=values, **packing)
    return folder / "episode.hdf5"


WRITERS = {
    "zarr": write_zarr,
    "zarr-shards": lambda *given: write_zarr(*given, shards=(2 * CHUNK, *SHAPE)),
    "zarr-zip": lambda *given: write_zarr(*given, name="set.zarr.zip"),
    "hdf5": write_hdf5,
}


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    return lambda **cameras: WRITERS[request.param](tmp_path, cameras)


@pytest.fixture
def reads(monkeypatch):
    """The rows of each request to zarr or h5py for pictures."""
    made = []
    for library in (zarr.Array, h5py.Dataset):

        def counted(array, rows, original=library.__getitem__):
            if isinstance(rows, slice) and array.dtype == np.uint8:
                made.append((rows.start, rows.stop))
            return original(array, rows)

        monkeypatch.setattr(library, "__getitem__", counted)
    return made


def one_by_one(episode, key="top"):
    return [episode.frame(row)[key] for row in range(len(episode))]


def test_cameras_read_in_turn_unpack_each_chunk_twice(write, reads):
    [episode] = open_dataset(write(top=noise(0), wrist=noise(1))).episodes
    found = [episode.frame(row) for row in range(LENGTH)]
    np.testing.assert_array_equal([frame["top"] for frame in found], noise(0))
    np.testing.assert_array_equal([frame["wrist"] for frame in found], noise(1))
    assert sorted(reads) == sorted([(0, 1), (0, 10), (10, 11), (10, 20), (20, 21), (20, 25)] * 2)


def test_a_stream_unpacks_each_chunk_once(write, reads, monkeypatch):
    monkeypatch.setattr(frames, "_READ_BYTES", 3 * FRAME_BYTES)
    [episode] = open_dataset(write(top=noise())).episodes
    np.testing.assert_array_equal(list(episode.cameras["top"].read(3, LENGTH)), noise()[3:])
    assert reads == [(3, 10), (10, 20), (20, 25)]


def test_chunks_too_large_to_keep_are_kept_in_parts(write, reads, monkeypatch):
    monkeypatch.setattr(frames, "_READ_BYTES", FRAME_BYTES)
    monkeypatch.setattr(frames, "_BLOCK_BYTES", 4 * FRAME_BYTES)
    [episode] = open_dataset(write(top=noise())).episodes
    np.testing.assert_array_equal(one_by_one(episode), noise())
    np.testing.assert_array_equal(list(episode.cameras["top"].read(1, LENGTH)), noise()[1:])
    assert all(stop - start <= 4 and start // CHUNK == (stop - 1) // CHUNK for start, stop in reads)


def test_editing_a_frame_changes_no_later_read(write):
    [episode] = open_dataset(write(top=noise())).episodes
    for frame in one_by_one(episode):
        frame[:] = 0
    np.testing.assert_array_equal(one_by_one(episode), noise())


def test_threads_share_one_unpacking(write, reads):
    [episode] = open_dataset(write(top=noise())).episodes
    with ThreadPoolExecutor(5) as threads:
        found = list(threads.map(lambda row: episode.frame(row)["top"], range(CHUNK)))
    np.testing.assert_array_equal(found, noise()[:CHUNK])
    assert len(reads) == 2


@pytest.mark.parametrize("name", ["zarr", "zarr-shards", "hdf5"])
def test_a_rewritten_file_is_read_afresh(tmp_path, name):
    [episode] = open_dataset(WRITERS[name](tmp_path, {"top": noise(0)})).episodes
    one_by_one(episode)
    WRITERS[name](tmp_path, {"top": noise(1)})
    np.testing.assert_array_equal(one_by_one(episode), noise(1))


def test_a_lost_chunk_is_missed_though_it_was_kept_and_spoils_no_other(tmp_path):
    path = write_zarr(tmp_path, {"top": noise()}, ends=(8, LENGTH))
    first, second = open_dataset(path).episodes
    one_by_one(second)
    (path / "data/top/c/1/0/0/0").unlink()
    np.testing.assert_array_equal(one_by_one(first), noise()[:8])
    with pytest.raises(ActuoError, match=r"c/1/0/0/0 of .* is missing"):
        second.frame(3)


def test_an_array_that_was_shortened_is_named(tmp_path):
    [episode] = open_dataset(write_hdf5(tmp_path, {"top": noise()})).episodes
    write_hdf5(tmp_path, {"top": noise()[:14]})
    for start in (0, 12, 12):
        with pytest.raises(ActuoError, match="ends at frame 14 of 25"):
            list(episode.cameras["top"].read(start, LENGTH))


@pytest.mark.parametrize("chunks", [(7, 4, 5, 1), (1, 8, 12, 2)])
def test_hdf5_chunks_that_part_the_colours(tmp_path, chunks):
    [episode] = open_dataset(write_hdf5(tmp_path, {"top": noise()}, chunks=chunks)).episodes
    np.testing.assert_array_equal(one_by_one(episode), noise())
    np.testing.assert_array_equal(list(episode.cameras["top"].read(2, 23)), noise()[2:23])


def test_padded_images_in_packed_chunks(tmp_path, reads):
    padded = np.zeros((LENGTH, 500), np.uint8)
    for row, frame in zip(padded, noise(), strict=True):
        Image.fromarray(frame).save(stored := io.BytesIO(), "PNG")
        row[: stored.tell()] = list(stored.getvalue())
    [episode] = open_dataset(write_hdf5(tmp_path, {"top": padded})).episodes
    np.testing.assert_array_equal(one_by_one(episode), noise())
    assert len(reads) == 6


def test_blocks_do_not_outlast_the_filling_of_the_cache(tmp_path, reads, monkeypatch):
    monkeypatch.setenv("ACTUO_CACHE", str(tmp_path / "cache"))
    episodes = open_dataset(write_zarr(tmp_path, {"top": noise()}, ends=(3, 6, LENGTH))).episodes
    FrameStore(episodes, "top", 8)
    assert reads.count((0, 10)) == 1
    episodes[0].frame(1)
    assert reads[-1] == (1, 2)


@pytest.mark.parametrize(("max_count", "max_bytes"), [(2, 1000), (1000, 25)])
def test_the_longest_unused_array_makes_room(max_count, max_bytes):
    recent = RecentArrays(max_count, max_bytes)
    kept = [recent.get(key, 10, lambda: np.zeros(10, np.uint8)) is not None for key in "abacab"]
    assert kept == [False, False, True, False, True, False]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_load_starts_afresh():
    recent = RecentArrays(2, 1000)

    def load():
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(recent.get("a", 10, load) is not None)
        return np.array(os.waitpid(child, 0)[1])

    recent.get("a", 10, load)
    assert recent.get("a", 10, load) == 0
