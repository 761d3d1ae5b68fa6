import os
from pathlib import Path

import pytest

# Test workers run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = Path(os.environ.get("ACTUO_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ACTUO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """Gives the path of a real dataset by name, or skips the test."""

    def path_of(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"the real dataset {name} is absent; set ACTUO_TEST_DATA to the folder that holds it")
        return REAL_DATA / name

    return path_of
