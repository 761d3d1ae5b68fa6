"""`actuo inspect` on datasets that hold one known fault each, and on real ones."""

import json
import logging
import random
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from browser import opened
from dataset_writers import CAMERA, WRITERS, Demo, edit_json, lerobot_v2, lerobot_v3, write_video

import actuo
from actuo.cli import main
from actuo.data.checks import warn_of_problems
from actuo.data.dataset import Dataset, Episode
from actuo.data.decoder import Decoder
from actuo.data.describe import describe
from actuo.data.frames import ArrayFrames
from actuo.embodiment import Camera, Embodiment, Part, built_in_names, load_embodiment
from actuo.embodiment.files import embodiment_toml
from actuo.inspection.findings import inspect_dataset
from actuo.inspection.page import MAX_EPISODES, write_findings
from actuo.inspection.text import as_text

STATE = "observation.state"
H264 = {"codec": "libx264", "pixels": "yuv420p", "options": {"g": "4", "preset": "ultrafast"}}


def sound_demos(count=3, length=60):
    """A smooth motion whose action is the next state, filmed as stripes that move with it."""
    rng, demos = np.random.default_rng(0), []
    for _ in range(count):
        path = np.sin(np.arange(length + 1)[:, None] * rng.uniform(0.1, 0.2, 3) + rng.uniform(0, 6, 3))
        path = path.astype(np.float32)
        stripes = 128 + 100 * np.sin(np.arange(24)[:, None] / 3 + 3 * path[:-1, None, None, :])
        demos.append(
            Demo(path[:-1].copy(), path[1:, :2].copy(), stripes.repeat(16, 1).astype(np.uint8), "stir")
        )
    return demos


def in_memory(tmp_path, tables, fps=10.0, frames=None):
    episodes = [
        Episode(
            index,
            len(table["action"]),
            lambda table=table: table,
            {} if frames is None else {CAMERA: ArrayFrames(frames, 0, "memory")},
        )
        for index, table in enumerate(tables)
    ]
    return Dataset(tmp_path / "data", "test", episodes, fps, name="data")


def edit_column(root, episode, key, change):
    [path] = root.rglob(f"episode_{episode:06d}.parquet")
    table = pq.read_table(path)
    column = pa.array(change(table[key].to_pylist()))
    pq.write_table(table.set_column(table.column_names.index(key), key, column), path)
    return path


def places(problems):
    return {(problem["kind"], problem["episode"], problem["field"]) for problem in problems}


def found_in(dataset, embodiment=None):
    return places(inspect_dataset(dataset, embodiment).summary()["problems"])


@pytest.fixture
def inspect(capsys):
    def run(*arguments, as_json=True):
        capsys.readouterr()
        main(["inspect", *map(str, arguments), *["--json"] * as_json])
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    logger = logging.getLogger("actuo")
    handlers, level = logger.handlers, logger.level
    yield run
    logger.handlers = handlers
    logger.setLevel(level)


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_shows_its_faults_and_no_others(tmp_path, inspect, writer):
    demos = sound_demos()
    demos[1].frames[:] = 0
    demos[1].frames[::2] = 1  # RLDS takes one repeated blank image for an absent camera.
    path = WRITERS[writer](tmp_path / "my data, v1", demos)
    summary = inspect(path)
    [camera], [problem] = summary["cameras"], summary["problems"]
    assert (summary["episodes"], summary["frames"], summary["instructions"]) == (3, 180, {"stir": 3})
    assert summary["camera_sizes"] == {camera: [[16, 24]]}
    index = actuo.open_dataset(path).episodes[1].index
    assert (problem["kind"], problem["episode"], problem["field"]) == ("black_video", index, camera)
    assert problem["file"].startswith(str(path))
    assert places(inspect(path, "--quick")["problems"]) == set()


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_names_the_file_of_a_nan(tmp_path, inspect, writer):
    demos = sound_demos(3, 8)
    demos[1].action[3, 0] = np.nan
    path = WRITERS[writer](tmp_path / "data", demos)
    [problem] = inspect(path, "--quick")["problems"]
    assert problem["kind"] == "not_finite"
    assert Path(problem["file"]).is_relative_to(path)
    assert Path(problem["file"]).is_file() or problem["file"].endswith(".zarr")


