"""Finds a dataset's embodiment: inferred from the data, or declared and checked against it."""

from dataclasses import replace

from actuo.data.dataset import Dataset
from actuo.embodiment import Camera, Embodiment, Part
from actuo.errors import ActuoError, choices_hint

_ACTION_KEYS = ("action", "actions")
_STATE_KEYS = ("observation.state", "state")


def describe(dataset: Dataset, declared: Embodiment | None = None) -> Embodiment:
    """The embodiment to use with `dataset`, with the rate and the keys' widths filled in."""
    embodiment = declared or _infer(dataset)
    for camera in embodiment.cameras:
        if camera.key not in dataset.cameras and not camera.optional:
            hint = choices_hint(camera.key, dataset.cameras)
            raise ActuoError(f"{dataset.path} has no frames for camera {camera.key!r}. {hint}")
    widths = {}
    for part in embodiment.state + embodiment.action:
        widths[part.key] = dataset.episodes[0].vectors(part.key).shape[1]
        if part.columns.stop > widths[part.key]:
            raise ActuoError(
                f"Part {part.name!r} needs {part.columns.stop} columns of {part.key!r}, but {dataset.path} "
                f"has {widths[part.key]}. Correct its `start` and `size`."
            )
    if embodiment.fps and dataset.fps and abs(embodiment.fps / dataset.fps - 1) > 0.01:
        raise ActuoError(
            f"Embodiment {embodiment.name!r} runs at {embodiment.fps:g} Hz, but {dataset.path} was recorded "
            f"at {dataset.fps:g} Hz. Set `fps = {dataset.fps:g}`."
        )
    return replace(embodiment, widths=widths, fps=embodiment.fps or dataset.fps)


def _infer(dataset: Dataset) -> Embodiment:
    columns = dataset.episodes[0].columns

    def parts(keys: tuple[str, ...]) -> tuple[Part, ...]:
        return tuple(_whole_key(dataset, key) for key in keys if key in columns)[:1]

    if not parts(_ACTION_KEYS):
        raise ActuoError(
            f"{dataset.path} has no `action` among {', '.join(columns)}. Name it in a TOML file for "
            '--embodiment: [[action]] key = "..." size = ...'
        )
    cameras = tuple(Camera(key) for key in dataset.cameras)
    return Embodiment(dataset.robot or dataset.path.stem, parts(_ACTION_KEYS), parts(_STATE_KEYS), cameras)


def _whole_key(dataset: Dataset, key: str) -> Part:
    size = dataset.episodes[0].vectors(key).shape[1]
    names = dataset.dimension_names.get(key, ())
    return Part(key, size=size, dimensions=names if len(names) == size else ())
