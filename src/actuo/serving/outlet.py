"""Lets the inference thread send a reply itself, which spares the client the wait for the loop to wake."""

import asyncio
import socket
import threading


class Outlet:
    """While it is open, another thread may `send` once. All the other methods are for the loop."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._lock = transport, threading.Lock()
        self._socket: socket.socket | None = None
        self._is_open, self._unsent = False, b""

    def open(self) -> None:
        """It stays shut under TLS, and while the transport has data to write."""
        if self._socket is None and not self._transport.get_extra_info("ssl_object"):
            # A descriptor of its own: once the transport's is closed, that number may be another client's.
            self._socket = self._transport.get_extra_info("socket").dup()
        self._is_open = self._socket is not None and not self._transport.get_write_buffer_size()

    def send(self, data: bytes) -> bool:
        """Whether the data was taken. It never waits: what the socket has no room for is left to `shut`."""
        with self._lock:
            if not (self._is_open and self._socket):
                return False
            self._is_open = False
            try:
                self._unsent = data[self._socket.send(data) :]
            except OSError:
                return False
            return True

    def shut(self) -> None:
        """Before each write to the transport."""
        with self._lock:
            self._is_open, unsent, self._unsent = False, self._unsent, b""
        if unsent and not self._transport.is_closing():
            self._transport.write(unsent)

    def close(self) -> None:
        self.shut()
        if self._socket:
            self._socket.close()
