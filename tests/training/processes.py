"""Training in real processes.

Importing torch takes longer than these runs, so all but torchrun's are forked from a process that has it.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import distributed

import actuo.files
from actuo.cli import main
from actuo.training.run_folder import RunFolder

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "actuo.cli",
        "actuo.data.formats.lerobot",
        "actuo.recipes",
        "actuo.training.trainer",
        "torch.distributed.fsdp",
    ]
)


@dataclass(frozen=True)
class Command:
    arguments: tuple
    last_step: int = 0  # After whose save the run is cut short, and the next command begins.
    fatal_file: int = 0  # The process is killed while writing this file of tensors. A save has two.


def on_ranks(count, *commands):
    """Runs the commands in turn on each rank. Gives its exit code, or its message if it was refused."""
    with tempfile.TemporaryDirectory() as folder:
        places = [Path(folder, str(rank)) for rank in range(count)]
        ranks = [FORKS.Process(target=_run, args=(place, count, commands), daemon=True) for place in places]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(600)
        return [p.read_text() if p.exists() else r.exitcode for p, r in zip(places, ranks, strict=True)]


def torchrun(count, *arguments):
    launch = (
        f"--nproc-per-node {count} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    )
    command = [sys.executable, "-m", "torch.distributed.run", *launch.split(), "-m", "actuo", *arguments]
    subprocess.run(command, env=os.environ | LOOPBACK, timeout=600, check=True)


def assert_same_run(first, second, tolerance=0.0):
    for name in ("model.safetensors", "training/state.safetensors"):
        torch.testing.assert_close(load_file(first / name), load_file(second / name), atol=tolerance, rtol=0)
    assert not list(second.rglob("*.partial"))


def _run(place, count, commands):
    os.environ |= LOOPBACK | {"RANK": place.name, "WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    if count > 1:
        distributed.init_process_group(
            "gloo", place.with_name("group").as_uri(), world_size=count, rank=int(place.name)
        )
    save, sync, written = RunFolder.save, actuo.files.sync, []

    def save_and_stop(folder, manifest, learner, ranks, step):
        save(folder, manifest, learner, ranks, step)
        if step == command.last_step:
            raise InterruptedError

    def sync_or_die(path):
        if path.name.endswith(".safetensors.partial"):
            written.append(path)
            if len(written) == command.fatal_file:
                os.truncate(path, 1000)
                os.kill(os.getpid(), signal.SIGKILL)
        sync(path)

    RunFolder.save, actuo.files.sync = save_and_stop, sync_or_die
    try:
        for command in commands:
            with suppress(InterruptedError):
                main([str(argument) for argument in command.arguments])
    except SystemExit as refusal:
        place.write_text(str(refusal.code))
    if count > 1:
        distributed.destroy_process_group()
