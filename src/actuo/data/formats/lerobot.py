"""LeRobot v2.0 and v2.1 (files per episode) and v3.0 (episodes share files)."""

import logging
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from actuo.data.dataset import Dataset, Episode, FrameSource
from actuo.data.formats import lerobot_meta, parquet
from actuo.data.formats.lerobot_files import Files
from actuo.data.formats.lerobot_meta import Listed
from actuo.data.formats.lerobot_tables import Tables, holds_images
from actuo.data.formats.metadata import entry, number, rate
from actuo.data.stored import once
from actuo.data.video import VideoFile
from actuo.errors import ActuoError
from actuo.files import read_json

logger = logging.getLogger(__name__)


def read_lerobot(root: Path) -> Dataset:
    info = read_json(root / "meta" / "info.json")
    version = _version(root, info)
    features = entry(info, "features", dict) or {}
    fps = rate(info.get("fps"))
    if fps is None and info.get("fps") is not None:
        raise ActuoError(f"`fps` in {root / 'meta' / 'info.json'} must be a positive number.")
    listed = lerobot_meta.read_episode_list(root)
    files = Files(root, info, version.startswith("v3"), listed)
    listed = listed or [Listed(index, None, {}) for index in sorted(files.stored_episodes())]
    if len(listed) < (total := number(info.get("total_episodes")) or 0):  # A list cut at a line looks whole.
        logger.warning(
            "%s has %d of the %d episodes that it declares. Only those are read.", root, len(listed), total
        )

    visual = [key for key, feature in features.items() if entry(feature, "dtype", str) in ("image", "video")]
    depth = frozenset(key for key in visual if _is_depth(key, features[key]))
    colour = [key for key in visual if key not in depth]
    embedded = _embedded_cameras(files, colour, depth)
    subtasks = once(partial(lerobot_meta.read_texts, root, "subtask"))
    tables = Tables(files, frozenset(visual), depth, lerobot_meta.read_texts(root, "task"), subtasks, fps)
    splits = lerobot_meta.read_splits(root, info)
    video_file = cache(VideoFile)

    episodes = []
    for episode in listed:
        length = len(files.rows(episode)[1]) if episode.length is None else episode.length
        if length == 0:
            logger.warning("Episode %d of %s has no frames, and is left out.", episode.index, root)
            continue
        episode = replace(episode, length=length)
        cameras: dict[str, FrameSource] = {}
        for key in dict.fromkeys(colour + embedded):
            if key in embedded:
                cameras[key] = tables.images(episode, key, length)
            elif path := files.video(episode, key):
                times = partial(tables.row_times, episode)
                cameras[key] = video_file(path).clip(length, episode.span(key, fps), times)
        split = next((name for name, indices in splits if episode.index in indices), "train")
        episodes.append(Episode(episode.index, length, partial(tables.columns, episode), cameras, split))

    names = {k: lerobot_meta.dimension_names(entry(features[k], "names", object)) for k in features}
    robot = entry(info, "robot_type", str)
    return Dataset(
        root,
        f"lerobot-{version}",
        episodes,
        fps=fps,
        robot=None if robot in ("", "unknown") else robot,
        dimension_names={key: value for key, value in names.items() if value and key not in visual},
        declared_widths={key: lerobot_meta.declared_width(features[key]) for key in features},
        missing_cameras=tuple(key for key in colour if not any(key in e.cameras for e in episodes)),
        privileged=tuple(key for key in features if key.startswith("observation.environment_state")),
    )


def _version(root: Path, info: dict[str, Any]) -> str:
    by_layout = "v3.0" if (root / "meta" / "episodes").is_dir() else "v2.1"
    version = "v" + str(info.get("codebase_version") or by_layout).strip().lower().removeprefix("v")
    if version.partition(".")[0] not in ("v2", "v3"):
        raise ActuoError(
            f"{root} is LeRobot {version:.40}. Actuo reads v2.0, v2.1 and v3.0: convert it with LeRobot."
        )
    return version


def _is_depth(key: str, feature: dict[str, Any]) -> bool:
    details = entry(feature, "info", dict) or entry(feature, "video_info", dict) or {}
    one_channel = "depth" in key.lower() and 3 not in (entry(feature, "shape", list) or [3])
    return bool(details.get("video.is_depth_map") or details.get("is_depth_map")) or one_channel


def _embedded_cameras(files: Files, colour: list[str], depth: frozenset[str]) -> list[str]:
    """The cameras inside the tables. What is stored counts: `image` and `video` are often misdeclared."""
    table = files.any_table()
    try:
        fields = parquet.layout(table)[0] if table else ()
    except ActuoError:  # A damaged table is named when its episode is read, and can be left out.
        return [key for key in colour if not (files.root / "videos").is_dir()]
    return [f.name for f in fields if holds_images(f, f.name in colour) and f.name not in depth]
