"""Instructions as UTF-8 bytes, so that any text in any language has tokens."""

from collections.abc import Sequence

import numpy as np

from actuo.errors import ActuoError
from actuo.tokens.styles import fold

MAX_PROMPT_BYTES = 512


def tokenise(prompts: Sequence[str]) -> np.ndarray:
    """int64 [prompts, longest]: each byte plus 1, padded with 0. Case and spacing make no difference."""
    encoded = {prompt: _encode(prompt) for prompt in set(prompts)}
    tokens = np.zeros((len(prompts), max(1, *map(len, encoded.values()))), dtype=np.int64)
    for row, prompt in zip(tokens, prompts, strict=True):
        row[: len(encoded[prompt])] = encoded[prompt]
    return tokens


def _encode(prompt: str) -> np.ndarray:
    if len(prompt.encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise ActuoError(f"The prompt {prompt[:40]!r}... is over {MAX_PROMPT_BYTES} bytes long. Shorten it.")
    return np.frombuffer(fold(prompt).encode(errors="replace"), dtype=np.uint8).astype(np.int64) + 1
