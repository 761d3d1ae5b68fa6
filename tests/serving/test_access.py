"""Keys, web pages, TLS and the command's mistakes."""

import numpy as np
import pytest
from servers import get, greeted, self_signed, serving
from websockets.exceptions import InvalidStatus

import actuo
from actuo import ActuoError
from actuo.serving.access import Access
from actuo.serving.settings import Settings


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls"))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "robots.example"])
@pytest.mark.parametrize("key", [None, "", " \n"])
def test_any_address_but_loopback_needs_a_key(host, key):
    with pytest.raises(ActuoError, match="needs a key"):
        Access(Settings(host=host), key)


def test_the_key_guards_the_policy_and_the_metrics_but_not_health(policy, monkeypatch):
    with serving(policy, api_key="secret\n") as address:
        for guess in ("", "secre", "secret2"):
            monkeypatch.setenv("ACTUO_API_KEY", guess)
            with pytest.raises(ActuoError, match="refused the connection: Set ACTUO_API_KEY"):
                actuo.load_policy(address)
        for key in ("secret", "secret\r\n"):
            monkeypatch.setenv("ACTUO_API_KEY", key)
            with actuo.load_policy(address) as remote:
                assert remote.metadata == policy.metadata
        assert [get(address, path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200, 200, 401]
        assert get(address, "/metrics", Authorization="Api-Key sécret")[0] == 401
        metrics = get(address, "/metrics", Authorization="Api-Key secret")[1]
        assert 'actuo_refused_connections_total{reason="key"} 5.0' in metrics


@pytest.mark.parametrize("allowed", [(), ("http://Localhost:3000/",)])
def test_only_the_web_pages_that_were_named_may_connect(policy, allowed):
    admitted = []
    with serving(policy, allow_origin=allowed) as address:
        for origin in ("http://localhost:3000", "http://localhost", "null"):
            try:
                with greeted(address, origin=origin):
                    admitted.append(origin)
            except InvalidStatus as error:
                admitted.append(error.response.status_code)
    assert admitted == ["http://localhost:3000" if allowed else 403, 403, 403]


def test_tls_serves_those_who_trust_the_certificate(policy, frame, certificate, monkeypatch):
    frame |= {"top": np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)}
    policy.metadata["shrink_to"] = None
    with serving(policy, **certificate) as address:
        with pytest.raises(ActuoError, match="certificate verify failed"):
            actuo.load_policy(address)
        with pytest.raises(ActuoError, match="Cannot reach"):
            actuo.load_policy(address.replace("wss:", "ws:"))
        monkeypatch.setenv("ACTUO_CA_FILE", str(certificate["tls_cert"]))
        with actuo.load_policy(address) as remote:
            served = remote.infer(frame, seed=0)["actions"]
            with pytest.raises(ActuoError, match="has no 'top'"):
                remote.infer({})
    np.testing.assert_array_equal(served, policy.infer(frame, seed=0)["actions"])


def test_mistakes_are_named(policy, camera_run, certificate, refused, monkeypatch):
    with serving(policy) as address:
        for options, message in (
            (["--port", address.rpartition(":")[2]], "Try another --port"),
            (["--host", "0.0.0.0"], "needs a key"),
            (["--port", 70000], "--port must be from 0 to 65535"),
            (["--max-batch", 0], "--max-batch must be from 1"),
            (["--drain-s", "nan"], "--drain-s must be from 0"),
            (["--tls-key", certificate["tls_key"]], "give --tls-cert too"),
            (["--tls-cert", certificate["tls_cert"]], "Cannot set up TLS"),
            (["--tls-cert", "absent.pem"], "Cannot set up TLS from absent.pem"),
        ):
            assert message in refused("serve", camera_run[0], *options)
    monkeypatch.setenv("ACTUO_API_KEY", "clé")
    assert "printable ASCII" in refused("serve", camera_run[0], "--port", 0)
