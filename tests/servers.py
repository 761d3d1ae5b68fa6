"""A policy server on loopback, in a thread."""

import asyncio
import threading
from contextlib import contextmanager

from actuo.serving.server import PolicyServer


@contextmanager
def serving(policy, port=0, api_key=None):
    """Yields the address."""
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(PolicyServer(policy, api_key).start("127.0.0.1", port))
    thread = threading.Thread(target=loop.run_until_complete, args=(server.wait_closed(),))
    thread.start()
    try:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
        thread.join()
        loop.close()
