"""`dying.py N ARGUMENTS` runs the command, but dies while writing its Nth file of tensors. A save has two."""

import os
import signal
import sys

import actuo.files
from actuo.cli import main

left, sync = int(sys.argv[1]), actuo.files.sync


def sync_or_die(path):
    global left
    if path.name.endswith(".safetensors.partial"):
        left -= 1
        if left == 0:
            os.truncate(path, 1000)
            os.kill(os.getpid(), signal.SIGKILL)
    sync(path)


actuo.files.sync = sync_or_die
main(sys.argv[2:])
