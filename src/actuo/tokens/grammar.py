"""Which FAST tokens may come next, so that decoding always ends with exactly one chunk.

FAST writes a coefficient as a character of one or two UTF-8 bytes, and a token may begin or end inside one.
So progress is counted in halves of a coefficient: a one-byte character is two halves, and each byte of a
two-byte character is one. A decoder's whole state is the number of halves `left`, which is odd inside a
character.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from actuo.errors import ActuoError

CHARACTERS = 0x800  # Those that UTF-8 writes in one or two bytes.

_NEVER = 1 << 30
_PART_OF_A_CHUNK = re.compile(rb"[\x80-\xbf]?(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf])*[\xc2-\xdf]?")


@dataclass(frozen=True)
class Grammar:
    """Tables over V tokens, as NumPy arrays or tensors. With tensors, no method makes the host wait.

    left = full([B], grammar.start(coefficients))
    for budget in range(limit, 0, -1):
        token = where(grammar.allowed(left, budget), logits, -inf).argmax(-1)
        left = grammar.advance(left, token)
    """

    halves: Any  # int64 [V]: how far a token advances
    parity: Any  # int64 [V]: 1 where it begins inside a character
    fewest: Any  # int64 [2 × coefficients + 1]: the fewest tokens that finish from each `left`
    filler: Any  # bool [V]: the one token that a finished row may take, so that its softmax stays finite

    @staticmethod
    def of(pieces: Sequence[bytes], coefficients: int) -> "Grammar":
        """For chunks of up to `coefficients` values, from each token's bytes."""
        halves = np.array([halves_in(piece) for piece in pieces], dtype=np.int64)
        parity = np.array([b"\x80" <= piece[:1] <= b"\xbf" for piece in pieces], dtype=np.int64)
        steps = [np.unique(halves[parity == side]) for side in (0, 1)]
        fewest = np.zeros(2 * coefficients + 1, dtype=np.int64)
        for left in range(1, len(fewest)):
            fitting = steps[left % 2][steps[left % 2] <= left]
            fewest[left] = fewest[left - fitting].min(initial=_NEVER) + 1
        return Grammar(halves, parity, fewest, np.arange(len(pieces)) == 0)

    def convert(self, function: Callable[[Any], Any]) -> "Grammar":
        """The same tables elsewhere: `grammar.convert(partial(torch.as_tensor, device=device))`."""
        return Grammar(*map(function, vars(self).values()))

    @staticmethod
    def start(coefficients: Any) -> Any:
        """The first `left` of a chunk of horizon × dim coefficients. It is finished at 0."""
        return 2 * coefficients

    def allowed(self, left: Any, budget: Any = _NEVER) -> Any:
        """bool [B, V] from int64 [B]: the tokens that let a row finish within `budget`, counting this one.

        A row always has some, if its first budget is at least `fewest[left]`.
        """
        left = left[:, None]
        after = left - self.halves
        fits = (after >= 0) & (self.parity == left % 2) & (self.fewest[after.clip(min=0)] < budget)
        return fits | ((left == 0) & self.filler)

    def advance(self, left: Any, token: Any) -> Any:
        return (left - self.halves[token]).clip(min=0)


def halves_in(piece: bytes) -> int:
    """More than any chunk has, for a token that cannot be part of one."""
    if not (piece and _PART_OF_A_CHUNK.fullmatch(piece)):
        return _NEVER
    return len(piece) + sum(byte < 0x80 for byte in piece)


def check_complete(pieces: Sequence[bytes]) -> None:
    """With a token for each byte, every chunk can be encoded, and every beginning can be finished."""
    needed = {bytes([byte]) for byte in "".join(map(chr, range(CHARACTERS))).encode()}
    if missing := needed - set(pieces):
        raise ActuoError(f"it has no token for {len(missing)} bytes, so it is no FAST vocabulary")
