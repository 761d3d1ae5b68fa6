"""Bounds what clients can make the server hold, so that one that is slow or broken harms no other."""

import asyncio
from collections.abc import Callable
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.frames import DATA_OPCODES, CloseCode, Frame
from websockets.protocol import Event, State

from actuo.serving.metrics import Metrics

MAX_HANDSHAKES = 512  # Sockets that are not yet admitted. A further one pushes out the oldest.
MAX_HANDSHAKE_BYTES = 64 << 10
MAX_PINGS_PER_S = 100
MAX_UNREAD_S = 10.0  # How long a client may leave its replies unread, once the socket is full of them.
_READ_BYTES = 1 << 20  # asyncio's own size would take a usual observation in two pieces.


class Connections:
    """All of a server's sockets, and the bytes that it holds for them."""

    def __init__(self, max_bytes: int, metrics: Metrics) -> None:
        self.metrics = metrics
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
    """websockets limits the size of one message. This also counts what is half received or queued."""

    def __init__(self, connections: Connections, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._on_lost: Callable[[], object] | None = None
        self._connections = connections
        self._handshake_bytes = self._unanswered_bytes = 0
        self._pings, self._ping_second = 0, 0
        self._unread_timer: asyncio.TimerHandle | None = None

    def when_lost(self, callback: Callable[[], object]) -> None:
        """Replaces the last callback. It runs now if the client has already gone."""
        self._on_lost = callback
        if self.state is State.CLOSED:
            callback()

    def send_now(self, message: memoryview) -> None:
        """Unlike `send`, it needs no task. Follow it with `drain`."""
        if self.state is State.OPEN and not self.transport.is_closing():
            self.protocol.send_binary(message)
            self.send_data()

    def answered(self, size: int) -> None:
        """Releases a message of `size` bytes."""
        self._unanswered_bytes -= size
        self._count()

    def drop(self, reason: str, explanation: str = "") -> None:
        """Waits for nothing from the client, which gets the explanation only if it is reading."""
        if not self._connections.remove(self):
            return
        self._connections.metrics.refusals[reason].inc()
        if explanation and self.state is State.OPEN:
            self.protocol.send_text(explanation.encode())
            self.protocol.fail(CloseCode.TRY_AGAIN_LATER)
            self.send_data()
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        transport.max_size = _READ_BYTES  # type: ignore[attr-defined]
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connections.remove(self)
        if self._unread_timer:
            self._unread_timer.cancel()
        if self._on_lost:
            self._on_lost()

    def data_received(self, data: bytes) -> None:
        if self.state is State.CONNECTING:
            self._handshake_bytes += len(data)
            if self._handshake_bytes > MAX_HANDSHAKE_BYTES:
                self.drop("handshake")
                return
        super().data_received(data)
        self._count()

    def process_event(self, event: Event) -> None:
        if isinstance(event, Frame) and event.opcode in DATA_OPCODES:
            self._unanswered_bytes += len(event.data)
            super().process_event(Frame(event.opcode, event.data, event.fin))
            event.data = b""  # The parser keeps its last frame, which would hold a message for each client.
            return
        super().process_event(event)
        second = int(self.loop.time())
        self._pings = self._pings + 1 if second == self._ping_second else 1
        self._ping_second = second
        if self._pings > MAX_PINGS_PER_S:
            self.drop("pings")

    def pause_writing(self) -> None:
        # The keep-alive cannot catch this client: its ping waits behind the replies, with no clock running.
        super().pause_writing()
        self._unread_timer = self.loop.call_later(MAX_UNREAD_S, self.drop, "not_reading")

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread_timer:
            self._unread_timer.cancel()

    def _count(self) -> None:
        self._connections.hold(self, len(self.protocol.reader.buffer) + self._unanswered_bytes)
