"""Messages from websocket frames, with a short cut for the one that every call takes: a whole binary message.

The websockets library copies such a frame more often than it must, and its parser is slow once a model has
pushed it out of the CPU's caches. It still handles the handshake, every other frame, and all faults.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode, apply_mask
from websockets.protocol import CONNECTING, OPEN, SERVER, Protocol

Bytes = bytes | memoryview
MAX_FRAGMENTS = 4096  # Of one message.

# RFC 6455, section 5.2. The second byte holds the mask's flag, and a length or the size of a longer one.
_WHOLE_BINARY, _MASKED, _LENGTH_IN_2, _LENGTH_IN_8 = 0x82, 0x80, 126, 127
_MASK_BYTES = 4


def unmasked_frame(message: Bytes) -> bytes:
    """As a server sends it."""
    return _header(len(message), 0) + message


def masked_frame(parts: Sequence[Bytes]) -> Iterator[bytes]:
    """As a client sends it, piece by piece, so that the server reads one while the next is masked."""
    mask = os.urandom(_MASK_BYTES)
    yield _header(sum(map(len, parts)), _MASKED) + mask
    for part in parts:
        yield apply_mask(part, mask)
        turn = len(part) % _MASK_BYTES
        mask = mask[turn:] + mask[:turn]


class Inbox:
    """Cuts a stream into messages. Read into `room`, then call `filled`."""

    def __init__(
        self,
        protocol: Protocol,
        scratch: memoryview,
        take: Callable[[bytes | str], None],
        pass_on: Callable[[bytes], None],
    ) -> None:
        """`take` gets the messages. `pass_on` must feed `protocol`, and give the frames it finds to `add`.

        No read may hold both the end of the handshake and a part of a frame.
        Nothing stays in `scratch` between reads, so the inboxes of one thread may share it.
        """
        self._protocol, self._scratch, self._take, self._pass_on = protocol, scratch, take, pass_on
        self._header = b""  # As much as has come of one that a read cut short.
        self._frame: memoryview | None = None  # One that a read cut short. The rest goes straight into it.
        self._fragments: list[Frame] = []
        self.room = scratch

    @property
    def held(self) -> int:
        """The bytes set aside for a message that has begun to arrive."""
        protocol = self._protocol
        return len(self._frame or self._header) + len(protocol.reader.buffer) + (protocol.current_size or 0)

    def filled(self, count: int) -> None:
        if self._frame is None:
            header, self._header, data = self._header, b"", self._scratch[:count]
            self._cut(memoryview(header + data) if header else data)
        elif count < len(self.room):
            self.room = self.room[count:]
        else:
            frame, self._frame, self.room = self._frame, None, self._scratch
            self._cut(frame)

    def add(self, frame: Frame) -> None:
        """For text, and messages in fragments."""
        if frame.opcode not in DATA_OPCODES:
            return
        self._fragments.append(Frame(frame.opcode, frame.data))
        frame.data = b""  # The parser keeps its last frame, which would hold a message for each client.
        if len(self._fragments) > MAX_FRAGMENTS:
            self._protocol.fail(CloseCode.MESSAGE_TOO_BIG, "too many fragments")
        elif frame.fin:
            fragments, self._fragments = self._fragments, []
            whole = b"".join(fragment.data for fragment in fragments)
            self._take(whole.decode(errors="replace") if fragments[0].opcode is Opcode.TEXT else whole)

    def clear(self) -> None:
        """Frees what is half received, once the stream has ended."""
        self._frame, self._fragments, self.room = None, [], self._scratch

    def _cut(self, data: memoryview) -> None:
        protocol = self._protocol
        while data:
            limit = (protocol.max_message_size or sys.maxsize) - (protocol.current_size or 0)
            start, size = _measure(data)
            end, whole_header = start + size, start <= len(data)
            # A handshake, whatever follows a fault or a goodbye, and a size to refuse at once.
            if protocol.state is CONNECTING or protocol.eof_sent or (whole_header and size > limit):
                end = len(data)
                self._pass_on(bytes(data))
            elif not whole_header:
                self._header = bytes(data)
            elif end > len(data):
                self._frame = np.empty(end, np.uint8).data  # A bytearray would first be filled with zeros.
                self._frame[: len(data)], self.room = data, self._frame[len(data) :]
            else:
                self._sort(data[:end], start)
            data = data[end:]

    def _sort(self, frame: memoryview, start: int) -> None:
        protocol, masked = self._protocol, frame[1] >= _MASKED
        expects_message = protocol.state is OPEN and protocol.current_size is None
        if not expects_message or frame[0] != _WHOLE_BINARY or masked != (protocol.side is SERVER):
            self._pass_on(bytes(frame))
        elif masked:
            self._take(apply_mask(frame[start:], frame[start - _MASK_BYTES : start]))
        else:
            self._take(bytes(frame[start:]))


def _header(size: int, mask_flag: int) -> bytes:
    if size < _LENGTH_IN_2:
        return bytes((_WHOLE_BINARY, mask_flag | size))
    marker, width = (_LENGTH_IN_2, 2) if size < 1 << 16 else (_LENGTH_IN_8, 8)
    return bytes((_WHOLE_BINARY, mask_flag | marker)) + size.to_bytes(width)


def _measure(data: memoryview) -> tuple[int, int]:
    """The sizes of a frame's header and payload. The second is only right once the whole header is there."""
    if len(data) < 2:
        return 2, 0
    size = data[1] & ~_MASKED
    end = 2 if size < _LENGTH_IN_2 else 4 if size == _LENGTH_IN_2 else 10
    if end > 2:
        size = int.from_bytes(data[2:end])
    return end + _MASK_BYTES * (data[1] >= _MASKED), size
