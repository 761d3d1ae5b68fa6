"""Many requests among malformed ones and dropped connections. Is each reply its request's? Is memory flat?"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgpack
import numpy as np
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from actuo.bench.figures import Figure
from actuo.bench.serving_parts import greeted, read_metrics, served
from actuo.bench.setup import Setup
from actuo.bench.untrained import untrained
from actuo.embodiment import load_embodiment
from actuo.interface import Policy
from actuo.loading import load_policy
from actuo.remote import wire

_REQUESTS, _CLIENTS = 100_000, 32
_ROUNDS = 10  # Memory is read after each. The first fills the allocators' pools.
_MALFORMED_SHARE = _DROPPED_SHARE = 0.05
_TOLERANCE = 1e-4  # Far less than the actions of two requests differ by.
_LABEL = "flow, pusht-state"

Data = bytes | memoryview | str


@dataclass
class _Tally:
    actions: dict[int, np.ndarray] = field(default_factory=dict)  # By the request's number.
    malformed: int = 0
    accepted: int = 0  # Of the malformed.
    dropped: int = 0


def soak(setup: Setup) -> Iterator[Figure]:
    source = untrained(setup.new_folder(), "flow", load_embodiment("pusht-state"))
    tally, wrong, megabytes = _Tally(), 0, []
    with served(source) as address, load_policy(source) as local:
        for numbers in np.array_split(np.arange(_REQUESTS), _ROUNDS):
            asyncio.run(_round(address, iter(numbers.tolist()), tally))
            if resident := read_metrics(address).get("process_resident_memory_bytes"):  # Only on Linux.
                megabytes.append(resident / 1e6)
            wrong += _count_wrong(local, numbers.tolist(), tally.actions)
            tally.actions.clear()
    note = f"of {_REQUESTS:,}, among {tally.dropped:,} dropped connections"
    yield Figure("soak", _LABEL, "wrong or missing replies", wrong, limit=0, note=note)
    note = f"of {tally.malformed:,}"
    yield Figure("soak", _LABEL, "malformed requests not refused", tally.accepted, limit=0, note=note)
    if megabytes:
        growth, note = max(megabytes) - megabytes[0], " ".join(f"{size:.0f}" for size in megabytes)
        yield Figure("soak", _LABEL, "memory growth after the first tenth, MB", growth, limit=10, note=note)


def _observation(number: int) -> dict[str, Any]:
    """Its state is its own. The policy ignores the picture, which is there to vary the message's size."""
    generator = np.random.default_rng(number)
    picture = np.zeros((generator.integers(224), 224, 3), np.uint8)
    return {"state": generator.random((2, 5), np.float32), "picture": picture}


def _count_wrong(policy: Policy, numbers: list[int], actions: dict[int, np.ndarray]) -> int:
    """Against the same policy in this process, where each request has other batch-mates."""
    wrong = 0
    for start in range(0, len(numbers), 256):
        batch = numbers[start : start + 256]
        replies = policy.infer_batch([_observation(number) for number in batch], seeds=batch)
        for number, reply in zip(batch, replies, strict=True):
            wrong += not np.allclose(actions.get(number, np.nan), reply["actions"], rtol=0, atol=_TOLERANCE)
    return wrong


async def _round(address: str, numbers: Iterator[int], tally: _Tally) -> None:
    await asyncio.gather(*(_client(address, numbers, tally) for _ in range(_CLIENTS)))


async def _client(address: str, numbers: Iterator[int], tally: _Tally) -> None:
    connection = await greeted(address)
    for number in numbers:
        generator = np.random.default_rng([number, 1])
        fate, observation = generator.random(), _observation(number)
        if fate < _MALFORMED_SHARE:
            tally.malformed += 1
            refused = isinstance(await _ask(connection, _malformed(observation, generator)), str)
            tally.accepted += not refused
            await connection.close()
            connection = await greeted(address)
        elif fate < _MALFORMED_SHARE + _DROPPED_SHARE:
            tally.dropped += 1
            await _drop(connection, wire.pack(observation), generator)
            connection = await greeted(address)
        reply = await _ask(connection, wire.pack(observation | {wire.SEED_KEY: number}))
        if isinstance(reply, bytes):
            tally.actions[number] = wire.unpack(reply)["actions"]
        else:
            connection = await greeted(address)
    await connection.close()


async def _ask(connection: ClientConnection, message: Data) -> bytes | str | None:
    try:
        await connection.send(message)
        return await connection.recv()
    except ConnectionClosed:
        return None


def _malformed(observation: dict[str, Any], generator: np.random.Generator) -> Data:
    whole = wire.pack(observation)
    state = msgpack.unpackb(whole)["state"]
    kinds: list[Data] = [
        "text",
        generator.bytes(1000),
        whole[: generator.integers(len(whole))],
        b"\x81\xa1a" * 100 + b"\x00",  # Maps, 100 deep.
        wire.pack({"state": state | {b"dtype": "|O"}}),
        wire.pack({"state": state | {b"shape": [10**9, 5]}}),
        wire.pack(observation | {"state": np.full((2, 5), np.nan)}),
        wire.pack(observation | {wire.SEED_KEY: -1}),
        wire.pack({"picture": observation["picture"]}),
    ]
    return kinds[generator.integers(len(kinds))]


async def _drop(connection: ClientConnection, request: memoryview, generator: np.random.Generator) -> None:
    """Vanishes within a request, or after it while the reply is on its way."""
    frame = Frame(Opcode.BINARY, request).serialize(mask=True)
    connection.transport.write(frame if generator.random() < 0.5 else frame[: generator.integers(len(frame))])
    await asyncio.sleep(0.005 * generator.random())
    connection.transport.abort()
