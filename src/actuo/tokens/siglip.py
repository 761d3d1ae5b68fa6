"""Texts as SigLIP's text tower reads them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from actuo.errors import ActuoError
from actuo.files import write_text
from actuo.hub import locate
from actuo.tokens.bpe import TOKENISER_FILE, digest_of, read_tokeniser, token_named
from actuo.tokens.text import TextCoder, control_tokens


class SiglipTokeniser:
    def __init__(self, source: str | Path, length: int = 64) -> None:
        """`source` is a Hugging Face id or a folder, such as one that `save` wrote."""
        self._tokeniser = read_tokeniser(locate(source, "model", [TOKENISER_FILE]) / TOKENISER_FILE)
        # It has no tokens for bytes, so <unk> is how it reads a character that it does not know.
        self._text = TextCoder(
            self._tokeniser, control_tokens(self._tokeniser) - {self._tokeniser.token_to_id("<unk>")}
        )
        self._end = token_named(self._tokeniser, "</s>")
        self._length = length

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """int64 [texts, length], ended and padded by the same token. Case and punctuation are dropped."""
        ids = np.full((len(texts), self._length), self._end, dtype=np.int64)
        for row, text in zip(ids, texts, strict=True):
            tokens = self._text.encode(text)
            if len(tokens) >= self._length:
                raise ActuoError(f"{text[:40]!r}... is over SigLIP's {self._length - 1} tokens. Shorten it.")
            row[: len(tokens)] = tokens
        return ids

    def digest(self) -> str:
        return digest_of(self._tokeniser)

    def save(self, folder: Path) -> None:
        write_text(folder / TOKENISER_FILE, self._tokeniser.to_str())
