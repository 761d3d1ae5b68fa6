"""Text to tokens and back, such that no text gives a token that is reserved for something else."""

from collections.abc import Iterable
from functools import lru_cache

from tokenizers import Tokenizer

from actuo.errors import ActuoError

MAX_TEXT_CHARACTERS = 16_384


class TextCoder:
    def __init__(self, tokeniser: Tokenizer, reserved: Iterable[int]) -> None:
        tokeniser.encode_special_tokens = True  # Someone who types "<eos>" means five characters.
        self._tokeniser = tokeniser
        self.reserved = frozenset(reserved)
        # Training meets the same few tasks and subtasks in every batch.
        self._cached = lru_cache(maxsize=4096)(self._encode)

    def encode(self, text: str) -> list[int]:
        if len(text) > MAX_TEXT_CHARACTERS:
            raise ActuoError(f"{text[:40]!r}... is over {MAX_TEXT_CHARACTERS:,} characters long. Shorten it.")
        return list(self._cached(text))

    def decode(self, tokens: Iterable[int]) -> str:
        """Tokens that are not text are left out."""
        return self._tokeniser.decode([t for t in map(int, tokens) if t >= 0 and t not in self.reserved])

    def _encode(self, text: str) -> tuple[int, ...]:
        text = text.encode(errors="replace").decode()  # The library refuses half of a surrogate pair.
        tokens = self._tokeniser.encode(text, add_special_tokens=False).ids
        return tuple(part for t in tokens for part in (self._respell(t) if t in self.reserved else [t]))

    def _respell(self, token: int) -> list[int]:
        """The same text in shorter tokens."""
        piece, tokens = self._tokeniser.id_to_token(token), []
        while piece:
            for length in range(len(piece), 0, -1):
                part = self._tokeniser.token_to_id(piece[:length])
                if part is not None and part not in self.reserved:
                    tokens.append(part)
                    break
            else:  # A rare character of a SentencePiece vocabulary, which has tokens for bytes.
                spelt = (self._tokeniser.token_to_id(f"<0x{byte:02X}>") for byte in piece[0].encode())
                tokens += [part for part in spelt if part is not None]
            piece = piece[length:]
        return tokens


def control_tokens(tokeniser: Tokenizer) -> set[int]:
    return {index for index, token in tokeniser.get_added_tokens_decoder().items() if token.special}
