"""SmolVLM2 or PaliGemma, from a Hugging Face folder or id."""

from pathlib import Path

import torch

from actuo.errors import ActuoError
from actuo.hub import locate
from actuo.nn.backbone import Backbone
from actuo.nn.pretrained_config import CONFIG, Section, backbone_config
from actuo.nn.pretrained_files import WEIGHT_FILES, TensorFiles
from actuo.nn.pretrained_keys import paligemma_keys, smolvlm_keys
from actuo.tokens import BINS, Fast, Vocabulary
from actuo.tokens.bpe import TOKENISER_FILE
from actuo.weights import shapes_only


class Pretrained:
    """Reads the configuration at once. The weights are downloaded only when they are asked for."""

    def __init__(self, source: str | Path) -> None:
        self.source = source
        self.folder = locate(source, "model", [CONFIG, TOKENISER_FILE])
        self.kind, self.config = backbone_config(Section.read(self.folder))
        self.image_size = self.config.vision.grid * self.config.vision.patch  # That it was trained on.

    def vocabulary(self, actions: Fast | int = BINS) -> Vocabulary:
        vocabulary = Vocabulary.pretrained(self.folder, self.kind, actions)
        if max(vocabulary.end, *vocabulary.location_ids, *vocabulary.action_ids) >= self.config.vocabulary:
            raise ActuoError(
                f"The {TOKENISER_FILE} of {self.source} has more tokens than its {self.config.vocabulary:,} "
                "embeddings. It belongs to another model."
            )
        return vocabulary

    def backbone(self, dtype: torch.dtype = torch.float32) -> Backbone:
        with shapes_only():
            backbone = Backbone(self.config).to(dtype)
        self.fill(backbone)
        return backbone

    def fill(self, backbone: Backbone) -> None:
        """Sets the weights of a backbone of `self.config` in place, on whatever device it is."""
        files = TensorFiles(locate(self.source, "model", WEIGHT_FILES))
        if self.kind == "paligemma":
            files.fill(backbone, *paligemma_keys(self.config, files))
        else:
            files.fill(backbone, smolvlm_keys(self.config), unused=["lm_head.weight"])
