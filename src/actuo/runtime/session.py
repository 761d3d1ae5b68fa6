"""A run: checks that move nothing, then episodes, each from home, and always a smooth stop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from actuo.errors import ActuoError
from actuo.executor import SUBTASK_PERIOD_S, Chunking, Executor, Pace, checked_chunk, steps_in
from actuo.runtime.calls import Calls
from actuo.runtime.clock import Flag, Metronome
from actuo.runtime.inference import Lanes
from actuo.runtime.plant import Plant
from actuo.runtime.recording import Recording

logger = logging.getLogger(__name__)

_FIRST_FRAME_S = 5.0
_INSISTING_AFTER_S = 3.0  # Signals that come sooner after the first are only impatience.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@dataclass(frozen=True, kw_only=True)
class Programme:
    prompt: str | None = None
    episodes: int = 1
    seconds: float | None = None  # Of each episode, from its first action.
    rest_s: float = 5.0  # At home between episodes.
    home: bool = True
    dry_run: bool = False
    record: Path | None = None
    execute: int | None = None
    chunking: Chunking = "realtime"
    subtask_period_s: float = SUBTASK_PERIOD_S
    patience_s: float = 30.0  # For a policy or a sensor that has gone silent.

    def __post_init__(self) -> None:
        for name in ("episodes", "seconds", "patience_s"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1e9:
                raise ActuoError(f"--{name.replace('_', '-')} must be above 0 and below 1e9, not {value}.")
        if not 0 <= self.rest_s < 1e9:
            raise ActuoError(f"--rest-s must be from 0 up, not {self.rest_s}.")
        if self.dry_run and self.record:
            raise ActuoError("A dry run's actions never happen, so they are not recorded. Drop one option.")


class Session:
    """Setting `stopping`, from any thread or a signal's handler, ends the run."""

    def __init__(self, plant: Plant, lanes: Lanes, programme: Programme) -> None:
        self._plant, self._lanes, self._programme = plant, lanes, programme
        self._fps = plant.adapter.robot.fps or 0.0
        self._told = {} if programme.prompt is None else {"prompt": programme.prompt}
        self._chunks = Calls(lanes.chunks, programme.patience_s)
        self._subtasks = Calls(lanes.subtasks, programme.patience_s)
        self._metronome = Metronome(self._fps)
        self._counts = {"episodes": 0, "actions": 0, "held": 0}
        self.stopping = Flag()

    def run(self) -> dict[str, Any]:
        """The summary, as plain data."""
        programme, plant = self._programme, self._plant
        with ExitStack() as stack:
            recording = stack.enter_context(Recording(programme.record, plant.adapter.robot))
            stack.enter_context(self._stopped_by_signals())
            stack.enter_context(plant.connected(self.stopping, programme.dry_run))
            pace = self._rehearse()
            for episode in range(programme.episodes):
                plant.begin(episode, programme.home and not programme.dry_run)
                if self.stopping.wait(programme.rest_s if episode else 0):
                    break
                logger.info("Episode %d of %d. Ctrl-C stops the robot.", episode + 1, programme.episodes)
                self._play(Executor(pace, plant.adapter, least_delay=1), recording)
                plant.end()
                recording.cut()
        if self._metronome.missed_many:
            logger.warning(
                "Many steps were missed, which slows the robot. Use smaller pictures, or free a core."
            )
        durations, failed = self._chunks.durations, self._chunks.failures + self._subtasks.failures
        return {
            **self._counts,
            "recorded_episodes": recording.saved,
            "calls": {"count": len(durations), "failed": failed, "ms": durations.in_ms()},
            "steps": self._metronome.summary(),
            **plant.summary(),
        }

    def _rehearse(self) -> Pace:
        """One call on a real observation, with the robot still. It shows most faults before homing."""
        plant, programme = self._plant, self._programme
        deadline = time.monotonic() + _FIRST_FRAME_S
        while (sensed := plant.sense()) is None:
            if self.stopping.wait(0.05) or time.monotonic() > deadline:
                raise ActuoError(f"Nothing comes from {plant.silent}. Check its power and its cables.")
        metadata = {"history": 1} | self._lanes.chunks.metadata
        executor = Executor(Pace(metadata["history"], 1, subtask_every=1), plant.adapter)
        executor.observe(sensed | self._told)
        request = executor.subtask_request(plant.closeup)
        assert request is not None
        reply = self._lanes.subtasks.infer(request.observation)
        horizon = len(checked_chunk(reply, len(plant.adapter.policy.action_names)))
        # An openpi server states neither.
        metadata = {"horizon": horizon, "execute": math.ceil(horizon / 2)} | metadata
        return Pace.of(metadata, self._fps, programme.execute, programme.chunking, programme.subtask_period_s)

    def _play(self, executor: Executor, recording: Recording) -> None:
        seconds, patience_s = self._programme.seconds, self._programme.patience_s
        most_steps = max(steps_in(seconds, self._fps), 1) if seconds else math.inf
        sensed_at, steps, ended = time.monotonic(), 0, False
        self._metronome.rest()
        self._restart_patience()
        while True:
            self._metronome.wait(self.stopping.wait)  # The last action too gets its full period.
            if ended or steps >= most_steps or self.stopping.is_set:
                break
            if (sensed := self._plant.sense()) is None:
                executor.halt()
                self._restart_patience()
                recording.cut()  # A dataset's frames are evenly spaced.
                if time.monotonic() - sensed_at > patience_s:
                    raise ActuoError(f"Nothing has come from {self._plant.silent} for {patience_s:g} s.")
                continue
            sensed, sensed_at = sensed | self._told, time.monotonic()
            executor.observe(sensed)
            self._exchange(executor)
            is_hold = not executor.actions_left
            if (action := executor.next_action()) is None:
                continue
            if executor.has_nothing_to_hold:
                ended = self._plant.idle(action)
            else:
                ended = self._plant.act(action, is_hold)
                recording.add(sensed, action, executor.label)
                if self._programme.dry_run and steps % math.ceil(self._fps) == 0:
                    logger.info("Not sent: %s", np.array2string(action, 200, 3, suppress_small=True))
            steps += 1
        self._counts["episodes"] += 1
        self._counts["actions"] += executor.executed
        self._counts["held"] += executor.held

    def _restart_patience(self) -> None:
        """Time in which nothing was asked is not the policy's silence."""
        self._chunks.restart_patience()
        self._subtasks.restart_patience()

    def _exchange(self, executor: Executor) -> None:
        subtask = executor.subtask
        self._subtasks.collect()
        self._chunks.collect()
        if executor.subtask != subtask:
            logger.info("Subtask: %r", executor.subtask)
        if self._chunks.is_free and (request := executor.chunk_request()):
            self._chunks.send(executor, request)
        if self._subtasks.is_free and (request := executor.subtask_request(self._plant.closeup)):
            self._subtasks.send(executor, request)
        if not executor.actions_left:  # Better a late action than none, above all if a chunk is one step.
            self._chunks.collect(self._metronome.period / 2)

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        """A later signal also breaks off whatever the main thread still waits for."""
        first = math.inf

        def stop(*_: object) -> None:
            nonlocal first
            self.stopping.set()
            first = min(first, time.monotonic())
            if time.monotonic() - first > _INSISTING_AFTER_S:
                raise KeyboardInterrupt

        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, stop) for number in _STOP_SIGNALS if is_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
