"""Folders written by released versions must keep giving the same actions. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest

import actuo

STORED = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_policy_gives_the_actions_that_it_gave_when_written(folder):
    case = json.loads((folder / "case.json").read_text())
    reply = actuo.load_policy(folder, device="cpu").infer(case["observation"], noise=np.array(case["noise"]))
    np.testing.assert_allclose(reply["actions"], case["actions"], atol=1e-3)
    assert case.get("said", {}).items() <= reply.items()
