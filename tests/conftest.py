import gc
import os
from pathlib import Path

import pytest

# Test workers run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = Path(os.environ.get("ACTUO_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ACTUO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """With every library imported, each full collection would walk millions of objects that stay."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """Gives the path of a real dataset by name, or skips the test."""

    def path_of(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"the real dataset {name} is absent; set ACTUO_TEST_DATA to the folder that holds it")
        return REAL_DATA / name

    return path_of


@pytest.fixture(scope="session")
def camera_run(tmp_path_factory):
    """A barely trained flow policy with a state of 3, two cameras and 2 actions, and its dataset."""
    from synthetic import random_episodes, run, write_zarr

    folder = tmp_path_factory.mktemp("camera_run")
    data = write_zarr(folder / "arm.zarr", random_episodes(cameras=("top", "wrist")))
    run("train", "flow", "--data", data, "--out", folder / "run", "--steps", 4, "--image-size", 32)
    return folder / "run", data


@pytest.fixture
def refused():
    """Runs a command that must fail as a user's mistake, and gives its message."""
    from synthetic import run

    def message_of(*arguments):
        with pytest.raises(SystemExit) as stop:
            run(*arguments)
        assert str(stop.value.code).startswith("error: ")
        return stop.value.code

    return message_of


def pytest_sessionfinish():
    gc.unfreeze()  # Or extension modules report their objects as leaked at exit.
