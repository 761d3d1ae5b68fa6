"""The one exception that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class ActuoError(Exception):
    """Bad input or a refused request. The message names the cause and the mend."""


def choices_hint(wanted: str, available: Iterable[object]) -> str:
    """A sentence for an error about a name: its nearest match, or else everything on offer."""
    names = [str(name) for name in available]
    if close := get_close_matches(wanted, names, n=1, cutoff=0.8):
        return f"The nearest name is {close[0]!r}."
    return f"Found: {', '.join(names) or 'nothing'}."
