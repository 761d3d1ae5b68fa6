"""What a check finds, and how like findings are put together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from actuo.data.dataset import Episode

# Each kind's title, gravest first.
TITLES = {
    "no_embodiment": "No usable embodiment",
    "unreadable_episode": "Unreadable episode",
    "damaged_column": "Damaged column",
    "not_finite": "NaN or infinity",
    "unreadable_video": "Truncated or undecodable video",
    "black_video": "Black video",
    "frozen_video": "Frozen video",
    "missing_camera": "Camera without frames",
    "action_equals_state": "Action equal to state",
    "frozen_state": "Frozen state",
    "validation_repeats_training": "Validation repeats training",
    "duplicate_episode": "Duplicate episode",
    "idle_opening": "Idle opening",
    "empty_instruction": "Empty instruction",
    "clock_drift": "Drifting clock",
    "constant_dimensions": "Constant dimensions",
}
_MAX_LISTED = 8


@dataclass(frozen=True)
class Problem:
    kind: str  # A key of TITLES.
    episode: int | None  # None where it concerns the whole dataset.
    field: str | None
    message: str  # The cause and the mend.
    file: str | None = None
    frames: tuple[int, int] | None = None  # The first and last affected, where that is not simply all.


@dataclass(frozen=True)
class Group:
    """The problems of one kind in one field."""

    problems: Sequence[Problem]

    @property
    def title(self) -> str:
        return TITLES[self.problems[0].kind]

    @property
    def field(self) -> str | None:
        return self.problems[0].field

    @property
    def episodes(self) -> str:
        """Such as `5 episodes (0-3, 9)`. It stays short however many there are."""
        indices = sorted({problem.episode for problem in self.problems if problem.episode is not None})
        if len(indices) < 2:
            return f"episode {indices[0]}" if indices else "whole dataset"
        runs: list[list[int]] = []
        for index in indices:
            if runs and runs[-1][1] == index - 1:
                runs[-1][1] = index
            else:
                runs.append([index, index])
        return f"{len(indices):,} episodes ({listed([f'{a}-{b}' if a < b else str(a) for a, b in runs])})"

    @property
    def heading(self) -> str:
        return f"{self.title}{f' in {self.field!r}' if self.field else ''}: {self.episodes}"

    @property
    def example(self) -> str:
        """The first problem's message, saying whose it is where there are others."""
        first = self.problems[0]
        named = len(self.problems) == 1 or first.message.startswith("Episode ")
        return first.message if named else f"Episode {first.episode}: {first.message}"

    @property
    def file(self) -> str | None:
        """The first problem's, unless its message names it."""
        first = self.problems[0]
        return first.file if first.file and first.file not in first.message else None


def with_files(problems: Iterable[Problem], episodes: Sequence[Episode]) -> Iterator[Problem]:
    """Problems in the columns of `episodes`, each with the file that holds them."""
    files: dict[int | None, str] = {episode.index: str(episode.file) for episode in episodes if episode.file}
    return (replace(problem, file=problem.file or files.get(problem.episode)) for problem in problems)


def gravest_first(problems: Iterable[Problem]) -> list[Problem]:
    ranks = {kind: rank for rank, kind in enumerate(TITLES)}
    return sorted(problems, key=lambda p: (ranks[p.kind], p.field or "", p.episode or 0))


def grouped(problems: Iterable[Problem]) -> list[Group]:
    groups: dict[tuple[str, str | None], list[Problem]] = {}
    for problem in gravest_first(problems):
        groups.setdefault((problem.kind, problem.field), []).append(problem)
    return [Group(members) for members in groups.values()]


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_LISTED]) + (" and others" if len(names) > _MAX_LISTED else "")


def or_exclude(episode: int) -> str:
    """How a mend ends."""
    return f"or leave the episode out with --exclude {episode}."


def printable(text: str) -> str:
    """A dataset's text for a terminal, which would obey its control characters. Line breaks stay."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
