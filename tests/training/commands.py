"""`commands.py JSON` runs several commands in each of torchrun's processes, which are slow to start.

Each is a pair: the arguments, and a step after whose save the run is cut short.
"""

import json
import sys
from contextlib import suppress

from torch import distributed

from actuo.cli import main
from actuo.training.run_folder import RunFolder

save = RunFolder.save


def save_and_stop(folder, manifest, learner, ranks, step):
    save(folder, manifest, learner, ranks, step)
    if step == last:
        raise InterruptedError


RunFolder.save = save_and_stop
distributed.init_process_group("gloo")
for arguments, last in json.loads(sys.argv[1]):  # noqa: B007
    with suppress(InterruptedError):
        main(arguments)
distributed.destroy_process_group()
