"""Runs in the environment of LeRobot. Writes what it reads from each DIR given to DIR.npz and DIR.json."""

import json
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.language_render import active_at
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.utils.feature_utils import dataset_to_policy_features


def subtask_of(item):
    rows = item.get("language_persistent", [])
    row = active_at(item["timestamp"].item(), persistent=rows, style="subtask")
    return row["content"] if row else ""


def dump(root):
    def load(**options):
        return LeRobotDataset("local/data", root=root, return_uint8=True, **options)

    dataset = load()
    meta, count = dataset.meta, len(dataset)
    items = [dataset[i] for i in range(count)]
    # From the table, since items turn float64 into float32.
    table = dataset.hf_dataset.with_format(None)[:count]
    arrays = {key: np.array(values) for key, values in table.items() if key != "language_persistent"}
    with_pyav = load(video_backend="pyav")
    for key in meta.video_keys:
        arrays[f"torchcodec/{key}"] = np.stack([item[key].permute(1, 2, 0) for item in items])
        arrays[f"pyav/{key}"] = np.stack([with_pyav[i][key].permute(1, 2, 0) for i in range(count)])
    chunks = load(delta_timestamps={"action": [0, 1 / meta.fps]}, episodes=[meta.total_episodes - 1])
    arrays["last_chunks"] = np.stack([chunks[i]["action"] for i in range(len(chunks))])
    np.savez(f"{root}.npz", **arrays)
    facts = {
        "backend": dataset._video_backend,
        "episodes": meta.total_episodes,
        "fps": meta.fps,
        "robot": meta.robot_type,
        "names": meta.names,
        "tasks": [item["task"] for item in items],
        "subtasks": [subtask_of(item) for item in items],
        "stats": {key: {name: x.tolist() for name, x in stats.items()} for key, stats in meta.stats.items()},
        "policy": {
            key: [f.type.value, f.shape] for key, f in dataset_to_policy_features(meta.features).items()
        },
    }
    Path(f"{root}.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        dump(Path(argument))
