"""A policy that runs in this process."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from actuo.batch import Observation
from actuo.checkpoint import Manifest
from actuo.codec.reading import read_array, read_text
from actuo.codec.running import read_running
from actuo.codec.text import MAX_PROMPT_BYTES
from actuo.embodiment.declaring import undeclared
from actuo.engine import Engine
from actuo.errors import ActuoError
from actuo.interface import ASK_KEY, NO_ANSWERS, BatchingPolicy, blank_observation, check_is_mapping
from actuo.policy.requests import Question, Request, attempt
from actuo.policy.robots import Robots
from actuo.policy.speaker import Speaker
from actuo.schema import to_plain

Reply = dict[str, Any] | ActuoError


class LocalPolicy(BatchingPolicy):
    def __init__(self, manifest: Manifest, engine: Engine, embodiment: str | None = None) -> None:
        self._engine, self._prompter, language = engine, manifest.prompter, manifest.language
        self._speaker = None if language is None else Speaker(manifest, language, engine)
        self._longest_prompt = language.wording.max_prompt if language else MAX_PROMPT_BYTES
        self._takes_subtask = manifest.family == "pi05"
        self._robots = Robots([manifest.actor(codec) for codec in manifest.codecs], embodiment)
        self.metadata = self._describe(manifest)

    def prepare(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> Request | Question:
        began = time.perf_counter()
        check_is_mapping(observation)
        if ASK_KEY in observation:
            if self._speaker is None:
                raise ActuoError(NO_ANSWERS)
            return self._speaker.question(observation[ASK_KEY])
        draws = self._draw_noise(seed, noise)
        subtask = read_text(observation, "subtask").strip() if self._takes_subtask else ""
        codec, readings = self._robots.read({**observation, "prompt": subtask} if subtask else observation)
        encoded, state = codec.encode(readings, self._prompter), readings.state[:, -1]
        running = read_running(observation, codec.embodiment, self.metadata["max_committed"])
        if running is not None:
            previous, weights = running.encode(codec, state)
            encoded = replace(encoded, previous=previous, previous_weights=weights)
        said = {"subtask": readings.prompts[0]} if self._takes_subtask else {}
        planning = None
        if self._speaker and not subtask:
            planning = self._speaker.planning(codec.embodiment.name, observation)
        return Request(codec, state, encoded, draws, running, said, planning, time.perf_counter() - began)

    def infer_prepared(self, requests: Sequence[Request | Question]) -> list[Reply]:
        chunks = [request for request in requests if isinstance(request, Request)]
        questions = [request for request in requests if isinstance(request, Question)]
        began = time.perf_counter() - sum(request.prepare_s for request in chunks)
        answers = iter(self._speaker.answer(questions) if self._speaker else ())
        planned = self._speaker.plan(chunks) if self._speaker else chunks
        acted = iter(self._act([request for request in planned if isinstance(request, Request)]))
        actions = (next(acted) if isinstance(request, Request) else request for request in planned)
        replies = [next(actions if isinstance(request, Request) else answers) for request in requests]
        elapsed_ms = 1000 * (time.perf_counter() - began)
        return [
            r | {"policy_timing": {"infer_ms": elapsed_ms}} if isinstance(r, dict) else r for r in replies
        ]

    def warm_up(self, max_batch: int = 1) -> None:
        for embodiment in self.embodiments.values():
            blank = blank_observation(embodiment, self.metadata["history"], self.metadata["image_size"])
            request = self.prepare(blank, seed=0)
            assert isinstance(request, Request)
            if not self._engine.model.decodes_actions:
                noise = torch.from_numpy(request.noise[None])
                self._engine.warm_up(request.observation, noise, max_batch, self._longest_prompt)
            if self._speaker:
                self._speaker.warm_up(request, max_batch)
            self.infer_prepared([request])

    def _act(self, requests: Sequence[Request]) -> list[Reply]:
        if not requests:
            return []
        if self._speaker and self._engine.model.decodes_actions:
            return self._speaker.act(requests)
        encoded = Observation.concatenate([request.observation for request in requests])
        chunks = self._engine.sample(encoded, torch.from_numpy(np.stack([r.noise for r in requests])))
        return [attempt(r.reply, chunk) for r, chunk in zip(requests, chunks.numpy(), strict=True)]

    def _describe(self, manifest: Manifest) -> dict[str, Any]:
        shapes, committed = manifest.shapes, self._engine.model.max_committed
        codecs = [codec for codec in manifest.codecs if codec.embodiment.name in self._robots.codecs]
        embodiments = {codec.embodiment.name: to_plain(codec.embodiment) for codec in codecs}
        planners = [codec.embodiment.name for codec in codecs if manifest.planner(codec)]
        return {
            "family": manifest.family,
            "history": shapes.history,
            "horizon": shapes.horizon,
            "execute": manifest.execute,
            "image_size": shapes.image_size,
            "text_image_size": manifest.text_image_size,
            "shrink_to": _shrink_to(manifest),
            "instruction": shapes.instruction,
            "subtasks": bool(planners),
            "task_as_subtask": [name for name in embodiments if self._takes_subtask and name not in planners],
            "answers": bool(manifest.wording and manifest.wording.answers),
            "noise_shape": list(self._engine.model.noise_shape),
            "max_committed": 0 if committed is None else committed or shapes.horizon - 1,
            "continuation": None if committed is None else "trained" if committed else "guided",
            "precision": self._engine.precision,
            "embodiment": next(iter(embodiments.values())) if len(embodiments) == 1 else None,
            "embodiments": embodiments,
            "undeclared": undeclared(codec.embodiment for codec in codecs),
            "trained_on": " ".join(manifest.trained_on),
            "excluded": " ".join(manifest.excluded),
        }

    def _draw_noise(self, seed: int | None, start: np.ndarray | None = None) -> np.ndarray:
        """[draws, H, A], made on the host so that a seed means the same on every device."""
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ActuoError(f"The seed must be a whole number from 0 up, not {seed!r}.")
        shape = tuple(self.metadata["noise_shape"])
        # Given noise alone fixes the result too, though DDPM draws more along the way.
        generator = np.random.default_rng(0 if seed is None and start is not None else seed)
        noise = generator.standard_normal((self._engine.model.noise_draws, *shape), dtype=np.float32)
        if start is not None:
            start = read_array({"noise": start}, "noise")
            if start.shape != shape or start.dtype.kind not in "iuf" or not np.isfinite(start).all():
                raise ActuoError(f"The noise must be finite numbers of shape {shape}, not {start.shape}.")
            noise[0] = start
        return noise


def _shrink_to(manifest: Manifest) -> int | None:
    """The side of the square that is all the policy uses of a frame. Boxes need the frame's own shape."""
    planners = filter(None, map(manifest.planner, manifest.codecs))
    if manifest.shapes.framing or any(planner.boxed_camera for planner in planners):
        return None
    return manifest.shapes.image_size if manifest.text_image_size == manifest.shapes.image_size else None
