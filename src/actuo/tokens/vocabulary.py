"""All of a model's tokens: which ids are text, which stand for actions, and which for the edges of boxes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Literal

import numpy as np
from tokenizers import AddedToken, Tokenizer

from actuo.errors import ActuoError
from actuo.files import read_json, write_text
from actuo.schema import from_plain, to_plain
from actuo.tokens.bins import BINS, from_bins, to_bins
from actuo.tokens.bpe import TOKENISER_FILE, digest_of, fit_bpe, read_tokeniser, token_named
from actuo.tokens.fast import Fast
from actuo.tokens.styles import FITTED_CONTROL, STYLES, fold
from actuo.tokens.text import TextCoder, control_tokens

PICTURE = -1  # In a prompt, the place of one of a picture's embeddings.
FOLDER = "vocabulary"  # Within a policy's folder.

Box = tuple[str, float, float, float, float]  # A label; left, top, right and bottom, from 0 to 1.
Kind = Literal["fitted", "smolvlm", "paligemma"]

_SETTINGS_FILE = "vocabulary.json"
_FITTED_TEXTS = 100_000  # Bounds the time of fitting.
_MAX_ID = 1 << 22
_KEPT_TOKENS = 512
_NUMBERS = [f" {number}" for number in range(-1, BINS)]  # What `state_text` writes.


@dataclass(frozen=True)
class _Settings:
    kind: Kind
    action_ids: tuple[int, ...]
    location_ids: tuple[int, ...]
    fast: bool


class Vocabulary:
    """Actions and boxes go straight to ids, never through text. No text gives one of their ids, or a control.

    `action_ids[k]` stands for bin k, or for token k of `fast`.
    """

    def __init__(self, tokeniser: Tokenizer, settings: _Settings, fast: Fast | None) -> None:
        self._tokeniser, self._settings = tokeniser, settings
        self.kind, self.style, self.fast = settings.kind, STYLES[settings.kind], fast
        self.action_ids = np.array(settings.action_ids, dtype=np.int64)
        self.location_ids = np.array(settings.location_ids, dtype=np.int64)
        self._places = {token: place for place, token in enumerate(settings.location_ids)}
        reserved = settings.action_ids + settings.location_ids
        self._text = TextCoder(tokeniser, {*reserved, *control_tokens(tokeniser)})
        self.pad, self.end = self._tokens((self.style.pad, self.style.end))
        # The rows that a new embedding needs. A pretrained one keeps its own number.
        self.size = max(tokeniser.get_vocab_size(), max(reserved, default=0) + 1)

    @staticmethod
    def fit(texts: Iterable[str], actions: Fast | int = BINS, size: int = 2048) -> "Vocabulary":
        """Takes any text; the words of `texts`, and the bins of a state, become single tokens.

        `actions` is FAST or a number of bins. Their ids, and those of locations, follow up to `size` of text.
        """
        distinct = sorted(set(texts))
        chosen = distinct[:: len(distinct) // _FITTED_TEXTS + 1]
        forms = [form for text in chosen for form in (text, f" {text}", fold(text), f" {fold(text)}")]
        # Numbers are cut out of a text before it is split into pairs, so pairs for them would go unused.
        words = (re.sub(r" -?\d+", "\n", form.encode(errors="replace").decode()) for form in forms)
        tokeniser = fit_bpe(words, size - len(_NUMBERS), words=True, min_frequency=1, control=FITTED_CONTROL)
        tokeniser.add_tokens([AddedToken(number, normalized=False) for number in _NUMBERS])
        return _assemble("fitted", tokeniser, actions)

    @staticmethod
    def pretrained(folder: Path, kind: Kind, actions: Fast | int = BINS) -> "Vocabulary":
        """From a folder's tokenizer.json. Its least-used tokens, the last it learnt, get new meanings."""
        return _assemble(kind, read_tokeniser(folder / TOKENISER_FILE), actions)

    @staticmethod
    def load(policy_folder: Path) -> "Vocabulary":
        folder = policy_folder / FOLDER
        path = folder / _SETTINGS_FILE
        settings = from_plain(_Settings, read_json(path), str(path))
        fast = Fast.load(folder / "fast") if settings.fast else None
        in_range = all(0 <= token < _MAX_ID for token in settings.action_ids + settings.location_ids)
        if not in_range or (fast and len(fast) != len(settings.action_ids)):
            raise ActuoError(f"{path} does not fit the files beside it. Copy the whole folder again.")
        return Vocabulary(read_tokeniser(folder / TOKENISER_FILE), settings, fast)

    def save(self, policy_folder: Path) -> None:
        folder = policy_folder / FOLDER
        write_text(folder / TOKENISER_FILE, self._tokeniser.to_str())
        if self.fast:
            self.fast.save(folder / "fast")
        write_text(folder / _SETTINGS_FILE, json.dumps(to_plain(self._settings)))

    def digest(self) -> str:
        return digest_of(self._tokeniser, to_plain(self._settings), self.fast and self.fast.digest())

    def with_actions(self, actions: Fast | int) -> "Vocabulary":
        """Text and locations keep their ids. A fitted vocabulary's `size` changes with its actions."""
        return _assemble(self.kind, self._tokeniser, actions)

    @property
    def number_ids(self) -> np.ndarray:
        """The consecutive ids of " -1" to " 255" in a fitted vocabulary. Empty in a pretrained one."""
        names = _NUMBERS if self.kind == "fitted" else []
        return np.array([token_named(self._tokeniser, name) for name in names], dtype=np.int64)

    def encode(self, text: str) -> list[int]:
        """The text alone, exactly as it is."""
        return self._text.encode(text)

    def decode(self, tokens: Iterable[int]) -> str:
        return self._text.decode(tokens)

    def control(self, name: str) -> int:
        """The id of a control token, such as "<bos>"."""
        return token_named(self._tokeniser, name)

    def text_mask(self, rows: int, boxes: bool = True) -> np.ndarray:
        """bool [rows]: what an answer may consist of, in a model with that many logits."""
        mask = np.arange(rows) < self._tokeniser.get_vocab_size()
        mask[[token for token in self._text.reserved if token < rows]] = False
        mask[self.location_ids] = boxes
        mask[self.end] = True
        return mask

    def prompt(self, question: str, pictures: int = 1, picture_tokens: int = 0) -> list[int]:
        """As the backbone was trained to read it, with `picture_tokens` times PICTURE for each picture."""
        style = self.style
        picture = self._tokens(style.picture_start) + [PICTURE] * picture_tokens
        picture += self._tokens(style.picture_end)
        return self._tokens(style.opening) + picture * pictures + self.question(question)

    def question(self, text: str) -> list[int]:
        """The part of a prompt that follows the pictures."""
        tokens = self.encode(fold(text) if self.style.folds_case else text)
        return self._tokens(self.style.lead) + tokens + self._tokens(self.style.closing)

    def answer(self, text: str, boxes: Iterable[Box] = ()) -> list[int]:
        """Boxes as PaliGemma's (top, left, bottom, right, label ; ...), a new line, the text and `end`."""
        tokens: list[int] = []
        for label, left, top, right, bottom in boxes:
            places = to_bins([top, left, bottom, right], 0, 1, len(self.location_ids))
            tokens += self.encode(" ; ") if tokens else []
            tokens += self.location_ids[places].tolist() + self.encode(" " + " ".join(label.split()))
        if text:
            tokens += self.encode("\n") + self.encode(text) if tokens else []
            tokens = tokens or self.encode(self.style.answer_prefix + text)
        return [*tokens, self.end]

    def read_answer(self, tokens: Sequence[int]) -> tuple[str, list[Box]]:
        """The inverse of `answer`, up to the first `end`. It takes any tokens; a broken box is left out."""
        ids = [int(token) for token in tokens]
        ids = ids[: ids.index(self.end)] if self.end in ids else ids
        texts, boxes, places = [], [], []
        for located, run in groupby(ids, self._places.__contains__):
            if located:
                places = [self._places[token] for token in run]
                continue
            text = self.decode(run)
            if places:
                label, _, text = text.partition("\n")
                if len(places) == 4:
                    edges = from_bins(places, 0, 1, len(self.location_ids)).tolist()
                    (top, bottom), (left, right) = sorted(edges[::2]), sorted(edges[1::2])
                    boxes.append((label.removesuffix(" ; ").strip(), left, top, right, bottom))
            texts.append(text)
        return "".join(texts).strip(), boxes

    def _tokens(self, parts: Iterable[str]) -> list[int]:
        return [t for part in parts for t in ([self.control(part)] if part[0] == "<" else self.encode(part))]


