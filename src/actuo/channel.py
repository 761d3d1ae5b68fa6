"""A websocket client that works in its caller's thread.

The library's own blocking client hands each message over from a second thread, which costs as much as sending
three pictures, and it has no timeout on sending. Nothing reads between calls, so a server may close a channel
that stays idle.
"""

import socket
import ssl
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

_OPEN_S = 10.0
_READ_BYTES = 1 << 16


class Channel:
    """A lost connection is a `ConnectionError` or another `OSError`, and lateness a `TimeoutError`."""

    def __init__(
        self, address: str, headers: Mapping[str, str], trust: ssl.SSLContext | None, max_bytes: int
    ) -> None:
        """`trust` is for wss://; None stands for the system's certificate authorities. No proxy is used."""
        uri = parse_uri(address)
        self._protocol = ClientProtocol(uri, max_size=max_bytes)
        self._frames: list[Frame] = []  # Of a message that is still arriving.
        self._messages: deque[bytes | str] = deque()
        self._socket = socket.create_connection((uri.host, uri.port), _OPEN_S)
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if uri.secure:
                trust = trust or ssl.create_default_context()
                self._socket = trust.wrap_socket(self._socket, server_hostname=uri.host)
            request, deadline = self._protocol.connect(), time.monotonic() + _OPEN_S
            request.headers.update(headers)
            self._protocol.send_request(request)
            self._flush(deadline)
            while self._protocol.state is State.CONNECTING and not self._protocol.handshake_exc:
                self._read(deadline)
            if self._protocol.handshake_exc:
                raise self._protocol.handshake_exc
        except BaseException:
            self._socket.close()
            raise

    def send(self, message: memoryview, deadline: float) -> None:
        """Deadlines are on `time.monotonic`."""
        self._check_open()
        self._protocol.send_binary(message)
        self._flush(deadline)

    def receive(self, deadline: float) -> bytes | str:
        while not self._messages:
            self._check_open()
            self._read(deadline)
        return self._messages.popleft()

    def answers(self, deadline: float) -> bool:
        """Whether anything at all comes back after a ping."""
        self._check_open()
        self._protocol.send_ping(b"")
        try:
            self._flush(deadline)
            self._read(deadline)
        except TimeoutError:
            return False
        return True

    def sever(self) -> None:
        """For any thread. It wakes the one that is waiting, with a lost connection."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Beneath any TLS, which that thread owns.

    def close(self) -> None:
        """Says goodbye, without waiting for the answer."""
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            with suppress(OSError):
                self._flush(time.monotonic() + 0.1)
        self._socket.close()

    def _check_open(self) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionError("the connection is closed")

    def _read(self, deadline: float) -> None:
        self._allow_until(deadline)
        if data := self._socket.recv(_READ_BYTES):
            self._protocol.receive_data(data)
        else:
            self._protocol.receive_eof()
        for event in self._protocol.events_received():
            if isinstance(event, Frame) and event.opcode in DATA_OPCODES:
                self._frames.append(event)
                if event.fin:
                    whole, is_text = (
                        b"".join(f.data for f in self._frames),
                        self._frames[0].opcode is Opcode.TEXT,
                    )
                    self._messages.append(whole.decode(errors="replace") if is_text else whole)
                    self._frames = []
        with suppress(OSError):  # A pong or a goodbye that cannot be sent must not hide what has arrived.
            self._flush(deadline)

    def _flush(self, deadline: float) -> None:
        for data in filter(None, self._protocol.data_to_send()):
            self._allow_until(deadline)
            self._socket.sendall(data)

    def _allow_until(self, deadline: float) -> None:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)
