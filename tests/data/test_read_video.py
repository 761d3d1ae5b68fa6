from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from unittest.mock import Mock

import av
import numpy as np
import pyarrow as pa
import pytest
from dataset_writers import CAMERA, Demo, all_frames, edit_tables, lerobot_v3, write_video

from actuo import images
from actuo.data.decoder import Decoder
from actuo.data.formats import open_dataset
from actuo.data.video import VideoFile
from actuo.errors import ActuoError


def h264(settings, **more):
    return {"codec": "libx264", "pixels": "yuv420p", "options": {"x264-params": settings}, **more}


B_FRAMES = "keyint=40:scenecut=0:bframes=3:b-adapt=0"


def numbered(numbers):
    """Frames that show their number as twelve black or white bars."""
    bits = (np.asarray(numbers)[:, None] >> np.arange(12) & 1).astype(np.uint8) * 255
    return np.broadcast_to(bits.repeat(8, axis=1)[:, None, :, None], (len(bits), 32, 96, 3)).copy()


def shown(frames):
    return [int((frame[16, 4::8, 0] > 127) @ (1 << np.arange(12))) for frame in frames]


def numbered_episodes(lengths):
    numbers = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    return [
        Demo(np.zeros((len(n), 3), "f4"), np.zeros((len(n), 2), "f4"), numbered(n), "go") for n in numbers
    ]


def edit_episode_list(root, change):
    edit_tables(root / "meta/episodes", lambda table: pa.Table.from_pylist(change(table.to_pylist())))


def test_200_short_episodes_in_one_file_at_29_97_fps(tmp_path, monkeypatch):
    lengths = np.random.default_rng(0).integers(1, 12, 200).tolist()
    video = h264(B_FRAMES, rate=Fraction(30000, 1001))
    root = lerobot_v3(tmp_path / "set", numbered_episodes(lengths), per_file=200, video=video)
    starts = np.cumsum([0, *lengths]).tolist()
    indexed, index = [], Decoder.index
    monkeypatch.setattr(Decoder, "index", lambda self: indexed.append(1) or index(self))

    def check(rate, kept):
        def row(number):
            edges = {"from": starts[number], "to": starts[number + 1]}
            times = {f"videos/{CAMERA}/{edge}_timestamp": at / rate for edge, at in edges.items()}
            return {"episode_index": number, "length": lengths[number], **times}

        edit_episode_list(root, lambda _: list(map(row, kept)))
        episodes = open_dataset(root).episodes[::-1]
        with ThreadPoolExecutor(4) as threads:
            for episode, frames in zip(episodes, threads.map(all_frames, episodes), strict=True):
                assert shown(frames) == list(range(*starts[episode.index : episode.index + 2]))

    check(30000 / 1001, range(200))
    check(30, range(200))  # The metadata's clock ends more than a frame behind the video's.
    check(30000 / 1001, range(1, 200, 2))  # Episodes were deleted from the list, but not from the video.
    assert len(indexed) == 3


@pytest.mark.parametrize(
    ("name", "video"),
    [
        ("long.mp4", h264(B_FRAMES)),
        ("open.mp4", h264("keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1")),
        ("short.mp4", h264("keyint=3:scenecut=0:bframes=2:b-adapt=0")),
        ("fragments.mp4", h264(B_FRAMES, muxer={"movflags": "frag_keyframe+empty_moov"})),
        ("long.mkv", h264(B_FRAMES)),
        ("drifting.mp4", h264(B_FRAMES, ticks=np.random.default_rng(0).integers(1, 4, 90).cumsum().tolist())),
        (
            "hevc.mp4",
            {"codec": "libx265", "pixels": "yuv420p", "options": {"x265-params": "keyint=20:log-level=0"}},
        ),
        ("mpeg4.mp4", {"codec": "mpeg4", "pixels": "yuv420p", "options": {"bf": "2"}}),
    ],
)
def test_any_order_of_reads_gives_the_frames_of_a_plain_decode(tmp_path, name, video):
    write_video(tmp_path / name, numbered(range(90)), **video)
    with av.open(tmp_path / name) as container:
        expected = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert shown(expected) == list(range(90))
    source, rng = VideoFile(tmp_path / name).clip(90), np.random.default_rng(0)
    np.testing.assert_array_equal(list(source.read(0, 90)), expected)
    for start in [*rng.permutation(90), 5, 5, 7, 8, 30, 89, 0]:
        np.testing.assert_array_equal(next(source.read(start, 90)), expected[start])
        stop = min(90, start + rng.integers(4))
        assert np.array_equal(list(source.read(start, stop)), list(expected[start:stop]))


