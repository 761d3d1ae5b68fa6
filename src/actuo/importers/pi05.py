"""What LeRobot's and openpi's π0.5 checkpoints share: the weights, and PaliGemma's tokenizer."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from actuo.errors import ActuoError
from actuo.hub import locate
from actuo.importers.base import Allocate
from actuo.models import Model
from actuo.models.pi05 import Pi05Config
from actuo.nn.backbone import PALIGEMMA, BackboneConfig
from actuo.nn.expert import GEMMA_300M
from actuo.nn.pretrained_files import TensorFiles
from actuo.nn.pretrained_keys import expert_keys, paligemma_keys, under
from actuo.nn.transformer import TransformerConfig
from actuo.nn.vit import VitConfig, siglip_layers
from actuo.tokens import Vocabulary
from actuo.tokens.bpe import TOKENISER_FILE

logger = logging.getLogger(__name__)

PALIGEMMA_ID = "google/paligemma-3b-pt-224"
TOKENISER_FILES = [TOKENISER_FILE, f"tokenizer/{TOKENISER_FILE}"]
_ROOT = "paligemma_with_expert."


class Pi05Weights:
    """The sizes come from the tensors: neither project's config.json has the vision tower's."""

    def __init__(self, files: TensorFiles) -> None:
        self._files = files
        self.prefix = files.first_of(_ROOT, f"model.{_ROOT}").removesuffix(_ROOT)
        if f"{self.prefix}state_proj.weight" in files.shapes:
            raise ActuoError(f"{files.path} is a π0 model: it has 'state_proj'. Actuo imports π0.5.")
        self.action_width = self._shape(r"action_in_proj\.weight", 2)[1]
        self.backbone = BackboneConfig(
            self._vision(),
            self._decoder(r"language_model\.", PALIGEMMA.language),
            vocabulary=self._shape(r"paligemma\.(lm_head|model\.language_model\.embed_tokens)\.weight", 2)[0],
        )
        self.expert = self._decoder(r"gemma_expert\.model\.", GEMMA_300M)
        self.image_size = self.backbone.vision.grid * self.backbone.vision.patch
        language, expert = self.backbone.language, self.expert
        if (language.depth, language.head_size) != (expert.depth, expert.head_size):
            raise ActuoError(
                f"{files.path} is damaged: its backbone and its expert differ in layers or heads."
            )
        if (
            language == PALIGEMMA.language
            and self.backbone.vision.transformer != PALIGEMMA.vision.transformer
        ):
            raise ActuoError(
                f"{files.path} is damaged: its vision tower is not π0.5's 27 layers of width 1152."
            )
        depths = (self.backbone.vision.transformer.depth, language.depth)
        if depths != (PALIGEMMA.vision.transformer.depth, PALIGEMMA.language.depth):
            logger.warning(
                "%s has %d vision and %d language layers; π0.5 has 27 and 18.", files.path, *depths
            )

    @property
    def ties_embeddings(self) -> bool:
        """Whether the embeddings and the head were one tensor, which is then saved under one name."""
        endings = ("paligemma.lm_head.weight", "language_model.embed_tokens.weight")
        return sum(name.endswith(endings) for name in self._files.shapes) == 1

    def config(self, sampling_steps: int) -> Pi05Config:
        return Pi05Config(self.backbone, self.expert, sampling_steps=sampling_steps)

    def fill(self, model: Model, allocate: Allocate) -> None:
        backbone, unused = paligemma_keys(self.backbone, self._files, f"{self.prefix}{_ROOT}paligemma.")
        expert, more_unused = expert_keys(self.expert, self.prefix)
        keys = under("backbone", backbone) | under("expert", expert)
        self._files.check(model, keys, unused + more_unused)
        allocate(model)
        self._files.fill(model, keys, unused + more_unused)

    def vocabulary(self, given: str | Path | None, named: str | None = None) -> Vocabulary:
        """The user's, or else the folder's, or else PaliGemma's. `named` is what the checkpoint asks for."""
        path = _find_tokeniser(self._files.path.parent, given, named)
        vocabulary = Vocabulary.pretrained(path.parent, "paligemma", 0)
        rows = self.backbone.vocabulary
        if vocabulary.text_mask(vocabulary.size)[rows:].any() or vocabulary.control("<bos>") >= rows:
            raise ActuoError(
                f"{path} has more tokens than the model's {rows:,}. It belongs to another model."
            )
        return vocabulary

    def _vision(self) -> VitConfig:
        width, _, patch, _ = self._shape(r"patch_embedding\.weight", 4)
        grid = round(self._shape(r"position_embedding\.weight", 2)[0] ** 0.5)
        mlp = self._shape(r"encoder\.layers\.0\.mlp\.fc1\.weight", 2)[0]
        heads = PALIGEMMA.vision.transformer.heads
        return VitConfig(siglip_layers(width, self._depth(r"encoder\."), mlp, heads), patch, grid)

    def _decoder(self, root: str, released: TransformerConfig) -> TransformerConfig:
        mlp, width = self._shape(root + r"layers\.0\.mlp\.up_proj\.weight", 2)
        head_size = self._shape(root + r"layers\.0\.self_attn\.k_proj\.weight", 2)[0]
        return replace(released, width=width, depth=self._depth(root), mlp=mlp, head_size=head_size)

    def _depth(self, root: str) -> int:
        found = (re.search(root + r"layers\.(\d{1,3})\.", name) for name in self._files.shapes)
        return 1 + max(int(match[1]) for match in found if match)

    def _shape(self, ending: str, axes: int) -> list[int]:
        for name, shape in self._files.shapes.items():
            if re.search(f"{ending}$", name) and len(shape) == axes and all(shape):
                return shape
        plain = ending.replace("\\", "")
        raise ActuoError(f"{self._files.path} lacks the tensor '{plain}'. It is no π0.5, or is damaged.")


def _find_tokeniser(folder: Path, given: str | Path | None, named: str | None) -> Path:
    if given is not None:
        path = Path(given).expanduser()
        path = path if path.exists() else locate(given, "model", [TOKENISER_FILE])
        if path.is_file() and path.name != TOKENISER_FILE:
            raise ActuoError(f"--tokenizer takes a file called {TOKENISER_FILE}, or its folder, not {given}.")
        return path if path.is_file() else path / TOKENISER_FILE
    for path in (folder / name for name in TOKENISER_FILES):
        if path.exists():
            return path
    mend = f"Give its {TOKENISER_FILE} with --tokenizer, or copy that file into {folder}."
    if named not in (None, PALIGEMMA_ID):  # A folder does not get to choose what else is read or fetched.
        raise ActuoError(
            f"{folder} was trained with the tokenizer {named!s:.200}, which is not in it. {mend}"
        )
    try:
        return locate(PALIGEMMA_ID, "model", [TOKENISER_FILE]) / TOKENISER_FILE
    except ActuoError as error:
        raise ActuoError(
            f"π0.5 needs PaliGemma's tokenizer. {mend} To download it, accept the terms of {PALIGEMMA_ID} on "
            f"Hugging Face and run `hf auth login`. ({error})"
        ) from error
