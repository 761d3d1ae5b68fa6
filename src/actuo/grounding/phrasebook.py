"""Which things an instruction names, and the steps to take with each, as demonstrations word them."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from actuo.codec.text import MAX_PROMPT_BYTES
from actuo.errors import ActuoError

SLOT = "{}"  # Where a step has the name.
_QUOTES = '"“”'
_AGREEMENT = 0.9  # A few demonstrations skip a step by luck.


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split()).rstrip(".! ")


def with_name(step: str, name: str = "target") -> str:
    """By default, as the low level reads it."""
    return step.replace(SLOT, name, 1)


def find_steps(subtasks: Iterable[str], names: Collection[str]) -> list[str]:
    """The steps of those subtasks that hold one of the `names`, such as "pick up the {}"."""
    known = {plain(name).casefold() for name in names}
    return _longest_first({step for subtask in subtasks if (step := _step_of(plain(subtask), known))})


def split_subtask(subtask: str, steps: Sequence[str]) -> tuple[str, str] | None:
    """The first of the `steps` that it is, and the name in it."""
    _check_length(subtask)
    for step in steps:
        before, _, after = step.partition(SLOT)
        if name := _between(before, after, plain(subtask)):
            return step, name
    return None


@dataclass(frozen=True)
class Phrasing:
    before: str  # What an instruction has before its first name,
    after: str  # and after its last.
    steps: tuple[str, ...]  # To take with each name in turn.

    def __post_init__(self) -> None:
        if not self.steps or not all(SLOT in step for step in self.steps):
            raise ActuoError(f"The wording {self.example!r} needs steps, each with {SLOT} for the name.")

    @property
    def example(self) -> str:
        return f"{self.before}NAME{self.after}"


@dataclass(frozen=True)
class Job:
    """What an instruction asks for."""

    names: tuple[str, ...]
    steps: tuple[str, ...]  # To take with each name in turn.

    @property
    def mark(self) -> str:
        """Six hex digits, the same however the instruction is worded."""
        return hashlib.blake2b(repr(self).casefold().encode(), digest_size=3).hexdigest()


@dataclass(frozen=True)
class Phrasebook:
    wordings: tuple[Phrasing, ...]
    separators: tuple[str, ...]  # Between names, such as " and the ".

    def __post_init__(self) -> None:
        if not (self.wordings and all(self.separators)):
            raise ActuoError("A phrasebook needs at least one wording, and no separator that is empty.")

    @staticmethod
    def fit(lessons: Iterable[tuple[str, Sequence[tuple[str, str]]]]) -> "Phrasebook":
        """From each demonstrated instruction, with the steps and names that carried it out."""
        votes: dict[tuple[str, str], Counter[tuple[str, ...]]] = defaultdict(Counter)
        separators = set()
        for prompt, done in lessons:
            names = list(dict.fromkeys(name for _, name in done))
            before, *between, after = _around(plain(prompt), names)
            separators |= set(between)
            for name in names:
                votes[before, after][tuple(dict.fromkeys(step for step, its in done if its == name))] += 1
        wordings = []
        for (before, after), counts in votes.items():
            [(steps, count)] = counts.most_common(1)
            wordings.append(Phrasing(before, after, steps))
            if count < _AGREEMENT * counts.total():
                raise ActuoError(
                    f"Demonstrations of {wordings[-1].example!r} differ in their subtasks: "
                    f"{list(counts)!s:.300}. Every thing that an instruction names needs the same steps."
                )
        wordings.sort(key=lambda wording: (-len(wording.example), wording.example))
        return Phrasebook(tuple(wordings), tuple(_longest_first(separators)))

    def parse(self, prompt: str) -> Job:
        """A wording that was never shown is refused, as is a name that may be a list of several."""
        _check_length(prompt)
        between = "|".join(map(re.escape, self.separators))
        for wording in self.wordings:
            if listed := _between(wording.before, wording.after, plain(prompt)):
                names = re.split(between, listed, flags=re.IGNORECASE) if between else [listed]
                return Job(tuple(self._name(name.strip(", ")) for name in names), wording.steps)
        examples = "; ".join(sorted(wording.example for wording in self.wordings))
        raise ActuoError(f"No demonstration was worded like {prompt!r:.200}. Use one of: {examples:.1500}.")

    def split(self, subtask: str, others: Sequence[str] = ()) -> tuple[str, str]:
        """Its step, which may be one of the `others` too, and its name."""
        steps = _longest_first({step for wording in self.wordings for step in wording.steps})
        if found := split_subtask(subtask, [*others, *steps]):
            return found
        examples = "; ".join(with_name(step, "NAME") for step in steps)
        raise ActuoError(f"This policy has no subtask like {subtask!r:.200}. Use one of: {examples:.1500}.")

    def _name(self, text: str) -> str:
        """Otherwise "the tea in tote B and the milk in tote A" would send both to A."""
        quoted = re.fullmatch(f"[{_QUOTES}](.*)[{_QUOTES}]", text)
        name, words = plain(quoted[1] if quoted else text), _words(text)
        if not re.search(r"\w", name):
            raise ActuoError(f"The instruction has {text!r:.100} where a name belongs.")
        joins = {word for separator in self.separators for word in _words(separator)[:1]}
        frames = [*self.separators, *(part for w in self.wordings for part in (w.before, w.after))]
        pairs = {pair for frame in frames for pair in pairwise(_words(frame))}
        if not quoted and (joins & set(words) or pairs & set(pairwise(words))):
            lists = " or ".join(f"NAME{separator}NAME" for separator in self.separators)
            raise ActuoError(
                f"{text!r:.200} may be more than one name. If it is one, put it in double quotes. Otherwise "
                f"give one destination to an instruction{f', and list things as {lists}' if lists else ''}."
            )
        return name


def _words(text: str) -> list[str]:
    """And commas, but for those within a number."""
    return re.findall(r"\w+|,(?!\d)", text.casefold())


def _check_length(text: str) -> None:
    if len(text) > MAX_PROMPT_BYTES:
        raise ActuoError(f"{text[:40]!r}... is over {MAX_PROMPT_BYTES} characters long. Shorten it.")


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))


def _between(before: str, after: str, text: str) -> str | None:
    match = re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", text, re.IGNORECASE)
    return match[1] if match else None


def _step_of(subtask: str, names: Collection[str]) -> str | None:
    """With the longest run of words that is a name taken out."""
    words = subtask.split()
    for count in range(len(words), 0, -1):
        for first in range(len(words) - count + 1):
            if " ".join(words[first : first + count]).casefold() in names:
                return " ".join([*words[:first], SLOT, *words[first + count :]])
    return None


def _around(prompt: str, names: Sequence[str]) -> list[str]:
    """The text before, between and after the names."""
    spans: list[tuple[int, int]] = []
    for name in _longest_first(names):  # "tea" may also be part of "green tea".
        found = (match.span() for match in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", prompt, re.I))
        free = [span for span in found if not any(start <= span[0] < stop for start, stop in spans)]
        if not free:
            raise ActuoError(
                f"A subtask names {name!r:.100}, which its instruction {prompt!r:.200} does not."
            )
        spans.append(free[0])
    bounds = [(0, 0), *sorted(spans), (len(prompt), len(prompt))]
    return [prompt[first[1] : second[0]].strip(_QUOTES) for first, second in pairwise(bounds)]
