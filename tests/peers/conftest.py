import os
import subprocess
from pathlib import Path

import pytest

ENVIRONMENT = Path(__file__).parents[2] / ".venv-peers"


@pytest.fixture(scope="session")
def run_peer(tmp_path_factory):
    """Runs a script of this folder in LeRobot's environment, offline and with a cache of its own."""
    if not (ENVIRONMENT / "ready").exists():
        pytest.skip("LeRobot's environment is absent; `make peers` builds it")
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path_factory.mktemp("hub"))}

    def run(script, *arguments):
        command = [ENVIRONMENT / "bin" / "python", Path(__file__).with_name(script), *arguments]
        result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=1800)
        assert result.returncode == 0, result.stderr[-4000:]

    return run
