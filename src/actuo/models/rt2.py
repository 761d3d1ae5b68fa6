"""RT-2 (arXiv 2307.15818): a vision-language model whose answer is an action, a token for each dimension."""

from torch import Tensor

from actuo.batch import Batch
from actuo.models.vla import Vla, VlaConfig


class Rt2(Vla):
    Config = VlaConfig

    @property
    def decodes_actions(self) -> bool:
        return True

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.backbone_terms(batch)[0]
