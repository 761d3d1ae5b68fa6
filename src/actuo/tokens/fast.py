"""FAST (arXiv 2501.09747): a chunk's rounded cosine coefficients, compressed by byte-pair encoding."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from actuo.errors import ActuoError
from actuo.files import read_json, write_text
from actuo.hub import locate
from actuo.schema import from_plain
from actuo.tokens.bins import finite
from actuo.tokens.bpe import TOKENISER_FILE, bytes_of, digest_of, fit_bpe, read_tokeniser
from actuo.tokens.grammar import CHARACTERS, Grammar, check_complete, halves_in

SETTINGS_FILE = "processor_config.json"
_FITTED_COEFFICIENTS = 1_000_000  # Bounds the time and memory of fitting.


class Fast:
    """Chunks are normalised and unpadded, [horizon, dim]. Tokens run from 0 to `len(self)`.

    Each coefficient is off by at most 0.5 / scale, which also bounds a chunk's root-mean-square error. Only a
    coefficient outside `min_token` to `min_token` + 2047, once scaled, is clipped.
    """

    def __init__(self, tokeniser: Tokenizer, scale: float, min_token: int) -> None:
        self.scale = scale
        self.min_token = min_token
        self._tokeniser = tokeniser
        self._pieces = [bytes_of(tokeniser.id_to_token(i) or "") for i in range(tokeniser.get_vocab_size())]
        self._halves = [halves_in(piece) for piece in self._pieces]
        check_complete(self._pieces)

    @staticmethod
    def fit(chunks: Iterable[np.ndarray], size: int = 1024, scale: float = 10.0) -> "Fast":
        """Up to `size` tokens. Chunks may differ in shape. Shuffle them, as only so many are read."""
        if size < 256 or not scale > 0:
            raise ActuoError(f"FAST needs 256 tokens or more and a scale above 0, not {size} and {scale}.")
        # Centred, not at the data's least value, so that chunks beyond those seen here are not clipped.
        min_token = -CHARACTERS // 2
        texts, count = [], 0
        for chunk in chunks:
            texts.append(_spell(chunk, scale, min_token))
            if (count := count + chunk.size) >= _FITTED_COEFFICIENTS:
                break
        return Fast(fit_bpe(texts, size, words=False, min_frequency=2), scale, min_token)

    @staticmethod
    def load(source: str | Path) -> "Fast":
        """From a folder or a Hugging Face id, such as physical-intelligence/fast. None of its code is run."""
        folder = locate(source, "model", [SETTINGS_FILE, TOKENISER_FILE])
        settings, tokeniser = read_json(folder / SETTINGS_FILE), read_tokeniser(folder / TOKENISER_FILE)
        try:
            scale = from_plain(float, settings.get("scale"), "scale")
            if scale <= 0:
                raise ActuoError(f"scale must be above 0, not {scale}")
            return Fast(tokeniser, scale, from_plain(int, settings.get("min_token"), "min_token"))
        except ActuoError as error:
            raise ActuoError(f"Cannot use {folder} for FAST: {str(error).rstrip('.')}.") from error

    def save(self, folder: Path) -> None:
        """In the layout of the released vocabulary."""
        settings = {"scale": self.scale, "min_token": self.min_token, "vocab_size": len(self)}
        write_text(folder / TOKENISER_FILE, self._tokeniser.to_str())
        write_text(folder / SETTINGS_FILE, json.dumps(settings, indent=1))

    def digest(self) -> str:
        return digest_of(self._tokeniser, self.scale, self.min_token)

    def __len__(self) -> int:
        return len(self._pieces)

    def encode(self, chunk: np.ndarray) -> list[int]:
        text = _spell(chunk, self.scale, self.min_token)
        return self._tokeniser.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int], horizon: int, dim: int) -> np.ndarray:
        """float32 [horizon, dim]. Anything but one whole chunk is an error: zeros would be a pose."""
        try:
            if min(tokens, default=0) < 0:
                raise IndexError(min(tokens))
            text = b"".join(self._pieces[token] for token in tokens).decode()
        except (IndexError, UnicodeDecodeError) as error:
            raise ActuoError("These tokens are not a FAST chunk. Decode under `Fast.grammar`.") from error
        if len(text) != horizon * dim:
            raise ActuoError(f"These FAST tokens hold {len(text)} coefficients, not {horizon} × {dim}.")
        codes = np.frombuffer(text.encode("utf-32-le"), dtype="<i4").reshape(horizon, dim)
        return (_cosines(horizon).T @ ((codes + self.min_token) / self.scale)).astype(np.float32)

    def grammar(self, coefficients: int) -> Grammar:
        """The tables for decoding chunks of up to `coefficients` = horizon × dim values."""
        return Grammar.of(self._pieces, coefficients)

    def trim(self, tokens: Sequence[int], coefficients: int) -> Sequence[int]:
        """Without the filler that follows a finished row."""
        for count, halves in enumerate(accumulate(self._halves[token] for token in tokens), 1):
            if halves >= Grammar.start(coefficients):
                return tokens[:count]
        return tokens


def _spell(chunk: np.ndarray, scale: float, min_token: int) -> str:
    """A character for each coefficient: the lowest frequency first, and dimensions innermost."""
    coefficients = np.rint(_cosines(len(chunk)) @ finite(chunk) * scale)
    return (coefficients - min_token).clip(0, CHARACTERS - 1).astype("<i4").tobytes().decode("utf-32-le")


@lru_cache(maxsize=16)
def _cosines(horizon: int) -> np.ndarray:
    """The orthonormal DCT-II, [frequency, time]."""
    steps = np.arange(horizon)
    matrix = np.cos(np.pi * np.outer(steps, steps + 0.5) / horizon) * np.sqrt(2 / horizon)
    matrix[0] /= np.sqrt(2)
    return matrix
