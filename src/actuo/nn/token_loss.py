"""Cross-entropy over a vocabulary, without ever holding all the logits."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

MAX_LOGITS = 1 << 26  # At once. PaliGemma's, for a batch of 32 chunks, would be 6 times as many.


def token_loss(hidden: Tensor, rows: Tensor, answer: Tensor) -> Tensor:
    """The mean over the real tokens of `answer` [B, T], which holds ids plus 1, of `hidden` [B, T, width].

    `rows` [vocabulary, width] give the logits. Those of all but one piece are made again for the gradient.
    """
    hidden, wanted = hidden.flatten(0, 1), answer.flatten() - 1
    count = (wanted >= 0).sum().clamp(min=1)
    size = max(1, MAX_LOGITS // len(rows))
    if (
        wanted.is_cpu or len(wanted) > size
    ):  # To drop the padding a GPU must wait, which little work won't repay.
        kept = (wanted >= 0).nonzero()[:, 0]
        hidden, wanted = hidden[kept], wanted[kept]
    if torch.is_autocast_enabled(rows.device.type):  # Once, and not for every piece.
        rows = rows.to(torch.get_autocast_dtype(rows.device.type))
    *earlier, last = zip(hidden.to(rows.dtype).split(size), wanted.split(size), strict=True)
    sums = [checkpoint(_summed, rows, *piece, use_reentrant=False) for piece in earlier]
    return sum(sums, _summed(rows, *last)) / count


def _summed(rows: Tensor, hidden: Tensor, wanted: Tensor) -> Tensor:
    logits = functional.linear(hidden, rows).float()
    return functional.cross_entropy(logits, wanted, ignore_index=-1, reduction="sum")
