"""Text, boxes and actions as a language model's tokens. NumPy only."""

from actuo.tokens.bins import BINS, from_bins, state_text, to_bins
from actuo.tokens.fast import Fast
from actuo.tokens.grammar import Grammar
from actuo.tokens.siglip import SiglipTokeniser
from actuo.tokens.vocabulary import PICTURE, Vocabulary

__all__ = [
    "BINS",
    "PICTURE",
    "Fast",
    "Grammar",
    "SiglipTokeniser",
    "Vocabulary",
    "from_bins",
    "state_text",
    "to_bins",
]
