"""The weights that a run starts from: random, pretrained, or another policy's."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from actuo.checkpoint import WEIGHTS, Manifest
from actuo.hub import locate
from actuo.importers import Options, open_checkpoint
from actuo.models import Model
from actuo.models.vla import Vla
from actuo.nn.pretrained import Pretrained
from actuo.nn.resnet import ResNet
from actuo.nn.siglip import load_siglip
from actuo.training.plan import Plan
from actuo.weights import read_tensors

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parent:
    """The policy that a run fine-tunes."""

    manifest: Manifest
    model: Model

    @staticmethod
    def load(source: str, tokenizer: str | None = None) -> "Parent":
        return Parent(*open_checkpoint(source, options=Options(tokenizer=tokenizer, training=True)))

    def digest(self) -> str:
        digest = hashlib.blake2b(digest_size=8)
        for tensor in self.model.state_dict().values():
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()


def initial_model(plan: Plan, manifest: Manifest, parent: Parent | None) -> Model:
    torch.manual_seed(plan.schedule.seed)
    if parent is not None:
        return _inherit(manifest, parent.model)
    if plan.teaching and plan.teaching.backbone:
        backbone = Pretrained(plan.teaching.backbone).backbone()
        return _around(manifest, backbone.state_dict(prefix="backbone."))
    if plan.vision_weights and manifest.siglip:
        siglip = load_siglip(plan.vision_weights)
        towers = siglip.vision.state_dict(prefix="encoder.vision_tower.")
        return _around(manifest, towers | siglip.text.state_dict(prefix="encoder.text.text_tower."))
    model = manifest.build_model()
    model.untrained = frozenset(model.state_dict())
    if plan.vision_weights:
        load_resnets(model, plan.vision_weights)
        resnets = tuple(f"{name}." for name, module in model.named_modules() if isinstance(module, ResNet))
        model.untrained = frozenset(name for name in model.untrained if not name.startswith(resnets))
    return model


def load_resnets(model: torch.nn.Module, source: str) -> None:
    """Gives every ResNet in `model` the weights of a Hugging Face id, a folder or a safetensors file."""
    path = locate(source, "model", [WEIGHTS])
    for resnet in (module for module in model.modules() if isinstance(module, ResNet)):
        # The file also holds a classifier, and stages that a shortened ResNet lacks.
        tensors = read_tensors(
            path / WEIGHTS if path.is_dir() else path, resnet.state_dict(), allow_extra=True
        )
        resnet.load_state_dict(tensors)


def _inherit(manifest: Manifest, parent: Model) -> Model:
    """A wider robot, or one more camera, changes the outermost layers; those alone start afresh."""
    model = _around(manifest, parent.state_dict())
    # Adding the expert is what a second stage is for.
    fresh = {name for name in model.untrained if not (parent.decodes_actions and name.startswith("expert."))}
    if parts := sorted({".".join(name.split(".")[:3]) for name in fresh}):
        logger.warning("The new data needs other sizes, so these start untrained: %s.", ", ".join(parts))
    return model


def _around(manifest: Manifest, given: Mapping[str, Tensor]) -> Model:
    """A model that takes over those `given` tensors that fit it. A whole backbone is never made at random."""
    with torch.device("meta"):
        model = manifest.build_model()
    ours = model.state_dict()
    kept = {name: given[name] for name in ours if name in given and given[name].shape == ours[name].shape}
    missing = frozenset(ours.keys() - kept.keys())
    if isinstance(model, Vla) and not any(name.startswith("backbone.") for name in missing):
        model.add_heads()
    elif missing:
        model = manifest.build_model()
    model.load_state_dict(kept, strict=False, assign=True)
    model.untrained = missing
    return model
