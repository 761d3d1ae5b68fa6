import json
import shutil
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dataset_writers import (
    CAMERA,
    all_frames,
    assert_holds,
    demos,
    edit_json,
    edit_tables,
    encoded,
    lerobot_v2,
    lerobot_v3,
    write_lines,
    write_table,
)

from actuo.data import stored
from actuo.data.describe import describe
from actuo.data.formats import open_dataset, parquet
from actuo.data.formats.lerobot_meta import dimension_names
from actuo.errors import ActuoError


@pytest.fixture(params=[lerobot_v2, lerobot_v3])
def root(request, tmp_path):
    return request.param(tmp_path / "set", demos())


@pytest.fixture
def v2(tmp_path):
    return lerobot_v2(tmp_path / "set", demos())


def replaced(table, key, values):
    return table.drop_columns([key] if key in table.column_names else []).append_column(key, pa.array(values))


def edit_feature(root, key, **changes):
    features = json.loads((root / "meta/info.json").read_text(encoding="utf-8"))["features"]
    edit_json(root / "meta/info.json", features=features | {key: features.get(key, {}) | changes})


def save_as_on_windows(root):
    for path in (root / "meta").glob("*.json*"):
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n \r\n"))


def drop_bookkeeping(root):
    names = ["timestamp", "frame_index", "episode_index", "task_index"]
    edit_tables(root / "data", lambda table: table.drop_columns(names))


def drop_episode_list(root):
    (root / "meta/episodes.jsonl").unlink(missing_ok=True)
    shutil.rmtree(root / "meta/episodes", ignore_errors=True)


def misdeclare(root):
    edit_feature(root, "action", dtype="int64", shape=[9], names=["only one"])
    edit_feature(root, CAMERA, dtype="image", shape=[3, 480, 640])
    edit_json(root / "meta/info.json", fps="10", chunks_size=None)


def use_other_templates(root):
    edit_json(root / "meta/info.json", data_path="data/{part}.parquet", video_path="v/{0.real:999999999}.mp4")
    for path in list(root.rglob("*.*")):  # The twins that a copy made on macOS leaves.
        path.with_name("._" + path.name).write_bytes(b"\0\5")


def point_at_the_wrong_table(root):
    edit_tables(root / "meta/episodes", lambda table: replaced(table, "data/file_index", [0, 0, 0]))


