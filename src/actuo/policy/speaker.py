"""All that a policy decodes token by token: answers, subtasks, and the actions of a model with no expert."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actuo.batch import Observation
from actuo.checkpoint import Manifest
from actuo.codec import geometry
from actuo.codec.language import MAX_ANSWER_TOKENS, Language, unpack
from actuo.codec.reading import read_array
from actuo.data.image_text import Box, unfit_boxes
from actuo.engine import Engine
from actuo.errors import ActuoError
from actuo.images import as_hwc, as_uint8, fit_image
from actuo.interface import NO_ANSWERS
from actuo.nn.decoding import Rule
from actuo.policy.requests import Question, Request, attempt


class Speaker:
    def __init__(self, manifest: Manifest, language: Language, engine: Engine) -> None:
        self._language, self._engine, self._horizon = language, engine, manifest.shapes.horizon
        wording, vocabulary, rows = language.wording, language.vocabulary, manifest.model.backbone.vocabulary
        self._image_size = manifest.text_image_size
        self._planners = {codec.embodiment.name: manifest.planner(codec) for codec in manifest.codecs}
        self._answer_rule = Rule.text(vocabulary, rows, MAX_ANSWER_TOKENS)
        self._subtask_rule = replace(self._answer_rule, limit=wording.max_subtask)
        if engine.model.decodes_actions:
            widest = max(geometry.action_width(codec.embodiment) for codec in manifest.codecs)
            self._action_rule = Rule.actions(vocabulary, language.values_in(self._horizon, widest))

    def question(self, asked: object) -> Question:
        if not self._language.wording.answers:
            raise ActuoError(NO_ANSWERS)
        if (
            not isinstance(asked, Mapping)
            or not isinstance(text := asked.get("prompt"), str)
            or not text.strip()
        ):
            raise ActuoError("A question needs a picture and some text: call `policy.ask(image, question)`.")
        picture = as_hwc(read_array(asked, "image"), "The picture")
        if picture.ndim != 3:
            raise ActuoError(f"The picture has shape {list(picture.shape)}. Send one, as [H, W, 3].")
        square = fit_image(as_uint8(picture, "The picture"), self._image_size)
        return Question(self._language.asking(np.array([square]), [text.strip()]), picture.shape[:2])

    def planning(self, robot: str, observation: Mapping[str, Any]) -> Question | None:
        """The question for this observation's subtask; None for a robot whose subtask is its task."""
        if (codec := self._planners[robot]) is None:
            return None
        encoded = codec.encode(codec.read(observation), self._language, "Subtask")
        boxed = codec.boxed_camera
        if not boxed or observation.get(boxed.key) is None:
            return Question(encoded)
        return Question(encoded, as_hwc(read_array(observation, boxed.key), boxed.key).shape[-3:-1])

    def answer(self, questions: Sequence[Question]) -> list[dict[str, Any] | ActuoError]:
        rows = self._say(questions, self._answer_rule)
        return [attempt(self._read, *pair) for pair in zip(questions, rows, strict=True)]

    def plan(self, requests: Sequence[Request]) -> list[Request | ActuoError]:
        """The same requests, each prompted with its subtask."""
        questions = [request.planning for request in requests if request.planning]
        rows = iter(self._say(questions, self._subtask_rule))
        return [attempt(self._planned, r, next(rows)) if r.planning else r for r in requests]

    def act(self, requests: Sequence[Request]) -> list[dict[str, Any] | ActuoError]:
        observation = Observation.concatenate([request.observation for request in requests])
        left = [self._language.chunk_length(self._horizon, len(r.codec.actions.mean)) for r in requests]
        rows = self._engine.decode(observation, self._action_rule, torch.tensor(left))
        return [attempt(self._acted, *pair) for pair in zip(requests, rows, strict=True)]

    def warm_up(self, request: Request, max_batch: int) -> None:
        """For requests like this one, and for single questions."""
        wording, warm_up = self._language.wording, self._engine.warm_up_decoding
        if self._engine.model.decodes_actions:
            warm_up(request.observation, self._action_rule, max_batch, wording.max_prompt)
        if request.planning:
            warm_up(request.planning.observation, self._subtask_rule, max_batch, wording.max_prompt)
        if wording.answers:
            question = self.question({"image": np.zeros((1, 1, 3), np.uint8), "prompt": "warm up"})
            warm_up(question.observation, self._answer_rule, 1, wording.max_prompt)

    def _say(self, questions: Sequence[Question], rule: Rule) -> Sequence[Tensor]:
        if not questions:
            return ()
        observation = Observation.concatenate([question.observation for question in questions])
        return self._engine.decode(observation, rule, torch.ones(len(questions), dtype=torch.int64)).unbind()

    def _read(self, question: Question, tokens: Tensor) -> dict[str, Any]:
        text, boxes = self._language.vocabulary.read_answer(unpack(tokens))
        placed = unfit_boxes((Box(*box) for box in boxes), *question.picture)
        return {"answer": text, "boxes": [{"label": label, "box": edges} for label, *edges in placed]}

    def _planned(self, request: Request, tokens: Tensor) -> Request:
        assert request.planning is not None
        read = self._read(request.planning, tokens)
        subtask = read["answer"] or request.said["subtask"]  # With nothing said, the task stands.
        prompted = self._language.prompted(request.observation, [subtask])
        return replace(request, observation=prompted, said={"subtask": subtask, "boxes": read["boxes"]})

    def _acted(self, request: Request, tokens: Tensor) -> dict[str, Any]:
        chunk, ends = self._language.read_chunk(tokens, self._horizon, len(request.codec.actions.mean))
        return request.reply(chunk) | ({} if ends is None else {"terminate": ends})
