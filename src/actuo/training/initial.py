"""The weights that a run starts from: random, a pretrained ResNet's, or another policy's."""

import hashlib
import logging
from dataclasses import dataclass

import torch

from actuo.checkpoint import WEIGHTS, Manifest, load_checkpoint
from actuo.hub import locate
from actuo.models import Model
from actuo.nn.resnet import ResNet
from actuo.training.plan import Plan
from actuo.weights import read_tensors

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parent:
    """The policy that a run fine-tunes."""

    manifest: Manifest
    model: Model

    @staticmethod
    def load(source: str) -> "Parent":
        return Parent(*load_checkpoint(source))

    def digest(self) -> str:
        digest = hashlib.blake2b(digest_size=8)
        for tensor in self.model.state_dict().values():
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()


def initial_model(plan: Plan, manifest: Manifest, parent: Parent | None) -> Model:
    torch.manual_seed(plan.schedule.seed)
    model = manifest.build_model()
    if plan.vision_weights:
        load_resnets(model, plan.vision_weights)
    if parent is not None:
        _inherit(model, parent.model)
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


def _inherit(model: Model, parent: Model) -> None:
    """A wider robot, or one more camera, changes the outermost layers; those alone start afresh."""
    theirs, ours = parent.state_dict(), model.state_dict()
    kept = {name: theirs[name] for name in ours if name in theirs and theirs[name].shape == ours[name].shape}
    model.load_state_dict(ours | kept)
    if fresh := sorted({".".join(name.split(".")[:3]) for name in ours.keys() - kept.keys()}):
        logger.warning("The new data needs other sizes, so these start untrained: %s.", ", ".join(fresh))
