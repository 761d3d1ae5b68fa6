"""Differences between policies, episode by episode. Pairing takes the luck of the episodes out of them."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from itertools import combinations
from statistics import fmean
from typing import Any

from actuo.errors import ActuoError
from actuo.evaluation.intervals import mean_margin, paired_interval, paired_p_value

Summary = Mapping[str, Any]

_EPISODE_KEYS = ("env", "level", "split", "arm", "task", "seed", "episodes", "episode_indices")


def differences(summaries: Mapping[str, Summary]) -> list[dict[str, Any]]:
    """Each policy's figures less those of each before it, if both met the same episodes."""
    rows = []
    for (earlier, theirs), (later, ours) in combinations(summaries.items(), 2):
        if all(ours.get(key) == theirs.get(key) for key in _EPISODE_KEYS):
            paired = _on_data if "data" in ours else _on_task
            rows.append({"policy": later, "against": earlier, **paired(ours, theirs)})
    return rows


@contextmanager
def naming(name: str, policies: Sized) -> Iterator[None]:
    """Of several policies, a fault says whose it is."""
    try:
        yield
    except ActuoError as error:
        if len(policies) == 1:
            raise
        raise ActuoError(f"{name}: {error}") from error


def _on_task(ours: Summary, theirs: Summary) -> dict[str, Any]:
    successes, scores = _less(ours, theirs, "successes"), _less(ours, theirs, "scores")
    test = _sign_test(successes)
    return {
        "success_rate": fmean(successes),
        "success_interval": list(paired_interval(test["gained"], test["lost"], len(successes))),
        **test,
        **_mean("score", scores),
    }


def _on_data(ours: Summary, theirs: Summary) -> dict[str, Any]:
    """Episodes are the unit, since the frames of one are far from independent."""
    errors = _less(ours, theirs, "errors")
    return _mean("error", errors) | _sign_test([-error for error in errors])


def _mean(name: str, values: Sequence[float]) -> dict[str, Any]:
    return {name: fmean(values), f"{name}_margin": mean_margin(values) if len(values) > 1 else None}


def _less(ours: Summary, theirs: Summary, key: str) -> list[float]:
    return [one - other for one, other in zip(ours[key], theirs[key], strict=True)]


def _sign_test(gains: Sequence[float]) -> dict[str, Any]:
    gained, lost = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    return {"gained": gained, "lost": lost, "p_value": paired_p_value(gained, lost)}
