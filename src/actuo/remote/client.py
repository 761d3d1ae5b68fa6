"""A policy behind `actuo serve`, or behind any server of openpi's protocol."""

import os
import ssl
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from websockets.exceptions import InvalidStatus, WebSocketException

from actuo.errors import ActuoError
from actuo.images import as_hwc, as_uint8, fit_image
from actuo.interface import ASK_KEY, Policy, check_is_mapping
from actuo.remote import wire
from actuo.remote.channel import Channel
from actuo.remote.frames import Bytes

_OTHER_KEYS = ("prompt", "embodiment", "subtask", "last_subtask", "committed", "planned", ASK_KEY)
_PING_AFTER_S, _PONG_S = 1.0, 5.0
_BATCH_BYTES = 16 << 20  # Well within a message's limit, as all clients share the server's buffer.


class _Lost(ActuoError):
    def __init__(self, address: str) -> None:
        super().__init__(f"The connection to {address} was lost. Call again to reconnect.")


class RemotePolicy(Policy):
    """A lost connection is opened afresh and the request sent again: servers keep no state."""

    def __init__(self, address: str, embodiment: str | None = None, timeout_s: float = 60) -> None:
        self._address = address
        self._timeout_s = timeout_s
        self._defaults: dict[str, Any] = {"embodiment": embodiment} if embodiment else {}
        self._lock = threading.Lock()  # Replies carry no id, so only one request may be in flight.
        self._channel: Channel | None = None
        self._severed = False  # By `close`, during a call.
        self._greeting: Bytes | None = None
        self._keys: set[str] = set()  # Those that the policy uses, if its server says.
        self._max_batch = 1
        try:
            self._connect()
        except BaseException:
            self.close()
            raise
        self.metadata = wire.unpack(self._greeting or b"")
        robots = self.embodiments.values() if "embodiments" in self.metadata else ()
        self._keys = {key for robot in robots for key in (*robot.observation_keys, *_OTHER_KEYS)}
        self._cameras = {camera.key for robot in robots for camera in robot.cameras}
        self._keys |= {key.partition("/")[0] for key in self._keys}  # `images/top` may come nested.
        if embodiment:
            if embodiment not in self.embodiments:
                raise ActuoError(f"{address} serves {', '.join(self.embodiments)}, not {embodiment!r}.")
            chosen = self.metadata["embodiments"][embodiment]
            self.metadata |= {"embodiment": chosen, "embodiments": {embodiment: chosen}}

    def infer(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> dict[str, Any]:
        return self._call(self._packed(observation, seed, noise), self._timeout_s)

    def infer_batch(
        self, observations: Sequence[Mapping[str, Any]], seeds: Sequence[int]
    ) -> list[dict[str, Any]]:
        """In as few messages as the server takes. It runs each as one batch, so seeds repeat."""
        requests = (b"".join(self._packed(*pair, None)) for pair in zip(observations, seeds, strict=True))
        replies = []
        for group in _groups(requests, self._max_batch):
            if len(group) == 1:
                replies.append(self._call(group, self._timeout_s))
            else:
                whole = self._call([wire.pack({wire.BATCH_KEY: group})], len(group) * self._timeout_s)
                timing = {"server_timing": whole["server_timing"]}
                replies += [reply | timing for reply in whole[wire.BATCH_KEY]]
        return replies

    def close(self) -> None:
        """A call that another thread is waiting on ends with an error."""
        if self._lock.acquire(blocking=False):
            self._hang_up()
            self._lock.release()
        elif channel := self._channel:
            self._severed = True
            channel.sever()

    def _packed(
        self, observation: Mapping[str, Any], seed: int | None, noise: np.ndarray | None
    ) -> Sequence[Bytes]:
        check_is_mapping(observation)
        message = self._defaults | self._used(observation)
        if side := self.metadata.get("shrink_to"):
            for key in self._cameras & message.keys():
                message[key] = _shrunk(message[key], key, self.metadata["history"], side)
        if seed is not None:
            message[wire.SEED_KEY] = seed
        if noise is not None:
            message[wire.NOISE_KEY] = noise
        request = wire.pack_in_parts(message)
        if sum(map(len, request)) > wire.MAX_MESSAGE_BYTES:
            raise ActuoError(
                f"The observation is over {wire.MAX_MESSAGE_BYTES >> 20} MiB. Send smaller images, as uint8."
            )
        return request

    def _call(self, request: Sequence[Bytes], timeout_s: float) -> dict[str, Any]:
        with self._lock:
            self._severed = False
            try:
                return wire.unpack(self._exchange(request, timeout_s))
            except BaseException:
                self._hang_up()  # Even after Ctrl-C: a late reply must not answer the next request.
                raise

    def _hang_up(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _used(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Blanks the values that the policy ignores. Their names travel, so it can spot a misspelling."""
        if not self._keys:
            return dict(observation)
        return {str(key): value if key in self._keys else None for key, value in observation.items()}

    def _exchange(self, request: Sequence[Bytes], timeout_s: float) -> Bytes:
        if channel := self._channel:
            try:
                return self._ask(channel, request, timeout_s)
            except _Lost:  # It was idle for long, the server restarted, or a balancer dropped one replica.
                if self._severed:
                    raise
                self._hang_up()
        return self._ask(self._connect(), request, timeout_s)

    def _connect(self) -> Channel:
        """Checks that the server greets with the same metadata as it first did."""
        try:
            self._channel = Channel(self._address, wire.key_headers(), self._trust(), wire.MAX_MESSAGE_BYTES)
        except InvalidStatus as error:
            reason = bytes(error.response.body or b"")[:200].decode(errors="replace").strip()
            raise ActuoError(f"{self._address} refused the connection: {reason or error}") from error
        except (OSError, ValueError, WebSocketException) as error:
            raise ActuoError(
                f"Cannot reach {self._address}: {error}. Is `actuo serve` running there?"
            ) from error
        greeting = self._ask(self._channel, None, self._timeout_s)
        self._greeting = self._greeting or greeting
        if greeting != self._greeting:
            raise ActuoError(f"{self._address} now serves another policy. Load it afresh to use that one.")
        self._max_batch = int(self._channel.headers.get(wire.MAX_BATCH_HEADER, "1"))
        return self._channel

    def _trust(self) -> ssl.SSLContext | None:
        """None stands for the system's certificate authorities."""
        authority = os.environ.get(wire.CA_FILE_VARIABLE)
        if not (authority and self._address.startswith("wss://")):
            return None
        try:
            return ssl.create_default_context(cafile=Path(authority).expanduser())
        except OSError as error:
            raise ActuoError(f"{wire.CA_FILE_VARIABLE} must name a PEM certificate: {error}") from error

    def _ask(self, channel: Channel, request: Sequence[Bytes] | None, timeout_s: float) -> Bytes:
        """The reply to `request`, or with none the greeting."""
        deadline = time.monotonic() + timeout_s
        try:
            if request is not None:
                channel.send(request, deadline)
            message = self._await(channel, deadline)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise ActuoError(f"{self._address} gave no reply within {timeout_s:g} s.") from error
            raise _Lost(self._address) from error
        if isinstance(message, str):  # The protocol's form of an error.
            raise ActuoError(message)
        return message

    def _await(self, channel: Channel, deadline: float) -> Bytes | str:
        # A dead host closes nothing. Our server answers pings while it computes, unlike openpi's.
        while self._keys and time.monotonic() + _PING_AFTER_S + _PONG_S < deadline:
            try:
                return channel.receive(time.monotonic() + _PING_AFTER_S)
            except TimeoutError:
                channel.check_alive(time.monotonic() + _PONG_S)
        return channel.receive(deadline)


def _shrunk(given: Any, key: str, history: int, side: int) -> Any:
    """Larger frames as the server would fit them. Anything else is left for it to refuse, or to ignore."""
    if not isinstance(given, np.ndarray) or given.size <= history * side * side * 3:
        return given
    frames = given[None] if given.ndim == 3 else given
    if frames.ndim == 4 and len(frames) == history:
        with suppress(ActuoError):
            return np.stack([fit_image(as_uint8(frame, key), side) for frame in as_hwc(frames, key)])
    return given


def _groups(requests: Iterable[bytes], most: int) -> Iterator[list[bytes]]:
    """In order, as many at a time as one message holds."""
    group: list[bytes] = []
    size = 0
    for request in requests:
        if group and (len(group) >= most or size + len(request) > _BATCH_BYTES):
            yield group
            group, size = [], 0
        group.append(request)
        size += len(request)
    if group:
        yield group
