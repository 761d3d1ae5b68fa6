"""Through real sockets on loopback."""

import signal
import subprocess
import sys

import msgpack
import numpy as np
import pytest
from servers import announced, free_port, get, greeted, refusal, serving
from synthetic import ACTUO
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import actuo
from actuo import ActuoError
from actuo.bench.serving_parts import read_metrics
from actuo.evaluation.open_loop import evaluate_on_data
from actuo.remote import wire


def tagged(array):
    """An array as openpi's protocol spells it."""
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def test_the_command_serves_on_loopback_and_stops_cleanly(camera_run, policy, frame):
    with subprocess.Popen(
        [*ACTUO, "serve", camera_run[0], "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            address = announced(server)
            assert address.startswith("ws://127.0.0.1:")
            assert get(address, "/healthz") == (200, "OK\n")
            with actuo.load_policy(address) as remote:
                assert remote.metadata == policy.metadata
                for arguments in ({"seed": 3}, {"noise": np.ones((16, 2))}):
                    served = remote.infer(frame | {"driver": object()}, **arguments)["actions"]
                    np.testing.assert_array_equal(served, policy.infer(frame, **arguments)["actions"])
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.stderr.read(), server.wait()) == ("", 0)


def test_the_command_imports_torch_only_when_it_loads():
    """OpenMP reads the server's setting for it at that moment."""
    code = "import sys, actuo.cli.serve, actuo.serving.server; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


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
        (msgpack.packb({"x" * 100_000: 1}), "has no 'top'"),
    ],
    ids=["text", "garbage", "nesting", "list", "objects", "byte count", "missing key", "long key"],
)
def test_a_bad_message_gets_text_and_a_close_and_the_server_stays_up(policy, frame, message, reason):
    with serving(policy) as address, greeted(address) as socket:
        socket.send(message)
        text, code = refusal(socket)
        assert (reason in text, len(text) <= 4000, code) == (True, True, 1011)
        with actuo.load_policy(address) as remote:
            assert remote.infer(frame)["actions"].shape == (16, 2)


@pytest.mark.parametrize("side", [224, 1024, 3000])
def test_a_picture_of_any_size_arrives_whole(policy, frame, side):
    frame |= {"top": np.random.default_rng(0).integers(256, size=(side, side + 1, 3), dtype=np.uint8)}
    policy.metadata["shrink_to"] = None
    expected, prepare, seen = policy.infer(frame, seed=0)["actions"], policy.prepare, []
    with serving(policy) as address, actuo.load_policy(address) as remote:
        policy.prepare = lambda given, **more: seen.append(given["top"]) or prepare(given, **more)
        np.testing.assert_array_equal(remote.infer(frame, seed=0)["actions"], expected)
    assert np.array_equal(*seen, frame["top"])


def test_an_oversized_message_is_refused(policy, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 1000)
    with serving(policy) as address, greeted(address) as socket:
        socket.send(bytes(1001))
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv()
        assert closed.value.rcvd.code == 1009


def test_the_client_goes_on_after_a_refusal_and_after_a_restart(policy, frame):
    with serving(policy) as address:
        remote = actuo.load_policy(address)
        with pytest.raises(ActuoError, match="nan for state_0"):
            remote.infer(frame | {"state": np.full(3, np.nan)})
        expected = remote.infer(frame, seed=0)["actions"]
    with pytest.raises(ActuoError, match="Cannot reach"):
        remote.infer(frame)
    with serving(policy, port=int(address.rpartition(":")[2])), remote:
        np.testing.assert_array_equal(remote.infer(frame, seed=0)["actions"], expected)


@pytest.mark.parametrize("step", ["prepare", "infer_prepared"])
def test_a_fault_in_the_policy_leaks_no_detail(policy, frame, step, caplog):
    with serving(policy) as address, actuo.load_policy(address) as remote:
        setattr(policy, step, None)
        with pytest.raises(ActuoError, match=r"^The policy failed; the server's log has the cause\.$"):
            remote.infer(frame)
    assert "TypeError" in caplog.text


def test_a_reply_that_cannot_be_sent_is_refused(policy, frame):
    with serving(policy) as address, actuo.load_policy(address) as remote:
        policy.infer_prepared = lambda requests: [{"actions": object()}]
        with pytest.raises(ActuoError, match="Cannot send this message"):
            remote.infer(frame)


def test_the_port_stays_shut_until_the_policy_is_warm(policy):
    port, warmed = free_port(), []

    def warm_up(max_batch):
        with pytest.raises(ConnectionRefusedError):
            get(f"ws://127.0.0.1:{port}", "/readyz")
        warmed.append(max_batch)

    policy.warm_up = warm_up
    with serving(policy, port, max_batch=5) as address:
        assert (warmed, get(address, "/readyz")) == ([5], (200, "OK\n"))


def test_metrics_count_outcomes_and_time_each_stage(policy, frame):
    with serving(policy) as address, actuo.load_policy(address) as remote:
        for _ in range(3):
            remote.infer(frame)
        with pytest.raises(ActuoError):
            remote.infer({})
        metrics = read_metrics(address)
    assert (metrics["actuo_requests_total ok"], metrics["actuo_requests_total invalid"]) == (3, 1)
    stages = ("decode", "prepare", "queue", "infer", "reply")
    assert {metrics[f"actuo_stage_seconds_count {stage}"] for stage in stages} == {3}
    seconds = sum(metrics[f"actuo_stage_seconds_sum {stage}"] for stage in stages)
    assert seconds == pytest.approx(metrics["actuo_stage_seconds_sum total"])


def test_a_served_policy_evaluates_like_the_local_one(policy, camera_run):
    dataset = actuo.open_dataset(camera_run[1])
    with serving(policy) as address, actuo.load_policy(address) as remote:
        served = evaluate_on_data(remote, dataset).summary
    assert served["error"] == pytest.approx(evaluate_on_data(policy, dataset).summary["error"], rel=1e-4)
