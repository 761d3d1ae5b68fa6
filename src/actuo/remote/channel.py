"""A websocket client that works in its caller's thread.

The library's own blocking client hands each message over from a second thread, which costs as much as sending
three pictures, and it has no timeout on sending. Nothing reads between calls, so a server may close a channel
that stays idle.
"""

import socket
import ssl
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address

from websockets.client import ClientProtocol
from websockets.datastructures import Headers
from websockets.frames import CloseCode, Frame
from websockets.protocol import State
from websockets.uri import parse_uri

from actuo.remote.frames import Bytes, Inbox, masked_frame

_OPEN_S = 10.0
_SCRATCH_BYTES = 1 << 16
_MAX_PIECES = 64  # In one call to the system, which has a limit of its own.


class Channel:
    """A lost connection is a `ConnectionError` or another `OSError`, and lateness a `TimeoutError`."""

    def __init__(
        self, address: str, headers: Mapping[str, str], trust: ssl.SSLContext | None, max_bytes: int
    ) -> None:
        """`trust` is for wss://; None stands for the system's certificate authorities. No proxy is used."""
        uri = parse_uri(address)
        self._protocol = ClientProtocol(uri, max_size=max_bytes)
        self.headers = Headers()  # Of the server's response.
        self._messages: deque[Bytes | str] = deque()
        scratch = memoryview(bytearray(_SCRATCH_BYTES))
        self._inbox = Inbox(self._protocol, scratch, self._messages.append, self._parse)
        self._socket = socket.create_connection((uri.host, uri.port), _OPEN_S)
        self._gathers = hasattr(self._socket, "sendmsg") and not uri.secure  # Windows and TLS cannot.
        try:
            # A random mask keeps proxies on the way from taking a message for HTTP. Loopback crosses none.
            self._scrambles = not ip_address(self._socket.getpeername()[0]).is_loopback
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if uri.secure:
                trust = trust or ssl.create_default_context()
                self._socket = trust.wrap_socket(self._socket, server_hostname=uri.host)
            request, deadline = self._protocol.connect(), time.monotonic() + _OPEN_S
            request.headers.update(headers)
            self._protocol.send_request(request)
            self._flush(deadline)
            while self._protocol.state is State.CONNECTING and not self._protocol.handshake_exc:
                self._read(deadline, 1)  # No further than the response, as the first frame is the inbox's.
            if self._protocol.handshake_exc:
                raise self._protocol.handshake_exc
        except BaseException:
            self._socket.close()
            raise

    def send(self, parts: Sequence[Bytes], deadline: float) -> None:
        """One binary message. Deadlines are on `time.monotonic`."""
        self._check_open()
        pieces = masked_frame(parts, self._scrambles)
        if len(parts) == 1 or not self._gathers:
            self._write(b"".join(pieces), deadline)
            return
        self._allow_until(deadline)
        sent = self._socket.sendmsg(pieces[:_MAX_PIECES])
        for piece in pieces:  # Joining them would hold the interpreter's lock, and stall a control loop.
            if sent < len(piece):
                self._write(memoryview(piece)[sent:], deadline)
            sent = max(0, sent - len(piece))

    def receive(self, deadline: float) -> Bytes | str:
        while not self._messages:
            self._check_open()
            self._read(deadline)
        return self._messages.popleft()

    def check_alive(self, deadline: float) -> None:
        """The connection counts as lost unless anything at all comes back after a ping."""
        self._check_open()
        self._protocol.send_ping(b"")
        try:
            self._flush(deadline)
            self._read(deadline)
        except TimeoutError as error:
            raise ConnectionError("no answer to a ping") from error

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

    def _read(self, deadline: float, most: int = 0) -> None:
        """Up to `most` bytes, or with 0 as many as there is room for."""
        self._allow_until(deadline)
        if count := self._socket.recv_into(self._inbox.room, most):
            self._inbox.filled(count)
        else:
            self._protocol.receive_eof()
        if self._protocol.writes:
            with suppress(OSError):  # A pong or a goodbye that cannot be sent must not hide what has arrived.
                self._flush(deadline)

    def _parse(self, data: bytes) -> None:
        """Whatever is not a whole binary message."""
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if isinstance(event, Frame):
                self._inbox.add(event)
            else:
                self.headers = event.headers

    def _flush(self, deadline: float) -> None:
        for data in filter(None, self._protocol.data_to_send()):
            self._write(data, deadline)

    def _write(self, data: Bytes, deadline: float) -> None:
        self._allow_until(deadline)
        self._socket.sendall(data)

    def _allow_until(self, deadline: float) -> None:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)
