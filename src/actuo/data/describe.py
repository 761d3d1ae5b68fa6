"""Finds a dataset's embodiment: inferred from the data, or declared and checked against it."""

from contextlib import suppress
from dataclasses import replace

from actuo.data.dataset import Dataset, Episode
from actuo.data.declared import declared_embodiment
from actuo.data.infer import infer_embodiment
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError, choices_hint

_SAMPLE_TRIES = 16


def describe(dataset: Dataset, declared: Embodiment | None = None) -> Embodiment:
    """The embodiment to use with `dataset`, with the rate and the keys' widths filled in."""
    sample = _sample(dataset)
    embodiment = declared or declared_embodiment(dataset) or infer_embodiment(dataset, sample)
    for camera in embodiment.cameras:
        if camera.key not in dataset.cameras and not camera.optional:
            hint = choices_hint(camera.key, dataset.cameras)
            raise ActuoError(
                f"{dataset.path} has no frames for camera {camera.key!r}. {hint} Correct its `key`, or add "
                "`optional = true` to its [[cameras]] entry."
            )
    widths = {}
    for part in embodiment.parts:
        widths[part.key] = sample.vectors(part.key).shape[1]
        if part.columns.stop > widths[part.key]:
            raise ActuoError(
                f"Part {part.name!r} needs {part.columns.stop} columns of {part.key!r}, but {dataset.path} "
                f"has {widths[part.key]}. Correct its `start` and `size`."
            )
        stored = dataset.dimension_names.get(part.key, ())[part.columns]
        if stored != part.dimensions and sorted(stored) == sorted(part.dimensions):
            raise ActuoError(
                f"Part {part.name!r} has the dimensions {list(part.dimensions)}, but {dataset.path} stores "
                f"them in the order {list(stored)}. List them in that order in the embodiment."
            )
    if embodiment.differs_in_rate(dataset.fps):
        raise ActuoError(
            f"Embodiment {embodiment.name!r} runs at {embodiment.fps:g} Hz, but {dataset.path} was recorded "
            f"at {dataset.fps:g} Hz. Set `fps = {dataset.fps:g}`."
        )
    return replace(embodiment, widths=widths, fps=embodiment.fps or dataset.fps)


def _sample(dataset: Dataset) -> Episode:
    """An episode to learn the keys from. A damaged first one must not stop its owner from leaving it out."""
    readable = []
    for episode in dataset.episodes[:_SAMPLE_TRIES]:
        with suppress(ActuoError):
            if not episode.left_out:
                return episode
            readable.append(episode)
    return min(readable, key=lambda episode: len(episode.left_out), default=dataset.episodes[0])
