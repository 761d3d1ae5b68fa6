"""Training in real processes."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

DYING = Path(__file__).with_name("dying.py")


def torchrun(count, *arguments):
    launch = (
        f"--nproc-per-node {count} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    )
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch.split(), *map(str, arguments)],
        env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def assert_same_run(first, second, tolerance=0.0):
    for name in ("model.safetensors", "training/state.safetensors"):
        torch.testing.assert_close(load_file(first / name), load_file(second / name), atol=tolerance, rtol=0)
    assert not list(second.rglob("*.partial"))
