"""This process's place among those that `torchrun` started; alone, it is rank 0 of 1."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional

from actuo.devices import keep_freed_memory, pick_device
from actuo.errors import ActuoError

_PATIENCE = timedelta(hours=2)  # A host with a cold cache decodes for long before its first step.


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device
    sharded: bool = False  # Whether each holds only some rows of every weight, and not a replica.

    @property
    def leads(self) -> bool:
        """Only the leader touches the run's folder, so hosts need no shared disk."""
        return self.rank == 0

    def gather(self, value: Any) -> list[Any]:
        """Every rank's `value`, which is plain data."""
        if self.count == 1:
            return [value]
        own = torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8, device=self.device)
        longest = torch.tensor(len(own), device=self.device)
        distributed.all_reduce(longest, distributed.ReduceOp.MAX)
        own = functional.pad(own, (0, int(longest) - len(own)), value=ord(" "))
        texts = [torch.empty_like(own) for _ in range(self.count)]
        distributed.all_gather(texts, own)
        return [json.loads(bytes(text.tolist())) for text in texts]

    def leaders(self, compute: Callable[[], Any]) -> Any:
        """Plain data that the leader alone works out. If it is refused, all stop."""
        with self.together():
            value = compute() if self.leads else None
        return self.gather(value)[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        """If one rank is refused inside the block, the others stop too, and not on a broken connection."""
        try:
            yield
        except ActuoError:
            self.gather(True)
            raise
        if any(self.gather(False)):
            raise ActuoError(f"Rank {self.rank} stops because another did; that one's message has the cause.")

    def sum_of_shards(self, tensor: Tensor) -> Tensor:
        if self.sharded:
            distributed.all_reduce(tensor)
        return tensor

    def whole(self, live: Any) -> Tensor:
        """All the rows of one of the learner's tensors. Where it is sharded, every rank must ask."""
        return live.full_tensor() if _is_sharded(live) else live

    def fill(self, live: Tensor, value: Tensor | None) -> None:
        """Sets one of the learner's tensors on every rank to the leader's whole `value`."""
        if self.count > 1:
            room = torch.empty(live.shape, dtype=live.dtype, device=self.device)
            value = room if value is None else room.copy_(value)
            distributed.broadcast(value, src=0)
        assert value is not None
        if _is_sharded(live):
            rows = -(-len(value) // self.count)
            value = value[self.rank * rows : (self.rank + 1) * rows]
        own_rows(live).copy_(value)


def own_rows(tensor: Any) -> Tensor:
    """What this rank stores of a tensor: all of it, unless it is sharded."""
    return tensor.to_local() if _is_sharded(tensor) else tensor


def _is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "to_local")  # Importing DTensor would add a second to every run.


@contextmanager
def join_ranks(device_name: str | None, shard: bool = False) -> Iterator[Ranks]:
    alone, device = int(os.environ.get("WORLD_SIZE", 1)) == 1, pick_device(device_name)
    on_cuda = device.type == "cuda"
    if not alone:
        if device_name not in (None, "cpu", "cuda"):
            raise ActuoError("Under torchrun each process takes its own device: give --device cpu or cuda.")
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}" if on_cuda else "cpu")
    keep_freed_memory()
    if on_cuda:
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True  # Every step has pictures of the same size.
    if alone:
        yield Ranks(0, 1, device)
        return
    with ExitStack() as stack:
        if not distributed.is_initialized():  # A program that trains several times may have its own group.
            backend, device_id = ("nccl", device) if on_cuda else ("gloo", None)
            distributed.init_process_group(backend, timeout=_PATIENCE, device_id=device_id)
            stack.callback(distributed.destroy_process_group)
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), device, shard)
