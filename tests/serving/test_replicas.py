"""Two `actuo serve` processes behind nginx, configured as the manual says."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from servers import PATIENCE_S, announced, free_port, get, wait_until
from synthetic import ACTUO

import actuo
from actuo import ActuoError
from actuo.bench.serving_parts import read_metrics

MANUAL = Path(__file__).parents[2] / "docs" / "serving.md"
NGINX = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


@contextmanager
def process(*command):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        try:
            yield running
        finally:
            running.terminate()


@contextmanager
def balancer(folder, replicas):
    """The manual's configuration, on free ports and with its working files in `folder`."""
    port, text = free_port(), re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    for documented, here in {
        "127.0.0.1:8001": replicas[0].removeprefix("ws://"),
        "127.0.0.1:8002": replicas[1].removeprefix("ws://"),
        "listen 8000": f"listen 127.0.0.1:{port}",
        "http {": "http { access_log off; " + "".join(f"{kind}_temp_path {folder};" for kind in kinds),
    }.items():
        assert text.count(documented) == 1
        text = text.replace(documented, here)
    (folder / "nginx.conf").write_text(text)
    directives, address = f"daemon off; pid {folder}/nginx.pid;", f"ws://127.0.0.1:{port}"
    with process(NGINX, "-c", folder / "nginx.conf", "-e", "stderr", "-g", directives) as nginx:

        def answers():
            assert nginx.poll() is None, nginx.stderr.read()
            with suppress(ConnectionError):
                return get(address, "/readyz")[0] == 200

        wait_until(answers)
        yield address


@pytest.mark.skipif(not NGINX, reason="nginx is absent")
def test_an_episode_goes_on_when_its_replica_is_killed(camera_run, policy, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTUO_API_KEY", "secret")
    episode = actuo.open_dataset(camera_run[1]).episodes[0]
    with ExitStack() as stack:
        started = [stack.enter_context(process(*ACTUO, "serve", camera_run[0], "--port", "0")) for _ in "ab"]
        replicas = {announced(server): server for server in started}
        address = stack.enter_context(balancer(tmp_path, list(replicas)))
        robots = [stack.enter_context(actuo.load_policy(address)) for _ in range(4)]
        assert [read_metrics(replica)["actuo_connections"] for replica in replicas] == [2, 2]
        for step in range(len(episode)):
            if step == len(episode) // 2:
                replicas.popitem()[1].kill()
            for number, robot in enumerate(robots):
                frame, seed = episode.frame(step), 100 * step + number
                expected = policy.infer(frame, seed=seed)["actions"]
                np.testing.assert_allclose(robot.infer(frame, seed=seed)["actions"], expected, atol=1e-5)
        [(survivor, server)] = replicas.items()
        wait_until(lambda: read_metrics(survivor)["actuo_requests_total ok"] == 3 * len(episode))

        assert get(address, "/", Origin="http://localhost")[0] == 403
        monkeypatch.setenv("ACTUO_API_KEY", "guess")
        with pytest.raises(ActuoError, match="Set ACTUO_API_KEY"):
            actuo.load_policy(address)
        server.send_signal(signal.SIGTERM)
        assert (server.wait(PATIENCE_S), server.stderr.read()) == (0, "")
