"""Real processes, killed with SIGKILL, must end with the same bits as a run that was never stopped."""

import signal
import subprocess
import sys

import pytest
from synthetic import random_episodes, run, write_zarr
from training.processes import DYING, assert_same_run, torchrun

import actuo
from actuo.weights import read_step


@pytest.fixture
def train(tmp_path):
    """The arguments of a run with images, augmentation, several epochs, and saves at steps 7, 14 and 20."""
    data = write_zarr(tmp_path / "arm.zarr", random_episodes(cameras=("top",)))
    options = f"--steps 20 --save-every 7 --batch-size 8 --image-size 32 --device cpu --data {data}"
    return lambda out: ["train", "diffusion", *options.split(), "--out", str(tmp_path / out)]


def test_kills_during_saves_lose_nothing(train, tmp_path):
    run(*train("whole"))
    # First in the state of step 14, leaving step 7; then in the very last file, the policy of step 20.
    for nth_file, policy_step in ((3, 7), (4, 14)):
        killed = subprocess.run([sys.executable, DYING, str(nth_file), *train("cut")], check=False)
        assert killed.returncode == -signal.SIGKILL
        assert read_step(tmp_path / "cut" / "model.safetensors") == policy_step
        actuo.load_policy(tmp_path / "cut")
    run(*train("cut"))
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_two_ranks_resume_exactly(train, tmp_path):
    assert torchrun(2, DYING, 0, *train("whole")).returncode == 0
    assert torchrun(2, DYING, 3, *train("cut")).returncode != 0
    assert read_step(tmp_path / "cut" / "training" / "state.safetensors") == 7
    assert torchrun(2, DYING, 0, *train("cut")).returncode == 0
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    refusal = torchrun(2, DYING, 0, *train("cut"), "--seed", 1).stderr
    assert "seed was 0, now 1" in refusal
    assert "[rank1]" not in refusal  # The prefix of its traceback.
