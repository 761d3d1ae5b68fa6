"""`infer_batch` through a server: a client's own batches, which run whole and apart."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

import numpy as np
import pytest
from servers import PATIENCE_S, greeted, refusal, serving
from websockets.sync.server import serve

from actuo import ActuoError
from actuo.bench.serving_parts import read_metrics
from actuo.remote import client, wire
from actuo.remote.client import RemotePolicy


@pytest.fixture
def frames(frame):
    return [frame | {"state": frame["state"] + number / 10} for number in range(9)]


def actions_of(replies):
    return np.stack([reply["actions"] for reply in replies])


def test_they_are_cut_to_the_servers_size_and_give_exactly_what_they_give_here(policy, frames, gated):
    cuts = (slice(0, 4), slice(4, 8), slice(8, 9))
    expected = [reply for cut in cuts for reply in policy.infer_batch(frames[cut], range(9)[cut])]
    with serving(policy, max_batch=4) as address, RemotePolicy(address) as remote, gated(policy) as gate:
        gate.open()
        replies = remote.infer_batch(frames, range(9))
        assert remote.infer_batch([], []) == []
        assert read_metrics(address)["actuo_batch_size_sum"] >= 8
    assert gate.batches == [4, 4, 1]
    np.testing.assert_array_equal(actions_of(replies), actions_of(expected))
    assert replies[0].keys() == replies[-1].keys()


def test_large_pictures_make_smaller_batches(policy, frames, gated, monkeypatch):
    camera = policy.metadata["embodiment"]["cameras"][0]
    pictures = np.random.default_rng(0).integers(256, size=(9, 200, 200, 3), dtype=np.uint8)
    frames = [frame | {camera["key"]: picture} for frame, picture in zip(frames, pictures, strict=True)]
    expected = policy.infer_batch(frames, range(9))
    policy.metadata["shrink_to"] = None
    monkeypatch.setattr(client, "_BATCH_BYTES", 3.5 * pictures[0].nbytes)
    with serving(policy) as address, RemotePolicy(address) as remote, gated(policy) as gate:
        gate.open()
        np.testing.assert_allclose(
            actions_of(remote.infer_batch(frames, range(9))), actions_of(expected), atol=1e-5
        )
    assert gate.batches == [3, 3, 3]


def test_they_hold_up_no_robot_and_share_no_batch(policy, frames, wait_for_metric):
    infer, sizes, reached, opened = policy.infer_prepared, [], Event(), Event()

    def held(requests):
        sizes.append(len(requests))
        if len(requests) > 1:
            reached.set()
            assert opened.wait(PATIENCE_S)
        return infer(requests)

    def evaluate(count):
        with RemotePolicy(address) as remote:
            return len(remote.infer_batch(frames[:count], range(count)))

    with serving(policy) as address, ThreadPoolExecutor(3) as threads, RemotePolicy(address) as robot:
        policy.infer_prepared = held
        evaluations = [threads.submit(evaluate, 2)]
        assert reached.wait(PATIENCE_S)
        for waiting, count in enumerate((3, 4), start=1):
            evaluations.append(threads.submit(evaluate, count))
            wait_for_metric(address, "actuo_queued_requests", waiting)
        assert "actions" in robot.infer(frames[0])
        opened.set()
        assert [evaluation.result() for evaluation in evaluations] == [2, 3, 4]
    assert sizes == [2, 1, 3, 4]


def test_one_bad_observation_is_named_and_the_next_call_works(policy, frames):
    with serving(policy) as address, RemotePolicy(address) as remote:
        with pytest.raises(ActuoError, match="nan for state_0"):
            remote.infer_batch([frames[0], frames[1] | {"state": np.full(3, np.nan)}], [0, 1])
        assert len(remote.infer_batch(frames, range(9))) == 9


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({wire.BATCH_KEY: []}, "1 to 2 requests"),
        ({wire.BATCH_KEY: [b"\x80"] * 3}, "1 to 2 requests"),
        ({wire.BATCH_KEY: "all"}, "1 to 2 requests"),
        ({wire.BATCH_KEY: [{}]}, "packed by itself"),
        ({wire.BATCH_KEY: [b"\x80"], wire.SEED_KEY: 0}, "the only key"),
        ({wire.BATCH_KEY: [b"\xc1"]}, "not valid msgpack"),
    ],
)
def test_a_malformed_one_is_refused(policy, message, cause):
    with serving(policy, max_batch=2) as address, greeted(address) as connection:
        connection.send(wire.pack(message))
        assert cause in refusal(connection)[0]


def test_a_server_that_offers_none_is_asked_one_at_a_time():
    def echo(connection):
        connection.send(wire.pack({}))
        for message in connection:
            connection.send(wire.pack({"actions": wire.unpack(message)["state"]}))

    with serve(echo, "127.0.0.1", 0) as server:
        Thread(target=server.serve_forever).start()
        with RemotePolicy(f"ws://127.0.0.1:{server.socket.getsockname()[1]}") as remote:
            assert remote.infer_batch([{"state": 1}, {"state": 2}], [0, 0]) == [
                {"actions": 1},
                {"actions": 2},
            ]
