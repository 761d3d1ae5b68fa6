import pytest
from synthetic import run


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Two orders on the standard level, with pictures of 24 shelves."""
    folder = tmp_path_factory.mktemp("store") / "data"
    options = ("--level", "standard", "--task", "order-2", "--episodes", 2, "--shelves", 24, "--processes", 1)
    run("collect", "darkstore", *options, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def command(store):
    """Trains both levels for a few steps, given an --out."""
    levels = ("--high-level", "scratch", "--closeup", "large", "--action-cameras", "wrist")
    data = ("--data", store, store / "image_text/examples.jsonl")
    return ("train", "flow", *data, *levels, "--steps", 3, "--high-level-steps", 2)


@pytest.fixture(scope="session")
def two_levels(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_levels") / "run"
    run(*command, "--out", folder)
    return folder
