"""Whatever a reader passes over, `convert` and `inspect` say so by name."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pytest
import zarr
from dataset_writers import CAMERA, demos, edit_json, edit_tables, lerobot_v2, replay_buffer, robomimic

from actuo import open_dataset
from actuo.data.convert import convert
from actuo.inspection.findings import inspect_dataset
from actuo.inspection.page import write_findings
from actuo.inspection.text import as_text


def add_column(root, key, cell):
    edit_tables(root / "data", lambda table: table.append_column(key, pa.array([cell] * len(table))))


def with_depth_and_annotations(folder):
    root = lerobot_v2(folder, demos()[:1])
    features = json.loads((root / "meta/info.json").read_bytes())["features"]
    features["range"] = {"dtype": "video", "info": {"video.is_depth_map": True}}
    features["wrist_depth"] = {"dtype": "image", "shape": [8, 8, 1]}
    edit_json(root / "meta/info.json", features=features)
    add_column(root, "wrist_depth", {"bytes": b"16 bits a pixel"})
    notes = [{"style": style, "content": "lift", "timestamp": 0.0} for style in ("subtask", "plan")]
    add_column(root, "language_persistent", notes)
    add_column(root, "language_events", [{"style": "vqa"}, {"style": None}])
    add_column(root, "annotation.validity", 1)
    return root, [
        "the annotations in 'language_events'",
        "the annotations of style 'plan' in 'language_persistent'",
        "the annotations of style 'vqa' in 'language_events'",
        "the depth camera 'range'",
        "the depth camera 'wrist_depth'",
        "the texts in meta/tasks that the numbers in 'annotation.validity' stand for",
    ]


def with_next_observations(folder):
    path = robomimic(folder, demos())
    with h5py.File(open_dataset(path).episodes[0].file, "a") as file:
        next(iter(file["data"].values())).require_group("next_obs")
    return path, ["the group 'next_obs'"]


def with_scores(folder):
    path = replay_buffer(folder, demos()[:1])
    zarr.open_group(open_dataset(path).path, mode="a")["meta"].create_array("scores", data=np.ones(1))
    return path, ["'meta/scores'"]


@pytest.mark.parametrize("write", [with_depth_and_annotations, with_next_observations, with_scores])
def test_what_is_not_read_is_named(tmp_path, caplog, write):
    path, expected = write(tmp_path / "set")
    dataset = open_dataset(path)
    findings = inspect_dataset(dataset)
    assert findings.summary()["unread"] == expected
    assert f"Not read      {expected[0]}" in as_text(findings)
    write_findings(tmp_path / "page.html", findings)
    assert "Not read" in (tmp_path / "page.html").read_text(encoding="utf-8")
    convert(dataset, tmp_path / "copy", fps=10)
    assert [m.partition(": ")[2][:-1] for m in caplog.messages if m.startswith("Not copied")] == expected


def test_rlds_episode_metadata_is_named(real_data):
    assert "'episode_metadata/file_path'" in open_dataset(real_data("bridge_rlds")).episodes[0].unread


def test_empty_annotations_are_nothing_to_name(tmp_path):
    root = lerobot_v2(tmp_path / "set", demos()[:1])
    add_column(root, "language_persistent", None)
    add_column(root, "language_events", [])
    [episode] = open_dataset(root).episodes
    assert (episode.unread, list(episode.cameras)) == (set(), [CAMERA])


def test_numbers_without_their_texts_are_copied(tmp_path):
    root = lerobot_v2(tmp_path / "set", demos())
    add_column(root, "subtask_index", 4)
    for name in ("tasks.jsonl", "episodes.jsonl"):
        (root / "meta" / name).unlink()
    convert(open_dataset(root), tmp_path / "copy")
    frame = open_dataset(tmp_path / "copy").episodes[2].frame(0)
    assert (frame["source.task_index"], frame["subtask_index"]) == (2, 4)


def test_a_list_of_episodes_that_was_cut_at_a_line_is_noticed(tmp_path, caplog):
    root = lerobot_v2(tmp_path / "set", demos())
    edit_json(root / "meta/info.json", total_episodes=3)
    listing = root / "meta/episodes.jsonl"
    listing.write_bytes(listing.read_bytes().partition(b"\n")[0])
    assert len(open_dataset(root).episodes) == 1
    assert "1 of the 3 episodes" in caplog.text
