import msgpack
import numpy as np
import pytest

from actuo import ActuoError
from actuo.remote import wire


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype=np.uint8).reshape(2, 3, 4),
        np.arange(24.0).reshape(2, 3, 4).transpose(2, 0, 1),
        np.arange(6, dtype=">i4")[::-2],
        np.broadcast_to(np.float32(1), (2, 3)),
        np.zeros((0, 3)),
        np.array(True),
        np.array(["thé", ""]),
    ],
    ids=["plain", "transposed", "reversed", "broadcast", "empty", "no axes", "text"],
)
def test_an_array_travels_in_c_order_whatever_its_layout(array):
    message = wire.pack({"a": array})
    assert msgpack.unpackb(message)["a"][b"data"] == array.tobytes()
    arrived = wire.unpack(message)["a"]
    np.testing.assert_array_equal(arrived, array, strict=True)
    assert arrived.flags.writeable


@pytest.mark.parametrize("dtype", ["u1", ">f4", "U3", "?"])
def test_a_message_in_parts_is_the_same_message_and_shares_its_large_arrays(dtype):
    large = np.random.default_rng(0).integers(3, size=(301, 303)).astype(dtype)
    message = {"a": large, "prompt": "go", "b": large.T, "small": large[0], "nested": {"c": large}}
    parts = wire.pack_in_parts(message)
    assert msgpack.unpackb(b"".join(parts)) == msgpack.unpackb(wire.pack(message))
    assert np.shares_memory(np.asarray(parts[1]), large)


@pytest.mark.parametrize("pack", [wire.pack, lambda message: b"".join(wire.pack_in_parts(message))])
def test_large_arrays_that_are_only_read_are_views_of_the_message(pack):
    first, second = np.random.default_rng(0).random((2, 100, 101))
    data = pack({"a": first, "small": first[0], "odd": "x", "nested": {"b": second.astype(">f8")}})
    message = wire.unpack(data, writable=False)
    for arrived, sent in ((message["a"], first), (message["nested"]["b"], second)):
        assert np.array_equal(arrived, sent)
        assert np.shares_memory(arrived, np.frombuffer(data, np.uint8))
    assert np.array_equal(message["small"], first[0])


def test_what_only_looks_like_a_large_array_arrives_as_it_was_sent():
    large = np.arange(10_000.0)
    packed = bytes(wire.pack({"a": large}))
    for lookalike in (packed, packed[:100], {b"data": packed}):
        data = wire.pack({"lookalike": lookalike, "a": large, "b": large + 1})
        message = wire.unpack(data, writable=False)
        assert message["lookalike"] == lookalike
        assert np.array_equal([message["a"], message["b"]], [large, large + 1])
    with pytest.raises(ActuoError, match="not valid msgpack"):
        wire.unpack(packed[:-1], writable=False)


def test_a_large_array_of_objects_is_not_sent():
    with pytest.raises(ActuoError, match="neither numbers nor text"):
        wire.pack_in_parts({"a": np.empty(1 << 16, object)})


def nested(depth):
    return b"\x81\xa1a" + b"\x91" * (depth - 1) + b"\x00"


def many(values):
    rows = [[0] * 1023] * (values // 1024 - 1)
    return msgpack.packb({"a": rows, "b": [0] * (1022 + values % 1024)})


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (nested, 32),
        (many, 1 << 20),
        (lambda length: msgpack.packb({"a": [0] * length}), 16_384),
        (lambda length: msgpack.packb(dict.fromkeys(map(str, range(length)))), 1024),
    ],
    ids=["depth", "values", "list", "map"],
)
def test_each_stated_limit_is_exact(build, limit):
    assert wire.unpack(build(limit))
    with pytest.raises(ActuoError, match=f"{limit:,}|{limit}"):
        wire.unpack(build(limit + 1))


@pytest.mark.parametrize("value", [msgpack.ExtType(1, b""), msgpack.Timestamp(1)])
def test_extension_types_are_refused(value):
    with pytest.raises(ActuoError):
        wire.unpack(msgpack.packb({"a": value}))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_corrupted_messages_raise_nothing_but_actuo_errors():
    generator = np.random.default_rng(0)
    valid = wire.pack({"state": np.zeros((1, 2), np.float32), "gripper": np.float32(1), "prompt": "go"})
    refusals = 0
    for _ in range(5000):
        corrupt = np.frombuffer(valid, np.uint8).copy()
        corrupt[generator.integers(len(valid), size=2)] = generator.integers(256, size=2)
        try:
            wire.unpack(corrupt.tobytes())
        except ActuoError:
            refusals += 1
    assert refusals > 1000
