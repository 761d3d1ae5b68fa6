"""Finds the file that a reader's message or a camera's location speaks of."""

import os
import re
from pathlib import Path

_PATH_END = re.compile(r"[\s:,.)]|(?<=\.zip)/|$")


def file_named_in(text: str, root: Path) -> str | None:
    """The longest path in `text` that exists at or under `root`. Names may hold spaces and stops."""
    if (start := text.find(str(root))) < 0:
        return None
    paths = [text[start : end.start()] for end in _PATH_END.finditer(text, start + len(str(root)))]
    return next((path for path in reversed(paths) if os.path.lexists(path)), None)
