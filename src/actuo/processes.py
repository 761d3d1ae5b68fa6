"""What every worker process does first."""

import os
import signal
import threading
from multiprocessing import parent_process


def follow_parent() -> None:
    """Leaves it to the parent to act on Ctrl-C, and ends when the parent does, even if that is killed."""
    parent = parent_process()
    assert parent is not None

    def end_with_parent() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
