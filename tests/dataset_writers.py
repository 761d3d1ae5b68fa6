"""Writes the same small episodes in every format, using none of Actuo's own code."""

import io
import json
from dataclasses import dataclass
from fractions import Fraction

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from dataset_examples import write_shard
from PIL import Image

FPS = 10
CAMERA = "observation.images.top"
LOSSLESS = {
    "codec": "libx264rgb",
    "pixels": "rgb24",
    "options": {"crf": "0", "preset": "ultrafast", "g": "3"},
}


@dataclass
class Demo:
    state: np.ndarray
    action: np.ndarray
    frames: np.ndarray
    task: str

    def __len__(self):
        return len(self.state)


def demos(seed=0):
    rng = np.random.default_rng(seed)
    tasks = ("range la crème brûlée", "拿起杯子", "wipe\u2028the table")
    return [
        Demo(
            rng.normal(size=(length, 3)).astype(np.float32),
            rng.normal(size=(length, 2)).astype(np.float32),
            rng.integers(0, 256, (length, 16, 24, 3), dtype=np.uint8),
            task,
        )
        for length, task in zip((5, 7, 4), tasks, strict=True)
    ]


def encoded(frame, kind="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, kind)
    return buffer.getvalue()


def write_video(path, frames, codec, pixels, options, rate=FPS, muxer=None, ticks=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, rate=Fraction(rate), options=options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = pixels
        for position, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = position if ticks is None else ticks[position]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_table(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | changes), encoding="utf-8")


def edit_tables(folder, change):
    for path in folder.rglob("*.parquet"):
        pq.write_table(change(pq.read_table(path)), path)


def _rows(index, demo, images):
    columns = {
        "observation.state": pa.array(list(demo.state), pa.list_(pa.float32(), 3)),
        "action": pa.array(list(demo.action)),
        "timestamp": np.arange(len(demo), dtype=np.float32) / FPS,
        "frame_index": np.arange(len(demo)),
        "episode_index": np.full(len(demo), index),
        "task_index": np.full(len(demo), index),
    }
    if images:
        columns[CAMERA] = [{"bytes": encoded(frame), "path": "frame.png"} for frame in demo.frames]
    return pa.table(columns)


def _write_info(root, version, images, data_path, video_path):
    features = {
        "observation.state": {
            "dtype": "float32",
            "shape": [3],
            "names": {"motors": ["épaule", "coude", "main"]},
        },
        "action": {"dtype": "float32", "shape": [2], "names": ["x", "y"]},
        CAMERA: {"dtype": "image" if images else "video", "shape": [16, 24, 3]},
    }
    info = {
        "codebase_version": version,
        "fps": FPS,
        "robot_type": "arm",
        "chunks_size": 2,
        "features": features,
    }
    info |= {"data_path": data_path, "video_path": video_path}
    (root / "meta").mkdir(parents=True, exist_ok=True)
    (root / "meta" / "info.json").write_text(json.dumps(info, indent=1, ensure_ascii=False), encoding="utf-8")


def lerobot_v2(root, episodes, version="v2.1", images=False):
    data = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    _write_info(root, version, images, data, video)
    for index, demo in enumerate(episodes):
        place = {"episode_chunk": index // 2, "episode_index": index, "video_key": CAMERA}
        write_table(root / data.format(**place), _rows(index, demo, images))
        if not images:
            write_video(root / video.format(**place), demo.frames, **LOSSLESS)
    listed = [{"episode_index": i, "tasks": [d.task], "length": len(d)} for i, d in enumerate(episodes)]
    write_lines(root / "meta" / "episodes.jsonl", listed)
    write_lines(
        root / "meta" / "tasks.jsonl", [{"task_index": i, "task": d.task} for i, d in enumerate(episodes)]
    )
    return root


def lerobot_v3(root, episodes, images=False, per_file=2, video=LOSSLESS):
    data = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    videos = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    _write_info(root, "v3.0", images, data, videos)
    listed = []
    for file, first in enumerate(range(0, len(episodes), per_file)):
        group, seconds = episodes[first : first + per_file], 0.0
        place = {"chunk_index": 0, "file_index": file, "video_key": CAMERA}
        table = pa.concat_tables(_rows(index, demo, images) for index, demo in enumerate(group, first))
        write_table(root / data.format(**place), table, row_group_size=3)  # Groups cut across episodes.
        if not images:
            write_video(root / videos.format(**place), np.concatenate([d.frames for d in group]), **video)
        for index, demo in enumerate(group, first):
            row = {"episode_index": index, "tasks": [demo.task], "length": len(demo)}
            for prefix in ("data", f"videos/{CAMERA}"):
                row |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": file}
            row[f"videos/{CAMERA}/from_timestamp"] = seconds
            row[f"videos/{CAMERA}/to_timestamp"] = seconds = seconds + len(demo) / FPS
            listed.append(row)
    write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
    tasks = {"task_index": range(len(episodes)), "__index_level_0__": [demo.task for demo in episodes]}
    write_table(root / "meta" / "tasks.parquet", pa.table(tasks))
    return root


def rlds_steps(demo):
    return {
        "steps/observation/state": demo.state,
        "steps/observation/image": [encoded(frame) for frame in demo.frames],
        "steps/action/a_world_vector": demo.action[:, :1],
        "steps/action/gripper": demo.action[:, 1:],
        "steps/action/terminate_episode": np.zeros((len(demo), 3), dtype=int),
        "steps/is_first": (np.arange(len(demo)) == 0).astype(int),
        "steps/observation/natural_language_instruction": [demo.task.encode()] * len(demo),
    }


def rlds(root, episodes):
    write_shard(root / "1.0.0/my-arm-train.tfrecord-00000-of-00002", map(rlds_steps, episodes[:2]))
    write_shard(root / "1.0.0/my-arm-train.tfrecord-00001-of-00002", map(rlds_steps, episodes[2:]))
    return root


def robomimic(root, episodes):
    root.mkdir()
    with h5py.File(root / "demos.hdf5", "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": FPS, "robots": ["Panda"]}})
        for number, demo in zip((1, 2, 10), episodes, strict=True):
            group = data.create_group(f"demo_{number}")
            group.attrs["ep_meta"] = json.dumps({"lang": demo.task})
            group["actions"] = demo.action.astype(np.float64)
            group["states"] = group["obs/object"] = np.ones((len(demo), 9))
            group["obs/robot0_eef_pos"] = demo.state[:, :2]
            group["obs/robot0_gripper_qpos"] = demo.state[:, 2:]
            group["obs/robot0_joint_vel"] = demo.state * 3
            group["next_obs/agentview_image"] = demo.frames[::-1]
            group.create_dataset("obs/agentview_image", data=demo.frames, compression="gzip")
    return root / "demos.hdf5"


