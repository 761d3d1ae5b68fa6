"""Through real sockets on loopback."""

import http.client
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
from servers import serving
from synthetic import ACTUO
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import actuo
from actuo import ActuoError, wire
from actuo.client import RemotePolicy
from actuo.evaluation.open_loop import evaluate_on_data


def health(address):
    connection = http.client.HTTPConnection(address.removeprefix("ws://"), timeout=10)
    connection.request("GET", "/healthz")
    response = connection.getresponse()
    return response.status, response.read()


def tagged(array):
    """An array as openpi's protocol spells it."""
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


@pytest.fixture
def policy(camera_run):
    return actuo.load_policy(camera_run[0])


@pytest.fixture
def frame(camera_run):
    return actuo.open_dataset(camera_run[1]).episodes[0].frame(0)


def test_the_command_serves_on_loopback_and_stops_cleanly(camera_run, policy, frame):
    with subprocess.Popen(
        [*ACTUO, "serve", camera_run[0], "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            address = re.search(r"ws://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            assert health(address) == (200, b"OK\n")
            with actuo.load_policy(address) as remote:
                assert remote.metadata == policy.metadata
                for arguments in ({"seed": 3}, {"noise": np.ones((16, 2))}):
                    served = remote.infer(frame | {"driver": object()}, **arguments)["actions"]
                    np.testing.assert_array_equal(served, policy.infer(frame, **arguments)["actions"])
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.stderr.read(), server.wait()) == ("", 0)


def test_the_bytes_on_the_wire_are_openpis(policy, frame):
    request = msgpack.packb({key: tagged(value) for key, value in frame.items()} | {"prompt": "go"})
    with serving(policy) as address, connect(address, proxy=None) as socket:
        assert msgpack.unpackb(socket.recv())["horizon"] == 16
        for timings in ({"infer_ms"}, {"infer_ms", "prev_total_ms"}):
            socket.send(request)
            reply = msgpack.unpackb(socket.recv())
            assert reply["server_timing"].keys() == timings
            assert reply["policy_timing"]["infer_ms"] > 0
            assert (reply["actions"][b"dtype"], reply["actions"][b"shape"]) == ("<f4", [16, 2])


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("text", "binary msgpack"),
        (b"\xc1", "not valid msgpack"),
        (b"\x91" * 5000, "not valid msgpack"),
        (msgpack.packb([1]), "must be a map"),
        (msgpack.packb({"state": tagged(np.zeros(3)) | {b"dtype": "|O"}}), "dtype '|O' are refused"),
        (msgpack.packb({"state": tagged(np.zeros(3)) | {b"shape": [10**9, 10**9]}}), "came with 24 bytes"),
        (msgpack.packb({"state": tagged(np.zeros(3))}), "has no 'top'"),
    ],
    ids=["text", "garbage", "nesting", "list", "objects", "byte count", "missing key"],
)
def test_a_bad_message_gets_text_and_a_close_and_the_server_stays_up(policy, frame, message, reason):
    with serving(policy) as address, connect(address, proxy=None) as socket:
        socket.recv()
        socket.send(message)
        assert reason in socket.recv()
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv()
        assert closed.value.rcvd.code == 1011
        with actuo.load_policy(address) as remote:
            assert remote.infer(frame)["actions"].shape == (16, 2)


def test_an_oversized_message_is_refused(policy, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 1000)
    with serving(policy) as address, connect(address, proxy=None) as socket:
        socket.recv()
        socket.send(bytes(1001))
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv()
        assert closed.value.rcvd.code == 1009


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


def test_the_client_goes_on_after_a_refusal_and_after_a_restart(policy, frame):
    with serving(policy) as address:
        remote = actuo.load_policy(address)
        with pytest.raises(ActuoError, match="nan for state_0"):
            remote.infer(frame | {"state": np.full(3, np.nan)})
        expected = remote.infer(frame, seed=0)["actions"]
    for message in ("was lost", "Cannot reach"):
        with pytest.raises(ActuoError, match=message):
            remote.infer(frame)
    with serving(policy, port=int(address.rpartition(":")[2])), remote:
        np.testing.assert_array_equal(remote.infer(frame, seed=0)["actions"], expected)


def test_slow_inference_blocks_no_ping_or_health_check_and_a_late_reply_is_never_crossed(policy, frame):
    began, release, infer = threading.Event(), threading.Event(), policy.infer

    def slow(observation, **arguments):
        began.set()
        release.wait(60)
        return infer(observation, **arguments)

    with (
        serving(policy) as address,
        RemotePolicy(address, timeout_s=2) as remote,
        ThreadPoolExecutor() as pool,
    ):
        policy.infer = slow
        late = pool.submit(remote.infer, frame, seed=1)
        assert began.wait(10)
        assert health(address)[0] == 200
        with connect(address, proxy=None) as other:
            assert other.ping().wait(10)
        assert "no reply within 2 s" in str(late.exception())
        release.set()
        np.testing.assert_array_equal(remote.infer(frame, seed=2)["actions"], infer(frame, seed=2)["actions"])


def test_a_fault_in_the_policy_leaks_no_detail(policy, frame):
    with serving(policy) as address, actuo.load_policy(address) as remote:
        policy.infer = None
        with pytest.raises(ActuoError, match=r"^The policy failed; the server's log has the cause\.$"):
            remote.infer(frame)


def test_keys_and_web_pages(policy, camera_run, refused, monkeypatch):
    monkeypatch.delenv("ACTUO_API_KEY", raising=False)
    assert "needs a key" in refused("serve", camera_run[0], "--host", "0.0.0.0")
    with serving(policy, api_key="secret") as address:
        monkeypatch.setenv("ACTUO_API_KEY", "guess")
        with pytest.raises(ActuoError, match="refused the connection: Set ACTUO_API_KEY"):
            actuo.load_policy(address)
        monkeypatch.setenv("ACTUO_API_KEY", "secret")
        with actuo.load_policy(address) as remote:
            assert remote.metadata == policy.metadata
        with (
            pytest.raises(InvalidStatus, match="403"),
            connect(address, origin="http://localhost", proxy=None),
        ):
            pass
        assert "Try another --port" in refused("serve", camera_run[0], "--port", address.rpartition(":")[2])


def test_a_served_policy_evaluates_like_the_local_one(policy, camera_run):
    dataset = actuo.open_dataset(camera_run[1])
    with serving(policy) as address, actuo.load_policy(address) as remote:
        served = evaluate_on_data(remote, dataset).summary
    assert served["error"] == pytest.approx(evaluate_on_data(policy, dataset).summary["error"], rel=1e-4)
