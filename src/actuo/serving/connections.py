"""Bounds what clients can make the server hold, so that one that is slow or broken harms no other."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.frames import DATA_OPCODES, CloseCode, Frame
from websockets.protocol import Event, State

from actuo.remote.frames import Bytes, Inbox
from actuo.serving.metrics import Metrics
from actuo.serving.outlet import Outlet

MAX_HANDSHAKES = 512  # Sockets that are not yet admitted. A further one pushes out the oldest.
MAX_HANDSHAKE_BYTES = 64 << 10
MAX_PER_S = {"pings": 100, "frames": 20_000}  # A flood of either would keep the loop from other clients.
MAX_UNREAD_S = 10.0  # How long a client may leave its replies unread, once the socket is full of them.
_SCRATCH_BYTES = 1 << 14  # For all connections. The rest of a larger message is read into its own place.


class Connections:
    """All of a server's sockets, and the bytes that it holds for them."""

    def __init__(self, max_bytes: int, metrics: Metrics) -> None:
        self.metrics = metrics
        self.scratch = memoryview(bytearray(_SCRATCH_BYTES))
        self.admitted: set[Connection] = set()
        self._opening: dict[Connection, None] = {}  # Oldest first.
        self._held: dict[Connection, int] = {}
        self._total, self._max_bytes = 0, max_bytes
        metrics.connections.set_function(lambda: len(self.admitted))
        metrics.buffered.set_function(lambda: self._total)

    def add(self, connection: "Connection") -> None:
        self._opening[connection] = None
        self._held[connection] = 0
        if len(self._opening) > MAX_HANDSHAKES:
            next(iter(self._opening)).drop("handshake")

    def admit(self, connection: "Connection") -> None:
        if connection in self._opening:  # It may have gone since it asked.
            del self._opening[connection]
            self.admitted.add(connection)

    def remove(self, connection: "Connection") -> bool:
        """Whether it was still there."""
        if connection not in self._held:
            return False
        self._opening.pop(connection, None)
        self.admitted.discard(connection)
        self._total -= self._held.pop(connection)
        return True

    def hold(self, connection: "Connection", size: int) -> None:
        """Notes how many bytes the connection holds now."""
        if connection not in self._held:
            return
        self._total += size - self._held[connection]
        self._held[connection] = size
        while self._total > self._max_bytes:
            largest = max(self._held, key=self._held.__getitem__)
            largest.drop("memory", "The server holds too much data. Send smaller images, or try again.")

    def busy(self) -> list["Connection"]:
        """Those with a request that has begun to arrive and is not yet answered."""
        return [connection for connection in self.admitted if self._held[connection]]

    def abort_all_but_idle(self) -> None:
        for connection in (*self._opening, *self.busy()):
            connection.transport.abort()


class Connection(ServerConnection):
    """Keeps a client's messages until they are taken, and counts their bytes until they are released."""

    def __init__(self, connections: Connections, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._connections = connections
        self.inbox = Inbox(self.protocol, connections.scratch, self._put, self.data_received)
        self._messages: deque[Bytes | str] = deque()
        self._listener: Callable[[], None] | None = lambda: None  # None once no more messages are wanted.
        self._handshake_bytes = self._unanswered_bytes = 0
        self._rates = dict.fromkeys(MAX_PER_S, (0, 0))  # The latest second, and its count.
        self._unread_timer: asyncio.TimerHandle | None = None
        self.is_lost = False

    @property
    def held(self) -> int:
        """Bytes of messages, from their first until they are released."""
        return self.inbox.held + self._unanswered_bytes

    @contextmanager
    def listening(self, listener: Callable[[], None]) -> Iterator[None]:
        """Calls it whenever there may be a message to take, and when the connection is lost."""
        self._listener = listener
        try:
            listener()
            yield
        finally:
            self._listener = None
            self._messages.clear()
            if self._is_open():
                self.transport.resume_reading()  # For the client's goodbye.

    def take(self) -> Bytes | str | None:
        """The next message. A client that is not reading its replies gets no more work done."""
        if not self._messages or self.paused or not self._is_open():
            return None
        if len(self._messages) == 2:
            self.transport.resume_reading()
        self.outlet.open()  # For its reply.
        return self._messages.popleft()

    def release(self, size: int) -> None:
        """For a message that has been answered."""
        self.outlet.shut()
        self._unanswered_bytes -= size
        self.count()

    def count(self) -> None:
        self._connections.hold(self, self.held)

    def write(self, frame: bytes) -> None:
        """Unlike `send`, it needs no task."""
        self.outlet.shut()
        if self._is_open():
            self.transport.write(frame)

    def send_data(self) -> None:
        self.outlet.shut()
        super().send_data()

    def drop(self, reason: str, explanation: str = "") -> None:
        """Waits for nothing from the client, which gets the explanation only if it is reading."""
        if not self._connections.remove(self):
            return
        self._connections.metrics.refusals[reason].inc()
        if explanation and self._is_open():
            self.protocol.send_text(explanation.encode())
            self.protocol.fail(CloseCode.TRY_AGAIN_LATER)
            self.send_data()
        self.protocol.fail(CloseCode.ABNORMAL_CLOSURE)  # So the rest of this read is not parsed.
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.outlet = Outlet(self.transport)
        transport.set_protocol(_Reading(self))
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connections.remove(self)
        self.inbox.clear()
        self.outlet.close()
        if self._unread_timer:
            self._unread_timer.cancel()
        self.is_lost = True
        self._notify()

    def data_received(self, data: bytes) -> None:
        if self.state is State.CONNECTING:
            self._handshake_bytes += len(data)
            if self._handshake_bytes > MAX_HANDSHAKE_BYTES:
                self.drop("handshake")
                return
        super().data_received(data)

    def process_event(self, event: Event) -> None:
        if isinstance(event, Frame) and event.opcode in DATA_OPCODES:
            self.inbox.add(event)
            self.send_data()  # It may have refused the message.
            self._note("frames")
        else:
            super().process_event(event)
            self._note("pings")

    def pause_writing(self) -> None:
        # The keep-alive cannot catch this client: its ping waits behind the replies, with no clock running.
        super().pause_writing()
        self._unread_timer = self.loop.call_later(MAX_UNREAD_S, self.drop, "not_reading")

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread_timer:
            self._unread_timer.cancel()
        self._notify()

    def _note(self, kind: str) -> None:
        now, (second, count) = int(time.monotonic()), self._rates[kind]
        count = count + 1 if now == second else 1
        self._rates[kind] = now, count
        if count > MAX_PER_S[kind]:
            self.drop(kind)

    def _put(self, message: Bytes | str) -> None:
        self._note("frames")
        if self._listener:
            self._unanswered_bytes += len(message)
            self._messages.append(message)
            if len(self._messages) == 2:
                self.transport.pause_reading()
            self._notify()

    def _notify(self) -> None:
        if self._listener:
            self._listener()

    def _is_open(self) -> bool:
        return self.protocol.state is State.OPEN and not self.transport.is_closing()


class _Reading(asyncio.BufferedProtocol):
    """Has a transport read into a connection's inbox. uvloop would not, for the connection's own class."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._inbox = connection, connection.inbox

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._inbox.room

    def buffer_updated(self, nbytes: int) -> None:
        self._inbox.filled(nbytes)
        self._connection.count()

    def eof_received(self) -> None:
        self._connection.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()
