"""Real processes, killed with SIGKILL, must end with the same bits as a run that was never stopped."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from synthetic import random_episodes, run, write_zarr

import actuo
from actuo.weights import read_step

# Runs the command, but dies halfway through writing the Nth file of tensors. A save writes two.
DYING = """
import os, signal, sys
import actuo.weights
from actuo.cli import main

left, save = int(sys.argv[1]), actuo.weights.save_file

def save_or_die(tensors, path, metadata):
    global left
    save(tensors, path, metadata)
    left -= 1
    if left == 0:
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

actuo.weights.save_file = save_or_die
main(sys.argv[2:])
"""


@pytest.fixture
def train(tmp_path):
    """The arguments of a run with images, augmentation, several epochs, and saves at steps 7, 14 and 20."""
    data = write_zarr(tmp_path / "arm.zarr", random_episodes(cameras=("top",)))
    (tmp_path / "dying.py").write_text(DYING)
    options = f"--steps 20 --save-every 7 --batch-size 8 --image-size 32 --device cpu --data {data}"
    return lambda out: ["train", "diffusion", *options.split(), "--out", str(tmp_path / out)]


def assert_same_run(first, second):
    for name in ("model.safetensors", "training/state.safetensors"):
        torch.testing.assert_close(load_file(first / name), load_file(second / name), atol=0, rtol=0)
    assert not list(second.rglob("*.partial"))


def test_kills_during_saves_lose_nothing(train, tmp_path):
    run(*train("whole"))
    # First in the state of step 14, leaving step 7; then in the very last file, the policy of step 20.
    for nth_file, policy_step in ((3, 7), (4, 14)):
        killed = subprocess.run(
            [sys.executable, tmp_path / "dying.py", str(nth_file), *train("cut")], check=False
        )
        assert killed.returncode == -signal.SIGKILL
        assert read_step(tmp_path / "cut" / "model.safetensors") == policy_step
        actuo.load_policy(tmp_path / "cut")
    run(*train("cut"))
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_two_ranks_resume_exactly(train, tmp_path):
    def torchrun(nth_file, out, *options):
        launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
        command = [sys.executable, *launch.split(), "--local-addr", "127.0.0.1", tmp_path / "dying.py"]
        environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
        return subprocess.run(
            [*command, str(nth_file), *train(out), *options],
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    assert torchrun(0, "whole").returncode == 0
    assert torchrun(3, "cut").returncode != 0
    assert read_step(tmp_path / "cut" / "training" / "state.safetensors") == 7
    assert torchrun(0, "cut").returncode == 0
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    refusal = torchrun(0, "cut", "--seed", "1").stderr
    assert "seed was 0, now 1" in refusal
    assert "[rank1]" not in refusal  # The prefix of its traceback.