def test_each_fault_is_named_by_episode_and_field_and_stops_no_other(tmp_path, inspect):
    demos = sound_demos(16)
    demos[1].action[7, 1] = np.nan
    demos[2].state[9:12, 0] = np.inf
    demos[3].frames[40:] = 0
    demos[4].frames[20:50] = demos[4].frames[20]
    for values in (demos[5].state, demos[5].action, demos[5].frames):
        values[:25] = values[25]
    demos[6].action = demos[6].state[:, 1:] + np.float32(1e-6)
    demos[7].task = " "
    demos[8] = demos[12]
    demos[15].state[:] = 0.5
    root = lerobot_v2(tmp_path / "faulty", demos)
    videos = sorted(root.rglob("*.mp4"))
    [table] = root.rglob("episode_000000.parquet")
    table.write_bytes(table.read_bytes()[:500])
    videos[9].write_bytes(videos[9].read_bytes()[:-2000])
    edit_column(root, 10, "timestamp", lambda times: [time * 1.05 for time in times])
    videos[11].unlink()
    uneven = edit_column(root, 13, "action", lambda rows: [*rows[:-1], [1.0]])
    edit_column(root, 14, STATE, lambda rows: [row[:2] for row in rows])

    problems = inspect(root)["problems"]
    assert places(problems) == {
        ("unreadable_episode", 0, None),
        ("not_finite", 1, "action"),
        ("not_finite", 2, STATE),
        ("black_video", 3, CAMERA),
        ("frozen_video", 4, CAMERA),
        ("idle_opening", 5, "action"),
        ("action_equals_state", 6, "action"),
        ("empty_instruction", 7, "prompt"),
        ("unreadable_video", 9, CAMERA),
        ("clock_drift", 10, "timestamp"),
        ("missing_camera", 11, CAMERA),
        ("duplicate_episode", 12, "action"),
        ("damaged_column", 13, "action"),
        ("damaged_column", 14, STATE),
        ("frozen_state", 15, STATE),
    }
    of = {problem["episode"]: problem for problem in problems}
    assert [of[i]["file"] for i in (0, 3, 4, 9, 13)] == [
        str(path) for path in (table, videos[3], videos[4], videos[9], uneven)
    ]
    for index in (1, 2, 5, 6, 7, 10, 12, 14, 15):
        assert of[index]["file"] == str(next(root.rglob(f"episode_{index:06d}.parquet")))
    assert of[11]["file"] is None
    assert [of[i]["frames"] for i in (1, 2, 3, 5)] == [[7, 7], [9, 11], [40, 59], [0, 25]]
    assert of[4]["frames"] == [20, 49]

    text = inspect(root, "--report", tmp_path / "page.html", as_json=False)
    assert f"Black video in '{CAMERA}': episode 3" in text
    assert str(videos[3]) in text
    assert "unreadable</div>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_cut_video_blames_only_the_episodes_that_it_lost_even_without_decoding(
    tmp_path, inspect, monkeypatch
):
    root = lerobot_v3(
        tmp_path / "cut", sound_demos(), per_file=3, video=H264 | {"muxer": {"movflags": "faststart"}}
    )
    [video] = root.rglob("*.mp4")
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 9 // 10])
    assert places(inspect(root)["problems"]) == {("unreadable_video", 2, CAMERA)}
    monkeypatch.delattr(Decoder, "frame")
    summary = inspect(root, "--quick", "--report", tmp_path / "page.html")
    assert places(summary["problems"]) == {("unreadable_video", 2, CAMERA)}
    assert "--quick" in summary["unchecked"][0]


