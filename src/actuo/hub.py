"""Finds a source that is either a local path or a Hugging Face id."""

import re
from pathlib import Path
from typing import Literal

from actuo.errors import ActuoError


def locate(
    source: str | Path, repo_type: Literal["model", "dataset"], files: list[str] | None = None
) -> Path:
    """The local path of `source`. For a Hugging Face id, downloads the `files` patterns (default: all)."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    # A mistyped `runs/psuht` has the form of an id too; where `runs` exists, it is meant as a path.
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source)) or path.parent.exists():
        raise ActuoError(f"{source} does not exist. Give a path, or a Hugging Face id such as owner/name.")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(str(source), repo_type=repo_type, allow_patterns=files))
    except Exception as error:  # The client's failures, and those of its HTTP library, share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise ActuoError(
            f"{source} is not a path here, and Hugging Face gave no {repo_type} of that name: {reason}"
        ) from error
