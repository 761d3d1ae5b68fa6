"""Opening by Hugging Face id, with the real client against a stand-in server on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from dataset_writers import demos, lerobot_v3

COMMIT = "c0ffee" + "0" * 34
# In its own process, because the client reads its settings when it is imported.
CLIENT = """
from dataset_writers import assert_holds, demos
from actuo.data.formats import open_dataset
from actuo.errors import ActuoError

dataset = open_dataset("lab/tea")
assert_holds(dataset, demos())
print(dataset.name, dataset.format)
try:
    open_dataset("lab/absent")
except ActuoError as error:
    print(error)
"""


@pytest.fixture
def endpoint(tmp_path):
    root = lerobot_v3(tmp_path / "served", demos())
    files = {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}
    tree = [
        {"type": "file", "path": n, "size": len(b), "oid": hashlib.sha1(b).hexdigest()}
        for n, b in files.items()
    ]
    info = {"id": "lab/tea", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    pages = {f"/datasets/lab/tea/resolve/{COMMIT}/{name}": body for name, body in files.items()}
    for page, value in (("", info), ("/revision/main", info), (f"/tree/{COMMIT}", tree)):
        pages[f"/api/datasets/lab/tea{page}"] = json.dumps(value).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = pages.get(unquote(urlsplit(self.path).path), b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_dataset_id_is_downloaded_and_opened(endpoint, tmp_path):
    settings = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
    settings |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    settings |= {"no_proxy": "127.0.0.1", "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", CLIENT]
    done = subprocess.run(command, env=settings, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("tea lerobot-v3.0\nlab/absent is not a path here")
    assert next((tmp_path / "home").rglob("info.json")).is_symlink()
