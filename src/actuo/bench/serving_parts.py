"""What the cases on inference and serving share: a policy with random weights, and a server for it."""

import http.client
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import torch
from prometheus_client.parser import text_string_to_metric_families
from websockets.asyncio.client import ClientConnection, connect

from actuo import wire
from actuo.checkpoint import save_checkpoint
from actuo.data.dataset import Dataset, Episode
from actuo.data.describe import describe
from actuo.data.frames import ArrayFrames
from actuo.data.table import Table
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.interface import Policy, blank_observation
from actuo.recipes import Choices, make_plan
from actuo.training.initial import initial_model
from actuo.training.plan import fit_manifest
from actuo.training.sources import Source


def untrained(folder: Path, family: str, embodiment: Embodiment, image_size: int | None = None) -> Path:
    """Saves the family's default preset with random weights, which do not change the time of a chunk."""
    length, generator = 32, np.random.default_rng(0)
    parts = (*embodiment.state, *embodiment.action)
    columns = {part.key: generator.random((length, part.columns.stop)) for part in parts}
    frames = np.zeros((length, 96, 96, 3), np.uint8)
    cameras = {camera.key: ArrayFrames(frames, 0, camera.key) for camera in embodiment.cameras}
    episodes = [Episode(0, length, lambda: columns, dict(cameras))]
    embodiment = describe(Dataset(folder, "made-up", episodes), embodiment)
    sources = [Source(folder, embodiment, Table(episodes, embodiment), None, 1.0)]
    plan = make_plan(family, sources, Choices(image_size=image_size))
    manifest = fit_manifest(plan, sources)
    model = initial_model(plan, manifest, None)
    for weights in model.parameters():  # Layers that start at zero would hide the observation from the reply.
        weights.data += 0.01 * torch.randn_like(weights)
    save_checkpoint(folder, manifest, model, step=0)
    return folder


def example_observation(policy: Policy) -> dict[str, Any]:
    embodiment = next(iter(policy.embodiments.values()))
    return blank_observation(embodiment, policy.metadata["history"], policy.metadata["image_size"])


@contextmanager
def served(source: str | Path) -> Iterator[str]:
    """The address of an `actuo serve` of its own, which shares no interpreter lock with the client."""
    with serving_process("actuo", "serve", str(source), "--port", "0") as address:
        yield address


@contextmanager
def serving_process(module: str, *arguments: str) -> Iterator[str]:
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as server:
        line, log = "", server.stderr or ()
        relay = threading.Thread(target=sys.stderr.writelines, args=(log,))  # A full pipe would stall it.
        try:
            for line in log:
                if address := re.match(r"Serving at (ws://\S+)", line):
                    relay.start()
                    yield address[1]
                    return
            raise ActuoError(f"The server did not start: {line.strip()}")
        finally:
            server.terminate()
            if relay.is_alive():
                relay.join()


async def greeted(address: str) -> ClientConnection:
    """A bare connection. Many can share one thread, which leaves the machine to the server."""
    connection = await connect(address, additional_headers=wire.key_headers(), compression=None, proxy=None)
    await connection.recv()
    return connection


def read_metrics(address: str) -> dict[str, float]:
    """By name, followed by any label's value: `actuo_requests_total ok`."""
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)) as connection:
        connection.request("GET", "/metrics", headers=wire.key_headers())
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}
