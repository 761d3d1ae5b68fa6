"""What the cases on inference and serving share: a server in a process of its own, and ways to talk to it."""

import http.client
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families
from websockets.asyncio.client import ClientConnection, connect

from actuo.errors import ActuoError
from actuo.interface import Policy
from actuo.remote import wire


def example_observation(policy: Policy) -> dict[str, Any]:
    return policy.blank_for(next(iter(policy.embodiments.values())))


@contextmanager
def served(source: str | Path) -> Iterator[str]:
    """The address of an `actuo serve` of its own, which shares no interpreter lock with the client."""
    with serving_process("actuo", "serve", str(source), "--port", "0") as address:
        yield address


@contextmanager
def serving_process(module: str, *arguments: str) -> Iterator[str]:
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as server:
        line, log = "", server.stderr or ()
        relay = threading.Thread(target=sys.stderr.writelines, args=(log,))  # A full pipe would stall it.
        try:
            for line in log:
                if address := re.match(r"Serving at (ws://\S+)", line):
                    relay.start()
                    yield address[1]
                    return
            raise ActuoError(f"The server did not start: {line.strip()}")
        finally:
            server.terminate()
            if relay.is_alive():
                relay.join()


async def greeted(address: str) -> ClientConnection:
    """A bare connection. Many can share one thread, which leaves the machine to the server."""
    connection = await connect(address, additional_headers=wire.key_headers(), compression=None, proxy=None)
    await connection.recv()
    return connection


def read_metrics(address: str) -> dict[str, float]:
    """By name, followed by any label's value: `actuo_requests_total ok`."""
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)) as connection:
        connection.request("GET", "/metrics", headers=wire.key_headers())
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}
