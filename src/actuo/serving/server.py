"""The server greets each client with the metadata, then gives one reply per observation."""

import asyncio
import hmac
import ipaddress
import logging
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from actuo import wire
from actuo.errors import ActuoError
from actuo.interface import Policy
from actuo.serving.warm_up import warm_up

logger = logging.getLogger(__name__)


class PolicyServer:
    def __init__(self, policy: Policy, api_key: str | None = None) -> None:
        self._policy = policy
        self._api_key = api_key
        self._greeting = wire.pack(policy.metadata)
        # Inference has its own thread, so pings and health checks are answered while it runs.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="inference")

    async def start(self, host: str, port: int) -> Server:
        """Listens once the policy is warm."""
        if not self._api_key and not _is_loopback(host):
            raise ActuoError(
                f"Other machines can reach {host!r}, so serving there needs a key. "
                f"Set {wire.API_KEY_VARIABLE} on the server and on each client."
            )
        await asyncio.get_running_loop().run_in_executor(self._worker, warm_up, self._policy)
        try:
            return await serve(
                self._converse,
                host,
                port,
                process_request=self._screen,
                compression=None,
                max_size=wire.MAX_MESSAGE_BYTES,
                max_queue=1,
            )
        except (OSError, OverflowError) as error:
            raise ActuoError(f"Cannot listen on {host} port {port}: {error}. Try another --port.") from error

    def _screen(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        if "Origin" in request.headers:  # Otherwise any web page open on this machine could connect.
            return connection.respond(HTTPStatus.FORBIDDEN, "Requests from web pages are refused.\n")
        if self._api_key:
            offered = ", ".join(request.headers.get_all("Authorization")).encode(errors="replace")
            if not hmac.compare_digest(offered, wire.authorization(self._api_key).encode()):
                return connection.respond(
                    HTTPStatus.UNAUTHORIZED, f"Set {wire.API_KEY_VARIABLE} to its key.\n"
                )
        return None

    async def _converse(self, connection: ServerConnection) -> None:
        timing: dict[str, float] = {}
        with suppress(ConnectionClosed):
            await connection.send(self._greeting)
            async for message in connection:
                began = time.perf_counter()
                try:
                    reply = await asyncio.get_running_loop().run_in_executor(
                        self._worker, self._answer, message
                    )
                except ActuoError as error:
                    await _refuse(connection, str(error))
                    return
                except Exception:
                    logger.exception("Inference failed.")
                    await _refuse(connection, "The policy failed; the server's log has the cause.")
                    return
                timing["infer_ms"] = 1000 * (time.perf_counter() - began)
                await connection.send(wire.pack(reply | {"server_timing": timing}))
                timing["prev_total_ms"] = 1000 * (time.perf_counter() - began)

    def _answer(self, message: bytes | str) -> dict[str, Any]:
        if isinstance(message, str):
            raise ActuoError("Send each observation as a binary msgpack frame, not as text.")
        observation = wire.unpack(message)
        seed, noise = observation.pop(wire.SEED_KEY, None), observation.pop(wire.NOISE_KEY, None)
        return self._policy.infer(observation, seed=seed, noise=noise)


def serve_until_stopped(policy: Policy, host: str, port: int) -> None:
    """Returns on SIGINT or SIGTERM."""

    async def run() -> None:
        server = await PolicyServer(policy, os.environ.get(wire.API_KEY_VARIABLE)).start(host, port)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, server.close)
        bound = next(iter(server.sockets)).getsockname()[1]
        logger.info("Serving at ws://%s:%d", f"[{host}]" if ":" in host else host, bound)
        await server.wait_closed()

    asyncio.run(run())


async def _refuse(connection: ServerConnection, reason: str) -> None:
    """In this protocol an error is a text frame, after which the connection closes."""
    await connection.send(reason)
    await connection.close(CloseCode.INTERNAL_ERROR)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
