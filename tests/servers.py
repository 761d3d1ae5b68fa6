"""A policy server on loopback, in a thread, and ways to talk to it."""

import asyncio
import http.client
import shutil
import socket
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import uvloop
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from actuo.serving.access import Access
from actuo.serving.server import PolicyServer
from actuo.serving.settings import Settings

PATIENCE_S = 120  # Only a test that fails waits this long.


@contextmanager
def serving(policy, port=0, api_key=None, **options):
    """Yields the address. Leaving drains the server, as SIGTERM does."""
    started, stopping = Future(), Future()
    settings = Settings(port=port, **options)

    async def run():
        async with PolicyServer(policy, settings, Access(settings, api_key)).running() as address:
            started.set_result(address)
            await asyncio.wrap_future(stopping)

    with ThreadPoolExecutor(1) as thread:
        server = thread.submit(uvloop.run, run())
        server.add_done_callback(lambda _: started.done() or started.set_exception(server.exception()))
        try:
            yield started.result()
        finally:
            stopping.set_result(None)
            server.result()


@contextmanager
def greeted(address, **options):
    with connect(address, proxy=None, compression=None, close_timeout=0.1, **options) as connection:
        connection.recv(PATIENCE_S)
        yield connection


def refusal(connection):
    """The text of an error, and the code with which the server then closes."""
    return connection.recv(PATIENCE_S), close_code(connection)


def close_code(connection):
    with pytest.raises(ConnectionClosed) as closed:
        connection.recv(PATIENCE_S)
    return closed.value.rcvd and closed.value.rcvd.code


def get(address, path, **headers):
    with closing(http.client.HTTPConnection(address.removeprefix("ws://"), timeout=PATIENCE_S)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def self_signed(folder):
    """The options that serve TLS at 127.0.0.1."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is absent")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=actuo "
        "-addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def announced(server):
    """The address in the log of an `actuo serve` process."""
    return next(line.split()[-1] for line in server.stderr if line.startswith("Serving at "))
