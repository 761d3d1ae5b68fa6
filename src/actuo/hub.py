"""Finds a source that is either a local path or a Hugging Face id."""

import os
import re
from pathlib import Path
from typing import Literal

from actuo.errors import ActuoError


def locate(
    source: str | Path, repo_type: Literal["model", "dataset"], files: list[str] | None = None
) -> Path:
    """The local path of `source`. For a Hugging Face id, downloads the `files` patterns (default: all).

    In a folder, whatever matches `files` must be a plain file of that folder: see `member`.
    """
    path = _fetch(source, repo_type, files)
    for beginning in {pattern.partition("/")[0] for pattern in files or ()} if path.is_dir() else ():
        for entry in path.glob(beginning):
            _check_tree(path, entry)
    return path


def member(folder: Path, name: str | Path) -> Path:
    """`folder / name`, refused if it leads out of the folder, or is a pipe or a device that would never end.

    A folder may come from a stranger. Only Hugging Face's cache may link outside: to the repository's
    blobs, or to those that repositories share.
    """
    path, root = folder / name, Path(os.path.realpath(folder))
    if "\0" in str(name):
        raise ActuoError(f"{folder} names the file {name!r:.200}, which no file can be called.")
    target = Path(os.path.realpath(path))
    repositories = [parent.parent for parent in root.parents if parent.match("models--*/snapshots")]
    stores = [owner / "blobs" for repository in repositories for owner in (repository, repository.parent)]
    if not any(target.is_relative_to(allowed) for allowed in (root, *stores)):
        raise ActuoError(f"{path} leads outside {folder}, where nothing is read. Put a copy in its place.")
    if os.path.lexists(target) and not (target.is_file() or target.is_dir()):
        raise ActuoError(f"{path} is not a plain file. Copy or download it again.")
    return path


def _check_tree(folder: Path, entry: Path) -> None:
    pending, seen = [entry], set()  # Links within the folder may form a loop.
    while pending:
        path = member(folder, pending.pop().relative_to(folder))
        if path.is_dir() and path.resolve() not in seen:
            seen.add(path.resolve())
            pending += path.glob("*")


def _fetch(source: str | Path, repo_type: str, files: list[str] | None) -> Path:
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
