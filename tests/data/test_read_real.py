"""Published datasets, against plain reads by each format's own library."""

import io
import itertools
import json

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from dataset_examples import Example
from PIL import Image

from actuo.data.describe import describe
from actuo.data.formats import open_dataset


@pytest.mark.parametrize(
    ("name", "episodes", "frames", "robot", "state", "action", "cameras", "missing"),
    [
        ("cr5_v21", 16, 3648, "cr5", [6], [7], 1, 0),
        ("gr1_v20", 5, 2096, "GR1ArmsOnly", [44], [44], 1, 1),
        ("pusht_scripted_v30", 50, 6209, "pusht", [2], [2], 1, 0),
        ("bridge_rlds", 50, 500, "bridge_rlds", [7], [7], 3, 1),
        ("pusht.zarr", 206, 25650, "pusht", [5], [2], 1, 0),
    ],
)
def test_what_is_inferred(real_data, name, episodes, frames, robot, state, action, cameras, missing):
    dataset = open_dataset(real_data(name))
    embodiment = describe(dataset)
    assert (len(dataset.episodes), dataset.frames, embodiment.name) == (episodes, frames, robot)
    assert ([p.size for p in embodiment.state], [p.size for p in embodiment.action]) == (state, action)
    assert (len(embodiment.cameras), len(dataset.missing_cameras)) == (cameras, missing)
    assert {(p.kind, p.unit) for p in embodiment.state + embodiment.action} == {("value", None)}


@pytest.mark.parametrize(
    ("name", "index", "pattern", "first", "rows"),
    [
        ("cr5_v21", 3, "episode_000003", 0, [21, 0, 20]),
        ("gr1_v20", 4, "episode_000004", 0, [327, 1, 251, 249]),
        ("droid_v30", 0, "file-000", 0, [31, 2]),
        ("pusht_scripted_v30", 2, "file-000", 260, [50, 0, 51]),
    ],
)
def test_lerobot(real_data, name, index, pattern, first, rows):
    root = real_data(name)
    episode = open_dataset(root).episodes[index]
    table = pq.read_table(next((root / "data").rglob(f"{pattern}.parquet"))).slice(first, len(episode))
    for key in table.column_names:
        np.testing.assert_array_equal(episode.columns[key], table[key].to_pylist())
    with av.open(next(root.rglob(f"{pattern}.mp4"))) as container:
        decoded = enumerate(itertools.islice(container.decode(video=0), first, first + max(rows) + 1))
        expected = {row: frame.to_ndarray(format="rgb24") for row, frame in decoded if row in rows}
    [key] = episode.cameras
    for row in rows:
        np.testing.assert_array_equal(episode.frame(row)[key], expected[row])
    if (root / "meta/episodes.jsonl").exists():
        listed = json.loads((root / "meta/episodes.jsonl").read_text().splitlines()[index])
        assert set(episode.prompts) == {listed["tasks"][0]}


def test_rlds(real_data):
    dataset = open_dataset(real_data("bridge_rlds"))
    assert [episode.split for episode in dataset.episodes] == ["train"] * 25 + ["val"] * 25
    with next(dataset.path.glob("*train*")).open("rb") as file:
        for episode in dataset.episodes[:25]:
            size = int.from_bytes(file.read(12)[:8], "little")
            steps = {f.key: f.value for f in Example.FromString(file.read(size + 4)[:-4]).features.feature}
            for key in ("action", "observation/state", "language_embedding"):
                assert episode.columns[key].ravel().tolist() == list(steps[f"steps/{key}"].floats.value)
            assert episode.prompts == [
                text.decode() for text in steps["steps/language_instruction"].strings.value
            ]
            image = Image.open(io.BytesIO(steps["steps/observation/image_1"].strings.value[7]))
            np.testing.assert_array_equal(episode.frame(7)["observation/image_1"], image)


def test_hdf5(real_data):
    [episode] = open_dataset(real_data("robosuite_lift")).episodes
    with h5py.File(real_data("robosuite_lift") / "demo.hdf5") as file:
        for key, array in file["data/demo_1"].items():
            np.testing.assert_array_equal(episode.columns[key], array[()])


def test_zarr(real_data):
    root = zarr.open_group(real_data("pusht.zarr"), mode="r")
    frame, row = (
        open_dataset(real_data("pusht.zarr")).episodes[100].frame(9),
        root["meta/episode_ends"][99] + 9,
    )
    for key in ("img", "state", "action", "keypoint"):
        np.testing.assert_array_equal(frame[key], root[f"data/{key}"][int(row)])