def test_a_frozen_camera_shows_through_a_lossy_codec(tmp_path, inspect):
    demos = sound_demos()
    demos[1].frames[25:] = demos[1].frames[25]
    root = lerobot_v2(tmp_path / "lossy", demos)
    for video, demo in zip(sorted(root.rglob("*.mp4")), demos, strict=True):
        write_video(video, demo.frames.repeat(10, 1).repeat(10, 2), **H264)
    assert places(inspect(root)["problems"]) == {("frozen_video", 1, CAMERA)}


def test_validation_that_repeats_training(tmp_path, inspect):
    demos = sound_demos()
    root = lerobot_v2(tmp_path / "leak", [demos[0], demos[1], demos[2], demos[1]])
    edit_json(root / "meta" / "info.json", splits={"val": "0:2", "train": "2:4"})
    [problem] = inspect(root, "--quick")["problems"]
    assert (problem["kind"], problem["episode"]) == ("validation_repeats_training", 1)
    assert "training episode 3" in problem["message"]


def test_what_only_resembles_a_fault_is_not_reported(tmp_path):
    ramp = np.linspace(0, 1, 3000, dtype=np.float32)[:, None]
    slow = [{"state": ramp + 100 * i, "action": ramp + 100 * i + 0.01} for i in range(3)]
    assert found_in(in_memory(tmp_path, slow)) == set()

    [demo] = sound_demos(1)
    echo = {"state": demo.state, "action": np.c_[demo.action, demo.state[:, 2]]}
    assert found_in(in_memory(tmp_path, [echo])) == set()

    closing = {"state": demo.state, "action": np.minimum(np.arange(60), 4) / 4}
    epoch_clock = {"timestamp": 1.7e9 + np.arange(60) / 10}
    dark = np.zeros_like(demo.frames)
    dark[np.arange(60), 8, np.arange(60) % 24] = 200
    assert found_in(in_memory(tmp_path, [closing | epoch_clock], frames=dark)) == set()

    steady = {"action": np.r_[np.ones(40), np.zeros(20)]}
    driven = Embodiment("cart", (Part("action", size=1, mode="velocity"),), cameras=(Camera(CAMERA),))
    assert found_in(in_memory(tmp_path, [steady], frames=demo.frames), driven) == set()


def test_a_sensor_at_rest_hides_no_idle_opening(tmp_path):
    [demo] = sound_demos(1)
    demo.state[:30], demo.action[:30] = demo.state[30], demo.action[30]
    state = np.c_[demo.state, np.zeros(60)] + np.random.default_rng(0).normal(0, 1e-3, (60, 4))
    dataset = in_memory(tmp_path, [{"state": state, "action": demo.action}])
    assert found_in(dataset) == {("idle_opening", 0, "action")}


def test_unused_columns_rotations_and_single_frames(tmp_path):
    [demo] = sound_demos(1)
    table = {
        "state": demo.state,
        "action": demo.action,
        "reward": np.full(60, 1e300),
        "pose": np.zeros((60, 4)),
    }
    turned = Embodiment(
        "arm", (Part("action", size=2),), (Part("pose", kind="rotation", rotation="quat_xyzw"),)
    )
    dataset = in_memory(tmp_path, [table, {key: values[:1] for key, values in table.items()}])
    findings = inspect_dataset(dataset, turned)
    assert places(findings.summary()["problems"]) == {
        *(("not_finite", episode, "reward") for episode in (0, 1)),
        *(("damaged_column", episode, "pose") for episode in (0, 1)),
        ("constant_dimensions", None, "pose"),
    }
    assert all("training ignores it" in p.message for p in findings.problems if p.field == "reward")
    write_findings(tmp_path / "page.html", findings)


