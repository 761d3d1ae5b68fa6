"""The embodiment that a dataset carries with it, if it was recorded with one."""

from actuo.data.dataset import Dataset
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.files import MAX_SETTINGS_BYTES, read_json
from actuo.schema import from_plain

EMBODIMENT_FILE = "meta/actuo_embodiment.json"  # Other tools keep a meta/embodiment.json of their own.


def declared_embodiment(dataset: Dataset) -> Embodiment | None:
    path = dataset.path / EMBODIMENT_FILE
    if not path.is_file():
        return None
    try:
        return from_plain(Embodiment, read_json(path, MAX_SETTINGS_BYTES), "embodiment")
    except ActuoError as error:
        raise ActuoError(f"Cannot read {path}: {error} Repair it, or give --embodiment.") from error
