"""HDF5 and zarr."""

import json
import shutil

import h5py
import numpy as np
import pytest
import zarr
from dataset_writers import all_frames, aloha, assert_holds, demos, edit_json, replay_buffer, robomimic

from actuo.data.describe import describe
from actuo.data.formats import open_dataset
from actuo.errors import ActuoError


def test_robomimic_masks_numbers_and_facts(tmp_path):
    path = robomimic(tmp_path / "set", demos())
    with h5py.File(path, "r+") as file:
        file["mask/train"] = np.array(["demo_1", "demo_10"], dtype="S")
        file["mask/valid"] = np.array(["demo_2"], dtype="S")
        file["mask/20_percent"] = np.array(["demo_1"], dtype="S")
    dataset = open_dataset(path)
    assert [(e.index, e.split) for e in dataset.episodes] == [(1, "train"), (2, "valid"), (10, "train")]
    assert (dataset.format, dataset.fps, dataset.robot) == ("hdf5-robomimic", 10, "Panda")


def test_a_libero_folder_has_one_instruction_a_file(tmp_path):
    for name in ("open the café", "shut the drawer"):
        path = robomimic(tmp_path / "made", demos()).rename(tmp_path / f"{name}_demo.hdf5")
        (tmp_path / "made").rmdir()
        with h5py.File(path, "r+") as file:
            file["data"].attrs["problem_info"] = json.dumps({"language_instruction": name})
            for demo in file["data"].values():
                del demo.attrs["ep_meta"]
    episodes = open_dataset(tmp_path).episodes
    assert [episode.index for episode in episodes] == list(range(6))
    assert [episode.prompts[0] for episode in episodes] == ["open the café"] * 3 + ["shut the drawer"] * 3


def test_aloha_jpeg_has_the_colours_that_its_recorder_was_given(tmp_path):
    cv2 = pytest.importorskip("cv2")
    episodes = demos()
    for demo in episodes:
        demo.frames[:] = (200, 90, 10)
    root = aloha(tmp_path / "set", episodes, lambda frame: cv2.imencode(".jpg", frame)[1].tobytes())
    np.testing.assert_allclose(all_frames(open_dataset(root).episodes[1]), episodes[1].frames, atol=3)


def test_hdf5_strays(tmp_path):
    root = aloha(tmp_path / "set", demos())
    with h5py.File(root / "episode_1.hdf5", "r+") as file:
        file.create_dataset("observations/images/unplugged", (5, 16, 24, 3), "u1")
        file["observations/depth"] = np.zeros((5, 100, 100), "u2")
        file["calibration"], file["gain"] = np.eye(4), 2.0
    dataset = open_dataset(root)
    assert_holds(dataset, demos())
    assert dataset.missing_cameras == ("observations/images/unplugged",)
    with pytest.raises(ActuoError, match="10,000 values a frame"):
        dataset.episodes[0].vectors("observations/depth")


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        (
            "observations/images/cam_high",
            {"data": np.ones((6, 16, 24, 3), "u1")},
            "6 frames for an episode of 5",
        ),
        ("observations/qpos", {"data": np.ones((6, 3))}, r"shape \(6, 3\) .* for 5 frames"),
        ("observations/qpos", {"shape": (5, 3), "dtype": "f4"}, "never written"),
        (
            "observations/qpos",
            {"shape": (5, 3), "dtype": "f4", "external": "other.bin"},
            "stored in other files",
        ),
    ],
)
def test_hdf5_faults_are_named(tmp_path, key, options, message):
    path = aloha(tmp_path / "set", demos()) / "episode_1.hdf5"
    with h5py.File(path, "r+") as file:
        del file[key]
        file.create_dataset(key, **options)
    with pytest.raises(ActuoError, match=message):
        all_frames((dataset := open_dataset(path)).episodes[0], describe(dataset).cameras[0].key)


def test_hdf5_arrays_are_those_that_h5py_visits_and_reads(tmp_path):
    with h5py.File(tmp_path / "other.hdf5", "w") as file:
        file["secret"] = np.ones(4)
    with h5py.File(tmp_path / "demos.hdf5", "w", track_order=True) as file:
        demo = file.create_group("data/demo_0", track_order=True)
        for number, dtype in enumerate(("?", "u1", ">i4", "f2", ">f8", "c8", h5py.enum_dtype({"a": 1}))):
            demo[f"obs/é/{number}"] = np.eye(4).astype(dtype)
        demo.create_dataset("actions", (4, 2), "f4", chunks=(2, 2), compression="gzip", fillvalue=7)[0] = 1
        demo["twin"], demo["obs/loop"], demo["empty"] = demo["actions"], demo, h5py.Empty("f4")
        demo["soft"] = h5py.SoftLink("/data/demo_0/actions")
        demo["external"] = h5py.ExternalLink("other.hdf5", "/secret")
        visited = []
        demo.visit(visited.append)
        expected = {key: demo[key][()] for key in visited if getattr(demo[key], "shape", None)}
    [episode] = open_dataset(tmp_path / "demos.hdf5").episodes
    assert list(episode.columns) == list(expected)
    assert not episode.left_out
    for key, values in expected.items():
        np.testing.assert_array_equal(episode.columns[key], values, strict=True)


