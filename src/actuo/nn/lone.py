"""A CPU's stand-in for a CUDA graph: one token at a time through a language model, by calls made up once.

Through the modules, a layer makes about 70 calls into torch, which for a lone token take about as long as
reading its weights. Here every view and buffer is ready, and 20 calls remain. The modules are the reference.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from actuo.kernels.host import HostOperations, activating
from actuo.kernels.plain import KeysValues
from actuo.nn.transformer import Block, Memory, Norm, Transformer

Call = Callable[[], object]


class LoneReader:
    def __init__(
        self, operations: HostOperations, language: Transformer, memory: Memory, room: int, rows: Tensor
    ) -> None:
        """For up to `room` tokens after the `memory` of one sample. Logits are taken against `rows`."""
        config, self._known = language.config, memory.real[0].nonzero()[:, 0]
        self._config, known = config, len(self._known)
        self._multiplying = operations.multiplying
        self._slot = torch.tensor([known])
        self._unseen = torch.full((known + room,), -torch.inf)  # Added to the scores of attention.
        self._unseen[:known] = 0
        self._total = torch.empty(config.width)
        self._normed = rows.new_empty(config.width)
        self._logits = rows.new_empty(len(rows))
        self._turns = _turns(language, known, room)
        self._turn = torch.empty_like(self._turns[0])
        attending, feeding = self._attention(), self._feed_forward()
        self._calls: list[Call] = []
        for block, earlier in zip(language.blocks, memory.layers, strict=True):
            assert isinstance(block, Block)
            self._calls += attending(block, earlier) + feeding(block)
        self._calls += [self._norming(language.norm), self._multiplying(rows, self._normed, self._logits)]

    @staticmethod
    def suits(language: Transformer, memory: Memory) -> bool:
        config = language.config
        usual = config.norm in ("rms", "gemma") and config.gated and config.rope_base and not config.bias
        return bool(usual) and len(memory.real) == 1 and isinstance(language.blocks[0].qkv, nn.Linear)

    def read(self, token: Tensor) -> Tensor:
        """The next token [width], to float32 logits [1, rows]."""
        slot = int(self._slot)
        self._total.copy_(token)
        self._turn.copy_(self._turns[slot - len(self._known)])
        self._unseen[slot] = 0
        for call in self._calls:
            call()
        self._slot += 1
        return self._logits[None].float()

    def _attention(self) -> Callable[[Block, KeysValues], list[Call]]:
        config, new = self._config, self._normed.new_empty
        key_heads, size, length = config.key_heads, config.head_size, len(self._unseen)
        heads, turned = new(self._turn.shape[1:]), torch.empty(self._turn.shape[1:])
        queries, own = turned.view(-1, size).split([config.heads, 2 * key_heads])
        queries, own = queries.view(key_heads, -1, size), own[:, None]
        scores = torch.empty(*queries.shape[:2], length)
        mixed, branch = torch.empty_like(queries), new(config.width)
        rounded = mixed.view(-1).to(branch.dtype)
        turning = [
            partial(torch.mul, heads[:, :1], self._turn[0], out=turned),
            partial(turned.addcmul_, heads[:, 1:], self._turn[1]),
        ]

        def calls(block: Block, earlier: KeysValues) -> list[Call]:
            kept = torch.zeros(2 * key_heads, length, size)
            kept[:, : len(self._known)] = torch.cat(earlier, dim=2)[0, self._known].transpose(0, 1)
            keys, values = kept.chunk(2)
            return [
                self._norming(block.attention_norm),
                self._multiplying(block.qkv.weight, self._normed, heads.view(-1)),
                *turning,
                partial(kept.index_copy_, 1, self._slot, own),
                partial(torch.baddbmm, self._unseen, queries, keys.mT, alpha=size**-0.5, out=scores),
                partial(torch.softmax, scores, 2, out=scores),
                partial(torch.bmm, scores, values, out=mixed),
                *([] if rounded.dtype == mixed.dtype else [partial(rounded.copy_, mixed.view(-1))]),
                self._multiplying(block.mix.weight, rounded, branch),
                partial(self._total.add_, branch),
            ]

        return calls

    def _feed_forward(self) -> Callable[[Block], list[Call]]:
        wide, branch = self._normed.new_empty(2 * self._config.mlp), torch.empty_like(self._normed)
        gate, value = wide.chunk(2)
        return lambda block: [
            self._norming(block.mlp_norm),
            self._multiplying(block.up.weight, self._normed, wide),
            activating(gate, self._config.activation),
            partial(gate.mul_, value),
            self._multiplying(block.down.weight, gate, branch),
            partial(self._total.add_, branch),
        ]

    def _norming(self, norm: Norm) -> Call:
        assert norm.weight is not None
        total, normed, width, eps = self._total, self._normed, self._config.width, norm.kind.eps
        gain, nothing = norm.weight + norm.kind.offset, torch.zeros(width)
        return lambda: torch.addcmul(
            nothing, total, gain, value=(total.dot(total).item() / width + eps) ** -0.5, out=normed
        )


def _turns(language: Transformer, first: int, count: int) -> Tensor:
    """[count, 2, all heads, 2, size / 2]: what each half of a head gives to each half of its rotated form."""
    config = language.config
    rope = language.layout(torch.empty(1, first + count)).rope
    assert rope is not None
    cosine, sine = rope[0, first:, None].chunk(2, dim=-1)
    rotated = torch.arange(config.heads + 2 * config.key_heads)[:, None] < config.heads + config.key_heads
    cosine, sine = cosine.where(rotated, 1), sine * rotated
    return torch.stack([torch.stack([cosine, sine], dim=2), torch.stack([-sine, cosine], dim=2)], dim=1)
