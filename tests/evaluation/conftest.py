import pytest
from synthetic import run


@pytest.fixture(scope="session")
def told(tmp_path_factory):
    """Two policies for the level with instructions: one reads them and one does not."""
    folder = tmp_path_factory.mktemp("told")
    run("collect", "detour", "--level", "told", "--episodes", 40, "--out", folder / "data")
    for name, reads in (("listens", True), ("deaf", False)):
        options = ("--steps", 600, "--batch-size", 64, "--instruction", reads)
        run("train", "flow", "--data", folder / "data", "--out", folder / name, *options)
    return folder
