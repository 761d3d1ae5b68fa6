"""Clients that are slow, broken or too many, beside one that must not notice."""

import socket
import threading
import tracemalloc
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from servers import PATIENCE_S, close_code, get, greeted, refusal, serving, wait_until
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

import actuo
from actuo import ActuoError
from actuo.bench.serving_parts import read_metrics
from actuo.remote import wire
from actuo.serving import connections

DROPPED = "actuo_refused_connections_total"


def plain_socket(address):
    return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), PATIENCE_S)


@pytest.fixture
def beside_a_robot(policy, frame):
    """Starts a server. A robot that connects first must be served at the end, on the same connection."""
    with ExitStack() as stack:
        robots = []

        def start(**settings):
            address = stack.enter_context(serving(policy, drain_s=0, **settings))
            robots.append(stack.enter_context(greeted(address)))
            return address

        yield start
        robots[0].send(wire.pack(frame | {wire.SEED_KEY: 0}))
        actions = wire.unpack(robots[0].recv(PATIENCE_S))["actions"]
        np.testing.assert_allclose(actions, policy.infer(frame, seed=0)["actions"], atol=1e-5)


@pytest.mark.parametrize("fragments", [False, True])
def test_beyond_the_memory_limit_the_client_that_holds_most_is_dropped(
    beside_a_robot, frame, wait_for_metric, fragments
):
    address = beside_a_robot(max_buffered_mib=1)
    request = wire.pack(frame | {"unused": np.zeros(400_000, np.uint8)})
    with greeted(address) as stalled, greeted(address) as honest:
        whole = Frame(Opcode.BINARY, bytes(800_000), fin=not fragments).serialize(mask=True)
        stalled.socket.sendall(whole if fragments else whole[:-1])
        wait_for_metric(address, "actuo_buffered_bytes", 800_000)
        honest.send(request)
        assert "actions" in wire.unpack(honest.recv(PATIENCE_S))
        assert refusal(stalled) == (
            "The server holds too much data. Send smaller images, or try again.",
            1013,
        )
        wait_for_metric(address, "actuo_buffered_bytes", 0)


def test_a_message_that_was_answered_is_not_kept(beside_a_robot, frame):
    address, request = beside_a_robot(), wire.pack(frame | {"unused": np.zeros(2 << 20, np.uint8)})
    with ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for _ in range(5):
            idle = stack.enter_context(greeted(address))
            idle.send(request)
            assert "actions" in wire.unpack(idle.recv(PATIENCE_S))
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < len(request))


def test_a_reply_larger_than_the_socket_arrives_whole_among_pongs(beside_a_robot, policy, frame):
    address, infer = beside_a_robot(), policy.infer_prepared
    bulky = {"bulk": np.random.default_rng(0).integers(256, size=16 << 20, dtype=np.uint8)}
    policy.infer_prepared = lambda requests: [reply | bulky for reply in infer(requests)]
    with greeted(address, max_size=None) as client:
        for pings in (0, 20, 0):
            client.send(wire.pack(frame))
            pongs = [client.ping() for _ in range(pings)]
            assert np.array_equal(wire.unpack(client.recv(PATIENCE_S))["bulk"], bulky["bulk"])
            assert all(pong.wait(PATIENCE_S) for pong in pongs)
    policy.infer_prepared = infer


def test_the_reply_to_a_client_that_has_gone_reaches_no_other(beside_a_robot, policy, frame, gated):
    address = beside_a_robot()
    files = read_metrics(address).get("process_open_fds")
    with gated(policy) as gate:
        with greeted(address) as leaving:
            leaving.send(wire.pack(frame | {wire.SEED_KEY: 1}))
            gate.wait_until_reached()
        wait_until(lambda: read_metrics(address)["actuo_requests_total abandoned"])
        with greeted(address) as heir:  # It is likely to get the same descriptor.
            gate.open()
            heir.send(wire.pack(frame | {wire.SEED_KEY: 2}))
            actions = wire.unpack(heir.recv(PATIENCE_S))["actions"]
    np.testing.assert_allclose(actions, policy.infer(frame, seed=2)["actions"], atol=1e-5)
    wait_until(lambda: files is None or read_metrics(address)["process_open_fds"] <= files)


