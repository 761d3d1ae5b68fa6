"""A model on its device: tensors on the host go in, and tensors on the host come out."""

import torch
from torch import Tensor

from actuo.batch import Observation
from actuo.models import Model


class Engine:
    def __init__(self, model: Model, device: torch.device) -> None:
        self.model = model.to(device).eval().requires_grad_(False)
        self._device = device

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        # Guidance takes gradients, which inference mode forbids.
        with torch.no_grad() if self.model.continuation(observation)[1] else torch.inference_mode():
            return self.model.sample(observation.to(self._device), noise.to(self._device)).cpu()

    def warm_up(self, observation: Observation, noise: Tensor, max_batch: int) -> None:
        self.sample(observation, noise)
