import threading

import pytest
from servers import PATIENCE_S, wait_until

import actuo
from actuo.bench.serving_parts import read_metrics
from actuo.remote import wire


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv(wire.API_KEY_VARIABLE, raising=False)


@pytest.fixture
def policy(camera_run):
    return actuo.load_policy(camera_run[0])


@pytest.fixture
def frame(camera_run):
    return actuo.open_dataset(camera_run[1]).episodes[0].frame(0)


@pytest.fixture
def wait_for_metric():
    return lambda address, name, value: wait_until(lambda: read_metrics(address)[name] == value)


class Gate:
    """Holds a policy's inference until it is opened, and notes the size of each batch."""

    def __init__(self, policy):
        self.batches, self._infer = [], policy.infer_prepared
        self._reached, self._opened = threading.Event(), threading.Event()
        policy.infer_prepared = self._pass

    def _pass(self, requests):
        self.batches.append(len(requests))
        self._reached.set()
        assert self._opened.wait(PATIENCE_S)
        return self._infer(requests)

    def wait_until_reached(self):
        assert self._reached.wait(PATIENCE_S)

    def open(self):
        self._opened.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()


@pytest.fixture
def gated():
    """Use `with gated(policy) as gate` once the server is warm."""
    return Gate
