"""The serving cases of `actuo bench`, shortened. These check what is reported, never how fast it is."""

import numpy as np
import pytest
from servers import serving

import actuo
from actuo.bench import serving as cases
from actuo.bench import serving_soak
from actuo.bench.setup import Setup


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """With the server in this process, which spares starting one. `tamper` may change its policy."""

    def figures_of(case, policy=None, tamper=lambda policy: None):
        def served(source):
            loaded = actuo.load_policy(source)
            tamper(loaded)
            return serving(loaded)

        for module in (cases, serving_soak):
            monkeypatch.setattr(module, "served", served)
        return {figure.measure: figure for figure in case(Setup(tmp_path, (), None, 2, policy))}

    return figures_of


def test_a_sample_of_the_soak_has_no_wrong_reply(measure, monkeypatch):
    monkeypatch.setattr(serving_soak, "_REQUESTS", 1000)
    monkeypatch.setattr(serving_soak, "_ROUNDS", 2)
    figures = measure(serving_soak.soak)
    assert figures["wrong or missing replies"].actuo == figures["malformed requests not refused"].actuo == 0
    assert int(figures["malformed requests not refused"].note.removeprefix("of ")) > 30


def test_the_soak_sees_crossed_replies(measure, monkeypatch):
    def cross(policy):
        infer = policy.infer_prepared
        policy.infer_prepared = lambda requests: infer(requests)[::-1]

    monkeypatch.setattr(serving_soak, "_REQUESTS", 100)
    monkeypatch.setattr(serving_soak, "_ROUNDS", 1)
    assert not measure(serving_soak.soak, tamper=cross)["wrong or missing replies"].met


def test_overhead_and_fleet_give_their_figures(measure, monkeypatch, camera_run):
    for name, value in {"_CALLS": 3, "_WARM_UP_S": 0, "_STEADY_S": 0.2}.items():
        monkeypatch.setattr(cases, name, value)
    figures = measure(cases.overhead)
    assert figures["median, ms"].subject.startswith("flow")
    assert 0 < figures["median, ms"].actuo <= figures["p99, ms"].actuo
    figures = measure(cases.fleet, str(camera_run[0]))
    one, many = (figures[f"{who}, replies/s"].actuo for who in ("1 client", "32 clients"))
    np.testing.assert_allclose(figures["gain in throughput"].actuo, many / one)
    assert figures["32 clients, median, ms"].actuo <= figures["32 clients, p99, ms"].actuo