def test_a_client_that_reads_nothing_is_dropped(beside_a_robot, policy, frame, monkeypatch, wait_for_metric):
    monkeypatch.setattr(connections, "MAX_UNREAD_S", 0.1)
    address, infer = beside_a_robot(), policy.infer_prepared
    bulky = {"bulk": np.zeros(900_000, np.uint8)}  # So that a few replies fill the socket.
    policy.infer_prepared = lambda requests: [reply | bulky for reply in infer(requests)]
    with greeted(address, max_queue=1) as deaf, suppress(ConnectionClosed):
        for _ in range(50):
            deaf.send(wire.pack(frame))
        wait_for_metric(address, f"{DROPPED} not_reading", 1)
    wait_for_metric(address, f"{DROPPED} not_reading", 1)
    wait_for_metric(address, "actuo_buffered_bytes", 0)


@pytest.mark.parametrize(("opcode", "reason"), [(Opcode.PING, "pings"), (Opcode.BINARY, "frames")])
def test_a_flood_is_dropped(beside_a_robot, wait_for_metric, monkeypatch, opcode, reason):
    monkeypatch.setitem(connections.MAX_PER_S, "frames", 100)
    address = beside_a_robot()
    with greeted(address) as noisy:
        noisy.socket.sendall(Frame(opcode, b"").serialize(mask=True) * 1000)
        assert close_code(noisy) is None
    wait_for_metric(address, f"{DROPPED} {reason}", 1)


def test_a_large_request_that_is_slow_to_prepare_holds_up_no_other(beside_a_robot, policy, frame):
    address, prepare, finish = beside_a_robot(), policy.prepare, threading.Event()
    reached = threading.Event()

    def slow_if_large(observation, **arguments):
        if "large" in observation:
            reached.set()
            assert finish.wait(PATIENCE_S)
        return prepare(observation, **arguments)

    policy.prepare = slow_if_large
    with greeted(address) as large, actuo.load_policy(address) as small:
        large.send(wire.pack(frame | {"large": np.zeros(2 << 20, np.uint8)}))
        assert reached.wait(PATIENCE_S)
        assert small.infer(frame)["actions"].shape == (16, 2)
        finish.set()
        assert "actions" in wire.unpack(large.recv(PATIENCE_S))


def test_a_full_server_refuses_robots_but_answers_health_checks(beside_a_robot, wait_for_metric):
    address = beside_a_robot(max_connections=2)
    with greeted(address):
        with pytest.raises(ActuoError, match="The server is full"):
            actuo.load_policy(address)
        assert get(address, "/healthz")[0] == 200
    wait_for_metric(address, "actuo_connections", 1)
    assert get(address, "/not-a-websocket")[0] == 426
    wait_for_metric(address, "actuo_connections", 1)
    actuo.load_policy(address).close()


def test_sockets_that_never_finish_a_handshake_make_way(beside_a_robot, monkeypatch):
    monkeypatch.setattr(connections, "MAX_HANDSHAKES", 3)
    address = beside_a_robot()
    with ExitStack() as stack:
        silent = [stack.enter_context(plain_socket(address)) for _ in range(3)]
        actuo.load_policy(address).close()
        silent[0].settimeout(5)  # Well before the handshake's own time limit would close it.
        assert silent[0].recv(1) == b""


def test_an_endless_or_foreign_handshake_is_dropped_without_a_log(beside_a_robot, wait_for_metric, caplog):
    address = beside_a_robot()
    for opening in (b"GET / HTTP/1.1\r\n" + b"A: %b\r\n" % (b"a" * 1000) * 100, b"\x16\x03\x01 hello\r\n"):
        with plain_socket(address) as client, suppress(ConnectionError):
            client.sendall(opening)
            assert client.recv(1) == b""
    wait_for_metric(address, f"{DROPPED} handshake", 1)
    assert not caplog.records
