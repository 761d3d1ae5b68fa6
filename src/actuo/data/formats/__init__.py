"""Recognises a dataset's format from its files. Each reader's libraries load only when it is used."""

import re
from dataclasses import replace
from pathlib import Path

from actuo.data.dataset import Dataset
from actuo.data.stored import reading
from actuo.errors import ActuoError
from actuo.hub import locate

_SHARD = re.compile(r".*\.tfrecords?(-\d+-of-\d+)?")
_HDF5 = re.compile(r".*\.(hdf5|h5)", re.IGNORECASE)
_VERSION = re.compile(r"\d+\.\d+\.\d+")  # TensorFlow Datasets keeps shards in `name/1.0.0`.
_MAX_DEPTH = 2  # How far below the given folder a lone dataset is looked for.


def open_dataset(source: str | Path) -> Dataset:
    """Opens demonstrations from a path or a Hugging Face dataset id. Nothing is written to them."""
    # Absolute, because episodes load later, when the working directory may have changed.
    given = locate(source, "dataset").absolute()
    with reading(given):
        path = _find(given)
    named = Path(source).expanduser().resolve()
    name = named.parent.name if _VERSION.fullmatch(named.name) else named.name.partition(".")[0]
    return replace(_read(path), name=name)


def _read(path: Path) -> Dataset:
    if _is_lerobot(path):
        from actuo.data.formats.lerobot import read_lerobot

        return read_lerobot(path)
    if _is_zarr(path):
        from actuo.data.formats.replay_buffer import read_replay_buffer

        return read_replay_buffer(path)
    if shards := _files(path, _SHARD):
        from actuo.data.formats.rlds import read_rlds

        return read_rlds(path, shards)
    from actuo.data.formats.hdf5 import read_hdf5

    return read_hdf5(path, _files(path, _HDF5))


def _find(given: Path) -> Path:
    """`given`, or the one dataset just below it, as an unpacked archive or a repository often has."""
    level = [given]
    for _ in range(_MAX_DEPTH + 1):
        found = [p for p in level if _is_lerobot(p) or _is_zarr(p) or _files(p, _SHARD) or _files(p, _HDF5)]
        if len(found) == 1:
            return found[0]
        if found:
            names = ", ".join(str(path.relative_to(given)) for path in found[:8])
            raise ActuoError(f"{given} holds {len(found)} datasets ({names}). Give the path of each.")
        level = [child for path in level for child in _children(path)]
    raise ActuoError(
        f"{given} is not a dataset that Actuo recognises. Give a folder with meta/info.json (LeRobot) "
        "or .tfrecord shards (RLDS), an .hdf5 file or a folder of them, or a .zarr folder or .zarr.zip file."
    )


def _is_lerobot(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


def _is_zarr(path: Path) -> bool:
    zipped = path.name.endswith(".zarr.zip") and path.is_file()
    return zipped or (path / ".zgroup").is_file() or (path / "zarr.json").is_file()


def _files(path: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [file for file in _children(path) or [path] if pattern.fullmatch(file.name) and not file.is_dir()]


def _children(path: Path) -> list[Path]:
    children = sorted(path.iterdir()) if path.is_dir() else []
    return [child for child in children if not child.name.startswith((".", "__MACOSX"))]