def test_without_an_embodiment_the_rest_is_still_checked(tmp_path):
    [demo] = sound_demos(1)
    demo.action[3] = np.nan
    findings = inspect_dataset(in_memory(tmp_path, [{"action": demo.action, "stuff": demo.state}]))
    assert places(findings.summary()["problems"]) == {
        ("no_embodiment", None, None),
        ("not_finite", 0, "action"),
    }
    assert 'key = "stuff"' in as_text(findings)
    write_findings(tmp_path / "page.html", findings)
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count('<path class="action"') == 2


def test_the_printed_embodiment_can_be_saved_and_passed_back(tmp_path, inspect):
    names = ['say "hi"\\', "épaule\t\x7f\x1b[31m\n", "肘 🤖\u2028 # ]"]
    with actuo.Recorder(tmp_path / "odd", fps=29.97, robot="bras d'été", names={STATE: names}) as recorder:
        [demo] = sound_demos(1)
        for state, action in zip(demo.state, demo.action, strict=True):
            recorder.add({STATE: state, "action": action, "prompt": "stir \x1b[2J"})
        recorder.save_episode()
    text = inspect(tmp_path / "odd", as_json=False)
    assert "\x1b" not in text
    (tmp_path / "robot.toml").write_text(
        re.search("# The embodiment.*# End", text, re.S)[0], encoding="utf-8"
    )
    inferred, given = (
        inspect(tmp_path / "odd"),
        inspect(tmp_path / "odd", "--embodiment", tmp_path / "robot.toml"),
    )
    assert given["embodiment"] == inferred["embodiment"]
    assert given["embodiment"]["state"][0]["dimensions"] == names
    assert (inferred["embodiment_origin"], given["embodiment_origin"]) == ("inferred", "given")


def test_a_collected_dataset_carries_its_embodiment_and_has_no_problems(tmp_path, inspect):
    main(["collect", "detour", "--episodes", "5", "--out", str(tmp_path / "detour")])
    summary = inspect(tmp_path / "detour")
    assert (summary["embodiment_origin"], summary["problems"]) == ("carried", [])


def test_any_embodiment_survives_toml(tmp_path):
    rng = random.Random(0)

    def name():
        return "".join(chr(rng.randrange(rng.choice([40, 128, 0xD800]))) for _ in range(8)) + "\U000e0001"

    embodiments = [load_embodiment(built_in) for built_in in built_in_names()]
    for _ in range(50):
        grip = Part(name(), name(), 3, 1, kind="gripper", open=0.0, closed=rng.choice([1e-7, -2.5, 1e22]))
        turn = Part(name(), kind="rotation", rotation="quat_xyzw", mode="delta", frame="tool")
        state = Part(name(), dimensions=(name(), name()), unit=name())
        embodiments.append(
            Embodiment(name(), (grip, turn), (state,), (Camera(name(), name(), True),), 29.97, 2)
        )
    for embodiment in embodiments:
        (tmp_path / "robot.toml").write_text(embodiment_toml(embodiment), encoding="utf-8")
        assert load_embodiment(tmp_path / "robot.toml") == embodiment
    assert tomllib.loads(embodiment_toml(replace(embodiment, name="caf\udce9")))["name"] == "caf\ufffd"


def test_text_and_page_stay_short_for_many_episodes_and_json_keeps_all(tmp_path):
    [demo] = sound_demos(1)
    tables = [
        {
            "state": (state := demo.state + i),
            "action": state + i % 2,
            "prompt": np.full(60, f"task {i}", object),
        }
        for i in range(2000)
    ]
    findings = inspect_dataset(in_memory(tmp_path, tables))
    assert [problem["episode"] for problem in findings.summary()["problems"]] == list(range(0, 2000, 2))
    assert len(as_text(findings)) < 1500
    write_findings(tmp_path / "page.html", findings)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("<section") == MAX_EPISODES
    assert len(page) < 150_000


