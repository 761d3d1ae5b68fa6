"""Real processes, killed with SIGKILL, must end with the same bits as a run that was never stopped."""

import signal

import pytest
from synthetic import random_episodes, run, write_zarr
from training.processes import Command, assert_same_run, on_ranks, torchrun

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
        assert on_ranks(1, Command(train("cut"), fatal_file=nth_file)) == [-signal.SIGKILL]
        assert read_step(tmp_path / "cut" / "model.safetensors") == policy_step
        actuo.load_policy(tmp_path / "cut")
    run(*train("cut"))
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_two_ranks_resume_exactly(train, tmp_path):
    torchrun(2, *train("whole"))
    assert on_ranks(2, Command(train("cut"), fatal_file=3))[0] == -signal.SIGKILL
    assert read_step(tmp_path / "cut" / "training" / "state.safetensors") == 7
    leader, other = on_ranks(2, Command(train("cut")), Command([*train("cut"), "--seed", 1]))
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert "seed was 0, now 1" in leader
    assert "Rank 1 stops because another did" in other
