"""The error of predicted chunks against recorded ones, on episodes that the policy was not trained on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from actuo import rotations
from actuo.data.dataset import Dataset, Episode
from actuo.data.declared import declared_embodiment
from actuo.data.describe import describe
from actuo.data.table import Table, fingerprint
from actuo.embodiment import Embodiment, split_parts
from actuo.embodiment.adapter import Adapter
from actuo.errors import ActuoError
from actuo.executor import History
from actuo.interface import Policy
from actuo.progress import progress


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


def evaluate_on_data(
    policy: Policy, dataset: Dataset, *, episodes: int = 100, seed: int = 0, batch_size: int = 32
) -> DataResult:
    """Sets the policy beside the training episodes' mean action, and the last recorded action repeated.

    With several instructions in the data, the policy is also run with each swapped for another. A policy
    that decodes subtasks acts on its own, which are also set beside the data's labels.
    """
    if episodes < 1 or batch_size < 1 or seed < 0:
        raise ActuoError("--episodes and --batch-size must be at least 1, and --seed at least 0.")
    embodiment, robot, trained = _match(policy, dataset)
    used = {*policy.metadata["trained_on"].split(), *policy.metadata["excluded"].split()}
    unseen = [e for e in dataset.episodes if fingerprint(e, robot) not in used and len(e) > 1][:episodes]
    if not unseen:
        raise ActuoError(
            f"The policy was trained on every episode of {dataset.path}. Train with --held-out N."
        )
    table = Table(unseen, robot)
    reference = Table(trained, robot) if trained else table
    others = sorted({*table.prompts, *reference.prompts})
    swaps = dict(zip(others, others[1:] + others[:1], strict=True))
    rewordings: dict[str, dict[str, str]] = {"policy": {}} | (
        {"swapped_prompt": swaps} if len(swaps) > 1 else {}
    )
    predictor = _Predictor(policy, embodiment, robot, seed, batch_size)
    mean_action, horizon = _mean_action(robot, reference.actions), policy.metadata["horizon"]
    totals: dict[str, np.ndarray] = {}  # Summed errors, [horizon, dimensions]
    counts, replays, subtasks = np.zeros(horizon), [], []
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
            guesses |= {"mean_action": mean_action, "repeated_action": table.actions[rows - 1, None]}
            for name, guess in guesses.items():
                errors = action_errors(robot, guess, table.actions[future])
                totals[name] = totals.get(name, 0) + (errors * real[..., None]).sum(axis=0)
            counts += real.sum(axis=0)
    summary = {"data": str(dataset.path), "embodiment": embodiment.name, "episodes": len(unseen)}
    summary |= {"episode_indices": [episode.index for episode in unseen], **_summarise(robot, totals, counts)}
    decodes = policy.metadata.get("subtasks") and embodiment.name not in policy.metadata["task_as_subtask"]
    summary["subtask_accuracy"] = _subtask_accuracy(table, subtasks) if decodes else None
    return DataResult(robot, replays, summary)


def _subtask_accuracy(table: Table, decoded: Sequence[str]) -> float | None:
    """The share of labelled frames whose label was decoded word for word, whatever the case and spacing."""
    labels = (table.subtasks[number] for number in table.subtask_numbers)
    right = [a.casefold().split() == b.casefold().split() for a, b in zip(decoded, labels, strict=True) if b]
    return sum(right) / len(right) if right else None


def action_errors(robot: Embodiment, guess: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """[..., dimensions], absolute. Angles wrap; a rotation is one dimension, the angle between the two."""
    errors = []
    guesses = split_parts(robot.action, np.broadcast_to(guess, truth.shape))
    for (part, guessed), (_, true) in zip(guesses, split_parts(robot.action, truth), strict=True):
        if part.rotation:
            turn = rotations.difference(part.to_matrix(guessed), part.to_matrix(true))
            errors.append(np.linalg.norm(turn, axis=-1, keepdims=True) / part.to_si)
        elif part.kind == "angle" and part.mode != "velocity":
            errors.append(np.abs(rotations.wrap_angle((guessed - true) * part.to_si)) / part.to_si)
        else:
            errors.append(np.abs(guessed - true))
    return np.concatenate(errors, axis=-1)


def _mean_action(robot: Embodiment, actions: np.ndarray) -> np.ndarray:
    """Angles and rotations are averaged on their circle or sphere, so that the baseline is a fair one."""
    means = []
    for part, values in split_parts(robot.action, actions.astype(np.float64)):
        if part.rotation:
            quaternions = rotations.from_matrix(part.to_matrix(values), "quat_xyzw")
            principal = np.linalg.eigh(quaternions.T @ quaternions).eigenvectors[:, -1]
            means.append(part.from_matrix(rotations.to_matrix(principal, "quat_xyzw")))
        elif part.kind == "angle" and part.mode != "velocity":
            means.append(np.angle(np.exp(1j * values * part.to_si).mean(axis=0)) / part.to_si)
        else:
            means.append(values.mean(axis=0))
    return np.concatenate(means)


def _match(policy: Policy, dataset: Dataset) -> tuple[Embodiment, Embodiment, list[Episode]]:
    """The policy's embodiment for this data, the data's own, and the episodes that it was trained on."""
    embodiments, marks = policy.embodiments.values(), set(policy.metadata["trained_on"].split())
    fitting, faults = [], []
    for embodiment in embodiments:
        try:
            fitting.append((embodiment, *_read_as(embodiment, dataset, marks)))
        except ActuoError as error:
            faults.append(f"The data does not fit {embodiment.name}: {error}")
    if not fitting:
        raise ActuoError(" ".join(faults))
    named = [match for match in fitting if match[0].name == (dataset.robot or dataset.name)]
    if len(best := named or fitting) > 1:
        raise ActuoError(f"Pick one of {', '.join(match[0].name for match in best)} with --embodiment.")
    return best[0]


def _read_as(embodiment: Embodiment, dataset: Dataset, marks: set[str]) -> tuple[Embodiment, list[Episode]]:
    robot, own = describe(dataset, embodiment), declared_embodiment(dataset)
    if robot.widths != embodiment.widths and own is None:
        raise ActuoError(f"its keys have the widths {robot.widths}, not {embodiment.widths}.")
    trained = [episode for episode in dataset.episodes if fingerprint(episode, robot) in marks]
    if own is not None and not trained:  # New data that states its own units and forms.
        robot = describe(dataset, own)
        Adapter(embodiment, robot)
    return robot, trained


class _Predictor:
    def __init__(
        self, policy: Policy, embodiment: Embodiment, robot: Embodiment, seed: int, batch_size: int
    ) -> None:
        self._policy, self._name, self._robot = policy, embodiment.name, robot
        self._adapter = Adapter(embodiment, robot)
        self._seed, self._batch_size = seed, batch_size

    def replies(
        self, episode: Episode, rewording: dict[str, str], advance: Callable[[int], None]
    ) -> list[dict[str, Any]]:
        """One for each frame, in the robot's terms, through the same calls as a robot would make."""
        seeds = np.random.default_rng([self._seed, episode.index])
        observations, replies = self._observations(episode, rewording), []
        while batch := list(islice(observations, self._batch_size)):
            given = self._policy.infer_batch(batch, [int(seeds.integers(2**63)) for _ in batch])
            replies += [reply | {"actions": self._adapter.actions(reply["actions"])} for reply in given]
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


def _summarise(robot: Embodiment, totals: dict[str, np.ndarray], counts: np.ndarray) -> dict[str, Any]:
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
