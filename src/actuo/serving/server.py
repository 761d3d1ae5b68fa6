"""Starts and stops the server, lets clients in, and answers health checks."""

import asyncio
import gc
import logging
import os
import resource
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any

import uvloop
from websockets.asyncio.server import Server, serve
from websockets.http11 import Request, Response

from actuo.errors import ActuoError
from actuo.interface import Policy
from actuo.remote import wire
from actuo.serving.access import Access
from actuo.serving.batcher import Batcher
from actuo.serving.connections import MAX_HANDSHAKES, Connection, Connections
from actuo.serving.conversation import Conversation
from actuo.serving.metrics import Metrics
from actuo.serving.settings import Settings

logger = logging.getLogger(__name__)

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OTHER_FILES = 256  # Descriptors that the process needs besides the two for each client.


def serve_until_stopped(load: Callable[[], Policy], settings: Settings) -> None:
    """Drains and returns on SIGINT or SIGTERM. Before it is ready or while it drains, they kill it."""
    access = Access(settings, os.environ.get(wire.API_KEY_VARIABLE))  # Checked before the weights load.

    async def run(policy: Policy) -> None:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        async with PolicyServer(policy, settings, access).running() as address:
            for number in _SIGNALS:
                loop.add_signal_handler(number, stopping.set)
            # Full collections then skip torch and the model. They become quick, and frequent enough that
            # closed connections do not pile up.
            gc.freeze()
            gc.collect()
            logger.info("Serving at %s", address)
            await stopping.wait()
            gc.unfreeze()  # Or extension modules report their objects as leaked at exit.
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)

    _allow_open_files(2 * settings.max_connections + MAX_HANDSHAKES + _OTHER_FILES)
    logger.info("Loading and warming up. The port opens after that.")
    # Loading and warming up are on other threads, which a KeyboardInterrupt would wait for.
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        uvloop.run(run(_load_aside(load)))  # It adds less to each call than asyncio's own loop.
    finally:
        signal.signal(signal.SIGINT, on_interrupt)


class PolicyServer:
    """Create it on the event loop that will run it."""

    def __init__(self, policy: Policy, settings: Settings, access: Access) -> None:
        self._settings = settings
        self._access = access
        self._greeting = wire.pack(policy.metadata)
        self._metrics = Metrics()
        self._connections = Connections(settings.max_buffered_mib << 20, self._metrics)
        self._batcher = Batcher(policy, settings.max_batch, settings.max_queue, self._metrics)
        self._draining = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[str]:
        """Gives the address once the policy is warm, and drains on the way out."""
        server = await self._bind()  # First, so that a taken port is known before a long warm-up.
        try:
            await self._batcher.start()
            with self._explaining_the_port():
                await server.start_serving()
            host, port = self._settings.host, next(iter(server.sockets)).getsockname()[1]
            yield f"{'wss' if self._access.tls else 'ws'}://{f'[{host}]' if ':' in host else host}:{port}"
            await self._drain()
        finally:
            self._connections.abort_all_but_idle()
            server.close()
            await server.wait_closed()
            self._batcher.stop()

    async def _bind(self) -> Server:
        hooks: dict[str, Any] = {
            "create_connection": partial(Connection, self._connections),
            "process_request": self._screen,
            "process_response": self._advertise,
            "handler": self._converse,
        }
        with self._explaining_the_port():
            return await serve(
                **hooks,
                host=self._settings.host,
                port=self._settings.port,
                ssl=self._access.tls,
                start_serving=False,
                compression=None,
                max_size=wire.MAX_MESSAGE_BYTES,
                close_timeout=2,
                server_header=None,
            )

    @contextmanager
    def _explaining_the_port(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            place = f"{self._settings.host} port {self._settings.port}"
            raise ActuoError(f"Cannot listen on {place}: {error}. Try another --port or --host.") from error

    async def _drain(self) -> None:
        self._draining = True
        deadline = time.monotonic() + self._settings.drain_s
        while self._connections.busy() and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        if late := self._connections.busy():
            logger.warning("Stopping with %d requests unanswered. --drain-s gives them longer.", len(late))

    def _screen(self, connection: Connection, request: Request) -> Response | None:
        """Answers plain HTTP. None lets the client in."""

        def refuse(reason: str, status: HTTPStatus, text: str) -> Response:
            self._metrics.refusals[reason].inc()
            return connection.respond(status, f"{text}\n")

        path = request.path.partition("?")[0]
        if self._batcher.broken and path != "/metrics":
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "The policy is failing; see the log.\n")
        if path == "/readyz" and self._draining:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "Draining\n")
        if path in ("/healthz", "/readyz"):
            return connection.respond(HTTPStatus.OK, "OK\n")
        if not self._access.allows_origin(request.headers):
            return refuse(
                "origin", HTTPStatus.FORBIDDEN, "Web pages are refused, unless --allow-origin names them."
            )
        if not self._access.allows_key(request.headers):
            return refuse("key", HTTPStatus.UNAUTHORIZED, f"Set {wire.API_KEY_VARIABLE} to its key.")
        if path == "/metrics":
            response = connection.respond(HTTPStatus.OK, self._metrics.text())
            del response.headers["Content-Type"]
            response.headers["Content-Type"] = self._metrics.content_type
            return response
        if self._draining:
            return refuse("draining", HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping. Try again.")
        if len(self._connections.admitted) >= self._settings.max_connections:
            text = "The server is full. Raise its --max-connections, or add a replica."
            return refuse("connections", HTTPStatus.SERVICE_UNAVAILABLE, text)
        self._connections.admit(connection)
        return None

    def _advertise(self, _connection: Connection, _request: Request, response: Response) -> None:
        """Not in the metadata, which is the policy's own and must match among replicas."""
        if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            response.headers[wire.MAX_BATCH_HEADER] = str(self._settings.max_batch)

    async def _converse(self, connection: Connection) -> None:
        await Conversation(connection, self._batcher, self._metrics, lambda: self._draining).run(
            self._greeting
        )


def _load_aside(load: Callable[[], Policy]) -> Policy:
    """So that OpenMP's workers spin from one operation of the model to the next, and little longer.

    By default they hold their cores for milliseconds after a call, which delays the reply. But where they
    outnumber the cores, even idle, they hardly spin at all. So those that load end with their thread.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")  # Under 1 ms. It is read when `load` imports torch.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(load).result()


def _allow_open_files(wanted: int) -> None:
    """Out of descriptors, the server could not even answer a health check."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < wanted:  # No limit is -1.
        logger.warning("At its limits the server opens %d files, but `ulimit -Hn` is %d.", wanted, hard)
        wanted = hard
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
