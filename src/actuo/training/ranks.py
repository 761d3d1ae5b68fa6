"""This process's place among those that `torchrun` started; alone, it is rank 0 of 1."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from actuo.devices import pick_device
from actuo.errors import ActuoError

_PATIENCE = timedelta(hours=2)  # A host with a cold cache decodes for long before its first step.


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """Only the leader touches the run's folder, so hosts need no shared disk."""
        return self.rank == 0

    def share(self, tensors: Iterable[Tensor]) -> None:
        """Overwrites each tensor with the leader's."""
        for tensor in tensors if self.count > 1 else ():
            distributed.broadcast(tensor, src=0)

    def leaders(self, number: int) -> int:
        """The leader's value of a 63-bit number."""
        tensor = torch.tensor(number, device=self.device)
        self.share([tensor])
        return int(tensor)

    @contextmanager
    def together(self) -> Iterator[None]:
        """If one rank is refused inside the block, the others stop too, and not on a broken connection."""
        try:
            yield
        except ActuoError:
            self.mean(torch.ones((), device=self.device))
            raise
        if self.mean(torch.zeros((), device=self.device)) > 0:
            raise ActuoError(f"Rank {self.rank} stops because another did; that one's message has the cause.")

    def mean(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor / self.count


@contextmanager
def join_ranks(device_name: str | None) -> Iterator[Ranks]:
    alone, device = int(os.environ.get("WORLD_SIZE", 1)) == 1, pick_device(device_name)
    on_cuda = device.type == "cuda"
    if not alone:
        if device_name not in (None, "cpu", "cuda"):
            raise ActuoError("Under torchrun each process takes its own device: give --device cpu or cuda.")
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}" if on_cuda else "cpu")
    if on_cuda:
        torch.cuda.set_device(device)
    if alone:
        yield Ranks(0, 1, device)
        return
    backend, device_id = ("nccl", device) if on_cuda else ("gloo", None)
    distributed.init_process_group(backend, timeout=_PATIENCE, device_id=device_id)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
