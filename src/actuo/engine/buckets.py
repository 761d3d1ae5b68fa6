"""Rounds requests up to a few shapes, so that a few graphs serve them all. Padding changes no reply."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from actuo.batch import Observation, pad_length
from actuo.models import Model

_PROMPTS = (64, 128, 208)  # Tokens. Products work on tiles of 64 rows or more, so a closer fit gains little.

Requests = Iterable[tuple[Observation, Tensor]]


def pad(observation: Observation, extra: Tensor, cameras: Iterable[int] = ()) -> tuple[Observation, Tensor]:
    """`extra` has a row per sample too. Added samples repeat the last one.

    Masked cameras are added up to the next of the counts in `cameras`, if there is one.
    """
    present = observation.camera_mask.shape[1]
    if (wanted := min((count for count in cameras if count >= present), default=present)) > present:
        images = pad_length(observation.images.transpose(1, 2), wanted).transpose(1, 2)
        observation = replace(
            observation, images=images, camera_mask=pad_length(observation.camera_mask, wanted)
        )
    count, size = len(extra), _power_of_two(len(extra))
    if size > count:
        rows = torch.arange(size).clamp(max=count - 1)
        observation, extra = observation.map(lambda tensor: tensor[rows]), extra[rows]
    length = _prompt_bucket(observation.prompt.shape[1])
    return replace(observation, prompt=pad_length(observation.prompt, length)), extra


def variants(
    continuing: Model | None, observation: Observation, extra: Tensor, max_batch: int, longest_prompt: int
) -> Requests:
    """From a lone request, one for each bucket: the largest first, so that the rest reuse its memory.

    If the `continuing` model takes a running chunk, each comes with and without one.
    """
    forms: list[dict[str, Any]] = [{}]
    if continuing is not None and continuing.max_committed is not None:
        previous = torch.zeros(1, continuing.shapes.horizon, continuing.shapes.action)
        forms.append({"previous": previous, "previous_weights": previous[..., 0]})
    prompts = range(1, longest_prompt + 1) if observation.prompt.shape[1] else [0]
    sizes = sorted({_power_of_two(count) for count in range(1, max_batch + 1)}, reverse=True)
    lengths = sorted({_prompt_bucket(length) for length in prompts}, reverse=True)
    for size, length, form in product(sizes, lengths, forms):
        lone = replace(observation, prompt=pad_length(observation.prompt[:, :length], length), **form)
        yield Observation.concatenate([lone] * size), torch.cat([extra] * size)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _prompt_bucket(length: int) -> int:
    return length and next((bucket for bucket in _PROMPTS if bucket >= length), _power_of_two(length))
