"""The embodiment that a dataset carries with it, if it was recorded with one."""

import json

from actuo.data.dataset import Dataset
from actuo.embodiment import Embodiment, check_file_size
from actuo.errors import ActuoError
from actuo.schema import from_plain

EMBODIMENT_FILE = "meta/actuo_embodiment.json"  # Other tools keep a meta/embodiment.json of their own.


def declared_embodiment(dataset: Dataset) -> Embodiment | None:
    path = dataset.path / EMBODIMENT_FILE
    if not path.is_file():
        return None
    check_file_size(path)
    try:
        return from_plain(Embodiment, json.loads(path.read_bytes()), "embodiment")
    except (ActuoError, OSError, ValueError, RecursionError) as error:
        raise ActuoError(f"Cannot read {path}: {error} Repair it, or give --embodiment.") from error
