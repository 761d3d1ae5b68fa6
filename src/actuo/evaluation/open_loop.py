"""The error of predicted chunks against recorded ones, on episodes that the policy was not trained on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from actuo.data.dataset import Dataset, Episode
from actuo.data.declared import declared_embodiment
from actuo.data.describe import describe
from actuo.data.table import Table, fingerprint
from actuo.embodiment import Embodiment
from actuo.embodiment.adapter import Adapter
from actuo.embodiment.choosing import choose
from actuo.errors import ActuoError
from actuo.evaluation.action_errors import action_errors, mean_action
from actuo.evaluation.differences import naming
from actuo.executor import History
from actuo.interface import Policy
from actuo.progress import progress

_BLOCK = 1024  # Frames whose chunks are scored at once.


@dataclass(frozen=True)
class Replay:
    """One episode's actions, in robot units."""

    index: int
    recorded: np.ndarray  # [frames, size]
    predicted: np.ndarray  # [frames, horizon, size]: the chunk from each frame


@dataclass(frozen=True)
class DataResult:
    robot: Embodiment
    replays: list[Replay]  # The first few.
    summary: dict[str, Any]  # Plain data.


@dataclass(frozen=True)
class _Reading:
    """A dataset as one policy finds it."""

    embodiment: Embodiment  # The policy's,
    robot: Embodiment  # and the data's.
    trained: list[Episode]
    unseen: set[Episode]


def evaluate_on_data(policy: Policy, dataset: Dataset, **settings: int) -> DataResult:
    return compare_on_data({"": policy}, dataset, **settings)[""]


def compare_on_data(
    policies: Mapping[str, Policy],
    dataset: Dataset,
    *,
    episodes: int = 100,
    seed: int = 0,
    batch_size: int = 32,
) -> dict[str, DataResult]:
    """On the episodes that none of them was trained on, and over the steps that all of them predict."""
    if episodes < 1 or batch_size < 1 or seed < 0:
        raise ActuoError("--episodes and --batch-size must be at least 1, and --seed at least 0.")
    readings = {}
    for name, policy in policies.items():
        with naming(name, policies):
            readings[name] = _read(policy, dataset)
    if len({reading.robot.action for reading in readings.values()}) > 1:
        raise ActuoError("The policies describe the actions differently, so their errors cannot be compared.")
    unseen = [e for e in dataset.episodes if all(e in reading.unseen for reading in readings.values())]
    if not unseen:
        who = "The policy" if len(policies) == 1 else "One policy or another"
        raise ActuoError(f"{who} was trained on every episode of {dataset.path}. Train with --held-out N.")
    horizon = min(policy.metadata["horizon"] for policy in policies.values())
    results = {}
    for name, reading in readings.items():
        predictor = _Predictor(policies[name], reading, horizon, seed, batch_size)
        result = _replay(predictor, reading, unseen[:episodes])
        results[name] = replace(result, summary={"data": str(dataset.path), **result.summary})
    return results


def _replay(predictor: "_Predictor", reading: _Reading, unseen: Sequence[Episode]) -> DataResult:
    """Sets the policy beside the training episodes' mean action, and the last recorded action repeated.

    With several instructions in the data, the policy is also run with each swapped for another. A policy
    that decodes subtasks acts on its own, which are also set beside the data's labels.
    """
    robot, trained, horizon = reading.robot, reading.trained, predictor.horizon
    table = Table(unseen, robot)
    reference = Table(trained, robot) if trained else table
    others = sorted({*table.prompts, *reference.prompts})
    far = len(others) // 2  # Neighbours in the alphabet often differ in a last word alone.
    swaps = dict(zip(others, others[far:] + others[:far], strict=True))
    rewordings: dict[str, dict[str, str]] = {"policy": {}} | (
        {"swapped_prompt": swaps} if len(swaps) > 1 else {}
    )
    mean = mean_action(robot, reference.actions)
    sums: dict[str, list[np.ndarray]] = defaultdict(list)  # Each episode's errors, [horizon, dimensions],
    counts, replays, subtasks = [], [], []  # and how many went into each step's.
    with progress("Evaluating", len(table) * len(rewordings)) as advance:
        for episode, start, end in zip(unseen, table.starts, table.ends, strict=True):
            replies = {name: predictor.replies(episode, words, advance) for name, words in rewordings.items()}
            predicted = {
                name: np.stack([reply["actions"] for reply in each]) for name, each in replies.items()
            }
            subtasks += [reply.get("subtask", "") for reply in replies["policy"]]
            replays.append(Replay(episode.index, table.actions[start:end], predicted["policy"]))
            del replays[3:]
            rows = np.arange(start + 1, end)  # The first frame has no last action to repeat.
            future, real = table.future(rows, horizon)
            guesses = {name: chunks[1:] for name, chunks in predicted.items()}
            guesses |= {"mean_action": mean, "repeated_action": table.actions[rows - 1, None]}
            for name, guess in guesses.items():
                sums[name].append(_summed_errors(robot, guess, table.actions, future, real))
            counts.append(real.sum(axis=0))
    summary = {"embodiment": reading.embodiment.name, "horizon": horizon, "episodes": len(unseen)}
    summary |= {"episode_indices": [episode.index for episode in unseen], **_summarise(robot, sums, counts)}
    summary["subtask_accuracy"] = _subtask_accuracy(table, subtasks) if predictor.decodes_subtasks else None
    return DataResult(robot, replays, summary)