@pytest.mark.parametrize("muxer", [{}, {"movflags": "faststart"}])
def test_a_cut_file_gives_right_frames_or_its_name(tmp_path, muxer):
    path = tmp_path / "cut.mp4"
    write_video(path, numbered(range(60)), **h264(B_FRAMES, muxer=muxer))
    whole, intact = path.read_bytes(), 0
    for size in np.linspace(0, len(whole) - 150, 25).astype(int):
        path.write_bytes(whole[:size])
        file, messages = VideoFile(path), []
        clips = [file.clip(10, (second, second + 1)) for second in range(6)]
        for number, clip in enumerate(clips):
            try:
                assert shown(clip.read(0, 10)) == list(range(10 * number, 10 * number + 10))
                intact += 1
            except ActuoError as error:
                messages.append(str(error))
        assert messages
        assert all("cut.mp4" in message for message in messages)
    assert intact or not muxer  # With the index in front, the episodes before the cut survive.


@pytest.mark.parametrize(
    ("rows", "times"), [(13, np.arange(13) / 10), (11, None), (11, np.arange(11) / 9.7), (2, np.zeros(2))]
)
def test_frames_that_cannot_be_paired_with_rows_are_refused(tmp_path, rows, times):
    write_video(tmp_path / "a.mp4", numbered(range(12)), **h264(B_FRAMES))
    with pytest.raises(ActuoError, match=rf"a\.mp4 holds 12 frames for an episode of {rows} rows"):
        next(VideoFile(tmp_path / "a.mp4").clip(rows, None, lambda: times).read(0, 1))


def test_a_faster_camera_is_paired_by_timestamp_and_reported(tmp_path, caplog):
    write_video(tmp_path / "a.mp4", numbered(range(12)), **h264(B_FRAMES, rate=30))
    source = VideoFile(tmp_path / "a.mp4").clip(4, None, lambda: np.arange(4, dtype=np.float32) / 10)
    assert shown(source.read(0, 4)) == [0, 3, 6, 9]
    assert "more frames than rows" in caplog.text


def test_a_surplus_does_not_hide_a_shortfall(tmp_path):
    write_video(tmp_path / "a.mp4", numbered(range(15)), **h264(B_FRAMES))
    file = VideoFile(tmp_path / "a.mp4")
    short, long, right = (file.clip(5, span) for span in ((0, 0.4), (0.4, 1.0), (1.0, 1.5)))
    assert shown(right.read(0, 5)) == [10, 11, 12, 13, 14]
    for clip in (short, long):
        with pytest.raises(ActuoError, match="cannot be paired"):
            next(clip.read(0, 1))


def test_a_replaced_file_is_read_afresh(tmp_path):
    source = VideoFile(tmp_path / "a.mp4").clip(4)
    for first in (0, 100):
        write_video(tmp_path / "new.mp4", numbered(range(first, first + 4)), **h264(B_FRAMES))
        (tmp_path / "new.mp4").replace(tmp_path / "a.mp4")
        assert shown(source.read(1, 2)) == [first + 1]


def test_checking_a_video_without_decoding_opens_it_once(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", numbered(range(4)), **h264(B_FRAMES))
    monkeypatch.setattr(av, "open", opening := Mock(wraps=av.open))
    assert list(VideoFile(tmp_path / "a.mp4").clip(4).read(0, 0)) == []
    assert opening.call_count == 1
    with pytest.raises(ActuoError, match="cannot be paired"):
        list(VideoFile(tmp_path / "a.mp4").clip(5).read(0, 0))


def test_a_playlist_named_as_a_video_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", numbered(range(4)), **h264(B_FRAMES))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(ActuoError, match=r"Cannot read .*a\.mp4"):
        next(VideoFile(tmp_path / "a.mp4").clip(4).read(0, 1))


def test_frames_past_the_pixel_limit_are_refused(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", numbered(range(4)), **h264(B_FRAMES))
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(ActuoError, match="96 × 32 pixels; the limit"):
        next(VideoFile(tmp_path / "a.mp4").clip(4).read(0, 1))
