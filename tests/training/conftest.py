import numpy as np
import pytest
from synthetic import run

from actuo import Recorder


@pytest.fixture(scope="session")
def pi05(tmp_path_factory):
    """The start of a command that fine-tunes a barely trained π0.5, whose subtasks differ in length."""
    folder, generator = tmp_path_factory.mktemp("pi05"), np.random.default_rng(0)
    with Recorder(folder / "data", fps=10) as recorder:
        for _ in range(3):
            for subtask in ["reach"] * 4 + ["lift the cup up to the top shelf"] * 4:
                state, action = generator.random((2, 2), dtype=np.float32)
                picture = generator.integers(256, size=(32, 32, 3), dtype=np.uint8)
                frame = {"observation.state": state, "action": action, "observation.images.top": picture}
                recorder.add(frame | {"prompt": "tidy", "subtask": subtask})
            recorder.save_episode()
    common = ("train", "pi05", "--data", folder / "data", "--device", "cpu", "--precision", "float32")
    run(*common, "--out", folder / "base", "--steps", 4, "--batch-size", 4, "--image-size", 32)
    return (*common, "--from", folder / "base")
