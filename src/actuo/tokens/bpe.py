"""What text and FAST share of the `tokenizers` library: byte-pair encoding, and its files."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from actuo.errors import ActuoError
from actuo.files import damaged, read_text

TOKENISER_FILE = "tokenizer.json"

# Byte-level vocabularies write a printable byte as itself, and the others as the characters from 256 up.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def fit_bpe(
    texts: Iterable[str], size: int, *, words: bool, min_frequency: int, control: tuple[str, ...] = ()
) -> Tokenizer:
    """Up to `size` tokens, with one for every byte. With `words`, no token spans two of them."""
    tokeniser = Tokenizer(models.BPE())
    tokeniser.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=words)
    tokeniser.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=min_frequency,
        special_tokens=list(control),
        initial_alphabet=sorted(_BYTE_OF),
        show_progress=False,
    )
    tokeniser.train_from_iterator(texts, trainer)
    return tokeniser


def bytes_of(piece: str) -> bytes:
    """What a token of a byte-level vocabulary stands for. Empty for a token of any other kind."""
    return bytes(map(_BYTE_OF.__getitem__, piece)) if _BYTE_OF.keys() >= set(piece) else b""


def digest_of(tokeniser: Tokenizer, *settings: object) -> str:
    """Of what each id means. The library's own text would change with its version."""
    meanings = sorted(tokeniser.get_vocab().items())
    return hashlib.blake2b(repr((meanings, settings)).encode(), digest_size=8).hexdigest()


def token_named(tokeniser: Tokenizer, name: str) -> int:
    token = tokeniser.token_to_id(name)
    if token is None:
        raise ActuoError(f"The {TOKENISER_FILE} has no token {name}. It belongs to another model.")
    return token


def read_tokeniser(path: Path) -> Tokenizer:
    text = read_text(path)
    try:
        tokeniser = Tokenizer.from_str(text)
    except Exception as error:  # The library raises nothing narrower.
        raise damaged(path, error) from error
    tokeniser.no_truncation()  # Too long a prompt is refused, never cut.
    tokeniser.no_padding()
    return tokeniser