def link_every_file(root):
    for number, path in enumerate([path for path in root.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(root.parent / f"blob{number}"))


@pytest.mark.parametrize(
    "stray",
    [
        save_as_on_windows,
        drop_bookkeeping,
        misdeclare,
        use_other_templates,
        point_at_the_wrong_table,
        link_every_file,
        lambda root: next((root / "meta").glob("tasks.*")).unlink(),
    ],
)
def test_strays_read_the_same(root, stray):
    stray(root)
    dataset = open_dataset(root)
    assert_holds(dataset, demos())
    assert dataset.fps == 10
    assert describe(dataset).state[0].dimensions == ("épaule", "coude", "main")


@pytest.mark.parametrize("entry", ["data_path", "video_path"])
@pytest.mark.parametrize("template", ["../other/{episode_index}.mp4", "{outside}/x", "a\\..\\..\\x", "C:\\x"])
def test_templates_stay_inside_the_dataset(v2, entry, template):
    edit_json(v2 / "meta/info.json", **{entry: template.replace("{outside}", str(v2.parent))})
    with pytest.raises(ActuoError, match="outside the dataset"):
        open_dataset(v2)


def test_images_that_a_table_only_names(tmp_path):
    episodes = demos()[:1]
    root = lerobot_v2(tmp_path / "set", episodes, images=True)
    for row, frame in enumerate(episodes[0].frames):
        (root / f"{row}.png").write_bytes(encoded(frame))

    def name_files(prefix):
        cells = [{"bytes": None, "path": f"{prefix}{row}.png"} for row in range(5)]
        edit_tables(root / "data", lambda table: replaced(table, CAMERA, cells))
        return open_dataset(root)

    assert_holds(name_files(""), episodes)
    key = open_dataset(root).episodes[0].cameras[CAMERA].content_key()
    (root / "3.png").write_bytes(encoded(episodes[0].frames[0]))
    assert open_dataset(root).episodes[0].cameras[CAMERA].content_key() != key
    with pytest.raises(ActuoError, match="outside the dataset"):
        all_frames(name_files("../").episodes[0])


def test_a_column_stored_narrower_than_declared_stops_inference_where_data_is_lost(root):
    edit_feature(root, "action", shape=[3], names=["x", "y", "z"])
    with pytest.raises(ActuoError, match=r"(?s)'action' stores 2 of the 3 .*# key = .action.\n# size = 2"):
        describe(open_dataset(root))
    edit_feature(root, "action", names=None)
    assert describe(open_dataset(root)).widths["action"] == 2
    edit_tables(root / "data", lambda t: replaced(t, "action", [row[0] for row in t["action"].to_pylist()]))
    with pytest.raises(ActuoError, match="'action' stores 1 of the 3"):
        describe(open_dataset(root))


def test_cameras_without_files(v2):
    edit_feature(v2, "observation.images.wrist", dtype="video")
    next(v2.rglob("episode_000001.mp4")).unlink()
    dataset = open_dataset(v2)
    assert dataset.missing_cameras == ("observation.images.wrist",)
    assert [(camera.key, camera.optional) for camera in describe(dataset).cameras] == [(CAMERA, True)]


def test_episodes_are_found_without_their_list_unless_that_is_ambiguous(v2, tmp_path):
    roots = [v2, *(lerobot_v3(tmp_path / str(count), demos(), per_file=count) for count in (3, 2))]
    for root in roots:
        drop_episode_list(root)
    for root in roots[:2]:
        assert_holds(open_dataset(root), demos())
    with pytest.raises(ActuoError, match=r"several videos of .* nothing says which holds episode 0"):
        open_dataset(roots[2])


def test_an_episode_listed_without_a_video_gets_no_other_episodes(tmp_path):
    root = lerobot_v3(tmp_path / "set", demos())
    edit_tables(root / "meta/episodes", lambda t: replaced(t, f"videos/{CAMERA}/file_index", [0, 0, None]))
    assert [len(episode.cameras) for episode in open_dataset(root).episodes] == [1, 1, 0]


def test_subtasks_by_index(tmp_path):
    root = lerobot_v3(tmp_path / "set", demos()[:1])
    edit_tables(root / "data", lambda table: replaced(table, "subtask_index", [-1, 1, 1, 0, 0]))
    write_table(
        root / "meta/subtasks.parquet", pa.table({"subtask_index": [0, 1], "subtask": ["lift", "reach"]})
    )
    assert open_dataset(root).episodes[0].columns["subtask"].tolist() == [
        "",
        "reach",
        "reach",
        "lift",
        "lift",
    ]


def test_subtasks_by_annotation(tmp_path):
    root = lerobot_v3(tmp_path / "set", demos()[:1])
    entries = [(0.3, "subtask", "lift"), (0.2, "plan", "all of it"), (0.1, "subtask", "reach")]
    row = [{"style": style, "content": text, "timestamp": float(np.float32(t))} for t, style, text in entries]
    edit_tables(root / "data", lambda table: replaced(table, "language_persistent", [row] * 5))
    edit_tables(root / "data", lambda table: replaced(table, "timestamp", [0, 0.1, 0.2, 0.3, 0.4]))
    assert open_dataset(root).episodes[0].columns["subtask"].tolist() == [
        "",
        "reach",
        "reach",
        "lift",
        "lift",
    ]


@pytest.mark.parametrize("seed", range(4))
def test_dropping_repeated_rows_loses_no_value_and_adds_none(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 200)
    generator = np.random.default_rng(seed)
    kinds = [None, [], *([{"content": f"text {n}"}] * n for n in range(1, 5))]
    rows = [kinds[kind] for kind in generator.integers(6, size=30) for _ in range(generator.integers(1, 12))]
    pq.write_table(pa.table({"notes": rows}), tmp_path / "table.parquet", row_group_size=40)
    for start, last in np.sort(generator.integers(len(rows), size=(30, 2))).tolist():
        read = parquet.read_without_repeats(tmp_path / "table.parquet", "notes", start, last + 1).to_pylist()
        assert [row for row, _ in groupby(read)] == [row for row, _ in groupby(rows[start : last + 1])]


def test_annotations_that_every_row_repeats_are_held_once(tmp_path):
    pq.write_table(pa.table({"notes": [[{"content": "reach"}] * 20] * 500}), tmp_path / "table.parquet")
    assert len(parquet.read_without_repeats(tmp_path / "table.parquet", "notes", 0, 500)) == 1


def test_the_cameras_of_a_large_row_group_are_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_RECENT_BYTES", 1)
    reads, read = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *a, **k: reads.append(a) or read(*a, **k))
    pq.write_table(pa.table({"left": [b"a", b"b"], "right": [b"c", b"d"]}), tmp_path / "table.parquet")
    tables = [
        next(parquet.read_rows(tmp_path / "table.parquet", [name], row, row + 1))
        for row in range(2)
        for name in ("left", "right")
    ]
    assert [table[0][0].as_py() for table in tables] == [b"a", b"c", b"b", b"d"]
    assert len(reads) == 2


@pytest.mark.parametrize("held", ["2:3", " 2 : 3", "2:", "[2:3]", "2:3, 7:9", ["2:3"], [2], [2, 5, 7]])
def test_splits(root, held):
    edit_json(root / "meta/info.json", splits={"train": [0, 2], "val": held, "test": ""})
    assert [episode.split for episode in open_dataset(root).episodes] == ["train", "train", "val"]


