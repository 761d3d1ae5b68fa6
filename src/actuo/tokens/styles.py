"""How each kind of backbone expects a picture, a question and an answer to be laid out."""

import unicodedata
from dataclasses import dataclass


@dataclass(frozen=True)
class Style:
    """A prompt is: opening, (picture_start, the picture, picture_end) each, lead, the question, closing.

    An answer is: its text after `answer_prefix`, then `end`. Entries in angle brackets are control tokens.
    """

    pad: str
    end: str
    locations: int  # How many places a box's edge can take.
    closing: tuple[str, ...]
    opening: tuple[str, ...] = ()
    picture_start: tuple[str, ...] = ()
    picture_end: tuple[str, ...] = ()
    lead: tuple[str, ...] = ()
    answer_prefix: str = ""
    causal_prompt: bool = False  # Whether the weights were trained with a prompt that only looks back.
    folds_case: bool = False


STYLES = {
    # A model that learns from scratch cannot know that "Tea" is "tea", and few places are quicker to learn.
    "fitted": Style("<pad>", "<eos>", 64, lead=("<bos>",), closing=("<sep>",), folds_case=True),
    "paligemma": Style("<pad>", "<eos>", 1024, lead=("<bos>",), closing=("\n",)),
    "smolvlm": Style(
        pad="<|im_end|>",
        end="<end_of_utterance>",
        locations=128,
        opening=("<|im_start|>", "User:"),
        picture_start=("<fake_token_around_image>", "<global-img>"),
        picture_end=("<fake_token_around_image>",),
        closing=("<end_of_utterance>", "\nAssistant:"),
        answer_prefix=" ",
        causal_prompt=True,
    ),
}
FITTED_CONTROL = ("<pad>", "<bos>", "<sep>", "<eos>")


def fold(text: str) -> str:
    """Without differences of case and spacing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
