"""The recorder's video beside LeRobot's default encoding. Run with `-s` to see the figures."""

import av
import numpy as np
import pytest

from actuo import Recorder, open_dataset

FRAMES = 24


def encode_as_lerobot(frames, path):
    with av.open(path, "w") as container:
        stream = container.add_stream("libsvtav1", 30, {"g": "2", "crf": "30", "preset": "12"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def encode_as_actuo(frames, path, lossless=False):
    with Recorder(path, fps=30, lossless=lossless) as recorder:
        for frame in frames:
            recorder.add({"top": frame})
        recorder.save_episode()
    return next(path.rglob("*.mp4"))


def psnr_db(video, frames):
    with av.open(video) as container:
        decoded = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    with np.errstate(divide="ignore"):
        psnr = 10 * np.log10(255**2 / np.square(decoded.astype(np.float32) - frames).mean())
    print(f"\n{video.name}: {psnr:.1f} dB, {video.stat().st_size / len(frames) / 1000:.1f} kB a frame")
    return psnr


@pytest.mark.parametrize("name", ["pusht.zarr", "gr1_v20", "droid_v30", "cr5_v21"])
def test_the_picture_is_no_worse_than_lerobots(real_data, tmp_path, monkeypatch, name):
    monkeypatch.setenv("SVT_LOG", "1")
    [camera] = open_dataset(real_data(name)).episodes[0].cameras.values()
    frames = np.stack(list(camera.read(0, FRAMES)))
    theirs = psnr_db(encode_as_lerobot(frames, tmp_path / "lerobot.mp4"), frames)
    assert psnr_db(encode_as_actuo(frames, tmp_path / "default"), frames) > theirs
    assert psnr_db(encode_as_actuo(frames, tmp_path / "lossless", lossless=True), frames) == np.inf
