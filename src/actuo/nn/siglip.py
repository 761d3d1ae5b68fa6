"""SigLIP's two towers (arXiv 2303.15343), which put pictures and texts in one space."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.errors import ActuoError
from actuo.hub import locate
from actuo.nn.pretrained_config import CONFIG, Section, siglip_tower, vit_config
from actuo.nn.pretrained_files import WEIGHT_FILES, KeyMap, Stored, TensorFiles
from actuo.nn.pretrained_keys import encoder_keys, layer, under, vit_keys
from actuo.nn.transformer import Transformer, TransformerConfig
from actuo.nn.vit import Vit, VitConfig
from actuo.weights import shapes_only


@dataclass(frozen=True)
class SiglipConfig:
    vision: VitConfig
    text: TransformerConfig
    vocabulary: int
    length: int  # Every text is padded to so many tokens.

    def __post_init__(self) -> None:
        if not (0 < self.vocabulary <= 1 << 20 and 1 < self.length <= 4096):
            raise ActuoError(f"SigLIP cannot have {self.vocabulary} tokens, and texts of {self.length}.")


class Pooling(nn.Module):
    """One learnt query over all patches."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.randn(1, 1, config.width))
        self.attention = nn.MultiheadAttention(config.width, config.heads, batch_first=True)
        self.norm = nn.LayerNorm(config.width, config.eps)
        self.up = nn.Linear(config.width, config.mlp)
        self.down = nn.Linear(config.mlp, config.width)

    def forward(self, patches: Tensor) -> Tensor:
        query = self.query.expand(len(patches), -1, -1)
        pooled = self.attention(query, patches.to(query.dtype), patches.to(query.dtype), need_weights=False)[
            0
        ]
        return (pooled + self.down(functional.gelu(self.up(self.norm(pooled)), approximate="tanh")))[:, 0]


class TextTower(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocabulary, config.text.width)
        self.positions = nn.Parameter(0.02 * torch.randn(config.length, config.text.width))
        self.transformer = Transformer(config.text)
        self.head = nn.Linear(config.text.width, config.vision.transformer.width)

    def forward(self, ids: Tensor) -> Tensor:
        """It was trained to attend to the padding too, and to give its result at the last place."""
        tokens = self.embedding(ids) + self.positions
        last = self.transformer(tokens, self.transformer.layout(tokens))[0][:, -1]
        return self.head(last.to(self.head.weight.dtype))


class Siglip(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.config = config
        self.vision = Vit(config.vision)  # Gives each patch's features, for a model that needs places.
        self.pooling = Pooling(config.vision.transformer)
        self.text = TextTower(config)
        self.log_scale = nn.Parameter(torch.zeros(1))
        self.bias = nn.Parameter(torch.zeros(1))

    def encode_images(self, images: Tensor) -> Tensor:
        """[N, P, P, 3] in 0-255 to unit vectors [N, width]."""
        return functional.normalize(self.pooling(self.vision(images)).float(), dim=-1)

    def encode_small_images(self, images: Tensor) -> Tensor:
        """The same for [N, H, W, 3], any whole patches a side, over which its positions are interpolated."""
        vision, (patch, grid) = self.vision, (self.config.vision.patch, self.config.vision.grid)
        rows, columns = images.shape[1] // patch, images.shape[2] // patch
        positions = vision.positions.T.reshape(1, -1, grid, grid)
        positions = functional.interpolate(positions, (rows, columns), mode="bicubic")[0].flatten(1).T
        patches = (images / 127.5 - 1).reshape(-1, rows, patch, columns, patch * 3).transpose(2, 3)
        tokens = vision.patches(patches.reshape(len(images), rows * columns, -1)) + positions
        features = vision.transformer(tokens, vision.transformer.layout(tokens))[0]
        return functional.normalize(self.pooling(features).float(), dim=-1)

    def encode_texts(self, ids: Tensor) -> Tensor:
        """int64 [N, length], from `tokens.SiglipTokeniser`, to unit vectors [N, width]."""
        return functional.normalize(self.text(ids).float(), dim=-1)

    def forward(self, images: Tensor, ids: Tensor) -> Tensor:
        """[images, texts]: the logit that each text describes each picture."""
        return self.encode_images(images) @ self.encode_texts(ids).T * self.log_scale.exp() + self.bias


def read_siglip_config(source: str | Path) -> SiglipConfig:
    file = Section.read(locate(source, "model", [CONFIG]))
    file.one_of("model_type", "siglip")
    text, layers = siglip_tower(file, "text_config")
    return SiglipConfig(
        vit_config(file), layers, text.size("vocab_size"), text.size("max_position_embeddings")
    )


def load_siglip(source: str | Path, dtype: torch.dtype = torch.float32) -> Siglip:
    """From a Hugging Face folder or id, such as google/siglip-base-patch16-224."""
    config = read_siglip_config(source)
    with shapes_only():
        model = Siglip(config).to(dtype)
    TensorFiles(locate(source, "model", WEIGHT_FILES)).fill(model, _keys(config))
    return model


def _keys(config: SiglipConfig) -> KeyMap:
    head = "vision_model.head."
    whole = {
        "pooling.query": f"{head}probe",
        "pooling.attention.in_proj_weight": f"{head}attention.in_proj_weight",
        "pooling.attention.in_proj_bias": f"{head}attention.in_proj_bias",
        "text.embedding.weight": "text_model.embeddings.token_embedding.weight",
        "text.positions": "text_model.embeddings.position_embedding.weight",
        "log_scale": "logit_scale",
        "bias": "logit_bias",
    }
    return (
        {ours: Stored((theirs,)) for ours, theirs in whole.items()}
        | under("vision", vit_keys(config.vision, "vision_model."))
        | layer("pooling.attention.out_proj", f"{head}attention.out_proj")
        | layer("pooling.norm", f"{head}layernorm")
        | layer("pooling.up", f"{head}mlp.fc1")
        | layer("pooling.down", f"{head}mlp.fc2")
        | under("text.transformer", encoder_keys(config.text, "text_model.", "final_layer_norm"))
        | layer("text.head", "text_model.head")
    )
