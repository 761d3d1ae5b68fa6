import json
import shutil
import threading
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from actuo import ActuoError, Recorder, open_dataset
from actuo.data.recording import encoder, folder, statistics, tables
from actuo.data.recording.statistics import QUANTILES, Summary
from actuo.embodiment import Camera, Embodiment, Part
from actuo.schema import from_plain

TOP = "observation.images.top"
ARM = Embodiment("arm", (Part("action", dimensions=("x", "y")),), cameras=(Camera(TOP),), fps=10)


def numbered(number, size=(16, 48)):
    """A picture that shows `number` in binary, as 12 stripes."""
    bits = number >> np.arange(12) & 1
    return np.tile(255 * bits[np.arange(size[1]) * 12 // size[1], None], (size[0], 1, 3)).astype(np.uint8)


def number_in(picture):
    stripes = picture[0, (2 * np.arange(12) + 1) * picture.shape[1] // 24, 0]
    return int((stripes > 127) @ (1 << np.arange(12)))


def frame(number, **changes):
    return {"action": np.float32([number, -number]), TOP: numbered(number), "step": number} | changes


def record(recorder, numbers, **changes):
    for number in numbers:
        recorder.add(frame(number, **changes))
    return recorder.save_episode()


def saved(path):
    """Each episode's numbers, once its table and its video agree on them."""
    episodes = []
    for episode in open_dataset(path).episodes:
        episodes.append(episode.columns["action"][:, 0].tolist())
        assert [number_in(p) for p in episode.cameras[TOP].read(0, len(episode))] == episodes[-1]
    return episodes


def meta(path, name):
    return json.loads((path / "meta" / f"{name}.json").read_text())


def snapshot(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


def test_episodes_are_saved_discarded_and_continued(tmp_path, caplog):
    with Recorder(tmp_path, fps=10) as recorder:
        assert record(recorder, [1, 2, 3]) == 0
        recorder.add(frame(99))
        recorder.discard_episode()
        record(recorder, [4])
        recorder.add(frame(98))
    assert "Discarded 1 frames" in caplog.text
    with Recorder(tmp_path) as recorder:
        assert record(recorder, [5, 6]) == 2
        with pytest.raises(ActuoError, match="no episode to save"):
            recorder.save_episode()
    with pytest.raises(ActuoError, match="closed"):
        recorder.add(frame(7))
    assert saved(tmp_path) == [[1, 2, 3], [4], [5, 6]]
    assert pq.read_table(tmp_path / "data")["index"].to_pylist() == list(range(6))
    assert meta(tmp_path, "stats")["step"]["mean"] == [3.5]


def test_a_discarded_first_episode_fixes_nothing(tmp_path):
    with Recorder(tmp_path, fps=10) as recorder:
        recorder.add({"other": 1.0})
        recorder.discard_episode()
        record(recorder, [1])
    assert saved(tmp_path) == [[1]]


def test_many_short_episodes_keep_every_frame_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_FILES_PER_CHUNK", 16)
    episodes = [list(range(10 * i, 10 * i + 1 + i % 9)) for i in range(36)]
    with Recorder(tmp_path, fps=29.97) as recorder:
        for numbers in episodes:
            record(recorder, numbers)
    assert saved(tmp_path) == episodes
    assert number_in(open_dataset(tmp_path).episodes[35].frame(6)[TOP]) == 356


def test_saving_touches_no_earlier_episode(tmp_path):
    with Recorder(tmp_path, fps=10) as recorder:
        for _ in range(3):
            record(recorder, range(600))
    size = (tmp_path / folder.SUMMARIES).stat().st_size
    for file in tmp_path.glob("[dv]*/**/file-*"):
        file.unlink()
    with Recorder(tmp_path) as recorder:
        record(recorder, range(600))
    assert {file.stem for file in tmp_path.glob("[dv]*/**/file-*")} == {"file-003"}
    assert (tmp_path / folder.SUMMARIES).stat().st_size == size
    assert meta(tmp_path, "stats")["step"]["count"] == [2400]


def listed_in_files(path):
    """Each file's episodes, once every row is found to name its own file."""
    found = []
    for file in sorted(path.glob("meta/episodes/*/*")):
        rows = pq.read_table(file).to_pylist()
        places = {(row["meta/episodes/chunk_index"], row["meta/episodes/file_index"]) for row in rows}
        assert places == {(int(file.parent.name[-3:]), int(file.stem[-3:]))}
        found.append([row["episode_index"] for row in rows])
    return found


def test_episodes_are_listed_in_few_files(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_FILES_PER_CHUNK", 4)
    monkeypatch.setattr(folder, "_LISTED_TOGETHER", 3)
    for numbers in ([0, 1], [2], [3, 4, 5, 6]):
        with Recorder(tmp_path, fps=10) as recorder:
            for number in numbers:
                record(recorder, [number])
    assert listed_in_files(tmp_path) == [[0, 1, 2], [3, 4, 5], [6]]
    assert saved(tmp_path) == [[number] for number in range(7)]

    (tmp_path / "meta/episodes/chunk-001/file-002.parquet").unlink()
    with pytest.raises(ActuoError, match="list of episodes is not as the recorder left it"):
        Recorder(tmp_path)


def test_an_edited_list_of_episodes_costs_the_next_episode_no_column(tmp_path):
    with Recorder(tmp_path, fps=10) as recorder:
        record(recorder, [1])
    [file] = tmp_path.glob("meta/episodes/*/*")
    pq.write_table(pq.read_table(file).drop_columns("stats/step/max"), file)
    with Recorder(tmp_path) as recorder:
        record(recorder, [2])
    assert listed_in_files(tmp_path) == [[0], [1]]
    assert pq.read_table(file.with_stem("file-001"))["stats/step/max"].to_pylist() == [[2]]


def test_a_recording_of_an_earlier_version_continues(tmp_path):
    root = shutil.copytree(Path(__file__).parents[1] / "training/stored/v0.2.0/data", tmp_path / "data")
    before = [episode.frame(0) for episode in open_dataset(root).episodes]
    with Recorder(root) as recorder:
        recorder.add({key: value for key, value in before[0].items() if key not in folder.BOOKKEEPING})
        recorder.save_episode()
    assert listed_in_files(root) == [[0], [1, 2]]
    actions = [episode.frame(0)["action"] for episode in open_dataset(root).episodes]
    np.testing.assert_array_equal(actions, [before[number]["action"] for number in (0, 1, 0)])


def test_many_subtasks_are_written_in_small_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_GROUP_ANNOTATIONS", 100)
    subtasks = [f"part {number // 7}" for number in range(75)]
    with Recorder(tmp_path, fps=30) as recorder:
        for subtask in subtasks:
            recorder.add({"action": 1.0, "subtask": subtask})
        recorder.save_episode()
    assert open_dataset(tmp_path).episodes[0].columns["subtask"].tolist() == subtasks
    file = pq.ParquetFile(next(tmp_path.glob("data/*/*")))
    assert [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)] == [9] * 8 + [3]
    assert {len(row) for row in file.read()["language_persistent"].to_pylist()} == {11}


def test_text_holds_until_it_changes(tmp_path):
    with Recorder(tmp_path, fps=29.97) as recorder:
        for number, text in enumerate([{"prompt": "thé"}, {"subtask": "reach"}, {}, {"subtask": ""}]):
            recorder.add(frame(number, **text))
        record(recorder, [4], prompt="stop", subtask="reach")
        record(recorder, [5])
    first, second = open_dataset(tmp_path).episodes
    assert first.prompts == ["thé"] * 4 + ["stop"]
    assert first.columns["subtask"].tolist() == ["", "reach", "reach", "", "reach"]
    assert second.prompts == [""]


def test_the_embodiment_is_stored_and_names_the_dimensions(tmp_path):
    with Recorder(tmp_path, embodiment=ARM) as recorder:
        with pytest.raises(ActuoError, match="needs 2 values in 'action', not 1"):
            recorder.add(frame(1, action=[1.0]))
        with pytest.raises(ActuoError, match=f"needs '{TOP}'"):
            recorder.add({"action": [1.0, 2.0]})
        record(recorder, [1])
    data = open_dataset(tmp_path)
    assert (data.fps, data.robot, data.dimension_names["action"]) == (10, "arm", ("x", "y"))
    assert from_plain(Embodiment, meta(tmp_path, "actuo_embodiment"), "embodiment") == ARM


BAD_FRAMES = {
    "lacks 'step'": {key: value for key, value in frame(0).items() if key != "step"},
    "has no 'extra'": frame(0, extra=1),
    r"'action' has shape \(1,\)": frame(0, action=[1.0]),
    "top' has shape": frame(0) | {TOP: numbered(0, (16, 50))},
    "top' is float64": frame(0) | {TOP: numbered(0) / 255},
    "NaN": frame(0, action=[np.nan, 0]),
    "infinite": frame(0, action=[1e300, 0]),
    "'step' is float64": frame(0, step=0.5),
    "not an array": frame(0, action=[[1], [2, 3]]),
    "holds object": frame(0, step=None),
    "must be text": frame(0, prompt=b"go"),
    "Unicode": frame(0, prompt="\ud800"),
    "the limit": frame(0, prompt="a" * 100_000),
    "no subtasks": frame(0, subtask="reach"),
    "is a dict": [1, 2],
}


def test_a_bad_frame_leaves_the_episode_whole(tmp_path):
    with Recorder(tmp_path, fps=10) as recorder:
        record(recorder, [0])
        for number, (message, bad) in enumerate(BAD_FRAMES.items()):
            with pytest.raises(ActuoError, match=message):
                recorder.add(bad)
            recorder.add(frame(number))
        recorder.save_episode()
    assert saved(tmp_path)[1] == list(range(len(BAD_FRAMES)))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({}, "no values"),
        ({"timestamp": 0.1}, "fills in"),
        ({"task": "go"}, "'prompt'"),
        ({"../top": numbered(0)}, "cannot be a key"),
        ({3: 1.0}, "cannot be a key"),
        ({TOP: np.zeros((3, 8, 8), np.uint8)}, r"uint8 \[H, W, 3\]"),
        ({TOP: np.broadcast_to(np.uint8(0), (9000, 9000, 3))}, "limit"),
        ({"cloud": np.broadcast_to(0.0, (1 << 30,))}, "limit"),
    ],
)
def test_a_bad_first_frame_fixes_nothing(tmp_path, bad, message):
    with Recorder(tmp_path, fps=10) as recorder:
        with pytest.raises(ActuoError, match=message):
            recorder.add(bad)
        record(recorder, [1])


@pytest.mark.parametrize("fps", [None, 0, -1, float("nan"), "10", 1e9])
def test_a_bad_rate_creates_nothing(tmp_path, fps):
    with pytest.raises(ActuoError, match="fps"):
        Recorder(tmp_path / "new", fps)
    assert not snapshot(tmp_path)


def test_reused_buffers_are_copied(tmp_path):
    buffers = frame(0) | {TOP: np.asfortranarray(numbered(0))[..., ::-1]}
    with Recorder(tmp_path, fps=10) as recorder:
        for number in range(5):
            buffers["action"][:], buffers[TOP][:] = number, numbered(number)
            recorder.add(buffers)
        recorder.save_episode()
    assert saved(tmp_path) == [list(range(5))]


@pytest.mark.parametrize("size", [(1, 1), (33, 47), (301, 403), (300, 402)])
@pytest.mark.parametrize("lossless", [False, True])
def test_frames_of_any_size_come_back(tmp_path, size, lossless):
    noise = np.random.default_rng(0).integers(256 if lossless else 2, size=(*size, 3))
    picture = (noise + np.array([200, 90, 30])).astype(np.uint8)
    with Recorder(tmp_path, fps=10, lossless=lossless) as recorder:
        record(recorder, range(3), **{TOP: picture})
    back = open_dataset(tmp_path).episodes[0].frame(2)[TOP]
    np.testing.assert_allclose(back.astype(int), picture, atol=0 if lossless else 5)


@pytest.mark.parametrize(
    "options",
    [{"fps": 30}, {"robot": "other"}, {"embodiment": replace(ARM, history=2)}, {"lossless": True}],
    ids=lambda options: next(iter(options)),
)
def test_a_recording_continues_only_as_it_began(tmp_path, options):
    with Recorder(tmp_path, embodiment=ARM) as recorder:
        record(recorder, [1])
    with pytest.raises(ActuoError, match="recorded with another"):
        Recorder(tmp_path, **options)
    with Recorder(tmp_path, embodiment=ARM) as recorder, pytest.raises(ActuoError, match="has shape"):
        recorder.add(frame(2, action=np.zeros(3)))


def test_what_the_recorder_did_not_write_is_left_alone(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    for name in ("foreign", "extended"):
        with Recorder(tmp_path / name, fps=10) as recorder:
            record(recorder, [1])
    (tmp_path / "foreign" / folder.SUMMARIES).unlink()
    info = meta(tmp_path / "extended", "info") | {"total_episodes": 2}
    (tmp_path / "extended" / folder.INFO).write_text(json.dumps(info))
    before = snapshot(tmp_path)
    for name in ("notes", "notes/a.txt", "foreign", "extended"):
        with pytest.raises(ActuoError, match=r"did not write|was changed"):
            Recorder(tmp_path / name, fps=10)
    assert snapshot(tmp_path) == before


def test_a_second_recorder_is_refused(tmp_path):
    with Recorder(tmp_path, fps=10) as recorder:
        recorder.add(frame(1))
        with pytest.raises(ActuoError, match="Another recorder"):
            Recorder(tmp_path, fps=10)
        recorder.save_episode()
    assert saved(tmp_path) == [[1]]


def test_a_split_is_one_range(tmp_path):
    with Recorder(tmp_path, fps=10) as recorder:
        record(recorder, [1])
        recorder.add(frame(2))
        recorder.save_episode("val")
        with pytest.raises(ActuoError, match="one range"):
            record(recorder, [3])
        recorder.save_episode("val")
    assert [episode.split for episode in open_dataset(tmp_path).episodes] == ["train", "val", "val"]


def test_a_slow_encoder_drops_nothing_and_holds_little(tmp_path, monkeypatch):
    encode = encoder.VideoEncoder._encode
    monkeypatch.setattr(encoder.VideoEncoder, "_encode", lambda *args: (time.sleep(0.02), encode(*args)))
    monkeypatch.setattr(encoder, "MAX_WAITING_BYTES", 1 << 20)
    pictures = [numbered(number, (240, 384)) for number in range(60)]  # 17 MB
    threads = threading.active_count()
    with Recorder(tmp_path, fps=30) as recorder:
        recorder.add(frame(0) | {TOP: pictures[0]})
        tracemalloc.start()
        for number in range(1, 60):
            recorder.add(frame(number) | {TOP: pictures[number]})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        recorder.save_episode()
    assert peak < 4 << 20
    assert threading.active_count() <= threads
    assert saved(tmp_path) == [list(range(60))]


def test_statistics_are_pooled_over_frames(tmp_path):
    values = np.random.default_rng(0).random((10, 200, 2))
    values[3] += 10
    for episode in values:
        with Recorder(tmp_path, fps=10) as recorder:
            for row in episode:
                recorder.add({"action": row, TOP: np.full((8, 8, 3), [255, 51, 0], np.uint8)})
            recorder.save_episode()
    stats, pooled = meta(tmp_path, "stats"), values.reshape(-1, 2)
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(stats["action"][name], getattr(pooled, name)(axis=0))
    for name in ("q01", "q50", "q99"):
        np.testing.assert_allclose(stats["action"][name], np.quantile(pooled, QUANTILES[name], 0), atol=0.01)
    np.testing.assert_allclose(stats[TOP]["mean"], [[[1]], [[0.2]], [[0]]])


@pytest.mark.parametrize("seed", range(3))
def test_quantiles_stay_within_a_small_rank_of_the_true_ones(seed):
    random = np.random.default_rng(seed)
    count = 60_000
    smooth = [random.normal(size=count), random.standard_cauchy(count), np.arange(count) / 7]
    values = np.column_stack([*smooth, random.random(count) < 0.005, np.full(count, 0.1)])
    values[random.integers(count), 0] = 1e12
    first, *others = np.split(values, np.unique(random.integers(1, count, 300)))
    found = sum(map(Summary.of, others), Summary.of(first)).statistics()
    for name, level in QUANTILES.items():
        np.testing.assert_allclose((values[:, :3] <= found[name][:3]).mean(axis=0), level, atol=0.001)
        assert found[name][3:].tolist() == [0, 0.1]


def test_statistics_do_not_depend_on_their_blocks(monkeypatch):
    samples = np.random.default_rng(0).normal(size=(700, 5))
    whole = Summary.of(samples).to_array()
    monkeypatch.setattr(statistics, "_BLOCK_VALUES", 1400)
    np.testing.assert_array_equal(Summary.of(samples).to_array(), whole)


def test_statistics_leave_out_what_is_not_finite():
    values = np.array([[1, np.nan], [np.inf, np.nan], [3, np.nan], [-np.inf, np.nan]])
    found = (Summary.of(values[:2]) + Summary.of(values[2:])).statistics()
    assert [found[name].tolist() for name in ("min", "q50", "max", "std")] == [[1, 0], [2, 0], [3, 0], [1, 0]]