@pytest.mark.parametrize("held", ["1-2", [1, 2], "90%:", 2, "-1:"])
def test_an_unclear_split_is_not_trained_on_in_silence(root, held):
    edit_json(root / "meta/info.json", splits={"val": held})
    with pytest.raises(ActuoError, match=r"split 'val' .* Write them as"):
        open_dataset(root)


def test_odd_columns_block_nothing_else(tmp_path):
    root = lerobot_v2(tmp_path / "set", demos()[:1])
    odd = {
        "ragged": [[1.0], [1.0, 2.0], [], [1.0], [1.0]],
        "gappy": [[1, 2], None, [3, None], [5, 6], [7, 8]],
        "matrix": [[[1, 2], [3, 4]]] * 5,
        "pose": [{"x": 1.5}] * 5,
    }
    for key, values in odd.items():
        edit_tables(root / "data", lambda table, key=key, values=values: replaced(table, key, values))
    [episode] = open_dataset(root).episodes
    np.testing.assert_array_equal(episode.vectors("gappy")[:3], [[1, 2], [np.nan, np.nan], [3, np.nan]])
    assert episode.frame(1)["matrix"].tolist() == [[1, 2], [3, 4]]
    assert episode.frame(1)["pose.x"] == 1.5
    with pytest.raises(ActuoError, match=r"'ragged'.*differ in length"):
        episode.vectors("ragged")


def test_a_damaged_first_table_can_be_left_out(v2):
    next(v2.rglob("episode_000000.parquet")).write_bytes(b"PAR1")
    dataset = open_dataset(v2)
    assert describe(dataset).action[0].size == 2
    with pytest.raises(ActuoError, match=r"episode_000000\.parquet"):
        dataset.episodes[0].vectors("action")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda r: write_lines(r / "meta/episodes.jsonl", [{"length": 6}]),
            "listed with 6 frames, but .* has 5",
        ),
        (lambda r: write_lines(r / "meta/episodes.jsonl", [{"length": 10**12}]), "the limit is 10,000,000"),
        (lambda r: write_lines(r / "meta/episodes.jsonl", [{"length": "many"}]), "must be a whole number"),
        (
            lambda r: (r / "meta/tasks.jsonl").write_text('{"task": "a"}\n\n{"task"'),
            "line 3, is not valid JSON",
        ),
        (lambda r: (r / "meta/tasks.jsonl").write_bytes(b'{"task": "cr\xe8me"}'), "Save it as UTF-8"),
        (lambda r: (r / "meta/info.json").write_text("[" * 100_000), "not valid JSON"),
        (lambda r: edit_json(r / "meta/info.json", codebase_version="v1.6"), "is LeRobot v1.6"),
        (lambda r: edit_json(r / "meta/info.json", fps=0), "must be a positive number"),
        (lambda r: shutil.rmtree(r / "data"), "rows of episode 0 are not in"),
        (lambda r: edit_tables(r / "data", lambda t: t[::-1]), "not in order of `frame_index`"),
    ],
)
def test_faults_are_named(v2, damage, message):
    damage(v2)
    with pytest.raises(ActuoError, match=message):
        open_dataset(v2).episodes[0].vectors("action")


def test_size_limits(v2, monkeypatch):
    monkeypatch.setattr(stored, "MAX_ARRAY_BYTES", 100)
    with pytest.raises(ActuoError, match=r"Row group 0 of .* the limit is"):
        open_dataset(v2).episodes[0].vectors("action")
    with (v2 / "meta/tasks.jsonl").open("wb") as file:
        file.truncate(257 << 20)
    with pytest.raises(ActuoError, match="the limit is 256 MiB"):
        open_dataset(v2)


def test_any_value_in_the_metadata_gives_only_messages(tmp_path):
    root, rng = lerobot_v2(tmp_path / "set", demos()[:1]), np.random.default_rng(0)
    values = [
        None,
        -1,
        0.5,
        1e400,
        10**400,
        True,
        "",
        "{",
        "x" * 5000,
        [],
        [[]],
        [1, "a"],
        {},
        {"a": {"b": 1}},
    ]
    outcomes = set()
    for name in ("info.json", "episodes.jsonl", "tasks.jsonl"):
        whole = (root / "meta" / name).read_bytes()
        for key in [*json.loads(whole), "splits"]:
            for choice in rng.permutation(len(values))[:8]:
                edit_json(root / "meta" / name, **{key: values[choice]})
                try:
                    outcomes.add(open_dataset(root).episodes[0].frame(0)["action"].tobytes())
                except ActuoError:
                    outcomes.add("refused")
                (root / "meta" / name).write_bytes(whole)
    assert outcomes == {"refused", demos()[0].action[0].tobytes()}


@pytest.mark.parametrize(
    "names",
    [["a", "b"], [["a", "b"]], {"motors": ["a", "b"]}, {"b": 1, "a": 0}, {"left": ["a"], "right": ["b"]}],
)
def test_layouts_of_names(names):
    assert dimension_names(names) == ("a", "b")
