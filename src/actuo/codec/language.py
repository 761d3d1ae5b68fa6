"""Observations as prompts, and chunks and subtasks as answers, for a model that reads and writes tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from actuo.batch import CONTROL_MODES, MAX_EMBODIMENTS, Observation
from actuo.errors import ActuoError
from actuo.tokens import BINS, Grammar, SiglipTokeniser, Vocabulary, from_bins, state_text, to_bins
from actuo.tokens.styles import fold

Level = Literal["Action", "Subtask"]
MAX_ANSWER_TOKENS = 256


@dataclass(frozen=True)
class Wording:
    # released: π0.5's "Task: ..., State: ...;\nAction: ". stateless: the text alone, as for LIBERO.
    # question: RT-2's. brief: the state, the text and one word, for a model that learns from scratch.
    form: Literal["released", "stateless", "question", "brief"] = "released"
    max_prompt: int = 200  # Tokens, without the pictures'.
    state_width: int = 0  # The state is padded with zeros to so many numbers.
    action_tokens: bool = (
        False  # Whether the model learns chunks as tokens: bins or FAST, as its vocabulary has.
    )
    subtasks: bool = False  # Whether actions follow from a subtask.
    max_subtask: int = 0  # Tokens, with its boxes.
    answers: bool = False  # Whether it has learned to answer questions about a picture.
    # The cameras of each level by name, where it does not use them all.
    action_cameras: tuple[str, ...] = ()
    subtask_cameras: tuple[str, ...] = ()
    text_image_size: int | None = None  # For subtasks and questions, where it is not that for actions.

    def __post_init__(self) -> None:
        if not 0 < self.max_prompt <= 4096 or not 0 <= self.max_subtask <= MAX_ANSWER_TOKENS:
            raise ActuoError(f"A prompt may have up to 4,096 tokens, and a subtask {MAX_ANSWER_TOKENS}.")
        if not 0 <= self.state_width <= self.max_prompt:
            raise ActuoError(f"A state of {self.state_width} numbers does not fit a prompt.")
        if self.text_image_size is not None and not 0 < self.text_image_size <= 1024:
            raise ActuoError(f"--text-image-size must be from 1 to 1024, not {self.text_image_size}.")


@dataclass(frozen=True)
class Language:
    """Every tensor of tokens holds ids plus 1, padded with 0."""

    wording: Wording
    vocabulary: Vocabulary
    tagged: bool = False  # Whether prompts name the robot and its control mode.

    def prompted(
        self, observation: Observation, texts: Sequence[str], level: Level = "Action"
    ) -> Observation:
        """The observation, with prompts made of `texts` and its own state."""
        states, masks = observation.state[:, -1].numpy(), observation.state_mask.numpy()
        prompts = []
        for text, state, mask, (tag, mode) in zip(
            texts, states, masks, observation.tags.tolist(), strict=True
        ):
            numbers = [*state[mask], *[0] * (self.wording.state_width - mask.sum())]
            robot = f"{tag} {CONTROL_MODES[mode]}" if self.tagged else ""
            prompts.append(self._checked_prompt(text, state_text(numbers), robot, level))
        return replace(observation, prompt=pack(prompts))

    def check(self, texts: Iterable[str], dimensions: int) -> None:
        """Refuses now a text that would be too long beside some state of so many dimensions."""
        state = state_text(np.ones(max(dimensions, self.wording.state_width)))
        robot = f"{MAX_EMBODIMENTS - 1} {max(CONTROL_MODES, key=len)}" if self.tagged else ""
        for text in texts:
            self._checked_prompt(text, state, robot, "Subtask" if self.wording.subtasks else "Action")

    def asking(self, pictures: np.ndarray, questions: Sequence[str]) -> Observation:
        """A question about each of uint8 [B, P, P, 3]."""
        count = len(pictures)
        nothing = torch.zeros(count, 0, dtype=torch.bool)
        return Observation(
            state=torch.zeros(count, 1, 0),
            state_mask=nothing,
            images=torch.from_numpy(pictures)[:, None, None],
            camera_mask=torch.ones(count, 1, dtype=torch.bool),
            prompt=pack(self.question(question) for question in questions),
            tags=torch.zeros(count, 2, dtype=torch.int64),
            action_mask=nothing,
        )

    def question(self, text: str) -> list[int]:
        return self._checked(self.vocabulary.prompt(text), text)

    def spell(self, chunks: np.ndarray, ends: np.ndarray) -> Tensor:
        """Unpadded chunks [B, H, features] as tokens. Bins come after RT-2's flag, which is `ends` [B]."""
        ids, fast = self.vocabulary.action_ids, self.vocabulary.fast
        if fast is not None:
            return pack(ids[fast.encode(chunk)] for chunk in chunks)
        return pack(ids[np.column_stack([ends * (BINS - 1), to_bins(chunks).reshape(len(chunks), -1)])])

    def values_in(self, horizon: int, features: int) -> int:
        """How many numbers the tokens of a chunk stand for."""
        return horizon * features + (self.vocabulary.fast is None)

    def chunk_length(self, horizon: int, features: int) -> int:
        """What a row has left when its decoding starts."""
        values = self.values_in(horizon, features)
        return values if self.vocabulary.fast is None else Grammar.start(values)

    def read_chunk(self, tokens: Tensor, horizon: int, features: int) -> tuple[np.ndarray, bool | None]:
        """The inverse of `spell` for one row: the chunk, and the flag if there is one."""
        ids, fast = self.vocabulary.action_ids, self.vocabulary.fast
        numbers = (np.array(unpack(tokens))[:, None] == ids).argmax(axis=1)
        if fast is not None:
            return fast.decode(numbers.tolist(), horizon, features), None
        return from_bins(numbers[1:]).reshape(horizon, features), bool(numbers[0] >= BINS // 2)

    def _prompt(self, text: str, state: str, robot: str, level: Level) -> list[int]:
        vocabulary, form = self.vocabulary, self.wording.form
        if form == "brief":
            numbers = vocabulary.encode(f" {state}".rstrip())
            return numbers + vocabulary.encode(" " + fold(f"{robot} {text} {level}"))
        text = text.strip().replace("_", " ").replace("\n", " ")
        robot = robot and f", Robot: {robot}"
        if form == "question":
            return vocabulary.prompt(f"What action should the robot take to {text}{robot}?")
        if form == "stateless":
            return vocabulary.prompt(text + robot + ("\nSubtask:" if level == "Subtask" else ""))
        line = f"Task: {text}{robot}, State: {state};\n{level}: "
        if vocabulary.kind == "paligemma":  # π0.5 leaves out the new line that ends PaliGemma's questions.
            return [vocabulary.control("<bos>"), *vocabulary.encode(line)]
        return vocabulary.prompt(line.rstrip())

    def _checked_prompt(self, text: str, state: str, robot: str, level: Level) -> list[int]:
        tokens, limit = self._prompt(text, state, robot, level), self.wording.max_prompt
        if len(tokens) > limit:
            of_state = len(tokens) - len(self._prompt(text, "", robot, level))
            if of_state > limit / 2:
                has_room = len(self._prompt("", state, robot, level)) < limit
                raise ActuoError(
                    f"A state of {len(state.split())} numbers takes {of_state} of a prompt's {len(tokens)} "
                    f"tokens, and this policy reads at most {limit}. "
                    + (f"Shorten the text {text[:40]!r}..., or train" if has_room else "Train")
                    + " with an --embodiment file that lists less of the state (`actuo inspect` prints one "
                    "to edit). `flow` and `diffusion` take a state of any size."
                )
        return self._checked(tokens, text)

    def _checked(self, tokens: list[int], text: str) -> list[int]:
        if len(tokens) > self.wording.max_prompt:
            raise ActuoError(
                f"The text {text[:40]!r}... makes a prompt of {len(tokens)} tokens, and this policy reads at "
                f"most {self.wording.max_prompt}. Shorten it."
            )
        return tokens


@dataclass(frozen=True)
class SiglipPrompts:
    """For a compact model that reads its instruction with SigLIP's text tower."""

    tokeniser: SiglipTokeniser

    def prompted(
        self, observation: Observation, texts: Sequence[str], level: Level = "Action"
    ) -> Observation:
        return replace(observation, prompt=pack(self.tokeniser(texts)))


Prompter = Language | SiglipPrompts


def pack(rows: Iterable[Sequence[int] | np.ndarray]) -> Tensor:
    """Lists of ids as one tensor."""
    listed = list(rows)
    packed = np.zeros((len(listed), max(map(len, listed))), dtype=np.int64)
    for row, ids in zip(packed, listed, strict=True):
        row[: len(ids)] = np.add(ids, 1)
    return torch.from_numpy(packed)


def unpack(row: Tensor) -> list[int]:
    """The ids of one decoded row, which has a gap or nothing at all where the logits were not finite."""
    ids = (np.trim_zeros(row.numpy(), "b") - 1).tolist()
    if not ids or -1 in ids:
        raise ActuoError("The model gave logits that are not finite. Check its weights and its precision.")
    return ids