def aloha(root, episodes, compress=None):
    """`compress` turns a frame into bytes."""
    root.mkdir()
    for number, demo in zip((1, 2, 10), episodes, strict=True):
        with h5py.File(root / f"episode_{number}.hdf5", "w") as file:
            file["action"], file["observations/qpos"] = demo.action, demo.state
            file["observations/qvel"] = demo.state * 3
            file["language_raw"] = [demo.task]
            frames = demo.frames
            if compress:
                stored = [compress(frame) for frame in frames]
                width = max(map(len, stored)) + 5
                frames = np.array([list(image.ljust(width, b"\0")) for image in stored], dtype=np.uint8)
                file["compress_len"] = np.array([list(map(len, stored))], dtype=np.float32)
            file["observations/images/cam_high"] = frames
    return root


def replay_buffer(root, episodes, version=2, zipped=False, shards=False):
    path = root.with_name(root.name + (".zarr.zip" if zipped else ".zarr"))
    with zarr.storage.ZipStore(path, mode="w") if zipped else zarr.storage.LocalStore(path) as store:
        group = zarr.open_group(store, mode="w", zarr_format=version)
        data = group.create_group("data")
        for key, name in (("state", "state"), ("action", "action"), ("img", "frames")):
            values = np.concatenate([getattr(demo, name) for demo in episodes])
            sides = values.shape[1:]
            data.create_array(key, data=values, chunks=(4, *sides), shards=(8, *sides) if shards else None)
        tasks = [demo.task for demo in episodes for _ in range(len(demo))]
        data.create_array("language", shape=(len(tasks),), dtype=str)[:] = tasks
        group.create_group("meta").create_array("episode_ends", data=np.cumsum(list(map(len, episodes))))
    return path


WRITERS = {
    "lerobot-v2.0": lambda root, episodes: lerobot_v2(root, episodes, "v2.0"),
    "lerobot-v2.1-images": lambda root, episodes: lerobot_v2(root, episodes, images=True),
    "lerobot-v3.0": lerobot_v3,
    "lerobot-v3.0-images": lambda root, episodes: lerobot_v3(root, episodes, images=True),
    "rlds": rlds,
    "robomimic": robomimic,
    "aloha": aloha,
    "aloha-compressed": lambda root, episodes: aloha(root, episodes, lambda f: encoded(f[..., ::-1])),
    "zarr-2": replay_buffer,
    "zarr-3-sharded": lambda root, episodes: replay_buffer(root, episodes, 3, shards=True),
    "zarr-zip": lambda root, episodes: replay_buffer(root, episodes, zipped=True),
}


def all_frames(episode, key=None):
    return np.stack(list(episode.cameras[key or next(iter(episode.cameras))].read(0, len(episode))))


def assert_holds(dataset, episodes):
    """The dataset, under its inferred embodiment, gives exactly these episodes."""
    from actuo.data.describe import describe
    from actuo.data.table import Table

    table = Table(dataset.episodes, describe(dataset))
    np.testing.assert_array_equal(table.state, np.concatenate([demo.state for demo in episodes]))
    np.testing.assert_array_equal(table.actions, np.concatenate([demo.action for demo in episodes]))
    assert len(dataset.cameras) == 1
    for episode, demo in zip(dataset.episodes, episodes, strict=True):
        assert episode.prompts == [demo.task] * len(demo)
        np.testing.assert_array_equal(all_frames(episode), demo.frames)
        np.testing.assert_array_equal(episode.frame(2)[dataset.cameras[0]], demo.frames[2])
