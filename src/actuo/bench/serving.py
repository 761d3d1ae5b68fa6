"""What the server adds to one call, and how its throughput grows with the number of clients."""

import asyncio
import time
from collections.abc import Iterator

import numpy as np
from websockets.asyncio.client import ClientConnection

from actuo.bench.figures import Figure
from actuo.bench.inference import QUANTILES, policies, timed_calls
from actuo.bench.serving_parts import (
    example_observation,
    greeted,
    read_metrics,
    served,
    serving_process,
)
from actuo.bench.setup import Setup
from actuo.bench.untrained import untrained
from actuo.embodiment import Camera, Embodiment, Part
from actuo.errors import ActuoError
from actuo.loading import load_policy
from actuo.remote import wire

_CALLS = 500
_CLIENTS = 32
_WARM_UP_S, _STEADY_S = 0.5, 5.0


def overhead(setup: Setup) -> Iterator[Figure]:
    """A whole call through Actuo's client, with both ends' packing, less the policy's own time for that call.

    A real policy pushes the server's code out of the CPU's caches, so the same work then takes longer.
    """
    cameras = tuple(Camera(key) for key in ("top", "left_wrist", "right_wrist"))
    robot = Embodiment("two-arms", (Part("action", size=14),), (Part("state", size=14),), cameras)
    source = untrained(setup.new_folder(), "flow", robot, image_size=224)
    servers = {"no model": serving_process("actuo.bench.serving_idle", str(source)), "flow": served(source)}
    for label, server in servers.items():
        with server as address, load_policy(address) as policy:
            calls = timed_calls(policy, _CALLS)
        own = np.array([reply["policy_timing"]["infer_ms"] for _, reply in calls])
        added = np.array([total for total, _ in calls]) - own
        for name, share in QUANTILES.items():
            yield Figure(
                "overhead",
                f"{label}, three 224 px images",
                f"{name}, ms",
                float(np.quantile(added, share)),
                limit=1 if name == "median" else None,
                note=f"{len(added)} calls, beside the policy's {np.median(own):.1f} ms",
            )


def fleet(setup: Setup) -> Iterator[Figure]:
    """Each client sends its next request as soon as it has a reply."""
    for label, source in policies(setup, "flow").items():
        rates = {}
        with served(source) as address:
            with load_policy(address) as policy:
                request = wire.pack(example_observation(policy))
            for clients in (1, _CLIENTS):
                asyncio.run(_load(address, request, clients, _WARM_UP_S))
                before = read_metrics(address)
                times, elapsed_s = asyncio.run(_load(address, request, clients, _STEADY_S))
                batches = read_metrics(address)["actuo_batch_size_count"] - before["actuo_batch_size_count"]
                rates[clients] = len(times) / elapsed_s
                who = "1 client" if clients == 1 else f"{clients} clients"
                note = f"{len(times) / batches:.1f} a batch"
                yield Figure("fleet", label, f"{who}, replies/s", rates[clients], note=note)
                for name, share in QUANTILES.items():
                    yield Figure(
                        "fleet", label, f"{who}, {name}, ms", 1000 * float(np.quantile(times, share))
                    )
        yield Figure("fleet", label, "gain in throughput", rates[_CLIENTS] / rates[1], floor=3)


async def _load(address: str, request: memoryview, clients: int, seconds: float) -> tuple[list[float], float]:
    """The seconds that each request took, and that all took together."""
    times: list[float] = []

    async def ask(connection: ClientConnection) -> None:
        while (sent := time.perf_counter()) < began + seconds:
            await connection.send(request)
            if isinstance(reply := await connection.recv(), str):
                raise ActuoError(f"The server refused a request: {reply}")
            times.append(time.perf_counter() - sent)

    connections = [await greeted(address) for _ in range(clients)]
    began = time.perf_counter()
    await asyncio.gather(*map(ask, connections))
    elapsed_s = time.perf_counter() - began
    await asyncio.gather(*(connection.close() for connection in connections))
    return times, elapsed_s
