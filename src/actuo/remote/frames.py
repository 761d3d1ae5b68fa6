"""Messages from websocket frames, with a short cut for the one that every call takes: a whole binary message.

The websockets library copies such a frame more often than it must, and its parser is slow once a model has
pushed it out of the CPU's caches. It still handles the handshake, every other frame, and all faults.
"""

import os
from collections.abc import Callable, Sequence

import numpy as np
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode, apply_mask
from websockets.protocol import CONNECTING, OPEN, SERVER, Protocol

Bytes = bytes | memoryview
MAX_FRAGMENTS = 4096  # Of one message.

# RFC 6455, section 5.2. The second byte holds the mask's flag, and a length or the size of a longer one.
_WHOLE_BINARY, _MASKED, _LENGTH_IN_2, _LENGTH_IN_8 = 0x82, 0x80, 126, 127
_MASK_BYTES = 4
_BLANK_MASK = bytes(_MASK_BYTES)


def unmasked_frame(message: Bytes) -> bytes:
    """As a server sends it."""
    return _header(len(message), 0) + message


def masked_frame(parts: Sequence[Bytes], scrambled: bool = True) -> list[Bytes]:
    """As a client sends it: the header, then each part. A mask of zeros spares both ends a copy of them."""
    mask = os.urandom(_MASK_BYTES) if scrambled else _BLANK_MASK
    pieces: list[Bytes] = [_header(sum(map(len, parts)), _MASKED) + mask]
    for part in parts:
        pieces.append(apply_mask(part, mask) if scrambled else part)
        mask = _turned(mask, len(part))
    return pieces


class Inbox:
    """Cuts a stream into messages. Read into `room`, then call `filled`."""

    def __init__(
        self,
        protocol: Protocol,
        scratch: memoryview,
        take: Callable[[Bytes | str], None],
        pass_on: Callable[[bytes], None],
    ) -> None:
        """`take` gets the messages. `pass_on` must feed `protocol`, and give the frames it finds to `add`.

        No read may hold both the end of the handshake and a part of a frame.
        Nothing stays in `scratch` between reads, so the inboxes of one thread may share it.
        """
        self._protocol, self._scratch, self._take, self._pass_on = protocol, scratch, take, pass_on
        self._header = b""  # As much as has come of one that a read cut short.
        self._message: memoryview | None = None  # One that a read cut short. The rest goes straight into it.
        self._mask = b""  # For its next bytes.
        self._to_pass_on = 0  # The bytes still to come of any other frame.
        self._fragments: list[Frame] = []
        self.room = scratch

    @property
    def held(self) -> int:
        """The bytes set aside for a message that has begun to arrive."""
        protocol = self._protocol
        return len(self._message or self._header) + len(protocol.reader.buffer) + (protocol.current_size or 0)

    def filled(self, count: int) -> None:
        if self._message is None:
            header, self._header, data = self._header, b"", self._scratch[:count]
            self._cut(memoryview(header + data) if header else data)
            return
        if self._mask:  # Now, while the sender is busy with the rest.
            self.room[:count] = apply_mask(self.room[:count], self._mask)
            self._mask = _turned(self._mask, count)
        self.room = self.room[count:]
        if not self.room:
            message, self._message, self.room = self._message, None, self._scratch
            self._take(message)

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
        self._message, self._fragments, self.room = None, [], self._scratch

    def _cut(self, data: memoryview) -> None:
        while data:
            if self._protocol.state is CONNECTING or self._protocol.eof_sent:  # These bytes are not frames.
                self._to_pass_on = len(data)
            if self._to_pass_on:
                count = min(self._to_pass_on, len(data))
                self._to_pass_on -= count
                self._pass_on(bytes(data[:count]))
                data = data[count:]
                continue
            start, size = _measure(data)
            if start > len(data):
                self._header = bytes(data)
                return
            if self._is_whole_message(data, size):
                mask = bytes(data[start - _MASK_BYTES : start]) if data[1] >= _MASKED else b""
                self._begin(data[start : start + size], size, b"" if mask == _BLANK_MASK else mask)
                data = data[start + size :]
            else:
                self._to_pass_on = start + size

    def _is_whole_message(self, header: memoryview, size: int) -> bool:
        """And a faultless one, at a time when one may come."""
        protocol = self._protocol
        return (
            header[0] == _WHOLE_BINARY
            and (header[1] >= _MASKED) == (protocol.side is SERVER)
            and size <= (protocol.max_message_size or size)
            and protocol.state is OPEN
            and protocol.current_size is None
        )

    def _begin(self, arrived: memoryview, size: int, mask: bytes) -> None:
        plain = apply_mask(arrived, mask) if mask else arrived
        if len(plain) == size:
            self._take(bytes(plain))
            return
        self._message = np.empty(size, np.uint8).data  # A bytearray would first be filled with zeros.
        self._message[: len(plain)], self.room = plain, self._message[len(plain) :]
        self._mask = _turned(mask, len(plain))


def _header(size: int, mask_flag: int) -> bytes:
    if size < _LENGTH_IN_2:
        return bytes((_WHOLE_BINARY, mask_flag | size))
    marker, width = (_LENGTH_IN_2, 2) if size < 1 << 16 else (_LENGTH_IN_8, 8)
    return bytes((_WHOLE_BINARY, mask_flag | marker)) + size.to_bytes(width)


def _turned(mask: bytes, count: int) -> bytes:
    """The mask for what follows `count` bytes."""
    turn = count % _MASK_BYTES
    return mask[turn:] + mask[:turn]


def _measure(data: memoryview) -> tuple[int, int]:
    """The sizes of a frame's header and payload. The second is only right once the whole header is there."""
    if len(data) < 2:
        return 2, 0
    size = data[1] & ~_MASKED
    end = 2 if size < _LENGTH_IN_2 else 4 if size == _LENGTH_IN_2 else 10
    if end > 2:
        size = int.from_bytes(data[2:end])
    return end + _MASK_BYTES * (data[1] >= _MASKED), size