def _assemble(kind: Kind, tokeniser: Tokenizer, actions: Fast | int) -> Vocabulary:
    fast, count = (actions, len(actions)) if isinstance(actions, Fast) else (None, actions)
    size, places, control = tokeniser.get_vocab_size(), STYLES[kind].locations, control_tokens(tokeniser)
    # The first tokens of a vocabulary are its bytes, without which some text could not be written.
    rarest_first = (token for token in range(size - 1, _KEPT_TOKENS, -1) if token not in control)
    spare: Iterator[int] = iter(range(size, _MAX_ID)) if kind == "fitted" else rarest_first
    if kind == "paligemma":
        first = token_named(tokeniser, "<loc0000>")
        locations = tuple(range(first, first + places))
        # openpi's FAST ids count down from the last location token. So some have both meanings, which their
        # place in the sequence tells apart.
        spare = chain(reversed(locations) if fast else (), (token for token in spare if token < first))
    else:
        locations = tuple(islice(spare, places))
    action_ids = tuple(islice(spare, count))
    if len(action_ids) < count or len(locations) < places:
        raise ActuoError(f"This vocabulary is too small to spare {count} tokens for actions. Use fewer.")
    return Vocabulary(tokeniser, _Settings(kind, action_ids, locations, fast is not None), fast)
