"""Recognises a dataset's format from its files. Each reader's libraries load only when it is used."""

from pathlib import Path

from actuo.data.dataset import Dataset
from actuo.errors import ActuoError
from actuo.hub import locate


def open_dataset(source: str | Path) -> Dataset:
    """Opens demonstrations from a path or a Hugging Face dataset id. Nothing is written to them."""
    path = locate(source, "dataset")
    if (path / "meta" / "info.json").is_file():
        from actuo.data.formats.lerobot import read_lerobot

        return read_lerobot(path)
    if (path / ".zgroup").is_file() or (path / "zarr.json").is_file():
        from actuo.data.formats.replay_buffer import read_replay_buffer

        return read_replay_buffer(path)
    raise ActuoError(
        f"{path} is not a dataset that Actuo recognises. Give the folder that holds meta/info.json (LeRobot) "
        "or .zgroup (a zarr replay buffer)."
    )