def _summed_errors(
    robot: Embodiment, guess: np.ndarray, actions: np.ndarray, future: np.ndarray, real: np.ndarray
) -> np.ndarray:
    """[horizon, dimensions], against those of the rows `future` [frames, horizon] that are `real`."""
    guess = np.broadcast_to(guess, (*future.shape, actions.shape[1]))
    sums = []
    for block in (slice(first, first + _BLOCK) for first in range(0, len(future), _BLOCK)):
        errors = action_errors(robot, guess[block], actions[future[block]])
        sums.append((errors * real[block, :, None]).sum(axis=0))
    return np.sum(sums, axis=0)


def _subtask_accuracy(table: Table, decoded: Sequence[str]) -> float | None:
    """The share of labelled frames whose label was decoded word for word, whatever the case and spacing."""
    labels = (table.subtasks[number] for number in table.subtask_numbers)
    right = [a.casefold().split() == b.casefold().split() for a, b in zip(decoded, labels, strict=True) if b]
    return sum(right) / len(right) if right else None


def _read(policy: Policy, dataset: Dataset) -> _Reading:
    if policy.metadata.get("high_level"):
        raise ActuoError(
            "This policy finds its target once and then keeps it, so it cannot replay. Use --env."
        )
    trained, excluded = (set(policy.metadata[key].split()) for key in ("trained_on", "excluded"))

    def fit(embodiment: Embodiment) -> _Reading:
        try:
            return _read_as(embodiment, dataset, trained, trained | excluded)
        except ActuoError as error:
            raise ActuoError(f"The data does not fit {embodiment.name}: {error}") from error

    return choose(policy.embodiments.values(), fit, lambda _: dataset.robot or dataset.name)[1]


def _read_as(embodiment: Embodiment, dataset: Dataset, trained: set[str], used: set[str]) -> _Reading:
    """`trained` and `used` are fingerprints."""
    robot, own = describe(dataset, embodiment), declared_embodiment(dataset)
    if robot.widths != embodiment.widths and own is None:
        raise ActuoError(f"its keys have the widths {robot.widths}, not {embodiment.widths}.")
    marks = {episode: fingerprint(episode, robot) for episode in dataset.episodes}
    if own is not None and trained.isdisjoint(
        marks.values()
    ):  # New data that states its own units and forms.
        robot = describe(dataset, own)
        Adapter(embodiment, robot)
    return _Reading(
        embodiment,
        robot,
        [episode for episode, mark in marks.items() if mark in trained],
        {episode for episode, mark in marks.items() if mark not in used and len(episode) > 1},
    )


class _Predictor:
    def __init__(self, policy: Policy, reading: _Reading, horizon: int, seed: int, batch_size: int) -> None:
        self._policy, self._name, self._robot = policy, reading.embodiment.name, reading.robot
        self._adapter = Adapter(reading.embodiment, reading.robot)
        self.horizon, self._seed, self._batch_size = horizon, seed, batch_size
        metadata = policy.metadata
        self.decodes_subtasks = metadata.get("subtasks") and self._name not in metadata["task_as_subtask"]

    def replies(
        self, episode: Episode, rewording: dict[str, str], advance: Callable[[int], None]
    ) -> list[dict[str, Any]]:
        """One for each frame, in the robot's terms, through the same calls as a robot would make."""
        seeds = np.random.default_rng([self._seed, episode.index])
        observations, replies = self._observations(episode, rewording), []
        while batch := list(islice(observations, self._batch_size)):
            given = self._policy.infer_batch(batch, [int(seeds.integers(2**63)) for _ in batch])
            replies += [r | {"actions": self._adapter.actions(r["actions"][: self.horizon])} for r in given]
            advance(len(batch))
        return replies

    def _observations(self, episode: Episode, rewording: dict[str, str]) -> Iterator[dict[str, Any]]:
        history = History(self._policy.metadata["history"])
        keys = [camera.key for camera in self._robot.cameras if camera.key in episode.cameras]
        streams = {key: episode.cameras[key].read(0, len(episode)) for key in keys}
        streams |= {part.key: iter(episode.vectors(part.key)) for part in self._robot.state}
        for prompt in episode.prompts:
            sensed = {key: next(stream) for key, stream in streams.items()}
            history.add(self._adapter.observation(sensed | {"prompt": rewording.get(prompt, prompt)}))
            yield history.observation() | {"embodiment": self._name}


def _summarise(
    robot: Embodiment, sums: dict[str, list[np.ndarray]], sizes: list[np.ndarray]
) -> dict[str, Any]:
    totals, counts = {name: np.sum(each, axis=0) for name, each in sums.items()}, np.sum(sizes, axis=0)
    labels: Sequence[tuple[str, str | None]] = [
        (name, part.unit or ("rad" if part.kind in ("angle", "rotation") else None))
        for part in robot.action
        for name in ([part.name] if part.rotation else part.dimensions)
    ]
    by_dimension = {name: total.sum(axis=0) / counts.sum() for name, total in totals.items()}
    reached = counts > 0  # Episodes may be shorter than a chunk.
    return {
        "frames": int(counts[0]),
        "error": {name: float(errors.mean()) for name, errors in by_dimension.items()},
        "errors": (np.mean(sums["policy"], axis=2).sum(axis=1) / np.sum(sizes, axis=1)).tolist(),
        "dimensions": [
            {
                "name": label,
                "unit": unit,
                "error": {name: float(e[column]) for name, e in by_dimension.items()},
            }
            for column, (label, unit) in enumerate(labels)
        ],
        "error_by_step": {
            name: (t.mean(axis=1)[reached] / counts[reached]).tolist() for name, t in totals.items()
        },
    }
