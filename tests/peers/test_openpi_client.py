import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from servers import self_signed, serving

import actuo

ENVIRONMENT = Path(__file__).parents[2] / ".venv-openpi"

ROBOT = """
import json, sys
import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

client = WebsocketClientPolicy(sys.argv[1], api_key="secret")
broker = ActionChunkBroker(client, client.get_server_metadata()["execute"])
observation = dict(np.load(sys.argv[2])) | {"prompt": "go", "actuo/seed": 7}
steps = [broker.infer(observation) for _ in range(6)]
actions, subtasks = [step["actions"].tolist() for step in steps], [step["subtask"] for step in steps]
try:
    client.infer({})
except RuntimeError as error:
    print(json.dumps({"actions": actions, "subtasks": subtasks, "error": str(error)}))
"""


@pytest.mark.parametrize("tls", [False, True])
def test_the_stock_client_and_its_chunk_broker_get_the_policys_actions(
    camera_run, tmp_path, monkeypatch, tls
):
    if not (ENVIRONMENT / "ready").exists():
        pytest.skip("openpi-client's environment is absent; `make peers` builds it")
    policy, frame = actuo.load_policy(camera_run[0]), actuo.open_dataset(camera_run[1]).episodes[0].frame(0)
    np.savez(tmp_path / "frame.npz", **frame)
    infer = policy.infer_prepared  # The broker slices every array of a reply, and must leave text whole.
    policy.infer_prepared = lambda requests: [
        reply | {"subtask": "pick the tea"} for reply in infer(requests)
    ]
    options = self_signed(tmp_path) if tls else {}
    if tls:
        monkeypatch.setenv("SSL_CERT_FILE", str(options["tls_cert"]))
    with serving(policy, api_key="secret", **options) as address:
        command = [ENVIRONMENT / "bin" / "python", "-c", ROBOT, address, tmp_path / "frame.npz"]
        result = json.loads(subprocess.check_output(command, timeout=60))
    rows = np.arange(6) % policy.metadata["execute"]
    np.testing.assert_array_equal(result["actions"], policy.infer(frame, seed=7)["actions"][rows])
    assert result["subtasks"] == ["pick the tea"] * 6
    assert "The observation has no 'top'" in result["error"]
