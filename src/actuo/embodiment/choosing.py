"""Which of a policy's embodiments is meant, for a dataset or a task."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from actuo.embodiment.description import Embodiment
from actuo.errors import ActuoError

T = TypeVar("T")


class NoneFits(ActuoError):
    pass


def choose(
    embodiments: Iterable[Embodiment], fit: Callable[[Embodiment], T], name_of: Callable[[T], str]
) -> tuple[Embodiment, T]:
    """The only one that `fit` does not refuse, with its result. Of several, the one that `name_of` names."""
    fitting, faults = [], []
    for embodiment in embodiments:
        try:
            fitting.append((embodiment, fit(embodiment)))
        except ActuoError as error:
            faults.append(str(error))
    if not fitting:
        raise NoneFits(" ".join(dict.fromkeys(faults)))
    fitting = [
        (embodiment, found) for embodiment, found in fitting if embodiment.name == name_of(found)
    ] or fitting
    if len(fitting) > 1:
        names = ", ".join(embodiment.name for embodiment, _ in fitting)
        raise ActuoError(f"Several of the policy's robots fit. Pick one of {names} with --embodiment.")
    return fitting[0]
