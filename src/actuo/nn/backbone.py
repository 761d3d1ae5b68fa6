"""A vision-language model: a ViT whose patches become tokens of a language model."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from actuo.kernels.plain import Fusable
from actuo.nn.transformer import Transformer, TransformerConfig
from actuo.nn.vit import Vit, VitConfig, siglip_layers


@dataclass(frozen=True)
class BackboneConfig:
    vision: VitConfig
    language: TransformerConfig
    vocabulary: int
    merge: int = 1  # So many patches a side become one token.
    connector_bias: bool = True
    tied: bool = True  # Whether the embeddings also give the logits.
    scaled: bool = True  # Whether they are multiplied by √width.


PALIGEMMA = BackboneConfig(
    VitConfig(siglip_layers(1152, 27, 4304, 16), patch=14, grid=16),
    TransformerConfig(2048, 18, 16384, heads=8, key_heads=1, head_size=256),
    vocabulary=257_152,
)


class Backbone(Fusable):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        width = config.language.width
        self.vision = Vit(config.vision)
        self.connector = nn.Linear(
            config.merge**2 * config.vision.transformer.width, width, config.connector_bias
        )
        self.embedding = nn.Embedding(config.vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.language = Transformer(config.language)
        self.head = None if config.tied else nn.Linear(width, config.vocabulary, bias=False)

    def matrices(self) -> Iterable[nn.Module]:
        return self.connector, self.embedding, *([] if self.head is None else [self.head])

    def see(self, images: Tensor) -> Tensor:
        """[N, P, P, 3] in 0-255 to tokens [N, count, width]."""
        patches, merge = self.vision(images), self.config.merge
        side = images.shape[1] // self.config.vision.patch // merge
        merged = (
            patches.reshape(len(images), side, merge, side, -1)
            .transpose(2, 3)
            .reshape(len(images), side**2, -1)
        )
        return self.operations.linear(merged, self.connector)

    def embed(self, ids: Tensor) -> Tensor:
        """int64 [...] to float32 [..., width]."""
        tokens = self.embedding(ids).float()
        return tokens * self.config.language.width**0.5 if self.config.scaled else tokens

    def logits(self, hidden: Tensor, ids: Tensor | slice = slice(None)) -> Tensor:
        """[..., width] to float32 [..., ids]. Only the logits of `ids` are computed."""
        weight = (self.embedding if self.head is None else self.head).weight[ids]
        return functional.linear(hidden.to(weight.dtype), weight).float()
