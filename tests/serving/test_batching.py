"""Batches, the queue and the drain. A gate holds inference, so that nothing depends on timing."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from servers import PATIENCE_S, close_code, get, greeted, refusal, serving, wait_until
from websockets.exceptions import InvalidStatus

from actuo import ActuoError
from actuo.bench.serving_parts import read_metrics
from actuo.remote import wire
from actuo.remote.client import RemotePolicy
from actuo.serving import batcher


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def ask(stack, frame):
    """Sends the request of that number on a new connection."""

    def send(address, number, **changes):
        connection = stack.enter_context(greeted(address))
        connection.send(wire.pack(observation(frame, number) | {wire.SEED_KEY: number} | changes))
        return connection

    return send


@pytest.fixture
def check(policy, frame):
    """Holds the connection's next reply against the same request, alone and in this process."""

    def check_reply(connection, number):
        actions = wire.unpack(connection.recv(PATIENCE_S))["actions"]
        alone = type(policy).infer_prepared(policy, [policy.prepare(observation(frame, number), seed=number)])
        np.testing.assert_allclose(actions, alone[0]["actions"], atol=1e-5)

    return check_reply


def observation(frame, number):
    """Every third one continues a running chunk, so that batches mix both kinds."""
    running = {"committed": np.full((2, 2), 0.5), "planned": np.full((4, 2), 0.6)} if number % 3 == 2 else {}
    return frame | {"state": frame["state"] + number / 10} | running


def test_requests_that_queue_run_together_and_each_gets_its_own_reply(
    policy, gated, ask, check, wait_for_metric
):
    with serving(policy, max_batch=4) as address, gated(policy) as gate:
        clients = [ask(address, 0)]
        gate.wait_until_reached()
        clients += [ask(address, number) for number in range(1, 7)]
        wait_for_metric(address, "actuo_queued_requests", 6)
        # It is prepared after the six, and refused while inference is still held.
        assert "nan for state_0" in refusal(ask(address, 7, state=np.full(3, np.nan)))[0]
        gate.open()
        for number, client in enumerate(clients):
            check(client, number)
    assert gate.batches == [1, 4, 2]


def test_a_request_that_breaks_its_batch_fails_alone(policy, gated, ask, check, wait_for_metric):
    infer = policy.infer_prepared

    def fragile(requests):
        if any(request.state.max() > 100 for request in requests):
            raise RuntimeError("secret")
        return infer(requests)

    policy.infer_prepared = fragile
    with serving(policy) as address, gated(policy) as gate:
        clients = {0: ask(address, 0)}
        gate.wait_until_reached()
        clients |= {number: ask(address, number) for number in (1, 2, 5000, 3)}
        wait_for_metric(address, "actuo_queued_requests", 4)
        refusal(ask(address, 4, state=None))
        gate.open()
        assert refusal(clients.pop(5000)) == ("The policy failed; the server's log has the cause.", 1011)
        for number, client in clients.items():
            check(client, number)
    assert gate.batches[:2] == [1, 4]


def test_a_request_that_writes_text_holds_up_no_chunk(policy, ask, check):
    prepare, infer, reached, finish = policy.prepare, policy.infer_prepared, Event(), Event()

    def slow_if_planning(requests):
        if any(request.planning for request in requests):
            reached.set()
            assert finish.wait(PATIENCE_S)
        return infer([replace(request, planning=None) for request in requests])

    with serving(policy) as address:
        policy.infer_prepared = slow_if_planning
        policy.prepare = lambda seen, **more: replace(prepare(seen, **more), planning=seen.get("plan"))
        planner = ask(address, 0, plan=True)
        assert reached.wait(PATIENCE_S)
        check(ask(address, 1), 1)
        finish.set()
        check(planner, 0)


@pytest.mark.parametrize("everything_fails", [False, True])
def test_a_failing_policy_leaves_service_until_it_recovers(policy, ask, check, monkeypatch, everything_fails):
    monkeypatch.setattr(batcher, "_RECHECK_S", 0.05)
    infer = policy.infer_prepared

    def failing(requests):
        if everything_fails or requests[0].state.max() > 100:
            raise RuntimeError("device lost")
        return infer(requests)

    with serving(policy) as address:
        policy.infer_prepared = failing
        for _ in range(3):
            assert "The policy failed" in refusal(ask(address, 5000))[0]
        if everything_fails:
            wait_until(lambda: get(address, "/healthz")[0] == 503)
            assert [get(address, path)[0] for path in ("/readyz", "/", "/metrics")] == [503, 503, 200]
            policy.infer_prepared = infer
            wait_until(lambda: get(address, "/readyz")[0] == 200)
        check(ask(address, 0), 0)
        assert get(address, "/healthz")[0] == 200