def test_the_page_in_a_browser_shows_pictures_and_keeps_text_as_text(tmp_path, inspect):
    demos, markup = sound_demos(), '"><b id="mine">{{ 1 }}</b>'
    demos[0].task, demos[2].action[30:40, 0] = markup, np.nan
    root = lerobot_v2(tmp_path / "<i>data", demos)
    features = json.loads((root / "meta" / "info.json").read_bytes())["features"]
    features["action"]["names"] = [markup, "y"]
    edit_json(root / "meta" / "info.json", features=features)
    inspect(root, "--report", tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        assert page.locator("b, i").count() == 0
        assert markup in page.inner_text("#episode-0 h3")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [24] * 18
        assert page.locator("#episode-0 rect").count() == 0
        assert page.locator("#episode-2 rect").first.get_attribute("x") == "500"


@pytest.mark.parametrize(
    ("name", "message"), [("data/page.html", "inside the dataset"), ("notes.txt", ".html")]
)
def test_the_page_goes_neither_into_the_dataset_nor_over_another_kind_of_file(
    tmp_path, inspect, name, message
):
    root = lerobot_v2(tmp_path / "data", sound_demos(1))
    with pytest.raises(SystemExit, match=message):
        inspect(root, "--report", tmp_path / name)
    assert not (tmp_path / name).exists()


def test_training_warns_once_a_kind_on_the_first_rank_without_decoding(tmp_path, caplog, monkeypatch):
    from actuo.training.sources import open_sources

    demos = sound_demos(5)
    for demo in demos[1:]:
        demo.action = demo.state[:, :2]
    root = lerobot_v2(tmp_path / "copied", demos)
    monkeypatch.delattr(Decoder, "frame")
    monkeypatch.setenv("RANK", "1")
    open_sources([str(root)])
    assert not caplog.records
    monkeypatch.delenv("RANK")
    open_sources([str(root)])
    [warning] = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert warning.startswith("copied: Action equal to state in 'action': 4 episodes (1-4).")
    assert warning.endswith("episode_000001.parquet")


def test_training_is_silent_on_push_t(real_data, caplog):
    dataset = actuo.open_dataset(real_data("pusht.zarr"))
    warn_of_problems(dataset, describe(dataset, load_embodiment("pusht-pixels")))
    assert not caplog.records


REAL = {
    "pusht.zarr": (206, 25_650, set()),
    "pusht_scripted_v30": (50, 6209, set()),
    "cr5_v21": (16, 3648, {("clock_drift", "timestamp"), ("idle_opening", "action")}),
    "gr1_v20": (
        5,
        2096,
        {
            ("missing_camera", "observation.images.egoview"),
            ("constant_dimensions", "action"),
            ("constant_dimensions", STATE),
        },
    ),
    "droid_v30": (
        1,
        722,
        {
            ("missing_camera", "observation.image.wrist_image_left"),
            ("missing_camera", "observation.image.exterior_image_1_left"),
            ("damaged_column", "action.joint_position"),
            ("damaged_column", "observation.state.joint_positions"),
            ("no_embodiment", None),
            ("empty_instruction", "prompt"),
        },
    ),
    "bridge_rlds": (
        50,
        500,
        {("missing_camera", "observation/image_3"), ("validation_repeats_training", "action")},
    ),
    "robosuite_lift": (1, 412, {("no_embodiment", None)}),
}


@pytest.mark.parametrize("name", REAL)
def test_real_datasets(real_data, inspect, name):
    summary = inspect(real_data(name), *["--quick"] * (name in ("pusht.zarr", "cr5_v21")))
    kinds = {(problem["kind"], problem["field"]) for problem in summary["problems"]}
    assert (summary["episodes"], summary["frames"], kinds) == REAL[name]
    if name == "gr1_v20":
        assert any("25 of 44" in problem["message"] for problem in summary["problems"])
    if name == "bridge_rlds":
        assert [problem["episode"] for problem in summary["problems"][1:]] == list(range(25, 50))
