"""Models that put an upright crop and a name in one space. Both give unit vectors [N, width]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.codec.text import tokenise
from actuo.grounding.crops import scaled, upright
from actuo.nn.encoders import TEXT_WIDTH, TextEncoder
from actuo.nn.resnet import ResNet
from actuo.nn.siglip import Siglip
from actuo.tokens import SiglipTokeniser

_SCRATCH_WIDTH = 128
_SCRATCH_SCALE = 16  # From cosines to logits.


class SiglipReader(nn.Module):
    """SigLIP as it was pretrained. A crop of a label's shape costs a third of the square that it expects."""

    size = (112, 160)  # At 96 × 144 it confuses labels ten times as often.

    def __init__(self, siglip: Siglip, tokeniser: SiglipTokeniser) -> None:
        super().__init__()
        self.siglip, self.tokeniser = siglip, tokeniser

    def crops(self, crops: Tensor) -> Tensor:
        return self.siglip.encode_small_images(crops.permute(0, 2, 3, 1))

    def names(self, names: Sequence[str]) -> Tensor:
        return self.siglip.encode_texts(torch.from_numpy(self.tokeniser(names)).to(self.siglip.bias.device))


class ScratchReader(nn.Module):
    """Learns from the labelled boxes alone, and so knows only the words and the print that those show."""

    size = (64, 96)

    def __init__(self) -> None:
        super().__init__()
        self.backbone = ResNet((24, 48, 96), (1, 1, 1), "patch", "group")
        self.crop_head = nn.Linear(96 * 4 * 6, _SCRATCH_WIDTH)
        self.text = TextEncoder()
        self.name_head = nn.Linear(TEXT_WIDTH, _SCRATCH_WIDTH)

    def crops(self, crops: Tensor) -> Tensor:
        return functional.normalize(self.crop_head(self.backbone(scaled(crops)).flatten(1)))

    def names(self, names: Sequence[str]) -> Tensor:
        tokens = torch.from_numpy(tokenise(names)).to(self.name_head.weight.device)
        return functional.normalize(self.name_head(self.text(tokens)))

    def loss(self, squares: Tensor, turns: Tensor, names: Sequence[str]) -> Tensor:
        """Each crop must find its name among those of the batch, and each name its crop."""
        crops = upright(squares, turns + 0.06 * torch.randn_like(turns), self.size, wobble=0.04)
        logits = _SCRATCH_SCALE * self.crops(crops) @ self.names(names).T
        same = torch.tensor([[one == other for other in names] for one in names], device=logits.device)
        shares = same / same.sum(dim=1, keepdim=True)
        return functional.cross_entropy(logits, shares) + functional.cross_entropy(logits.T, shares)


Reader = SiglipReader | ScratchReader