def test_overload_is_refused_at_once_and_a_client_that_leaves_frees_its_place(
    policy, gated, ask, check, wait_for_metric
):
    with serving(policy, max_queue=2) as address, gated(policy) as gate:
        running = ask(address, 0)
        gate.wait_until_reached()
        staying, leaving = ask(address, 1), ask(address, 2)
        wait_for_metric(address, "actuo_queued_requests", 2)
        assert refusal(ask(address, 3)) == ("The server is overloaded. Try again, or add a replica.", 1013)
        leaving.close()
        wait_for_metric(address, "actuo_requests_total abandoned", 1)
        late = ask(address, 4)
        wait_for_metric(address, "actuo_queued_requests", 2)
        gate.open()
        for number, client in ((0, running), (1, staying), (4, late)):
            check(client, number)
        assert read_metrics(address)["actuo_batch_size_sum"] == 3


def test_requests_sent_without_waiting_are_answered_in_order(policy, frame, check):
    with serving(policy) as address, greeted(address) as client:
        for number in range(8):  # Every other one is large, and so is prepared on another thread.
            padding = {"unused": np.zeros(number % 2 * (1 << 20), np.uint8), wire.SEED_KEY: number}
            message = wire.pack(observation(frame, number) | padding)
            client.send([message[:9], message[9:]] if number % 3 else message)  # Some are in fragments.
        for number in range(8):
            check(client, number)


def test_slow_inference_blocks_no_ping_or_health_check_and_a_late_reply_is_never_crossed(
    policy, frame, gated, ask
):
    expected = policy.infer(frame, seed=2)["actions"]
    with serving(policy) as address, RemotePolicy(address) as remote, gated(policy) as gate:
        waiting = ask(address, 0)
        gate.wait_until_reached()
        assert get(address, "/healthz")[0] == get(address, "/readyz")[0] == 200
        with greeted(address) as other:
            assert waiting.ping().wait(PATIENCE_S)
            assert other.ping().wait(PATIENCE_S)
        remote._timeout_s = 0.1
        with pytest.raises(ActuoError, match=r"no reply within 0\.1 s"):
            remote.infer(frame, seed=1)
        remote._timeout_s = PATIENCE_S
        gate.open()
        np.testing.assert_allclose(remote.infer(frame, seed=2)["actions"], expected, atol=1e-5)


def test_a_drain_answers_what_it_has_and_lets_nobody_in(
    policy, frame, gated, ask, check, stack, wait_for_metric
):
    server = stack.enter_context(ExitStack())
    address = server.enter_context(serving(policy, drain_s=PATIENCE_S))
    with ThreadPoolExecutor() as pool, gated(policy) as gate:
        idle, clients = stack.enter_context(greeted(address)), [ask(address, 0)]
        gate.wait_until_reached()
        clients.append(ask(address, 1))
        wait_for_metric(address, "actuo_queued_requests", 1)
        held, second = (
            read_metrics(address)["actuo_buffered_bytes"],
            observation(frame, 3) | {wire.SEED_KEY: 3},
        )
        clients[0].send(wire.pack(second))
        wait_until(lambda: read_metrics(address)["actuo_buffered_bytes"] > held)
        stopped = pool.submit(server.close)
        wait_until(lambda: get(address, "/readyz")[0] == 503)
        assert get(address, "/healthz")[0] == 200
        with pytest.raises(InvalidStatus, match="503"):
            ask(address, 2)
        gate.open()
        for number, client in enumerate(clients):
            check(client, number)
        check(clients[0], 3)
        assert [close_code(client) for client in (*clients, idle)] == [1001] * 3
        stopped.result(PATIENCE_S)


def test_a_drain_does_not_wait_for_ever_on_half_a_message(policy, stack, caplog):
    with serving(policy, drain_s=0.1) as address:
        stalled = stack.enter_context(greeted(address))
        stalled.socket.sendall(b"\x82\xfe\xff\xff" + bytes(1000))
        wait_until(lambda: read_metrics(address)["actuo_buffered_bytes"])
    assert close_code(stalled) is None
    assert "Stopping with 1 requests unanswered" in caplog.text
