"""A policy behind `actuo serve`, or behind any server of openpi's protocol."""

import os
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from actuo import wire
from actuo.errors import ActuoError
from actuo.interface import ASK_KEY, Policy, check_is_mapping

_OTHER_KEYS = ("prompt", "embodiment", "subtask", "committed", "planned", ASK_KEY)
_PING_AFTER_S, _PONG_S = 1.0, 5.0


class _Lost(ActuoError):
    def __init__(self, address: str) -> None:
        super().__init__(f"The connection to {address} was lost. Call again to reconnect.")


class RemotePolicy(Policy):
    """A lost connection is opened afresh and the request sent again: servers keep no state."""

    def __init__(self, address: str, embodiment: str | None = None, timeout_s: float = 60) -> None:
        self._address = address
        self._timeout_s = timeout_s
        self._defaults = {"embodiment": embodiment} if embodiment else {}
        self._lock = threading.Lock()  # Replies carry no id, so only one request may be in flight.
        self._open = ExitStack()
        self._connection: ClientConnection | None = None
        self._greeting: bytes | None = None
        self._keys: set[str] = set()  # Those that the policy uses, if its server says.
        try:
            self._connect()
        except BaseException:
            self.close()
            raise
        self.metadata = wire.unpack(self._greeting or b"")
        robots = self.embodiments.values() if "embodiments" in self.metadata else ()
        self._keys = {key for robot in robots for key in (*robot.observation_keys, *_OTHER_KEYS)}
        self._keys |= {key.partition("/")[0] for key in self._keys}  # `images/top` may come nested.
        if embodiment:
            if embodiment not in self.embodiments:
                raise ActuoError(f"{address} serves {', '.join(self.embodiments)}, not {embodiment!r}.")
            chosen = self.metadata["embodiments"][embodiment]
            self.metadata |= {"embodiment": chosen, "embodiments": {embodiment: chosen}}

    def infer(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> dict[str, Any]:
        check_is_mapping(observation)
        arguments = {wire.SEED_KEY: seed, wire.NOISE_KEY: noise}
        arguments = {key: value for key, value in arguments.items() if value is not None}
        request = wire.pack(self._defaults | self._used(observation) | arguments)
        if len(request) > wire.MAX_MESSAGE_BYTES:
            raise ActuoError(
                f"The observation is over {wire.MAX_MESSAGE_BYTES >> 20} MiB. Send smaller images."
            )
        with self._lock:
            try:
                return wire.unpack(self._exchange(request))
            except BaseException:
                self.close()  # Even after Ctrl-C: a late reply must not answer the next request.
                raise

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and self._lock.locked():
            _sever(connection)
        self._open.close()

    def _used(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Blanks the values that the policy ignores. Their names travel, so it can spot a misspelling."""
        if not self._keys:
            return dict(observation)
        return {str(key): value if key in self._keys else None for key, value in observation.items()}

    def _exchange(self, request: memoryview) -> bytes:
        if connection := self._connection:
            try:
                return self._ask(connection, request)
            except _Lost:  # The server may have restarted, or a balancer dropped one replica.
                if self._connection is None:  # No: another thread closed it.
                    raise
                self.close()
        return self._ask(self._connect(), request)

    def _ask(self, connection: ClientConnection, request: memoryview) -> bytes:
        # Sending has no timeout of its own, and blocks for good if the server stops reading.
        deadline = time.monotonic() + self._timeout_s
        timer = threading.Timer(self._timeout_s, _sever, (connection,))
        timer.daemon = True
        timer.start()
        try:
            connection.send(request)
        except ConnectionClosed as error:
            raise (self._no_reply() if time.monotonic() >= deadline else _Lost(self._address)) from error
        finally:
            timer.cancel()
        return self._receive(connection)

    def _connect(self) -> ClientConnection:
        """Checks that the server greets with the same metadata as it first did."""
        try:
            # No proxy: one set for web traffic should not see a robot's observations.
            opening = connect(
                self._address,
                additional_headers=wire.key_headers(),
                compression=None,
                max_size=wire.MAX_MESSAGE_BYTES,
                proxy=None,
                ssl=self._trust(),
                close_timeout=1,
            )
            self._connection = self._open.enter_context(opening)
        except InvalidStatus as error:
            reason = bytes(error.response.body or b"")[:200].decode(errors="replace").strip()
            raise ActuoError(f"{self._address} refused the connection: {reason or error}") from error
        except (OSError, ValueError, WebSocketException) as error:
            raise ActuoError(
                f"Cannot reach {self._address}: {error}. Is `actuo serve` running there?"
            ) from error
        greeting = self._receive(self._connection)
        self._greeting = self._greeting or greeting
        if greeting != self._greeting:
            raise ActuoError(f"{self._address} now serves another policy. Load it afresh to use that one.")
        return self._connection

    def _trust(self) -> ssl.SSLContext | None:
        """None stands for the system's certificate authorities."""
        authority = os.environ.get(wire.CA_FILE_VARIABLE)
        if not (authority and self._address.startswith("wss://")):
            return None
        try:
            return ssl.create_default_context(cafile=Path(authority).expanduser())
        except OSError as error:
            raise ActuoError(f"{wire.CA_FILE_VARIABLE} must name a PEM certificate: {error}") from error

    def _receive(self, connection: ClientConnection) -> bytes:
        deadline = time.monotonic() + self._timeout_s
        try:
            while (left := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    message = connection.recv(min(left, _PING_AFTER_S))
                    if isinstance(message, str):  # The protocol's form of an error.
                        raise ActuoError(message)
                    return message
                # A dead host closes nothing. Our server answers pings while it computes, unlike openpi's.
                if self._keys and left > _PONG_S and not connection.ping().wait(_PONG_S):
                    _sever(connection)
        except ConnectionClosed as error:
            raise _Lost(self._address) from error
        raise self._no_reply()

    def _no_reply(self) -> ActuoError:
        return ActuoError(f"{self._address} gave no reply within {self._timeout_s:g} s.")


def _sever(connection: ClientConnection) -> None:
    """Wakes any thread that is blocked on it, which closing politely would wait for."""
    with suppress(OSError):
        connection.socket.shutdown(socket.SHUT_RDWR)