def test_an_unused_hdf5_array_may_have_a_type_that_numpy_lacks(tmp_path):
    with h5py.File(tmp_path / "episode.hdf5", "w") as file:
        file["action"] = np.ones((4, 2))
        h5py.h5d.create(file.id, b"created", h5py.h5t.UNIX_D32LE, h5py.h5s.create(h5py.h5s.SCALAR))
    [episode] = open_dataset(tmp_path).episodes
    assert (list(episode.columns), list(episode.left_out)) == (["action"], ["created"])


def test_a_virtual_hdf5_array_is_refused(tmp_path):
    layout = h5py.VirtualLayout((4,), "f4")
    layout[:] = h5py.VirtualSource("other.hdf5", "secret", (4,))
    with h5py.File(tmp_path / "episode.hdf5", "w") as file:
        file.create_virtual_dataset("action", layout)
    with pytest.raises(ActuoError, match="stored in other files"):
        open_dataset(tmp_path)


def test_an_hdf5_image_past_the_limit_is_refused(tmp_path):
    with h5py.File(tmp_path / "episode.hdf5", "w") as file:
        file["action"] = np.ones((2, 2))
        file.create_dataset("image", (2, 50_000, 50_000, 3), "u1", chunks=(1, 8, 8, 3))[0, 0, 0] = 1
    with pytest.raises(ActuoError, match="50000 × 50000 pixels; the limit"):
        open_dataset(tmp_path).episodes[0].frame(0)


@pytest.mark.parametrize(
    ("options", "image", "action"), [({}, "3.0.0.0", "3.0"), ({"version": 3}, "c/3/0/0/0", "c/3/0")]
)
def test_a_missing_chunk_is_never_read_as_zeros(tmp_path, options, image, action):
    path = replay_buffer(tmp_path / "set", demos(), **options)
    (path / "data/img" / image).unlink()
    (path / "data/action" / action).unlink()
    first, _, last = open_dataset(path).episodes
    np.testing.assert_array_equal(first.vectors("action"), demos()[0].action)
    with pytest.raises(ActuoError, match=f"data/action/{action} of .* is missing"):
        last.vectors("action")
    with pytest.raises(ActuoError, match=f"data/img/{image} of .* is missing"):
        all_frames(last)


@pytest.mark.parametrize("version", [2, 3])
def test_chunks_that_zarr_omits_for_being_zero_are_read_as_zeros(tmp_path, version):
    generator = np.random.default_rng(0)
    arrays = {
        "action": generator.random((16, 2)),
        "img": generator.integers(1, 256, (16, 8, 12, 3), np.uint8),
    }
    arrays["action"][3:9] = 0  # A pause,
    arrays["img"][:, :, 8:] = 0  # and a black margin.
    root = zarr.open_group(tmp_path / "set.zarr", mode="w", zarr_format=version)
    root.create_array("data/action", data=arrays["action"], chunks=(4, 2))
    root.create_array("data/img", data=arrays["img"], chunks=(4, 8, 4, 3))
    root.create_array("meta/episode_ends", data=np.array([16]))
    assert (root["data/action"].nchunks_initialized, root["data/img"].nchunks_initialized) == (3, 8)
    [episode] = open_dataset(tmp_path / "set.zarr").episodes
    np.testing.assert_array_equal(episode.columns["action"], arrays["action"])
    np.testing.assert_array_equal(all_frames(episode), arrays["img"])
    assert episode.cameras["img"].content_key()


def test_an_unused_array_of_zeros_without_chunks_blocks_nothing(tmp_path):
    path = replay_buffer(tmp_path / "set", demos())
    zarr.open_group(path / "data").create_array("contacts", data=np.zeros((16, 1)))
    assert_holds(open_dataset(path), demos())


@pytest.mark.filterwarnings("error")
def test_a_zipped_folder(tmp_path):
    path = replay_buffer(tmp_path / "set", demos())
    (path / "data/.DS_Store").touch()
    assert_holds(open_dataset(shutil.make_archive(path, "zip", tmp_path, path.name)), demos())


@pytest.mark.parametrize(
    ("array", "changes", "message"),
    [
        ("data/language", {"compressor": {"id": "pickle"}}, "is pickled"),
        ("data/state", {"chunks": [10**9, 3]}, "the limit is"),
        ("data/state", {"shape": [15, 3]}, "but there are 16 frames"),
        ("data/img", {"shape": [16, 50_000, 50_000, 3]}, "pixels; the limit"),
        ("meta/episode_ends", {"dtype": "<f8"}, "rising frame counts"),
    ],
)
def test_zarr_faults_are_named(tmp_path, array, changes, message):
    path = replay_buffer(tmp_path / "set", demos())
    edit_json(path / array / ".zarray", **changes)
    with pytest.raises(ActuoError, match=message):
        open_dataset(path).episodes[0].frame(0)
