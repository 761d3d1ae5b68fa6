"""The short cut for whole binary messages, against the websockets library by itself."""

import numpy as np
import pytest
from websockets.frames import DATA_OPCODES, Frame, Opcode
from websockets.protocol import Protocol, Side

from actuo.remote.frames import MAX_FRAGMENTS, Inbox, masked_frame, unmasked_frame

SIZES = [0, 1, 125, 126, 127, 65_535, 65_536, 70_001]
MAX_BYTES = 100_000


def through_the_library(side, stream):
    """The messages, and how the connection stands at the end."""
    protocol, messages, fragments = Protocol(side, max_size=MAX_BYTES), [], []
    protocol.receive_data(stream)
    for frame in protocol.events_received():
        if frame.opcode in DATA_OPCODES:
            fragments.append(bytes(frame.data))
            if frame.fin:
                whole, fragments = b"".join(fragments), []
                messages.append(whole.decode() if frame.opcode is Opcode.TEXT else whole)
    return messages, protocol.state, protocol.close_sent


def through_an_inbox(side, stream, generator):
    """In reads of any length, from one byte up."""
    protocol, messages, scratch = Protocol(side, max_size=MAX_BYTES), [], memoryview(bytearray(1000))

    def pass_on(data):
        protocol.receive_data(data)
        for frame in protocol.events_received():
            inbox.add(frame)

    inbox, stream = Inbox(protocol, scratch, messages.append, pass_on), memoryview(stream)
    while stream:
        count = min(len(stream), len(inbox.room), int(2 ** generator.uniform(0, 17)))
        inbox.room[:count], stream = stream[:count], stream[count:]
        inbox.filled(count)
        scratch[:] = bytes(len(scratch))  # As another connection's read would.
    assert inbox.held == 0 or protocol.close_sent
    return messages, protocol.state, protocol.close_sent


def random_frames(generator, masked):
    """A message, a ping, or now and then a fault."""
    data = generator.bytes(generator.choice(SIZES))
    whole, first, last = (
        Frame(Opcode.BINARY, data),
        Frame(Opcode.BINARY, data, False),
        Frame(Opcode.CONT, b"end"),
    )
    ping = Frame(Opcode.PING, data[:5])
    fine = [[whole], [whole], [ping], [Frame(Opcode.TEXT, b"text")], [first, ping, last]]
    ends = [[Frame(Opcode.CLOSE, b"")], [last], [first, whole], [Frame(Opcode.BINARY, bytes(MAX_BYTES + 1))]]
    kinds = ends if generator.random() < 0.1 else fine
    masked ^= generator.random() < 0.02
    stream = b"".join(frame.serialize(mask=masked) for frame in kinds[generator.integers(len(kinds))])
    return bytes([stream[0] | 0x40]) + stream[1:] if generator.random() < 0.02 else stream  # A reserved bit.


@pytest.mark.parametrize("side", Side)
def test_a_stream_gives_the_same_frames_and_faults_however_it_is_cut(side):
    generator, codes = np.random.default_rng(0), set()
    for _ in range(80):
        stream = b"".join(random_frames(generator, side is Side.SERVER) for _ in range(8))
        _, _, close = expected = through_the_library(side, stream)
        assert through_an_inbox(side, stream, generator) == expected
        codes.add(close and close.code)
    assert codes == {None, 1002, 1005, 1009}


def test_a_frame_over_the_limit_is_refused_by_its_header():
    header = masked_frame([bytes(MAX_BYTES + 1)])[0]
    assert through_an_inbox(Side.SERVER, header, np.random.default_rng(0))[2].code == 1009


def test_the_limit_on_fragments_is_exact():
    for count, expected in ((MAX_FRAGMENTS, [b"a" * MAX_FRAGMENTS]), (MAX_FRAGMENTS + 1, [])):
        frames = [Frame(Opcode.CONT if n else Opcode.BINARY, b"a", n == count - 1) for n in range(count)]
        stream = b"".join(frame.serialize(mask=True) for frame in frames)
        messages, _, close = through_an_inbox(Side.SERVER, stream, np.random.default_rng(0))
        assert (messages, close and close.code) == (expected, None if expected else 1009)


@pytest.mark.parametrize("size", SIZES)
def test_a_frame_made_from_parts_is_the_librarys(size, monkeypatch):
    monkeypatch.setattr("os.urandom", lambda count: b"mask")
    monkeypatch.setattr("secrets.token_bytes", lambda count: b"mask")
    data = np.random.default_rng(0).bytes(size)
    parts = [data[:1], memoryview(data)[1:3], b"", data[3:10], data[10:]]
    assert b"".join(masked_frame(parts)) == Frame(Opcode.BINARY, data).serialize(mask=True)
    assert unmasked_frame(memoryview(data)) == Frame(Opcode.BINARY, data).serialize(mask=False)


@pytest.mark.parametrize("size", SIZES)
def test_an_unscrambled_frame_reads_the_same_to_the_library(size):
    generator = np.random.default_rng(0)
    data = generator.bytes(size)
    stream = b"".join(masked_frame([data[:3], memoryview(data)[3:]], scrambled=False))
    assert stream.endswith(data)
    assert through_the_library(Side.SERVER, stream)[0] == [data]
    assert through_an_inbox(Side.SERVER, stream, generator)[0] == [data]
