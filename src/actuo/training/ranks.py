"""This process's place among those that `torchrun` started; alone, it is rank 0 of 1."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from actuo.devices import pick_device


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

    def mean(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor / self.count


@contextmanager
def join_ranks(device_name: str | None) -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(0, 1, pick_device(device_name))
        return
    on_cuda = pick_device(device_name).type == "cuda"
    device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}" if on_cuda else "cpu")
    distributed.init_process_group("nccl" if on_cuda else "gloo", device_id=device if on_cuda else None)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
